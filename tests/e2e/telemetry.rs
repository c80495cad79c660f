//! Events and checkpoints reach an OpenTelemetry collector, without gaps.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use prost::Message;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

#[derive(Clone, Copy, Default)]
enum Mood {
    #[default]
    Takes,
    Refuses,
    Hangs,
}

#[derive(Default)]
struct Collector {
    mood: Mood,
    has_hung: bool,
    records: Vec<LogRecord>,
}

pub fn seq(record: &LogRecord) -> u64 {
    match record
        .attributes
        .iter()
        .find(|attribute| attribute.key == "seq")
        .and_then(|seq| seq.value.clone()?.value)
    {
        Some(Any::IntValue(seq)) => seq.cast_unsigned(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_collector_gets_every_event_across_outages_and_restarts() {
    let collector = Arc::new(Mutex::new(Collector::default()));
    let shared = collector.clone();
    let receiver = Origin::raw(move |head, mut stream| {
        let collector = shared.clone();
        async move {
            assert_has(&head, &["POST /v1/logs ", "content-type: application/x-protobuf", "x-tenant: blue"]);
            let mut body = vec![
                0;
                head.lines()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .unwrap()
                    .parse()
                    .unwrap()
            ];
            stream.read_exact(&mut body).await?;
            let mood = collector.lock().unwrap().mood;
            let status = match mood {
                Mood::Takes => {
                    let mut request = ExportLogsServiceRequest::decode(&body[..]).unwrap();
                    collector
                        .lock()
                        .unwrap()
                        .records
                        .append(&mut request.resource_logs[0].scope_logs[0].log_records);
                    200
                }
                Mood::Refuses => 503,
                Mood::Hangs => {
                    collector.lock().unwrap().has_hung = true;
                    std::future::pending().await
                }
            };
            stream.write_all(format!("HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n").as_bytes()).await
        }
    });
    let (postern, origin) = Postern::with_api(&format!(
        "[telemetry]\notlp_endpoint = \"{}\"\nheaders.x-tenant = \"blue\"",
        receiver.url("")
    ));
    let named = |is_checkpoint| {
        let records = collector.lock().unwrap().records.clone();
        records.into_iter().filter(move |record| (record.event_name == "postern.checkpoint") == is_checkpoint)
    };
    let caught_up = |log: &Log| {
        until("the collector to catch up", || named(false).any(|record| seq(&record) >= log.0.len() as u64))
    };
    caught_up(&postern.log());

    for mood in [Mood::Refuses, Mood::Hangs] {
        collector.lock().unwrap().mood = mood;
        postern.agent("--allow api").curl(&origin.url("/?token=hunter2")).reply().ok();
        if matches!(mood, Mood::Refuses) {
            until("the status to say so", || postern.cli("status").ok().contains("503"));
            postern.restart(Signal::TERM);
            postern.person("audit prune --before 0s").fails(1, "the collector has not taken");
        }
    }
    until("a request to hang", || collector.lock().unwrap().has_hung);
    collector.lock().unwrap().mood = Mood::Takes;
    postern.restart(Signal::TERM);
    let log = postern.log();
    caught_up(&log);

    let events: Vec<_> = named(false).collect();
    let mut seqs: Vec<_> = events.iter().map(seq).collect();
    seqs.dedup();
    assert!(seqs.into_iter().eq(1..=log.0.len() as u64));
    assert!(
        events
            .iter()
            .all(|record| record.event_name == format!("postern.{}", log.names()[seq(record) as usize - 1]))
    );
    assert!(!format!("{events:?}").contains("hunter2"));

    let Some(Any::StringValue(checkpoint)) = named(true).next_back().and_then(|record| record.body?.value)
    else {
        panic!("no checkpoint")
    };
    postern.cli(&format!("audit verify --checkpoint '{checkpoint}'")).ok();
}
