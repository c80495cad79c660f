//! Builds the interpretations of an HTTP request from the ways in which each of its parts may be understood.

use postern_policy::{Action, Content};
use postern_types::Scheme;

/// What all interpretations of one request are made from.
pub struct HttpFacts<'a> {
    pub scheme: Scheme,
    pub methods: &'a [String],
    pub paths: &'a [&'a str],
    pub read_only: bool,
    pub foreign_credential: bool,
}

impl HttpFacts<'_> {
    /// Combines each content with each path and method. Where no endpoint is declared, the request is also
    /// interpreted as having no such content.
    pub fn interpretations(&self, contents: Vec<Content>, is_undeclared: bool) -> Vec<Action> {
        let Self { scheme, methods, paths, read_only, foreign_credential } = *self;
        let without_content = (is_undeclared || contents.is_empty()).then_some(None);
        let mut interpretations = Vec::new();
        for content in contents.into_iter().map(Some).chain(without_content) {
            for path in paths {
                interpretations.extend(methods.iter().map(|method| Action::Http {
                    scheme,
                    method: method.clone(),
                    path: (*path).to_owned(),
                    read_only,
                    foreign_credential,
                    content: content.clone(),
                }));
            }
        }
        interpretations
    }
}
