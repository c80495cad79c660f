//! Asking the person: for the passphrase, for a secret, or for a yes.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use postern_daemon::CommandError;
use postern_daemon::control::Proof;
use postern_types::file;
use postern_vault::Passphrase;
use zeroize::Zeroizing;

pub struct Presence {
    file: Option<PathBuf>,
    /// Kept so that a command which needs it twice asks once.
    known: Option<Proof>,
}

fn terminal() -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open("/dev/tty")
}

/// Asks on the terminal, without showing what is typed.
pub fn ask_secret(prompt: &str) -> Result<Zeroizing<String>, CommandError> {
    postern_os::forbid_tracing().map_err(CommandError::failed)?;
    let missing = |_| {
        CommandError::refused("this needs the passphrase: run it on a terminal, or give --passphrase-file")
    };
    terminal().map_err(missing)?;
    rpassword::prompt_password(prompt)
        .map(Zeroizing::new)
        .map_err(|error| CommandError::failed(format!("nothing was entered: {error}")))
}

/// It may be a pipe, as `<(command)` gives.
pub fn read_secret_file(path: &Path) -> Result<Zeroizing<String>, CommandError> {
    postern_os::forbid_tracing().map_err(CommandError::failed)?;
    let text = File::open(path).and_then(|source| file::decode(&file::read_limited(source, 4096)?));
    text.map(Zeroizing::new).map_err(|error| {
        CommandError::failed(format!("cannot read the passphrase file {}: {error}", path.display()))
    })
}

impl Presence {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self { file, known: None }
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_available(&self) -> bool {
        self.has_file() || terminal().is_ok()
    }

    pub fn proof(&mut self, prompt: &str) -> Result<Proof, CommandError> {
        let proof = match (self.known.take(), &self.file) {
            (Some(known), _) => known,
            (None, None) => Proof { passphrase: Passphrase::new(&ask_secret(prompt)?), from_file: false },
            (None, Some(path)) => {
                Proof { passphrase: Passphrase::new(&read_secret_file(path)?), from_file: true }
            }
        };
        Ok(self.known.insert(proof).clone())
    }

    /// Whether [`Presence::proof`] would ask nothing more.
    pub fn is_known(&self) -> bool {
        self.known.is_some()
    }

    /// Whether the prompt was answered with nothing.
    pub fn was_declined(&self) -> bool {
        self.known.as_ref().is_some_and(|proof| proof.passphrase.as_bytes().is_empty())
    }

    /// For a command that goes on running, and should not hold the passphrase meanwhile.
    pub fn forget(&mut self) {
        self.known = None;
    }

    /// Asks a yes-or-no question, unless a passphrase file has said that nothing is to be asked.
    pub fn confirm(&self, question: &str) -> Result<bool, CommandError> {
        let ask = || {
            let (mut terminal, mut answer) = (terminal()?, String::new());
            write!(terminal, "{question} [y/N] ")?;
            BufReader::new(terminal).read_line(&mut answer)?;
            Ok::<_, io::Error>(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
        };
        if !self.is_available() {
            return Err(CommandError::refused(
                "this needs your answer: run it on a terminal, or give --passphrase-file",
            ));
        }
        if self.has_file() { Ok(true) } else { ask().map_err(CommandError::failed) }
    }
}
