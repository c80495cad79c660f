//! What tests take of the machine: processes, namespaces, ports and descriptors.

use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Postern, eventually, until};

/// A process that ends with its test.
pub struct Started(pub Child);

impl Started {
    /// Starts `command`, and waits until it `is_ready`.
    #[track_caller]
    pub fn until(command: &mut Command, what: &str, is_ready: impl Fn() -> bool) -> Self {
        let mut started = Self(command.spawn().unwrap());
        until(what, || {
            assert!(started.0.try_wait().unwrap().is_none(), "{what} did not start");
            is_ready()
        });
        started
    }

    #[track_caller]
    pub fn ended(&mut self) -> ExitStatus {
        eventually("a process to end", || self.0.try_wait().unwrap())
    }

    /// Keeps a namespace in which `mounts` has been run as root.
    pub fn namespace(postern: &Postern, mounts: &str) -> Self {
        let mut command = postern.program("unshare");
        command
            .args(["-rm", "sh", "-c", &format!("{mounts} && touch mounted && exec cat")])
            .stdin(Stdio::piped());
        Self::until(&mut command, "an unprivileged user namespace", || postern.path("mounted").exists())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// For a server that cannot choose its own. It is below those that the kernel and `postern init` choose.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..18_000).into());
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    eventually("a free port", || Some(NEXT.fetch_add(1, Ordering::Relaxed)).filter(is_free))
}

/// For the test's servers, and for the agents that it starts.
pub fn allow_many_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
