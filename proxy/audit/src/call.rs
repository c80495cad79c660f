//! What the log says of a call. Field names are part of the format: add, and never rename.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;

use postern_types::{
    ApprovalId, CallId, Code, CredentialFacts, CredentialId, Git, Graphql, Host, Mcp, Origin, Process,
    SessionId,
};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::sentence::after;

/// Where a call goes, as the log keeps it: with tokens masked, and without headers, body or query values.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "channel", rename_all = "snake_case")]
pub enum Target {
    Http {
        method: String,
        origin: Origin,
        /// Left out while the vault is locked, when stored secrets could not be masked in it.
        path: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        query_fields: Vec<String>,
        /// What the request asks of git, GraphQL or MCP, in words.
        content: Option<String>,
    },
    /// The optional texts are left out while the vault is locked.
    Ssh {
        /// The name that the client claims was typed.
        alias: Option<String>,
        host: Host,
        port: u16,
        account: String,
        kind: String,
        /// For a forward or a jump, where it leads.
        command: Option<String>,
        /// Of the command as it was sent, unmasked.
        command_sha256: Option<String>,
        /// What a git push changes.
        refs: Option<String>,
    },
    /// Bytes that are relayed unread.
    Tunnel { host: Host, port: u16 },
}

impl Target {
    pub fn host(&self) -> &Host {
        match self {
            Self::Http { origin, .. } => &origin.host,
            Self::Ssh { host, .. } | Self::Tunnel { host, .. } => host,
        }
    }

    pub fn channel(&self) -> &'static str {
        match self {
            Self::Http { .. } => "http",
            Self::Ssh { .. } => "ssh",
            Self::Tunnel { .. } => "tunnel",
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { method, origin, path, query_fields, content } => {
                write!(f, "{method} {origin}{}", path.as_deref().unwrap_or_default())?;
                let fields: Vec<_> = query_fields.iter().map(|name| format!("{name}=…")).collect();
                write!(
                    f,
                    "{}{}",
                    after("?", (!fields.is_empty()).then(|| fields.join("&"))),
                    after(", ", content.as_ref())
                )
            }
            Self::Tunnel { host, port } => write!(f, "unread tunnel to {}:{port}", host.in_url()),
            Self::Ssh { alias, host, port, account, kind, command, refs, .. } => {
                let port = after(":", (*port != 22).then_some(port));
                let alias = alias
                    .as_ref()
                    .filter(|alias| **alias != host.to_string())
                    .map(|alias| format!(" (as {alias})"));
                write!(f, "ssh {kind} on {account}@{}{port}{}", host.in_url(), alias.unwrap_or_default())?;
                write!(f, "{}{}", after(": ", command.as_ref()), after(", pushing ", refs.as_ref()))
            }
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRequested {
    pub call_id: CallId,
    pub session_id: Option<SessionId>,
    pub caller: Option<Process>,
    #[serde(flatten)]
    pub target: Option<Target>,
    pub credential_id: Option<CredentialId>,
    /// A keyed digest that is equal for like calls. Only for calls that are not safe to repeat.
    pub fingerprint: Option<String>,
    /// The like call whose outcome is unknown.
    pub repeats_call_id: Option<CallId>,
    /// For the refs of a push over SSH, and for the login at a jump host: the call that it serves.
    pub part_of_call_id: Option<CallId>,
    /// Present if the call got as far as policy.
    pub facts: Option<Facts>,
}

fn is_empty<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What policy saw of a call, beyond its target, its caller and its session's root.
#[serde_with::apply(
    bool => #[serde(skip_serializing_if = "is_empty")],
    Option => #[serde(skip_serializing_if = "is_empty")],
    Vec => #[serde(skip_serializing_if = "is_empty")],
)]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub credential: Option<CredentialFacts>,
    pub read_only: bool,
    pub foreign_credential: bool,
    /// The first word of a simple command.
    pub program: Option<String>,
    pub git: Vec<Git>,
    pub graphql: Vec<Graphql>,
    pub mcp: Vec<Mcp>,
    /// `graphql` or `mcp`, if the body could not be read as that.
    pub unreadable: Vec<String>,
    /// No endpoint is declared here, so the request was judged without the four above as well.
    pub undeclared: bool,
    /// The facts, such as `context.path`, that masking or shortening has changed in the log.
    pub masked: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallDenied {
    pub call_id: CallId,
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub target: Option<Target>,
    pub code: Code,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<String>,
    pub policy_digest: Option<String>,
    pub cause: Option<Cause>,
}

/// Points from a refusal to the one earlier event that brought it about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event")]
pub enum Cause {
    #[serde(rename = "session.ended")]
    SessionEnded { session_id: SessionId },
    #[serde(rename = "credential.disabled")]
    CredentialDisabled { credential_id: CredentialId, generation: u64 },
    #[serde(rename = "approval.denied")]
    ApprovalDenied { approval_id: ApprovalId },
    #[serde(rename = "approval.expired")]
    ApprovalExpired { approval_id: ApprovalId },
}

/// The approvals that a call relied on: none if policy needed none.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ApprovalRefs {
    pub call_id: CallId,
    pub session_id: SessionId,
    pub approval_id: Option<ApprovalId>,
    /// Beside a call approval, the one that approved the process.
    pub session_approval_id: Option<ApprovalId>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallDispatched {
    #[serde(flatten)]
    pub authority: ApprovalRefs,
    pub credential_id: Option<CredentialId>,
    /// The least approval that policy accepted.
    pub needed: String,
    pub policies: Vec<String>,
    pub policy_digest: String,
    /// Behind a jump host, that of the first hop.
    pub address: SocketAddr,
    /// The fingerprint of an SSH target's verified key.
    pub host_key: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallOutcome {
    pub call_id: CallId,
    pub session_id: SessionId,
    #[serde(flatten)]
    pub observed: Observed,
    pub duration_ms: Option<u64>,
    pub code: Option<Code>,
    /// What went wrong, or what cut the exchange short.
    pub detail: Option<String>,
}

/// What was seen of the exchange.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    pub status: Option<u16>,
    pub exit_status: Option<u32>,
    pub exit_signal: Option<String>,
    pub request_id: Option<String>,
    pub response_ms: Option<u64>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
}

impl Observed {
    /// Whether the server has said how the call went.
    pub fn has_answer(&self) -> bool {
        self.status.is_some() || self.exit_status.is_some() || self.exit_signal.is_some()
    }
}
