//! Compiles the regular expressions that are part of the source code.

use regex::Regex;

#[expect(clippy::expect_used, reason = "the patterns are constant, and the tests compile them")]
pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
