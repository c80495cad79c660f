//! A call as policy sees it, and its translation into a Cedar request.

use std::collections::HashSet;
use std::sync::LazyLock;

use cedar_policy::{Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request};
use postern_types::{Host, Program, Scheme, words};

use crate::ladder::Rung;
use crate::value::Value::{self, Flag};
use crate::value::{record, text};
use crate::{Content, Git, GitOperation};

pub(crate) type Failure = Box<dyn std::error::Error>;

pub(crate) const ACTIONS: [&str; 3] = ["http", "ssh", "tunnel"];

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub root: &'a Program,
    pub caller: &'a Program,
    pub host: &'a Host,
    pub port: u16,
    pub credential: Option<CredentialFacts<'a>>,
    pub repeats_unknown_call: bool,
    /// Each way in which the server may understand the call. All must be allowed.
    pub readings: &'a [Action],
}

#[derive(Clone, Copy, Debug)]
pub struct CredentialFacts<'a> {
    pub label: &'a str,
    pub kind: &'a str,
    pub per_call: bool,
}

words! {
    pub enum SshKind {
        Exec = "exec",
        /// A terminal, or a shell without a command.
        Shell = "shell",
        Sftp = "sftp",
        Forward = "forward",
        /// The gateway's own login at a credential's jump host.
        Jump = "jump",
    }
}

/// The facts that belong to one protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Http {
        scheme: Scheme,
        method: String,
        path: String,
        read_only: bool,
        foreign_credential: bool,
        content: Option<Content>,
    },
    /// `program` is the first word, if the command is simple.
    Ssh {
        user: String,
        kind: SshKind,
        command: String,
        program: Option<String>,
        git: Option<Git>,
    },
    Tunnel,
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Http { .. } => "http",
            Self::Ssh { .. } => "ssh",
            Self::Tunnel => "tunnel",
        }
    }

    pub fn is_read_only(&self) -> bool {
        match self {
            Self::Http { read_only, .. } => *read_only,
            Self::Tunnel => false,
            Self::Ssh { kind, git, .. } => {
                *kind == SshKind::Exec && git.as_ref().is_some_and(|git| git.operation == GitOperation::Fetch)
            }
        }
    }

    pub fn git(&self) -> Option<&Git> {
        match self {
            Self::Http { content: Some(Content::Git(git)), .. } | Self::Ssh { git: Some(git), .. } => {
                Some(git)
            }
            _ => None,
        }
    }

    pub fn content(&self) -> Option<&Content> {
        if let Self::Http { content, .. } = self { content.as_ref() } else { None }
    }

    pub fn is_unreadable(&self) -> bool {
        self.content().is_some_and(Content::is_unreadable)
    }
}

fn program(program: &Program) -> Value<'_> {
    record([
        ("path", text(&program.path)),
        ("name", text(program.name())),
        ("sha256", text(&program.sha256)),
        ("signer", text(program.signer.as_deref().unwrap_or_default())),
    ])
}

struct Kinds {
    action: EntityTypeName,
    agent: EntityTypeName,
    domain: EntityTypeName,
    host: EntityTypeName,
}

#[expect(clippy::expect_used, reason = "constant names, which the tests parse")]
static KINDS: LazyLock<Kinds> = LazyLock::new(|| {
    let [action, agent, domain, host] =
        ["Action", "Agent", "Domain", "Host"].map(|name| name.parse().expect("valid"));
    Kinds { action, agent, domain, host }
});

fn uid(kind: &EntityTypeName, id: impl AsRef<str>) -> EntityUid {
    EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id))
}

impl<'a> Question<'a> {
    /// All that rules can see of one reading, but for the approval, under the names that they use.
    pub fn facts(&self, action: &'a Action) -> serde_json::Value {
        serde_json::json!(self.values(action))
    }

    pub(crate) fn values(&self, action: &'a Action) -> Value<'a> {
        let mut context = Vec::with_capacity(12);
        context.extend([("caller", program(self.caller)), ("port", Value::Number(self.port.into()))]);
        match action {
            Action::Tunnel => {}
            Action::Http { scheme, method, path, foreign_credential, content, .. } => {
                context.extend([
                    ("scheme", text(scheme.as_str())),
                    ("method", text(method)),
                    ("path", text(path)),
                    ("foreign_credential", Flag(*foreign_credential)),
                ]);
                context.extend(content.as_ref().map(Content::fact));
            }
            Action::Ssh { user, kind, command, program, git } => {
                context.extend([
                    ("user", text(user)),
                    ("kind", text(kind.as_str())),
                    ("command", text(command)),
                    ("simple", Flag(program.is_some())),
                    ("program", text(program.as_deref().unwrap_or_default())),
                ]);
                context.extend(git.as_ref().map(Git::fact));
            }
        }
        if *action != Action::Tunnel {
            context.push(("read_only", Flag(action.is_read_only())));
            context.push(("repeats_unknown_call", Flag(self.repeats_unknown_call)));
            context.extend(self.credential.map(|CredentialFacts { label, kind, per_call }| {
                let fields = [("label", text(label)), ("kind", text(kind)), ("per_call", Flag(per_call))];
                ("credential", record(fields))
            }));
        }
        record([
            ("action", text(action.name())),
            ("principal", self.principal_values()),
            ("resource", self.resource_values()),
            ("context", record(context)),
        ])
    }

    fn principal(&self) -> EntityUid {
        uid(&KINDS.agent, &self.root.path)
    }

    fn principal_values(&self) -> Value<'a> {
        record([("program", program(self.root))])
    }

    fn resource(&self) -> EntityUid {
        uid(&KINDS.host, self.host.as_text())
    }

    fn resource_values(&self) -> Value<'a> {
        record([("name", Value::Text(self.host.as_text()))])
    }

    pub(crate) fn entities(&self) -> Result<Entities, Failure> {
        let domains = self.host.domains().map(|name| uid(&KINDS.domain, name)).collect();
        let entities = [
            Entity::new(self.principal(), self.principal_values().attributes()?, HashSet::new())?,
            Entity::new(self.resource(), self.resource_values().attributes()?, domains)?,
        ];
        Ok(Entities::from_entities(entities, None)?)
    }

    pub(crate) fn request(
        &self,
        action: &Action,
        values: &Value<'_>,
        rung: Rung,
    ) -> Result<Request, Failure> {
        let mut context = values.get("context").ok_or("a call has no context")?.attributes()?;
        let approval = record(rung.flags().map(|(name, flag)| (name, Flag(flag))));
        context.insert("approval".into(), approval.expression()?);
        // Checking each request against the schema is left to the tests: its shape is fixed above.
        let schema = cfg!(test).then(crate::compile::schema);
        let action = uid(&KINDS.action, action.name());
        Ok(Request::new(self.principal(), action, self.resource(), Context::from_pairs(context)?, schema)?)
    }
}
