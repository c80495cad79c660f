//! GraphQL over HTTP: the type and the top-level fields of each operation that a server might run.
//!
//! Servers differ in where they look for a document and in which of its operations they pick, so every
//! operation in every place counts, whatever `operationName` says.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{Definition, FragmentName, OperationDefinition, Selection, SelectionSet};
use postern_types::{Graphql, GraphqlOperation, sha256_hex};

use crate::json::{Object, fold_name};
use crate::limits::{MAX_BATCH, MAX_NAME_BYTES};

const MAX_TOKENS: usize = 50_000;
const MAX_DEPTH: usize = 100;
const MAX_FIELDS: usize = 500;

/// With these parameters, a request names a document that the server has stored.
const PERSISTED_QUERY_PARAMETERS: [&str; 7] =
    ["id", "docid", "documentid", "hash", "operationid", "queryid", "operations"];

/// Returns the operations of a request, with writes first, or `None` if any of them cannot be known.
///
/// `media_type` is in lower case and without parameters.
pub fn operations(query: &str, media_type: &str, body: &[u8]) -> Option<Vec<Graphql>> {
    let mut documents = documents_in_form(query.as_bytes())?;
    match media_type {
        _ if body.is_empty() => {}
        "application/graphql" => documents.push(str::from_utf8(body).ok()?.to_owned()),
        "application/json" => documents.extend(documents_in_json(&Object::parse_batch(body)?)?),
        // curl labels JSON like this unless told otherwise. A server may read the body as JSON or as a form.
        "" | "text/plain" | "application/x-www-form-urlencoded" => match Object::parse_batch(body) {
            Some(batch) if !has_meaning_as_form(body) => documents.extend(documents_in_json(&batch)?),
            None if !body.contains(&b'"') => {
                documents.extend(documents_in_form(body).filter(|found| !found.is_empty())?)
            }
            _ => return None,
        },
        _ => return None,
    }
    let mut all = Vec::new();
    for document in documents {
        all.extend(parse_document(&document)?);
        if all.len() > MAX_BATCH
            || all.iter().map(|operation| operation.fields.len()).sum::<usize>() > MAX_FIELDS
        {
            return None;
        }
    }
    all.sort();
    all.dedup();
    Some(all)
}

/// Whether a JSON body would have a GraphQL parameter if a server read it as a form.
fn has_meaning_as_form(body: &[u8]) -> bool {
    body.split(|byte| *byte == b';')
        .any(|part| documents_in_form(part).is_none_or(|documents| !documents.is_empty()))
}

/// Returns the documents in a URL-encoded form, or `None` if the form might lead a server to any other.
fn documents_in_form(form: &[u8]) -> Option<Vec<String>> {
    let mut documents = Vec::new();
    let mut extensions = Vec::new();
    for (name, value) in form_urlencoded::parse(form) {
        match fold_name(name.split('[').next().unwrap_or_default()).as_str() {
            "query" if name == "query" => documents.push(value.into_owned()),
            "extensions" => extensions.push(value),
            // Rails takes a batch from `_json`.
            other if PERSISTED_QUERY_PARAMETERS.contains(&other) || other == "query" || other == "json" => {
                return None;
            }
            _ => {}
        }
    }
    let are_harmless = extensions.iter().all(|text| {
        serde_json::from_str(text)
            .is_ok_and(|object| names_no_other_document(&object, documents.first()) == Some(true))
    });
    // Some servers also end a field at `;`.
    (are_harmless && !form.contains(&b';')).then_some(documents)
}

/// Returns the document of each request, or `None` if a request might lead a server to any other.
fn documents_in_json(batch: &[Object<'_>]) -> Option<Vec<String>> {
    let document = |request: &Object<'_>| {
        let document = request.get::<String>("query")??;
        if !request.names().all(|name| ["query", "variables", "operationName", "extensions"].contains(&name))
        {
            return None;
        }
        if let Some(extensions) = request.get("extensions")?
            && !names_no_other_document(&extensions, Some(&document))?
        {
            return None;
        }
        Some(document)
    };
    batch.iter().map(document).collect()
}

/// Whether `extensions` name no document other than `document`. Returns `None` if they cannot be read.
fn names_no_other_document(extensions: &Object<'_>, document: Option<&String>) -> Option<bool> {
    let hash_matches = match extensions.get::<Object>("persistedQuery")? {
        Some(stored) => stored.get::<String>("sha256Hash")?? == sha256_hex(document?),
        None => true,
    };
    Some(hash_matches && extensions.names().all(|name| name == "persistedQuery" || name == "clientLibrary"))
}

type Fragments = HashMap<String, Vec<SelectionSet>>;

fn parse_document(document: &str) -> Option<Vec<Graphql>> {
    // Lexers disagree on whether these end a comment, and so on what is code.
    let unusual_line_ends = ['\r', '\0', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];
    if document.contains('#') && document.replace("\r\n", "\n").contains(unusual_line_ends) {
        return None;
    }
    let tree = Parser::new(document).token_limit(MAX_TOKENS).recursion_limit(MAX_DEPTH).parse();
    if tree.errors().next().is_some() {
        return None;
    }
    let mut operations = Vec::new();
    let mut fragments = Fragments::new();
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => operations.push(operation),
            Definition::FragmentDefinition(fragment) => {
                fragments
                    .entry(fragment_name(fragment.fragment_name())?)
                    .or_default()
                    .push(fragment.selection_set()?);
            }
            _ => return None,
        }
    }
    if !(1..=MAX_BATCH).contains(&operations.len()) {
        return None;
    }
    operations.iter().map(|operation| read_operation(operation, &fragments)).collect()
}

fn fragment_name(fragment: Option<FragmentName>) -> Option<String> {
    Some(fragment?.name()?.ident_token()?.text().to_owned())
}

/// Collects the top-level fields of an operation, following its fragments.
fn read_operation(definition: &OperationDefinition, fragments: &Fragments) -> Option<Graphql> {
    let operation = match definition.operation_type() {
        None => GraphqlOperation::Query,
        Some(kind) if kind.query_token().is_some() => GraphqlOperation::Query,
        Some(kind) if kind.subscription_token().is_some() => GraphqlOperation::Subscription,
        Some(_) => GraphqlOperation::Mutation,
    };
    let mut fields = BTreeSet::new();
    let mut visited_fragments = HashSet::new();
    let mut sets = vec![definition.selection_set()?];
    while let Some(set) = sets.pop() {
        for selection in set.selections() {
            match selection {
                Selection::Field(field) => {
                    let name = field.name()?.ident_token()?.text().to_owned();
                    if name.len() > MAX_NAME_BYTES {
                        return None;
                    }
                    fields.insert(name);
                }
                Selection::InlineFragment(fragment) => sets.push(fragment.selection_set()?),
                Selection::FragmentSpread(fragment) => {
                    let name = fragment_name(fragment.fragment_name())?;
                    let named = fragments.get(&name)?;
                    if visited_fragments.insert(name) {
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

    fn summarize(query: &str, media_type: &str, body: impl ToString) -> Option<String> {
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
                summarize("", JSON, json!({ "query": document, "operationName": "A" })).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn every_place_that_can_hold_a_document_counts() {
        let both = Some("mutation b; query a".into());
        assert_eq!(summarize("", JSON, json!([{ "query": "{a}" }, { "query": "mutation{b}" }])), both);
        assert_eq!(summarize("query=mutation%7Bb%7D&page=1", FORM, json!({ "query": "{a}" })), both);
        assert_eq!(summarize("query={a}", "application/graphql", "mutation{b}"), both);
        assert_eq!(summarize("", FORM, "query={a}&%71uery=mutation+{b}"), both);
        let stored = json!({ "persistedQuery": { "version": 1, "sha256Hash": sha256_hex(b"{a}") } });
        assert_eq!(summarize("", JSON, json!({ "query": "{a}", "extensions": stored })).unwrap(), "query a");
        assert_eq!(summarize("", JSON, json!({ "query": "{b}", "extensions": stored })), None);
        assert_eq!(summarize(&format!("extensions={stored}"), "", ""), None);
    }

    #[test]
    fn what_cannot_be_known_is_unreadable() {
        let deep = format!("{}{}", "{a".repeat(5000), "}".repeat(5000));
        for document in ["", "{a", "{...Missing}", "type T {a: Int} {a}", "{a} #\r mutation{b}", &deep] {
            assert_eq!(summarize("", JSON, json!({ "query": document })), None, "{document:.40}");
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
            assert_eq!(summarize(query, media_type, body), None, "{query} {body}");
        }
    }
}
