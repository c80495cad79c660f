//! What the exporter does with each kind of error that OTLP/HTTP lets a collector answer.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use prost::Message;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;
use crate::telemetry::seq;

/// One request that the collector was sent.
#[derive(Clone, Debug)]
struct Export {
    head: String,
    /// Of its events. A request with none holds only a checkpoint.
    seqs: Vec<u64>,
    /// It has the event that records the addition of a credential.
    adds_credential: bool,
}

#[derive(Default)]
struct Answer {
    status: u16,
    headers: &'static str,
    body: Vec<u8>,
}

fn status(status: u16) -> Answer {
    Answer { status, ..Answer::default() }
}

struct Collector {
    origin: Origin,
    answered: Arc<Mutex<Vec<(Export, u16)>>>,
}

impl Collector {
    fn start(decide: impl Fn(&Export) -> Answer + Clone + Send + Sync + 'static) -> Self {
        let answered = Arc::new(Mutex::new(Vec::new()));
        let shared = answered.clone();
        let origin = Origin::raw(move |head, mut stream| {
            let (answered, decide) = (shared.clone(), decide.clone());
            async move {
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut body).await?;
                let request = ExportLogsServiceRequest::decode(&body[..]).unwrap();
                let records = &request.resource_logs[0].scope_logs[0].log_records;
                let export = Export {
                    head,
                    seqs: records
                        .iter()
                        .filter(|record| record.event_name != "postern.checkpoint")
                        .map(seq)
                        .collect(),
                    adds_credential: records
                        .iter()
                        .any(|record| record.event_name == "postern.credential.added"),
                };
                let Answer { status, headers, body } = decide(&export);
                answered.lock().unwrap().push((export, status));
                let head = format!("HTTP/1.1 {status} \r\n{headers}content-length: {}\r\n\r\n", body.len());
                stream.write_all(&[head.as_bytes(), &body].concat()).await
            }
        });
        Self { origin, answered }
    }

    fn settings(&self, token: &str) -> String {
        format!("[telemetry]\notlp_endpoint = \"{}\"\nheaders.x-token = \"{token}\"", self.origin.url(""))
    }

    /// The events of the requests that were answered with `status`, in the order of arrival.
    fn seqs(&self, status: u16) -> Vec<u64> {
        let answered = self.answered.lock().unwrap();
        answered
            .iter()
            .filter(|(_, given)| *given == status)
            .flat_map(|(export, _)| export.seqs.clone())
            .collect()
    }

    fn count(&self, wanted: impl Fn(&Export) -> bool) -> usize {
        self.answered.lock().unwrap().iter().filter(|(export, _)| wanted(export)).count()
    }

    /// Waits until the log's last event has been accepted, and returns its number.
    fn catch_up(&self, postern: &Postern) -> u64 {
        let last_seq = postern.log().0.len() as u64;
        until("the collector to catch up", || self.seqs(200).contains(&last_seq));
        last_seq
    }
}

#[test]
fn a_request_that_is_too_large_is_split_until_every_event_has_arrived() {
    let collector = Collector::start(|export| status(if export.seqs.len() > 1 { 413 } else { 200 }));
    let postern = Postern::with(&collector.settings("any"));
    let last_seq = collector.catch_up(&postern);
    assert!(!collector.seqs(413).is_empty());
    assert_eq!(collector.seqs(200), Vec::from_iter(1..=last_seq));
    assert!(postern.status()["export_refused"].is_null());
}

/// The collector gives `refusal` to any request with a certain event in it.
fn assert_refusal_is_final_visible_and_kept(refusal: fn() -> Answer, cause: &str) {
    let collector =
        Collector::start(move |export| if export.adds_credential { refusal() } else { status(200) });
    let postern = Postern::with(&collector.settings("any"));
    collector.catch_up(&postern);
    postern.add("api", "--url https://api.test --bearer", SECRET);
    until("the refusal", || !postern.status()["export_refused"].is_null());
    assert_has(text(&postern.status()["export_refused"]), &["refused for good", cause]);
    let attempts = collector.count(|export| export.adds_credential);

    postern.restart(Signal::TERM);
    collector.catch_up(&postern);
    assert_eq!(collector.count(|export| export.adds_credential), attempts);
    assert!(postern.status()["export_failure"].is_null());
    let seq = postern.log().one("credential.added")["seq"].clone();
    assert_has(text(&postern.status()["export_refused"]), &[&format!("events {seq}-{seq} were refused")]);

    // A lock saves the export's position in the vault.
    postern.restart(Signal::TERM);
    collector.catch_up(&postern);
    postern.cli("lock").ok();
    postern.person("audit prune --before 0s").fails(1, &format!("{seq}-{seq}")).fails(1, "--include-refused");
    postern.log().one("credential.added");
    postern.person("audit prune --before 0s --include-refused").ok();
    let log = postern.log();
    assert!(log.all("credential.added").is_empty());
    assert_eq!(log.one("log.pruned")["refused_by_collector"], json!({ "first_seq": seq, "last_seq": seq }));
    postern.person("unlock").ok();
    assert!(postern.status()["export_refused"].is_null());
    postern.cli("audit export --sealed pruned.jsonl").ok();
    assert_eq!(postern.verify_export("pruned.jsonl")["state"], "intact");
}

#[test]
fn bad_data_is_not_sent_again_and_is_not_pruned_unnoticed() {
    // A `google.rpc.Status` whose message, field 2, holds an escape character.
    let refusal = || Answer { body: b"\x12\x04bad\x1b".to_vec(), ..status(400) };
    assert_refusal_is_final_visible_and_kept(refusal, r"400 Bad Request (bad\u{1b})");
}

#[test]
fn an_event_that_is_too_large_by_itself_is_not_sent_again_and_is_not_pruned_unnoticed() {
    assert_refusal_is_final_visible_and_kept(|| status(413), "413");
}

#[test]
fn a_partial_success_is_not_sent_again_and_is_not_pruned_unnoticed() {
    let refusal = || {
        let partial = ExportLogsPartialSuccess { rejected_log_records: 1, error_message: "too old".into() };
        Answer {
            body: ExportLogsServiceResponse { partial_success: Some(partial) }.encode_to_vec(),
            ..status(200)
        }
    };
    assert_refusal_is_final_visible_and_kept(refusal, "rejected 1 of the records (too old)");
}

#[test]
fn while_every_request_is_refused_events_are_neither_repeated_nor_given_up() {
    let collector =
        Collector::start(|export| status(if export.head.contains("x-token: new") { 200 } else { 401 }));
    let postern = Postern::with(&collector.settings("expired"));
    until("several probes", || collector.count(|export| export.seqs.is_empty()) >= 3);
    assert_eq!(collector.count(|export| !export.seqs.is_empty()), 1);
    assert_has(text(&postern.status()["export_failure"]), &["401", "events are kept"]);

    postern.write_settings(&collector.settings("new"));
    postern.person("apply").ok();
    let last_seq = collector.catch_up(&postern);
    assert_eq!(collector.seqs(200), Vec::from_iter(1..=last_seq));
    assert!(postern.status()["export_refused"].is_null());
}

#[test]
fn retry_after_is_shown_and_holds_until_the_settings_change() {
    let collector = Collector::start(|export| {
        if export.head.contains("x-token: new") {
            status(200)
        } else {
            Answer { headers: "retry-after: 1800\r\n", ..status(429) }
        }
    });
    let postern = Postern::with(&collector.settings("throttled"));
    until("the status to say so", || !postern.status()["export_failure"].is_null());
    assert_has(text(&postern.status()["export_failure"]), &["429", "1800 seconds"]);
    postern.add("api", "--url https://api.test --bearer", SECRET);

    postern.write_settings(&collector.settings("new"));
    postern.person("apply").ok();
    let last_seq = collector.catch_up(&postern);
    assert_eq!(collector.count(|export| export.head.contains("throttled")), 1);
    assert_eq!(collector.seqs(200), Vec::from_iter(1..=last_seq));
}
