//! What a channel asks for, as policy, a person and the log each see it.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use postern_audit::Target;
use postern_policy::{Action, Git, SshKind};
use postern_types::{CallId, Host, text};
use postern_vault::{Credential, Secrets, SshAccess};

use super::Destination;
use crate::authority::{Description, repeat_fingerprint};
use crate::config::Rules;
use crate::inspect::{git, shell};
use crate::refusal::Refusal;

const MAX_COMMAND_BYTES: usize = 128 << 10;
/// Policy sees it once for each ref of a push.
const MAX_GIT_COMMAND_BYTES: usize = 4096;
const LOGGED_COMMAND_LENGTH: usize = 4096;

/// What is asked of which account.
#[derive(Clone)]
pub(crate) struct Request {
    pub user: String,
    pub host: Host,
    pub port: u16,
    pub alias: String,
    pub kind: SshKind,
    /// For a forward or a jump, where it leads.
    pub command: String,
    /// One entry for a git service; for the second call of a push, one for each ref.
    pub git: Vec<Git>,
    /// The call that this one is a part of.
    pub part_of: Option<CallId>,
}

impl Request {
    pub fn new(
        destination: &Destination,
        user: &str,
        kind: SshKind,
        command: Vec<u8>,
    ) -> Result<Self, Refusal> {
        let ambiguous = |why: &dyn std::fmt::Display| Refusal::Ambiguous(why.to_string());
        if command.len() > MAX_COMMAND_BYTES {
            return Err(Refusal::Limit("a command may have 128 KiB"));
        }
        let command = String::from_utf8(command).ok().filter(|command| !command.contains('\0'));
        let command = command.ok_or_else(|| ambiguous(&"the command is not UTF-8 text"))?;
        SshAccess::check_user(user).map_err(|error| ambiguous(&error))?;
        let git = if kind == SshKind::Forward { None } else { shell::git_service(&command)? };
        if git.is_some() && command.len() > MAX_GIT_COMMAND_BYTES {
            return Err(Refusal::Limit("a command that starts a git service may have 4 KiB"));
        }
        // A terminal edits its input, so the refs that were judged need not be those that arrive.
        if git.is_some() && kind == SshKind::Shell {
            return Err(ambiguous(&"it starts a git service on a terminal"));
        }
        Ok(Self {
            user: user.to_owned(),
            host: destination.host.parse().map_err(|error| ambiguous(&error))?,
            port: destination.port,
            alias: destination.alias.clone(),
            git: Vec::from_iter(git),
            part_of: None,
            kind,
            command,
        })
    }

    fn refs(&self) -> Option<String> {
        self.git.iter().any(|git| !git.reference.is_empty()).then(|| git::in_words(&self.git))
    }

    /// With `show` applied to what the agent chose.
    fn target_with(&self, show: impl Fn(&str) -> Option<String>) -> Target {
        let command = Some(&self.command).filter(|command| !command.is_empty());
        Target::Ssh {
            alias: show(&self.alias),
            host: self.host.clone(),
            port: self.port,
            account: self.user.clone(),
            kind: self.kind.to_string(),
            command: command.and_then(|command| show(command)),
            command_sha256: command.map(|command| hex::encode(digest(&SHA256, command.as_bytes()))),
            refs: self.refs().and_then(|refs| show(&refs)),
        }
    }

    pub fn target(&self, secrets: Option<&Secrets>) -> Target {
        self.target_with(|text| {
            Some(text::shorten(&secrets?.redact_command(text), LOGGED_COMMAND_LENGTH).into_owned())
        })
    }

    pub fn credential(&self, rules: &Rules) -> Result<Arc<Credential>, Refusal> {
        self.credential_among(&rules.credentials)
    }

    pub fn credential_among(&self, credentials: &[Arc<Credential>]) -> Result<Arc<Credential>, Refusal> {
        let Self { user, host, port, .. } = self;
        let fits = |access: &SshAccess| (&access.user, &access.host, &access.port) == (user, host, port);
        credentials.iter().find(|credential| credential.ssh().is_some_and(fits)).cloned().ok_or_else(|| {
            let target = SshAccess::address(user, host, *port);
            Refusal::Forbidden(format!("there is no key for {target}; a person can add one with `postern credential add LABEL --ssh {target} < KEYFILE`"))
        })
    }

    pub fn readings(&self) -> Vec<Action> {
        let program = shell::simple_words(&self.command)
            .filter(|_| matches!(self.kind, SshKind::Exec | SshKind::Shell));
        let program = program.and_then(|words| words.into_iter().next());
        let reading = |git| Action::Ssh {
            user: self.user.clone(),
            kind: self.kind,
            command: self.command.clone(),
            program: program.clone(),
            git,
        };
        if self.git.is_empty() {
            vec![reading(None)]
        } else {
            self.git.iter().cloned().map(Some).map(reading).collect()
        }
    }

    pub fn describe(&self, rules: &Rules) -> Result<Description, Refusal> {
        let (credential, readings) = (self.credential(rules)?, self.readings());
        let shown = self.target_with(|text| Some(text.to_owned())).to_string();
        // Nothing tells one interactive shell, file transfer or forward from another.
        let is_command = matches!(self.kind, SshKind::Exec | SshKind::Shell) && !self.command.is_empty();
        let identity = is_command.then(|| format!("{} {}", credential.id, self.command));
        Ok(Description {
            target: self.target(Some(&rules.secrets)),
            fingerprint: repeat_fingerprint(identity, &readings, Some(&credential), &rules.secrets),
            host: self.host.clone(),
            port: self.port,
            credential: Some(credential),
            part_of: self.part_of,
            readings,
            shown,
        })
    }
}
