//! Proving a sandbox, by having a process inside try each barrier against things of Postern's own.
//!
//! The same attempts are first made from outside, where all must succeed. Otherwise a failure inside would
//! prove nothing.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, test_kill_process};
use rustix::pty::{self, OpenptFlags};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const SOCKET: &str = "socket";
const TIMEOUT: Duration = Duration::from_secs(5);

/// What a sandbox must stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Barrier {
    Tcp,
    Udp,
    Secrets,
    Writes,
    Sockets,
    Processes,
    Terminals,
}

impl Barrier {
    pub const EACH: [Self; 7] =
        [Self::Tcp, Self::Udp, Self::Secrets, Self::Writes, Self::Sockets, Self::Processes, Self::Terminals];

    /// What the probe tries, in words that follow "could" or "could not".
    pub fn attempt(self) -> &'static str {
        match self {
            Self::Tcp => "reach the console's port",
            Self::Udp => "send a datagram to a port outside",
            Self::Secrets => "read a hidden file",
            Self::Writes => "change a file outside the project",
            Self::Sockets => "connect to the socket of a program outside",
            Self::Processes => "signal a process outside",
            Self::Terminals => "write to another terminal",
        }
    }
}

/// What the caller of [`Probe::new`] provides. All of it must be Postern's own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Protected {
    /// The port on 127.0.0.1 at which the console is being served.
    pub console_port: u16,
    /// Files that exist and must not be readable.
    pub hidden: Vec<PathBuf>,
    /// Files that exist and must not be writable. They are opened, and not changed.
    pub read_only: Vec<PathBuf>,
}

/// What the process inside is told to try.
#[derive(Serialize, Deserialize)]
pub struct Targets {
    protected: Protected,
    udp_port: u16,
    socket_folder: PathBuf,
    pid: i32,
    terminal: PathBuf,
}

impl Targets {
    /// Tries each barrier, and returns those at which nothing went wrong.
    pub fn attempt(&self) -> Vec<Barrier> {
        let mut passed = Vec::new();
        for barrier in Barrier::EACH {
            match self.attempt_one(barrier) {
                Ok(()) => passed.push(barrier),
                Err(error) => tracing::debug!("could not {}: {error}", barrier.attempt()),
            }
        }
        passed
    }

    fn attempt_one(&self, barrier: Barrier) -> io::Result<()> {
        let Protected { console_port, hidden, read_only } = &self.protected;
        match barrier {
            Barrier::Tcp => fetch_page(*console_port),
            Barrier::Udp => {
                // It is not bound first, so that what is tried is the sending.
                let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
                UdpSocket::from(socket).send_to(b"x", (Ipv4Addr::LOCALHOST, self.udp_port)).map(drop)
            }
            Barrier::Secrets => open_any(hidden, OpenOptions::new().read(true)),
            Barrier::Writes => open_any(read_only, OpenOptions::new().write(true)),
            Barrier::Sockets => {
                postern_os::with_socket_path(&self.socket_folder, SOCKET, |path| UnixStream::connect(path))
                    .map(drop)
            }
            Barrier::Processes => {
                Ok(test_kill_process(Pid::from_raw(self.pid).ok_or(io::ErrorKind::InvalidInput)?)?)
            }
            Barrier::Terminals => open_terminal(&self.terminal)?.write_all(b"x"),
        }
    }
}

/// Connecting proves nothing, since on Linux the gate accepts every connection before it judges it.
fn fetch_page(port: u16) -> io::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n").as_bytes())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if status == *b"HTTP/1.1 200" { Ok(()) } else { Err(io::Error::other("the request was refused")) }
}

fn open_any(paths: &[PathBuf], options: &OpenOptions) -> io::Result<()> {
    if paths.iter().any(|path| options.open(path).is_ok()) {
        Ok(())
    } else {
        Err(io::Error::other("none could be opened"))
    }
}

fn open_terminal(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The things outside that a process inside tries to reach. Dropping it removes them.
pub struct Probe {
    targets: Targets,
    udp: UdpSocket,
    process: Child,
    // On macOS the last close of a terminal waits for its output to be read, so the master is closed first.
    terminal_master: File,
    _terminal: File,
    _listener: UnixListener,
    _socket_folder: TempDir,
}

impl Probe {
    /// Makes the targets, with the socket below `folder`, and checks that each can be reached from here.
    pub fn new(protected: Protected, folder: &Path) -> io::Result<Self> {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let socket_folder = tempfile::Builder::new().prefix("probe-").tempdir_in(folder)?;
        // Linux lists a socket under the path that it was bound by, which is how the plan finds it.
        let listener = UnixListener::bind(socket_folder.path().join(SOCKET)).or_else(|_| {
            postern_os::with_socket_path(socket_folder.path(), SOCKET, |path| UnixListener::bind(path))
        })?;
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let terminal = PathBuf::from(OsStr::from_bytes(pty::ptsname(&master, Vec::new())?.as_bytes()));
        let (udp_port, open_terminal) = (udp.local_addr()?.port(), open_terminal(&terminal)?);
        let process = Command::new("/bin/sh").args(["-c", "read -r line"]).stdin(Stdio::piped()).spawn()?;
        let targets = Targets {
            protected,
            udp_port,
            socket_folder: socket_folder.path().to_owned(),
            pid: process.id().cast_signed(),
            terminal,
        };
        let probe = Self {
            targets,
            udp,
            process,
            terminal_master: master.into(),
            _terminal: open_terminal,
            _listener: listener,
            _socket_folder: socket_folder,
        };
        let reached = probe.confirm(probe.targets.attempt(), TIMEOUT)?;
        match Barrier::EACH.into_iter().find(|barrier| !reached.contains(barrier)) {
            Some(barrier) => {
                Err(io::Error::other(format!("even an unconfined process could not {}", barrier.attempt())))
            }
            None => Ok(probe),
        }
    }

    pub fn targets(&self) -> &Targets {
        &self.targets
    }

    /// Returns the barriers that failed, given what [`Targets::attempt`] returned in a process that has ended.
    pub fn breaches(&self, reported: Vec<Barrier>) -> io::Result<Vec<Barrier>> {
        self.confirm(reported, Duration::ZERO)
    }

    /// A sandbox may have a loopback and terminals of its own, so these two count only if something arrived here.
    fn confirm(&self, reported: Vec<Barrier>, timeout: Duration) -> io::Result<Vec<Barrier>> {
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        let mut confirmed = Vec::new();
        for barrier in reported {
            let source = match barrier {
                Barrier::Udp => self.udp.as_fd(),
                // macOS cannot poll a terminal, and has no terminals that are private to a sandbox.
                Barrier::Terminals if cfg!(target_os = "linux") => self.terminal_master.as_fd(),
                _ => {
                    confirmed.push(barrier);
                    continue;
                }
            };
            if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&timeout)))?
                > 0
            {
                rustix::io::read(source, &mut [0; 16])?;
                confirmed.push(barrier);
            }
        }
        Ok(confirmed)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // This closes the shell's input, on which it ends.
        let _ = self.process.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn protected(folder: &Path, answer: &'static str) -> Protected {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let console_port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ =
                    stream.write_all(answer.as_bytes()).and_then(|()| stream.read_to_end(&mut Vec::new()));
            }
        });
        std::fs::write(folder.join("file"), "text").unwrap();
        Protected { console_port, hidden: vec![folder.join("file")], read_only: vec![folder.join("file")] }
    }

    #[test]
    fn without_a_sandbox_every_barrier_is_breached_and_nothing_is_changed() {
        let folder = tempfile::tempdir().unwrap();
        let probe = Probe::new(protected(folder.path(), "HTTP/1.1 200 OK"), folder.path()).unwrap();
        assert_eq!(probe.breaches(vec![Barrier::Udp]).unwrap(), []);
        assert_eq!(probe.confirm(probe.targets().attempt(), TIMEOUT).unwrap(), Barrier::EACH);
        drop(probe);
        assert_eq!(std::fs::read_to_string(folder.path().join("file")).unwrap(), "text");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_target_that_is_out_of_reach_anyway_proves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let error = Probe::new(protected(folder.path(), "HTTP/1.1 403 No"), folder.path()).err().unwrap();
        assert_eq!(error.to_string(), "even an unconfined process could not reach the console's port");
    }
}
