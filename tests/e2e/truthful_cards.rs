//! What a card says about the call's credential, about what is new, and about which agent is asking.

use crate::harness::*;

fn id(card: &Value) -> &str {
    text(&card["approval_id"])
}

#[test]
fn a_token_of_the_agents_own_is_named_and_counts_as_a_credential() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let with_token =
        |options: &str| agent.curl(&format!("--oauth2-bearer its-own {options} {}", origin.url("/package")));
    let read = with_token("");
    let screen = terminal.shows("Credential  a token of the agent's own; the host is api.test");
    assert!(!screen.contains("[a]") && !screen.contains("its-own"), "{screen}");
    assert_has(&postern.cli("approvals").ok(), &["a token of the agent's own"]);
    terminal.answer("w");
    read.reply().ok();

    let delete = with_token("-X DELETE");
    let card = postern.deny();
    assert_eq!((text(&card["scope"]), &card["foreign_credential"]), ("call", &json!(true)));
    delete.reply().refused("approval_denied");
    let log = postern.person("audit log").ok();
    assert_has(&log, &["/package, with a token of the agent's own"]);
    assert!(!log.contains("its-own"));
}

#[test]
fn a_token_shows_on_a_card_that_an_anonymous_call_raised_and_always_does_not_cover_it() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let with_token = format!("-H 'X-Api-Key: its-own' {}", origin.url("/private"));
    let first = postern.agent("");
    let anonymous = first.curl(&origin.url("/public"));
    assert_eq!(postern.card()["foreign_credential"], false);
    let joining = first.curl(&with_token);
    until("both calls to wait", || postern.card()["waiting_calls"] == 2);
    let card = postern.card();
    assert_has(text(&card["other_calls"][0]), &["/private, with a token of the agent's own"]);
    postern.person(&format!("approve --always {}", id(&card))).ok();
    anonymous.reply().ok();
    joining.reply().ok();

    let second = postern.agent("");
    let anonymous = second.curl(&origin.url("/public"));
    postern.approve();
    anonymous.reply().ok();
    second.curl(&with_token);
    assert_eq!(postern.card()["foreign_credential"], true);
}

#[test]
fn a_card_for_a_host_that_policy_allows_approves_only_the_process() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    postern.apply(
        r#"permit (principal, action == Action::"http", resource)
        when { context.approval.process && context.path == "/open" };"#,
    );
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let open = agent.curl(&origin.url("/open"));
    assert_has(
        &terminal.shows("APPROVE THIS NEW PROCESS?"),
        &["Only the process is new.", "approve this agent process, and nothing more"],
    );
    terminal.answer("y");
    open.reply().ok();
    let log = postern.log();
    let approved = log.one("approval.approved");
    assert_eq!((approved.get("host"), approved.get("access")), (None, None));
    assert_eq!(log.one("call.dispatched")["approval_id"], approved["approval_id"]);

    agent.curl(&origin.url("/another"));
    assert_eq!([&postern.card()["reason"], &postern.card()["access"]], ["new_scope", "read"]);
}

#[test]
fn two_copies_of_an_agent_have_different_names_and_show_their_terminals() {
    let (postern, origin) = Postern::with_api("");
    let mut devices = Vec::new();
    let mut terminals = Vec::new();
    for name in ["curl", "curl #2"] {
        let command =
            format!("tty > device; postern run --unconfined -- curl {} < /dev/null", origin.url("/"));
        terminals.push(Terminal::open(&postern, &command));
        let card =
            eventually(name, || postern.cards().into_iter().find(|card| card["agent"]["name"] == name));
        let device = text(&card["agent"]["terminal"]).to_owned();
        assert_eq!(postern.read("device").trim(), format!("/dev/{device}"));
        devices.push(device);
    }
    assert_has(&postern.cli("approvals").ok(), &["curl (pid", "curl #2 (pid"]);
    assert_has(&postern.cli("sessions").ok(), &["curl #2", &devices[0], &devices[1]]);
    let console = Terminal::console(&postern);
    console.shows(&format!("Session     curl in terminal {}, since ", devices[0]));
    console.press("Tab");
    console.shows(&format!("Session     curl #2 in terminal {}, since ", devices[1]));
}

#[test]
fn no_agent_is_said_to_follow_one_that_is_still_running() {
    let (postern, origin) = Postern::with_api("");
    let first_card_of = |agent: &Agent| {
        let call = agent.curl(&origin.url("/"));
        let card = postern.approve();
        call.reply().ok();
        card
    };
    let (mut first, second) = (postern.agent(""), postern.agent(""));
    let earlier = first_card_of(&first);
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    assert_eq!(first_card_of(&second)["reason"], "new_session");

    first.exit();
    assert_eq!(first_card_of(&postern.agent(""))["reason"], "process_changed");
    let followed = ["", "", text(&earlier["session_id"])];
    assert_eq!(postern.log().field("session.opened", "previous_session_id"), followed);
}
