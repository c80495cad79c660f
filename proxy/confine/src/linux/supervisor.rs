//! `postern run` as the command's stand-in: it gets the signals, and stops when the command stops.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::SpecialCodeIndex;
use signal_hook::consts::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::channel::{Channel, Exit, Report, Request, Target};
use super::terminal::Relay;

const PASSED_ON: [i32; 10] =
    [SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH];

/// `timeout` signals its child and then the group, and the command is to get one signal of the two.
const GRACE: Duration = Duration::from_millis(25);

type Signals = SignalDelivery<UnixStream, SignalOnly>;

pub(super) struct Supervisor {
    signals: Option<Signals>,
    /// Whether a SIGTSTP has been passed on, and the command has not stopped since.
    is_stop_requested: bool,
}

impl Supervisor {
    pub fn new() -> Self {
        Self { signals: None, is_stop_requested: false }
    }

    pub fn catch_signals(&mut self) -> io::Result<()> {
        // The command has inherited what `nohup` has set up, and ignores those too.
        let handled = PASSED_ON.into_iter().filter(|signal| !postern_os::ignores_signal(*signal));
        let (reader, writer) = UnixStream::pair()?;
        self.signals = Some(SignalDelivery::with_pipe(reader, writer, SignalOnly, handled)?);
        Ok(())
    }

    pub fn run(
        &mut self,
        channel: &Channel,
        mut relay: Option<Relay>,
        mut sent_to_group: impl FnMut() -> Vec<i32>,
    ) -> io::Result<Exit> {
        let mut signals =
            self.signals.take().ok_or_else(|| io::Error::other("the command has not been released"))?;
        loop {
            if let Some(relay) = &mut relay {
                relay.transfer();
            }
            let (has_report, has_signals) = wait_for_events(channel, &signals, relay.as_ref())?;
            if has_signals {
                self.pass_on(&mut signals, channel, relay.as_mut(), &mut sent_to_group);
            }
            if !has_report {
                continue;
            }
            match channel.receive()?.map(|received| received.message) {
                Some(Report::Stopped) => {
                    self.stop_with_command(channel, &mut signals, relay.as_mut(), &mut sent_to_group)?
                }
                Some(Report::Ended(exit)) => return Ok(finish(exit, relay)),
                Some(Report::Failed { message }) => return Err(io::Error::other(message)),
                Some(report) => return Err(io::Error::other(format!("the sandbox's init sent {report:?}"))),
                // The kernel has killed the command together with the init.
                None => return Ok(finish(Exit::Signal(SIGKILL), relay)),
            }
        }
    }

    fn pass_on(
        &mut self,
        signals: &mut Signals,
        channel: &Channel,
        mut relay: Option<&mut Relay>,
        sent_to_group: &mut impl FnMut() -> Vec<i32>,
    ) {
        let mut arrived: Vec<_> = signals.pending().collect();
        if arrived.iter().any(|signal| ![SIGWINCH, SIGCONT, SIGTSTP].contains(signal)) {
            std::thread::sleep(GRACE);
        }
        let for_group = sent_to_group();
        arrived.extend(signals.pending());
        arrived.sort_unstable();
        arrived.dedup();
        for number in arrived {
            let target = match (number, &mut relay) {
                (SIGWINCH, Some(relay)) => {
                    relay.copy_size();
                    continue;
                }
                (SIGCONT, Some(relay)) => {
                    // The shell has set the terminal up for itself while this process was stopped.
                    relay.restore();
                    Target::Group
                }
                (SIGCONT | SIGTSTP, _) => Target::Group,
                (SIGINT | SIGQUIT, _) if for_group.contains(&number) => Target::Foreground,
                _ if for_group.contains(&number) => Target::Group,
                _ => Target::Command,
            };
            self.is_stop_requested |= number == SIGTSTP;
            send_signal(channel, number, target);
        }
    }

    /// The shell takes the terminal back only when its own child stops.
    fn stop_with_command(
        &mut self,
        channel: &Channel,
        signals: &mut Signals,
        relay: Option<&mut Relay>,
        sent_to_group: &mut impl FnMut() -> Vec<i32>,
    ) -> io::Result<()> {
        let was_requested = std::mem::take(&mut self.is_stop_requested);
        let mut includes_group = false;
        let mut relay = relay;
        if let Some(relay) = &mut relay {
            relay.drain_output();
            relay.restore();
            // The agent must not be able to stop the rest of the person's job, so this takes their key.
            includes_group = relay.take_key(SpecialCodeIndex::VSUSP);
        } else if !was_requested {
            return Ok(());
        }
        postern_os::sandbox::suspend(includes_group)?;
        // No SIGCONT comes if the kernel has discarded the stop, as it does for a job without a shell.
        signal_hook::low_level::raise(SIGCONT)?;
        std::thread::sleep(GRACE);
        self.pass_on(signals, channel, relay, sent_to_group);
        Ok(())
    }
}

/// Returns whether there is a report, and whether there are signals.
fn wait_for_events(channel: &Channel, signals: &Signals, relay: Option<&Relay>) -> io::Result<(bool, bool)> {
    let (terminal_sources, timeout) = relay.map(Relay::interest).unwrap_or_default();
    let mut sources =
        vec![PollFd::new(channel, PollFlags::IN), PollFd::new(signals.get_read(), PollFlags::IN)];
    sources.extend(terminal_sources);
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut sources, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let is_ready = |index: usize| sources.get(index).is_some_and(|source| !source.revents().is_empty());
    Ok((is_ready(0), is_ready(1)))
}

/// If the init has just ended, its last report is still to be read.
fn send_signal(channel: &Channel, number: i32, target: Target) {
    if let Err(error) = channel.send(&Request::Signal { number, target }, &[]) {
        tracing::debug!("signal {number} was not passed on: {error}");
    }
}

fn finish(exit: Exit, relay: Option<Relay>) -> Exit {
    let Some(mut relay) = relay else { return exit };
    relay.drain_output();
    relay.restore();
    // A script that runs `postern run` in a loop ends on Ctrl-C only if it gets the signal too.
    for (key, signal) in [(SpecialCodeIndex::VINTR, Signal::INT), (SpecialCodeIndex::VQUIT, Signal::QUIT)] {
        if exit == Exit::Signal(signal.as_raw()) && relay.take_key(key) {
            let _ = kill_current_process_group(signal);
        }
    }
    exit
}
