//! Promise 2: authority is live. A resumed agent keeps its context and never its grants.

use rustix::process::Signal;

use crate::harness::*;

/// An agent whose session a person has approved, and the card that they approved.
fn approved(postern: &Postern, origin: &Origin) -> (Agent, Value) {
    let agent = postern.agent("");
    let call = agent.curl(&origin.url("/"));
    let card = postern.approve();
    call.reply().ok();
    (agent, card)
}

#[track_caller]
fn asked_again(postern: &Postern, agent: &Agent, origin: &Origin, reason: &str) -> Value {
    let (before, call) = (origin.seen().len(), agent.curl(&origin.url("/")));
    let card = postern.deny();
    assert_eq!(card["reason"], reason);
    assert_eq!(
        (
            call.reply().refused("approval_denied")["reauth"].as_str().unwrap_or("new_session"),
            origin.seen().len()
        ),
        (reason, before)
    );
    card
}

#[test]
fn an_identical_agent_that_follows_is_asked_again() {
    let (postern, origin) = Postern::with_api("");
    let (mut first, card) = approved(&postern, &origin);
    first.exit();
    until("the session to end", || postern.status()["sessions"] == 0);
    asked_again(&postern, &postern.agent(""), &origin, "process_changed");
    let log = postern.log();
    assert_eq!(log.field("session.ended", "reason")[0], "process_exited");
    assert_eq!(log.all("session.opened")[1]["previous_session_id"], card["session_id"]);
}

#[test]
fn a_root_that_execs_loses_its_session() {
    let (postern, origin) = Postern::with_api("");
    // Also when the new program is run by the same interpreter.
    for program in [
        "'/bin/bash', ['bash', '-c', 'python3 agent.py; true']",
        "sys.executable, ['python3', 'agent.py', 'other']",
    ] {
        let (agent, card) = approved(&postern, &origin);
        let command_line = || std::fs::read(format!("/proc/{}/cmdline", agent.pid)).unwrap();
        let before = command_line();
        agent.py(&format!("os.execv({program})"));
        until("the exec", || command_line() != before);
        let again = asked_again(&postern, &agent, &origin, "process_changed");
        assert!(again["root"]["pid"] == card["root"]["pid"] && again["session_id"] != card["session_id"]);
        assert_has(
            &postern.events(&format!("audit log --session {}", text(&card["session_id"]))).text(),
            &["\"reason\":\"process_changed\""],
        );
    }
}

#[test]
fn approving_one_of_two_identical_agents_does_nothing_for_the_other() {
    let (postern, origin) = Postern::with_api("");
    let agents = [postern.agent("--task same"), postern.agent("--task same")];
    let calls = [0, 1].map(|index| agents[index].curl(&origin.url(&format!("/{index}"))));
    let cards = eventually("two prompts", || Some(postern.cards()).filter(|cards| cards.len() == 2));
    let first = cards.iter().find(|card| card["root"]["pid"] == agents[0].pid).unwrap();
    postern.person(&format!("approve {}", text(&first["approval_id"]))).ok();
    calls[0].reply().ok();
    postern.deny();
    calls[1].reply().refused("approval_denied");
    assert_eq!(origin.requests(), ["GET /0"]);
}

#[test]
fn a_restarted_gateway_is_locked_and_then_asks_again() {
    for (how, ended) in [(Signal::TERM, "gateway_stopped"), (Signal::KILL, "gateway_restarted")] {
        let (postern, origin) = Postern::with_api("");
        let agent = postern.agent("--allow api --allow other.test --task T-1");
        agent.curl(&origin.url("/")).reply().ok();
        postern.stop(how);
        postern.serve();

        // Before the first unlock there is no CA key, so the code is in the answer to CONNECT.
        let early =
            agent.sh(&format!("curl -sSi {}", origin.url("/"))).wait().fails(56, "HTTP/1.1 403 vault_locked");
        assert_has(&early.stdout, &["postern-refusal: vault_locked"]);
        assert_eq!(
            agent.curl("http://api.test/").reply().refused("vault_locked")["reauth"],
            "gateway_restarted"
        );
        postern.person("unlock").ok();
        assert_eq!(asked_again(&postern, &agent, &origin, "gateway_restarted")["root"]["pid"], agent.pid);
        agent.curl("https://other.test/");
        assert_eq!(postern.card()["host"], "other.test", "an unspent --allow does not outlive its gateway");

        let log = postern.log();
        assert_eq!(log.field("session.ended", "reason"), [ended]);
        assert_eq!(log.all("gateway.started")[1]["previous_stopped_cleanly"], how == Signal::TERM);
        assert_eq!(log.all("gateway.crashed").len(), usize::from(how == Signal::KILL));
        assert_eq!(log.all("session.opened")[1]["work"]["task"], "T-1");
    }
}

#[test]
fn a_kill_is_on_record_though_the_agent_says_that_the_stop_was_clean() {
    let postern = Postern::with("");
    let killed = postern.status()["boot_id"].clone();
    postern.stop(Signal::KILL);
    postern.sh("sed -i s/false/true/ home/last-boot.json").ok();
    postern.serve();
    postern.person("unlock").ok();
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    assert_eq!(postern.log().field("gateway.crashed", "crashed_boot_id"), [text(&killed)]);
}

#[test]
fn a_lock_ends_grants_prompts_and_waiting_calls() {
    let (postern, origin) = Postern::with_api("");
    let (agent, _) = approved(&postern, &origin);
    assert_eq!(
        agent.py(&format!("c = connect('{}'); print(ask(c, 'GET', '/'))", origin.url(""))).ok(),
        "200\n"
    );
    let waiting = agent.curl(&format!("-X DELETE {}", origin.url("/")));
    let card = postern.card();

    agent.sh("postern lock").ok();
    assert_eq!(waiting.reply().refused("vault_locked")["reauth"], "vault_state_changed");
    assert_eq!(agent.py("print(ask(c, 'GET', '/'))").ok(), "403 vault_locked\n");
    agent.curl(&origin.url("/")).reply().refused("vault_locked");

    postern.person("unlock").ok();
    postern.person(&format!("approve {}", text(&card["approval_id"]))).fails(1, "is not waiting");
    asked_again(&postern, &agent, &origin, "vault_state_changed");
    assert_eq!(origin.requests(), ["GET /"; 2]);
    let log = postern.log();
    assert_eq!(
        (&log.one("vault.locked")["epoch"], &log.all("vault.unlocked")[1]["epoch"]),
        (&json!(2), &json!(3))
    );
    assert_eq!(
        postern.cli("audit verify --json").json()[0]["unattested"],
        json!([]),
        "it vouches for what it wrote while locked"
    );
}

#[test]
fn the_idle_limit_and_a_logout_lock() {
    let postern = Postern::with("[lock]\nidle_seconds = 1");
    until("the idle lock", || postern.status()["state"] == "locked");
    postern.write_settings("");
    postern.person("apply").ok();
    assert_eq!(postern.status()["state"], "locked", "a change does not unlock");
    postern.person("unlock").ok();
    signal(postern.gateway_pid(), Signal::HUP);
    until("the lock at logout", || postern.status()["state"] == "locked");
    assert_eq!(postern.log().field("vault.locked", "cause"), ["idle", "logout"]);
}

#[test]
fn revoke_lock_exit_and_disable_cut_open_streams() {
    let (postern, origin) = Postern::with_api("");
    for cut in ["revoke", "lock", "exit", "credential disable api"] {
        let mut agent = postern.agent("--allow api");
        let streams = ["--http1.1", "--http2"]
            .map(|version| agent.curl(&format!("{version} {}", origin.url("/stream"))));
        let unanswered = agent.curl(&origin.url("/hang"));
        streams.iter().for_each(|stream| stream.wait_for("first"));
        until("all to be under way", || origin.open_streams() == 3);
        let clients = streams.each_ref().map(Job::pid);
        match cut {
            "revoke" => postern.cli(&format!("revoke {}", postern.session())).ok(),
            "exit" => agent.exit(),
            command => postern.person(command).ok(),
        };
        until("the server to be hung up on", || origin.open_streams() == 0);
        until("the clients to give up", || clients.iter().all(|pid| postern_os::instance(*pid).is_err()));
        if cut != "exit" {
            assert!(streams.iter().all(|stream| stream.wait().code != 0), "{cut} ended a stream cleanly");
            assert_has(&unanswered.ok(), &["STATUS_UNKNOWN"]);
        }
        postern.person("unlock").ok();
    }
}

#[test]
fn revoking_cuts_an_upload_that_the_server_has_already_answered() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let head = format!(
        "POST /duplex HTTP/1.1\\r\\nHost: api.test:{}\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n",
        origin.port
    );
    let start = format!(
        "c = connect('{}'); c.connect(); s = c.sock; s.sendall(b'{head}4\\r\\none\\n\\r\\n'); got = b''",
        origin.url("")
    );
    agent.py(&format!("{start}\nwhile b'one' not in got: got += s.recv(999)")).ok();
    postern.cli(&format!("revoke {}", postern.session())).ok();
    let rest = "try:\n  s.sendall(b'3\\r\\ntwo\\r\\n'); print(s.recv(999))\nexcept OSError: print(b'')";
    assert_eq!(agent.py(rest).ok(), "b''\n");
}

#[test]
fn a_revoked_process_and_its_descendants_stay_refused_until_they_exit() {
    let (postern, origin) = Postern::with_api("");
    let (mut agent, card) = approved(&postern, &origin);
    let (id, url, before) = (text(&card["session_id"]), origin.url("/"), postern.log());
    postern.cli(&format!("revoke {id}")).ok();

    let refusal = agent.curl(&url).reply().refused("session_revoked");
    assert_eq!(refusal["cause"], json!({ "event": "session.ended", "session_id": id }));
    assert_has(&agent.sh(&format!("postern run --unconfined -- curl -sS {url}")).ok(), &["session_revoked"]);
    agent.sh(&format!("(setsid sh -c 'sleep 0.2; curl -sS {url} >orphan' &)")).ok();
    until("the orphan's refusal", || postern.read("orphan").contains("session_revoked"));
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    agent.curl(&url).reply().refused("session_revoked");
    postern.restart(Signal::KILL);
    agent.curl(&url).reply().refused("session_revoked");

    assert_eq!(postern.log().0[..before.0.len()], before.0, "nothing is rewritten");
    let trace = postern.events(&format!("audit trace {}", text(&refusal["call_id"])));
    assert_eq!(trace.one("session.ended")["reason"], "revoked");
    agent.exit();
    asked_again(&postern, &postern.agent(""), &origin, "process_changed");
}

#[test]
fn a_revocation_forgets_the_barred_processes_that_have_exited_and_no_others() {
    let (postern, origin) = Postern::with_api("");
    postern.apply("permit (principal, action, resource);");
    let revoked_agent = || {
        let agent = postern.bare_agent();
        agent.py(&format!("ask(connect('{}'), 'GET', '/')", origin.url(""))).ok();
        postern.cli(&format!("revoke {}", postern.session())).ok();
        agent
    };
    let (mut gone, survivor) = (revoked_agent(), revoked_agent());
    gone.exit();
    let _last = revoked_agent();

    let log = postern.log();
    let barred: Vec<_> = log.0.iter().filter(|event| event["event"] == "session.barred").collect();
    let exited = barred[2]["exited"].as_array().unwrap();
    assert!(exited.contains(&barred[0]["processes"][0]), "{barred:#?}");
    assert!(!exited.contains(&barred[1]["processes"][0]), "{barred:#?}");
    postern.restart(Signal::KILL);
    survivor.curl(&origin.url("/")).reply().refused("session_revoked");
}

#[test]
fn what_a_revoked_agent_leaves_behind_stays_refused_across_a_lock() {
    let (postern, origin) = Postern::with_api("");
    postern.apply("permit (principal, action, resource);");
    let mut agent = postern.bare_agent();
    agent.py(&format!("ask(connect('{}'), 'GET', '/')", origin.url(""))).ok();
    agent.sh(&format!(
        "touch started; until [ -e go ]; do sleep 0.05; done; curl -sS {} >late",
        origin.url("/late")
    ));
    until("the child", || postern.path("started").exists());
    postern.cli(&format!("revoke {}", postern.session())).ok();
    agent.exit();
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    postern.write("go", "");
    until("the child's call", || !postern.read("late").is_empty());
    assert_has(&postern.read("late"), &["session_revoked"]);
    assert_eq!(origin.requests(), ["GET /"]);
}

#[test]
fn the_log_does_not_take_a_denial_by_command_for_a_persons() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let call = agent.curl(&origin.url("/"));
    agent.sh(&format!("postern deny {}", text(&postern.card()["approval_id"]))).ok();
    assert!(!text(&call.reply().refused("approval_denied")["message"]).contains("person"));
    assert_eq!(postern.log().one("approval.denied")["cause"], "command");
    assert_has(&postern.person("audit log").ok(), &["without proof of a person"]);
}

#[test]
fn refusals_point_at_the_event_that_disabled_a_credential() {
    let (postern, origin) = Postern::with_api("");
    let (agent, _) = approved(&postern, &origin);
    postern.person("credential disable api").ok();
    let cause = &agent.curl(&origin.url("/")).reply().refused("policy_denied")["cause"];
    let log = postern.log();
    assert_eq!(log.one("call.denied")["cause"], *cause);
    assert!(
        ["event", "credential_id", "generation"]
            .iter()
            .all(|field| log.one("credential.disabled")[field] == cause[field])
    );
    postern.person("credential enable api").ok();
    agent.curl(&origin.url("/")).reply().ok();
}

#[test]
fn an_environment_a_placeholder_and_ids_carry_no_authority() {
    let (postern, origin) = Postern::with_api("");
    let (agent, card) = approved(&postern, &origin);
    let (approval, session) = (text(&card["approval_id"]), text(&card["session_id"]));
    agent.sh("export -p >stolen").ok();

    // While the approved agent still lives, a stranger copies all that it has.
    let stranger = Agent::start(&postern, {
        let mut command = postern.program("bash");
        command.args(["-c", "source stolen; exec python3 agent.py"]);
        command
    });
    let call = stranger
        .curl(&format!("--oauth2-bearer $API_TOKEN --proxy-user {session}:{approval} {}", origin.url("/")));
    assert_ne!(postern.deny()["session_id"], session);
    call.reply().refused("approval_denied");
    postern.person(&format!("approve {approval}")).fails(1, "is not waiting");
    assert_eq!(origin.seen().len(), 1);
}

#[test]
fn a_parent_cannot_borrow_the_session_of_its_approved_child() {
    let (postern, origin) = Postern::with_api("");
    let parent = postern.bare_agent();
    let url = origin.url("");
    // The child inherits a socket that the parent goes on to use.
    let child = format!(
        "import urllib.request, time; urllib.request.urlopen('{url}/child'); print('approved', flush=True); time.sleep(60)"
    );
    let starting = parent.py(&format!(
        "import subprocess\nc = connect('{url}'); c.connect()\n\
         child = subprocess.Popen(['python3', '-c', \"{child}\"], pass_fds=[c.sock.fileno()], stdout=subprocess.PIPE)\n\
         child.stdout.readline()"
    ));
    let session = postern.approve()["session_id"].clone();
    starting.ok();
    let borrowed = parent.py("print(ask(c, 'GET', '/parent'))");
    assert_eq!(postern.deny()["root"]["pid"], parent.pid);
    assert_eq!(borrowed.ok(), "403 approval_denied\n");

    // Nor by claiming afterwards to be the `postern run` of that child.
    let claim = "import socket, json; s = socket.socket(socket.AF_UNIX); s.connect('home/control.sock')\n\
                 for op in [{'announce': {}}, {'started': {'pid': child.pid}}]:\n  \
                 s.send(json.dumps({'operation': op}).encode() + b'\\n'); print(s.recv(999))";
    assert_eq!(parent.py(claim).ok().matches("done").count(), 2);
    let sibling = parent.curl(&format!("{url}/sibling"));
    assert_ne!(postern.deny()["session_id"], session);
    sibling.reply().refused("approval_denied");
    assert_eq!(origin.requests(), ["GET /child"]);
}

#[test]
fn no_use_of_a_credential_follows_its_disabling_in_the_log() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let calls = agent
        .sh(&format!("curl -sSf --fail-early --parallel --parallel-max 4 '{}'", origin.url("/[1-999999]")));
    until("calls to flow", || origin.request_count() > 20);
    postern.person("credential disable api").ok();
    assert_ne!(calls.wait().code, 0);
    let log = postern.log();
    let last_use = log.all("credential.used").pop().unwrap()["seq"].as_u64();
    assert!(last_use < log.one("credential.disabled")["seq"].as_u64());
}
