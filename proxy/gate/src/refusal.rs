//! Every reason for which a call is not made, and what to tell the agent about it.

use std::net::IpAddr;

use postern_audit::{Cause, EndReason, PromptReason};
use postern_policy::Rule;
use postern_types::{ApprovalId, CallId, Code, CredentialId, SessionId};
use postern_vault::HostKey;
use serde::{Deserialize, Serialize};

/// Why a call was refused or has failed. The text is logged, so it must hold nothing from a request that has not
/// been checked or masked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RefusalReason {
    #[error("Postern's vault is locked")]
    Locked { reauth: Option<PromptReason> },
    #[error("the calling process could not be identified: {0}")]
    Unidentified(String),
    /// The gateway could not look at the process, which says nothing about the process itself.
    #[error("the calling process could not be checked just now: {0}")]
    InspectionFailed(String),
    #[error("the client went away")]
    ClientGone,
    #[error("{}", describe_policy_denial(.0))]
    Policy(Vec<Rule>),
    #[error("{0}")]
    Forbidden(String),
    #[error("{owner} makes this call for {purpose}, and nobody is asked about such calls")]
    Background { owner: &'static str, purpose: &'static str },
    #[error("the credential {label} has been disabled")]
    CredentialDisabled { label: String, credential_id: CredentialId, generation: u64 },
    /// The call had been admitted and was waiting to be sent. The text names what changed.
    #[error("{0} changed while this call was waiting to be sent")]
    Outdated(&'static str),
    #[error("approval was asked for, and denied")]
    Denied { approval_id: ApprovalId, reauth: Option<PromptReason> },
    #[error("this needs a person's approval, and none was given in time")]
    Expired { approval_id: ApprovalId, reauth: Option<PromptReason> },
    /// `allow_name` is what `postern run --allow` takes to approve such calls. Nothing does that for a call which
    /// needs an approval of its own, which `rules` demand.
    #[error("{}", describe_missing_approval(allow_name.as_deref(), rules))]
    NobodyToAsk { approval_id: ApprovalId, allow_name: Option<String>, rules: Vec<Rule> },
    #[error("policy demands a named approver for this call, and it was not approved in time")]
    ApproversSilent { approval_id: ApprovalId },
    #[error("policy demands a named approver for this call, but {0}")]
    ApproversUnavailable(String),
    #[error("{}", describe_session_end(*reason))]
    SessionEnded { session_id: SessionId, reason: EndReason },
    #[error("the host's address, {address}, is {reason}")]
    AddressBlocked { address: IpAddr, reason: Blocked },
    #[error("the request can be read in more than one way: {0}")]
    Ambiguous(String),
    /// The pipeline asks a person about the key, and then connects again.
    #[error("the host's key is not known")]
    HostKeyUnknown(Box<HostKey>),
    #[error(
        "the host's key has changed from {} to {}, so somebody may be intercepting the connection. If the new key is right, a \
         person can pin it with `postern credential pin {label} --host-key '{}'`",
        pinned.iter().map(HostKey::to_string).collect::<Vec<_>>().join(" or "),
        presented.fingerprint,
        presented.key
    )]
    HostKeyChanged { label: String, pinned: Vec<HostKey>, presented: Box<HostKey> },
    #[error("Postern cannot write its log ({0})")]
    AuditUnavailable(String),
    #[error(
        "the log's events have waited for the collector for more than {max_lag_seconds} s, and the settings \
         (`telemetry.max_lag_seconds`) stop calls until it has them"
    )]
    ExportOverdue { max_lag_seconds: u32 },
    #[error("{0}")]
    Upstream(String),
    /// The server cannot be verified or has no algorithm in common with Postern, so a retry would fail too. The text
    /// names the cause and the way forward.
    #[error("{0}")]
    Incompatible(String),
    #[error("{0} timed out")]
    UpstreamTimeout(&'static str),
    #[error("a limit was reached: {0}")]
    Limit(&'static str),
}

fn describe_policy_denial(rules: &[Rule]) -> String {
    if rules.is_empty() {
        return "no policy permits this call".into();
    }
    format!("policy forbids this call{}", reasons_of(rules))
}

/// Returns the `@reason` of each rule that has one, after a colon.
fn reasons_of(rules: &[Rule]) -> String {
    rules
        .iter()
        .filter_map(|rule| Some(format!(": {}", rule.reason.as_ref()?.trim_end_matches('.'))))
        .collect()
}

fn describe_missing_approval(allow_name: Option<&str>, rules: &[Rule]) -> String {
    match allow_name {
        Some(name) => format!("the job runs unattended, and needs `--allow {name}` for this"),
        None => format!(
            "the job runs unattended, and policy demands that a person approve this very call{}",
            reasons_of(rules)
        ),
    }
}

fn describe_session_end(reason: EndReason) -> &'static str {
    match reason {
        EndReason::Revoked => "this agent's session was revoked",
        EndReason::ProcessExited => "the agent process that was approved has exited",
        EndReason::ProcessChanged => "the agent process that was approved now runs another program",
        EndReason::VaultLocked => "Postern's vault was locked",
        EndReason::GatewayStopped | EndReason::GatewayRestarted | EndReason::HostRebooted => {
            "Postern was stopped"
        }
    }
}

impl From<postern_inspect::Error> for RefusalReason {
    fn from(error: postern_inspect::Error) -> Self {
        match error {
            postern_inspect::Error::Ambiguous(reason) => Self::ambiguous(reason),
            postern_inspect::Error::Limit(limit) => Self::Limit(limit),
        }
    }
}

impl RefusalReason {
    pub fn ambiguous(reason: impl ToString) -> Self {
        Self::Ambiguous(reason.to_string())
    }

    pub(crate) fn audit_unavailable(error: postern_audit::Error) -> Self {
        Self::AuditUnavailable(error.to_string())
    }

    /// Returns the stable code by which clients and the log name this refusal.
    pub fn code(&self) -> Code {
        match self {
            Self::Locked { .. } => Code::VaultLocked,
            Self::Unidentified(_) | Self::InspectionFailed(_) | Self::ClientGone => Code::ProcessUnidentified,
            Self::Policy(_)
            | Self::Forbidden(_)
            | Self::Background { .. }
            | Self::CredentialDisabled { .. }
            | Self::Outdated(_) => Code::PolicyDenied,
            Self::Denied { .. } => Code::ApprovalDenied,
            Self::Expired { .. }
            | Self::NobodyToAsk { .. }
            | Self::ApproversSilent { .. }
            | Self::ApproversUnavailable(_) => Code::ApprovalExpired,
            Self::SessionEnded {
                reason: EndReason::Revoked | EndReason::ProcessExited | EndReason::ProcessChanged,
                ..
            } => Code::SessionRevoked,
            Self::SessionEnded { .. } => Code::VaultLocked,
            Self::AddressBlocked { .. } => Code::AddressBlocked,
            Self::Ambiguous(_) => Code::AmbiguousRequest,
            Self::HostKeyUnknown(_) | Self::HostKeyChanged { .. } => Code::HostKeyChanged,
            Self::AuditUnavailable(_) | Self::ExportOverdue { .. } => Code::AuditUnavailable,
            Self::Upstream(_) | Self::Incompatible(_) | Self::UpstreamTimeout(_) => Code::UpstreamFailed,
            Self::Limit(_) => Code::LimitExceeded,
        }
    }

    /// Returns why the agent has lost approvals that it may have had, if it has.
    pub fn reauth(&self) -> Option<PromptReason> {
        match self {
            Self::Locked { reauth } | Self::Denied { reauth, .. } | Self::Expired { reauth, .. } => *reauth,
            Self::SessionEnded { reason, .. } => reauth_after(*reason),
            _ => None,
        }
    }

    /// Returns the earlier event in the log that led to this refusal.
    pub fn cause(&self) -> Option<Cause> {
        match *self {
            Self::SessionEnded { session_id, .. } => Some(Cause::SessionEnded { session_id }),
            Self::CredentialDisabled { credential_id, generation, .. } => {
                Some(Cause::CredentialDisabled { credential_id, generation })
            }
            Self::Denied { approval_id, .. } => Some(Cause::ApprovalDenied { approval_id }),
            Self::Expired { approval_id, .. }
            | Self::NobodyToAsk { approval_id, .. }
            | Self::ApproversSilent { approval_id } => Some(Cause::ApprovalExpired { approval_id }),
            _ => None,
        }
    }

    /// Returns the session whose end led to this refusal.
    pub fn session_id(&self) -> Option<SessionId> {
        match *self {
            Self::SessionEnded { session_id, .. } => Some(session_id),
            _ => None,
        }
    }

    /// Returns the names of the policies that forbade the call.
    pub fn policies(&self) -> Vec<String> {
        match self {
            Self::Policy(rules) => rules.iter().map(|rule| rule.name.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns whether only a person can remove the cause.
    fn needs_person(&self) -> bool {
        let is_the_callers_to_fix = matches!(
            self.code(),
            Code::ProcessUnidentified | Code::AmbiguousRequest | Code::UpstreamFailed | Code::LimitExceeded
        );
        !is_the_callers_to_fix && !matches!(self, Self::Outdated(_))
    }

    fn advice(&self, is_unattended: bool) -> &'static str {
        match self.code() {
            _ if is_unattended && self.needs_person() => {
                "There is nobody to ask, so do not retry or wait. Do what you can without this call, and say in \
                 your result what you needed it for."
            }
            Code::VaultLocked => {
                "Ask the user to run `postern unlock` in a terminal of their own, then try again."
            }
            Code::ProcessUnidentified if matches!(self, Self::InspectionFailed(_)) => {
                "Its approvals still hold. Close connections that you no longer need, and try again."
            }
            Code::PolicyDenied if matches!(self, Self::Outdated(_)) => {
                "Send it again, and it will be judged as things are now."
            }
            Code::PolicyDenied if matches!(self, Self::Background { .. }) => {
                "If the user wants it sent, they can name its host or credential with `postern run --allow`."
            }
            Code::ProcessUnidentified => "Call from an ordinary process of the user who runs Postern.",
            Code::ApprovalDenied => "Do not retry. Ask the user how they want to go on.",
            Code::ApprovalExpired if matches!(self, Self::ApproversSilent { .. }) => {
                "Tell the user, and try again once an approver is ready."
            }
            Code::ApprovalExpired if matches!(self, Self::ApproversUnavailable(_)) => {
                "No approval on this machine can stand in. Tell the user."
            }
            Code::ApprovalExpired => "Ask the user to open `postern approvals`, then try again.",
            Code::SessionRevoked => "Stop, and tell the user.",
            Code::AddressBlocked if matches!(self, Self::AddressBlocked { reason: Blocked::Private, .. }) => {
                "If this is an internal service, the user can add it to that list in Postern's settings."
            }
            Code::PolicyDenied | Code::AddressBlocked => {
                "Retrying will not help. Tell the user what you needed this call for."
            }
            Code::AmbiguousRequest => "Send it again in a plain form.",
            Code::HostKeyChanged => "Tell the user; only they can confirm the new key.",
            Code::AuditUnavailable if matches!(self, Self::ExportOverdue { .. }) => {
                "Ask the user to check their network and `postern status`, then try again."
            }
            Code::AuditUnavailable => "Ask the user to check the disk and `postern status`, then try again.",
            Code::UpstreamFailed if matches!(self, Self::Incompatible(_)) => {
                "Retrying will not help. Tell the user."
            }
            Code::UpstreamFailed => "Check the address, or try again later.",
            Code::LimitExceeded => "Send less, or wait for earlier calls to finish.",
        }
    }
}

/// Why an address may not be dialled.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Blocked {
    #[error("not a public one, and the host is not under `private_hosts`")]
    Private,
    #[error("Postern's own")]
    Own,
    #[error("link-local or otherwise never allowed")]
    Never,
}

/// Returns the reason to give on the next card, after a session has ended for `reason`.
pub(crate) fn reauth_after(reason: EndReason) -> Option<PromptReason> {
    match reason {
        EndReason::ProcessExited | EndReason::ProcessChanged => Some(PromptReason::ProcessChanged),
        EndReason::VaultLocked => Some(PromptReason::VaultStateChanged),
        EndReason::GatewayStopped | EndReason::GatewayRestarted | EndReason::HostRebooted => {
            Some(PromptReason::GatewayRestarted)
        }
        EndReason::Revoked => None,
    }
}

/// Whether a refused call may have reached its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum Delivery {
    /// The request certainly did not leave.
    RetrySafe,
    /// The request may have been sent, and may have taken effect.
    StatusUnknown,
}

/// A refusal of one call.
#[derive(Debug)]
pub struct RefusedCall {
    pub refusal: RefusalReason,
    pub call_id: CallId,
    pub delivery: Delivery,
    /// The caller is a job with no person to turn to.
    pub is_unattended: bool,
}

impl RefusedCall {
    /// Returns the fields of the JSON form, for a client that is shown only text.
    pub fn references(&self) -> String {
        let reauth = self.refusal.reauth().map(|reauth| format!(", reauth {reauth}")).unwrap_or_default();
        format!("({}, {}, {}{reauth})", self.refusal.code(), self.call_id, self.delivery)
    }

    /// Says what happened and what to do next. The reader is often a language model.
    pub fn message(&self) -> String {
        let refusal = &self.refusal;
        let advice = refusal.advice(self.is_unattended);
        let what = match self.delivery {
            Delivery::RetrySafe => format!("Postern did not send this request: {refusal}. {advice}"),
            Delivery::StatusUnknown => format!(
                "Postern sent this request but has no answer to it: {refusal}. It may have taken effect, so \
                 find out whether it did before you repeat it."
            ),
        };
        format!("{what} Do not try to go around Postern.")
    }
}
