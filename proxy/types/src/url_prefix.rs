//! A URL that stands for itself and for all that is below it.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Origin, RequestPath, origin_and_path};

/// An origin and a path, without a query.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct UrlPrefix {
    pub origin: Origin,
    pub path: RequestPath,
}

impl UrlPrefix {
    /// Whether a request to this origin and path is at or below the prefix.
    pub fn covers(&self, origin: &Origin, path: &RequestPath) -> bool {
        self.origin == *origin && path.is_under(&self.path)
    }
}

impl FromStr for UrlPrefix {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let (origin, path) =
            origin_and_path(url).map_err(|reason| format!("the URL cannot be used: {reason}"))?;
        Ok(Self { origin, path })
    }
}

impl fmt::Display for UrlPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}
