//! The codes that name a refusal, to the agent and in the log.

use serde::{Deserialize, Serialize};

/// Why a call was refused. Agents and the log rely on the serialized names, so never rename one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Code {
    VaultLocked,
    ProcessUnidentified,
    PolicyDenied,
    ApprovalDenied,
    ApprovalExpired,
    SessionRevoked,
    AddressBlocked,
    AmbiguousRequest,
    HostKeyChanged,
    AuditUnavailable,
    UpstreamFailed,
    LimitExceeded,
}
