//! The rows that a user adds in `config.toml`.

use super::approve_one_call;
use crate::harness::*;

const ROWS: &str = r#"
[operations.hosts]
npm = ["api.test"]

[[operations.rows]]
name = "billing:close-account"
request = "POST /accounts/{account}/close"
risk = "destructive"
sentence = "Close account {account}[ because of {reason}]"

[[operations.rows]]
name = "billing:routine"
hosts = ["api.test"]
request = ["DELETE /carts/*", "PUT /repos/**"]
risk = "write"

[[operations.rows]]
hosts = ["api.test"]
tool = "reset_view"
risk = "read"

[[operations.rows]]
command = "deploy wipe"
risk = "destructive"
"#;

const CASES: &str = "
POST https://api.test/accounts/7/close                  needs: call
DELETE https://api.test/carts/7 credential=api          needs: session
DELETE https://other.test/carts/7 credential=api        needs: call
PUT https://api.test/repos/acme/shop/pulls/7/merge      needs: call
PUT https://api.test/cart                               needs: call
POST https://api.test/mcp tool=reset_view               needs: session
POST https://other.test/mcp tool=reset_view             needs: call
ssh me@box.test 'sudo deploy --now wipe'                needs: call
";

#[test]
fn rows_take_effect_once_they_are_applied_and_lower_no_shipped_row() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let close = || agent.curl(&format!("-f -d reason=fraud {}", origin.url("/accounts/7/close")));
    postern.write_settings(ROWS);
    postern.write("home/policies/rows.cases", CASES);
    postern.cli("policy test").ok();
    close().ok();

    postern.person("apply").ok();
    approve_one_call(&postern, &close(), "Close account 7 because of fraud");
    agent.curl(&format!("-f -X DELETE {}", origin.url("/carts/7"))).ok();
    assert_has(
        &postern.person("policy explain POST https://api.test/accounts/8/close").ok(),
        &["(Close account 8)", "\"billing:close-account\""],
    );

    postern.write_settings(&format!("[operations]\nonly_raise = true\n{ROWS}"));
    postern.cli("policy test").fails(1, "2 cases failed");
}

#[test]
fn a_row_with_a_mistake_is_refused_by_its_number() {
    let postern = Postern::with("");
    for (fields, problem) in [
        ("risk = 'write'", "exactly one of"),
        ("risk = 'read'\ntool = 'a'", "must name its `hosts`"),
        ("risk = 'write'\nrequest = 'POST /a'", "needs a `name`"),
        ("risk = 'write'\nname = 'a:b'\nrequest = 'post /a'", "`post` is not one of"),
        ("risk = 'write'\nname = 'a:b'\nrequest = 'POST /**/a/**'", "only one `**`"),
        ("risk = 'write'\ntool = 'a'\nsentence = 'Run {a'", "do not pair up"),
        ("risk = 'write'\ntool = 'a'\nhosts = ['https://a.test']", "without scheme"),
    ] {
        postern.write_settings(&format!("[[operations.rows]]\n{fields}"));
        let refused = postern.person("apply").fails(1, problem);
        assert_has(&refused.stderr, &["row 1 of operations.rows"]);
    }
}

#[test]
fn a_row_makes_a_command_a_read_only_as_it_is_written() {
    let postern = Postern::unborn("");
    postern.sh("mkdir rules").ok();
    postern.write(
        "config.toml",
        "[[operations.rows]]\nhosts = ['box.test']\ncommand = 'git status'\nrisk = 'read'",
    );
    postern.write(
        "rules/reads.cedar",
        r#"permit (principal, action == Action::"ssh", resource) when { context.operation.risk == "read" };"#,
    );
    let cases = "
ssh me@box.test 'git status --short'    needs: none
ssh me@box.test 'git -C status push'    needs: denied
ssh me@box.test '/tmp/git status'       needs: denied
ssh me@box.test 'git status > index'    needs: denied
ssh me@box.test 'PATH=/tmp git status'  needs: denied
";
    postern.write("rules/reads.cases", cases);
    postern.cli("policy test rules").ok();
}
