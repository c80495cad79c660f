//! Whatever is read as MCP, an ordinary JSON parser finds the same methods and tools in it.
#![no_main]

use postern_inspect::mcp::messages;
use postern_types::Mcp;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (Some(found), Ok(body)) = (messages(bytes), serde_json::from_slice::<Value>(bytes)) else { return };
    for message in body.as_array().map_or(std::slice::from_ref(&body), Vec::as_slice) {
        let method = message["method"].as_str().unwrap_or_default();
        let tool = if method == "tools/call" { message["params"]["name"].as_str().unwrap() } else { "" };
        assert!(found.contains(&Mcp { method: method.into(), tool: tool.into() }));
    }
});
