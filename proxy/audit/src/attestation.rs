//! Checks that a signature covers the very bytes that were just read.
//!
//! Anyone can encrypt to the log, and an agent can put files in its folder at any moment, even between a
//! verification and a read. So each record is checked against a signature again as it is read.

use std::collections::HashMap;

use crate::{Error, Folder, Hash, Identity, Record};

pub(crate) struct AttestationChecker {
    identity: Identity,
    /// The results so far, by the hash that ends a segment, so that a long unsigned run is followed only once.
    verdicts_by_hash: HashMap<[u8; 32], bool>,
}

impl AttestationChecker {
    pub fn new(identity: Identity) -> Self {
        Self { identity, verdicts_by_hash: HashMap::new() }
    }

    /// Treats the record with this hash as signed.
    pub fn trust(&mut self, hash: Hash) {
        self.verdicts_by_hash.insert(hash.0, true);
    }

    /// Returns, for each record, whether it is signed or is in the chain that leads to a signed one. `records`
    /// must be the last records of the segment `segment_id`.
    pub fn check_records(
        &mut self,
        folder: &Folder<'_>,
        segment_id: u64,
        records: &[Record],
    ) -> Result<Vec<bool>, Error> {
        let mut attested_hash = match records.last() {
            Some(last)
                if self.is_signed_or_trusted(last)
                    || self.is_signed_later(folder, segment_id, last.hash)? =>
            {
                Some(last.hash)
            }
            _ => None,
        };
        let mut verdicts = Vec::with_capacity(records.len());
        for record in records.iter().rev() {
            let is_attested = record.matches_hash()
                && (attested_hash == Some(record.hash) || self.is_signed_or_trusted(record));
            attested_hash = is_attested.then_some(record.prev);
            verdicts.push(is_attested);
        }
        verdicts.reverse();
        Ok(verdicts)
    }

    fn is_signed_or_trusted(&self, record: &Record) -> bool {
        self.verdicts_by_hash.get(&record.hash.0) == Some(&true) || record.is_signed_by(self.identity)
    }

    /// Whether the chain that continues from `hash`, which ends the segment `segment_id`, reaches a signed record.
    fn is_signed_later(
        &mut self,
        folder: &Folder<'_>,
        segment_id: u64,
        mut hash: Hash,
    ) -> Result<bool, Error> {
        let mut later = folder.segment_ids()?.into_iter().filter(|later| *later > segment_id);
        let mut passed = Vec::new();
        let verdict = 'chain: loop {
            if let Some(verdict) = self.verdicts_by_hash.get(&hash.0) {
                break *verdict;
            }
            passed.push(hash);
            let Some(next) = later.next() else { break false };
            for record in folder.well_formed_records(next, 0)? {
                if record.prev != hash || !record.matches_hash() {
                    break 'chain false;
                }
                if self.is_signed_or_trusted(&record) {
                    break 'chain true;
                }
                hash = record.hash;
            }
        };
        self.verdicts_by_hash.extend(passed.into_iter().map(|hash| (hash.0, verdict)));
        Ok(verdict)
    }
}
