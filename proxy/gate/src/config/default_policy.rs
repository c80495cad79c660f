//! Finds out whether a home still has a default policy that an earlier version wrote.

use std::path::PathBuf;

use postern_policy::{SHIPPED, is_earlier_shipped};

use super::files::{DEFAULT_POLICY, read, unified_diff};
use super::home::Home;

/// A `default.cedar` that an earlier version shipped, and that nobody has edited.
pub struct EarlierDefault {
    /// Where the file is, with any symbolic link resolved so that replacing it keeps the link.
    pub path: PathBuf,
    text: String,
}

impl EarlierDefault {
    /// Looks at the file on disk. One that is current, edited, missing or unreadable yields `None`.
    pub fn find(home: &Home) -> Option<Self> {
        let path = home.config.join(DEFAULT_POLICY).canonicalize().ok()?;
        let text = read(&path).ok().filter(|text| is_earlier_shipped(text))?;
        Some(Self { path, text })
    }

    /// Returns how the current default differs from this one.
    pub fn difference(&self) -> String {
        unified_diff(DEFAULT_POLICY, [("yours", &self.text), ("new", SHIPPED)])
    }
}
