//! Failing a test that hangs, whatever it waits for.

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// Kills what the current thread has started, unless it is dropped in time. It then fails the test, naming them.
pub struct Watchdog {
    done: Sender<()>,
    killed: Option<JoinHandle<Option<Vec<String>>>>,
}

impl Watchdog {
    pub fn after(limit: Duration) -> Self {
        let children = fs::canonicalize("/proc/thread-self").unwrap().join("children");
        let (done, dropped) = channel();
        let watching = thread::spawn(move || {
            let has_hung = dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            has_hung.then(|| fs::read_to_string(children).unwrap().split_whitespace().map(end).collect())
        });
        Self { done, killed: Some(watching) }
    }
}

/// Each command leads a group of its own. Returns its command line.
fn end(pid: &str) -> String {
    let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let _ = kill_process_group(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL);
    command.replace('\0', " ")
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.done.send(());
        if let Some(running) = self.killed.take().and_then(|watching| watching.join().unwrap()) {
            eprintln!("these were killed when the test hung: {running:#?}");
            assert!(thread::panicking(), "the test hung");
        }
    }
}

#[test]
#[should_panic = "the test hung"]
fn a_test_that_waits_for_ever_fails() {
    let mut endless = super::clean_command("sleep", "/".as_ref()).arg("infinity").spawn().unwrap();
    let _watchdog = Watchdog::after(Duration::ZERO);
    endless.wait().unwrap();
}
