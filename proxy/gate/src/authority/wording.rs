//! The text of a card. Every console uses it, so that all of them say the same about what an answer grants.

use postern_audit::{EndReason, PromptReason, RootedBy, Scope, Workspace};
use postern_types::text;

use super::{Answer, CallSummary, Card, CardDetails};

/// How many of its other calls every console shows on a card without being asked for more.
pub const BRIEF_LIST: usize = 8;

impl Card {
    /// Says how many calls wait now, and what that means for an answer.
    pub fn describe_waiting(&self) -> String {
        match self.waiting_calls {
            0 => "No call is waiting: the client gave up. Approving lets a retry through.".into(),
            1 => "1 call is waiting.".into(),
            count => format!("{count} calls are waiting. Approving for the session sends them all."),
        }
    }

    /// Lists the card's call and the first of the others, without queries and bodies.
    pub fn describe_calls(&self) -> String {
        let first = text::shorten(&self.call, 300);
        if self.waiting_calls <= 1 {
            return first.into_owned();
        }
        let mut calls = format!("{} calls: {first}", self.waiting_calls);
        for call in self.other_calls.iter().take(BRIEF_LIST) {
            calls += &format!("; {call}");
        }
        if self.waiting_calls > BRIEF_LIST + 1 {
            calls += &format!("; and {} more", self.waiting_calls - BRIEF_LIST - 1);
        }
        calls
    }

    /// Says which process wants to make which calls. Every console shows this much before it takes an approval.
    pub fn describe_request(&self) -> String {
        let (root, caller) = (&self.root, &self.caller);
        let through = if caller.key == root.key {
            String::new()
        } else {
            format!(" through {}", caller.program.name())
        };
        format!(
            "{} ({}, pid {}){through} wants {}.",
            root.program.path,
            root.program.signing(),
            root.key.pid,
            self.describe_calls()
        )
    }

    /// Names the credential or host that a session approval of this card covers.
    pub fn covered(&self) -> String {
        if let Some(port) = self.local_port {
            return format!("the local service at {}:{port}", self.host.in_url());
        }
        self.credential
            .as_ref()
            .map_or_else(|| format!("host {}", self.host), |label| format!("credential {label}"))
    }

    /// Returns the keys that answer this card, each with its answer and with exactly what that grants.
    pub fn choices(&self) -> Vec<(char, Answer, String)> {
        let process = if self.approves_process { " and approve this agent process" } else { "" };
        let verification = if self.needs_verified { " (needs a verified person)" } else { "" };
        let which = if self.waiting_calls > 1 { "the first" } else { "this" };
        let what =
            if self.opens_push { "push (asks again if it may discard others' commits)" } else { "call" };
        let once = format!("allow only {which} {what}{process}{verification}");
        let mut choices = match self.scope {
            Scope::Call if self.host_key.is_some() => {
                vec![('y', Answer::Approve, format!("pin this host key for good, and go on{process}"))]
            }
            Scope::Call => vec![('y', Answer::Approve, once)],
            Scope::Session => {
                let session = format!(
                    "allow {} for this agent and all it starts, until it exits{verification}",
                    self.covered()
                );
                let mut choices = vec![('y', Answer::Approve, session)];
                if self.call_is_waiting {
                    choices.push(('o', Answer::Once, once));
                }
                choices
            }
        };
        let host = &self.host;
        if self.offers_rule {
            let always = format!("always: allow it for the session, and let any approved agent read {host}");
            choices.push(('a', Answer::Always, always));
        }
        choices.push(('n', Answer::Deny, "deny".into()));
        if self.offers_rule {
            choices.push(('x', Answer::Never, format!("never: deny, and forbid {host} from now on")));
        }
        choices
    }

    /// Says what confirming the Touch ID dialog would grant. Text that the agent chose comes last, where it cannot
    /// change the meaning of the rest.
    pub fn dialog_text(&self, answer: Answer) -> String {
        let answer =
            if (answer, self.scope) == (Answer::Once, Scope::Call) { Answer::Approve } else { answer };
        let choice = self.choices().into_iter().find(|(_, offered, _)| *offered == answer);
        let grant = choice.map_or_else(|| "give an answer that is not on offer".into(), |(.., grant)| grant);
        let is_for_one_call = self.scope == Scope::Call || answer == Answer::Once;
        let subject = match (&self.host_key, &self.credential) {
            (Some(key), _) => format!(" The key is {key}."),
            (None, Some(label)) if is_for_one_call => format!(" With the credential {label}."),
            _ => String::new(),
        };
        let asks = match self.waiting_calls {
            0 => "has no call waiting, and gave up on".into(),
            count if count > 1 && answer != Answer::Once => {
                format!("has {count} calls waiting, the first being")
            }
            _ => String::from("asks for"),
        };
        format!(
            "{grant}.{subject} Process {} ({}) {asks} {}",
            self.root.key.pid,
            text::shorten(self.root.program.name(), 40),
            text::shorten(&self.call, 140)
        )
    }

    /// Returns the card's heading.
    pub fn question(&self) -> &'static str {
        match self.scope {
            Scope::Session => "Approve for the session?",
            Scope::Call if self.host_key.is_some() => "Trust this host key?",
            Scope::Call if self.opens_push => "Approve this one push?",
            Scope::Call => "Approve this one call?",
        }
    }

    fn reason(&self) -> &'static str {
        match self.reason {
            PromptReason::NewSession => "This process has not been approved yet.",
            PromptReason::NewScope if self.credential.is_some() => {
                "The agent is approved, but not for this credential."
            }
            PromptReason::NewScope if self.local_port.is_some() => {
                "The agent is approved, but not for this local service."
            }
            PromptReason::NewScope => "The agent is approved, but not for this host.",
            PromptReason::PerCall => "",
            PromptReason::ProcessChanged => {
                "This is not the process of the earlier session, whose grants have ended."
            }
            PromptReason::GatewayRestarted => "The gateway was restarted, which ended all grants.",
            PromptReason::VaultStateChanged => "The vault was locked, which ended all grants.",
        }
    }

    /// Says why the person is being asked now.
    pub fn explanation(&self, details: &CardDetails) -> String {
        let sentences = format!("{} {}", self.reason(), details.explanations.join(" "));
        match sentences.trim() {
            "" => "Policy asks for each call of this kind.".into(),
            sentences => sentences.into(),
        }
    }

    /// Returns a remark about the session's root, and whether that is a warning.
    pub fn note(&self, details: &CardDetails) -> Option<(&'static str, bool)> {
        if !self.approves_process {
            None
        } else if details.root_is_shell {
            Some(("This is a shell or supervisor: all that it starts shares its grants.", true))
        } else if details.rooted_by == RootedBy::Caller {
            Some(("To be asked less, start the agent with `postern run`.", false))
        } else {
            None
        }
    }
}

/// Says why a session ended.
pub fn describe_end(reason: EndReason) -> &'static str {
    match reason {
        EndReason::ProcessExited => "its process exited",
        EndReason::ProcessChanged => "its process ran another program",
        EndReason::VaultLocked => "the vault was locked",
        EndReason::Revoked => "it was REVOKED",
        EndReason::GatewayStopped => "the gateway was stopped",
        EndReason::GatewayRestarted => "the gateway died",
        EndReason::HostRebooted => "the machine was restarted",
    }
}

/// Names a workspace's task, branch and revision.
pub fn describe_workspace(work: &Workspace) -> String {
    let revision = work.revision.as_ref().map(|revision| format!("{revision:.10}"));
    let parts = [("task", &work.task), ("branch", &work.branch), ("revision", &revision)];
    let parts: Vec<_> =
        parts.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?))).collect();
    if parts.is_empty() { "no task or branch".into() } else { parts.join(", ") }
}

/// Describes a call of an earlier session, with its outcome.
pub fn earlier_call(call: &CallSummary) -> String {
    let status = call.status.map(|status| format!(" {status}")).unwrap_or_default();
    format!("{} ({}{status})", call.call, call.state.to_string().replace('_', " "))
}

pub fn confinement(is_confined: bool) -> &'static str {
    if is_confined { "confined" } else { "not confined" }
}
