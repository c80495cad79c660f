//! `postern doctor`: tries each part on this machine, and says how to mend what is broken.

mod chain;
mod home;
mod machine;
mod probe;

use postern_gateway::Failure;
use postern_types::words;
pub use probe::probe;
use serde::Serialize;

use crate::link::Link;
use crate::output::{self, count};

words! {
    enum State {
        Ok = "ok",
        /// An optional part that is not set up, or one that cannot be tried now.
        Skipped = "skipped",
        Failed = "failed",
    }
}

#[derive(Serialize)]
struct Finding {
    state: State,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mend: Option<String>,
}

fn ok(detail: impl ToString) -> Finding {
    Finding { state: State::Ok, detail: detail.to_string(), mend: None }
}

fn skipped(detail: impl ToString) -> Finding {
    Finding { state: State::Skipped, ..ok(detail) }
}

fn failed(detail: impl ToString, mend: impl ToString) -> Finding {
    Finding { state: State::Failed, mend: Some(mend.to_string()), ..ok(detail) }
}

/// Prints each finding as it comes.
struct Report {
    json: bool,
    failures: usize,
}

impl Report {
    fn add(&mut self, check: &str, finding: Finding) {
        #[derive(Serialize)]
        struct Line<'a> {
            check: &'a str,
            #[serde(flatten)]
            finding: Finding,
        }
        self.failures += usize::from(finding.state == State::Failed);
        if self.json {
            return output::json(&Line { check, finding });
        }
        let state = if finding.state == State::Failed { "FAILED" } else { finding.state.as_str() };
        output::line(format!("{state:8} {check:14} {}", finding.detail));
        finding.mend.iter().for_each(|mend| output::line(format!("{:23} To mend it: {mend}", "")));
    }
}

pub async fn examine(link: &mut Link, json: bool) -> Result<(), Failure> {
    let mut report = Report { json, failures: 0 };
    let status = home::examine(link, &mut report).await;
    chain::examine(&link.home, status.as_ref(), &mut report).await?;
    machine::examine(&link.home, status.as_ref(), &mut report);
    match report.failures {
        0 => Ok(()),
        failures => Err(Failure::refused(format!("{} failed", count(failures, "check")))),
    }
}
