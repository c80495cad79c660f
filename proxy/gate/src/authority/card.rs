//! What a person is shown about a prompt. Any text in it may be the agent's choice.

use jiff::Timestamp;
use postern_audit::{EndReason, PromptReason, RootedBy, Scope, Workspace};
use postern_policy::{Action, RequiredApproval};
use postern_types::{ApprovalId, CallId, Host, Process, SessionId};
use postern_vault::HostKey;
use serde::{Deserialize, Serialize};

use super::prompt::Asking;
use super::session::Session;
use super::{AuthState, CallContext, CallSummary};

const SHELLS: [&str; 13] = [
    "bash",
    "dash",
    "fish",
    "ksh",
    "nu",
    "runsvdir",
    "screen",
    "sh",
    "supervisord",
    "tcsh",
    "tmux",
    "xargs",
    "zsh",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub approval_id: ApprovalId,
    /// Rises each time that the card changes. An approval names the one that was shown.
    pub revision: u64,
    pub session_id: SessionId,
    pub call_id: CallId,
    pub scope: Scope,
    pub reason: PromptReason,
    /// A click is not enough.
    pub needs_verified: bool,
    /// This is the process's first approval.
    pub approves_process: bool,
    /// "Always" and "never" are possible answers.
    pub offers_rule: bool,
    pub credential: Option<String>,
    pub host: Host,
    /// A key that is not known yet. Approving pins it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_key: Option<HostKey>,
    pub root: Process,
    pub caller: Process,
    /// As the log has it.
    pub call: String,
    pub call_is_waiting: bool,
    /// How many calls wait now, the card's own included.
    pub waiting_calls: usize,
    /// The first of the other calls that wait, as the log has them.
    pub other_calls: Vec<String>,
    pub expires_in_seconds: u64,
    /// Only for someone who has proved presence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<CardDetails>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardDetails {
    /// Why policy wants more than it usually does.
    pub why: Vec<String>,
    /// With its query.
    pub call: String,
    pub body: Option<String>,
    /// In the order of [`Card::other_calls`].
    pub other_calls: Vec<OtherCall>,
    /// Where the credential may be sent.
    pub binding: Option<String>,
    pub rooted_by: RootedBy,
    pub root_is_shell: bool,
    /// The root's own claim.
    pub claimed_command: String,
    pub work: Workspace,
    pub resume: Option<Resume>,
}

/// A further call that waits on a session's card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OtherCall {
    /// With its query.
    pub call: String,
    pub body: Option<String>,
}

/// The session that this one follows. Context only.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub session_id: SessionId,
    pub ended_by: EndReason,
    pub ended_at: Timestamp,
    pub work: Workspace,
    /// Oldest first.
    pub calls: Vec<CallSummary>,
}

impl Card {
    /// The card in one line, for the log.
    pub(super) fn summary(&self) -> String {
        let why = self.details.iter().flat_map(|details| &details.why);
        format!("{}{}", self.describe_request(), why.map(|why| format!(" {why}")).collect::<String>())
    }

    /// Whether a card for `call` would look like this one. The body counts once it has been read.
    pub(super) fn shows(&self, call: &CallContext) -> bool {
        let Some(details) = &self.details else { return false };
        details.call == call.description.display
            && self.caller.program.path == call.caller.process.program.path
            && self.caller.program.sha256 == call.caller.process.program.sha256
            && call.preview.as_deref().is_none_or(|body| body == details.body.as_deref().unwrap_or_default())
    }
}

impl AuthState {
    pub(super) fn card(
        &self,
        call: &CallContext,
        session: &Session,
        Asking { need, forbids, host_key }: Asking,
    ) -> Card {
        let (description, is_first) = (&call.description, session.approved.is_none());
        let credential = description.credential.as_deref();
        let reason = match session.reauth {
            Some(reauth) if is_first => reauth,
            _ if need.is_per_call() => PromptReason::PerCall,
            _ if is_first => PromptReason::NewSession,
            _ => PromptReason::NewScope,
        };
        let marked = credential
            .filter(|credential| credential.per_call)
            .map(|_| "Every use of this credential needs approval.".into());
        let rules = forbids
            .iter()
            .map(|rule| rule.reason.clone().unwrap_or_else(|| format!("Policy {} requires it.", rule.name)));
        let repeats = call.repeats.map(|id| format!("The outcome of {id} is unknown."));
        let unknown = host_key
            .as_ref()
            .map(|key| format!("The host's key is not known: {key}. Check it before you accept it."));
        let resume = session.previous.filter(|_| is_first).and_then(|id| {
            let record = self.history.session(id)?;
            let (ended_by, ended_at) = record.ended?;
            Some(Resume {
                session_id: id,
                ended_by,
                ended_at,
                work: record.opened.work.clone(),
                calls: self.history.calls_up_to(id),
            })
        });
        let details = CardDetails {
            why: unknown
                .map_or_else(|| marked.into_iter().chain(rules).chain(repeats).collect(), |why| vec![why]),
            call: description.display.clone(),
            body: call.preview.clone().filter(|body| !body.is_empty()),
            other_calls: Vec::new(),
            binding: credential.map(|credential| credential.binding()),
            rooted_by: session.root.rooted_by,
            root_is_shell: SHELLS.contains(&session.root.process.program.name()),
            claimed_command: session.root.arguments.join(" "),
            work: session.work.clone(),
            resume,
        };
        Card {
            approval_id: ApprovalId::random(),
            revision: 1,
            session_id: call.session.id,
            call_id: call.id,
            scope: if need.is_per_call() { Scope::Call } else { Scope::Session },
            reason,
            needs_verified: need.is_verified(),
            approves_process: is_first,
            offers_rule: need == RequiredApproval::Session
                && credential.is_none()
                && description.interpretations.iter().all(Action::is_read_only),
            credential: credential.map(|credential| credential.label.to_string()),
            host: description.host.clone(),
            host_key,
            root: session.root.process.clone(),
            caller: call.caller.process.clone(),
            call: description.target.to_string(),
            call_is_waiting: true,
            waiting_calls: 1,
            other_calls: Vec::new(),
            expires_in_seconds: 0,
            details: Some(details.into()),
        }
    }
}
