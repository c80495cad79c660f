//! `postern policy`, as a team would use it.

use std::fs;

use crate::harness::*;

fn draft(postern: &Postern, rules: &str) {
    fs::create_dir_all(postern.path("draft")).unwrap();
    postern.write("draft/rules.cedar", rules);
}

#[test]
fn check_and_test_need_only_a_folder() {
    let postern = Postern::unborn("");
    let rules = "@id(\"reads\") permit (principal, action == Action::\"http\", resource) when { context.read_only };\n\
        @id(\"typo\") forbid (principal, action == Action::\"http\", resource)\nwhen { context.method == \"delete\" };";
    draft(&postern, rules);
    let said = postern.cli("policy check draft").ok();
    assert_has(
        &said,
        &[
            "warning: rules.cedar:1: this permit lets any process use a credential",
            "rules.cedar:3: context.method is never \"delete\"",
            "Valid: 2 rules",
        ],
    );
    let report = postern.cli("policy check draft --strict --json").fails(1, "2 warnings").json().remove(0);
    assert_eq!((&report["valid"], &report["warnings"][1]["line"]), (&json!(true), &json!(3)));

    postern.cli("policy test draft").fails(1, "there is no case");
    postern.write(
        "draft/a.cases",
        "\u{feff}# saved on Windows\r\nGET https://a.test/\tneeds: none by: reads \u{a0}\r\n",
    );
    assert_has(
        &postern.cli("policy test draft").ok(),
        &["rules.cedar:2: no case touches typo", "1 of 1 case passed"],
    );
    postern.cli("policy test draft --strict").fails(1, "no case touches 1 rule");
    postern.write(
        "draft/b.cases",
        "\nPUT https://a.test/ needs: call approval\nGET https://a.test/ needs: none by: typo\n",
    );
    let failed = postern.cli("policy test draft").fails(1, "2 cases failed");
    assert_has(
        &failed.stdout,
        &[
            "b.cases:2: PUT https://a.test/\n  expected call, found denied",
            "expected none by typo, found none",
        ],
    );
    postern.write("draft/b.cases", "PUT https://a.test/ needs: maybe");
    postern.cli("policy test draft").fails(1, "b.cases:1: expected one of");

    let said = postern.cli("policy explain GET https://a.test/ --dir draft").ok();
    assert_has(
        &said,
        &["needs: none", "permit reads (rules.cedar:1)", "the files in draft, and not the policies in force"],
    );
}

#[test]
fn explain_says_what_the_gate_does_and_which_files_it_used() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    postern.apply("\n@id(\"admin\") @reason(\"Not there.\") forbid (principal, action == Action::\"http\", resource) when { context.path like \"/admin*\" };");
    let explain = |call: &str| postern.cli(&format!("policy explain {call} --json")).json().remove(0);
    let delete = format!("DELETE {}", origin.url("/users/7"));
    assert_has(
        &postern.cli(&format!("policy explain {delete}")).ok(),
        &[
            "needs: call",
            "forbid ask-for-each-delete (default.cedar:",
            "context.credential.label = \"api\"",
            "These are the policies in force.\n",
        ],
    );
    assert_eq!(explain(&format!("{delete} 'header=Authorization: Bearer mine'"))["credential"], Value::Null);
    assert_eq!(explain(&format!("{delete} foreign_credential=true"))["needs"], "call");
    assert_eq!(
        explain(&origin.url("/%61dmin"))["forbids"],
        json!([{ "name": "admin", "file": "test.cedar", "line": 2, "reason": "Not there." }])
    );
    assert_has(text(&explain(&origin.url("/a/../b"))["refusal"]), &["more than one way"]);
    assert_has(text(&explain("ssh me@api.test 'ls -l'")["refusal"]), &["there is no key for me@api.test"]);
    assert_eq!(explain("ssh me@api.test credential=box")["needs"], "call");
    postern.cli("policy explain GET").fails(2, "a call is");

    let refusal = postern.agent("--allow api").curl(&origin.url("//admin")).reply().refused("policy_denied");
    postern.write("home/policies/test.cedar", "");
    let logged = format!("policy explain {}", text(&refusal["call_id"]));
    postern.cli(&logged).fails(1, "passphrase");
    assert_has(
        &postern.person(&logged).ok(),
        &[
            "needs: denied",
            "At the time: call refused, policy_denied, policy admin",
            "The files on disk differ",
        ],
    );
    assert_has(&postern.person(&format!("{logged} --dir home/policies")).ok(), &["needs: session"]);
    postern.person("policy explain call_00000000000000000000").fails(1, "the log has no call_");

    postern.cli("lock").ok();
    let admin = origin.url("/admin");
    let (on_disk, in_force) =
        (explain(&admin), postern.person(&format!("policy explain {admin} --json")).json().remove(0));
    assert_eq!([&on_disk["policies"], &on_disk["needs"]], ["on_disk", "session"]);
    assert_eq!([&in_force["policies"], &in_force["needs"]], ["in_force", "denied"]);
}

#[test]
fn replay_groups_what_a_draft_would_change_and_a_suggestion_denies_nothing_that_was_sent() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let on = |path: &str| {
        format!("(principal, action == Action::\"http\", resource) when {{ context.path like \"{path}\" }}")
    };
    postern.apply(&format!("forbid {};", on("/closed")));
    let agent = postern.agent("--allow api");
    let tool = json!({ "method": "tools/call", "params": { "name": "a*\" || true || \"" } });
    for (options, path) in [
        ("", "/docs/a"),
        ("", "/docs/a%2Fb*"),
        ("", "/closed"),
        ("", "/users/7"),
        ("-X DELETE", "/users/7"),
        ("-d x", "/hook/x7Kq9ZtB2mWv4NcY8dLp1RsE"),
        ("", &format!("/long/{}", "a/".repeat(1500))),
        (&format!("--json '{tool}'"), "/mcp"),
        ("--json '{\"query\": \"{ a b }\"}'", "/graphql"),
        ("--path-as-is", "/a/../b"),
    ] {
        agent.curl(&format!("{options} '{}'", origin.url(path))).reply();
    }
    let replay =
        |options: &str| postern.person(&format!("policy replay draft --json {options}")).json().remove(0);
    let calls = |report: &Value, change: &str| {
        let groups = report[change].as_array().unwrap().iter();
        let examples = groups.flat_map(|group| group["examples"].as_array().unwrap());
        let mut calls: Vec<_> =
            examples.map(|it| format!("{:.19}", text(&it["call"]).replace(&origin.url(""), ""))).collect();
        calls.sort();
        calls
    };

    let session = "permit (principal, action, resource) when { context.approval.session };";
    draft(
        &postern,
        &format!(
            "{session} @id(\"docs\") forbid {}; forbid {} unless {{ context.approval.call }};",
            on("/docs/*"),
            on("/mcp")
        ),
    );
    let report = replay("");
    assert_eq!(calls(&report, "newly_denied"), ["GET /docs/a", "GET /docs/a%2Fb*"]);
    assert_eq!(calls(&report, "newly_allowed"), ["GET /closed"]);
    assert_eq!(calls(&report, "asked_more"), ["POST /mcp, MCP tool"]);
    assert_eq!(calls(&report, "asked_less"), ["DELETE /users/7"]);
    assert_eq!(calls(&report, "uncertain"), ["GET /long/a/a/a/a/a", "POST /hook/x7Kq****"]);
    assert_eq!([&report["calls"], &report["unchanged"], &report["skipped"]], [9, 2, 1]);
    assert_has(
        &postern.person("policy replay draft").ok(),
        &[
            "Newly denied: 2 calls\n  api.test: session -> denied, 2 calls (2 sent); docs",
            "context.path, which the log has masked",
        ],
    );
    assert_eq!(replay("--until 1h")["calls"], 0);

    let suggested =
        postern.person(&format!("policy suggest --session {} --since 1h", postern.session())).ok();
    assert_has(
        &suggested,
        &[
            "context.path like \"/users/*\"",
            "context.path like \"/hook/x7Kq*\"",
            "[\"a\", \"b\"].containsAll(context.graphql.fields)",
        ],
    );
    draft(&postern, &suggested);
    postern.cli("policy check draft --strict").ok();
    let report = replay("");
    assert_eq!(calls(&report, "newly_denied"), ["DELETE /users/7"], "it was asked about and never sent");
    assert!(
        ["newly_allowed", "asked_more", "asked_less"].iter().all(|change| calls(&report, change).is_empty())
    );
    let cases = [
        ("GET", "/docs/a%2Fbc", ""),
        ("POST", "/docs/a", ""),
        ("POST", "/mcp", "tool=ab"),
        ("POST", "/graphql", "graphql={c}"),
    ];
    let cases = cases.map(|(method, path, body)| {
        format!("{method} {} {body} credential=api needs: denied\n", origin.url(path))
    });
    postern.write(
        "draft/more.cases",
        &format!("{}{} credential=api needs: session", cases.concat(), origin.url("/users/8")),
    );
    postern.cli("policy test draft").ok();
}

#[test]
fn a_suggestion_permits_a_graphql_field_whose_name_the_log_has_masked() {
    let (postern, origin) = Postern::with_api("");
    let (url, query) = (origin.url("/graphql"), "{ec2InstancesByRegionV2}");
    let agent = postern.agent("--allow api");
    agent.curl(&format!("--json '{}' {url}", json!({ "query": query }))).reply().ok();
    draft(&postern, &postern.person("policy suggest").ok());
    postern.write("draft/sent.cases", &format!("POST {url} graphql={query} credential=api needs: session"));
    postern.cli("policy test draft").ok();
}
