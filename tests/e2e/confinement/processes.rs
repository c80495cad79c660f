//! The agent's processes: what they cannot reach, and how they start and end.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process_group};

use super::*;

#[test]
fn processes_outside_cannot_be_seen_or_signalled() {
    isolated(|| {
        let workstation = Workstation::new();
        let gateway = workstation.postern.gateway_pid();
        let attempts = succeeding(&[
            &format!("grep -q serve /proc/{gateway}/cmdline"),
            "readlink /proc/1/fd/0",
            "cat /proc/1/environ",
        ]);
        let script =
            format!("ps -eo comm=; kill -KILL 1; exec bash -c {}", shlex::try_quote(&attempts).unwrap());
        assert_eq!(workstation.confined(&script).ok(), "sandbox-init\nbash\nps\n");
        assert_eq!(workstation.outside("postern run -- sh -c 'kill 0'; echo $?").ok(), "143\n");
        assert_eq!(workstation.postern.status()["state"], "unlocked");
    });
}

#[test]
fn what_hides_a_secret_cannot_be_unmounted_even_from_a_new_namespace() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write(".ssh/id_rsa", MARKER);
        let attempts = succeeding(&[
            "umount ~/.ssh",
            "unshare -rm umount -l ~/.ssh",
            "unshare -rm mount --bind ~ /mnt",
            "unshare -rm mount -o remount,bind,rw /",
        ]);
        let script = format!("unshare -rm true; grep NoNewPrivs /proc/self/status; {attempts}");
        assert_eq!(workstation.confined(&script).ok(), "NoNewPrivs:\t1\n");
    });
}

const SYSTEM_CALLS: &str = r#"
import ctypes, errno, fcntl, os, platform, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def show(name, result):
    print(name, errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed")
_, terminal = os.openpty()
numbers = {"x86_64": (16, 250), "aarch64": (29, 219)}[platform.machine()]
for name, request in ("TIOCSTI", termios.TIOCSTI), ("padded", termios.TIOCSTI | 1 << 32), ("TIOCLINUX", 0x541C):
    show(name, libc.syscall(numbers[0], terminal, ctypes.c_ulong(request), b"x"))
show("keyctl", libc.syscall(numbers[1], 0, -3, 0))
show("ptrace", libc.ptrace(16, 1, None, None))
show("io_uring", libc.syscall(425, 1, ctypes.create_string_buffer(120)))
for name in "VSOCK", "PACKET", "UNIX", "INET", "NETLINK":
    show(name, libc.socket(getattr(socket, "AF_" + name), socket.SOCK_DGRAM, 0))
"#;

#[test]
fn system_calls_that_lead_out_are_refused() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write("project/calls.py", SYSTEM_CALLS);
        let expected = "TIOCSTI EPERM\npadded EPERM\nTIOCLINUX EPERM\nkeyctl ENOSYS\nptrace EPERM\nio_uring ENOSYS\n\
                        VSOCK EAFNOSUPPORT\nPACKET EAFNOSUPPORT\nUNIX allowed\nINET allowed\nNETLINK allowed\n";
        assert_eq!(workstation.confined("python3 calls.py").ok(), expected);
    });
}

#[test]
fn only_the_standard_streams_are_inherited_and_none_may_be_a_folder() {
    isolated(|| {
        let workstation = Workstation::new();
        assert_eq!(
            workstation.confined_after("exec 7<~ 8<~/.gitconfig", "ls /proc/$$/fd; true").ok(),
            "0\n1\n2\n"
        );
        workstation.outside("postern run -- true <~").fails(2, "a standard stream is a folder");
    });
}

#[test]
fn a_redirected_input_cannot_be_changed_and_keeps_its_position() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write("notes", "one\ntwo\nthree\n");
        workstation.write("project/attempts", &succeeding(&["echo >/dev/stdin", "chmod 777 /dev/stdin"]));
        let script =
            "{ read -r; postern run -- bash -c '. ./attempts; read -r; echo $REPLY'; cat; } <~/notes";
        assert_eq!(workstation.outside(script).ok(), "two\nthree\n");
        assert_eq!(workstation.read("notes"), "one\ntwo\nthree\n");
    });
}

#[test]
fn a_log_that_is_appended_to_cannot_be_read_or_cut() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write("log", "earlier\n");
        let agent =
            "echo one; echo two >&2; test -f /dev/stdout && echo file; echo three >/dev/stdout; seq 100000";
        workstation.outside(&format!("postern run -- bash -c '{agent}' >>~/log 2>&1")).ok();
        let log = workstation.read("log");
        assert!(log.starts_with("earlier\n") && log.ends_with("\n100000\n"));
        assert_has(&log, &["\none\ntwo\nthree\n1\n"]);
    });
}

#[test]
fn a_passphrase_on_standard_input_does_not_reach_the_command() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.outside("cp $POSTERN_HOME/../passphrase ~/phrase").ok();
        let run =
            "postern --passphrase-file /dev/stdin run --allow a.test -- cat /dev/stdin ~/phrase <~/phrase";
        let ran = workstation.outside(run);
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""), "{ran:#?}");
    });
}

#[test]
fn input_output_and_exit_status_pass_through() {
    isolated(|| {
        let workstation = Workstation::new();
        assert_eq!(workstation.outside("echo in | postern run -- cat").ok(), "in\n");
        assert_eq!(workstation.confined("exit 7").code, 7);
        assert_eq!(
            workstation.postern.command("run -- sh -c 'kill -SEGV $$'").status().unwrap().signal(),
            Some(11)
        );
        assert_eq!(
            workstation.outside("nohup postern run -- sh -c 'kill -HUP $$; echo survived'").ok(),
            "survived\n"
        );
        assert_eq!(
            workstation.outside("postern run -- yes | head -1; echo ${PIPESTATUS[0]}").ok(),
            "y\n141\n"
        );
        workstation.outside("postern run -- no-such-program").fails(2, "cannot run no-such-program");
    });
}

#[test]
fn nothing_outlives_the_run_even_if_postern_is_killed() {
    isolated(|| {
        let workstation = Workstation::new();
        let is_left = || workstation.outside("pgrep -x sleep").code == 0;
        let daemon = "setsid sleep 600 >/dev/null 2>&1 & until pgrep -x sleep; do :; done";
        workstation.confined(daemon).ok();
        assert!(!is_left());

        let mut command = workstation.shell("exec postern run -- bash -c \"$1\"", &format!("{daemon}; wait"));
        let run = Started::until(command.stdout(Stdio::null()), "the daemon", is_left);
        drop(run);
        until("the daemon to end", || !is_left());
        workstation.confined("touch ~/.next").ok();
    });
}

#[test]
fn the_chain_of_parents_leads_through_the_init_to_postern_run() {
    isolated(|| {
        let workstation = Workstation::new();
        let parents = "pid=$(pgrep -x sleep); for _ in 1 2; do pid=$(ps -o ppid= -p $pid | tr -d ' '); ps -o args= -p $pid; done";
        let mut command =
            workstation.shell("exec postern run -- sh -c '(sleep 600 &); touch orphaned; read a'", "");
        let is_ready = || workstation.outside("test -e orphaned && pgrep -x sleep").code == 0;
        let _run = Started::until(command.stdin(Stdio::piped()), "an orphan", is_ready);
        assert!(workstation.outside(parents).ok().starts_with("postern-sandbox-init\npostern run -- sh"));
    });
}

/// Prints a line for each signal, in a parent and in its child.
const COUNTER: &str = "
import os, signal
signals = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH]
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
name = 'parent' if os.fork() else 'child'
os.write(1, b'ready\\n')
while True:
    os.write(1, f'{name} {signal.sigwait(signals).name}\\n'.encode())
";

#[test]
fn a_signal_to_run_reaches_the_command_and_one_to_its_group_reaches_the_job() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write("project/counter.py", COUNTER);
        let mut command =
            workstation.shell("exec env --default-signal postern run -- python3 counter.py", "");
        let mut run = Started(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(run.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut next = |count| {
            let mut lines: Vec<_> = lines.by_ref().take(count).collect();
            lines.sort();
            lines.join(", ")
        };
        assert_eq!(next(2), "ready, ready");
        for (sent, name) in [
            (Signal::TERM, "SIGTERM"),
            (Signal::INT, "SIGINT"),
            (Signal::HUP, "SIGHUP"),
            (Signal::WINCH, "SIGWINCH"),
        ] {
            kill_process_group(Pid::from_child(&run.0), sent).unwrap();
            assert_eq!(next(2), format!("child {name}, parent {name}"));
            // A copy would come before these.
            for (alone, name) in [(Signal::USR1, "SIGUSR1"), (sent, name)] {
                signal(run.0.id(), alone);
                assert_eq!(next(1), format!("parent {name}"));
            }
        }
    });
}

#[test]
fn the_kernels_settings_are_not_writable_even_through_a_new_proc() {
    isolated(|| {
        let workstation = Workstation::new();
        let check = "test -w /proc/sys/kernel/core_pattern";
        let attempts = succeeding(&[check, &format!("unshare -rmpf --mount-proc {check}")]);
        assert_eq!(workstation.confined(&attempts).ok(), "");
    });
}
