//! Relaying between the person's terminal and the sandbox's own.
//!
//! With a shared terminal the agent could take the foreground from the person's shell. So the sandbox has its own,
//! and the person's is put in raw mode while keys are relayed.
//!
//! A command with the terminal as both input and output gets every key. Otherwise another program, such as a
//! pager, may be reading too, so keys are relayed only while the command shows that it wants them.
//!
//! With an overlay, the bytes in both directions pass through a [`Compositor`].

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, retry_on_intr, write};
use rustix::process::getpgrp;
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};

use super::overlay::{Compositor, Overlay, Size};

/// How often to look whether the command wants input or the job has come to the foreground. No event tells.
const CHECK_INTERVAL: Duration = Duration::from_millis(40);
/// Keys may have been all that the command wanted, and the next ones be for a pager.
const CHECK_AFTER_KEYS: Duration = Duration::from_millis(3);
/// A line that nobody else has read for this long is for a command that polls for input.
const UNCLAIMED_LINE: Duration = Duration::from_millis(300);
/// A stop or a death this soon after a key is taken to be its effect.
const KEY_EFFECT: Duration = Duration::from_secs(2);
/// How often an overlay that is not shown is asked whether it wants to be.
const OVERLAY_INTERVAL: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 16 << 10;
/// Under an overlay, input is read even if the command takes none. What arrives beyond this limit is dropped.
const MAX_UNSENT_BYTES: usize = 4 << 20;

/// The person's terminal.
pub(super) struct OuterTerminal {
    input: OwnedFd,
    output: OwnedFd,
    is_standard_input: bool,
    /// Whether it is the command's standard input and output.
    is_exclusive: bool,
}

impl OuterTerminal {
    /// Returns the terminal among the standard streams, or else the controlling one.
    pub fn find() -> io::Result<Option<Self>> {
        let controlling = || File::options().read(true).write(true).open("/dev/tty").ok().map(OwnedFd::from);
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let first_terminal = |streams: [BorrowedFd; 3]| {
            streams
                .into_iter()
                .find(IsTerminal::is_terminal)
                .map(|stream| stream.try_clone_to_owned())
                .transpose()
        };
        let Some(output) =
            first_terminal([stdout.as_fd(), stderr.as_fd(), stdin.as_fd()])?.or_else(controlling)
        else {
            return Ok(None);
        };
        let shared = if stdin.is_terminal() { stdin.as_fd() } else { output.as_fd() };
        // A description of its own can be non-blocking without disturbing the shell.
        let input = match controlling().filter(|_| tcgetpgrp(shared).is_ok()) {
            Some(own) => ioctl_fionbio(&own, true).map(|()| own)?,
            None => shared.try_clone_to_owned()?,
        };
        let is_standard_input = stdin.is_terminal();
        Ok(Some(Self {
            input,
            output,
            is_standard_input,
            is_exclusive: is_standard_input && stdout.is_terminal(),
        }))
    }

    /// A terminal that does not control this process has no job control for it.
    fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.input).ok().is_none_or(|group| group == getpgrp())
    }

    fn size(&self) -> Size {
        let size = tcgetwinsize(&self.output);
        size.map_or_else(|_| Size::new(0, 0), |size| Size::new(size.ws_row, size.ws_col))
    }

    /// Output for a terminal that has gone is dropped.
    fn write(&self, mut rest: &[u8]) {
        while !rest.is_empty() {
            match write(&self.output, rest) {
                Ok(written) => rest = rest.split_at(written).1,
                Err(Errno::AGAIN | Errno::INTR) => {
                    let _ = poll(&mut [PollFd::new(&self.output, PollFlags::OUT)], None);
                }
                Err(_) => break,
            }
        }
    }
}

pub(super) struct Relay {
    outer: OuterTerminal,
    master: OwnedFd,
    /// A non-blocking description of the command's end, for looking at its state.
    slave: OwnedFd,
    /// The person's settings, while their terminal is in raw mode.
    saved: Option<Termios>,
    /// Keys that the sandbox's terminal has had no room for yet.
    unsent: Vec<u8>,
    has_just_sent_keys: bool,
    is_input_open: bool,
    line_waiting_since: Option<Instant>,
    /// The last key that interrupts, quits or suspends, and when it was relayed.
    last_signal_key: Option<(SpecialCodeIndex, Instant)>,
    compositor: Option<Compositor>,
    /// Postern's own messages, which take the same way as the command's output.
    notes: Option<Receiver<String>>,
    /// The size has changed under an overlay, and the command has not been told.
    is_size_outdated: bool,
}

impl Relay {
    pub fn new(outer: OuterTerminal, master: OwnedFd, slave: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&master, true)?;
        let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let slave =
            open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&slave)), flags, Mode::empty())?;
        // In the background or beside a pager, the person's terminal may have another program's settings.
        let theirs = tcgetattr(&outer.input)?;
        let is_theirs_usable = outer.is_foreground() && (outer.is_exclusive || is_line_mode(&theirs));
        let mut settings = if is_theirs_usable { theirs } else { tcgetattr(&slave)? };
        if !outer.is_exclusive {
            // The person's terminal goes on processing output, for the other programs that write to it.
            settings.output_modes.remove(OutputModes::OPOST);
        }
        tcsetattr(&slave, OptionalActions::Now, &settings)?;
        let mut relay = Self {
            outer,
            master,
            slave,
            saved: None,
            unsent: Vec::new(),
            has_just_sent_keys: false,
            is_input_open: true,
            line_waiting_since: None,
            last_signal_key: None,
            compositor: None,
            notes: None,
            is_size_outdated: false,
        };
        relay.copy_size();
        Ok(relay)
    }

    /// Returns the sender for text that is to be shown among the command's output.
    pub fn add_overlay(&mut self, overlay: Box<dyn Overlay>) -> Sender<String> {
        let (sender, notes) = mpsc::channel();
        self.compositor = Some(Compositor::new(overlay, self.outer.size(), Instant::now()));
        self.notes = Some(notes);
        sender
    }

    fn is_covered(&self) -> bool {
        self.compositor.as_ref().is_some_and(Compositor::is_covering)
    }

    fn accepts_output(&self) -> bool {
        self.compositor.as_ref().is_none_or(Compositor::accepts_output)
    }

    /// A command that does not read its input must not keep the person's keys from an overlay.
    fn accepts_keys(&self) -> bool {
        self.is_input_open && (self.unsent.is_empty() || self.is_covered())
    }

    /// The kernel tells the command if the size has changed. That waits until the command has its screen back.
    pub fn copy_size(&mut self) {
        self.is_size_outdated = self.is_covered();
        if !self.is_size_outdated
            && let Ok(size) = tcgetwinsize(&self.outer.output)
        {
            let _ = tcsetwinsize(&self.master, size);
        }
    }

    /// What to wait for before the next [`Self::transfer`], and for how long at most.
    pub fn interest(&self) -> (Vec<PollFd<'_>>, Option<Duration>) {
        let room = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let output = if self.accepts_output() { PollFlags::IN } else { PollFlags::empty() };
        let mut sources = vec![PollFd::new(&self.master, output | room)];
        if self.saved.is_some() && self.accepts_keys() {
            sources.push(PollFd::new(&self.outer.input, PollFlags::IN));
        }
        let is_settled = !self.is_input_open || (self.outer.is_exclusive && self.saved.is_some());
        let interval = if self.has_just_sent_keys { CHECK_AFTER_KEYS } else { CHECK_INTERVAL };
        if !is_settled || self.is_covered() {
            return (sources, Some(interval));
        }
        (sources, self.compositor.as_ref().map(|_| OVERLAY_INTERVAL))
    }

    /// Moves what is ready in both directions.
    pub fn transfer(&mut self) {
        // This comes first, so that echo is off before a prompt for a password is shown.
        self.choose_mode();
        if self.accepts_keys() && (self.saved.is_some() || self.has_unclaimed_line()) {
            self.read_keys();
        }
        self.advance_overlay();
        self.copy_output();
        self.has_just_sent_keys = false;
        if !self.unsent.is_empty()
            && let Ok(length) = write(&self.master, &self.unsent)
        {
            self.unsent.drain(..length);
            self.has_just_sent_keys = true;
        }
    }

    fn advance_overlay(&mut self) {
        let Some(compositor) = &mut self.compositor else { return };
        if self.saved.is_some() && self.is_input_open {
            compositor.advance(self.outer.size(), Instant::now());
        } else {
            compositor.release();
        }
        while compositor.accepts_output()
            && let Some(note) = self.notes.as_ref().and_then(|notes| notes.try_recv().ok())
        {
            compositor.on_output(note.replace('\n', "\r\n").as_bytes());
        }
        self.flush_compositor();
    }

    /// Gives the screen back to the command, once the terminal has answered what it was asked.
    fn remove_overlay(&mut self) {
        while self.compositor.as_ref().is_some_and(|compositor| compositor.awaits_answer(Instant::now()))
            && self.is_input_open
            && self.outer.is_foreground()
        {
            if !self.read_keys() {
                std::thread::sleep(CHECK_AFTER_KEYS);
            }
        }
        if let Some(compositor) = &mut self.compositor {
            compositor.release();
        }
        self.flush_compositor();
    }

    fn flush_compositor(&mut self) {
        let Some(compositor) = &mut self.compositor else { return };
        self.outer.write(&compositor.take_for_terminal());
        let keys = compositor.take_for_command();
        self.send_keys(&keys);
        if self.is_size_outdated {
            self.copy_size();
        }
    }

    fn choose_mode(&mut self) {
        if !self.is_input_open {
            return;
        }
        let is_foreground = self.outer.is_foreground();
        // In the background, taking the terminal stops the job, as reading it would have stopped the command.
        if (self.outer.is_exclusive && is_foreground) || self.command_wants_input() {
            if self.saved.is_none() {
                self.enter_raw_mode();
            }
        } else {
            self.restore();
        }
    }

    fn command_wants_input(&self) -> bool {
        // Reading nothing fails only while another process is blocked in a read.
        read(&self.slave, &mut [0_u8; 0]) == Err(Errno::AGAIN)
            || tcgetattr(&self.slave).is_ok_and(|settings| !is_line_mode(&settings))
    }

    fn has_unclaimed_line(&mut self) -> bool {
        let is_waiting = self.outer.is_standard_input
            && self.outer.is_foreground()
            && is_readable(&self.outer.input)
            && ioctl_fionread(&self.slave) == Ok(0)
            && tcgetattr(&self.outer.input).is_ok_and(|settings| is_line_mode(&settings));
        if !is_waiting {
            self.line_waiting_since = None;
            return false;
        }
        self.line_waiting_since.get_or_insert_with(Instant::now).elapsed() >= UNCLAIMED_LINE
    }

    fn enter_raw_mode(&mut self) {
        // A background job stops here until it is in the foreground, and only then sees its shell's settings.
        if rustix::termios::tcdrain(&self.outer.input).is_err() {
            return;
        }
        let Ok(saved) = tcgetattr(&self.outer.input) else { return };
        // An end of input that was typed ahead would turn into a zero byte in raw mode.
        while saved.local_modes.contains(LocalModes::ICANON)
            && self.unsent.len() < BUFFER_BYTES
            && self.read_keys()
        {}
        let mut raw = saved.clone();
        raw.make_raw();
        if !self.outer.is_exclusive {
            raw.output_modes = saved.output_modes;
        }
        if tcsetattr(&self.outer.input, OptionalActions::Now, &raw).is_ok() {
            self.saved = Some(saved);
            self.copy_size();
        }
    }

    /// Gives the person's terminal its own settings back.
    pub fn restore(&mut self) {
        self.remove_overlay();
        if let Some(saved) = self.saved.take()
            && self.outer.is_foreground()
        {
            let _ = retry_on_intr(|| tcsetattr(&self.outer.input, OptionalActions::Now, &saved));
        }
    }

    /// Reads what has been typed, and says whether there was anything.
    fn read_keys(&mut self) -> bool {
        if !is_readable(&self.outer.input) {
            return false;
        }
        let mut buffer = [0; BUFFER_BYTES];
        let length = match read(&self.outer.input, &mut buffer) {
            Ok(length) => length,
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Err(_) => 0,
        };
        if length == 0 {
            let Ok(settings) = tcgetattr(&self.slave) else { return false };
            // The person has typed the end of input, or their terminal has gone.
            self.is_input_open = self.saved.is_none() && tcgetattr(&self.outer.input).is_ok();
            self.unsent.push(settings.special_codes[SpecialCodeIndex::VEOF]);
            return false;
        }
        let keys = buffer.split_at(length).0;
        match &mut self.compositor {
            Some(compositor) => compositor.on_input(keys, Instant::now()),
            None => self.send_keys(keys),
        }
        self.flush_compositor();
        true
    }

    fn send_keys(&mut self, keys: &[u8]) {
        if keys.is_empty() {
            return;
        }
        let Ok(settings) = tcgetattr(&self.slave) else { return };
        for key in [SpecialCodeIndex::VINTR, SpecialCodeIndex::VQUIT, SpecialCodeIndex::VSUSP] {
            if keys.contains(&settings.special_codes[key]) {
                self.last_signal_key = Some((key, Instant::now()));
            }
        }
        self.unsent.extend(keys);
        self.unsent.truncate(MAX_UNSENT_BYTES);
    }

    /// Whether the person has just pressed this key. Directly, its signal would have reached their whole job.
    pub fn take_key(&mut self, key: SpecialCodeIndex) -> bool {
        self.last_signal_key.take().is_some_and(|(last, at)| last == key && at.elapsed() < KEY_EFFECT)
    }

    /// Copies one buffer of output, and says whether there was any.
    fn copy_output(&mut self) -> bool {
        if !self.accepts_output() {
            return false;
        }
        let mut buffer = [0; BUFFER_BYTES];
        let Ok(length @ 1..) = retry_on_intr(|| read(&self.master, &mut buffer)) else { return false };
        let output = buffer.split_at(length).0;
        match &mut self.compositor {
            Some(compositor) => compositor.on_output(output),
            None => self.outer.write(output),
        }
        self.flush_compositor();
        true
    }

    /// Copies what the command has written before it stopped or ended. A terminal holds less than this limit,
    /// which keeps a process that is still writing from holding up the rest.
    pub fn drain_output(&mut self) {
        self.remove_overlay();
        for _ in 0..256 {
            if !self.copy_output() {
                break;
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Whether a terminal edits and echoes lines itself, as it does until a program asks for single keys.
fn is_line_mode(settings: &Termios) -> bool {
    settings.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
}

fn is_readable(descriptor: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::IN)], Some(&rustix::event::Timespec::default())) == Ok(1)
}
