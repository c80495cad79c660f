//! After a crash the log claims only what is known, and a lost journal is a reported loss.

use rustix::process::Signal;

use crate::harness::*;

/// The state of the local log, on which an export of it and the independent verifier must agree.
#[track_caller]
fn verdict(postern: &Postern) -> Value {
    postern.cli("audit export --sealed export.jsonl").ok();
    let exported = postern.verify_export("export.jsonl");
    let local = postern.cli("audit verify --json").json().remove(0);
    for field in ["state", "first_bad_seq", "problem", "lost"] {
        assert_eq!(local[field], exported[field], "{field} of {local} and {exported}");
    }
    local
}

#[track_caller]
fn assert_loss_is_reported(postern: &Postern) {
    let report = verdict(postern);
    assert_eq!(report["state"], "broken");
    assert_has(text(&report["problem"]), &["journal", "calls may have been sent"]);
}

/// A gateway that was killed while a call waited on a card. The call is in the log's file and not only in its
/// journal, so these files are also what remains if the call is approved and sent and the journal is then lost.
fn killed_with_a_waiting_call() -> Postern {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    agent.curl(&format!("-X DELETE {}", origin.url("/waits")));
    postern.card();
    postern.log_with(1, "approval.requested");
    postern.stop(Signal::KILL);
    postern
}

#[test]
fn a_missing_emptied_or_cut_journal_is_reported_before_and_after_the_next_start() {
    let postern = killed_with_a_waiting_call();
    postern.sh("cp -a home crashed").ok();
    for damage in ["rm", "truncate -s 0", "truncate -s 300"] {
        postern.sh(&format!("rm -r home; cp -a crashed home; {damage} home/audit/*.journal")).ok();
        assert_loss_is_reported(&postern);
        postern.person("credential remove api").fails(1, "journal");
        assert_loss_is_reported(&postern);

        postern.serve();
        postern.person("unlock").fails(1, "journal").fails(1, "--accept-rollback");
        assert_loss_is_reported(&postern);

        postern.person("unlock --accept-rollback").ok();
        let log = postern.log();
        assert!(log.all("call.failed_before_dispatch").is_empty());
        assert_eq!(log.one("call.outcome_unknown")["call_id"], log.one("call.requested")["call_id"]);
        assert_has(text(&log.one("approval.withdrawn")["cause"]), &["may have been answered"]);
        assert_has(&postern.cli("audit verify").ok(), &["lost journal", "accepted by a person"]);
        postern.stop(Signal::TERM);
        assert_eq!(verdict(&postern)["lost"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_call_stays_unknown_if_the_unlock_that_accepted_the_loss_failed() {
    let postern = killed_with_a_waiting_call();
    postern.sh("rm home/audit/*.journal").ok();
    postern.serve();
    // An unlock writes this file after it has recorded the acceptance, and before it closes open calls.
    let certificate = text(&postern.status()["ca_certificate"]).to_owned();
    postern.sh(&format!("rm {certificate}; mkdir {certificate}")).ok();
    postern.person("unlock --accept-rollback").fails(2, "cannot write");
    postern.sh(&format!("rmdir {certificate}")).ok();

    postern.person("unlock").ok();
    let log = postern.log();
    assert!(log.all("call.failed_before_dispatch").is_empty());
    assert_eq!(log.one("call.outcome_unknown")["call_id"], log.one("call.requested")["call_id"]);
}

#[test]
fn a_crash_with_its_journal_and_a_clean_stop_without_one_are_no_loss() {
    let postern = killed_with_a_waiting_call();
    let assert_no_loss = || {
        let report = verdict(&postern);
        assert_eq!((text(&report["state"]), &report["lost"]), ("intact", &json!([])));
    };
    assert_no_loss();
    postern.serve();
    postern.person("unlock").ok();
    assert_no_loss();
    postern.stop(Signal::TERM);
    assert_eq!(postern.sh("find home/audit -name '*.journal'").ok(), "");
    assert_no_loss();
}

#[test]
fn a_folder_that_cannot_be_flushed_when_a_file_starts_refuses_calls_only_until_it_can() {
    let postern = Postern::initialised("");
    postern.write("clock", "+0");
    postern.serve_with_faketime(&[
        ("FAKETIME_TIMESTAMP_FILE", postern.path("clock").to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ]);
    let agent = postern.agent("");
    // Files can be made in such a folder, but it cannot be opened to be flushed. A new file starts each day.
    postern.sh("chmod 300 home/audit; echo +25h >clock.new; mv clock.new clock").ok();
    agent.curl("http://api.test/").reply().refused("vault_locked");
    until("the log to fail", || !postern.status()["log_failure"].is_null());

    postern.sh("chmod 700 home/audit").ok();
    until("the log to recover", || postern.status()["log_failure"].is_null());
    assert_eq!(verdict(&postern)["state"], "intact");
}

#[test]
fn an_older_vault_does_not_make_the_log_say_that_it_has_lost_events() {
    let (postern, origin) = Postern::with_api("");
    postern.sh("cp home/vault.json older.json").ok();
    postern.add("other", "--url https://other.test --bearer", SECRET);
    let agent = postern.agent("");
    agent.curl(&origin.url("/waits"));
    postern.card();
    postern.log_with(1, "approval.requested");
    // The change signs the events before it.
    postern.person("credential remove other").ok();
    postern.stop(Signal::KILL);
    postern.sh("cp older.json home/vault.json").ok();
    postern.serve();
    postern.person("unlock --accept-rollback").ok();
    let log = postern.log();
    log.one("gateway.crashed");
    assert_eq!(log.one("call.failed_before_dispatch")["detail"], "the gateway stopped abruptly");
    assert!(!log.text().contains("lost events"));
}
