//! Every request has an operation, and no query, header or body makes a merge less than destructive. The input is
//! a path, a query, an `X-Amz-Target` and a body, one on each line. It is also read as a row and as a list of tools.
#![no_main]

use postern_inspect::Endpoints;
use postern_inspect::mcp_tools::ToolListReader;
use postern_inspect::operations::UserTable;
use postern_policy::Action;
use postern_types::Risk;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.splitn(4, '\n');
    let [path, query, target, body] = [(); 4].map(|()| lines.next().unwrap_or_default());
    let row = serde_json::json!({ "name": "a:b", "risk": "secret", "request": format!("* {path}"), "sentence": body });
    let user_table: UserTable =
        serde_json::from_value(serde_json::json!({ "rows": [row] })).unwrap_or_default();
    let risk = |method: &str, url: &str| {
        let request = http::Request::builder().method(method).uri(format!("{url}?{query}"));
        let request = request.header("x-amz-target", target).body(body.into()).ok()?;
        let (actions, _) =
            postern_http::dry_run(request, &[], &Endpoints::default(), &user_table, &[]).ok()?;
        Some(actions.iter().map(Action::risk).max().unwrap())
    };
    for host in ["gitlab.com", "slack.com", "rds.eu-west-1.amazonaws.com", "a.s3.amazonaws.com"] {
        risk("POST", &format!("https://{host}{path}"));
    }
    let merge = risk("PUT", "https://api.github.com/repos/a/b/pulls/1/merge");
    assert!(merge.is_none_or(|risk| risk == Risk::Destructive));

    let mut reader = ToolListReader::new(true);
    reader.push(text.as_bytes());
    reader.finish();
});
