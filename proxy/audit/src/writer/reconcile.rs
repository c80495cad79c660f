//! Compares the log with what the vault last saw of it, and finds the events that cannot be attested.

use std::fmt;

use super::Writer;
use crate::verify::ChainBreaks;
use crate::{Checkpoint, Error, Hash, Loss, Range, Record, Unreadable, segment};

/// How the log and the vault disagree about the past.
#[derive(Clone, Debug, Default)]
pub struct Mismatch {
    pub(crate) losses: Vec<Loss>,
    rewritten: bool,
    /// The vault's generation and the log's, when the vault is behind.
    older_vault: Option<(u64, u64)>,
}

impl Mismatch {
    /// Returns whether the log is at fault, and not only the vault.
    pub fn affects_log(&self) -> bool {
        self.rewritten || !self.losses.is_empty()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost = self.losses.iter().map(|loss| {
            let range = loss.range;
            if range.is_lost_journal() {
                format!("after event {}, {}", range.first_seq.saturating_sub(1), Unreadable::JournalLost)
            } else {
                format!("events {range} are missing from the log, which was cut or replaced by an older copy")
            }
        });
        let rewritten = self.rewritten.then(|| "the log is not the one that the vault last saw".to_owned());
        let older = self.older_vault.map(|(vault, log)| {
            format!("the vault is an older copy: it is at generation {vault}, and the log has seen {log}")
        });
        f.write_str(&lost.chain(rewritten).chain(older).collect::<Vec<_>>().join("; "))
    }
}

impl Writer {
    fn first_seq_after(&self, seq: u64) -> Result<u64, Error> {
        let next_file = segment::list(&self.folder)?.into_iter().find(|segment_id| *segment_id > seq);
        Ok(next_file.unwrap_or(self.first_own_seq).max(seq + 1))
    }

    /// Compares the log with the vault's `anchor` and `generation`. Returns the generation that the log has
    /// signed for, and any mismatch, which includes the `breaks` that were found in the chain.
    pub fn compare(
        &self,
        anchor: Checkpoint,
        generation: u64,
        breaks: ChainBreaks,
    ) -> Result<(u64, Option<Mismatch>), Error> {
        let mut mismatch = Mismatch {
            rewritten: self.has_foreign_checkpoint || breaks.has_bad_link,
            losses: breaks.gaps,
            older_vault: None,
        };
        // The chain shows this gap only once a record follows it.
        if let Some(loss) = self.lost_journal.filter(|loss| !mismatch.losses.contains(loss)) {
            mismatch.losses.push(loss);
        }
        let mut logged_generation = 0;
        for checkpoint in [anchor, self.checkpoint] {
            let record = self.last_record_up_to(checkpoint.seq)?;
            let parts = record.as_ref().and_then(Record::parts);
            let hash = record.as_ref().map_or(Hash::default(), |record| record.hash);
            let last_seq = parts.as_ref().map_or(0, |parts| parts.last_seq);
            logged_generation = logged_generation.max(parts.map_or(0, |parts| parts.generation));
            if last_seq < checkpoint.seq {
                let range =
                    Range { first_seq: last_seq + 1, last_seq: self.first_seq_after(checkpoint.seq)? - 1 };
                mismatch.losses.retain(|loss| loss.range.first_seq != range.first_seq);
                mismatch.losses.push(Loss { range, hash_before: hash });
            } else if hash != checkpoint.hash || record.is_some_and(|record| !record.matches_hash()) {
                mismatch.rewritten = true;
            }
        }
        mismatch.older_vault = (logged_generation > generation).then_some((generation, logged_generation));
        let found = mismatch.affects_log() || mismatch.older_vault.is_some();
        Ok((logged_generation, found.then_some(mismatch)))
    }

    /// Returns the events that must be marked as unattested before signing starts. If the log was rewritten,
    /// that is every event that this gateway did not write.
    pub fn unattested_ranges(&self, accepted: Option<&Mismatch>) -> Result<Vec<Range>, Error> {
        let mut ranges = match accepted {
            Some(mismatch) if mismatch.rewritten => {
                vec![Range { first_seq: 1, last_seq: self.first_own_seq - 1 }]
            }
            Some(mismatch) => self.unsigned_ranges(&mismatch.losses)?,
            None => self.unsigned_ranges(&[])?,
        };
        ranges.retain(|range| range.first_seq <= range.last_seq);
        Ok(ranges)
    }

    /// Returns the unsigned events that were found at the start, and those just before each loss. Whatever
    /// signed the latter, or marked them as unattested, was lost too.
    fn unsigned_ranges(&self, losses: &[Loss]) -> Result<Vec<Range>, Error> {
        let mut ranges = Vec::new();
        let mut inherited_unsigned = self.inherited_unsigned;
        for loss in losses {
            // The lost numbers themselves stand for no record that could be marked.
            if let Some(range) = &mut inherited_unsigned
                && range.contains(loss.range.last_seq)
            {
                range.first_seq = loss.range.last_seq + 1;
            }
            let last_seq = loss.range.first_seq - 1;
            let signed =
                self.last_record_where(last_seq, |record| record.is_signed_by(self.public.identity))?;
            let first_seq = signed.as_ref().and_then(Record::parts).map_or(1, |parts| parts.last_seq + 1);
            ranges.push(Range { first_seq, last_seq });
        }
        // The unsigned events just before a lost journal are among the ranges already.
        if let Some(range) = inherited_unsigned
            && !ranges.contains(&range)
        {
            ranges.push(range);
        }
        Ok(ranges)
    }

    /// Forgets what was wrong at the start, once the log has a signed record of it.
    pub fn clear_findings(&mut self) {
        self.inherited_unsigned = None;
        self.lost_journal = None;
        self.has_foreign_checkpoint = false;
    }
}
