//! The clients of particular services, against mocks of them.

use std::io;
use std::path::PathBuf;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::Frame;

use super::compare::has_secret;
use super::trial::{REASON, Trial, reply, reply_json, response};
use crate::harness::*;

fn github(seen: Seen) -> Response<Body> {
    let page = |number: u32| reply_json(200, &json!([{ "number": number }]));
    match seen.target.as_str() {
        _ if !has_secret(&seen) => reply_json(401, &json!({ "message": "Bad credentials" })),
        "/api/graphql" => reply_json(200, &json!({ "data": { "viewer": { "login": "dev" } } })),
        _ if seen.method == "POST" => reply(201, "application/json", seen.body),
        "/second" => page(2),
        _ => {
            let (mut first, next) =
                (page(1), format!("<https://{}/second>; rel=\"next\"", seen.header("host")));
            first.headers_mut().insert("link", next.parse().unwrap());
            first
        }
    }
}

#[test]
fn gh_reads_pages_writes_and_shows_a_refusal() {
    let trial = Trial::new();
    // gh is linked statically, so directly it can be given only an address.
    let [by_address, origin] =
        ["127.0.0.1", "api.test"].map(|host| Origin::answering(Speaks::Both, host, github));
    trial.hold(&origin.url(""), "--bearer");
    let login = "export GH_HOST=${URL#https://} GH_ENTERPRISE_TOKEN=$TOKEN";
    let script = format!(
        "{login}
        gh api --paginate repos/dev/shop/issues --jq '.[].number'
        gh api repos/dev/shop/issues -f title=Broken --jq .title
        gh api graphql -f query='{{ viewer {{ login }} }}' --jq .data.viewer.login"
    );
    let direct = trial.direct(&by_address, &script).without(&["host"]);
    assert_eq!(direct.assert_like(trial.gated(&origin, &script).without(&["host"])), "1\n2\nBroken\ndev\n");

    let shown = trial.refused(&origin, &format!("{login}; gh api refused >/dev/null")).explains();
    assert_has(&shown, &["gh: Postern did not send this request", "(HTTP 403)"]);
}

#[test]
fn boto3_signs_with_a_key_of_its_own_and_the_signatures_arrive_untouched() {
    let trial = Trial::new();
    trial.postern.write("s3.py", include_str!("scripts/s3.py"));
    let origin = Origin::answering(Speaks::Http1, "api.test", |seen| {
        let body = if seen.method == "GET" { "stored" } else { "" };
        response(200).header("etag", "\"1\"").body(whole(body)).unwrap()
    });
    let script = "python3 $FILES/s3.py shop";
    let [direct, gated] = [trial.direct(&origin, script), trial.gated(&origin, script)]
        .map(|outcome| outcome.without(&["amz-sdk-invocation-id"]));

    assert_eq!(direct.assert_like(gated), "\"1\"\nstored\nstored\n");
    let upload = origin.seen().remove(3);
    assert_has(upload.header("authorization"), &["AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20260101/"]);
    assert_eq!((upload.header("content-encoding"), upload.header("expect")), ("aws-chunked", "100-continue"));

    let shown = trial.refused(&origin, "python3 $FILES/s3.py refused");

    assert_has(&shown.by_client, &["(policy_denied)", REASON]);
}

#[test]
fn boto3_shows_a_refusal_in_each_of_awss_protocols() {
    let trial = Trial::new();
    trial.postern.write("aws_errors.py", include_str!("scripts/aws_errors.py"));
    let origin = Origin::speaking(Speaks::Http1, "api.test");

    let shown = trial.refused(&origin, "python3 $FILES/aws_errors.py >&2; false");

    let errors =
        shown.by_client.lines().filter(|line| line.contains("(policy_denied)") && line.contains(REASON));
    assert_eq!(errors.count(), 9, "{shown:#?}");
}

/// Holds `rest` back until the client has made the file `heard`, as it does on the first word.
fn events(heard: PathBuf, first: &[Value], rest: &[Value]) -> Response<Body> {
    let frame = |events: &[Value]| {
        let event = |data: &Value| match data["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
        io::Result::Ok(Frame::data(events.iter().map(event).collect::<String>().into()))
    };
    let (first, rest) = (frame(first), frame(rest));
    let rest = stream::once(async move {
        tokio::task::spawn_blocking(move || until("the first word to arrive", || heard.exists())).await?;
        rest
    });
    let body = StreamBody::new(stream::iter([first]).chain(rest)).boxed_unsync();
    response(200).header("content-type", "text/event-stream").body(body).unwrap()
}

/// Returns what the SDK says of a refusal.
fn streams_and_does_not_retry_a_refusal(sdk: &str, first: Vec<Value>, rest: Vec<Value>) -> String {
    let trial = Trial::new();
    trial.postern.write("model.py", include_str!("scripts/model.py"));
    let heard = trial.postern.path("user/heard");
    let origin = Origin::answering(Speaks::Both, "api.test", move |_| events(heard.clone(), &first, &rest));
    trial.hold(&origin.url(""), "--bearer");
    assert_eq!(trial.same(&origin, &format!("python3 $FILES/model.py {sdk} $URL")), "Hello\nagain\n");
    assert!(has_secret(&origin.last()));

    let shown = trial.refused(&origin, &format!("python3 $FILES/model.py {sdk} $URL/refused")).once();
    assert_has(&shown, &["PermissionDeniedError"]);
    shown
}

#[test]
fn the_openai_sdk_streams_and_does_not_retry_a_refusal() {
    let word = |word: &str| vec![json!({ "choices": [{ "index": 0, "delta": { "content": word } }] })];
    streams_and_does_not_retry_a_refusal("openai", word("Hello"), word("again"));
}

#[test]
fn the_anthropic_sdk_streams_and_does_not_retry_a_refusal() {
    let word = |word: &str| json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": word } });
    let first = vec![
        json!({ "type": "message_start", "message": { "role": "assistant", "content": [], "usage": {} } }),
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "" } }),
        word("Hello"),
    ];
    let rest = vec![word("again"), json!({ "type": "message_stop" })];
    assert_has(&streams_and_does_not_retry_a_refusal("anthropic", first, rest), &[REASON]);
}
