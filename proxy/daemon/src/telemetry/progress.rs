//! How far the export has come, and which events the collector has refused for good.

use parking_lot::Mutex;
use postern_audit::Range;
use postern_vault::LogCursors;

/// This is shared between the exporter, `status`, pruning, and the code that saves it in the vault.
#[derive(Default)]
pub(crate) struct ExportProgress(Mutex<State>);

#[derive(Default)]
struct State {
    /// This is false until the vault's cursors have been loaded. Until then, those are what counts.
    is_loaded: bool,
    /// The collector has accepted or refused every event up to this one.
    answered_through: u64,
    /// The range from the first refused event to the last.
    refused: Option<Range>,
    /// What the collector said when it last refused, if that was since this gateway started.
    refusal_cause: Option<String>,
    failure: Option<String>,
}

impl ExportProgress {
    pub fn load(&self, cursors: LogCursors) {
        let mut state = self.0.lock();
        state.is_loaded = true;
        state.answered_through = cursors.answered_through.max(cursors.exported_through);
        state.refused = cursors.refused;
    }

    /// Returns `cursors` with the export's present position.
    pub fn applied_to(&self, cursors: LogCursors) -> LogCursors {
        let State { is_loaded, answered_through, refused, .. } = *self.0.lock();
        if !is_loaded {
            return cursors;
        }
        let exported_through = refused.map_or(answered_through, |range| range.first_seq.saturating_sub(1));
        LogCursors { exported_through, answered_through, refused, ..cursors }
    }

    pub(super) fn next_seq(&self) -> u64 {
        self.0.lock().answered_through + 1
    }

    /// Moves past `events`. `refusal` says why the collector did not keep all of them.
    pub(super) fn advance(&self, events: Range, refusal: Option<String>) {
        let mut state = self.0.lock();
        state.answered_through = state.answered_through.max(events.last_seq);
        if refusal.is_some() {
            let earlier = state.refused.unwrap_or(events);
            state.refused = Some(Range {
                first_seq: earlier.first_seq.min(events.first_seq),
                last_seq: earlier.last_seq.max(events.last_seq),
            });
            state.refusal_cause = refusal;
        }
    }

    /// Forgets the refusal of events that a person has since removed from the log.
    pub fn forget_refused_through(&self, seq: u64, cursors: LogCursors) {
        if !self.0.lock().is_loaded {
            self.load(cursors);
        }
        let mut state = self.0.lock();
        state.refused = state
            .refused
            .filter(|range| range.last_seq > seq)
            .map(|range| Range { first_seq: range.first_seq.max(seq + 1), ..range });
    }

    pub(super) fn set_failure(&self, failure: Option<String>) {
        let mut state = self.0.lock();
        match &failure {
            Some(cause) if state.failure != failure => tracing::warn!("the export is waiting: {cause}"),
            None if state.failure.is_some() => tracing::info!("the export is no longer waiting"),
            _ => {}
        }
        state.failure = failure;
    }

    /// Why the collector is not taking events now.
    pub fn failure(&self) -> Option<String> {
        self.0.lock().failure.clone()
    }

    /// Says which events are only in the local log, although the export has gone past them.
    pub fn refusal(&self) -> Option<String> {
        let state = self.0.lock();
        let range = state.refused?;
        let cause = state.refusal_cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        Some(format!(
            "some or all of events {range} were refused for good, and are only in the local log{cause}"
        ))
    }
}
