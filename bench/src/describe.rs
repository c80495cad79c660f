//! Times how long the HTTP adapter takes to describe a call: to parse its head, and to work out its facts and its
//! operation.

use std::hint::black_box;
use std::time::Instant;

use hyper::Request;
use postern_inspect::Endpoints;
use postern_inspect::operations::UserTable;

use crate::{Result, median};

const SAMPLES: usize = 10_000;

/// Prints the median time for each of some usual calls, in microseconds.
pub fn run() -> Result<()> {
    let pulls = "https://api.github.com/repos/acme/shop/pulls";
    let dynamodb = Request::post("https://dynamodb.eu-west-1.amazonaws.com/")
        .header("content-type", "application/x-amz-json-1.0")
        .header("x-amz-target", "DynamoDB_20120810.DescribeTable");
    let calls = [
        ("model", Request::post("https://api.anthropic.com/v1/messages"), ""),
        ("github_read", Request::get(pulls), ""),
        ("github_merge", Request::put(format!("{pulls}/7/merge")), ""),
        ("dynamodb", dynamodb, r#"{"TableName": "orders"}"#),
        ("s3", Request::get("https://shop.s3.eu-west-1.amazonaws.com/notes"), ""),
    ];
    let (endpoints, user_table) = (Endpoints::default(), UserTable::default());
    let mut figures = serde_json::Map::new();
    for (name, request, body) in calls {
        let request = request.body(body.as_bytes().to_vec())?;
        let mut times = Vec::with_capacity(SAMPLES);
        for _ in 0..SAMPLES {
            let request = request.clone();
            let began = Instant::now();
            let described = postern_http::dry_run(request, &[], &endpoints, &user_table, &[]);
            times.push(began.elapsed().as_secs_f64() * 1e6);
            black_box(described.map_err(|refusal| refusal.to_string())?);
        }
        figures.insert(format!("{name}_us"), median(times).into());
    }
    println!("{}", serde_json::Value::Object(figures));
    Ok(())
}
