//! A card shows the calls that wait now, and an approval holds only for the card that was shown.

use crate::harness::*;

fn id(card: &Value) -> &str {
    text(&card["approval_id"])
}

/// Waits for the one card to be about `call`, with `count` calls waiting.
#[track_caller]
fn card_about(postern: &Postern, call: &str, count: usize) -> Value {
    eventually(call, || {
        postern
            .cards()
            .pop()
            .filter(|card| text(&card["call"]).contains(call) && card["waiting_calls"] == count)
    })
}

#[test]
fn a_command_that_gave_up_makes_way_for_the_one_that_waits() {
    let (postern, target) = crate::ssh::with_target();
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let impatient = agent.sh("exec ssh box uptime");
    assert_has(&terminal.shows("uptime"), &["1 call is waiting"]);
    let old = postern.card();
    impatient.kill();
    assert_has(&terminal.shows("No call is waiting"), &["Gave up"]);
    assert_has(&postern.cli("approvals").ok(), &["0        (gave up) "]);

    let other = agent.sh("ssh box 'touch x'");
    assert!(!terminal.shows("touch x").contains("uptime"));
    postern.person(&format!("approve {}", id(&old))).fails(1, "a different call has taken its place");
    assert!(!target.path("x").exists());
    terminal.answer("y");
    other.ok();

    let log = postern.log();
    assert_eq!(log.field("approval.withdrawn", "cause"), ["call_replaced"]);
    let approved = log.one("approval.approved");
    assert_eq!(approved["call_id"], log.one("call.dispatched")["call_id"]);
    assert_has(text(&approved["shown"]), &["touch x"]);
    assert_has(log.field("approval.requested", "shown")[1], &["touch x"]);
}

#[test]
fn a_call_that_waited_behind_one_that_gave_up_gets_a_card_of_its_own() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let read = agent.curl(&origin.url("/read"));
    let old = postern.card();
    let write = agent.curl(&format!("-X PUT -d new '{}'", origin.url("/write?key=value")));
    let both = card_about(&postern, "/read", 2);
    assert_has(&both["other_calls"].to_string(), &["PUT", "/write"]);
    assert!(!both.to_string().contains("value"), "a query needs presence");
    let listing = postern.cli("approvals").ok();
    assert_has(listing.lines().last().unwrap(), &["PUT", "/write"]);
    let details = postern.person("approvals --json").json().remove(0)["details"].clone();
    assert_has(&details["other_calls"].to_string(), &["key=value", "new"]);

    read.kill();
    let new = card_about(&postern, "PUT", 1);
    postern.person(&format!("approve {}", id(&old))).fails(1, "is not waiting");
    postern.person(&format!("approve --once {}", id(&new))).ok();
    write.reply().ok();
    assert_eq!(origin.requests(), ["PUT /write?key=value"]);
    assert_eq!(postern.log().field("approval.approved", "shown"), ["", ""], "a program was shown nothing");
}

#[test]
fn only_the_very_same_retry_keeps_the_approval_id() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let attempt = |body: &str| {
        let call = agent.curl(&format!("-d {body} {}", origin.url("/pay")));
        (call, card_about(&postern, "/pay", 1))
    };
    let give_up = |call: Job| {
        call.kill();
        card_about(&postern, "/pay", 0);
    };
    let (call, first) = attempt("five");
    give_up(call);
    let (call, second) = attempt("fifty");
    assert_ne!(id(&first), id(&second));
    give_up(call);
    let (call, third) = attempt("fifty");
    assert_eq!(id(&second), id(&third));
    postern.person(&format!("approve --once {}", id(&second))).ok();
    call.reply().ok();
    let log = postern.log();
    assert_eq!(log.one("call.dispatched")["call_id"], third["call_id"]);
    assert_eq!(log.all("approval.approved").last().unwrap()["call_id"], third["call_id"]);
}

#[test]
fn the_gateway_refuses_an_approval_of_a_card_that_changed_while_the_passphrase_was_typed() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let read = agent.curl(&origin.url("/read"));
    let approve = format!("postern approve --writes {}", id(&postern.card()));
    let terminal = Terminal::open(&postern, &format!("{approve}; {approve}"));
    assert_has(&terminal.shows("Passphrase:"), &["1 call is waiting", "/read", "Credential  api"]);
    let write = agent.curl(&format!("-X PUT {}", origin.url("/write")));
    card_about(&postern, "/read", 2);
    terminal.type_secret("Passphrase:", PASSPHRASE);
    assert_has(&terminal.shows("Call 2      PUT"), &["the card has changed", "2 calls are waiting"]);
    assert!(origin.seen().is_empty());

    until("the second question", || terminal.screen().matches("Passphrase:").count() == 2);
    terminal.type_secret("Passphrase:", PASSPHRASE);
    read.reply().ok();
    write.reply().ok();
    assert_has(
        text(&postern.log().one("approval.approved")["shown"]),
        &["2 calls: GET", "/read; PUT", "/write"],
    );
}

#[test]
fn a_key_meant_for_a_card_does_not_answer_it_once_it_has_changed() {
    let (postern, origin) = Postern::with_api("");
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    agent.curl(&origin.url("/read"));
    terminal.shows("/read");
    terminal.settle();
    // The console reads this key before it has seen the change, or else before the changed card has settled.
    terminal.stalled(|| {
        agent.curl(&format!("-X PUT {}", origin.url("/write")));
        card_about(&postern, "/read", 2);
        terminal.press("y");
    });
    terminal.press("r");
    assert_has(&terminal.shows("back to the card"), &["2 calls are waiting", "Call 2      PUT"]);
    assert_eq!((postern.cards().len(), origin.connections()), (1, 0));
}

#[test]
fn reads_cannot_crowd_a_write_off_the_card() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    agent.sh(&format!("curl -sS --parallel --parallel-immediate '{}'", origin.url("/read/[1-12]")));
    card_about(&postern, "/read", 12);
    agent.curl(&format!("-X PUT {}", origin.url("/write")));
    card_about(&postern, "/read", 13);
    let terminal = Terminal::open(&postern, "postern approvals --passphrase-file passphrase");
    assert_has(&terminal.shows("q quit"), &["13 calls are waiting", "Call 2      PUT", "and 4 more"]);
}

#[test]
fn a_small_terminal_approves_nothing_that_it_has_not_shown() {
    let (postern, origin) = Postern::with_api("");
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    terminal.resize(30, 5);
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/everything")));
    terminal.shows("Too small to approve");
    terminal.resize(80, 8);
    terminal.shows("Scroll down to approve");
    terminal.answer("y");
    terminal.press("r");
    terminal.shows("back to the card");
    assert_eq!((postern.cards().len(), origin.connections()), (1, 0));

    until("the end of the card", || {
        terminal.press("Down");
        !terminal.visible().contains("Scroll down to approve")
    });
    terminal.answer("y");
    delete.reply().ok();
}
