//! Prompts for the passphrase, for a secret, or for a confirmation.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use postern_daemon::CommandError;
use postern_daemon::control::Proof;
use postern_types::{FileId, file};
use postern_vault::Passphrase;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

/// Obtains the passphrase, from `--passphrase-file` if it was given and otherwise from the terminal.
pub struct Presence {
    file: Option<PathBuf>,
    /// Where that file is stored. A passphrase that comes through a pipe is stored nowhere.
    stored_file: Option<PathBuf>,
    /// The proof is kept so that a command which needs it twice asks only once.
    cached: Option<Proof>,
}

fn open_terminal() -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open("/dev/tty")
}

/// Asks on the terminal, without showing what is typed.
pub fn ask_secret(prompt: &str) -> Result<Zeroizing<String>, CommandError> {
    postern_os::forbid_tracing().map_err(CommandError::failed)?;
    let no_terminal = |_| {
        CommandError::refused("this needs the passphrase: run it on a terminal, or give --passphrase-file")
    };
    open_terminal().map_err(no_terminal)?;
    rpassword::prompt_password(prompt)
        .map(Zeroizing::new)
        .map_err(|error| CommandError::failed(format!("nothing was entered: {error}")))
}

/// Does the same as [`ask_secret`] on standard input, but returns an empty answer if no key comes within `timeout`.
fn ask_secret_within(prompt: &str, timeout: Duration) -> Result<Zeroizing<String>, CommandError> {
    let saved = tcgetattr(io::stdin()).map_err(CommandError::failed)?;
    let mut silent = saved.clone();
    silent.local_modes.remove(LocalModes::ECHO | LocalModes::ICANON);
    tcsetattr(io::stdin(), OptionalActions::Now, &silent).map_err(CommandError::failed)?;
    let _ = write!(io::stdout(), "{prompt}").and_then(|()| io::stdout().flush());
    let answer = if is_input_ready(timeout) {
        ask_secret("")
    } else {
        let _ = writeln!(io::stdout(), "(not given; do not type it now)");
        Ok(Zeroizing::default())
    };
    tcsetattr(io::stdin(), OptionalActions::Now, &saved).map_err(CommandError::failed)?;
    answer
}

fn is_input_ready(timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&timeout)) == Ok(1)
}

/// Reads a passphrase from a file. The file may be a pipe, as `<(command)` gives.
pub fn read_secret_file(path: &Path) -> Result<Zeroizing<String>, CommandError> {
    postern_os::forbid_tracing().map_err(CommandError::failed)?;
    let text = File::open(path).and_then(|source| file::decode(&file::read_limited(source, 4096)?));
    text.map(Zeroizing::new).map_err(|error| {
        CommandError::failed(format!("cannot read the passphrase file {}: {error}", path.display()))
    })
}

impl Presence {
    pub fn new(file: Option<PathBuf>) -> Self {
        let stored_file =
            file.as_ref().and_then(|file| file.canonicalize().ok()).filter(|file| file.is_file());
        Self { file, stored_file, cached: None }
    }

    pub fn stored_file(&self) -> Option<&Path> {
        self.stored_file.as_deref()
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// Returns whether there is a passphrase file or a terminal to ask on.
    pub fn is_available(&self) -> bool {
        self.has_file() || open_terminal().is_ok()
    }

    /// Returns the passphrase as proof. Only the first call reads the file or shows `prompt`.
    pub fn proof(&mut self, prompt: &str) -> Result<Proof, CommandError> {
        let proof = match (self.cached.take(), &self.file) {
            (Some(cached), _) => cached,
            (None, None) => Proof { passphrase: Passphrase::new(&ask_secret(prompt)?), from_file: false },
            (None, Some(path)) => {
                Proof { passphrase: Passphrase::new(&read_secret_file(path)?), from_file: true }
            }
        };
        Ok(self.cached.insert(proof).clone())
    }

    /// Asks for the passphrase that [`Presence::proof`] will return, where nobody may be there to type it.
    ///
    /// It counts as declined if no key comes within `timeout`, or if input for the command is waiting already.
    pub fn ask_within(&mut self, prompt: &str, timeout: Duration) -> Result<(), CommandError> {
        let answer = if is_input_ready(Duration::ZERO) {
            Zeroizing::default()
        } else {
            ask_secret_within(prompt, timeout)?
        };
        self.cached = Some(Proof { passphrase: Passphrase::new(&answer), from_file: false });
        Ok(())
    }

    /// Returns whether [`Presence::proof`] already has the passphrase.
    pub fn is_known(&self) -> bool {
        self.cached.is_some()
    }

    /// Returns whether the person answered the prompt with an empty line.
    pub fn was_declined(&self) -> bool {
        self.cached.as_ref().is_some_and(|proof| proof.passphrase.as_bytes().is_empty())
    }

    /// Returns the names of this process's variables whose value is the passphrase, if that is known.
    pub fn variables_with_passphrase(&self) -> Vec<OsString> {
        let Some(proof) = self.cached.as_ref().filter(|_| !self.was_declined()) else { return Vec::new() };
        let is_passphrase = |value: &str| Passphrase::new(value).as_bytes() == proof.passphrase.as_bytes();
        let holding = std::env::vars_os().filter(|(_, value)| value.to_str().is_some_and(is_passphrase));
        holding.map(|(name, _)| name).collect()
    }

    /// Drops the passphrase. A command that keeps running should not hold it.
    pub fn forget(&mut self) {
        self.cached = None;
    }

    /// Replaces the standard input with an empty one if it is the passphrase file, which a child could read again.
    pub fn withhold_from_input(&self) -> io::Result<()> {
        let Some(file) = self.file.as_deref().and_then(|path| FileId::of(path).ok()) else { return Ok(()) };
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        if FileId::of_open(&input)? == file && !input.is_terminal() {
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        }
        Ok(())
    }

    /// Asks a yes-or-no question. With a passphrase file nothing is asked, and the answer is yes.
    pub fn confirm(&self, question: &str) -> Result<bool, CommandError> {
        if !self.is_available() {
            return Err(CommandError::refused(
                "this needs your answer: run it on a terminal, or give --passphrase-file",
            ));
        }
        if self.has_file() { Ok(true) } else { ask_yes_or_no(question).map_err(CommandError::failed) }
    }
}

fn ask_yes_or_no(question: &str) -> io::Result<bool> {
    let mut terminal = open_terminal()?;
    write!(terminal, "{question} [y/N] ")?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}
