//! Builds the interpretations of an HTTP request from the ways in which each of its parts may be understood.

use postern_policy::{Action, Content};
use postern_types::{Operation, Scheme};

/// What all interpretations of one request are made from.
pub struct HttpFacts<'a> {
    pub scheme: Scheme,
    pub methods: &'a [String],
    pub paths: &'a [&'a str],
    pub read_only: bool,
    pub foreign_credential: bool,
    pub operations: &'a [Operation],
}

impl HttpFacts<'_> {
    /// Combines each content with each path, method and operation. Where no endpoint is declared, the request is also
    /// interpreted as having no such content.
    pub fn interpretations(&self, contents: Vec<Content>, is_undeclared: bool) -> Vec<Action> {
        let Self { scheme, methods, paths, read_only, foreign_credential, operations } = *self;
        let without_content = (is_undeclared || contents.is_empty()).then_some(None);
        let mut interpretations = Vec::new();
        for content in contents.into_iter().map(Some).chain(without_content) {
            for path in paths {
                for method in methods {
                    interpretations.extend(operations.iter().map(|operation| Action::Http {
                        scheme,
                        method: method.clone(),
                        path: (*path).to_owned(),
                        read_only,
                        foreign_credential,
                        content: content.clone(),
                        operation: operation.clone(),
                    }));
                }
            }
        }
        interpretations
    }
}
