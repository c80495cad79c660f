//! An MCP session from its start to its end, at a server that annotates its tools.

use super::approve_one_call;
use crate::clients::trial::{reply, reply_json};
use crate::harness::*;

#[test]
fn annotations_only_raise_a_tools_risk_and_closing_the_session_is_no_deletion() {
    for is_event_stream in [false, true] {
        let postern = Postern::with("");
        let origin = Origin::answering(Speaks::Both, "api.test", move |seen| {
            let tools = json!([
                { "name": "tidy", "annotations": { "destructiveHint": true } },
                { "name": "get_lock", "annotations": { "readOnlyHint": false, "destructiveHint": false } },
                { "name": "delete_project", "annotations": { "readOnlyHint": true } },
            ]);
            let is_listing = String::from_utf8_lossy(&seen.body).contains("tools/list");
            let result = if is_listing { json!({ "tools": tools }) } else { json!({}) };
            let answer = json!({ "jsonrpc": "2.0", "id": 1, "result": result });
            if is_event_stream {
                reply(200, "text/event-stream", format!("event: message\ndata: {answer}\n\n"))
            } else {
                reply_json(200, &answer)
            }
        });
        postern.add("tools", &format!("--url {} --bearer", origin.url("")), SECRET);
        let agent = postern.agent("--allow tools");
        let send_to = |path: &str, options: &str| {
            agent.curl(&format!("-f --compressed -H 'Mcp-Session-Id: 1' {options} {}", origin.url(path)))
        };
        let post = |message: Value| send_to("/servers/shop", &format!("--json '{message}'"));
        let call = |tool: &str| post(json!({ "id": 1, "method": "tools/call", "params": { "name": tool } }));

        assert_has(&post(json!({ "id": 1, "method": "tools/list" })).ok(), &["destructiveHint"]);
        call("list_issues").ok();
        call("get_lock").ok();
        approve_one_call(
            &postern,
            &call("tidy"),
            "Run the MCP tool tidy, which its server marks as destructive",
        );
        approve_one_call(&postern, &call("delete_project"), "Run the MCP tool delete_project");
        send_to("/servers/shop", "-X DELETE").ok();
        // The header alone does not make a deletion the end of a session.
        let deletion = send_to("/projects/mcp", "-X DELETE");
        postern.deny();
        assert_ne!(deletion.wait().code, 0);

        let log = postern.log();
        let requested = log.all("call.requested");
        let risks: Vec<_> =
            requested.iter().map(|call| text(&call["facts"]["operations"][0]["risk"])).collect();
        assert_eq!(risks, ["write", "read", "write", "destructive", "destructive", "read", "destructive"]);
    }
}
