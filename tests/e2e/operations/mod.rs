//! The names and risks of calls, and the cards that the shipped policy raises for them.

mod cards;
mod mcp;
mod naming;
mod own_rows;

use crate::harness::*;

/// Approves the card that `job` raises for one call, and checks that it says `sentence`.
#[track_caller]
fn approve_one_call(postern: &Postern, job: &Job, sentence: &str) {
    let card = postern.approve();
    assert_eq!(card["scope"], "call", "{card}");
    assert_has(text(&card["call"]), &[&format!("({sentence})")]);
    job.ok();
}
