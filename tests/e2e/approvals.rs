//! Session and call approvals: what each covers, and how each ends.

use crate::harness::*;

#[test]
fn a_session_approval_covers_one_credential_or_one_host() {
    let (postern, origin) = Postern::with_api("");
    let (other, agent) = (Origin::speaking(Speaks::Both, "other.test"), postern.agent(""));
    let first = agent.curl(&origin.url("/one"));
    let card = postern.approve_writes();
    assert_eq!(
        (text(&card["scope"]), text(&card["reason"]), text(&card["credential"])),
        ("session", "new_session", "api")
    );
    first.reply().ok();
    agent
        .py(&format!("import urllib.request; urllib.request.urlopen('{}', b'posted')", origin.url("/two")))
        .ok();

    for (url, host) in
        [(other.url("/"), "other.test"), (format!("-u its:own {}", origin.url("/")), "api.test")]
    {
        let call = agent.curl(&url);
        let card = postern.approve();
        assert_eq!(
            (text(&card["reason"]), text(&card["host"]), &card["credential"]),
            ("new_scope", host, &Value::Null)
        );
        call.reply().ok();
    }
    let log = postern.log();
    assert_eq!(log.field("credential.used", "approval_id"), [text(&card["approval_id"]); 2]);
    assert_eq!(log.all("approval.approved").len(), 3);
    assert_eq!(postern.cli("sessions --json").json()[0]["grants"], json!(["api", "api.test", "other.test"]));
}

#[test]
fn a_call_approval_is_spent_by_one_call() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    postern.add("api", &format!("--url {} --bearer --approval call", origin.url("")), SECRET);
    postern.apply("permit (principal, action, resource);");
    let agent = postern.agent("--allow api");
    let twins = [(); 2].map(|()| agent.curl(&format!("-d pay {}", origin.url("/"))));
    let cards = eventually("two prompts", || Some(postern.cards()).filter(|cards| cards.len() == 2));
    let id = text(&cards[0]["approval_id"]);
    postern.person(&format!("approve {id}")).ok();
    until("one call", || twins.iter().any(Job::is_done));
    postern.person(&format!("approve {id}")).fails(1, "is not waiting");
    postern.deny();
    let mut statuses = twins.map(|twin| twin.reply().status);
    statuses.sort_unstable();
    assert_eq!((statuses, origin.requests()), ([200, 403], vec!["POST /".into()]));
}

#[test]
fn a_first_call_approval_also_approves_the_process_and_covers_nothing_else() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/")));
    let card = postern.approve();
    assert_eq!((text(&card["scope"]), &card["approves_process"]), ("call", &json!(true)));
    delete.reply().ok();

    let log = postern.log();
    let [process, call] = log.all("approval.approved")[..] else { panic!("{log:#?}") };
    assert_eq!(
        (text(&process["scope"]), process.get("credential_id"), process.get("host")),
        ("session", None, None)
    );
    let used = log.one("credential.used");
    assert_eq!(
        (&used["approval_id"], &used["session_approval_id"]),
        (&call["approval_id"], &process["approval_id"])
    );

    agent.curl(&origin.url("/"));
    assert_eq!(postern.card()["reason"], "new_scope");
}

#[test]
fn once_lets_only_the_call_on_the_card_through() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let shown = agent.curl(&origin.url("/shown"));
    let card = postern.card();
    let behind = agent.curl(&origin.url("/behind"));
    until("both calls to wait", || postern.card()["waiting_calls"] == 2);
    postern.person(&format!("approve --once {}", text(&card["approval_id"]))).ok();
    shown.reply().ok();
    assert_has(text(&postern.deny()["call"]), &["/behind"]);
    behind.reply().refused("approval_denied");
    assert_eq!(origin.requests(), ["GET /shown"]);
}

#[test]
fn twenty_waiting_calls_make_one_prompt() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let calls: Vec<_> = (0..20).map(|index| agent.curl(&origin.url(&format!("/{index}")))).collect();
    until("all to wait", || postern.card()["waiting_calls"] == 20);
    postern.approve();
    calls.iter().for_each(|call| drop(call.reply().ok()));
    let log = postern.log();
    assert_eq!((log.all("approval.requested").len(), log.all("call.completed").len()), (1, 20));
}

#[test]
fn a_denial_holds_against_a_retry_loop() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let call = agent.curl(&origin.url("/"));
    let card = postern.deny();
    call.reply().refused("approval_denied");
    let retry = agent.curl(&origin.url("/another")).reply();
    assert_eq!(retry.header("x-should-retry"), Some("false"));
    assert_eq!(retry.refused("approval_denied")["cause"]["approval_id"], card["approval_id"]);
    let log = postern.log();
    assert_eq!(
        (log.all("approval.requested").len(), log.all("credential.used").len(), origin.connections()),
        (1, 0, 0)
    );
}

#[test]
fn an_unanswered_prompt_expires() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 1");
    let refusal = postern.agent("").curl(&origin.url("/")).reply().refused("approval_expired");
    let log = postern.log().of_call(&refusal["call_id"]);
    assert_eq!(log.names(), ["call.requested", "approval.requested", "approval.expired", "call.denied"]);
    postern
        .person(&format!("approve {}", log.field("approval.expired", "approval_id")[0]))
        .fails(1, "is not waiting");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_call_whose_client_has_gone_is_never_sent() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    // A session prompt stays for the retry.
    let impatient = agent.curl(&format!("-d x {}", origin.url("/abandoned")));
    postern.card();
    impatient.kill();
    until("the call to be dropped", || postern.card()["waiting_calls"] == 0);
    postern.person(&format!("approve --once {}", text(&postern.card()["approval_id"]))).fails(1, "given up");
    postern.approve();
    agent.curl(&origin.url("/retry")).reply().ok();

    // A call prompt goes with its call, also when an unread body hides the hang-up and the process lives on.
    let port = origin.port;
    let head = format!(
        "DELETE /abandoned HTTP/1.1\\r\\nHost: api.test:{port}\\r\\nContent-Length: 9000000\\r\\n\\r\\n"
    );
    let fill = "try:\n  while True: c.sock.send(b'x' * 9999)\nexcept TimeoutError: pass";
    agent
        .py(&format!(
            "c = connect('{}'); c.connect(); c.sock.sendall(b'{head}'); c.sock.settimeout(0.5)\n{fill}",
            origin.url("")
        ))
        .ok();
    postern.card();
    agent.py("c.close()").ok();
    until("the prompt to go", || postern.cards().is_empty());

    let log = postern.log();
    assert_eq!(log.field("approval.withdrawn", "cause"), ["client_gone"]);
    assert_eq!((log.all("call.failed_before_dispatch").len(), log.all("credential.used").len()), (2, 1));
    assert_eq!(origin.requests(), ["GET /retry"]);
}

#[test]
fn an_allowance_is_spent_by_the_first_session_that_needs_it() {
    let (postern, origin) =
        Postern::with_api("[approval]\ntimeout_seconds = 0\n[sessions]\nagents = [\"curl\"]");
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/")).reply().ok();
    agent.curl(&origin.url("/")).reply().refused("approval_expired");
    assert_eq!(postern.log().field("approval.approved", "method"), ["passphrase_file"]);
    postern.person("run --allow apj -- true").fails(1, "neither a credential's label nor a host");
}

#[test]
fn always_and_never_add_a_rule_and_nothing_else_from_the_file() {
    let (postern, origin, other) =
        (Postern::with(""), Origin::start(), Origin::speaking(Speaks::Both, "other.test"));
    let agent = postern.agent("");
    postern.write("home/policies/remembered.cedar", "permit (principal, action, resource);\n");
    let read = agent.curl(&origin.url("/"));
    postern.person(&format!("approve --always {}", text(&postern.card()["approval_id"]))).ok();
    read.reply().ok();

    // The rule needs an approved process, and covers reading only.
    let second = postern.agent("--allow other.test");
    second.curl(&other.url("/")).reply().ok();
    second.curl(&origin.url("/")).reply().ok();
    let write = second.curl(&format!("-d x {}", origin.url("/")));
    postern
        .person(&format!("approve --always {}", text(&postern.card()["approval_id"])))
        .fails(1, "only a read");
    postern.deny();
    write.reply().refused("approval_denied");

    let unwanted = agent.curl(&other.url("/"));
    postern.person(&format!("deny --never {}", text(&postern.card()["approval_id"]))).ok();
    unwanted.reply().refused("approval_denied");
    second.curl(&other.url("/")).reply().refused("policy_denied");
    let difference = postern.person("apply").ok();
    assert_eq!(
        difference.lines().filter(|line| line.starts_with(['+', '-'])).skip(2).collect::<Vec<_>>(),
        ["+permit (principal, action, resource);"]
    );
}

#[test]
fn a_flood_of_prompts_meets_a_limit() {
    let postern = Postern::with("");
    let agent = postern.agent("");
    let flood =
        agent.sh("curl -sS --parallel --parallel-immediate --parallel-max 100 -N 'https://h[1-70].test/'");
    flood.wait_for("limit_exceeded");
    assert_eq!(postern.cards().len(), 64);
}
