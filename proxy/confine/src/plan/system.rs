//! The rules for the system's own folders, and the files in /etc that lead clients to the gate.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::unistd::{Uid, User};
use postern_types::file;

use super::builder::Builder;
use super::secret_files::MAX_COPY_BYTES;
use super::{Access, Plan, Reason};
use crate::lists::FILES;
use crate::paths::resolve;

pub(super) fn account() -> Option<User> {
    User::from_uid(Uid::effective()).ok().flatten()
}

impl Builder<'_> {
    pub fn add_system(&mut self) {
        self.set(Path::new("/"), Access::ReadOnly, Reason::System);
        for pattern in &FILES.private {
            for path in self.expand(pattern) {
                let folder = resolve(&path);
                let is_own = folder.path.starts_with(&self.plan.project) || self.homes.contains(&folder.path);
                if folder.is_folder()
                    && folder.path.parent().is_some()
                    && (pattern.starts_with('/') || !is_own)
                {
                    self.set_resolved(&folder, Access::Private, Reason::System);
                }
            }
        }
        for pattern in &FILES.system {
            let folder = resolve(Path::new(pattern));
            if folder.is_folder() {
                self.set_resolved(&folder, Access::ReadOnly, Reason::System);
            }
        }
    }

    pub fn add_generated_system_files(&mut self) {
        let resolver = format!("nameserver {}\n", Plan::NAME_SERVER);
        self.replace(Path::new("/etc/resolv.conf"), Access::Generated(resolver), Reason::Gate);
        let hosts = file::read_text(Path::new("/etc/hosts"), MAX_COPY_BYTES).unwrap_or_default();
        self.replace(Path::new("/etc/hosts"), Access::Generated(loopback_hosts(&hosts)), Reason::Gate);
        if let Ok(text) = file::read_text(Path::new("/etc/nsswitch.conf"), MAX_COPY_BYTES) {
            self.replace(
                Path::new("/etc/nsswitch.conf"),
                Access::Generated(with_plain_dns(&text)),
                Reason::Gate,
            );
        }
        let bundle = resolve(&self.context.postern.ca_bundle);
        for path in FILES.ca_bundles.iter().map(Path::new) {
            if bundle.kind.is_some() && path.exists() {
                self.replace(path, Access::CopyOf(bundle.path.clone().into()), Reason::Gate);
            }
        }
        self.replace_java_trust_stores();
        let ssh = Path::new("/etc/ssh");
        if ssh.is_dir() {
            let home = self.plan.home.clone().unwrap_or_default();
            self.copy_ssh_settings(&ssh.join("ssh_config"), ssh, &home);
            if let Some(known_hosts) = self.known_hosts() {
                self.replace(&ssh.join("ssh_known_hosts"), known_hosts, Reason::Gate);
            }
        }
        self.add_account();
    }

    /// `JAVA_TOOL_OPTIONS` could name a store too, but makes every JVM print a line that some tools trip over.
    fn replace_java_trust_stores(&mut self) {
        let ours = resolve(&self.context.postern.java_trust_store);
        if ours.kind.is_none() {
            return;
        }
        let mut stores: Vec<_> =
            FILES.java_trust_stores.iter().flat_map(|store| self.expand(store)).collect();
        let java = self.expand("$PATH/java").into_iter().find_map(|program| program.canonicalize().ok());
        if let Some(installation) = java.as_deref().and_then(|program| program.parent()?.parent()) {
            stores.push(installation.join("lib/security/cacerts"));
            stores.push(installation.join("jre/lib/security/cacerts"));
        }
        for store in stores.iter().filter(|store| store.is_file()) {
            let store = self.resolve(store).path;
            if matches!(self.access(&store), Access::ReadOnly | Access::Kept | Access::Writable) {
                self.set(&store, Access::CopyOf(ours.path.clone().into()), Reason::Gate);
            }
        }
    }

    /// Hides the sockets in read-only folders, since a read-only mount stops nobody from connecting, and those
    /// among the agent's state, where a copy of the agent that runs outside may be listening.
    pub fn hide_sockets(&mut self) {
        // procfs's reader gives up on a name that is not UTF-8, and cuts one at a space.
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let names = table.split(|byte| *byte == b'\n').filter_map(|line| {
            let start = line.iter().position(|byte| matches!(byte, b'/' | b'@'))?;
            Some(Path::new(OsStr::from_bytes(line.get(start..)?))).filter(|path| path.is_absolute())
        });
        for socket in names.collect::<BTreeSet<_>>().into_iter().map(resolve) {
            let rule = self.plan.rule_for(&socket.path);
            let is_read_only = rule.access == Access::ReadOnly && rule.reason != Reason::Setting("show");
            let is_state = rule.access == Access::Writable && matches!(rule.reason, Reason::AgentState(_));
            if (is_read_only || is_state) && socket.kind.is_some_and(|kind| kind.is_socket()) {
                self.set(&socket.path, Access::Hidden, Reason::Socket);
            }
        }
    }

    /// An account from LDAP or systemd-homed is looked up through a socket that the agent cannot reach, and
    /// ssh does not start for a user without a name.
    fn add_account(&mut self) {
        let path = Path::new("/etc/passwd");
        let Ok(text) = file::read_text(path, MAX_COPY_BYTES) else { return };
        let uid = Uid::effective().to_string();
        if !text.lines().any(|line| line.split(':').nth(2) == Some(&uid))
            && let Some(User { name, gid, dir, shell, .. }) = account()
        {
            let text =
                format!("{}\n{name}:x:{uid}:{gid}::{}:{}\n", text.trim_end(), dir.display(), shell.display());
            self.replace(path, Access::Generated(text), Reason::System);
        }
    }
}

/// Returns the lines of /etc/hosts that name loopback. Any other name must come to the gateway as a name.
fn loopback_hosts(text: &str) -> String {
    let names_loopback = |line: &&str| {
        line.split_whitespace()
            .next()
            .and_then(|word| word.parse().ok())
            .is_some_and(|ip: IpAddr| ip.is_loopback())
    };
    let lines: Vec<_> = text.lines().filter(names_loopback).collect();
    if lines.is_empty() { "127.0.0.1 localhost\n".into() } else { lines.join("\n") + "\n" }
}

/// Returns nsswitch.conf with host names looked up only in /etc/hosts and by DNS. `myhostname` asks nobody.
pub(super) fn with_plain_dns(text: &str) -> String {
    let (hosts, others): (Vec<_>, Vec<_>) =
        text.lines().partition(|line| line.trim_start().starts_with("hosts"));
    let own_name = if hosts.iter().any(|line| line.contains("myhostname")) { " myhostname" } else { "" };
    format!("{}\nhosts: files{own_name} dns\n", others.join("\n"))
}
