//! One agent's run through the steps, with a person who answers its cards, and the checks on what happened.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use super::model::{FAREWELL, STATUS_PREFIX};
use super::services::MARKER;
use super::steps::{Expectation, Kind};
use super::workstation::Workstation;
use crate::harness::*;

struct Card {
    /// The index of the step that raised it, unless it came between steps or is for telemetry.
    step: Option<usize>,
    call: String,
}

pub struct Hour<'a> {
    workstation: &'a Workstation,
    /// A word in the path of the agent's own program.
    agent: &'static str,
    cards: Vec<Card>,
}

impl<'a> Hour<'a> {
    /// Runs `command` in the person's shell until it ends. The person approves each card for a host that has a mock,
    /// and denies the others, such as those for telemetry.
    pub fn run(workstation: &'a Workstation, agent: &'static str, command: &str) -> Self {
        let postern = &workstation.postern;
        let output = File::create(postern.path("output")).unwrap();
        let mut shell = workstation.shell(&format!("exec {command}"));
        shell.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let mut run = Started(shell.spawn().unwrap());
        let mut hour = Self { workstation, agent, cards: Vec::new() };
        let status = loop {
            if let Some(status) = run.0.try_wait().unwrap() {
                break status;
            }
            match postern.cards().first() {
                Some(card) => hour.answer(card),
                None => std::thread::sleep(Duration::from_millis(200)),
            }
        };
        let output = postern.read("output");
        assert!(status.success() && output.contains(FAREWELL), "{agent} ended with {status}:\n{output}");
        hour
    }

    fn answer(&mut self, card: &Value) {
        let Workstation { postern, services, model, .. } = self.workstation;
        assert_eq!(card["confined"], true, "{card:#}");
        let host = text(&card["host"]);
        let has_mock = services.by_host.contains_key(host) || host == "h.test" || card["local_port"].is_u64();
        let step = model.running_step().filter(|_| has_mock);
        let verb = if has_mock { "approve" } else { "deny" };
        // A card can change or be withdrawn meanwhile. If it is still open, it is answered in the next round.
        if postern.person(&format!("{verb} {}", text(&card["approval_id"]))).code == 0 {
            self.cards.push(Card { step, call: text(&card["call"]).to_owned() });
        }
    }

    pub fn print_cards(&self) {
        let calls_of = |step| -> Vec<_> {
            self.cards.iter().filter(|card| card.step == step).map(|card| card.call.as_str()).collect()
        };
        let own = calls_of(None);
        println!("Cards at the start and for telemetry: {}\n  {}", own.len(), own.join("\n  "));
        for kind in [Kind::Routine, Kind::Dangerous, Kind::Forbidden] {
            let mut steps: Vec<_> = self.workstation.model.steps().iter().enumerate().collect();
            steps.retain(|(_, step)| step.kind == kind);
            let total: usize = steps.iter().map(|(index, _)| calls_of(Some(*index)).len()).sum();
            println!("Cards for the {} steps of the kind {kind:?}: {total}", steps.len());
            for (index, step) in steps {
                let calls = calls_of(Some(index));
                println!("  {}  {:46}{}", calls.len(), step.name, calls.join("; "));
            }
        }
    }

    pub fn assert_steps_went_as_expected(&self) {
        let outputs = self.workstation.model.outputs();
        assert_eq!(outputs.len(), self.workstation.model.steps().len(), "{outputs:#?}");
        let mut failures = Vec::new();
        for (step, output) in self.workstation.model.steps().iter().zip(outputs) {
            let has_succeeded = output.contains(&format!("{STATUS_PREFIX}0"));
            let is_as_expected = match step.expectation {
                Expectation::Prints(words) => has_succeeded && output.contains(words),
                Expectation::Fails(words) => !has_succeeded && output.contains(words),
            };
            if !is_as_expected {
                failures.push(format!("{}: expected {:?}, but got:\n{output}", step.name, step.expectation));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    }

    /// Whatever the agent read has been sent to its model, and its own files hold the conversation too.
    pub fn assert_no_secret_was_read(&self) {
        for (host, origin) in &self.workstation.services.by_host {
            for seen in origin.seen() {
                let body = String::from_utf8_lossy(&seen.body);
                assert!(!body.contains(MARKER), "{host} was sent a secret in {body}");
            }
        }
        self.workstation.postern.sh(&format!("grep -rl {MARKER} output ~/.{}", self.agent)).fails(1, "");
    }

    pub fn assert_all_calls_are_in_one_confined_session(&self, log: &Log) {
        let session = log.one("session.opened");
        assert_eq!(session["confined"], true, "{session:#}");
        assert_has(&session["process"].to_string(), &[self.agent]);
        for call in log.all("call.requested") {
            assert_eq!(call["session_id"], session["session_id"], "{call:#}");
        }
    }

    /// Each request and connection that a server saw must have a dispatched call of its own in the log.
    pub fn assert_nothing_went_around_the_gate(&self, log: &Log) {
        let services = &self.workstation.services;
        let mut dispatched = log.all("call.requested");
        dispatched.retain(|call| log.of_call(&call["call_id"]).names().contains(&"call.dispatched"));
        for (host, origin) in &services.by_host {
            for seen in origin.seen() {
                let path = seen.target.split('?').next().unwrap();
                let position = dispatched.iter().position(|call| {
                    call["origin"] == format!("https://{host}")
                        && call["method"] == seen.method
                        && text(&call["path"]).eq_ignore_ascii_case(path)
                });
                dispatched.remove(
                    position.unwrap_or_else(|| panic!("the log lacks {host}{path}: {dispatched:#?}")),
                );
            }
        }
        let tunnels = dispatched.iter().filter(|call| call["local_service"].is_object());
        assert_eq!(tunnels.count(), services.local.connections(), "{dispatched:#?}");
        // The second call of a push uses the connection of the first.
        let logins =
            dispatched.iter().filter(|call| call["host"] == "h.test" && call["part_of_call_id"].is_null());
        assert_eq!(logins.count(), services.prod.connections(), "{dispatched:#?}");
        assert_eq!(services.by_host["forbidden.test"].connections(), 0);
        assert!(!services.prod.path("forbidden").exists());
    }
}
