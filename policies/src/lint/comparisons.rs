//! Finding comparisons with values that the gate never produces, such as a method in lower case.

use cedar_policy::pst::{BinaryOp, Expr, Literal, PatternElem};
use postern_types::{FileAccess, GitObject, GitOperation, GraphqlOperation, Host, Risk, Scheme};

use crate::action::SshKind;
use crate::conditions::{FactAccess, collect_from, split_clause};
use crate::rule::{CompiledRule, HostScope};

/// The operations of these services are named after a part of the path, which is put in lower case.
const LOWER_CASE_SERVICES: [&str; 3] = ["kubernetes:", "slack:", "stripe:"];

/// A comparison that can never be true.
pub(super) struct Impossible {
    /// The value as it stands in the rule's source.
    pub quoted_text: String,
    pub message: String,
    pub help: String,
}

pub(super) fn impossible_in(rule: &CompiledRule) -> impl Iterator<Item = Impossible> {
    comparisons_in(rule).into_iter().filter_map(|comparison| {
        let help = comparison.why_impossible()?;
        let Comparison { fact, text, is_pattern } = comparison;
        let operator = if is_pattern { "like " } else { "" };
        Some(Impossible {
            quoted_text: format!("{text:?}"),
            message: format!("{fact} is never {operator}{text:?}"),
            help,
        })
    })
}

/// A text with which a rule compares a fact.
#[derive(Clone)]
struct Comparison {
    fact: String,
    text: String,
    /// The comparison uses `like`, so a `*` in the text matches anything.
    is_pattern: bool,
}

fn comparisons_in(rule: &CompiledRule) -> Vec<Comparison> {
    let entity = |entity_type: &str, name: &str| Comparison {
        fact: format!("a {entity_type}"),
        text: name.into(),
        is_pattern: false,
    };
    let equality = |fact: &Expr, text: &Expr| match (FactAccess::from_expr(fact), text) {
        (Some(access), Expr::Literal(Literal::String(text))) => {
            Some(Comparison { fact: access.name(), text: text.to_string(), is_pattern: false })
        }
        _ => None,
    };
    let select = |expr: &Expr| match expr {
        Expr::Literal(Literal::EntityUID(uid)) => Some(vec![entity(&uid.ty.to_string(), &uid.eid)]),
        Expr::BinaryOp { op: BinaryOp::Eq | BinaryOp::NotEq, left, right } => {
            equality(left, right).or_else(|| equality(right, left)).map(|one| vec![one])
        }
        Expr::BinaryOp { op: BinaryOp::Contains, left, right } => match &**left {
            Expr::Set(items) => items.iter().map(|item| equality(right, item)).collect(),
            set => equality(set, right).map(|one| vec![one]),
        },
        Expr::BinaryOp { op: BinaryOp::ContainsAny | BinaryOp::ContainsAll, left, right } => {
            match (&**left, &**right) {
                (fact, Expr::Set(items)) | (Expr::Set(items), fact) => {
                    items.iter().map(|item| equality(fact, item)).collect()
                }
                _ => None,
            }
        }
        Expr::Like { expr, pattern } => {
            let text =
                pattern.iter().map(|one| if let PatternElem::Char(c) = one { *c } else { '*' }).collect();
            Some(vec![Comparison { fact: FactAccess::from_expr(expr)?.name(), text, is_pattern: true }])
        }
        _ => None,
    };
    let in_scope = match &rule.hosts {
        HostScope::Any => None,
        HostScope::Domain(name) => Some(entity("Domain", name)),
        HostScope::Host(name) => Some(entity("Host", name)),
    };
    let in_conditions = rule.clauses.iter().flat_map(|clause| collect_from(split_clause(clause).0, &select));
    in_scope.into_iter().chain(in_conditions).collect()
}

/// A quoted name may have a dot too, but hardly ever one that a letter follows.
fn has_schema(table: &str) -> bool {
    table.split_once('.').is_some_and(|(_, name)| name.starts_with(char::is_alphabetic))
}

impl Comparison {
    /// Returns the reason why the gate never gives the fact this value, if it never does.
    fn why_impossible(&self) -> Option<String> {
        let text = self.text.as_str();
        let has_wildcard = self.is_pattern && text.contains('*');
        let literal_start = text.split('*').next().filter(|_| self.is_pattern).unwrap_or(text);
        let may_start_with = |prefix: &str| {
            literal_start.starts_with(prefix) || has_wildcard && prefix.starts_with(literal_start)
        };
        let require = |is_possible: bool, help: &str| (!is_possible).then(|| help.to_owned());
        let is_lower_case = text == text.to_lowercase();
        match self.fact.as_str() {
            "resource.name" if has_wildcard => require(is_lower_case, "a host is in lower case"),
            "a Host" | "a Domain" | "resource.name" => self.why_no_host(),
            "context.path"
            | "context.file.path"
            | "context.git.ref"
            | "context.git.repository"
            | "context.signing.tag"
                if !self.is_pattern && text.contains('*') =>
            {
                Some("`*` is a wildcard only with `like`".into())
            }
            "context.method" => require(text == text.to_uppercase(), "a method is in upper case"),
            "context.path" => {
                require(may_start_with("/") && !text.contains('?'), "a path starts with / and has no query")
            }
            "context.file.path" => require(
                may_start_with("/") && (text == "/" || !text.ends_with('/')),
                "a file's path starts with / and does not end with one",
            ),
            "context.git.ref" => require(
                text.is_empty() || may_start_with("refs/"),
                "a ref is written in full, such as \"refs/heads/main\"",
            ),
            "context.git.repository" => require(
                is_lower_case && !text.starts_with('/') && !text.ends_with(".git") && !text.ends_with('/'),
                "a repository is in lower case, without .git or outer slashes, such as \"acme/shop\"",
            ),
            "context.tables" => {
                require(!has_schema(text), "a table is named without its schema, such as \"payments\"")
            }
            "context.operation.name"
                if !is_lower_case && LOWER_CASE_SERVICES.iter().any(|service| text.starts_with(service)) =>
            {
                Some(format!("write {:?}", text.to_lowercase()))
            }
            _ if has_wildcard => None,
            "context.scheme" => text.parse::<Scheme>().err(),
            "context.operation.risk" => text.parse::<Risk>().err(),
            "context.operation.name" => {
                require(text.contains(':'), "a name starts with its service, as in \"http:GET\"")
            }
            "context.kind" => text.parse::<SshKind>().err(),
            "context.file.access" => text.parse::<FileAccess>().err(),
            "context.signing.object" => text.parse::<GitObject>().err(),
            "context.git.operation" => text.parse::<GitOperation>().err(),
            "context.graphql.operation" => text.parse::<GraphqlOperation>().err(),
            _ => None,
        }
    }

    fn why_no_host(&self) -> Option<String> {
        if self.text.contains('*') {
            return Some("write `resource in Domain::\"example.com\"` for all hosts below it".into());
        }
        match self.text.parse::<Host>() {
            Ok(host) if self.fact == "a Domain" && host.address().is_some() => {
                Some(format!("an address is in no domain; write `resource == Host::\"{host}\"`"))
            }
            Ok(host) => (host.to_string() != self.text).then(|| format!("write \"{host}\"")),
            Err(error) => Some(format!("{error}, without scheme, port or path")),
        }
    }
}
