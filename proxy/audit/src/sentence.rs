//! Events in words, each exactly as strong as its data.
//!
//! The text may hold what an agent chose, so whoever shows it makes it printable first.

use std::fmt::{self, Display, Formatter};

use crate::{
    Approval, CallOutcome, CredentialChange, DenialCause, Event, Method, PresenceFault, Scope, Target,
};

pub(crate) fn after(prefix: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{prefix}{value}")).unwrap_or_default()
}

fn how(method: Method) -> &'static str {
    match method {
        Method::Click => "by click",
        Method::Passkey => "with a passkey",
        Method::TouchId => "with Touch ID",
        Method::Passphrase => "with the passphrase",
        Method::PassphraseFile => "with a passphrase file",
    }
}

fn covered(approval: &Approval) -> String {
    match (&approval.label, &approval.host) {
        (Some(label), _) => format!("credential {label}"),
        (None, Some(host)) => format!("host {host}"),
        (None, None) => "the process only".into(),
    }
}

fn prompt(approval: &Approval) -> String {
    format!("{} approval for {}", approval.scope, covered(approval))
}

fn changed(verb: &str, change: &CredentialChange) -> String {
    let CredentialChange { label, kind, binding, source, change, .. } = change;
    let source = after(", from ", source.as_ref());
    format!("credential {label} ({kind}, {binding}{source}) {verb} {}", how(change.evidence.method))
}

fn observed(call: &CallOutcome) -> String {
    let seen = &call.observed;
    [
        after(", status ", seen.status),
        after(", exit status ", seen.exit_status),
        after(", killed by signal ", seen.exit_signal.as_ref()),
        after(", ", call.duration_ms.map(|ms| format!("{ms} ms"))),
        after(", ", seen.bytes_received.map(|bytes| format!("{bytes} bytes received"))),
        after(", request id ", seen.request_id.as_ref()),
        after(", ", call.code),
        after(": ", call.detail.as_ref()),
    ]
    .concat()
}

fn policies(names: &[String]) -> String {
    after(", policy ", (!names.is_empty()).then(|| names.join(", ")))
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sentence = match self {
            Self::GatewayStarted { version, proxy, previous_stopped_cleanly, .. } => {
                let crashed =
                    (*previous_stopped_cleanly == Some(false)).then_some("the last one did not stop cleanly");
                format!("gateway {version} started on {proxy}, locked{}", after("; ", crashed))
            }
            Self::GatewayStopped {} => "gateway stopped".into(),
            Self::GatewayCrashed { .. } => {
                "an earlier gateway was killed, or crashed, while it was unlocked".into()
            }
            Self::VaultUnlocked { epoch, change, .. } => {
                format!("vault unlocked {}, epoch {epoch}", how(change.evidence.method))
            }
            Self::VaultLocked { epoch, cause } => format!("vault locked ({cause}), epoch {epoch}"),
            Self::PresenceRefused { operation, cause, pid } => match cause {
                PresenceFault::WrongPassphrase => {
                    format!("{operation} refused to process {pid}: wrong passphrase")
                }
                PresenceFault::WrongPasskey => {
                    format!("{operation} refused to process {pid}: the passkey's signature does not hold")
                }
                PresenceFault::BelowAgent => {
                    format!("{operation} refused to process {pid}: it runs below an agent")
                }
            },
            Self::SettingsApplied { policy_digest, files, change } => {
                format!(
                    "settings ({}) applied {}, policy digest {policy_digest:.12}",
                    files.join(", "),
                    how(change.evidence.method)
                )
            }
            Self::CaRotated { sha256, change } => {
                format!("CA replaced {}, sha256 {sha256:.12}", how(change.evidence.method))
            }
            Self::PasskeyEnrolled { passkey, change } => format!(
                "passkey {} ({}) enrolled {}",
                passkey.label,
                passkey.passkey_id,
                how(change.evidence.method)
            ),
            Self::PasskeyRemoved { removed_id, label, change } => {
                format!("passkey {label} ({removed_id}) removed {}", how(change.evidence.method))
            }
            Self::PassphraseChanged(change) => format!("passphrase changed {}", how(change.evidence.method)),
            Self::CredentialRefreshed { label, source, kept_seconds, renewed, .. } => {
                let renewed = after("; ", renewed.then_some("its refresh token was replaced"));
                format!("credential {label} refreshed from {source}, kept for {kept_seconds} s{renewed}")
            }
            Self::PolicyReloaded { problem: Some(problem), .. } => {
                format!("managed policies not reloaded: {problem}")
            }
            Self::PolicyReloaded { files, policy_digest, .. } => {
                let files = if files.is_empty() { "none".into() } else { files.join(", ") };
                format!("managed policies reloaded ({files}), policy digest {policy_digest:.12}")
            }
            Self::CredentialAdded(change) => changed("added", change),
            Self::CredentialRotated(change) => changed("rotated", change),
            Self::CredentialPinned(change) => {
                changed(&format!("pinned to {}", change.host_keys.join(" and ")), change)
            }
            Self::CredentialDisabled(change) => changed("disabled", change),
            Self::CredentialEnabled(change) => changed("enabled", change),
            Self::CredentialRemoved(change) => changed("removed", change),
            Self::SessionOpened(opened) => {
                let program = &opened.process.program;
                format!(
                    "session opened for {} (pid {}, {}, sha256 {:.12}){}{}{}",
                    program.path,
                    opened.process.key.pid,
                    program.signing(),
                    program.sha256,
                    after(" in ", opened.work.folder.as_ref()),
                    after(", task ", opened.work.task.as_ref()),
                    after(", after ", opened.previous_session_id),
                )
            }
            Self::SessionBarred { processes, .. } => {
                let pids: Vec<_> = processes.iter().map(|process| process.pid.to_string()).collect();
                format!("processes refused until they exit: {}", pids.join(", "))
            }
            Self::SessionEnded { reason, .. } => format!("session ended: {reason}"),
            Self::ApprovalRequested { approval, reason, shown } => {
                format!("{} asked ({reason}): {shown}", prompt(approval))
            }
            Self::ApprovalApproved { approval, evidence } => match approval.scope {
                Scope::Session => {
                    format!("session approved {} for {}", how(evidence.method), covered(approval))
                }
                Scope::Call => {
                    format!("{} approved {} for this call", covered(approval), how(evidence.method))
                }
            },
            Self::ApprovalDenied { approval, cause, pid } => {
                let by = match cause {
                    Some(DenialCause::Command) => {
                        format!(" by a command{}, without proof of a person", after(" of process ", *pid))
                    }
                    Some(DenialCause::Person) => " by a person who had proved presence".into(),
                    Some(DenialCause::UserCancelled) => " by cancelling Touch ID".into(),
                    None => String::new(),
                };
                format!("{} denied{by}", prompt(approval))
            }
            Self::ApprovalExpired(approval) => format!("{} expired unanswered", prompt(approval)),
            Self::ApprovalWithdrawn { approval, cause } => format!("{} withdrawn: {cause}", prompt(approval)),
            Self::CallRequested(call) => {
                let caller = call
                    .caller
                    .as_ref()
                    .map(|caller| format!("{} (pid {})", caller.program.name(), caller.key.pid));
                format!(
                    "{} requested {}{}{}",
                    caller.as_deref().unwrap_or("an unidentified process"),
                    call.target.as_ref().map_or("something that could not be read".into(), Target::to_string),
                    after(", like the call with unknown outcome ", call.repeats_call_id),
                    after(", as part of ", call.part_of_call_id),
                )
            }
            Self::CallDenied(call) => {
                format!("call refused, {}{}: {}", call.code, policies(&call.policies), call.detail)
            }
            Self::CredentialUsed { label, kind, .. } => format!("credential {label} used ({kind})"),
            Self::CallDispatched(call) => {
                let authority = match call.authority.approval_id {
                    Some(id) => format!("under {} approval {id}", call.needed),
                    None => "with no approval needed".into(),
                };
                let host_key =
                    call.host_key.as_ref().map(|key| format!(" (host key {key})")).unwrap_or_default();
                format!(
                    "call dispatched to {}{host_key} {authority}{}",
                    call.address,
                    policies(&call.policies)
                )
            }
            Self::CallCompleted(call) => format!("call completed{}", observed(call)),
            Self::CallFailedBeforeDispatch(call) => {
                format!("call failed, nothing was sent{}", observed(call))
            }
            Self::CallOutcomeUnknown(call) => {
                format!("OUTCOME UNKNOWN, the call may have taken effect{}", observed(call))
            }
            Self::LogRecovered { cause, unrecorded } => {
                format!("log writable again after: {cause}; {unrecorded} refusals or events went unrecorded")
            }
            Self::LogMismatchFound { description } => format!("log and vault disagree: {description}"),
            Self::LogUnattested { range } => {
                format!("events {range} were found unsigned and stay unattested")
            }
            Self::LogPruned { through_seq, was_intact, refused_by_collector, method } => {
                let broken = (!was_intact).then_some("they did not verify");
                let refused = refused_by_collector
                    .map(|range| format!("; the collector had refused some or all of events {range}"))
                    .unwrap_or_default();
                format!("events up to {through_seq} pruned {}{}{refused}", how(*method), after("; ", broken))
            }
            Self::LogMismatchAccepted { description, method, .. } => {
                format!("accepted {}: {description}", how(*method))
            }
            Self::LogUnreadable { range } => format!("events {range} cannot be decrypted"),
        };
        f.write_str(&sentence)
    }
}
