//! MCP over HTTP: the method of each JSON-RPC message, and the tool that it calls.

use postern_types::Mcp;

use crate::json::{Object, fold_name};
use crate::limits::MAX_NAME_BYTES;

const TOOL_CALL_METHOD: &str = "tools/call";

/// Parses the messages in a body. Returns `None` if it is malformed, or if servers might read it in different ways.
pub fn messages(body: &[u8]) -> Option<Vec<Mcp>> {
    // Without a body, the client is listening to the server or ending its session.
    if body.is_empty() {
        return Some(vec![Mcp::default()]);
    }
    let mut messages = Object::parse_batch(body)?.iter().map(parse_message).collect::<Option<Vec<_>>>()?;
    // Tool calls come first, so that they survive when a long list is shortened.
    messages.sort_by(|a, b| (a.tool.is_empty(), a).cmp(&(b.tool.is_empty(), b)));
    messages.dedup();
    Some(messages)
}

fn parse_message(object: &Object<'_>) -> Option<Mcp> {
    // A server may trim a name, or cut it at a NUL.
    let is_valid_name = |name: &String| {
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name && !name.contains(char::is_control)
    };
    let Some(method) = object.get::<String>("method")? else {
        // A message without a method must be a response to the server.
        return object.names().any(|name| name == "result" || name == "error").then(Mcp::default);
    };
    let tool = match method.as_str() {
        TOOL_CALL_METHOD => object.get::<Object>("params")??.get::<String>("name")?.filter(is_valid_name)?,
        other if fold_name(other) == fold_name(TOOL_CALL_METHOD) => return None,
        _ => String::new(),
    };
    is_valid_name(&method).then_some(Mcp { method, tool })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Option<String> {
        let words = |Mcp { method, tool }| format!("{method}({tool})");
        Some(messages(body.as_bytes())?.into_iter().map(words).collect())
    }

    #[test]
    fn calls_batches_and_answers_are_read() {
        let call = r#"{"jsonrpc":"2.0","id":1,"m\u0065thod":"tools\/call","params":{"name":"rm","arguments":{"name":"x"}}}"#;
        assert_eq!(read(call).unwrap(), "tools/call(rm)");
        assert_eq!(read(&format!(r#"[{{"method":"ping"}},{call},{call}]"#)).unwrap(), "tools/call(rm)ping()");
        assert_eq!(read(r#"{"id":1,"result":{}}"#).unwrap(), "()");
    }

    #[test]
    fn what_parsers_read_differently_is_unreadable() {
        for body in [
            r#"{"method":"tools/call","params":{"name":"ls","name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"ls"},"paramſ":{"name":"rm"}}"#,
            r#"{"method":"ping","Method":"tools/call"}"#,
            r#"{"METHOD":"tools/call","result":1}"#,
            r#"{"method":"Tools/Call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":["rm"]}"#,
            r#"{"method":"tools/call","params":{"name":["rm"]}}"#,
            r#"{"method":"tools/call","params":{"name":"rm\u0000"}}"#,
            r#"{"method":"ping"} {"method":"tools/call"}"#,
            r#"[[{"method":"ping"}]]"#,
            "[]",
            "{}",
        ] {
            assert_eq!(read(body), None, "{body}");
        }
    }
}
