//! Choosing the credential for a request, and putting its secret into the one place where it belongs.

mod aws;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use aws::signed_with;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use postern_gate::refusal::RefusalReason;
use postern_vault::{Credential, Place, Site, UnsealedSecret};
use zeroize::Zeroizing;

use crate::body::Upload;
use crate::request::{Head, fields, value_of};

const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
enum Location {
    Header(HeaderName),
    Query(String),
}

/// How the value is written around the secret.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Wording {
    before: String,
    after: &'static str,
    /// The whole is encoded as Basic authentication.
    is_basic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Found {
    Empty,
    Placeholder,
    /// Some other value.
    Foreign,
}

/// A credential whose binding covers the request, and what is in its place there.
pub(crate) struct Injection {
    pub credential: Arc<Credential>,
    location: Location,
    wording: Wording,
    /// Set if the request is to be signed anew, in place of being given the secret.
    signing: Option<aws::Signing>,
    found: Found,
    prefix_length: usize,
}

pub(crate) struct Choice {
    pub injection: Option<Injection>,
    pub foreign_credential: bool,
}

fn basic_parts(value: &str) -> Option<(String, String)> {
    let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    decoded.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// What `value` is, and how to write the secret in its stead.
fn examine(place: &Place, placeholder: &str, value: &str) -> (Found, Wording) {
    let plain = |before: &str| Wording { before: before.to_owned(), after: "", is_basic: false };
    let basic = |before: String, after| Wording { before, after, is_basic: true };
    let usual = match place {
        Place::Bearer => plain("Bearer "),
        Place::Basic { user } => basic(format!("{user}:"), ""),
        Place::Header { .. } | Place::Query { .. } | Place::Aws => plain(""),
    };
    let (scheme, token) =
        value.split_once(' ').map_or(("", value), |(scheme, token)| (scheme, token.trim_start()));
    let is_scheme = (1..=32).contains(&scheme.len())
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    // The client's own wording is kept where it has one: gh says `token`, and git uses Basic.
    let own = match basic_parts(value) {
        Some((user, password)) if password == placeholder => Some(basic(format!("{user}:"), "")),
        Some((user, password)) if user == placeholder && password.is_empty() => {
            Some(basic(String::new(), ":"))
        }
        Some((user, password)) if user == placeholder && password == "x-oauth-basic" => {
            Some(basic(String::new(), ":x-oauth-basic"))
        }
        Some((user, password)) if password.is_empty() && usual == basic(format!("{user}:"), "") => {
            return (Found::Empty, usual);
        }
        // A server's link or redirect repeats the secret, and the client follows it masked.
        _ if value == placeholder || value.len() >= 4 && value.bytes().all(|byte| byte == b'*') => {
            Some(plain(""))
        }
        _ if token == placeholder && is_scheme => Some(plain(&format!("{scheme} "))),
        _ => None,
    };
    match (own, place) {
        (Some(_), Place::Basic { .. }) => (Found::Placeholder, usual),
        (Some(own), _) => (Found::Placeholder, own),
        // What `Bearer $TOKEN` comes to when the variable is not set.
        (None, _) if value.is_empty() || value.eq_ignore_ascii_case(usual.before.trim_end()) => {
            (Found::Empty, usual)
        }
        (None, _) => (Found::Foreign, usual),
    }
}

/// None for a request to AWS that is not signed at all, and so is meant to be anonymous.
fn candidate(
    credential: &Arc<Credential>,
    site: &Site,
    head: &Head,
) -> Result<Option<Injection>, RefusalReason> {
    let location = match &site.place {
        Place::Bearer | Place::Basic { .. } | Place::Aws => Location::Header(AUTHORIZATION),
        Place::Header { name } => Location::Header(
            name.parse().map_err(|_| RefusalReason::Ambiguous("a header's name is not valid".into()))?,
        ),
        Place::Query { name } => Location::Query(name.clone()),
    };
    let values: Vec<String> = match &location {
        Location::Header(name) => head
            .headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into())
            .collect(),
        Location::Query(wanted) => fields(head.query.as_deref())
            .filter(|(name, _)| name == wanted)
            .map(|(_, field)| value_of(field))
            .collect(),
    };
    if values.len() > 1 {
        return Err(RefusalReason::Ambiguous(format!(
            "the place of the credential {} is filled more than once",
            credential.label
        )));
    }
    let placeholder = credential.placeholder().map_or("", |placeholder| placeholder.as_str());
    let (mut found, wording) =
        examine(&site.place, placeholder, values.first().map_or("", |value| value.trim()));
    let prefix_length = site.prefix.as_str().trim_end_matches('/').len();
    let mut signing = None;
    if site.place == Place::Aws {
        signing = signed_with(placeholder, head).transpose()?;
        found = match (&signing, values.is_empty()) {
            (Some(_), _) => Found::Placeholder,
            (None, false) => Found::Foreign,
            (None, true) => return Ok(None),
        };
    }
    Ok(Some(Injection { credential: credential.clone(), location, wording, signing, found, prefix_length }))
}

/// The placeholder chooses, then the longest prefix. A tie is refused.
pub(crate) fn choose(credentials: &[Arc<Credential>], head: &Head) -> Result<Choice, RefusalReason> {
    let sites = credentials
        .iter()
        .flat_map(|credential| credential.sites().iter().map(move |site| (credential, site)));
    let sites = sites.filter(|(_, site)| site.covers(&head.origin, &head.path));
    let mut candidates = sites
        .filter_map(|(credential, site)| candidate(credential, site, head).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    // A disabled credential is still chosen, to be refused, but it does not tie with its replacement.
    let rank = |one: &Injection| {
        (
            one.found == Found::Placeholder,
            one.prefix_length,
            one.found == Found::Foreign,
            one.credential.disabled.is_none(),
        )
    };
    // Among one credential's own sites, the first that was given wins.
    candidates.reverse();
    candidates.sort_by_key(rank);
    let Some(best) = candidates.pop_if(|best| best.found != Found::Foreign) else {
        return Ok(Choice { injection: None, foreign_credential: !candidates.is_empty() });
    };
    if let Some(rival) = candidates
        .iter()
        .find(|rival| rank(rival) == rank(&best) && rival.credential.id != best.credential.id)
    {
        let (one, other) = (&best.credential.label, &rival.credential.label);
        return Err(RefusalReason::Ambiguous(format!(
            "the credentials {one} and {other} both fit; send the placeholder of just one"
        )));
    }
    let foreign_credential =
        candidates.iter().any(|other| other.found == Found::Foreign && other.location != best.location);
    Ok(Choice { injection: Some(best), foreign_credential })
}

impl Injection {
    pub async fn apply(
        &self,
        head: &mut Head,
        body: &mut Upload,
        secret: &UnsealedSecret,
    ) -> Result<(), RefusalReason> {
        if let Some(signing) = &self.signing {
            return signing.apply(head, body, secret.expose()).await;
        }
        self.put(head, secret)
            .map_err(|_| RefusalReason::Limit("with its credential, the request would not be valid HTTP"))
    }

    fn put(&self, head: &mut Head, secret: &UnsealedSecret) -> Result<(), http::Error> {
        let Wording { before, after, is_basic } = &self.wording;
        let mut value = Zeroizing::new([before, secret.expose(), after].concat());
        if *is_basic {
            *value = format!("Basic {}", BASE64_STANDARD.encode(&*value));
        }
        match &self.location {
            Location::Header(name) => {
                let mut value = HeaderValue::from_bytes(value.as_bytes())?;
                // Keeps it out of HTTP/2's compression tables, whose effect on size an agent could watch.
                value.set_sensitive(true);
                head.headers.insert(name, value);
            }
            Location::Query(wanted) => {
                let mut ours = Some(format!("{wanted}={}", utf8_percent_encode(&value, ALL_BUT_UNRESERVED)));
                let query = head.query.as_deref().filter(|query| !query.is_empty());
                let mut all: Vec<_> = fields(query)
                    .map(|(name, field)| ours.take_if(|_| name == *wanted).unwrap_or(field.into()))
                    .collect();
                all.extend(ours);
                head.query = Some(all.join("&"));
            }
        }
        // This response is the likeliest to repeat the secret, and a compressed one might have to be cut for it.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(())
    }
}
