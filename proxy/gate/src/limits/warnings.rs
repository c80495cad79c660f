//! Warnings that a client can cause at will, and must not be able to fill the disk with.

use std::cmp::Ordering;
use std::fmt;

use parking_lot::Mutex;

const WARNINGS_PER_MINUTE: u32 = 20;

/// Counts a warning, and returns how many there have been in this minute.
fn count_warning() -> u32 {
    struct Window {
        minute: u64,
        count: u32,
    }
    static WINDOW: Mutex<Window> = Mutex::new(Window { minute: 0, count: 0 });

    let minute = postern_os::now().elapsed.as_secs() / 60;
    let mut window = WINDOW.lock();
    if window.minute != minute {
        *window = Window { minute, count: 0 };
    }
    window.count = window.count.saturating_add(1);
    window.count
}

/// Writes a warning to the diagnostics, unless there have been too many in this minute.
pub fn warn(message: fmt::Arguments) {
    match count_warning().cmp(&WARNINGS_PER_MINUTE) {
        Ordering::Less => tracing::warn!("{message}"),
        Ordering::Equal => tracing::warn!("{message}; further warnings are left out for up to a minute"),
        Ordering::Greater => {}
    }
}
