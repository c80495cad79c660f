//! The facts of a call as the log keeps them, and the readings that those stand for.

use std::collections::BTreeSet;

use postern_audit::{Facts, Target};
use postern_policy::{Action, Content};
use postern_types::{Git, Graphql, Mcp, RequestPath, text};
use postern_vault::{Credential, Secrets};

use crate::endpoints::EndpointKind;
use crate::git;
use crate::http_facts::HttpFacts;
use crate::limits::MAX_NAME_BYTES;

const LOGGED_REFS: usize = 256;
const LOGGED_WORDS: usize = 1024;

/// Each thing that the readings ask for, once.
fn contents(interpretations: &[Action]) -> Vec<Content> {
    let mut all: Vec<_> = match interpretations.first() {
        Some(Action::Ssh { .. }) => {
            interpretations.iter().filter_map(Action::git).cloned().map(Content::Git).collect()
        }
        _ => interpretations.iter().filter_map(Action::content).cloned().collect(),
    };
    // The readings of one content follow one another.
    all.dedup();
    all
}

/// What a call's method and URL do not tell: `pushing refs/heads/a`, `GraphQL query viewer`.
pub fn describe(interpretations: &[Action]) -> Option<String> {
    let (mut refs, mut phrases) = (Vec::new(), Vec::new());
    for content in contents(interpretations) {
        match content {
            Content::Git(git) => refs.extend((!git.reference.is_empty()).then_some(git)),
            Content::Graphql(Some(Graphql { operation, fields })) => {
                phrases.push(format!("GraphQL {operation} {}", Vec::from_iter(fields).join(" ")));
            }
            Content::Mcp(Some(Mcp { method, tool })) => {
                phrases.extend(
                    (!method.is_empty()).then(|| format!("MCP {method} {tool}").trim_end().to_owned()),
                );
            }
            Content::Graphql(None) => phrases.push("GraphQL that cannot be read".into()),
            Content::Mcp(None) => phrases.push("MCP that cannot be read".into()),
        }
    }
    phrases.extend((!refs.is_empty()).then(|| format!("pushing {}", git::describe(&refs))));
    (!phrases.is_empty()).then(|| text::shorten(&phrases.join(", "), LOGGED_WORDS).into_owned())
}

/// Masks texts, and notes the facts that this changes.
struct Masking<'a> {
    secrets: &'a Secrets,
    /// The path or command as it is logged, in lower case, if that is not as it was sent.
    altered_source: Option<String>,
    masked: BTreeSet<&'static str>,
}

impl Masking<'_> {
    fn keep(&mut self, fact: &'static str, text: &str, logged: &str) -> String {
        let logged = text::shorten(logged, MAX_NAME_BYTES).into_owned();
        self.masked.extend((logged != text).then_some(fact));
        logged
    }

    fn text(&mut self, fact: &'static str, text: &str) -> String {
        self.keep(fact, text, &self.secrets.redact(text))
    }

    /// For a part of the path or command. Unquoted or in lower case, a secret in it would not be recognised.
    fn part(&mut self, fact: &'static str, text: &str) -> String {
        match &self.altered_source {
            Some(source) if !source.contains(&text.to_lowercase()) => self.keep(fact, text, "****"),
            _ => self.text(fact, text),
        }
    }

    /// A name such as `updateProjectV2ItemFieldValue` would pass for a token.
    fn field(&mut self, name: &str) -> String {
        let is_words = name.matches(|c: char| !c.is_ascii_alphabetic()).count() <= 1 && !name.contains('_');
        let logged = if is_words { self.secrets.mask(name) } else { self.secrets.redact(name) };
        self.keep("context.graphql.fields", name, &logged)
    }
}

/// What must be logged beside `target` for [`interpretations`] to give `all` back.
pub fn facts(target: &Target, all: &[Action], credential: Option<&Credential>, secrets: &Secrets) -> Facts {
    let mut facts = Facts { credential: credential.map(Credential::facts), ..Facts::default() };
    let mut masking = Masking { secrets, altered_source: None, masked: BTreeSet::new() };
    let mut compare = |fact, sent: &str, logged: &Option<String>| {
        let logged = logged.as_deref().unwrap_or_default();
        masking.altered_source = (logged != sent).then(|| logged.to_lowercase());
        masking.masked.extend((logged != sent).then_some(fact));
    };
    match (target, all.first()) {
        (
            Target::Http { method, path: logged, .. },
            Some(Action::Http { path, read_only, foreign_credential, .. }),
        ) => {
            compare("context.path", path, logged);
            let logged = methods(method);
            let is_logged =
                |action: &Action| matches!(action, Action::Http { method, .. } if logged.contains(method));
            masking.masked.extend((!all.iter().all(is_logged)).then_some("context.method"));
            (facts.read_only, facts.foreign_credential) = (*read_only, *foreign_credential);
            facts.undeclared =
                [true, false].iter().all(|has| all.iter().any(|it| it.content().is_some() == *has));
        }
        (Target::Ssh { command: logged, .. }, Some(action @ Action::Ssh { command, program, .. })) => {
            compare("context.command", command, logged);
            facts.program = program.as_ref().map(|program| masking.part("context.program", program));
            facts.read_only = action.is_read_only();
        }
        _ => {}
    }
    let mut contents = contents(all);
    // Deletions first, so that they survive when a long list is cut.
    contents.sort_by_key(|content| !matches!(content, Content::Git(Git { deletes: true, .. })));
    for content in contents {
        match content {
            Content::Git(_) if facts.git.len() == LOGGED_REFS => masking.masked.extend(["context.git.ref"]),
            Content::Git(Git { repository, operation, reference, deletes }) => facts.git.push(Git {
                repository: masking.part("context.git.repository", &repository),
                operation,
                reference: masking.text("context.git.ref", &reference),
                deletes,
            }),
            Content::Graphql(Some(Graphql { operation, fields })) => facts
                .graphql
                .push(Graphql { operation, fields: fields.iter().map(|name| masking.field(name)).collect() }),
            Content::Mcp(Some(Mcp { method, tool })) => facts.mcp.push(Mcp {
                method: masking.text("context.mcp.method", &method),
                tool: masking.text("context.mcp.tool", &tool),
            }),
            Content::Graphql(None) => facts.unreadable.push(EndpointKind::Graphql.to_string()),
            Content::Mcp(None) => facts.unreadable.push(EndpointKind::Mcp.to_string()),
        }
    }
    Facts { masked: masking.masked.into_iter().map(str::to_owned).collect(), ..facts }
}

fn methods(logged: &str) -> Vec<String> {
    logged.split(" as ").map(str::to_ascii_uppercase).collect()
}

/// The readings of a logged call. None if it has a word that this version does not know.
pub fn interpretations(target: &Target, facts: &Facts) -> Option<Vec<Action>> {
    match target {
        Target::Tunnel { .. } => Some(vec![Action::Tunnel]),
        Target::Ssh { account, kind, command, .. } => {
            let command = command.as_deref().unwrap_or_default();
            Some(Action::for_ssh(account, kind.parse().ok()?, command, facts.program.as_deref(), &facts.git))
        }
        Target::Http { method, origin, path, .. } => {
            let git = facts.git.iter().cloned().map(Content::Git);
            let graphql = facts.graphql.iter().cloned().map(Some).map(Content::Graphql);
            let mcp = facts.mcp.iter().cloned().map(Some).map(Content::Mcp);
            let mut contents: Vec<_> = git.chain(graphql).chain(mcp).collect();
            for kind in &facts.unreadable {
                let is_mcp = kind.parse::<EndpointKind>().ok()? == EndpointKind::Mcp;
                contents.push(if is_mcp { Content::Mcp(None) } else { Content::Graphql(None) });
            }
            let (path, parsed) = (path.as_deref()?, path.as_deref()?.parse::<RequestPath>());
            let shared = HttpFacts {
                scheme: origin.scheme,
                methods: &methods(method),
                // A path that was shortened is no path any more.
                paths: &parsed.as_ref().map_or(vec![path], RequestPath::interpretations),
                read_only: facts.read_only,
                foreign_credential: facts.foreign_credential,
            };
            Some(shared.interpretations(contents, facts.undeclared))
        }
    }
}
