//! Drafting the permits that a set of calls needs, and little more.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use postern_types::Host;

use crate::{Action, Content, Git, Graphql, Mcp, Need, Question};

/// More paths than this in one folder are read as the whole folder, for calls that only read.
const SIBLINGS: usize = 8;
/// Cedar evaluates `||` by recursion, so a long list is spread over several rules.
const PATTERNS_PER_RULE: usize = 16;

const HEADER: &str = r#"// Drafted by `postern policy suggest`. Read it before you apply it: it permits what an agent did, right or wrong.
//
// Permits add up, so these narrow nothing while a broader one stands, such as `ask-once-per-session` in
// default.cedar. Remove that one, and keep your forbids.

@id("suggested-ask-before-repeating")
@reason("An earlier call like this one may already have taken effect.")
forbid (principal, action in [Action::"http", Action::"ssh"], resource)
when { context.repeats_unknown_call }
unless { context.approval.call };
"#;

/// Texts with anything between them. Just one text stands for itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Pattern(Vec<String>);

impl Pattern {
    /// With wildcards where the log has masked or shortened `text`, if it has.
    fn of(text: &str, is_masked: bool) -> Self {
        let Some(text) = Some(text).filter(|_| is_masked) else { return Self(vec![text.to_owned()]) };
        let cut = text.split_once("[…").and_then(|(head, rest)| Some([head, rest.split_once("…]")?.1]));
        let text = cut.map_or(text.to_owned(), |ends| ends.join("*"));
        Self(text.split('*').map(str::to_owned).collect()).tidy()
    }

    /// With a wildcard for each segment that names one object of many.
    fn without_ids(self) -> Self {
        let is_id = |segment: &str| {
            let is_hex = segment.len() >= 32 && segment.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            is_hex || !segment.is_empty() && segment.chars().all(|c| c.is_ascii_digit())
        };
        let [path] = self.0.as_slice() else { return self };
        let mut parts = vec![String::new()];
        for (index, segment) in path.split('/').enumerate() {
            // A number that comes first is the version of an API.
            let is_id = index > 1 && is_id(segment);
            if let Some(last) = parts.last_mut() {
                last.extend([if index > 0 { "/" } else { "" }, if is_id { "" } else { segment }]);
            }
            parts.extend(is_id.then(String::new));
        }
        Self(parts)
    }

    /// Without wildcards that follow one another.
    fn tidy(self) -> Self {
        let last = self.0.len().saturating_sub(1);
        let parts = self.0.into_iter().enumerate();
        Self(
            parts
                .filter(|(at, part)| [0, last].contains(at) || !part.is_empty())
                .map(|(_, part)| part)
                .collect(),
        )
    }

    /// Beside `==`, a `*` would look like a wildcard, so a text with one is written escaped, with `like`.
    fn exact(&self) -> Option<&String> {
        self.0.first().filter(|text| self.0.len() == 1 && !text.contains('*'))
    }

    /// All that is in the same folder, unless that is the root.
    fn folder(&self) -> Option<Self> {
        let (folder, _) = self.exact()?.rsplit_once('/').filter(|(folder, _)| !folder.is_empty())?;
        Some(Self(vec![format!("{folder}/"), String::new()]))
    }

    fn test(&self, fact: &str) -> String {
        match self.exact() {
            Some(text) => format!("{fact} == {}", quoted(text)),
            None => {
                let parts: Vec<_> = self.0.iter().map(|part| escaped(part).replace('*', "\\*")).collect();
                format!("{fact} like \"{}\"", parts.join("*"))
            }
        }
    }
}

/// Only printable ASCII is left as it is, so that nothing can end the string, hide or pose as another letter.
fn escaped(text: &str) -> String {
    text.split('\'').map(|part| part.escape_default().to_string()).collect::<Vec<_>>().join("'")
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

fn list<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let texts: Vec<_> = texts.into_iter().map(|text| quoted(text)).collect();
    if texts.iter().map(|text| text.len() + 2).sum::<usize>() <= 70 {
        format!("[{}]", texts.join(", "))
    } else {
        format!("[\n        {}\n    ]", texts.join(",\n        "))
    }
}

const PATH: &str = "context.path";
const FIELDS: &str = "context.graphql.fields";

/// What the readings that share a rule have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    host: Host,
    action: &'static str,
    need: Need,
    conditions: Vec<String>,
    /// The fact in which they differ.
    varying: &'static str,
    is_read_only: bool,
}

/// A policy file in the making.
#[derive(Default)]
pub struct Suggestion(BTreeMap<Shape, BTreeSet<Pattern>>);

impl Suggestion {
    /// Makes room for a call. `masked` names the facts, such as `context.path`, that the log has altered.
    pub fn permit(&mut self, question: &Question<'_>, need: Need, masked: &[String]) {
        let is_masked = |fact: &str| masked.iter().any(|masked| fact.starts_with(masked));
        let pattern = |fact: &str, text: &str| Pattern::of(text, is_masked(fact));
        let is = |fact: &str, text: &str| pattern(fact, text).test(fact);
        let one = |fact: &'static str, text: &str| (fact, vec![pattern(fact, text)]);
        let others: BTreeSet<_> =
            question.readings.iter().filter_map(Action::content).map(|it| it.fact().0).collect();
        for action in question.readings {
            let mut conditions = vec![format!("context.port == {}", question.port)];
            conditions.extend(match question.credential {
                _ if *action == Action::Tunnel => None,
                Some(credential) => Some(format!(
                    "context has credential && {}",
                    is("context.credential.label", credential.label)
                )),
                None => Some("!(context has credential)".into()),
            });
            match action {
                Action::Http { scheme, .. } => conditions.push(is("context.scheme", scheme.as_str())),
                Action::Ssh { user, kind, .. } => {
                    conditions.extend([is("context.user", user), is("context.kind", kind.as_str())]);
                }
                Action::Tunnel => {}
            }
            let (varying, values) = match action {
                Action::Tunnel => ("", Vec::new()),
                Action::Ssh { git: Some(git), .. }
                | Action::Http { content: Some(Content::Git(git)), .. } => {
                    let Git { repository, operation, reference, deletes } = git;
                    conditions
                        .push(format!("context has git && {}", is("context.git.repository", repository)));
                    conditions.push(is("context.git.operation", operation.as_str()));
                    conditions.push(format!("{}context.git.deletes", if *deletes { "" } else { "!" }));
                    one("context.git.ref", reference)
                }
                Action::Ssh { command, program, .. } => {
                    // Without this, a wildcard could stand for a second command.
                    conditions.extend(program.as_ref().map(|_| "context.simple".into()));
                    one("context.command", command)
                }
                Action::Http { method, path, content, .. } => {
                    conditions.push(is("context.method", method));
                    match content {
                        Some(Content::Graphql(Some(Graphql { operation, fields }))) => {
                            let operation = is("context.graphql.operation", operation.as_str());
                            conditions
                                .extend([is(PATH, path), format!("context has graphql && {operation}")]);
                            if is_masked(FIELDS) {
                                conditions
                                    .push("true // any field: the log has masked the name of one".into());
                                ("", Vec::new())
                            } else {
                                (FIELDS, fields.iter().map(|field| Pattern::of(field, false)).collect())
                            }
                        }
                        Some(Content::Mcp(Some(Mcp { method, tool }))) => {
                            conditions.extend([is(PATH, path), "context has mcp".into()]);
                            if tool.is_empty() {
                                conditions.push(is("context.mcp.tool", ""));
                                one("context.mcp.method", method)
                            } else {
                                one("context.mcp.tool", tool)
                            }
                        }
                        Some(unreadable) => {
                            let name = unreadable.fact().0;
                            conditions.push(format!(
                                "context has {name} // whatever it asks: a body was unreadable"
                            ));
                            one(PATH, path)
                        }
                        None => {
                            // The call's other readings have narrower rules, which this one must not swallow.
                            conditions.extend(others.iter().map(|name| format!("!(context has {name})")));
                            (PATH, vec![pattern(PATH, path).without_ids()])
                        }
                    }
                }
            };
            let is_read_only = varying == PATH && action.is_read_only();
            let shape = Shape {
                host: question.host.clone(),
                action: action.name(),
                need,
                conditions,
                varying,
                is_read_only,
            };
            self.0.entry(shape).or_default().extend(values);
        }
    }

    pub fn to_cedar(&self) -> String {
        let (mut text, mut numbers) = (HEADER.to_owned(), BTreeMap::new());
        for (shape, values) in &self.0 {
            let Shape { host, action, need, conditions, .. } = shape;
            for choice in choices(shape, values) {
                let all = approval(*need).into_iter().chain(conditions.iter().map(String::as_str));
                let all: Vec<_> = all.chain(choice.as_deref()).collect();
                let number = numbers.entry(host).and_modify(|number| *number += 1).or_insert(1);
                // A host has no character that would need escaping in a Cedar string.
                let _ = write!(
                    text,
                    "\n@id(\"suggested-{host}-{number}\")\n\
                     permit (principal, action == Action::\"{action}\", resource == Host::\"{host}\")\n\
                     when {{\n    {}\n}};\n",
                    all.join("\n    && ")
                );
            }
        }
        text
    }
}

fn approval(need: Need) -> Option<&'static str> {
    match need {
        Need::None => None,
        Need::Process => Some("context.approval.process"),
        Need::Session => Some("context.approval.session"),
        Need::SessionVerified => Some("context.approval.session && context.approval.verified"),
        Need::Call => Some("context.approval.call"),
        Need::CallVerified => Some("context.approval.call && context.approval.verified"),
    }
}

/// The last condition of each rule that `values` take.
fn choices(shape: &Shape, values: &BTreeSet<Pattern>) -> Vec<Option<String>> {
    let fact = shape.varying;
    if fact.is_empty() {
        return vec![None];
    }
    if fact == FIELDS {
        return vec![Some(format!("{}.containsAll({fact})", list(values.iter().flat_map(|name| &name.0))))];
    }
    let mut siblings = BTreeMap::new();
    for folder in values.iter().filter(|_| shape.is_read_only).filter_map(Pattern::folder) {
        *siblings.entry(folder).or_insert(0) += 1;
    }
    let is_crowded = |folder: &Pattern| siblings.get(folder).is_some_and(|count| *count > SIBLINGS);
    let values: BTreeSet<_> = values
        .iter()
        .map(|value| value.folder().filter(is_crowded).unwrap_or_else(|| value.clone()))
        .collect();
    let (exact, open): (Vec<_>, Vec<_>) = values.iter().partition(|value| value.exact().is_some());
    let exact = match exact[..] {
        [] => None,
        [only] => Some(only.test(fact)),
        _ => Some(format!("{}.contains({fact})", list(exact.into_iter().filter_map(Pattern::exact)))),
    };
    let tests: Vec<_> = exact.into_iter().chain(open.into_iter().map(|value| value.test(fact))).collect();
    let either = |tests: &[String]| match tests {
        [only] => only.clone(),
        _ => format!("({})", tests.join("\n        || ")),
    };
    tests.chunks(PATTERNS_PER_RULE).map(either).map(Some).collect()
}
