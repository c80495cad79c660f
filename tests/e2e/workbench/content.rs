//! GraphQL and MCP bodies: judged by what they ask for, and then sent unchanged.

use crate::harness::*;

const RULES: &str = r#"
@id("writes") forbid (principal, action == Action::"http", resource)
when { context.path == "/q" && !context.read_only } unless { context.approval.call };
@id("no-drop") @reason("Nothing is dropped.") forbid (principal, action == Action::"http", resource)
when { context has graphql && context.graphql.fields.contains("drop") || context has mcp && context.mcp.tool == "drop" };
"#;

#[test]
fn graphql_and_mcp_are_judged_by_what_they_ask_for() {
    let (postern, origin) = Postern::with_api("");
    postern.write_settings(&format!(
        "[endpoints]\ngraphql = [\"{}\"]\nmcp = [\"{}\"]",
        origin.url("/q"),
        origin.url("/m")
    ));
    postern.apply(RULES);
    let agent = postern.agent("--allow api");
    let send = |path: &str, options: &str| agent.curl(&format!("{options} {}", origin.url(path)));
    let post = |path: &str, body: Value| send(path, &format!("--json '{body}'"));
    let tool = |name: &str| json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name, "arguments": { "a": "private" } } });

    let query = json!({ "query": "{ me: viewer(a: \"private\") { name } }" });
    post("/q", query.clone()).reply().ok();
    assert_eq!(origin.last().body, query.to_string().as_bytes());
    postern.write("query", &query.to_string());
    postern.sh("gzip -k query").ok();
    let gzipped = |name: &str| {
        send(
            "/q",
            &format!("--http1.1 -H 'Content-Encoding: gzip' -H 'Transfer-Encoding: chunked' --json @{name}"),
        )
    };
    gzipped("query.gz").reply().ok();
    assert_eq!(origin.last().body, std::fs::read(postern.path("query.gz")).unwrap());
    post("/m", tool(SECRET)).reply().ok();

    let asked = post("/q", json!([query, { "query": "mutation { updateProjectV2ItemFieldValue }" }]));
    assert_has(
        text(&postern.approve()["call"]),
        &["/q, GraphQL mutation updateProjectV2ItemFieldValue, GraphQL query viewer"],
    );
    asked.reply().ok();

    // Harmless, but too large to be read: as it is, and once it is inflated.
    postern.write("large", &format!("{query}{}", " ".repeat(2 << 20)));
    postern.sh("gzip -k large").ok();
    for call in [
        post("/q", json!({ "query": "mutation { ...F } fragment F on M { a: drop }" })),
        post("/q", json!({ "documentId": "7" })),
        send("/q", "--json @large"),
        gzipped("large.gz"),
        post("/m", json!([tool("list"), tool("drop")])),
        post("/M", tool("drop")),
        send("/m", "--json @large"),
    ] {
        assert_has(text(&call.reply().refused("policy_denied")["message"]), &["Nothing is dropped"]);
    }
    assert_eq!(origin.seen().len(), 4);

    let log = postern.log();
    let requested = log.all("call.requested");
    let credential = json!({ "label": "api", "kind": "bearer" });
    assert_eq!(
        requested[0]["facts"],
        json!({
            "credential": credential,
            "operations": [{ "name": "graphql:query", "risk": "read" }],
            "read_only": true,
            "graphql": [{ "operation": "query", "fields": ["viewer"] }],
        })
    );
    assert_eq!(requested[2]["facts"]["masked"], json!(["context.mcp.tool", "context.operation.name"]));
    assert!(!log.text().contains("private") && !log.text().contains(SECRET));
    assert_has(
        &postern.person("audit log").ok(),
        &["/m, MCP tools/call drop, MCP tools/call list", "/q, GraphQL that cannot be read"],
    );

    // Where no rule forbids what it may be, a body of any size goes through whole once a person has agreed.
    postern.apply("");
    let large = send("/m", "--json @large");
    assert_has(text(&postern.approve()["call"]), &["that Postern cannot read"]);
    large.reply().ok();
    assert_eq!(origin.last().body, postern.read("large").as_bytes());
}
