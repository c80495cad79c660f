//! A substring search that rules out events before they are parsed.

use aho_corasick::AhoCorasick;
use memchr::memmem::Finder;

/// With up to this many patterns, one pass for each is quicker than one pass for all.
const MAX_SEPARATE_PATTERNS: usize = 16;

pub(crate) enum Prefilter {
    Few(Vec<Finder<'static>>),
    Many(AhoCorasick),
}

impl Prefilter {
    pub fn new(patterns: &[String]) -> Option<Self> {
        if patterns.len() <= MAX_SEPARATE_PATTERNS {
            return Some(Self::Few(
                patterns.iter().map(|pattern| Finder::new(pattern).into_owned()).collect(),
            ));
        }
        // The library's own prefilter is off, because the bytes that it takes to be rare are in every event.
        AhoCorasick::builder().prefilter(false).build(patterns).ok().map(Self::Many)
    }

    /// Whether `bytes` contains any of the patterns.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Few(finders) => finders.iter().any(|finder| finder.find(bytes).is_some()),
            Self::Many(automaton) => automaton.is_match(bytes),
        }
    }
}
