//! Any bytes in any place are read or found unreadable, and a mutation that is added is never missed.
#![no_main]

use postern_inspect::graphql::operations;
use postern_types::{Graphql, GraphqlOperation};

libfuzzer_sys::fuzz_target!(|text: &str| {
    operations(text, "", b"");
    for media_type in ["application/json", "application/x-www-form-urlencoded"] {
        let found = operations("", media_type, text.as_bytes());
        assert!(found.is_none_or(|all| text.is_empty() || !all.is_empty()));
    }
    if operations("", "application/graphql", text.as_bytes()).is_some() {
        let more = operations("", "application/graphql", format!("{text}\nmutation {{ a: b }}").as_bytes());
        let is_added =
            |found: &Graphql| found.operation == GraphqlOperation::Mutation && found.fields.contains("b");
        assert!(more.is_none_or(|all| all.iter().any(is_added)));
    }
});
