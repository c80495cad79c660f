//! What MCP servers say about their tools, in their answers to `tools/list`.
//!
//! A server's annotations are only its own claim, so they can raise a tool's risk and never lower it.

use std::collections::HashMap;

use postern_types::Risk;
use serde::Deserialize;
use serde_with::{DefaultOnError, OneOrMany, serde_as};

use crate::limits::MAX_NAME_BYTES;

/// How much of one answer is read.
const MAX_ANSWER_BYTES: usize = 8 << 20;
/// How many tools are remembered for one origin.
const MAX_TOOLS: usize = 4096;

/// The least risk of each tool whose annotations say that it is not a read.
#[derive(Clone, Debug, Default)]
pub struct ToolRisks(HashMap<String, Risk>);

impl ToolRisks {
    pub fn of(&self, tool: &str) -> Option<Risk> {
        self.0.get(tool).copied()
    }

    /// Adds what another answer has said. A risk that was raised once stays raised.
    pub fn extend(&mut self, other: Self) {
        for (tool, risk) in other.0 {
            self.raise(tool, risk);
        }
    }

    fn raise(&mut self, tool: String, risk: Risk) {
        if self.0.contains_key(&tool) || self.0.len() < MAX_TOOLS && tool.len() <= MAX_NAME_BYTES {
            let known = self.0.entry(tool).or_insert(risk);
            *known = risk.max(*known);
        }
    }
}

#[serde_as]
#[derive(Deserialize)]
struct Batch(#[serde_as(as = "OneOrMany<_>")] Vec<Response>);

#[serde_as]
#[derive(Deserialize)]
struct Response {
    #[serde(rename = "jsonrpc")]
    _version: String,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    result: Option<ToolList>,
}

#[derive(Deserialize)]
struct ToolList {
    tools: Vec<Tool>,
}

#[serde_as]
#[derive(Deserialize)]
struct Tool {
    name: String,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
}

impl Annotations {
    /// A hint that is left out says nothing here, although MCP's defaults would make most tools destructive. MCP
    /// gives `destructiveHint` no meaning for a tool that only reads.
    fn least_risk(&self) -> Option<Risk> {
        match (self.read_only_hint, self.destructive_hint) {
            (Some(true), _) => None,
            (_, Some(true)) => Some(Risk::Destructive),
            (Some(false), _) => Some(Risk::Write),
            (None, _) => None,
        }
    }
}

/// Returns `None` unless the JSON has a list of tools.
fn parse_tool_lists(json: &[u8]) -> Option<ToolRisks> {
    let Batch(responses) = serde_json::from_slice(json).ok()?;
    let mut found = None;
    for ToolList { tools } in responses.into_iter().filter_map(|response| response.result) {
        let risks = found.get_or_insert_with(ToolRisks::default);
        for Tool { name, annotations } in tools {
            if let Some(risk) = annotations.least_risk() {
                risks.raise(name, risk);
            }
        }
    }
    found
}

/// Reads the body of an answer to `tools/list` as it passes. The body is JSON, or a stream of server-sent events.
pub struct ToolListReader {
    is_event_stream: bool,
    /// The JSON so far: the whole body, or the data of the current event.
    json: Vec<u8>,
    line: Vec<u8>,
    remaining_bytes: usize,
}

impl ToolListReader {
    pub fn new(is_event_stream: bool) -> Self {
        Self { is_event_stream, json: Vec::new(), line: Vec::new(), remaining_bytes: MAX_ANSWER_BYTES }
    }

    /// Takes the next part of the body, and returns the list of each event that it completes.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<ToolRisks> {
        let bytes = bytes.get(..self.remaining_bytes).unwrap_or(bytes);
        self.remaining_bytes -= bytes.len();
        if !self.is_event_stream {
            self.json.extend_from_slice(bytes);
            return Vec::new();
        }
        let mut lists = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            if !part.ends_with(b"\n") {
                break;
            }
            let line = std::mem::take(&mut self.line);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.json.extend_from_slice(data);
            } else if line.trim_ascii().is_empty() {
                lists.extend(self.finish());
            }
        }
        lists
    }

    /// Returns the list in what has been read since the last event. Call it at the end of the body.
    pub fn finish(&mut self) -> Option<ToolRisks> {
        parse_tool_lists(&std::mem::take(&mut self.json))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[
        {"name":"tidy","annotations":{"destructiveHint":true}},
        {"name":"get_lock","annotations":{"readOnlyHint":false,"destructiveHint":false}},
        {"name":"look","annotations":{"readOnlyHint":true,"destructiveHint":true}},
        {"name":"odd","annotations":null},
        {"name":"plain"}]}}"#;

    fn check(risks: &ToolRisks) {
        let found = ["tidy", "get_lock", "look", "odd", "plain"].map(|tool| risks.of(tool));
        assert_eq!(found, [Some(Risk::Destructive), Some(Risk::Write), None, None, None]);
    }

    #[test]
    fn annotations_are_read_from_json_and_from_events_however_they_are_split() {
        let mut reader = ToolListReader::new(false);
        assert!(ANSWER.as_bytes().chunks(7).all(|part| reader.push(part).is_empty()));
        check(&reader.finish().unwrap());

        let events =
            format!(": hello\r\n\r\nevent: message\r\ndata: {}\r\n\r\n", ANSWER.replace('\n', "\r\ndata: "));
        for size in [1, 7, events.len()] {
            let mut reader = ToolListReader::new(true);
            let lists: Vec<_> = events.as_bytes().chunks(size).flat_map(|part| reader.push(part)).collect();
            assert_eq!(lists.len(), 1);
            check(&lists[0]);
        }
    }

    #[test]
    fn a_later_list_lowers_nothing() {
        let mut risks = parse_tool_lists(ANSWER.as_bytes()).unwrap();
        let milder = ANSWER.replace(r#"{"destructiveHint":true}"#, r#"{"readOnlyHint":false}"#);
        risks.extend(parse_tool_lists(milder.as_bytes()).unwrap());
        check(&risks);
    }
}
