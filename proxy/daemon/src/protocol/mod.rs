//! The messages of the control socket. They are private to Postern, and may change between versions.

mod credential_edit;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use credential_edit::{CredentialEdit, CredentialForm, NewSecret, VaultComparison};
use jiff::Timestamp;
use postern_audit::{Filter, Granularity, Report, Subject, Summary};
use postern_gate::CommandError;
use postern_gate::authority::{CardAnswer, OpeningChoice};
use postern_ssh::Destination;
use postern_types::{
    BootId, ConfineSettings, ManagedConfine, NamedGrant, Needs, PasskeyId, SessionId, sha256_hex,
};
use postern_vault::{Credential, DatabaseLogin, Label, Passphrase, Placeholder, SecretQuery, Variable};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    pub passphrase: Passphrase,
    /// It was read from a file, which proves no person.
    pub from_file: bool,
}

/// A browser's answer to a challenge.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signed {
    pub nonce: String,
    pub response: Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub operation: Operation,
    pub proof: Option<Proof>,
    #[serde(default)]
    pub signed: Option<Signed>,
    /// A person may be asked for a fingerprint.
    #[serde(default)]
    pub is_attended: bool,
}

/// What a `postern run` says about itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunDetails {
    pub task: Option<String>,
    #[serde(default)]
    pub is_unattended: bool,
    /// The folder of its project.
    pub project: Option<String>,
    /// The name of the agent's profile that fits its command.
    pub agent_profile: Option<String>,
    /// The only credentials that may be used below it, unless this is empty.
    #[serde(default)]
    pub only: Vec<Label>,
}

/// What a command or a page can ask for.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Returns a [`Status`].
    Status,
    /// Only verifies the passphrase, so that `postern passphrase` asks for a new one only after the old.
    CheckPassphrase,
    Unlock {
        accept_rollback: bool,
    },
    Lock,
    RotateCa,
    ChangePassphrase {
        new: Passphrase,
    },
    /// Returns a [`postern_gate::config::Draft`].
    Draft,
    Apply {
        digest: String,
    },
    /// Replaces a `default.cedar` that an earlier version wrote with the current one.
    UpgradeDefaultPolicy,
    /// Returns the CA's certificate in PEM, from the opened vault: the copies in the clear can be edited.
    CaCertificate,
    /// Returns the [`postern_workbench::PolicySetup`] that is in force.
    Policies,
    /// Returns a list of [`postern_vault::Credential`].
    Credentials,
    /// Returns a list of [`crate::CommandFailure`].
    CommandFailures,
    /// Returns the [`postern_vault::Credential`] as it is afterwards.
    EditCredential(CredentialEdit),
    /// Makes several edits under one proof. Returns, for each, the credential or the reason why it was refused.
    EditCredentials(Vec<CredentialEdit>),
    /// Returns a [`VaultComparison`].
    CompareSecrets(Vec<SecretQuery>),
    /// Changes nothing, and returns what is wrong with each field of the form that this edit comes from.
    CheckCredential(CredentialEdit),
    /// Lets this connection approve by click, until the next lock.
    OpenConsole,
    /// Does the same for the cards of the processes below the asking one, and lets it read nothing else.
    OpenRunConsole,
    /// Returns the address of the browser's console, which is started if need be.
    ServeConsole,
    /// Streams the cards and sessions to an open console, each time that they change.
    Watch,
    /// Returns the challenge with which a passkey can prove presence for this.
    Challenge(Box<Operation>),
    Passkeys,
    BeginEnrolment,
    Enrol {
        label: String,
        made: Signed,
    },
    RemovePasskey {
        passkey_id: PasskeyId,
    },
    /// Returns rows of the timeline, the newest first.
    Timeline {
        filter: Filter,
        before: Option<u64>,
    },
    /// Returns a [`postern_audit::Chart`] of the calls in that timeline.
    Chart {
        filter: Filter,
        bars: usize,
    },
    /// Returns a [`SessionReport`].
    Summary {
        session_id: SessionId,
    },
    /// Returns more of the ended sessions than the live view has.
    EndedSessions {
        limit: usize,
    },
    /// Returns the credentials with their last use, and the presets.
    Usage,
    /// Returns what the policies in force say of a call that is described as on the command line.
    Explain {
        call: String,
    },
    /// Returns a list of [`postern_gate::authority::Card`].
    Cards,
    /// Returns the [`postern_gate::authority::Card`] that was answered.
    Answer(CardAnswer),
    /// Returns a list of [`postern_gate::authority::SessionView`].
    Sessions,
    Revoke {
        session_id: SessionId,
    },
    /// Says that the asking process is a `postern run`, which is about to start its command.
    Announce(RunDetails),
    /// Returns, for the asking run, the [`Placeholder`] of each secret that is in the vault.
    FindPlaceholders(Vec<SecretQuery>),
    /// Returns each [`Placeholder`] that the asking run's `--only` leaves out.
    ExcludedPlaceholders,
    /// Returns the [`postern_gate::authority::OpeningCard`] of the asking run, whose console this must be.
    OpeningCard(Needs),
    AnswerOpeningCard(Vec<OpeningChoice>),
    /// Says that the asking run's command has ended. Returns whether the gateway now stops.
    Leave,
    Allow {
        grants: Vec<NamedGrant>,
    },
    Started {
        pid: u32,
    },
    /// Hands over the sockets of the sandbox whose command this is. Only [`crate::control::Client::attach`] can do that.
    Attach {
        pid: u32,
    },
    /// Returns a list of [`postern_gate::attribution::RefusalCount`].
    Refusals,
    /// Returns the lines that sum up the sessions of the asking run.
    RunSummary,
    /// Streams items of [`postern_audit::Entry`], and then returns a [`postern_audit::Report`].
    Log {
        filter: Filter,
        follow: bool,
        #[serde(default)]
        granularity: Granularity,
    },
    /// Answers in the same form as `Log`.
    Trace {
        subject: Subject,
    },
    /// Returns a [`Pruned`].
    Prune {
        before: Option<Timestamp>,
        #[serde(default)]
        include_refused: bool,
    },
    /// After the answer, the connection carries SSH.
    Ssh(Destination),
    /// Returns a [`postern_audit::Segment`]: sealed records, which anyone may check.
    Segment {
        name: u64,
        from: u64,
    },
}

impl Operation {
    /// Returns what Touch ID's dialog says that Postern is trying to do, or `None` where only the passphrase counts.
    pub(crate) fn touch_id_reason(&self) -> Option<String> {
        Some(match self {
            Self::CheckPassphrase | Self::ChangePassphrase { .. } | Self::Enrol { .. } => return None,
            Self::Unlock { accept_rollback: false } => "unlock the vault".into(),
            Self::Unlock { accept_rollback: true } => {
                "unlock the vault, and accept that it or the log was rolled back".into()
            }
            Self::Draft => "show how the settings and policies on disk differ".into(),
            Self::Apply { .. } => "put the settings and policies on disk in force".into(),
            Self::EditCredential(edit) => edit.describe(),
            Self::EditCredentials(edits) => {
                edits.iter().map(CredentialEdit::describe).collect::<Vec<_>>().join("; ")
            }
            Self::OpenConsole => "open a console that approves by click".into(),
            Self::OpenRunConsole => "answer the cards of the agent that is being started".into(),
            Self::Allow { grants } => {
                let names: Vec<_> = grants.iter().map(NamedGrant::describe).collect();
                format!("allow {} for the agent that is being started", names.join(", "))
            }
            other => format!("run `postern {}`", other.command()),
        })
    }

    /// Returns what a passkey signs for this operation. A prompt's answer has a statement of its own.
    pub(crate) fn statement(&self) -> Option<String> {
        self.touch_id_reason().map(|_| format!("operation {}", json_digest(self)))
    }

    /// Returns the name of the command that asks for this operation.
    pub(crate) fn command(&self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::CheckPassphrase => "passphrase",
            Self::Unlock { .. } => "unlock",
            Self::Lock => "lock",
            Self::RotateCa => "ca rotate",
            Self::ChangePassphrase { .. } => "passphrase",
            Self::Draft | Self::Apply { .. } => "apply",
            Self::UpgradeDefaultPolicy => "policy upgrade",
            Self::CaCertificate => "ca trust",
            Self::Policies => "policy",
            Self::Credentials | Self::EditCredential(_) | Self::CheckCredential(_) => "credential",
            Self::EditCredentials(_) | Self::CompareSecrets(_) => "setup",
            Self::CommandFailures => "credential errors",
            Self::OpenConsole | Self::Cards => "approvals",
            Self::ServeConsole
            | Self::Watch
            | Self::Challenge(_)
            | Self::Timeline { .. }
            | Self::Chart { .. }
            | Self::EndedSessions { .. }
            | Self::Usage
            | Self::Explain { .. } => "console",
            Self::Passkeys | Self::BeginEnrolment | Self::Enrol { .. } | Self::RemovePasskey { .. } => {
                "console, for passkeys"
            }
            Self::Answer(_) => "approve",
            Self::Sessions => "sessions",
            Self::Revoke { .. } => "revoke",
            Self::Announce(_) | Self::Started { .. } | Self::Attach { .. } => "run",
            Self::OpeningCard(_) | Self::AnswerOpeningCard(_) => "run",
            Self::OpenRunConsole | Self::Refusals | Self::RunSummary | Self::Leave => "run",
            Self::FindPlaceholders(_) | Self::ExcludedPlaceholders => "run",
            Self::Allow { .. } => "run --allow",
            Self::Log { .. } => "audit log",
            Self::Summary { .. } => "audit summary",
            Self::Trace { .. } => "audit trace",
            Self::Prune { .. } => "audit prune",
            Self::Ssh(_) => "ssh-proxy",
            Self::Segment { .. } => "audit verify",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply<T> {
    Item(T),
    Done(T),
    Failed(CommandError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VaultState {
    Locked,
    Unlocked,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub state: VaultState,
    pub proxy: SocketAddr,
    pub ca_bundle: PathBuf,
    pub ca_certificate: PathBuf,
    pub version: String,
    /// Whether the gateway's binary has been replaced or removed since it started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
    pub pid: u32,
    pub boot_id: BootId,
    pub epoch: u64,
    pub sessions: usize,
    pub waiting: usize,
    pub consoles: usize,
    /// Why the log cannot be written.
    pub log_failure: Option<String>,
    /// Why the managed policies and settings on disk are not the ones in force.
    pub policy_failure: Option<String>,
    #[serde(flatten)]
    pub managed: ManagedStatus,
    /// For how long the next event has waited for the collector, while the vault was unlocked.
    #[serde(default)]
    pub export_lag_seconds: u64,
    /// This is set while that is so long that calls are refused.
    pub export_overdue: Option<String>,
    /// Why the collector is not taking events.
    pub export_failure: Option<String>,
    /// Which events the collector has refused for good.
    pub export_refused: Option<String>,
    /// Which credentials' commands gave no secret when they last ran.
    pub credential_failure: Option<String>,
    /// The latest connection that macOS may have blocked for lack of Local Network access.
    pub local_network_failure: Option<String>,
    /// A folder that macOS keeps the gateway from reading.
    pub folder_failure: Option<String>,
    pub variables: Vec<(Variable, Placeholder)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Credential>,
    #[serde(default)]
    pub databases: Vec<DatabaseLogin>,
    #[serde(default)]
    pub confine: ConfineSettings,
    /// Whether this gateway has opened the vault, and so knows that `confine` is what a person applied.
    #[serde(default)]
    pub has_been_unlocked: bool,
    /// Whether the asking process is inside a sandbox of `postern run`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_sandbox: bool,
}

/// What is in force of the managed folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ManagedStatus {
    /// This is `None` if nothing is managed.
    pub managed_digest: Option<String>,
    /// The keys of the user's settings that do not have their value, or not all of it.
    pub overridden_settings: Vec<String>,
    /// This is `None` if it is not known, because the folder is broken and the vault is locked.
    pub managed_confine: Option<ManagedConfine>,
}

impl Status {
    /// Returns each part that is failing, with the reason.
    pub fn problems(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let parts = [
            ("log", &self.log_failure),
            ("policy", &self.policy_failure),
            ("credential", &self.credential_failure),
            ("collector", &self.export_failure),
            ("export", &self.export_overdue),
        ];
        parts.into_iter().filter_map(|(name, failure)| Some((name, failure.as_ref()?)))
    }
}

/// A session's report, in each of the forms that the console offers.
#[derive(Serialize, Deserialize)]
pub struct SessionReport {
    pub summary: Summary,
    pub brief: Vec<String>,
    pub markdown: String,
    /// The result of verifying the log.
    pub report: Report,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pruned {
    pub files: usize,
    /// The last event that was removed.
    pub through_seq: Option<u64>,
}

/// Returns the SHA-256 of a value's JSON form. It is what a passkey's statement commits to.
pub(crate) fn json_digest(value: &impl Serialize) -> String {
    sha256_hex(serde_json::to_vec(value).unwrap_or_default())
}
