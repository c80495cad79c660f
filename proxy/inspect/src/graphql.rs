//! GraphQL over HTTP: the type and the top-level fields of each operation that a server might run.
//!
//! Servers differ in where they look for a document and in which of its operations they pick, so every
//! operation in every place counts, whatever `operationName` says.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, FragmentName, OperationDefinition, Selection, SelectionSet};
use postern_types::{Graphql, GraphqlOperation, sha256_hex};

use crate::json::{Object, folded};
use crate::limits::{MAX_BATCH, MAX_NAME_BYTES};

const MAX_TOKENS: usize = 50_000;
const MAX_DEPTH: usize = 100;
const MAX_FIELDS: usize = 500;

/// By these, a request names a document that the server has stored.
const STORED: [&str; 7] = ["id", "docid", "documentid", "hash", "operationid", "queryid", "operations"];

/// The operations of a request, writes first. None if some cannot be known.
///
/// `media_type` is in lower case and without parameters.
pub fn operations(query: &str, media_type: &str, body: &[u8]) -> Option<Vec<Graphql>> {
    let mut documents = in_form(query.as_bytes())?;
    match media_type {
        _ if body.is_empty() => {}
        "application/graphql" => documents.push(str::from_utf8(body).ok()?.to_owned()),
        "application/json" => documents.extend(in_json(&Object::batch(body)?)?),
        // What curl labels JSON with unless told otherwise. Servers read it as the one or the other.
        "" | "text/plain" | "application/x-www-form-urlencoded" => match Object::batch(body) {
            Some(batch) if !names_a_field(body) => documents.extend(in_json(&batch)?),
            None if !body.contains(&b'"') => {
                documents.extend(in_form(body).filter(|found| !found.is_empty())?)
            }
            _ => return None,
        },
        _ => return None,
    }
    let mut all = Vec::new();
    for document in documents {
        all.extend(parse(&document)?);
        if all.len() > MAX_BATCH || all.iter().map(|one| one.fields.len()).sum::<usize>() > MAX_FIELDS {
            return None;
        }
    }
    all.sort();
    all.dedup();
    Some(all)
}

/// Whether JSON would say something if it were read as a form.
fn names_a_field(body: &[u8]) -> bool {
    body.split(|byte| *byte == b';').any(|part| in_form(part).is_none_or(|documents| !documents.is_empty()))
}

fn in_form(form: &[u8]) -> Option<Vec<String>> {
    let (mut documents, mut extensions) = (Vec::new(), Vec::new());
    for (name, value) in form_urlencoded::parse(form) {
        match folded(name.split('[').next().unwrap_or_default()).as_str() {
            "query" if name == "query" => documents.push(value.into_owned()),
            "extensions" => extensions.push(value),
            // Rails takes a batch from `_json`.
            other if STORED.contains(&other) || other == "query" || other == "json" => return None,
            _ => {}
        }
    }
    let are_harmless = extensions.iter().all(|text| {
        serde_json::from_str(text).is_ok_and(|object| add_nothing(&object, documents.first()) == Some(true))
    });
    // Some servers also end a field at `;`.
    (are_harmless && !form.contains(&b';')).then_some(documents)
}

fn in_json(batch: &[Object<'_>]) -> Option<Vec<String>> {
    let document = |request: &Object<'_>| {
        let document = request.get::<String>("query")??;
        let is_plain =
            request.names().all(|name| ["query", "variables", "operationName", "extensions"].contains(&name))
                && request
                    .get("extensions")?
                    .map_or(Some(true), |object| add_nothing(&object, Some(&document)))?;
        is_plain.then_some(document)
    };
    batch.iter().map(document).collect()
}

/// Whether `extensions` name no document other than the one that is there.
fn add_nothing(extensions: &Object<'_>, document: Option<&String>) -> Option<bool> {
    let is_own = match extensions.get::<Object>("persistedQuery")? {
        Some(stored) => stored.get::<String>("sha256Hash")?? == sha256_hex(document?),
        None => true,
    };
    Some(is_own && extensions.names().all(|name| name == "persistedQuery" || name == "clientLibrary"))
}

type Fragments = HashMap<String, Vec<SelectionSet>>;

fn parse(document: &str) -> Option<Vec<Graphql>> {
    // Lexers disagree on whether these end a comment, and so on what is code.
    let odd_ends = ['\r', '\0', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];
    if document.contains('#') && document.replace("\r\n", "\n").contains(odd_ends) {
        return None;
    }
    let tree = Parser::new(document).token_limit(MAX_TOKENS).recursion_limit(MAX_DEPTH).parse();
    if tree.errors().next().is_some() {
        return None;
    }
    let (mut operations, mut fragments) = (Vec::new(), Fragments::new());
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => operations.push(operation),
            Definition::FragmentDefinition(fragment) => {
                fragments
                    .entry(name_of(fragment.fragment_name())?)
                    .or_default()
                    .push(fragment.selection_set()?);
            }
            _ => return None,
        }
    }
    let operations = Some(operations).filter(|all| (1..=MAX_BATCH).contains(&all.len()))?;
    operations.iter().map(|operation| read(operation, &fragments)).collect()
}

fn name_of(fragment: Option<FragmentName>) -> Option<String> {
    Some(fragment?.name()?.ident_token()?.text().to_owned())
}

fn read(definition: &OperationDefinition, fragments: &Fragments) -> Option<Graphql> {
    let operation = match definition.operation_type() {
        None => GraphqlOperation::Query,
        Some(kind) if kind.query_token().is_some() => GraphqlOperation::Query,
        Some(kind) if kind.subscription_token().is_some() => GraphqlOperation::Subscription,
        Some(_) => GraphqlOperation::Mutation,
    };
    let (mut fields, mut spread, mut sets) =
        (BTreeSet::new(), HashSet::new(), vec![definition.selection_set()?]);
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => {
                    let name = field.name()?.ident_token()?.text().to_owned();
                    fields.insert(Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)?);
                }
                Selection::InlineFragment(fragment) => sets.push(fragment.selection_set()?),
                Selection::FragmentSpread(fragment) => {
                    let name = name_of(fragment.fragment_name())?;
                    let named = fragments.get(&name)?;
                    if spread.insert(name) {
                        sets.extend(named.iter().cloned());
                    }
                }
            }
        }
    }
    (1..=MAX_FIELDS).contains(&fields.len()).then_some(Graphql { operation, fields })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const JSON: &str = "application/json";
    const FORM: &str = "application/x-www-form-urlencoded";

    fn words(query: &str, media_type: &str, body: impl ToString) -> Option<String> {
        let all = operations(query, media_type, body.to_string().as_bytes())?;
        let each =
            all.into_iter().map(|one| format!("{} {}", one.operation, Vec::from_iter(one.fields).join(",")));
        Some(each.collect::<Vec<_>>().join("; "))
    }

    #[test]
    fn fields_are_found_through_aliases_and_fragments() {
        for (document, expected) in [
            ("{ viewer { mutation } }", "query viewer"),
            ("# query\r\nmutation { harmless: drop(a: \"}\") }", "mutation drop"),
            (
                "mutation { ...A ... on M @skip(if: true) { b } } fragment A on M { a ...A ...C } fragment C on M { c }",
                "mutation a,b,c",
            ),
            ("mutation { ...A } fragment A on M { a } fragment A on M { b }", "mutation a,b"),
            ("query A { a } mutation B { b } subscription C { c }", "mutation b; subscription c; query a"),
        ] {
            assert_eq!(
                words("", JSON, json!({ "query": document, "operationName": "A" })).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn every_place_that_can_hold_a_document_counts() {
        let both = Some("mutation b; query a".into());
        assert_eq!(words("", JSON, json!([{ "query": "{a}" }, { "query": "mutation{b}" }])), both);
        assert_eq!(words("query=mutation%7Bb%7D&page=1", FORM, json!({ "query": "{a}" })), both);
        assert_eq!(words("query={a}", "application/graphql", "mutation{b}"), both);
        assert_eq!(words("", FORM, "query={a}&%71uery=mutation+{b}"), both);
        let stored = json!({ "persistedQuery": { "version": 1, "sha256Hash": sha256_hex(b"{a}") } });
        assert_eq!(words("", JSON, json!({ "query": "{a}", "extensions": stored })).unwrap(), "query a");
        assert_eq!(words("", JSON, json!({ "query": "{b}", "extensions": stored })), None);
        assert_eq!(words(&format!("extensions={stored}"), "", ""), None);
    }

    #[test]
    fn what_cannot_be_known_is_unreadable() {
        let deep = format!("{}{}", "{a".repeat(5000), "}".repeat(5000));
        for document in ["", "{a", "{...Missing}", "type T {a: Int} {a}", "{a} #\r mutation{b}", &deep] {
            assert_eq!(words("", JSON, json!({ "query": document })), None, "{document:.40}");
        }
        for (query, media_type, body) in [
            ("", JSON, r#"{"query":"{a}","query":"mutation{b}"}"#),
            ("", JSON, r#"{"query":"{a}","Query":"mutation{b}"}"#),
            ("", JSON, r#"{"query":"{a}","documentId":"7"}"#),
            ("", FORM, r#"{"query":"{a}","variables":"&query=mutation{b}&"}"#),
            ("", FORM, r#"{"query":"mutation{b}"} &query={a}"#),
            ("doc_id=7", JSON, r#"{"query":"{a}"}"#),
            ("x=1;query=mutation{b}", JSON, r#"{"query":"{a}"}"#),
            ("query={a}", "multipart/form-data", "--x"),
        ] {
            assert_eq!(words(query, media_type, body), None, "{query} {body}");
        }
    }
}
