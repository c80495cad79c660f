//! Detects that nobody reads a client's output any more, as in `ssh host yes | head -1`.
//!
//! OpenSSH says so with the channel request `eow@openssh.com` ("end of write"), and then discards all
//! output. russh has no hook for that request: it only logs a warning, from the task that serves the connection.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::task;
use tokio_util::sync::CancellationToken;

/// OpenSSH sends the request only to a server whose name starts like its own.
pub(crate) const SERVER_ID: &str = "SSH-2.0-OpenSSH_compatible Postern";
const WARNING: &str = "unknown channel request eow@openssh.com";

static WATCHED_TASKS: LazyLock<Mutex<HashMap<task::Id, CancellationToken>>> = LazyLock::new(|| {
    if log::set_logger(&WarningLogger).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    Mutex::default()
});

/// Receives russh's log records, and looks only for [`WARNING`].
struct WarningLogger;

impl log::Log for WarningLogger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("russh::server")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata())
            && record.args().to_string() == WARNING
            && let Some(stdout_closed) = task::try_id().and_then(|task| WATCHED_TASKS.lock().remove(&task))
        {
            stdout_closed.cancel();
        }
    }

    fn flush(&self) {}
}

/// Watches the connection that the current task serves, until it is dropped.
pub(crate) struct EowWatch(task::Id);

impl EowWatch {
    /// Cancels `stdout_closed` when the request arrives. Returns `None` outside a task.
    pub fn start(stdout_closed: CancellationToken) -> Option<Self> {
        let task = task::try_id()?;
        WATCHED_TASKS.lock().insert(task, stdout_closed);
        Some(Self(task))
    }
}

impl Drop for EowWatch {
    fn drop(&mut self) {
        WATCHED_TASKS.lock().remove(&self.0);
    }
}
