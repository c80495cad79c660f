//! What the kernel says about a process that is supposed to be in a sandbox, or to have started one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use postern_types::ProcessKey;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::DumpableBehavior;

use super::process::{ancestor, open};
use crate::Ancestor;

/// Loopback, and the idle devices that the kernel puts in every namespace once their driver is loaded.
const UNCONNECTED_INTERFACES: [&str; 10] =
    ["lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0"];

/// A process chooses its own name, which need not be UTF-8.
fn read(pid: u32, name: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    open(pid, name)?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn status_field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
}

fn shares_namespace(pid: u32, kind: &str) -> io::Result<bool> {
    Ok(fs::read_link(format!("/proc/{pid}/ns/{kind}"))? == fs::read_link(format!("/proc/self/ns/{kind}"))?)
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

/// Succeeds only if the process has namespaces of its own with no way to a network, can gain no privileges, is
/// under seccomp, and cannot see the file `secret`. The error says what is missing.
pub fn check_isolation(process: ProcessKey, secret: &Path) -> io::Result<()> {
    let pid = process.pid;
    for kind in ["user", "mnt", "pid", "net", "ipc"] {
        require(!shares_namespace(pid, kind)?, &format!("it has no {kind} namespace of its own"))?;
    }
    let status = read(pid, "status")?;
    require(status_field(&status, "NoNewPrivs") == "1", "it can gain privileges")?;
    require(status_field(&status, "Seccomp") == "2", "it has no seccomp filter")?;

    let devices = read(pid, "net/dev")?;
    let mut interfaces = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    require(interfaces.all(|name| UNCONNECTED_INTERFACES.contains(&name)), "it has a network interface")?;
    let routes = read(pid, "net/route")?;
    require(routes.lines().skip(1).all(|route| route.starts_with("lo\t")), "it has a route to a network")?;

    let root = rustix::fs::open(format!("/proc/{pid}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let secret = secret.canonicalize()?;
    let is_hidden =
        match rustix::fs::statat(root, secret.strip_prefix("/").unwrap_or(&secret), AtFlags::empty()) {
            Ok(file) => file.st_size == 0,
            Err(Errno::NOENT | Errno::NOTDIR) => true,
            Err(error) => return Err(error.into()),
        };
    require(is_hidden, &format!("it can see {}", secret.display()))?;
    // All of the above was read by PID.
    crate::process::check_alive(process)
}

/// Succeeds only if the process runs the same program as this one: an identical file, or the file that was at
/// the same path before or after an upgrade. In another user namespace, any file could be mounted at that path.
pub fn check_same_program(process: &Ancestor) -> io::Result<()> {
    let key = process.instance.key;
    require(shares_namespace(key.pid, "user")?, "it is in another user namespace")?;
    let has_same_path =
        process.executable.is_some() && process.executable == ancestor(std::process::id())?.executable;
    if !has_same_path {
        let own = crate::digest::sha256(&File::open("/proc/self/exe")?)?;
        require(crate::identify(process)?.program.sha256 == own, "it runs another program")?;
    }
    crate::process::check_alive(key)
}

/// Lets other processes of this user see which program this one runs, until `forbid_tracing` is called again.
pub fn allow_inspection() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

/// Translates the PID by which `viewer` knows one of its descendants into the one that it has here.
pub fn translate_pid(viewer: ProcessKey, pid: u32) -> io::Result<u32> {
    let pids_of = |pid| -> io::Result<Vec<u32>> {
        let status = read(pid, "status")?;
        Ok(status_field(&status, "NSpid")
            .split_whitespace()
            .filter_map(|number| number.parse().ok())
            .collect())
    };
    let depth = pids_of(viewer.pid)?.len().saturating_sub(1);
    if depth == 0 {
        return Ok(pid);
    }
    let mut descendants = crate::descendants(viewer)?.into_iter().map(|process| process.pid);
    descendants
        .find(|own| pids_of(*own).is_ok_and(|pids| pids.get(depth) == Some(&pid)))
        .ok_or_else(crate::process::gone)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    /// What `check_isolation` says of a process that these words start.
    fn fault_under(wrapper: &str) -> String {
        let script = format!("exec {wrapper} sh -c 'echo; read x'");
        let mut command = Command::new("sh");
        let mut child =
            command.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let top = crate::instance(child.id()).unwrap().key;
        let process = crate::descendants(top).unwrap().pop().unwrap_or(top);
        let fault = check_isolation(process, &std::env::current_exe().unwrap()).unwrap_err();
        child.wait().unwrap();
        fault.to_string()
    }

    #[test]
    fn a_partial_sandbox_is_not_isolation() {
        assert_eq!(fault_under(""), "it has no user namespace of its own");
        assert_eq!(fault_under("unshare -rmpif"), "it has no net namespace of its own");
        // Which check fails depends on whether the tests themselves run under seccomp.
        let fault = fault_under("unshare -rmpinf setpriv --no-new-privs");
        assert!(fault == "it has no seccomp filter" || fault.starts_with("it can see"), "{fault}");
    }
}
