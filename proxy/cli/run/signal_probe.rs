//! Telling a signal that was sent to the whole process group from one that was sent to this process.
//!
//! The kernel does not say which it was, and the command has to stay in the group for the terminal and
//! for pipelines. So an idle shell sits in the group, and is asked whether it got the signal too. It is
//! not a second `postern`, which `pkill postern` would reach without reaching the command.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// It prints the number of each signal, and answers a line with a blank one. A signal makes `read` fail
/// as the end of the input does.
const SCRIPT: &str = r#"trap '' TSTP TTIN TTOU
for signal; do trap "echo $signal; interrupted=1" "$signal"; done
while interrupted=; do if read -r line; then echo; elif [ -z "$interrupted" ]; then exit; fi; done"#;

pub struct GroupSignalProbe {
    shell: Child,
    socket: BufReader<UnixStream>,
}

impl GroupSignalProbe {
    /// Returns once it is listening for `signals`.
    pub fn start(signals: &[i32]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "signal-probe"]).args(signals.iter().map(i32::to_string));
        shell.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        let mut signal_probe =
            Self { shell: shell.env_clear().current_dir("/").spawn()?, socket: BufReader::new(ours) };
        drop(shell);
        signal_probe.seen()?;
        // From now on, a shell that somebody has stopped must not delay a signal.
        signal_probe.socket.get_ref().set_read_timeout(Some(Duration::from_secs(2)))?;
        Ok(signal_probe)
    }

    /// Returns the signals that the shell has received since the last call.
    pub fn seen(&mut self) -> io::Result<Vec<i32>> {
        self.socket.get_mut().write_all(b"\n")?;
        let mut seen = Vec::new();
        for line in self.socket.by_ref().lines() {
            match line?.parse() {
                Ok(signal) => seen.push(signal),
                Err(_) => return Ok(seen),
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Drop for GroupSignalProbe {
    fn drop(&mut self) {
        // A shell that died has been reaped with the orphans, and its PID is no longer ours to signal.
        if matches!(self.shell.try_wait(), Ok(None)) {
            let _ = self.shell.kill().and_then(|()| self.shell.wait());
        }
    }
}
