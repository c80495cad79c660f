//! Learning that nobody reads a client's output any more, as in `ssh host yes | head -1`.
//!
//! OpenSSH says so with the channel request `eow@openssh.com`, and then discards output for ever. russh has no
//! hook for that request: all that it does is log a warning, from the task that serves the connection.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::task;
use tokio_util::sync::CancellationToken;

/// OpenSSH sends the request only to a server whose name starts like its own.
pub(crate) const SERVER_ID: &str = "SSH-2.0-OpenSSH_compatible Postern";
const WARNING: &str = "unknown channel request eow@openssh.com";

static WATCHED: LazyLock<Mutex<HashMap<task::Id, CancellationToken>>> = LazyLock::new(|| {
    if log::set_logger(&Listener).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    Mutex::default()
});

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("russh::server")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata())
            && record.args().to_string() == WARNING
            && let Some(unread) = task::try_id().and_then(|task| WATCHED.lock().remove(&task))
        {
            unread.cancel();
        }
    }

    fn flush(&self) {}
}

/// Watches the connection that the current task serves, until it is dropped.
pub(crate) struct Watch(task::Id);

impl Watch {
    pub fn start(unread: CancellationToken) -> Option<Self> {
        let task = task::try_id()?;
        WATCHED.lock().insert(task, unread);
        Some(Self(task))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHED.lock().remove(&self.0);
    }
}
