//! Finding any of some texts in events that have not been parsed.

use aho_corasick::AhoCorasick;
use memchr::memmem::Finder;

/// Up to so many, a pass for each is quicker than one pass for all.
const FEW: usize = 16;

pub(crate) enum Texts {
    Few(Vec<Finder<'static>>),
    Many(AhoCorasick),
}

impl Texts {
    pub fn new(texts: &[String]) -> Option<Self> {
        if texts.len() <= FEW {
            return Some(Self::Few(texts.iter().map(|text| Finder::new(text).into_owned()).collect()));
        }
        // The bytes that a prefilter takes for rare are in every event.
        AhoCorasick::builder().prefilter(false).build(texts).ok().map(Self::Many)
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Few(finders) => finders.iter().any(|finder| finder.find(bytes).is_some()),
            Self::Many(automaton) => automaton.is_match(bytes),
        }
    }
}
