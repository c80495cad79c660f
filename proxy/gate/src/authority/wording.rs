//! A card in words. Every console uses these, so that each says the same of what an answer grants.

use postern_audit::{EndReason, PromptReason, RootedBy, Scope, Workspace};
use postern_types::text;

use super::{Answer, CallSummary, Card, CardDetails};

/// How many of its other calls every console shows on a card without being asked for more.
pub const BRIEF_LIST: usize = 8;

impl Card {
    /// How many calls wait now, and what that means for an answer.
    pub fn describe_waiting(&self) -> String {
        match self.waiting_calls {
            0 => "No call is waiting: the client gave up. Approving lets a retry through.".into(),
            1 => "1 call is waiting.".into(),
            count => format!("{count} calls are waiting. Approving for the session sends them all."),
        }
    }

    /// The card's call and the first of the others, without queries and bodies.
    pub fn describe_calls(&self) -> String {
        let own = text::shorten(&self.call, 300);
        if self.waiting_calls <= 1 {
            return own.into_owned();
        }
        let mut words = format!("{} calls: {own}", self.waiting_calls);
        for call in self.other_calls.iter().take(BRIEF_LIST) {
            words += &format!("; {call}");
        }
        if self.waiting_calls > BRIEF_LIST + 1 {
            words += &format!("; and {} more", self.waiting_calls - BRIEF_LIST - 1);
        }
        words
    }

    /// Who wants which calls. Every console shows this much before it takes an approval.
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

    /// What a session approval of this card covers.
    pub fn covered(&self) -> String {
        self.credential
            .as_ref()
            .map_or_else(|| format!("host {}", self.host), |label| format!("credential {label}"))
    }

    /// The keys that answer this card, each with exactly what it grants.
    pub fn choices(&self) -> Vec<(char, Answer, String)> {
        let process = if self.approves_process { " and approve this agent process" } else { "" };
        let typed = if self.needs_verified { " (needs a verified person)" } else { "" };
        let which = if self.waiting_calls > 1 { "the first call" } else { "this call" };
        let once = format!("allow only {which}{process}{typed}");
        let mut choices = match self.scope {
            Scope::Call if self.host_key.is_some() => {
                vec![('y', Answer::Approve, format!("pin this host key for good, and go on{process}"))]
            }
            Scope::Call => vec![('y', Answer::Approve, once)],
            Scope::Session => {
                let session = format!(
                    "allow {} for this agent and all it starts, until it exits{typed}",
                    self.covered()
                );
                [('y', Answer::Approve, session)]
                    .into_iter()
                    .chain(self.call_is_waiting.then_some(('o', Answer::Once, once)))
                    .collect()
            }
        };
        choices.extend(self.offers_rule.then(|| {
            (
                'a',
                Answer::Always,
                format!("always: allow it for the session, and let any approved agent read {}", self.host),
            )
        }));
        choices.push(('n', Answer::Deny, "deny".into()));
        choices.extend(
            self.offers_rule
                .then(|| ('x', Answer::Never, format!("never: deny, and forbid {} from now on", self.host))),
        );
        choices
    }

    /// What a fingerprint would grant. What the agent chose comes last, where it cannot reword the rest.
    pub fn dialog_text(&self, answer: Answer) -> String {
        let answer =
            if (answer, self.scope) == (Answer::Once, Scope::Call) { Answer::Approve } else { answer };
        let choice = self.choices().into_iter().find(|(_, offered, _)| *offered == answer);
        let grant = choice.map_or_else(|| "give an answer that is not on offer".into(), |(.., grant)| grant);
        let with = self.credential.as_ref().map(|label| format!(" With the credential {label}."));
        let key = self.host_key.as_ref().map(|key| format!(" The key is {key}."));
        let asks = match self.waiting_calls {
            0 => "has no call waiting, and gave up on".into(),
            count if count > 1 && answer != Answer::Once => {
                format!("has {count} calls waiting, the first being")
            }
            _ => String::from("asks for"),
        };
        format!(
            "{grant}.{} Process {} ({}) {asks} {}",
            key.or(with.filter(|_| self.scope == Scope::Call || answer == Answer::Once)).unwrap_or_default(),
            self.root.key.pid,
            text::shorten(self.root.program.name(), 40),
            text::shorten(&self.call, 140)
        )
    }

    pub fn question(&self) -> &'static str {
        match self.scope {
            Scope::Session => "Approve for the session?",
            Scope::Call if self.host_key.is_some() => "Trust this host key?",
            Scope::Call => "Approve this one call?",
        }
    }

    fn reason(&self) -> &'static str {
        match self.reason {
            PromptReason::NewSession => "This process has not been approved yet.",
            PromptReason::NewScope if self.credential.is_some() => {
                "The agent is approved, but not for this credential."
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

    /// Why it is asked now.
    pub fn why(&self, details: &CardDetails) -> String {
        let why = [self.reason()]
            .into_iter()
            .chain(details.why.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(" ");
        Some(why.trim())
            .filter(|why| !why.is_empty())
            .unwrap_or("Policy asks for each call of this kind.")
            .into()
    }

    /// A remark on the root, and whether it is a warning.
    pub fn note(&self, details: &CardDetails) -> Option<(&'static str, bool)> {
        match () {
            () if !self.approves_process => None,
            () if details.root_is_shell => {
                Some(("This is a shell or supervisor: all that it starts shares its grants.", true))
            }
            () => (details.rooted_by == RootedBy::Caller)
                .then_some(("To be asked less, start the agent with `postern run`.", false)),
        }
    }
}

pub fn ending(reason: EndReason) -> &'static str {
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

pub fn work(work: &Workspace) -> String {
    let revision = work.revision.as_ref().map(|revision| format!("{revision:.10}"));
    let parts = [("task", &work.task), ("branch", &work.branch), ("revision", &revision)];
    let parts: Vec<_> =
        parts.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?))).collect();
    if parts.is_empty() { "no task or branch".into() } else { parts.join(", ") }
}

pub fn earlier_call(call: &CallSummary) -> String {
    let status = call.status.map(|status| format!(" {status}")).unwrap_or_default();
    format!("{} ({}{status})", call.call, call.state.to_string().replace('_', " "))
}
