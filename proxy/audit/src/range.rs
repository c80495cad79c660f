//! Ranges of sequence numbers, and the gaps that lost events leave.

use serde::{Deserialize, Serialize};

use crate::Hash;

/// How many sequence numbers are skipped after a lost journal. It is more than a journal can hold, so no
/// number is ever given to two events.
pub(crate) const SKIPPED_SEQS: u64 = 1_000_000;

/// A range of sequence numbers that includes both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub first_seq: u64,
    pub last_seq: u64,
}

impl Range {
    pub fn contains(&self, seq: u64) -> bool {
        (self.first_seq..=self.last_seq).contains(&seq)
    }

    /// Whether a gap with this range stands for a lost journal, which may have held any number of events or none.
    pub fn is_lost_journal(&self) -> bool {
        self.last_seq.checked_sub(self.first_seq) == Some(SKIPPED_SEQS - 1)
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.first_seq, self.last_seq)
    }
}

/// Events that are gone from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    #[serde(flatten)]
    pub range: Range,
    /// The hash of the last record before the gap, which ties what remains to the signed chain.
    pub hash_before: Hash,
}
