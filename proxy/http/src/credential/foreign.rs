//! Recognises a token that the agent holds itself, by the places in which clients usually send one.

use std::sync::Arc;

use postern_vault::Credential;
use postern_vault::minted::SessionSecrets;

use super::location::Location;
use super::value::decode_basic;
use crate::request::{RequestHead, parameter_value, query_parameters};

/// A header carries a token if its name ends in one of these.
const HEADER_SUFFIXES: [&str; 12] = [
    "access-key",
    "access-token",
    "api-key",
    "api-token",
    "apikey",
    "auth-key",
    "auth-token",
    "authorization",
    "job-token",
    "private-token",
    "subscription-key",
    "vault-token",
];
const QUERY_PARAMETERS: [&str; 5] = ["access_token", "api-key", "api_key", "apikey", "private_token"];

/// Returns whether the request has a token anywhere but at `injected`, where a stored secret will go.
pub(super) fn has_token(
    credentials: &[Arc<Credential>],
    session: &SessionSecrets,
    head: &RequestHead,
    injected: &[&Location],
) -> bool {
    let in_header = head.headers.iter().any(|(name, value)| {
        HEADER_SUFFIXES.iter().any(|suffix| name.as_str().ends_with(suffix))
            && !injected.iter().any(|location| matches!(location, Location::Header(taken) if taken == name))
            && is_token(credentials, session, &String::from_utf8_lossy(value.as_bytes()))
    });
    in_header
        || query_parameters(head.query.as_deref()).any(|(name, raw)| {
            QUERY_PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(&name))
                && !injected
                    .iter()
                    .any(|location| matches!(location, Location::Query(taken) if *taken == name))
                && is_token(credentials, session, &parameter_value(raw))
        })
}

/// An empty value is not a token, and neither is the placeholder of a stored or minted secret, which grants nothing.
fn is_token(credentials: &[Arc<Credential>], session: &SessionSecrets, value: &str) -> bool {
    let pair = decode_basic(value);
    let secret = match pair.as_ref().and_then(|pair| pair.split_once(':')) {
        Some((user, "" | "x-oauth-basic")) => user,
        Some((_, password)) => password,
        None => value.trim(),
    };
    let mut placeholders = credentials.iter().filter_map(|credential| credential.placeholder());
    !secret.is_empty()
        && !secret.eq_ignore_ascii_case("bearer")
        && !placeholders.any(|placeholder| secret.contains(placeholder.as_str()))
        && session.find(secret).is_none()
}
