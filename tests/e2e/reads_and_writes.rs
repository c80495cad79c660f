//! A card that a read raised grants only reads, and the first write asks again.

use crate::harness::*;

fn id(card: &Value) -> &str {
    text(&card["approval_id"])
}

fn write(agent: &Agent, origin: &Origin) -> Job {
    agent.curl(&format!("-d x {}", origin.url("/write")))
}

fn session_access(postern: &Postern) -> Value {
    postern.cli("sessions --json").json().remove(0)["access"].clone()
}

#[test]
fn the_first_write_asks_again_for_a_credential_and_for_a_bare_host() {
    let (postern, api) = Postern::with_api("");
    let bare = Origin::speaking(Speaks::Both, "other.test");
    let agent = postern.agent("");
    for (origin, name) in [(&api, "api"), (&bare, "other.test")] {
        let read = agent.curl(&origin.url("/one"));
        assert_eq!(postern.approve()["access"], "read");
        read.reply().ok();
        agent.curl(&origin.url("/two")).reply().ok();
        assert_eq!(session_access(&postern)[name], "read");
        assert_has(&postern.cli("sessions").ok(), &[&format!("{name} (reads)")]);

        let first = write(&agent, origin);
        let card = postern.card();
        assert_eq!(
            [&card["scope"], &card["access"], &card["reason"]],
            ["session", "read_write", "new_scope"]
        );
        // Reads go on while the write waits.
        agent.curl(&origin.url("/three")).reply().ok();
        assert_eq!(origin.requests(), ["GET /one", "GET /two", "GET /three"]);
        postern.approve();
        first.reply().ok();
        agent.curl(&format!("-X PUT {}", origin.url("/more"))).reply().ok();
        assert_eq!(session_access(&postern)[name], "read_write");
    }

    let log = postern.log();
    assert_eq!(log.field("approval.approved", "access"), ["read", "read_write", "read", "read_write"]);
    let approvals = log.field("approval.approved", "approval_id");
    let cited = [0, 0, 0, 1, 1, 2, 2, 2, 3, 3].map(|index| approvals[index]);
    assert_eq!(log.field("call.dispatched", "approval_id"), cited);
    assert_has(
        &postern.person("audit log").ok(),
        &["for credential api (reads)\n", "for host other.test (reads and writes)\n"],
    );
}

#[test]
fn a_write_cannot_pass_for_a_read() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let agent = postern.agent("--allow api:read");
    for (options, path) in [
        ("-d x", "/"),
        ("-H 'X-HTTP-Method-Override: PUT'", "/"),
        ("", "/?_method=PATCH"),
        ("--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket'", "/"),
        ("", "/graphql?query=mutation%7Ba%7D"),
    ] {
        agent.curl(&origin.url("/read")).reply().ok();
        agent.curl(&format!("{options} '{}'", origin.url(path))).reply().refused("approval_expired");
    }
    assert_eq!(origin.requests(), ["GET /read"; 5]);
}

#[test]
fn a_write_that_waits_on_the_card_of_a_read_is_not_sent_with_it() {
    let (postern, origin) = Postern::with_api("");
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let read = agent.curl(&origin.url("/read"));
    terminal.shows("/read");
    let waiting = write(&agent, &origin);
    assert_has(
        &terminal.shows("Approving sends 1 and asks again"),
        &["[y]         allow reads with credential api", "[w]         allow reads and writes with"],
    );
    terminal.answer("y");
    read.reply().ok();
    assert!(!terminal.shows("Call        POST").contains("[w]"));
    terminal.shows("approved only for reads");
    terminal.answer("n");
    waiting.reply().refused("approval_denied");
    agent.curl(&origin.url("/again")).reply().ok();
    assert_eq!(origin.requests(), ["GET /read", "GET /again"]);
}

#[test]
fn a_flag_or_a_key_grants_reads_and_writes_at_once() {
    let (postern, api) = Postern::with_api("");
    let bare = Origin::speaking(Speaks::Both, "other.test");
    let agent = postern.agent("");
    let read = agent.curl(&api.url("/"));
    let card = postern.card();
    postern.person(&format!("approve --writes --once {}", id(&card))).fails(2, "cannot be used with");
    let said = postern.person(&format!("approve --writes {}", id(&card))).ok();
    assert_has(&said, &["Approved reads and writes with credential api"]);
    read.reply().ok();
    write(&agent, &api).reply().ok();

    let terminal = Terminal::console(&postern);
    let read = agent.curl(&bare.url("/"));
    terminal.shows("other.test");
    terminal.answer("w");
    read.reply().ok();
    write(&agent, &bare).reply().ok();
    let log = postern.log();
    assert_eq!(log.field("approval.requested", "access"), ["read"; 2]);
    assert_eq!(log.field("approval.approved", "access"), ["read_write"; 2]);
}

#[test]
fn on_a_card_for_one_call_the_flag_grants_only_that_call() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/")));
    assert_has(
        &postern.person(&format!("approve --writes {}", id(&postern.card()))).ok(),
        &["this one call"],
    );
    delete.reply().ok();
    assert_eq!(session_access(&postern), json!({}));
}

#[test]
fn reads_that_were_allowed_up_front_do_not_wait_behind_a_write() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api:read");
    let waiting = write(&agent, &origin);
    postern.card();
    agent.curl(&origin.url("/read")).reply().ok();
    postern.deny();
    waiting.reply().refused("approval_denied");
    assert_eq!(session_access(&postern), json!({ "api": "read" }));

    postern.person("run --allow api:write -- true").fails(1, "Only `:read` may follow");
    postern.person("run --allow localhost:5432:read -- true").fails(1, "leave out `:read`");
    postern.person("run --allow :read -- true").fails(2, "name a credential or a host");
}

#[test]
fn a_verified_approval_of_reads_does_not_vouch_for_writes() {
    let (postern, origin) = Postern::with_api("");
    postern.apply(
        r#"forbid (principal, action == Action::"http", resource)
        when { context.method == "PUT" } unless { context.approval.verified };"#,
    );
    let agent = postern.agent("");
    let read = agent.curl(&origin.url("/"));
    let terminal = Terminal::open(&postern, &format!("postern approve {}", id(&postern.card())));
    terminal.shows("This will   allow reads with credential api");
    terminal.type_secret("Passphrase:", PASSPHRASE);
    read.reply().ok();
    let post = write(&agent, &origin);
    postern.approve();
    post.reply().ok();
    agent.curl(&format!("-X PUT {}", origin.url("/")));
    assert_eq!(postern.card()["needs_verified"], true);
}

#[test]
fn a_models_api_takes_one_card_with_a_stored_key_or_with_a_subscription() {
    let postern = Postern::with(
        r#"[network]
        private_hosts = ["chatgpt.com"]
        extra_roots = ["root.pem"]
        hosts = { "api.anthropic.com" = "127.0.0.1", "chatgpt.com" = "127.0.0.1" }"#,
    );
    let models = ["api.anthropic.com", "chatgpt.com"].map(|host| Origin::speaking(Speaks::Both, host));
    postern.add("model", &format!("--url {} --header x-api-key", models[0].url("")), SECRET);
    let agent = postern.agent("");
    for model in &models {
        let settings = agent.curl(&model.url("/settings"));
        assert_eq!(postern.approve()["access"], "read_write");
        settings.reply().ok();
        write(&agent, model).reply().ok();
    }
}

#[test]
fn a_fetch_over_ssh_is_a_read_and_a_push_or_a_command_is_not() {
    let (postern, target) = crate::ssh::with_target();
    target.sh("git init -q --bare -b main shop.git");
    let agent = postern.agent("");
    let clone = agent.sh("git clone -q box:shop.git work");
    assert_eq!(postern.approve()["access"], "read");
    clone.ok();
    agent.sh("git ls-remote box:shop.git").ok();

    let command = agent.sh("ssh box touch x");
    let card = postern.card();
    assert_eq!(card["access"], "read_write");
    postern.person(&format!("approve --once {}", id(&card))).ok();
    command.ok();
    let push = agent
        .sh("cd work; git -c user.name=t -c user.email=t@a.test commit -qm one --allow-empty; git push -q origin HEAD:main");
    assert_eq!(postern.approve()["access"], "read_write");
    push.ok();
}
