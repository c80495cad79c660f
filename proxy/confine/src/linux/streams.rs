//! Standard streams that are redirected to the person's files.
//!
//! A descriptor gives more than the redirection meant to. Through /proc it can be opened again for reading and
//! writing, on the mount that it has outside.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::JoinHandle;

use postern_types::FileId;
use rustix::fs::{Access, OFlags, access, fcntl_getfl};

use super::{During, filesystem};
use crate::Error;

const OWN_INPUT: &str = "/proc/self/fd/0";

fn duplicate(stream: BorrowedFd) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

/// A folder as a standard stream would lead back into the real file system.
pub(super) fn refuse_folders() -> Result<(), Error> {
    for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        if duplicate(stream)?.metadata()?.is_dir() {
            return Err(Error(
                "a standard stream is a folder, through which the agent could leave the sandbox; \
                 redirect it from a file"
                    .into(),
            ));
        }
    }
    Ok(())
}

/// Copies the command's output to files that hold more than that, such as a log that is appended to.
pub(super) struct OutputRelays(Vec<JoinHandle<io::Result<u64>>>);

impl OutputRelays {
    /// Gives `helper` a pipe in the place of each such file.
    pub fn start(helper: &mut Command) -> io::Result<Self> {
        let mut relays = Self(Vec::new());
        let (output, errors) = (duplicate(io::stdout().as_fd())?, duplicate(io::stderr().as_fd())?);
        if holds_other_output(&output)? {
            let is_shared = FileId::of_open(&output)? == FileId::of_open(&errors)?;
            let pipe = relays.add(output)?;
            helper.stdout(pipe.try_clone()?);
            // One pipe for both keeps their lines in order.
            if is_shared {
                helper.stderr(pipe);
                return Ok(relays);
            }
        }
        if holds_other_output(&errors)? {
            helper.stderr(relays.add(errors)?);
        }
        Ok(relays)
    }

    fn add(&mut self, mut file: File) -> io::Result<io::PipeWriter> {
        let (mut reader, writer) = io::pipe()?;
        let thread = std::thread::Builder::new().name("relay-output".into());
        self.0.push(thread.spawn(move || io::copy(&mut reader, &mut file))?);
        Ok(writer)
    }

    /// Waits until all output is written. Every process inside must have ended.
    pub fn finish(self) -> io::Result<()> {
        for relay in self.0 {
            let copied = relay.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            copied.during("cannot write the command's output")?;
        }
        Ok(())
    }
}

fn holds_other_output(file: &File) -> io::Result<bool> {
    let metadata = file.metadata()?;
    Ok(metadata.is_file() && (metadata.len() > 0 || fcntl_getfl(file)?.contains(OFlags::APPEND)))
}

/// Returns the path of this process's input, if that is a file which was opened only for reading and which the
/// agent could change.
pub(super) fn changeable_input() -> io::Result<Option<PathBuf>> {
    let input = duplicate(io::stdin().as_fd())?;
    let metadata = input.metadata()?;
    // A here-document has no name left.
    let is_named_file = metadata.is_file() && metadata.nlink() > 0;
    let is_for_reading = (fcntl_getfl(&input)? & OFlags::ACCMODE) == OFlags::RDONLY;
    let is_changeable =
        metadata.uid() == postern_os::user_id() || access(OWN_INPUT, Access::WRITE_OK).is_ok();
    (is_named_file && is_for_reading && is_changeable).then(|| fs::read_link(OWN_INPUT)).transpose()
}

/// The init's input, opened again on a read-only mount. Unlike a pipe, it can be sought in, and what the command
/// does not read is left for the next reader.
pub(super) struct ReadOnlyInput {
    original: File,
    reopened: File,
}

impl ReadOnlyInput {
    /// Replaces the input, which is the file at `path` outside.
    pub fn replace(path: &Path) -> io::Result<Self> {
        let mut original = duplicate(io::stdin().as_fd())?;
        let mut reopened = filesystem::open_read_only(path)?;
        if FileId::of_open(&original)? != FileId::of_open(&reopened)? {
            return Err(io::Error::other("the file has been replaced"));
        }
        reopened.seek(SeekFrom::Start(original.stream_position()?))?;
        rustix::stdio::dup2_stdin(&reopened)?;
        Ok(Self { original, reopened })
    }

    /// Moves the person's descriptor to where the command stopped reading.
    pub fn hand_back(mut self) -> io::Result<()> {
        self.original.seek(SeekFrom::Start(self.reopened.stream_position()?))?;
        Ok(())
    }
}
