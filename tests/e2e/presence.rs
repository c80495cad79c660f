//! Promise 3: an agent cannot widen its own authority.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::*;

const PERMIT_ALL: &str = "permit (principal, action, resource);";

#[test]
fn an_agent_is_refused_even_with_the_passphrase() {
    let (postern, origin) = Postern::with_api("[sessions]\nagents = [\"agent.py\"]");
    postern.write("token", SECRET);
    for agent in [postern.agent(""), postern.bare_agent()] {
        let call = agent.curl(&origin.url("/"));
        let id = text(&postern.card()["approval_id"]).to_owned();
        let commands = [
            &format!("approve {id}"),
            &format!("deny --never {id}"),
            "unlock",
            "apply",
            "audit log",
            "audit trace api",
            "audit prune",
            "approvals --json",
            "credential add more --url https://other.test --bearer <token",
            "credential enable api",
            "run --allow api -- true",
        ];
        for command in commands {
            agent
                .sh(&format!("postern --passphrase-file passphrase {command}"))
                .wait()
                .fails(1, "runs below an agent");
        }
        // Narrowing needs no proof.
        agent.sh(&format!("postern deny {id}")).ok();
        call.reply().refused("approval_denied");
    }
    assert_eq!(origin.connections(), 0);
    assert_eq!(postern.log().field("presence.refused", "cause"), ["below_agent"; 22]);
}

#[test]
fn leaving_the_agents_family_does_not_make_a_person() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    agent.curl(&origin.url("/?token=1"));
    let card = postern.card();
    assert!(card.get("details").is_none() && !card.to_string().contains("token=1"));
    let approve = format!("postern approve {}", text(&card["approval_id"]));
    postern.sh(&approve).fails(1, "needs the passphrase");

    agent.sh(&format!("(setsid sh -c 'sleep 0.2; {approve} --passphrase-file passphrase 2>orphan' &)")).ok();
    until("the orphan's attempt", || postern.read("orphan").contains("runs below an agent"));

    let request = json!({ "operation": { "answer": { "approval_id": card["approval_id"], "answer": "approve" } }, "proof": null });
    let script = format!(
        "import socket; s = socket.socket(socket.AF_UNIX); s.connect('home/control.sock'); s.send(b'{request}\\n'); print(s.recv(999))"
    );
    assert_has(
        &Ran::from(postern.program("python3").args(["-c", &script]).output().unwrap()).ok(),
        &["needs_proof"],
    );
    assert_eq!((postern.cards().len(), origin.connections()), (1, 0));
}

#[test]
fn edited_policies_and_settings_do_nothing_until_a_person_applies_them() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let (intranet, agent) = (Origin::speaking(Speaks::Both, "intranet.test"), postern.agent(""));
    agent.sh(&format!("echo '{PERMIT_ALL}' >home/policies/mine.cedar; sed -i 's/private_hosts = ./&\"intranet.test\", /' home/config.toml")).ok();
    agent.curl(&origin.url("/")).reply().refused("approval_expired");
    postern.restart(Signal::TERM);
    agent.curl(&origin.url("/")).reply().refused("approval_expired");
    postern.agent("--allow intranet.test").curl(&intranet.url("/")).reply().refused("address_blocked");

    assert_has(
        &postern.person("apply").ok(),
        &[&format!("+{PERMIT_ALL}"), "+private_hosts = [\"intranet.test\""],
    );
    agent.curl(&intranet.url("/")).reply().ok();
    let log = postern.log();
    let applied = log.all("settings.applied")[1];
    assert_eq!(applied["files"], json!(["config.toml", "policies/mine.cedar"]));
    assert_eq!(
        (&log.one("call.dispatched")["policy_digest"], log.one("call.dispatched").get("approval_id")),
        (&applied["policy_digest"], None)
    );
}

#[test]
fn what_is_applied_is_what_was_shown() {
    let postern = Postern::with("");
    postern.write("home/policies/mine.cedar", "// harmless\x1b[2K\rforbid (principal, action, resource);\n");
    let terminal = Terminal::open(&postern, "postern apply");
    terminal.type_secret("Passphrase:", PASSPHRASE);
    assert_has(&terminal.shows("[y/N]"), &["+// harmless\\u{1b}[2K\n+forbid"]);
    postern.write("home/policies/mine.cedar", PERMIT_ALL);
    terminal.type_line("y");
    assert_has(&terminal.shows("ended with 1"), &["the files changed"]);
    assert_eq!(postern.log().all("settings.applied").len(), 1);
}

#[test]
fn an_edit_to_the_vaults_clear_header_is_caught_at_unlock() {
    let postern = Postern::initialised("[sessions]\nagents = [\"agent.py\"]");
    let edit = "import hashlib, json\nv = json.load(open('home/vault.json')); v['header']['agents'] = []\n\
                dump = lambda x: json.dumps(x, separators=(',', ':'))\n\
                v['sha256'] = hashlib.sha256((dump(v['header']) + v['body']).encode()).hexdigest()\n\
                open('home/vault.json', 'w').write(dump(v))";
    assert!(postern.program("python3").args(["-c", edit]).status().unwrap().success());
    postern.serve();
    postern.person("unlock").fails(2, "its seal does not hold");
    assert_eq!(postern.status()["state"], "locked");
}

#[test]
fn a_passphrase_file_is_no_verified_person() {
    let (postern, origin) = Postern::with_api("");
    postern.apply("forbid (principal, action, resource) unless { context.approval.verified };");
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/"));
    let card = postern.card();
    assert_eq!(card["needs_verified"], true);
    postern.person(&format!("approve {}", text(&card["approval_id"]))).fails(1, "verified person");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn wrong_passphrases_are_slowed_down_and_recorded() {
    let postern = Postern::initialised("");
    postern.serve();
    postern.write("guess", "not the passphrase");
    let began = Instant::now();
    std::thread::scope(|scope| {
        for mut guess in [(); 3].map(|()| postern.command("unlock --passphrase-file guess")) {
            scope.spawn(move || Ran::from(guess.output().unwrap()).fails(1, "wrong passphrase"));
        }
    });
    assert!(began.elapsed() >= Duration::from_millis(250 + 500 + 1000));
    assert_eq!(postern.status()["state"], "locked");
    postern.person("unlock").ok();
    assert_eq!(postern.log().field("presence.refused", "cause"), ["wrong_passphrase"; 3]);
}

#[test]
fn the_same_user_cannot_read_the_gateway_or_a_command_that_held_the_passphrase() {
    let (postern, _origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let run = agent.py("print(os.getppid())").ok();
    for pid in [postern.gateway_pid().to_string().as_str(), run.trim()] {
        for file in ["mem", "environ", "fd/0"] {
            agent.sh(&format!("head -c 1 /proc/{pid}/{file}")).wait().fails(1, "Permission denied");
        }
    }
}

#[test]
fn the_passphrase_can_be_changed_and_the_old_one_then_opens_nothing() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    postern.write("short", "short\n");
    postern.write("new", "a much better one\r\n");
    postern.person("passphrase --new-passphrase-file short").fails(1, "8 characters");
    postern.cli("passphrase --passphrase-file new --new-passphrase-file new").fails(1, "wrong passphrase");
    agent
        .sh("postern passphrase --passphrase-file passphrase --new-passphrase-file new")
        .wait()
        .fails(1, "below an agent");
    postern.person("passphrase --new-passphrase-file new").ok();
    agent.curl(&origin.url("/")).reply().ok();
    postern.stop(Signal::TERM);
    postern.person("audit log").fails(1, "wrong passphrase");
    postern.sh("mkdir spare; cp home/vault.json.spare spare/vault.json; POSTERN_HOME=spare postern credential list --passphrase-file passphrase").fails(1, "wrong passphrase");

    let terminal = Terminal::open(&postern, "postern passphrase");
    terminal.type_secret("Passphrase:", "a much better one");
    terminal.type_secret("New passphrase", PASSPHRASE);
    terminal.type_secret("Once more", PASSPHRASE);
    terminal.shows("ended with 0");
    assert_eq!(postern.log().field("vault.passphrase_changed", "method"), ["passphrase_file", "passphrase"]);
    postern.cli("audit verify").ok();
}
