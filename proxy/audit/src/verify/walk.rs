//! Following the chain, and reading the notes that it passes.

use super::ChainItem;
use crate::index::Span;
use crate::{Checkpoint, Event, Hash, Loss, Range, Record};

/// A problem, with the first event that it affects.
pub(super) struct Fault {
    pub seq: u64,
    pub problem: String,
}

/// One pass along the chain.
#[derive(Default)]
pub(super) struct Walk {
    pub first_seq: u64,
    pub last_seq: u64,
    pub last_hash: Hash,
    pub gaps: Vec<Loss>,
    pub notes: Vec<(u64, Event)>,
    /// The hash at each checkpoint's sequence number that was passed.
    pub hashes: Vec<(u64, Hash)>,
    pub fault: Option<Fault>,
}

impl Walk {
    /// Advances over one record or span. Returns the problem if it does not continue the chain.
    pub fn step(&mut self, item: ChainItem<'_>, checkpoints: &[Checkpoint]) -> Result<(), String> {
        let expected = self.last_seq + 1;
        let misplaced = |seq| format!("a record numbered {seq} stands where {expected} belongs");
        let span = match item {
            ChainItem::Span(span) if span.first_seq < expected => return Err(misplaced(span.first_seq)),
            ChainItem::Span(span) => span,
            ChainItem::Record(found) => {
                let record = found.map_err(|unreadable| unreadable.to_string())?;
                if record.seq < expected {
                    return Err(misplaced(record.seq));
                }
                let parts = record
                    .parts()
                    .filter(|_| record.matches_hash())
                    .ok_or("the record does not match its hash")?;
                Span {
                    first_seq: record.seq,
                    prev: record.prev,
                    last_seq: parts.last_seq,
                    hash: record.hash,
                    notes: notes_in(record).collect(),
                }
            }
        };
        if span.first_seq > expected {
            let range = Range { first_seq: expected, last_seq: span.first_seq - 1 };
            self.gaps.push(Loss { range, hash_before: self.last_hash });
        } else if span.prev != self.last_hash {
            return Err("the record does not follow from the one before it".into());
        }
        self.notes.extend(span.notes);
        if checkpoints.iter().any(|checkpoint| checkpoint.seq == span.last_seq) {
            self.hashes.push((span.last_seq, span.hash));
        }
        if self.last_seq == 0 {
            self.first_seq = span.first_seq;
        }
        (self.last_seq, self.last_hash) = (span.last_seq, span.hash);
        Ok(())
    }

    /// Whether the chain had the checkpoint's hash at the checkpoint's sequence number.
    pub fn confirms(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.seq == 0 || self.hashes.contains(&(checkpoint.seq, checkpoint.hash))
    }
}

/// What the signed notes say. A note is a cleartext event about the log itself, such as `log.pruned`.
#[derive(Default)]
pub(super) struct Notes {
    pub unattested: Vec<Range>,
    pub pruned_through: u64,
    pub losses: Vec<Loss>,
}

impl Notes {
    /// Reads the notes newest first, because a note counts only if no later one marks it as unattested.
    pub fn read(notes: &[(u64, Event)], signed_through: u64) -> Self {
        let mut result = Self::default();
        for (seq, note) in notes.iter().rev() {
            if *seq > signed_through || result.unattested.iter().any(|range| range.contains(*seq)) {
                continue;
            }
            match note {
                Event::LogUnattested { range } => result.unattested.insert(0, *range),
                Event::LogPruned { through_seq, .. } => {
                    result.pruned_through = result.pruned_through.max(*through_seq)
                }
                Event::LogMismatchAccepted { losses, .. } => result.losses.extend(losses),
                _ => {}
            }
        }
        result
    }

    /// Whether the gap was pruned, or was accepted as a loss.
    pub fn explains(&self, gap: &Loss) -> bool {
        let pruned = |seq| gap.range.first_seq == 1 && seq <= self.pruned_through;
        // Pruning may have taken the record before an accepted loss, which joins the two gaps.
        let joined = |loss: &Loss| {
            loss.range.last_seq == gap.range.last_seq && pruned(loss.range.first_seq.saturating_sub(1))
        };
        pruned(gap.range.last_seq) || self.losses.iter().any(|loss| loss == gap || joined(loss))
    }
}

pub(super) fn notes_in(record: &Record) -> impl Iterator<Item = (u64, Event)> + use<> {
    record.entries(None).into_iter().flatten().map(|entry| (entry.seq, entry.event))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_that_starts_at_zero_counts_as_the_format_says() {
        let loss = |first_seq| Loss { range: Range { first_seq, last_seq: 5 }, hash_before: Hash::default() };
        assert!(Notes { losses: vec![loss(0)], ..Notes::default() }.explains(&loss(1)));
    }
}
