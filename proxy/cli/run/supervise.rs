//! Being a parent that nobody notices: signals, job control and the exit status pass straight through.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpgid, kill_process, wait};
use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level;
use signal_hook::low_level::siginfo::Origin;

use super::signal_probe::GroupSignalProbe;

pub(super) const PASSED_ON: [i32; 9] =
    [SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

/// `timeout` signals its child and then the group, and the command is to get one signal of the two.
const COALESCE_DELAY: Duration = Duration::from_millis(25);

pub struct Child {
    pid: Pid,
    signal_probe: GroupSignalProbe,
    signals: SignalsInfo<WithOrigin>,
}

pub enum Ended {
    Status(u8),
    Signal(i32),
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // This keeps a tool that the agent puts in the background in its session.
        #[cfg(target_os = "linux")]
        postern_os::adopt_orphans()?;
        // A handler would undo, for the child too, what `nohup` has set up.
        let handled = PASSED_ON.into_iter().filter(|signal| !postern_os::ignores_signal(*signal));
        let signal_probe = GroupSignalProbe::start(&PASSED_ON)?;
        let signals = SignalsInfo::new(handled.chain([SIGCHLD]))?;
        Ok(Self { pid: Pid::from_child(&command.spawn()?), signal_probe, signals })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    pub fn wait(mut self) -> io::Result<Ended> {
        loop {
            // Adopted orphans are reaped here as well.
            while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
                match (pid == self.pid, status.exit_status(), status.terminating_signal()) {
                    (true, Some(code), _) => return Ok(Ended::Status(code as u8)),
                    (true, _, Some(signal)) => return Ok(Ended::Signal(signal)),
                    // The shell takes the terminal back only when its own child stops.
                    (true, ..) if io::stdin().is_terminal() => low_level::raise(SIGSTOP)?,
                    _ => {}
                }
            }
            for signal in self.signals_to_pass_on().into_iter().filter_map(Signal::from_named_raw) {
                let _ = kill_process(self.pid, signal);
            }
        }
    }

    /// Waits for signals, and returns those that the child has not had itself.
    fn signals_to_pass_on(&mut self) -> Vec<i32> {
        let child = self.pid.as_raw_pid();
        let is_for_child = |origin: &Origin| origin.process.is_none_or(|sender| sender.pid != child);
        let mut arrived: Vec<_> = self.signals.wait().collect();
        if arrived.iter().all(|origin| origin.signal == SIGCHLD) {
            return Vec::new();
        }
        std::thread::sleep(COALESCE_DELAY);
        // Repeat until the probe and this process have seen the same signals, or one would be left for next time.
        let mut sent_to_group = Vec::new();
        for _ in 0..16 {
            match self.signal_probe.seen() {
                Ok(seen) => sent_to_group.extend(seen),
                Err(_) => self.restart_probe(),
            }
            let known = arrived.len();
            arrived.extend(self.signals.pending());
            if arrived.len() == known {
                break;
            }
        }
        let is_in_group = getpgid(Some(self.pid)) == getpgid(None);
        let mut signals: Vec<_> =
            arrived.into_iter().filter(is_for_child).map(|origin| origin.signal).collect();
        signals.retain(|signal| *signal != SIGCHLD && !(is_in_group && sent_to_group.contains(signal)));
        signals.dedup();
        signals
    }

    /// Without a probe every signal is passed on, because a signal delivered twice is better than one lost.
    fn restart_probe(&mut self) {
        if let Ok(signal_probe) = GroupSignalProbe::start(&PASSED_ON) {
            self.signal_probe = signal_probe;
        }
    }
}

impl Ended {
    /// Ends this process as the child ended.
    pub fn pass_on(self) -> ExitCode {
        match self {
            Self::Status(code) => code.into(),
            Self::Signal(signal) => {
                let _ = low_level::emulate_default_handler(signal);
                let _ = low_level::raise(signal);
                (128 + signal as u8).into()
            }
        }
    }
}
