//! How much a session approval lets through, and how a person names one in advance.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const READ_SUFFIX: &str = ":read";

/// Which calls a session approval covers. A later variant includes an earlier one.
///
/// The serialized form is part of the log's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantAccess {
    Read,
    ReadWrite,
}

impl fmt::Display for GrantAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "reads",
            Self::ReadWrite => "reads and writes",
        })
    }
}

/// A grant as `--allow` spells it: `NAME` for reads and writes, or `NAME:read` for reads only.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamedGrant {
    /// A credential's label, a host, or the address and port of a local service. Only the gateway can tell which.
    pub name: String,
    pub access: GrantAccess,
}

impl NamedGrant {
    /// Describes the grant for a person, as in "github (reads)".
    pub fn describe(&self) -> String {
        format!("{} ({})", self.name, self.access)
    }
}

impl FromStr for NamedGrant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, access) = match text.strip_suffix(READ_SUFFIX) {
            Some(name) => (name, GrantAccess::Read),
            None => (text, GrantAccess::ReadWrite),
        };
        if name.is_empty() {
            return Err("name a credential or a host, as in `github` or `github:read`");
        }
        Ok(Self { name: name.to_owned(), access })
    }
}

impl fmt::Display for NamedGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.access == GrantAccess::Read { READ_SUFFIX } else { "" };
        write!(f, "{}{suffix}", self.name)
    }
}
