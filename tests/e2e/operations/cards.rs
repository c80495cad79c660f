//! With a credential granted for the session, routine calls pass and each dangerous one gets a card in plain words.

use super::approve_one_call;
use crate::clients::trial::{reply, reply_json};
use crate::harness::*;

#[test]
fn dangerous_calls_to_a_forge_get_a_card_each_and_the_log_keeps_its_words() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let send = |options: &str, path: &str| agent.curl(&format!("-f {options} {}", origin.url(path)));
    let in_repository = |options: &str, path: &str| send(options, &format!("/api/v3/repos/acme/shop{path}"));
    let move_main = |options: &str| in_repository(&format!("-X PATCH {options}"), "/git/refs/heads/main");

    in_repository("--json '{}'", "/pulls").ok();
    move_main(r#"--json '{"sha": "1"}'"#).ok();

    let terminal = Terminal::console(&postern);
    let merge = in_repository("-X PUT", "/pulls/7/merge");
    assert_has(
        &terminal.shows("APPROVE THIS ONE CALL?"),
        &["Action      Merge pull request 7 in acme/shop", "It may not be possible to undo."],
    );
    terminal.answer("y");
    merge.ok();
    approve_one_call(&postern, &in_repository("--json '{}'", "/keys"), "Add a deploy key to acme/shop");
    let delete_ref = r#"--json '{"query": "mutation { viewer: deleteRef { id } }"}'"#;
    approve_one_call(&postern, &send(delete_ref, "/api/graphql"), "Delete a git branch or tag");

    // Neither compressing nor padding the body hides `force`, and the body is sent as it came.
    postern.write("force", r#"{"force": true}"#);
    postern.write("padded", &format!(r#"{{{}"force": true}}"#, " ".repeat(2 << 20)));
    postern.sh("gzip -k force").ok();
    for (options, file, doubt) in [
        ("-H 'Content-Encoding: gzip'", "force.gz", ""),
        ("", "padded", " (assumed, because the body cannot be read)"),
    ] {
        let call = move_main(&format!("{options} --json @{file}"));
        approve_one_call(&postern, &call, &format!("Force heads/main in acme/shop to another commit{doubt}"));
        assert_eq!(origin.last().body, std::fs::read(postern.path(file)).unwrap());
    }
    approve_one_call(
        &postern,
        &in_repository("-X PUT", "/collaborators/x7Kq9ZtB2mWv4NcY8dLp1RsE"),
        "Give x7Kq******************** access to acme/shop",
    );

    let log = postern.log();
    let merge = log.all("call.requested")[2].clone();
    assert_eq!(merge["operation"], "Merge pull request 7 in acme/shop");
    assert_eq!(
        merge["facts"]["operations"],
        json!([{ "name": "github:merge-pull-request", "risk": "destructive" }])
    );
    assert!(!log.text().contains("x7Kq9ZtB"));
    assert_has(
        &postern.person(&format!("policy explain {}", text(&merge["call_id"]))).ok(),
        &["(Merge pull request 7 in acme/shop)", "context.operation.risk = \"destructive\""],
    );
}

#[test]
fn a_secret_that_becomes_part_of_a_name_or_a_sentence_is_masked_in_the_log() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let secret = "Open4Sesame7Now2";
    postern.add("slack", &format!("--url {} --bearer", origin.url("")), secret);
    let agent = postern.agent("--allow slack");
    agent.curl(&origin.url(&format!("/api/{secret}"))).ok();
    let call =
        agent.curl(&format!("-H 'X-Amz-Target: DynamoDB_1.Delete{secret}' --json {{}} {}", origin.url("/")));
    postern.approve();
    call.ok();

    let log = postern.log().text().to_lowercase();
    assert_has(&log, &["slack:****", "run the dynamodb operation dele"]);
    assert!(!log.contains("sesame"), "{log}");
}

#[test]
fn boto3_is_asked_about_by_operation_and_a_suggestion_tells_the_operations_apart() {
    let postern = Postern::with("");
    let origin = Origin::answering(Speaks::Both, "api.test", |seen| match seen.header("x-amz-target") {
        "" => reply(200, "text/xml", "<Response><DeleteDBInstanceResult/></Response>"),
        _ => reply_json(200, &json!({})),
    });
    let key = json!({ "Version": 1, "AccessKeyId": "AKIAREAL", "SecretAccessKey": SECRET });
    postern.add("cloud", &format!("--url {} --aws", origin.url("")), &key.to_string());
    postern.write("aws.py", include_str!("../agents/aws.py"));
    let agent = postern.agent("--allow cloud:read");
    let aws = |call: &str| {
        let variables = format!("AWS_DEFAULT_REGION=eu-west-1 AWS_ENDPOINT_URL={}", origin.url(""));
        agent.sh(&format!("AWS_EC2_METADATA_DISABLED=true {variables} {} aws.py {call}", tool("python3")))
    };

    aws("dynamodb describe_table TableName=orders").ok();
    let denied = aws("dynamodb delete_table TableName=orders");
    assert_has(text(&postern.deny()["call"]), &["(Delete DynamoDB table orders)"]);
    assert_ne!(denied.wait().code, 0);
    // The denial does not hold back other operations, although all have the same method and URL.
    let secret = aws("secretsmanager get_secret_value SecretId=prod/db");
    approve_one_call(&postern, &secret, "Get Secrets Manager secret value prod/db");
    let database = aws("rds delete_db_instance DBInstanceIdentifier=prod");
    approve_one_call(&postern, &database, "Delete RDS DB instance prod");
    assert_eq!(origin.seen().len(), 3);
    assert_has(&postern.person("audit log").ok(), &["(Describe DynamoDB table orders)"]);

    postern.sh("mkdir draft").ok();
    postern.write("draft/suggested.cedar", &postern.person("policy suggest").ok());
    let report = postern.person("policy replay draft --json").json().remove(0);
    assert_eq!([&report["calls"], &report["unchanged"]], [4, 3]);
    assert_has(&report["newly_denied"].to_string(), &["Delete DynamoDB table orders"]);
}

#[test]
fn a_destructive_ssh_command_gets_a_card_and_runs_only_once_it_is_approved() {
    let (postern, target) = crate::ssh::with_target();
    let agent = postern.agent("--allow deploy");
    agent.sh("ssh box 'mkdir www; echo rm -rf www'").ok();

    let denied = agent.sh("ssh box 'true && rm -rf www'");
    postern.deny();
    denied.wait().fails(255, "approval_denied");
    assert!(target.path("www").exists());

    approve_one_call(&postern, &agent.sh("ssh box 'rm -rf ~/www'"), "Delete files: ~/www");
    assert!(!target.path("www").exists());
}
