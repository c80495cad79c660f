//! The vault's generation as the log has seen it. Records carry it in the clear, so reading it needs no key.

use crate::{Error, Folder, Record};

impl Folder<'_> {
    /// The generation in the last record that starts at or before event `seq`. `None` if there is no such record.
    pub fn generation_at(&self, seq: u64) -> Result<Option<u64>, Error> {
        for name in self.names()?.into_iter().rev().filter(|name| *name <= seq) {
            let records = self.readable(name, 0)?;
            if let Some(parts) = records.iter().rfind(|record| record.seq <= seq).and_then(Record::parts) {
                return Ok(Some(parts.generation));
            }
        }
        Ok(None)
    }
}
