//! A credential, apart from its secret: what it is called, where it may go and how it is carried.

use std::fmt;
use std::str::FromStr;

use postern_types::{CredentialFacts, CredentialId, Host, Origin, RequestPath, Scheme, random};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Error, Source, SshAccess};

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $rule:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(text) { Ok(Self(text.to_owned())) } else { Err($rule) }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

fn is_word(text: &str, punctuation: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

checked_text!(
    /// What people and policies call a credential.
    Label,
    "a label has up to 128 letters, digits, `-`, `_` and `.`, and starts with a letter or digit",
    |text| is_word(text, "-_.") && text.starts_with(|c: char| c.is_ascii_alphanumeric())
);

checked_text!(
    /// The environment variable that carries a placeholder to the agent.
    Variable,
    "a variable's name has letters, digits and `_`, and does not start with a digit",
    |text| is_word(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit())
);

checked_text!(
    /// What the agent holds in a secret's stead. It chooses among credentials and grants nothing.
    Placeholder,
    "a placeholder has letters, digits, `-` and `_`",
    |text| is_word(text, "-_")
);

impl Placeholder {
    pub fn random() -> Self {
        Self(format!("postern_placeholder_{}", hex::encode(random::<10>())))
    }

    /// One that looks like a service's own tokens, and still says what it is.
    pub(crate) fn shaped(prefix: &str, length: usize) -> Self {
        const ALPHABET: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
        let letters = random::<128>()
            .into_iter()
            .filter_map(|byte| ALPHABET.get(usize::from(byte % 32)).copied().map(char::from));
        Self(prefix.chars().chain("POSTERN".chars().chain(letters).take(length)).collect())
    }
}

/// The one place in a request where a secret goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "place", rename_all = "snake_case")]
pub enum Place {
    Bearer,
    Header {
        name: String,
    },
    Basic {
        user: String,
    },
    Query {
        name: String,
    },
    /// No secret is sent: the request is signed anew, with AWS Signature Version 4.
    Aws,
}

impl Place {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bearer => "bearer",
            Self::Header { .. } => "header",
            Self::Basic { .. } => "basic",
            Self::Query { .. } => "query",
            Self::Aws => "aws",
        }
    }

    fn check(&self) -> Result<(), String> {
        /// These route or frame a request, or end at the proxy.
        const RESERVED: [&str; 11] = [
            "accept-encoding",
            "connection",
            "content-length",
            "expect",
            "host",
            "keep-alive",
            "proxy-authorization",
            "te",
            "trailer",
            "transfer-encoding",
            "upgrade",
        ];
        match self {
            Self::Header { name } if !is_word(name, "-_.") => {
                Err("give only the header's name, such as X-Api-Key".into())
            }
            Self::Header { name } if RESERVED.contains(&name.to_ascii_lowercase().as_str()) => {
                Err(format!("the header {name} steers the request itself and cannot carry a secret"))
            }
            Self::Query { name } if !is_word(name, "-_.") => {
                Err("give only the query field's name, such as api_key".into())
            }
            Self::Basic { user } if user.contains(|c: char| c == ':' || c.is_control()) => {
                Err("give only the user's name, without a colon; the password is read as the secret".into())
            }
            _ => Ok(()),
        }
    }
}

/// URLs that a secret may be sent to, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub origin: Origin,
    /// It covers the hosts below the origin's, and not that host itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub subdomains: bool,
    pub prefix: RequestPath,
    #[serde(flatten)]
    pub place: Place,
}

impl Site {
    pub fn new(url: &str, place: Place) -> Result<Self, Error> {
        let (url, subdomains) = match url.trim().split_once("://*.") {
            Some((scheme, rest)) => (format!("{scheme}://{rest}"), true),
            None => (url.trim().to_owned(), false),
        };
        let (origin, prefix) = postern_types::origin_and_path(&url)
            .map_err(|why| Error::Invalid(format!("the URL cannot be used: {why}")))?;
        let site = Self { origin, subdomains, prefix, place };
        site.check().map(|()| site)
    }

    fn check(&self) -> Result<(), Error> {
        if self.origin.scheme != Scheme::Https {
            return Err(Error::Invalid(
                "a secret is sent only over verified TLS, so the URL must start with https://".into(),
            ));
        }
        if self.subdomains && self.place != Place::Aws {
            return Err(Error::Invalid("a secret is sent only to hosts that are named; give each with a --url of its own, without a wildcard".into()));
        }
        self.place.check().map_err(Error::Invalid)
    }

    pub(crate) fn covers_host(&self, host: &Host) -> bool {
        match self.subdomains {
            true => host.domains().skip(1).any(|domain| self.origin.host.domains().next() == Some(domain)),
            false => self.origin.host == *host,
        }
    }

    pub fn covers(&self, origin: &Origin, path: &RequestPath) -> bool {
        (self.origin.scheme, self.origin.port) == (origin.scheme, origin.port)
            && self.covers_host(&origin.host)
            && path.is_under(&self.prefix)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wildcard = if self.subdomains { "*." } else { "" };
        write!(f, "{}://{wildcard}{}{}", self.origin.scheme, self.origin.authority(), self.prefix)
    }
}

/// What a credential gives access to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "channel", rename_all = "snake_case")]
pub enum Access {
    Http {
        sites: Vec<Site>,
        placeholder: Placeholder,
        variables: Vec<Variable>,
        #[serde(default)]
        source: Source,
    },
    Ssh(SshAccess),
    /// The password for an upstream proxy. It belongs to the gateway, and no call can name it.
    Proxy {
        proxy: Origin,
        user: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credential {
    #[serde(rename = "credential_id")]
    pub id: CredentialId,
    pub label: Label,
    #[serde(flatten)]
    pub access: Access,
    /// Every use needs a call approval, whatever the policies say.
    pub per_call: bool,
    /// A call whose outcome is unknown may be repeated without asking.
    pub safe_to_repeat: bool,
    /// The generation of the vault in which it was disabled.
    pub disabled: Option<u64>,
}

impl Credential {
    pub fn new(label: Label, access: Access) -> Self {
        Self {
            id: CredentialId::random(),
            label,
            access,
            per_call: false,
            safe_to_repeat: false,
            disabled: None,
        }
    }

    /// One for these URLs, with a placeholder of its own.
    pub fn for_urls(label: Label, urls: &[String], place: &Place) -> Result<Self, Error> {
        let sites = urls.iter().map(|url| Site::new(url, place.clone())).collect::<Result<Vec<_>, _>>()?;
        if sites.is_empty() {
            return Err(Error::Invalid("say where the secret may be sent, with a URL".into()));
        }
        let aws = crate::presets::named("aws").filter(|_| *place == Place::Aws);
        let (placeholder, variables) = aws.map_or_else(
            || (Placeholder::random(), Vec::new()),
            |aws| (aws.placeholder(), aws.variables.clone()),
        );
        Ok(Self::new(label, Access::Http { sites, placeholder, variables, source: Source::Vault }))
    }

    /// Gives the placeholder to agents in these variables instead, if there are any.
    pub fn use_variables(&mut self, wanted: &[Variable]) {
        if let (Access::Http { variables, .. }, [_, ..]) = (&mut self.access, wanted) {
            *variables = wanted.to_vec();
        }
    }

    /// By its label or its id.
    pub fn is_named(&self, name: &str) -> bool {
        self.label.as_str() == name || name.parse().is_ok_and(|id| self.id == id)
    }

    pub fn sites(&self) -> &[Site] {
        match &self.access {
            Access::Http { sites, .. } => sites,
            _ => &[],
        }
    }

    pub fn ssh(&self) -> Option<&SshAccess> {
        match &self.access {
            Access::Ssh(access) => Some(access),
            _ => None,
        }
    }

    pub fn source(&self) -> &Source {
        match &self.access {
            Access::Http { source, .. } => source,
            _ => &Source::Vault,
        }
    }

    /// Whether its requests are signed, and carry no secret.
    pub fn signs(&self) -> bool {
        self.sites().iter().any(|site| site.place == Place::Aws)
    }

    pub fn placeholder(&self) -> Option<&Placeholder> {
        match &self.access {
            Access::Http { placeholder, .. } => Some(placeholder),
            _ => None,
        }
    }

    /// Each variable with the value that the agent gets.
    pub fn variables(&self) -> Vec<(Variable, Placeholder)> {
        match &self.access {
            Access::Http { variables, placeholder, .. } => {
                variables.iter().map(|variable| (variable.clone(), placeholder.clone())).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Returns what policy and the log are told about this credential.
    pub fn facts(&self) -> CredentialFacts {
        CredentialFacts { label: self.label.to_string(), kind: self.kind().into(), per_call: self.per_call }
    }

    pub fn kind(&self) -> &'static str {
        match &self.access {
            Access::Http { source: Source::Oauth(_), .. } => "oauth",
            Access::Http { source: Source::GithubApp { .. }, .. } => "github_app",
            Access::Http { sites, .. } => sites.first().map_or("http", |site| site.place.kind()),
            Access::Ssh(_) => "ssh",
            Access::Proxy { .. } => "proxy",
        }
    }

    /// Where it may be sent, in words.
    pub fn binding(&self) -> String {
        match &self.access {
            Access::Http { sites, .. } => {
                let mut urls: Vec<_> = sites.iter().map(Site::to_string).collect();
                urls.dedup();
                urls.join(" ")
            }
            Access::Ssh(access) => access.to_string(),
            Access::Proxy { proxy, .. } => proxy.to_string(),
        }
    }

    pub fn is_bound_to(&self, host: &Host) -> bool {
        self.sites().iter().any(|site| !site.subdomains && site.origin.host == *host)
            || self.ssh().is_some_and(|access| access.host == *host)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Access::Proxy { user, .. } = &self.access {
            Place::Basic { user: user.clone() }.check().map_err(Error::Invalid)?;
        }
        if self.signs() && (self.kind() != "aws" || self.sites().iter().any(|site| site.place != Place::Aws))
        {
            return Err(Error::Invalid(
                "an AWS key only signs, and comes from the vault or a command".into(),
            ));
        }
        self.sites().iter().try_for_each(Site::check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_covers_its_scheme_host_port_and_prefix_only() {
        let site = Site::new("https://API.test/v1", Place::Bearer).unwrap();
        let covers = |origin: &str, path: &str| site.covers(&origin.parse().unwrap(), &path.parse().unwrap());
        assert!(covers("https://api.test:443", "/v1/users"));
        assert!(!covers("http://api.test:443", "/v1/users"));
        assert!(!covers("https://api.test:8443", "/v1/users"));
        assert!(!covers("https://x.api.test", "/v1/users"));
        assert!(!covers("https://api.test", "/v10"));
    }

    #[test]
    fn unusable_bindings_are_refused_without_repeating_them() {
        for url in [
            "http://a.test",
            "a.test",
            "https://me:hunter2@a.test",
            "https://a.test/?key=hunter2",
            "https://*.test",
        ] {
            assert!(!Site::new(url, Place::Bearer).unwrap_err().to_string().contains("hunter2"), "{url}");
        }
        for name in ["Host", "X-Key: abc", ""] {
            assert!(Site::new("https://a.test", Place::Header { name: name.into() }).is_err(), "{name}");
        }
    }
}
