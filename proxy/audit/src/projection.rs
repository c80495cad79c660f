//! State that is derived from the log's events and kept up to date by the writer.

use jiff::Timestamp;
use postern_types::BootId;

use crate::Event;

/// A summary of the log that is updated as events are committed, and saved whenever a segment is closed or
/// signing stops. With it, an unlock reads only the end of the log.
///
/// The gate keeps a second copy of its `History`, and neither copy can stand in for the other. The gate's copy
/// must see each event at once, to decide the next call, so it runs ahead of the disk and knows no sequence
/// numbers. The writer's copy has seen exactly the events up to the head of the chain, so it can be saved under
/// that record's hash. If the gate's copy were saved instead, a crash would leave it with events that the log
/// lacks. If the gate read the writer's copy, it would decide on stale state and wait for the disk to do so.
pub trait Projection: Send {
    /// Takes account of one event. Events arrive in the order of the log.
    fn apply(&mut self, seq: u64, time: Timestamp, boot_id: BootId, event: &Event);

    /// Serializes the state, which [`crate::Log::saved_projection`] gives back at a later unlock.
    fn save(&self) -> Vec<u8>;
}
