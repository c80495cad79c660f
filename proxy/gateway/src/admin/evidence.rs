//! Reading and pruning the log.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use postern_audit::{LogKeys, Pins, Range, Report, verify};
use serde::{Deserialize, Serialize};

use super::Present;
use crate::Failure;
use crate::config::Files;
use crate::gateway::Gateway;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pruned {
    pub files: usize,
    /// The last event that was removed.
    pub through_seq: Option<u64>,
}

impl Gateway {
    /// The reading key, and what verification says of the log that it opens. Anyone can encrypt to the
    /// log, so nothing is read without knowing which events a signature vouches for.
    pub(crate) fn open_evidence(&self, present: &Present) -> Result<(Arc<LogKeys>, Report), Failure> {
        let (keys, public) = self.read_vault(present, |vault| (vault.log_keys(), vault.public()))?;
        // A failing disk must not keep a person from what is already on it.
        let _ = self.log.flush();
        let pins = Pins { identity: Some(public.log.identity), checkpoints: vec![public.checkpoint] };
        let report = verify(&self.log.folder().with_cache(&keys), &pins)?;
        Ok((keys, report))
    }

    /// Removes the files whose events are all older than `before`, or else than the retention setting.
    /// Events that the collector does not have stay, unless it refused them for good and `include_refused` is set.
    pub(crate) fn prune(
        &self,
        present: Present,
        before: Option<Timestamp>,
        include_refused: bool,
    ) -> Result<Pruned, Failure> {
        let (keys, report) = self.open_evidence(&present)?;
        let (settings, marks) = self.read_vault(&present, |vault| {
            (Files(vault.contents().files.clone()).settings(), self.export.applied_to(vault.marks()))
        })?;
        let settings = settings?;
        let retention = SignedDuration::from_hours(24 * i64::from(settings.audit.retention_days));
        let cutoff = before.unwrap_or(Timestamp::now() - retention);
        let Some(through_seq) = self.log.folder().last_seq_before(keys, cutoff)? else {
            return Ok(Pruned::default());
        };
        if settings.telemetry.is_some() && marks.exported_through.max(marks.answered_through) < through_seq {
            return Err(Failure::refused(
                "the collector has not taken those events yet; `postern status` says why. Nothing was removed",
            ));
        }
        let refused = marks
            .refused
            .filter(|range| range.first_seq <= through_seq)
            .map(|range| Range { last_seq: range.last_seq.min(through_seq), ..range });
        if let Some(range) = refused.filter(|_| !include_refused) {
            return Err(Failure::refused(format!(
                "the collector refused some or all of events {range} for good, so this log may have the only copy. \
                 Nothing was removed. Keep what you need with `postern audit log --json`, then prune with \
                 --include-refused, which is recorded"
            )));
        }
        let (was_intact, method) =
            (report.first_bad_seq.is_none_or(|seq| seq > through_seq), present.witness().method);
        let files = self.with_vault(present, |vault| {
            let files = self.log.prune(through_seq, was_intact, refused, method)?;
            self.export.forget_refused_through(through_seq, vault.marks());
            Ok(files)
        })?;
        Ok(Pruned { files, through_seq: Some(through_seq) })
    }
}
