//! Telling one exec of a process from the next. Linux does not count them.
//!
//! An exec normally moves the stack and the code to random addresses, which `/proc/PID/stat` shows. Under
//! `setarch -R`, a debugger or `kernel.randomize_va_space=0` they stay where they were. For such a process,
//! `/proc/PID/pagemap` is kept open instead: that file stays tied to the address space that it was opened on,
//! and every exec discards the address space.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use parking_lot::Mutex;
use postern_types::ProcessKey;
use procfs::process::{Stat, StatFlags};

use super::process::open;
use crate::Image;
use crate::process::{is_gone, is_resource_shortage};

/// The image of a process that shows no address space: another user's, one that forbids inspection, or one
/// in the middle of an exec.
pub(super) const HIDDEN: Image = Image { exec: 0 };

static WATCHED: LazyLock<Mutex<Watched>> = LazyLock::new(Mutex::default);

/// The address spaces of the processes without randomisation that have been looked at.
#[derive(Default)]
struct Watched {
    spaces: HashMap<ProcessKey, AddressSpace>,
    last_serial: u64,
}

struct AddressSpace {
    pagemap: File,
    /// A child of `vfork` leaves its first address space to its parent, so only this shows its first exec.
    layout: Layout,
    serial: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    addresses: u64,
    is_fresh_fork: bool,
}

impl AddressSpace {
    /// The kernel answers a read with the end of the file once the address space is gone. Until then it rejects
    /// a read of less than one entry, before it takes any lock.
    fn is_in_use(&self) -> bool {
        !matches!(self.pagemap.read_at(&mut [0], 0), Ok(0))
    }
}

impl Watched {
    fn serial_of(&self, key: ProcessKey, layout: Layout) -> Option<u64> {
        let space = self.spaces.get(&key)?;
        (space.layout == layout && space.is_in_use()).then_some(space.serial)
    }

    fn insert(&mut self, key: ProcessKey, layout: Layout, pagemap: File) -> u64 {
        self.spaces.retain(|_, space| space.is_in_use());
        self.last_serial += 1;
        self.spaces.insert(key, AddressSpace { pagemap, layout, serial: self.last_serial });
        self.last_serial
    }
}

pub(super) fn image_of(key: ProcessKey, stat: &Stat) -> io::Result<Image> {
    if stat.startstack == 0 {
        return Ok(HIDDEN);
    }
    let flags = StatFlags::from_bits_retain(stat.flags);
    let addresses = stat.startstack ^ stat.startcode.rotate_left(32);
    if flags.contains(StatFlags::PF_RANDOMIZE) {
        return Ok(Image { exec: addresses });
    }
    let layout = Layout { addresses, is_fresh_fork: flags.contains(StatFlags::PF_FORKNOEXEC) };
    if let Some(serial) = WATCHED.lock().serial_of(key, layout) {
        return Ok(Image { exec: serial });
    }
    // Opening waits for an exec that is under way, so it is done without the lock.
    let pagemap = open(key.pid, "pagemap").map_err(|error| {
        // The process itself is in plain sight, so a search must not pass over it.
        if is_gone(&error) || is_resource_shortage(&error) {
            error
        } else {
            io::Error::other(format!(
                "it runs without address randomisation, and its pagemap is closed: {error}"
            ))
        }
    })?;
    let mut watched = WATCHED.lock();
    let serial = watched.serial_of(key, layout).unwrap_or_else(|| watched.insert(key, layout, pagemap));
    Ok(Image { exec: serial })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

    use crate::Status;

    #[test]
    fn an_exec_that_leaves_every_address_in_place_is_noticed() {
        let script = r#"echo; read x && exec /bin/bash -c "$0" "$0""#;
        let mut child = Command::new("setarch")
            .args(["-R", "/bin/bash", "-c", script, script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.next();
        let mut exec = || {
            child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
            lines.next();
        };
        let stack = || super::super::process::stat(child.id()).unwrap().1.startstack;
        // The first exec settles the environment, whose size decides where the stack begins.
        exec();
        let stack_before = stack();
        let before = crate::instance(child.id()).unwrap();
        assert_eq!(before.status().unwrap(), Status::Unchanged);

        exec();
        assert_eq!(stack(), stack_before);
        assert_eq!(before.status().unwrap(), Status::Changed);
        assert_eq!(crate::instance(child.id()).unwrap().status().unwrap(), Status::Unchanged);
        child.wait().unwrap();
    }
}
