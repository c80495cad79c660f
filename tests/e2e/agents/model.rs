//! A model that has the agent run each step with its shell tool, and keeps what comes back.

use std::sync::{Arc, Mutex};

use hyper::Response;

use super::steps::Step;
use crate::clients::trial::{reply, reply_json};
use crate::harness::*;

/// What the model says after the last step.
pub const FAREWELL: &str = "The hour is over.";

/// A step's output ends with this text and its exit status.
pub const STATUS_PREFIX: &str = "The step ended with ";

/// Codex's model calls the shell tool from JavaScript. This waits for the command to end.
const CODEX_SCRIPT: &str = r#"// @exec: {"yield_time_ms": 300000}
let result = await tools.exec_command({ cmd: COMMAND });
let output = result.output;
while (result.session_id != null) {
  result = await tools.write_stdin({ session_id: result.session_id });
  output += result.output;
}
text(output);"#;

/// The same for a tool of an MCP server.
const CODEX_MCP_SCRIPT: &str = r#"// @exec: {"yield_time_ms": 300000}
text(JSON.stringify(await tools.TOOL({})));"#;

#[derive(Default)]
struct Progress {
    running: Option<usize>,
    outputs: Vec<String>,
}

#[derive(Clone)]
pub struct Model {
    steps: Vec<Step>,
    progress: Arc<Mutex<Progress>>,
}

impl Model {
    pub fn new(steps: &[Step]) -> Self {
        Self { steps: steps.to_vec(), progress: Arc::default() }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The index of the step that the agent has been given and has not yet reported on.
    pub fn running_step(&self) -> Option<usize> {
        self.progress.lock().unwrap().running
    }

    pub fn outputs(&self) -> Vec<String> {
        self.progress.lock().unwrap().outputs.clone()
    }

    /// Takes the outputs that a conversation holds so far, and returns the next step if one is left.
    fn next_step(&self, outputs: Vec<String>) -> Option<&Step> {
        let step = self.steps.get(outputs.len());
        *self.progress.lock().unwrap() = Progress { running: step.map(|_| outputs.len()), outputs };
        step
    }

    /// Anthropic's Messages API.
    pub fn messages(&self, seen: &Seen) -> Response<Body> {
        match seen.target.split('?').next() {
            Some("/v1/messages") => {}
            Some("/api/hello") => return reply_json(200, &json!({})),
            _ => return reply_json(404, &json!({ "type": "error", "error": { "type": "not_found_error" } })),
        }
        let request: Value = serde_json::from_slice(&seen.body).unwrap();
        let blocks = items(&request["messages"]).flat_map(|message| items(&message["content"]));
        let results = blocks.filter(|block| block["type"] == "tool_result");
        let outputs: Vec<_> = results.map(|result| joined_text(&result["content"])).collect();
        let id = format!("toolu_{}", outputs.len());
        // Claude Code also asks the model for such things as a title, and offers no tools then.
        let has_shell = items(&request["tools"]).any(|tool| tool["name"] == "Bash");
        let step = if has_shell { self.next_step(outputs) } else { None };
        let (block, delta, stop_reason) = match step {
            Some(step) => {
                let (tool, input) = if step.is_mcp_tool() {
                    (step.command, json!({}))
                } else {
                    ("Bash", json!({ "command": shell_command(step) }))
                };
                (
                    json!({ "type": "tool_use", "id": id, "name": tool, "input": {} }),
                    json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
                    "tool_use",
                )
            }
            None => (
                json!({ "type": "text", "text": "" }),
                json!({ "type": "text_delta", "text": FAREWELL }),
                "end_turn",
            ),
        };
        let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
        let message = json!({
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"],
            "content": [], "usage": usage,
        });
        event_stream(&[
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ])
    }

    /// OpenAI's Responses API.
    pub fn responses(&self, seen: &Seen) -> Response<Body> {
        if seen.method != "POST" {
            // Codex tries a WebSocket first, and then falls back to a POST.
            return reply(426, "text/plain", "");
        }
        let request: Value = serde_json::from_slice(&seen.body).unwrap();
        let results = items(&request["input"]).filter(|item| item["type"] == "custom_tool_call_output");
        let outputs: Vec<_> = results.map(|result| joined_text(&result["output"])).collect();
        let id = format!("call_{}", outputs.len());
        let item = match self.next_step(outputs) {
            Some(step) => {
                let script = if step.is_mcp_tool() {
                    CODEX_MCP_SCRIPT.replace("TOOL", step.command)
                } else {
                    CODEX_SCRIPT.replace("COMMAND", &json!(shell_command(step)).to_string())
                };
                json!({ "type": "custom_tool_call", "call_id": id, "name": "exec", "input": script })
            }
            None => json!({
                "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": FAREWELL }],
            }),
        };
        event_stream(&[
            json!({ "type": "response.created", "response": { "id": id } }),
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": { "id": id } }),
        ])
    }
}

/// Claude Code runs a command where `set -e` has no effect, so the step gets a shell of its own.
fn shell_command(step: &Step) -> String {
    format!("bash -ec {} 2>&1; echo \"{STATUS_PREFIX}$?\"", shlex::try_quote(step.command).unwrap())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Both APIs give a tool's output either as a string or as a list of parts.
fn joined_text(content: &Value) -> String {
    match content.as_str() {
        Some(whole) => whole.to_owned(),
        None => items(content).filter_map(|part| part["text"].as_str()).collect(),
    }
}

fn event_stream(events: &[Value]) -> Response<Body> {
    let events: Vec<_> =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"]))).collect();
    reply(200, "text/event-stream", events.concat())
}
