//! A gateway stays within reach of `lock` and `stop`, and leaves a home alone once that is not its own.

use std::os::unix::net::UnixListener;
use std::process::{Child, Stdio};

use rustix::process::Signal;

use crate::harness::*;

fn start(postern: &Postern, arguments: &str) -> Child {
    let mut command = postern.command(&format!("--passphrase-file passphrase {arguments}"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(command: Child) -> Ran {
    command.wait_with_output().unwrap().into()
}

fn is_running(pid: u32) -> bool {
    postern_os::instance(pid).is_ok()
}

fn suspend(postern: &Postern) {
    let pid = postern.gateway_pid();
    signal(pid, Signal::STOP);
    until("every thread of the gateway to be suspended", || {
        postern.sh(&format!("grep -L 'State:.T' /proc/{pid}/task/*/status")).stdout.is_empty()
    });
}

/// Names every file in the home with its inode, size and time of change.
fn listing(postern: &Postern) -> String {
    postern.sh("find home -printf '%p %i %s %C@\\n' | sort").ok()
}

#[test]
fn lock_locks_whatever_has_become_of_the_control_socket() {
    let (postern, origin) = Postern::with_api("");
    let other = Postern::with("");
    let link_to_other = format!("ln -sf {} home/control.sock", other.path("home/control.sock").display());
    for damage in [
        "rm home/control.sock",
        "rm home/control.sock home/last-boot.json",
        "touch plain; mv plain home/control.sock",
        &link_to_other,
    ] {
        let agent = postern.agent("--allow api");
        postern.sh(damage).ok();
        assert_has(&postern.cli("lock").ok(), &["Locked."]);
        agent.curl(&origin.url("/")).reply().refused("vault_locked");
        postern.person("unlock").ok();
    }
    assert!(origin.seen().is_empty());
    assert_eq!(other.status()["state"], "unlocked");
}

#[test]
fn a_gateway_that_cannot_make_its_socket_again_locks_itself_and_can_be_stopped() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    suspend(&postern);
    postern.sh("rm home/control.sock; mkdir -p home/control.sock/full").ok();
    signal(postern.gateway_pid(), Signal::CONT);
    postern.cli("lock").fails(2, "MAY STILL BE UNLOCKED").fails(2, "cannot be reached through");
    agent.curl(&origin.url("/")).reply().refused("vault_locked");
    postern.cli("stop").ok();
    assert_eq!(postern.log().field("vault.locked", "cause"), ["fault"]);
}

#[test]
fn every_command_ends_and_names_a_suspended_gateway_and_stop_ends_it() {
    for has_socket in [true, false] {
        let postern = Postern::with("");
        let pid = postern.gateway_pid();
        suspend(&postern);
        if !has_socket {
            postern.sh("rm home/control.sock").ok();
        }
        let commands = [
            "lock",
            "status",
            "unlock",
            "sessions",
            "approvals",
            "env",
            "apply",
            "serve",
            "console --print-url",
            "credential list",
            "audit log",
            "audit verify",
            "run -- touch ran",
            "ssh-proxy box 22",
            "doctor",
        ];
        for (arguments, command) in commands.map(|arguments| (arguments, start(&postern, arguments))) {
            let code = if arguments == "doctor" { 1 } else { 2 };
            finish(command).fails(code, &format!("(pid {pid})")).fails(code, "postern stop");
        }
        assert!(!postern.path("ran").exists());

        assert_has(&postern.cli("stop").ok(), &["Stopped the gateway"]);
        assert!(!is_running(pid));
        postern.log().one("gateway.stopped");
    }
}

#[test]
fn a_command_that_is_already_connected_ends_when_the_gateway_is_suspended() {
    let postern = Postern::with("");
    let terminal = Terminal::open(&postern, "postern approvals --passphrase-file passphrase");
    terminal.shows("nothing is waiting");
    let mut following = start(&postern, "audit log --follow");
    std::io::Read::read_exact(following.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    suspend(&postern);
    finish(following).fails(2, "does not answer");
    assert_has(&terminal.shows("ended with 2"), &["does not answer"]);
}

#[test]
fn stop_ends_only_the_gateway_of_its_own_home() {
    let postern = Postern::with("");
    assert_has(
        &postern.sh("cp -a home copy; POSTERN_HOME=copy postern stop").ok(),
        &["No gateway is running"],
    );
    assert_eq!(postern.status()["state"], "unlocked");
    postern.cli("stop").ok();
    assert_has(&postern.cli("stop").ok(), &["No gateway is running"]);
    // A socket that something else listens on is not a gateway.
    postern.sh("rm home/control.sock").ok();
    let _stranger = UnixListener::bind(postern.path("home/control.sock")).unwrap();
    assert_has(&postern.cli("lock").ok(), &["No gateway is running"]);
    assert_eq!(postern.log().field("vault.locked", "cause"), ["gateway_stopped"]);
}

#[test]
fn stop_kills_a_gateway_that_is_stuck_and_says_that_its_log_is_unfinished() {
    let postern = Postern::initialised("");
    let stuck = "import fcntl, os, signal, socket\n\
                 signal.signal(signal.SIGTERM, signal.SIG_IGN)\n\
                 fcntl.flock(os.open('home', os.O_RDONLY), fcntl.LOCK_EX)\n\
                 server = socket.socket(socket.AF_UNIX); server.bind('home/control.sock'); server.listen()\n\
                 signal.pause()";
    let gateway = Started(postern.program("python3").args(["-c", stuck]).spawn().unwrap());
    postern.connect_to("home/control.sock");
    postern.cli("stop").fails(2, "killing it").fails(2, "did not finish writing its log");
    assert!(!is_running(gateway.0.id()));
}

#[test]
fn a_gateway_writes_nothing_into_a_home_that_is_no_longer_its_own() {
    for (replace, cause) in [
        ("mv home old", "another folder has taken its place"),
        ("rm -r home", "another folder has taken its place"),
    ] {
        let (postern, origin) = Postern::with_api("");
        let agent = postern.agent("--allow api");
        agent.curl(&origin.url("/before")).reply().ok();
        let old_gateway = postern.gateway_pid();
        // Suspended, it meets the new home before it has had a chance to notice that the old one went.
        suspend(&postern);
        postern
            .sh(&format!(
                "cp -a home seed; {replace}; mkdir -m 700 home; cp seed/config.toml seed/root.pem home"
            ))
            .ok();
        postern.person("init").ok();
        let new_gateway = Started(start(&postern, "serve"));
        until("the new gateway", || postern.cli("status").code == 0);
        let before = listing(&postern);

        let call = agent.curl(&origin.url("/after"));
        signal(old_gateway, Signal::CONT);
        call.wait();
        until("the old gateway to stop", || !is_running(old_gateway));
        assert_has(&postern.read("diagnostics"), &["no longer this gateway's home", cause]);
        assert_eq!(listing(&postern), before);
        assert_eq!(origin.seen().len(), 1);
        assert_eq!(postern.status()["pid"], new_gateway.0.id());
        postern.person("unlock").ok();
        postern.cli("audit verify").ok();
        assert!(postern.cli("credential list --json").json().is_empty());
    }
}

#[test]
fn a_moved_home_is_not_made_again_and_works_in_its_new_place() {
    for is_unlocked in [true, false] {
        let (postern, _origin) = Postern::with_api("");
        if !is_unlocked {
            postern.cli("lock").ok();
        }
        postern.sh("mv home moved").ok();
        until("the gateway to stop", || !is_running(postern.gateway_pid()));
        assert_has(&postern.read("diagnostics"), &["it was moved or deleted"]);
        assert!(!postern.path("home").exists());

        postern.sh("mv moved home").ok();
        postern.serve();
        postern.person("unlock").ok();
        postern.cli("audit verify").ok();
        assert_has(&postern.cli("credential list").ok(), &["api"]);
    }
}

#[test]
fn a_gateway_neither_overwrites_another_vault_nor_brings_back_a_deleted_one() {
    let other = Postern::initialised("");
    let swap = format!("cp {} home/vault.json", other.path("home/vault.json").display());
    for (change, cause) in [(swap.as_str(), "another vault"), ("rm -r home/*", "were moved or deleted")] {
        let postern = Postern::with("");
        suspend(&postern);
        postern.sh(change).ok();
        let vault = postern.read("home/vault.json");
        signal(postern.gateway_pid(), Signal::CONT);
        until("the gateway to stop", || !is_running(postern.gateway_pid()));
        assert_has(&postern.read("diagnostics"), &[cause]);
        assert_eq!(postern.read("home/vault.json"), vault);
    }
}

#[test]
fn no_command_reports_success_for_what_the_log_does_not_have() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/")).reply().ok();
    let session = postern.session();
    postern.break_disk(true);
    postern.cli(&format!("revoke {session}")).fails(2, "is revoked").fails(2, "not in the log");
    assert!(postern.cli("sessions --json").json().is_empty());
    postern.cli("lock").fails(2, "the vault is locked").fails(2, "not in the log");
    assert_eq!(postern.status()["state"], "locked");
    postern.cli("stop").fails(2, "did not finish writing its log");
}

#[test]
fn a_change_that_is_saved_but_cannot_be_logged_says_both() {
    let (postern, _origin) = Postern::with_api("");
    // The vault fits within this limit. The file of the log does not.
    let limit = postern.path("home/vault.json").metadata().unwrap().len() + 2048;
    let log = postern.sh("ls home/audit/*.redb | tail -1").ok();
    postern.log();
    suspend(&postern);
    // The next commit has to put the removed file back, which the limit forbids.
    postern.sh(&format!("prlimit --pid {} --fsize={limit}:; rm {}", postern.gateway_pid(), log.trim())).ok();
    signal(postern.gateway_pid(), Signal::CONT);
    postern.person("credential remove api").fails(2, "the change is saved").fails(2, "not in the log");
    assert!(postern.cli("credential list --json").json().is_empty());
    postern.break_disk(false);
    until("the log to recover", || postern.status()["log_failure"].is_null());
    postern.log().one("credential.removed");
}
