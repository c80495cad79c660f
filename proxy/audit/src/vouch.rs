//! Whether a signature stands behind the very bytes that were just read.
//!
//! Anyone can encrypt to the log, and the agent can put files in its folder at any moment, also between a
//! verification and a reading. So what is read is tied to a signature again, as it is read.

use std::collections::HashMap;

use crate::{Error, Folder, Hash, Identity, Record};

pub(crate) struct AttestationChecker {
    identity: Identity,
    /// For the last records of files, so that a long unsigned stretch is followed only once.
    known: HashMap<[u8; 32], bool>,
}

impl AttestationChecker {
    pub fn new(identity: Identity) -> Self {
        Self { identity, known: HashMap::new() }
    }

    /// Takes the record with this hash for signed.
    pub fn trust(&mut self, hash: Hash) {
        self.known.insert(hash.0, true);
    }

    /// For each of the last records of the file `name`: is it signed, or in the chain that leads to one that is?
    pub fn judge(&mut self, folder: &Folder<'_>, name: u64, records: &[Record]) -> Result<Vec<bool>, Error> {
        let mut wanted = match records.last() {
            Some(last) if self.stands_alone(last) || self.is_signed_later(folder, name, last.hash)? => {
                Some(last.hash)
            }
            _ => None,
        };
        let verdicts = records.iter().rev().map(|record| {
            let holds = record.is_whole() && (wanted == Some(record.hash) || self.stands_alone(record));
            wanted = holds.then_some(record.prev);
            holds
        });
        let mut verdicts: Vec<_> = verdicts.collect();
        verdicts.reverse();
        Ok(verdicts)
    }

    fn stands_alone(&self, record: &Record) -> bool {
        self.known.get(&record.hash.0) == Some(&true) || record.is_signed_by(self.identity)
    }

    /// Follows the chain from `hash`, which ends the file `name`, through the later files.
    fn is_signed_later(&mut self, folder: &Folder<'_>, name: u64, mut hash: Hash) -> Result<bool, Error> {
        let (mut later, mut passed) = (folder.names()?.into_iter().filter(|later| *later > name), Vec::new());
        let verdict = 'chain: loop {
            if let Some(verdict) = self.known.get(&hash.0) {
                break *verdict;
            }
            passed.push(hash);
            let Some(next) = later.next() else { break false };
            for record in folder.readable(next, 0)? {
                if record.prev != hash || !record.is_whole() {
                    break 'chain false;
                }
                if self.stands_alone(&record) {
                    break 'chain true;
                }
                hash = record.hash;
            }
        };
        self.known.extend(passed.into_iter().map(|hash| (hash.0, verdict)));
        Ok(verdict)
    }
}
