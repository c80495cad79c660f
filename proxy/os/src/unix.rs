//! The functions that are the same on every Unix.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{Uid, User};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The name of the local account, or its number if it has none.
pub fn account() -> String {
    account_of(user_id())
}

pub(crate) fn account_of(user_id: u32) -> String {
    let user = User::from_uid(Uid::from_raw(user_id)).ok().flatten();
    user.map_or_else(|| user_id.to_string(), |user| user.name)
}

/// This machine's name.
pub fn device() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Raises the limit on open descriptors. A package manager may open thousands of connections, and a service
/// starts with a limit as low as 256.
pub fn raise_descriptor_limit() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    let wanted = 65_536;
    // More than this is refused, whatever the hard limit says.
    #[cfg(target_os = "macos")]
    let wanted = crate::system::most_descriptors()?.min(65_536);
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted)));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Limits how much freed memory glibc keeps. By default each thread may get an arena of its own, and each arena
/// keeps up to twice the largest block that was ever freed.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps mallopt"))]
pub fn limit_free_memory() {
    #[cfg(target_env = "gnu")]
    for (option, value) in
        [(libc::M_ARENA_MAX, 4), (libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 1 << 20)]
    {
        // SAFETY: it takes no pointer.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Returns free memory to the system. Otherwise glibc would keep the peak of a burst for good.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps malloc_trim"))]
pub fn return_free_memory() {
    // SAFETY: it takes no pointer, and locks each arena itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Makes `command` start in a session of its own, out of reach of the terminal's signals.
#[expect(unsafe_code, reason = "the standard library has no safe way to call setsid in a child")]
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}

/// Whether this process was started with `signal` ignored, as `nohup` does.
#[expect(unsafe_code, reason = "no safe interface reads a signal's disposition without changing it")]
pub fn ignores_signal(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Drops the variables through which whoever started this process could steer its name lookups.
/// Must be called before any thread is started.
#[expect(unsafe_code, reason = "changing the environment is unsafe in general")]
pub fn forget_resolver_variables() {
    for name in ["HOSTALIASES", "LOCALDOMAIN", "RES_OPTIONS", "RESOLV_HOST_CONF"] {
        // SAFETY: the process has one thread, so nothing else can be reading the environment.
        unsafe { std::env::remove_var(name) };
    }
}

/// Whether the process has Linux's `no_new_privs` flag, under which the programs that it starts gain nothing
/// from being setuid or setgid. False where that cannot be told.
pub fn has_no_new_privileges(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.split_whitespace().eq(["NoNewPrivs:", "1"]))
}
