//! Sending events and checkpoints to an OpenTelemetry collector, as OTLP over HTTP.
//!
//! The log itself is the queue. The exporter reads behind the writer and moves its mark only when the
//! collector has answered, so an outage leaves no gap and never delays a call.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::Full;
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::resource::v1::Resource;
use postern_audit::{Checkpoint, Entry, Outcome, Reader};
use prost::Message;
use serde_json::{Value as Json, json};

use crate::Failure;
use crate::config::{Rules, Telemetry};
use crate::gateway::Gateway;
use crate::network;

const BATCH: usize = 512;
/// Between rounds, so that events travel in batches.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn export(gateway: Arc<Gateway>) -> Infallible {
    let mut epoch = gateway.epoch.subscribe();
    loop {
        // A lock drops the exporter, and with it the reading key.
        tokio::select! {
            _ = epoch.changed() => {}
            never = export_epoch(&gateway) => match never {},
        }
    }
}

async fn export_epoch(gateway: &Arc<Gateway>) -> Infallible {
    let (mut health, mut reader, mut pause) = (gateway.log.health(), None, PAUSE);
    loop {
        let checkpoint = health.borrow_and_update().checkpoint;
        let rules = gateway.rules().ok();
        let sent = match rules.as_ref().and_then(|rules| Some((rules, rules.settings.telemetry.as_ref()?))) {
            Some((rules, collector)) => catch_up(gateway, rules, collector, &mut reader, checkpoint).await,
            None => Ok(()),
        };
        drop(rules);
        *gateway.export_failure.lock() = sent.as_ref().err().map(Failure::to_string);
        tokio::time::sleep(pause).await;
        if sent.is_ok() {
            pause = PAUSE;
            let _ = health.changed().await;
        } else {
            (reader, pause) = (None, (pause * 2).min(LONGEST_PAUSE));
        }
    }
}

async fn catch_up(
    gateway: &Arc<Gateway>,
    rules: &Rules,
    collector: &Telemetry,
    kept: &mut Option<Reader>,
    checkpoint: Checkpoint,
) -> Result<(), Failure> {
    loop {
        let reader = kept.take();
        let reading = gateway.blocking(move |gateway| {
            let (folder, from) = (gateway.log.folder(), gateway.exported_through.load(Ordering::Relaxed) + 1);
            let keys =
                || gateway.vault.lock().as_ref().map(|vault| vault.log_keys()).ok_or_else(Failure::locked);
            let mut reader =
                reader.map_or_else(|| Ok::<_, Failure>(gateway.log.reader(keys()?, from)?), Ok)?;
            Ok((reader.next_batch(&folder)?, reader))
        });
        let (entries, reader) = reading.await?;
        let signed_through = kept.insert(reader).signed_through();
        let Some(entries) = entries else {
            let hidden = "the log's files lack events that were written; `postern audit verify` says more";
            return if signed_through < checkpoint.seq { Err(Failure::unable(hidden)) } else { Ok(()) };
        };
        for batch in entries.chunks(BATCH) {
            let seqs = batch.first().map_or(0, |entry| entry.seq)..=batch.last().map_or(0, |entry| entry.seq);
            let records = batch
                .iter()
                .map(event_record)
                .chain(seqs.contains(&checkpoint.seq).then(|| checkpoint_record(&checkpoint)));
            post(rules, collector, request(gateway, records.collect())).await?;
            // An event that nothing vouches for may have any number, and must not move the mark.
            gateway.exported_through.fetch_max(signed_through.min(*seqs.end()), Ordering::Relaxed);
        }
        // Go round again with a newer checkpoint, so that they keep coming under steady load.
        if signed_through >= checkpoint.seq {
            return Ok(());
        }
    }
}

async fn post(
    rules: &Rules,
    collector: &Telemetry,
    message: ExportLogsServiceRequest,
) -> Result<(), Failure> {
    let Telemetry { origin, path, headers } = collector;
    let request = Request::post(path).header(CONTENT_TYPE, "application/x-protobuf");
    let mut request =
        request.body(Full::new(Bytes::from(message.encode_to_vec()))).map_err(Failure::unable)?;
    request.headers_mut().extend(headers.clone());
    let response = network::exchange(rules, origin, request).await.map_err(Failure::unable)?;
    if !response.status().is_success() {
        return Err(Failure::unable(format!("the collector answered {}", response.status())));
    }
    // OTLP forbids sending these again.
    let partial = ExportLogsServiceResponse::decode(response.into_body())
        .ok()
        .and_then(|response| response.partial_success);
    if let Some(rejected @ 1..) = partial.map(|partial| partial.rejected_log_records) {
        tracing::warn!("the collector rejected {rejected} events for good");
    }
    Ok(())
}

fn any(json: Json) -> AnyValue {
    let value = match json {
        Json::Null => None,
        Json::Bool(flag) => Some(Value::BoolValue(flag)),
        Json::Number(number) => {
            Some(number.as_i64().map_or_else(|| Value::StringValue(number.to_string()), Value::IntValue))
        }
        Json::String(text) => Some(Value::StringValue(text)),
        Json::Array(items) => {
            Some(Value::ArrayValue(ArrayValue { values: items.into_iter().map(any).collect() }))
        }
        object => Some(Value::KvlistValue(KeyValueList { values: attributes(object) })),
    };
    AnyValue { value }
}

fn attributes(object: Json) -> Vec<KeyValue> {
    let Json::Object(fields) = object else { return Vec::new() };
    fields
        .into_iter()
        .map(|(key, value)| KeyValue { key, value: Some(any(value)), ..KeyValue::default() })
        .collect()
}

fn record(
    name: &str,
    time: jiff::Timestamp,
    severity: SeverityNumber,
    sentence: &str,
    fields: Json,
) -> LogRecord {
    LogRecord {
        event_name: format!("postern.{name}"),
        time_unix_nano: time.as_nanosecond().try_into().unwrap_or_default(),
        severity_number: severity.into(),
        body: Some(any(postern_types::text::printable(sentence).into())),
        attributes: attributes(fields),
        ..LogRecord::default()
    }
}

fn event_record(entry: &Entry) -> LogRecord {
    let fields = json!(entry);
    let name = fields.get("event").and_then(Json::as_str).unwrap_or_default().to_owned();
    let is_notable = entry.event.outcome().is_some_and(|outcome| outcome != Outcome::Completed);
    record(
        &name,
        entry.time,
        if is_notable { SeverityNumber::Warn } else { SeverityNumber::Info },
        &entry.event.to_string(),
        fields,
    )
}

fn checkpoint_record(checkpoint: &Checkpoint) -> LogRecord {
    // The body is what `audit verify --checkpoint` takes.
    let fields = json!(checkpoint);
    record("checkpoint", jiff::Timestamp::now(), SeverityNumber::Info, &fields.to_string(), fields)
}

fn request(gateway: &Gateway, log_records: Vec<LogRecord>) -> ExportLogsServiceRequest {
    let log = gateway.public().log;
    let about = json!({
        "service.name": "postern",
        "service.version": env!("CARGO_PKG_VERSION"),
        "host.name": postern_os::device(),
        "postern.log_id": log.log_id,
        "postern.identity": log.identity,
    });
    let scope = Some(InstrumentationScope { name: "postern".into(), ..InstrumentationScope::default() });
    let resource = Some(Resource { attributes: attributes(about), ..Resource::default() });
    let scope_logs = vec![ScopeLogs { scope, log_records, ..ScopeLogs::default() }];
    ExportLogsServiceRequest {
        resource_logs: vec![ResourceLogs { resource, scope_logs, ..ResourceLogs::default() }],
    }
}
