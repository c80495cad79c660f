//! From any call back to its authority, and from any authority to its calls.

use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;

/// Two sessions: the first reads, deletes and is denied a host; the second loses a response.
fn busy_day() -> (Postern, Log) {
    let (postern, origin) = Postern::with_api("");
    let mut agent = postern.agent("--allow api");
    agent.curl(&origin.url("/read?page=2")).reply().ok();
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/old")));
    postern.approve();
    delete.reply().ok();
    let denied = agent.curl("https://www.other.test/");
    postern.deny();
    denied.reply().refused("approval_denied");
    agent.exit();
    postern.agent("--allow api").curl(&origin.url("/die")).reply().refused("upstream_failed");
    let log = postern.log_with(2, "session.ended");
    (postern, log)
}

#[test]
fn a_trace_goes_both_ways() {
    let (postern, log) = busy_day();
    assert!(log.0.iter().zip(1..).all(|(entry, seq)| entry["seq"] == seq
        && entry["boot_id"].is_string()
        && text(&entry["time"]).ends_with('Z')));
    let trace = |id: &str| postern.events(&format!("audit trace {id}"));
    let (calls, approvals) =
        (log.field("call.requested", "call_id"), log.field("approval.approved", "approval_id"));

    let delete = trace(calls[1]);
    let expected = "settings.applied credential.added session.opened approval.requested approval.approved call.requested \
                    approval.requested approval.approved credential.used call.dispatched call.completed session.ended";
    assert_eq!(delete.names().join(" "), expected);
    let (dispatched, completed, approved) =
        (delete.one("call.dispatched"), delete.one("call.completed"), delete.all("approval.approved")[1]);
    assert_eq!(
        (text(&dispatched["approval_id"]), text(&dispatched["session_approval_id"])),
        (approvals[1], approvals[0])
    );
    assert_eq!(dispatched["policy_digest"], delete.one("settings.applied")["policy_digest"]);
    assert_eq!(
        (&completed["status"], text(&completed["request_id"]), &completed["bytes_received"]),
        (&json!(200), "req-1", &json!(2))
    );
    assert_eq!(text(&approved["account"]), postern.sh("id -un").ok().trim());
    assert_has(text(&approved["proves"]), &["no person was shown to be present"]);

    assert_eq!(trace(approvals[0]).field("call.requested", "call_id"), calls[..2]);
    assert_eq!(trace(approvals[1]).field("call.requested", "call_id"), calls[1..2]);
    assert_eq!(
        trace(log.field("session.opened", "session_id")[0]).field("call.requested", "call_id"),
        calls[..3]
    );
    for credential in ["api", log.field("credential.added", "credential_id")[0]] {
        assert_eq!(trace(credential).field("call.requested", "call_id"), [calls[0], calls[1], calls[3]]);
    }
    assert_eq!(trace(calls[2]).all("approval.denied").len(), 1);
    postern.person("audit trace call_00000000000000000000").fails(1, "no call");
}

#[test]
fn the_timeline_is_exact_and_can_be_filtered() {
    let (postern, log) = busy_day();
    let timeline = postern.person("audit log").ok();
    assert_has(
        &timeline,
        &[
            "session approved with a passphrase file for credential api",
            "credential api approved with a passphrase file for this call",
        ],
    );
    assert_has(
        &timeline,
        &["/read?page=…", "OUTCOME UNKNOWN", "session approval for host www.other.test denied"],
    );

    let second = log.all("session.opened")[1];
    for (filter, paths) in [
        ("--outcome completed".into(), &["/read", "/old"][..]),
        ("--outcome unknown".into(), &["/die"]),
        ("--outcome denied --credential api".into(), &[]),
        ("--credential api".into(), &["/read", "/old", "/die"]),
        ("--host OTHER.test".into(), &["/"]),
        (format!("--session {}", text(&second["session_id"])), &["/die"]),
        (format!("--since {}", text(&second["time"])), &["/die"]),
        (format!("--after {}", second["seq"]), &["/die"]),
        (format!("--since 1h --until {} --host api.test", text(&second["time"])), &["/read", "/old"]),
        ("--until 2020-01-01".into(), &[]),
    ] {
        assert_eq!(
            postern.events(&format!("audit log {filter}")).field("call.requested", "path"),
            paths,
            "{filter}"
        );
    }
    assert_eq!(postern.events("audit log --outcome unknown").names().last(), Some(&"call.outcome_unknown"));
    postern.person("audit log --since someday").fails(2, "such as 2h");
}

#[test]
fn follow_feeds_events_until_the_lock() {
    let (postern, origin) = Postern::with_api("");
    let mut command = postern.command("audit log --follow --json --passphrase-file passphrase");
    let follower = command
        .stdout(std::fs::File::create(postern.path("feed")).unwrap())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    until("the backlog", || postern.read("feed").contains("credential.added"));
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/")).reply().ok();
    until("the call", || postern.read("feed").contains("call.completed"));
    postern.cli("lock").ok();
    Ran::from(follower.wait_with_output().unwrap()).fails(1, "--after");
    assert_eq!(postern.read("feed"), postern.person("audit log --json").ok());
}

#[test]
fn verify_works_running_locked_stopped_and_crashed_and_changes_nothing() {
    let (postern, origin) = Postern::with_api("");
    postern.agent("--allow api").curl(&origin.url("/")).reply().ok();
    let verify = || {
        let digests = || postern.sh("sha256sum home/audit/*").ok();
        let (before, report) = (digests(), postern.cli("audit verify --json").json().remove(0));
        assert_eq!(
            (text(&report["state"]), &report["first_seq"], &report["first_bad_seq"]),
            ("intact", &json!(1), &Value::Null)
        );
        (report, digests() == before)
    };
    verify();
    postern.cli("lock").ok();
    assert!(verify().1);
    postern.stop(Signal::KILL);
    assert!(verify().1);

    // What a gateway wrote while locked, and never lived to vouch for, stays unattested for good.
    postern.serve();
    postern.stop(Signal::TERM);
    let (report, unchanged) = verify();
    let last = report["last_seq"].as_u64().unwrap();
    assert!(
        unchanged && report["unattested"] == json!([{ "first_seq": last - 1, "last_seq": last }]),
        "{report}"
    );
    postern.serve();
    postern.person("unlock").ok();
    assert_eq!(verify().0["unattested"], report["unattested"]);
    let log = postern.log();
    assert_eq!(
        log.0
            .iter()
            .filter(|entry| entry["unattested"] == true)
            .map(|entry| text(&entry["event"]))
            .collect::<Vec<_>>(),
        ["gateway.started", "gateway.stopped"]
    );
}

#[test]
fn pruning_leaves_a_signed_note_and_a_log_that_verifies() {
    let (postern, origin) = Postern::with_api("");
    postern.agent("--allow api").curl(&origin.url("/old")).reply().ok();
    postern.restart(Signal::TERM);
    let cutoff = text(&postern.log().all("gateway.started")[1]["time"]).to_owned();
    postern.agent("--allow api").curl(&origin.url("/new")).reply().ok();

    postern.cli("audit prune").fails(1, "needs the passphrase");
    assert_has(&postern.person("audit prune").ok(), &["No whole file"]);
    let pruned = postern.person(&format!("audit prune --before {cutoff} --json")).json().remove(0);
    let log = postern.log();
    assert_eq!(
        (log.field("call.requested", "path"), &log.one("log.pruned")["through_seq"]),
        (vec!["/new"], &pruned["through_seq"])
    );
    assert_eq!(postern.events("audit log --credential api").field("call.requested", "path"), ["/new"]);
    postern.cli("audit export --sealed rest.jsonl").ok();
    for evidence in ["", "rest.jsonl"] {
        let report = postern.cli(&format!("audit verify --json {evidence}")).json().remove(0);
        assert_eq!((text(&report["state"]), &report["first_seq"]), ("intact", &log.0[0]["seq"]));
    }

    // The retention setting is the default, and a pruned log still unlocks.
    postern.write_settings("[audit]\nretention_days = 0");
    postern.person("apply").ok();
    postern.restart(Signal::TERM);
    postern.person("audit prune").ok();
    assert!(postern.log().all("call.requested").is_empty());
    postern.restart(Signal::KILL);
    postern.cli("audit verify").ok();
}

#[test]
fn a_backwards_clock_changes_no_order() {
    let (postern, origin) = Postern::with_api("");
    postern.agent("--allow api").curl(&origin.url("/first")).reply().ok();
    postern.stop(Signal::TERM);
    postern.serve_with_faketime(&[("FAKETIME", "-30m"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    postern.person("unlock").ok();
    postern.agent("--allow api").curl(&origin.url("/second")).reply().ok();
    let log = postern.log();
    let times = log.field("call.requested", "time");
    assert!(times[1] < times[0], "the clock did go back");
    assert_eq!(log.field("call.requested", "path"), ["/first", "/second"]);
}

#[test]
fn a_reader_that_stalls_is_cut_off_by_a_lock() {
    let (postern, origin) = Postern::with_api("");
    postern.agent("--allow api").sh(&format!("curl -sSf --parallel '{}'", origin.url("/[1-400]"))).ok();
    let stalled = "read -r; postern lock >&2; sleep 4; tail -n 1";
    let script =
        format!("set -o pipefail; postern audit log --json --passphrase-file passphrase | ({stalled})");
    let ran = postern.sh(&script).fails(1, "the vault is locked");
    assert!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["seq"].is_u64());
}
