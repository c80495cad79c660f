//! The log's own files as evidence, and the shorter checks that an unlock makes of them.

use super::walk::{Notes, Walk, notes_in};
use super::{Claim, Evidence, Found, Stretch, Unreadable};
use crate::{Error, Folder, Identity, Loss, Range};

impl Evidence for Folder<'_> {
    fn claim(&self) -> Result<Option<Claim>, Error> {
        for name in self.names()?.into_iter().rev() {
            match self.read(name, u64::MAX) {
                Err(Error::Damaged { .. }) => {}
                segment => {
                    let crate::Segment { header, checkpoint, .. } = segment?;
                    let (format, log_id, identity) = (header.format, header.log_id, header.identity);
                    return Ok(Some(Claim { format, log_id, identity, checkpoint }));
                }
            }
        }
        Ok(None)
    }

    fn each_record(&self, visit: &mut dyn FnMut(Found<'_>) -> bool) -> Result<(), Error> {
        let names = self.names()?;
        for &name in &names {
            if !self.each_record_of(name, Some(&name) == names.last(), visit)? {
                break;
            }
        }
        Ok(())
    }

    fn each_stretch(&self, seqs: &[u64], visit: &mut dyn FnMut(Stretch<'_>) -> bool) -> Result<(), Error> {
        let names = self.names()?;
        for &name in &names {
            let is_newest = Some(&name) == names.last();
            let go_on = match self
                .known_span(name)
                .filter(|_| !is_newest)
                .filter(|span| seqs.iter().all(|seq| !(span.first_seq..=span.last_seq).contains(seq)))
            {
                Some(span) => visit(Stretch::Span(span)),
                None => self.each_record_of(name, is_newest, &mut |found| visit(Stretch::Record(found)))?,
            };
            if !go_on {
                break;
            }
        }
        Ok(())
    }
}

impl Folder<'_> {
    /// A lost journal is reported only for the newest file. After any other, the writer has left a gap for it.
    fn each_record_of(
        &self,
        name: u64,
        is_newest: bool,
        visit: &mut dyn FnMut(Found<'_>) -> bool,
    ) -> Result<bool, Error> {
        let segment = match self.read(name, 0) {
            Err(error @ Error::Damaged { .. }) => {
                return Ok(visit(Err(Unreadable::Damaged(error.to_string()))));
            }
            segment => segment?,
        };
        let go_on = segment.records.iter().all(|record| visit(Ok(record)));
        if go_on && is_newest && segment.journal_is_lost {
            return Ok(visit(Err(Unreadable::JournalLost)));
        }
        Ok(go_on)
    }

    /// Follows the chain from `seq` to its end. Returns the gaps that no note up to `signed_through`
    /// explains, and whether any link fails.
    pub(crate) fn breaks_from(&self, seq: u64, signed_through: u64) -> Result<(Vec<Loss>, bool), Error> {
        let (names, mut walk) = (self.names()?, Walk::default());
        let start = names.iter().rposition(|name| *name <= seq).unwrap_or(0);
        for name in names.into_iter().skip(start) {
            if let Some(span) = self.known_span(name) {
                if span.first_seq <= seq {
                    (walk.last_seq, walk.last_hash) = (span.first_seq.saturating_sub(1), span.prev);
                }
                if walk.step(Stretch::Span(span), &[]).is_err() {
                    return Ok((Vec::new(), true));
                }
                continue;
            }
            for record in self.read(name, 0)?.records {
                if record.seq <= seq {
                    (walk.last_seq, walk.last_hash) = (record.seq.saturating_sub(1), record.prev);
                }
                let is_earlier = record.parts().is_some_and(|parts| parts.last_seq < seq);
                if walk.step(Stretch::Record(Ok(&record)), &[]).is_err() && !is_earlier {
                    return Ok((Vec::new(), true));
                }
            }
        }
        let notes = Notes::read(&walk.notes, signed_through);
        walk.gaps.retain(|gap| !notes.explain(gap));
        Ok((walk.gaps, false))
    }

    /// The ranges from `seq` on that a note signed by `identity` marks as unattested.
    pub(crate) fn unattested_from(&self, seq: u64, identity: Identity) -> Result<Vec<Range>, Error> {
        let (names, mut notes) = (self.names()?, Vec::new());
        let start = names.iter().rposition(|name| *name <= seq).unwrap_or(0);
        for name in names.into_iter().skip(start) {
            if self.known_span(name).is_none_or(|span| !span.notes.is_empty()) {
                let records = self.readable(name, seq)?;
                let clear =
                    records.iter().filter(|record| record.parts().is_some_and(|parts| parts.is_clear));
                notes.extend(clear.filter(|record| record.is_signed_by(identity)).flat_map(notes_in));
            }
        }
        Ok(Notes::read(&notes, u64::MAX).unattested)
    }
}
