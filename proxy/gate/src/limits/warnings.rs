//! Warnings that a client can cause at will, and must not be able to fill the disk with.

use std::cmp::Ordering;
use std::fmt;

use parking_lot::Mutex;

const WARNINGS_A_MINUTE: u32 = 20;

/// Writes a warning to the diagnostics, unless there have been too many in this minute.
pub fn warn(message: fmt::Arguments) {
    static RECENT: Mutex<(u64, u32)> = Mutex::new((0, 0));
    let minute = postern_os::now().elapsed.as_secs() / 60;
    let mut recent = RECENT.lock();
    let count = if recent.0 == minute { recent.1.saturating_add(1) } else { 1 };
    *recent = (minute, count);
    drop(recent);
    match count.cmp(&WARNINGS_A_MINUTE) {
        Ordering::Less => tracing::warn!("{message}"),
        Ordering::Equal => tracing::warn!("{message}; further warnings are left out for up to a minute"),
        Ordering::Greater => {}
    }
}
