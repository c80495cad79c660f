//! One search, in `audit log` and in the queries behind the console's Activity and Sessions.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::harness::*;

/// An open console on the control socket, which is answered as the page is.
pub struct Console(BufReader<UnixStream>);

impl Console {
    fn connect(postern: &Postern) -> Self {
        Self(BufReader::new(postern.connect_to("home/control.sock")))
    }

    pub fn open(postern: &Postern) -> Self {
        let mut console = Self::connect(postern);
        let proof = json!({ "passphrase": PASSPHRASE, "from_file": true });
        assert_eq!(
            console.send(&json!({ "operation": "open_console", "proof": proof })),
            json!({ "done": null })
        );
        console
    }

    fn send(&mut self, request: &Value) -> Value {
        writeln!(self.0.get_mut(), "{request}").unwrap();
        let mut reply = String::new();
        self.0.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    #[track_caller]
    pub fn ask(&mut self, operation: Value) -> Value {
        let reply = self.send(&json!({ "operation": operation }));
        reply.get("done").unwrap_or_else(|| panic!("{reply}")).clone()
    }

    /// The matching calls, the oldest first.
    fn calls(&mut self, filter: &Value) -> Vec<Value> {
        let page = self.ask(json!({ "timeline": { "filter": filter } }));
        let rows = page["rows"].as_array().unwrap().iter().rev();
        rows.map(|row| row["call"].clone()).filter(Value::is_object).collect()
    }

    fn count(&mut self, filter: &Value, outcomes: &[&str]) -> u64 {
        let chart = self.ask(json!({ "chart": { "filter": filter, "bars": 60 } }));
        let bars = chart["bars"].as_array().unwrap().iter();
        bars.flat_map(|bar| outcomes.iter().map(|outcome| bar[outcome].as_u64().unwrap())).sum()
    }
}

const PATHS: [&str; 6] = ["/Reports/q3", "/notes", "/old", "/elsewhere", "/closed", "/die"];

/// Two sessions in two files of the log, which make the calls in [`PATHS`].
fn two_tasks() -> (Postern, Origin) {
    let (postern, origin) = Postern::with_api("");
    let mut agent = postern.agent("--allow api --task 'ENG-12: tidy up'");
    agent.curl(&origin.url("/Reports/q3")).reply().ok();
    agent.curl(&format!("-d text {}", origin.url("/notes"))).reply().ok();
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/old")));
    postern.approve();
    delete.reply().ok();
    let denied = agent.curl("https://www.other.test/elsewhere");
    postern.deny();
    denied.reply().refused("approval_denied");
    agent.exit();
    postern.restart(Signal::TERM);

    let mut agent = postern.agent("--allow api --allow other.test --task ENG-123");
    agent.curl(&format!("http://other.test:{}/closed", free_port())).reply().refused("upstream_failed");
    agent.curl(&origin.url("/die")).reply().refused("upstream_failed");
    agent.exit();
    postern.log_with(2, "session.ended");
    (postern, origin)
}

#[test]
fn each_filter_finds_the_same_calls_in_the_terminal_the_timeline_and_the_chart() {
    let (postern, origin) = two_tasks();
    let log = postern.log();
    let url = origin.url("/any/path?x=1");
    let authority = url.split('/').nth(2).unwrap();
    let (approval, restarted) = (
        log.field("approval.approved", "approval_id")[0],
        log.field("gateway.started", "time").pop().unwrap(),
    );
    let api = ["/Reports/q3", "/notes", "/old", "/die"];
    let mut console = Console::open(&postern);
    for (name, value, paths) in [
        ("since", restarted, &PATHS[4..]),
        ("until", restarted, &PATHS[..4]),
        ("task", "eng-12", &PATHS[..4]),
        ("task", "ENG-123", &PATHS[4..]),
        ("task", "ENG-9", &[]),
        ("method", "post", &["/notes"]),
        ("operation", "http:DELETE", &["/old"]),
        ("operation", "del*", &["/old"]),
        ("risk", "destructive", &["/old"]),
        ("risk", "write", &["/notes"]),
        ("text", "reports/Q", &["/Reports/q3"]),
        ("text", "no such text", &[]),
        ("host", &url, &api),
        ("host", authority, &api),
        ("host", "api.test:1", &[]),
        ("host", "https://other.test/", &["/elsewhere", "/closed"]),
        ("host", "ther.test", &[]),
        ("credential", "api", &api),
        ("approval", approval, &PATHS[..3]),
        ("outcome", "failed", &["/closed"]),
    ] {
        let command = format!("audit log --{name} '{value}'");
        let lines = postern.person(&command).ok();
        for path in PATHS {
            assert_eq!(lines.matches(path).count(), usize::from(paths.contains(&path)), "{command}: {lines}");
        }
        assert_eq!(postern.events(&command).field("call.requested", "path"), paths, "{command}");
        let filter = json!({ name: if name == "risk" { json!([value]) } else { json!(value) } });
        assert_eq!(
            Vec::from_iter(console.calls(&filter).iter().map(|call| text(&call["path"]))),
            paths,
            "{command}"
        );
        let count = console.count(&filter, &["completed", "denied", "failed", "unknown", "open"]);
        assert_eq!(count, paths.len() as u64, "{command}");
    }
    let by_outcome =
        ["completed", "denied", "failed", "unknown"].map(|outcome| console.count(&json!({}), &[outcome]));
    assert_eq!(by_outcome, [3, 1, 1, 1]);
    assert_eq!(
        postern.events("audit log --risk write,destructive").field("call.requested", "path"),
        PATHS[1..3]
    );
    postern.person("audit log --host 'not a host'").fails(2, "or a URL");
    assert_eq!(
        postern.person("audit log --credential misspelt").fails(0, "no event in the log matches").stdout,
        ""
    );
    postern.person("audit log --risk high").fails(2, "destructive");

    // A call that has its own approval says why it is also listed under the session's.
    let page = console.ask(json!({ "timeline": { "filter": { "approval": approval } } }));
    assert_has(text(&page["rows"][0]["note"]), &["an approval of its own"]);
    assert!(page["rows"][1]["note"].is_null());
    assert_has(
        &page["rows"][0]["call"]["approvals"].to_string(),
        &["because this call needed an approval of its own", "approved with a passphrase file for this call"],
    );
    let events = postern.person("audit log --events").ok();
    assert_has(&events, &["call dispatched to", "session ended: its process exited"]);
    assert!(!events.contains("per_call") && !events.contains("process_exited"), "{events}");

    // An earlier release saved no tables. Those that are saved now show no path.
    let search = || postern.person("audit log --text reports").ok();
    let before = search();
    postern.sh("rm home/audit.cache/*.table").ok();
    assert_eq!(search(), before);
    postern.sh("ls home/audit.cache/*.table && ! grep -ri reports home/audit.cache").ok();
}

#[test]
fn a_call_is_one_line_while_it_waits_or_is_in_flight_and_after_a_sequence_number() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let hanging = agent.curl(&origin.url("/hang"));
    postern.log_with(1, "call.dispatched");
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/old")));
    postern.card();
    let lines = postern.person("audit log --credential api").ok();
    assert_has(&lines, &["in flight: GET", "waiting: DELETE", "[destructive, credential api, from curl]"]);

    let last_seq = postern.log().0.pop().unwrap()["seq"].clone();
    postern.deny();
    delete.reply().refused("approval_denied");
    let lines = postern.person(&format!("audit log --after {last_seq}")).ok();
    assert_eq!(lines.lines().count(), 1, "{lines}");
    assert_has(&lines, &["refused (approval denied): DELETE", "call approval for credential api denied"]);
    hanging.kill();
}

#[test]
fn a_revoked_agent_that_still_runs_comes_before_any_number_of_ended_sessions() {
    let (postern, origin) = Postern::with_api("");
    let mut revoked = postern.agent("--allow api");
    revoked.curl(&origin.url("/")).reply().ok();
    let id = postern.session();
    postern.cli(&format!("revoke {id}")).ok();
    // Each curl is a session of its own.
    postern.apply("forbid (principal, action, resource);");
    let curl =
        format!("curl -s -H 'X-Key: in-header' -d in-body -uin-option '{}'", origin.url("/?q=in-query"));
    postern.sh(&format!("eval \"$(postern env)\"; for _ in $(seq 52); do {curl}; done")).ok();
    let log = postern.log_with(53, "session.ended");
    assert!(
        ["in-header", "in-body", "in-option", "in-query"].iter().all(|value| !log.text().contains(value))
    );

    let mut console = Console::open(&postern);
    let mut ended = |limit: usize| {
        console.ask(json!({ "ended_sessions": { "limit": limit } })).as_array().unwrap().clone()
    };
    let page = ended(50);
    assert_eq!((page.len(), ended(1000).len()), (51, 53));
    assert_eq!((text(&page[0]["session_id"]), &page[0]["is_still_running"]), (id.as_str(), &json!(true)));
    assert!(
        text(&page[0]["command"]).ends_with("python3 agent.py") && page[0]["started_at"].is_string(),
        "{page:#?}"
    );
    assert_eq!(
        (text(&page[1]["command"]), &page[1]["is_still_running"]),
        ("curl -s -H … -d … -u… …", &json!(false))
    );
    revoked.exit();
    until("the revoked agent to take its place by time", || ended(50).len() == 50);

    for operation in
        [json!({ "ended_sessions": { "limit": 1 } }), json!({ "chart": { "filter": {}, "bars": 1 } })]
    {
        assert!(Console::connect(&postern).send(&json!({ "operation": operation }))["failed"].is_object());
    }
}
