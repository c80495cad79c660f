//! `postern run` as a parent, and `postern env`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::*;

#[test]
fn run_starts_and_unlocks_a_gateway_that_outlives_it() {
    let (postern, origin) = (Postern::initialised(""), Origin::start());
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let locked = postern.cli(&format!("run -- curl -sS {}", origin.url("/")));
    assert_has(
        &locked.stderr,
        &[
            "started the gateway",
            "calls are refused until `postern unlock`",
            "open it in another terminal",
            "vault_locked",
        ],
    );
    assert_eq!(postern.person(&format!("run --allow api -- curl -sS {}", origin.url("/"))).ok(), "ok");
    assert_eq!(postern.status()["state"], "unlocked");
}

#[test]
fn the_child_gets_the_variables_of_env_and_no_ssh_agent() {
    let (postern, _origin) = Postern::with_api("");
    let variables = postern.cli("env --json").json().remove(0);
    let child = postern.sh("SSH_AUTH_SOCK=/agent API_TOKEN=a-real-one postern run --unconfined -- env").ok();
    for (name, value) in variables.as_object().unwrap() {
        assert_has(&child, &[&format!("{name}={}\n", text(value))]);
    }
    assert!(!child.contains("SSH_AUTH_SOCK") && !child.contains("a-real-one"));
    assert_eq!(variables["https_proxy"], format!("http://{}", text(&postern.status()["proxy"])));
    assert_eq!(
        (&variables["SSL_CERT_FILE"], text(&variables["NO_PROXY"])),
        (&postern.status()["ca_bundle"], "localhost,127.0.0.1,::1,0.0.0.0")
    );
}

#[test]
fn input_exit_status_and_signals_pass_through() {
    let postern = Postern::with("");
    assert_eq!(postern.sh("echo in | postern run --unconfined -- cat").ok(), "in\n");
    assert_eq!(postern.cli("run -- sh -c 'exit 7'").code, 7);
    assert_eq!(postern.command("run -- sh -c 'kill -SEGV $$'").status().unwrap().signal(), Some(11));
    assert_eq!(
        postern.sh("nohup postern run --unconfined -- sh -c 'kill -HUP $$; echo survived'").ok(),
        "survived\n"
    );
    postern.cli("run -- no-such-program").fails(2, "cannot run no-such-program");

    let script = "run -- sh -c 'trap \"exit 9\" TERM; touch ready; while :; do sleep 0.05; done'";
    let mut run = postern.command(script).stderr(Stdio::null()).spawn().unwrap();
    until("the child", || postern.path("ready").exists());
    signal(run.id(), Signal::TERM);
    assert_eq!(run.wait().unwrap().code(), Some(9));
}

#[test]
fn on_a_terminal_ctrl_c_arrives_once_and_job_control_works() {
    let postern = Postern::initialised("");
    // On a thread, since a handler could cut into a `print`, or be put off until `input` returns.
    let child = "import os, signal, sys, threading\n\
                 signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n\
                 def count():\n  while signal.sigwait([signal.SIGINT]): os.write(1, b'<interrupt>\\n')\n\
                 threading.Thread(target=count, daemon=True).start()\n\
                 print('tty', sys.stdin.isatty())\nprint('got', input())";
    postern.write("child.py", child);
    let terminal = Terminal::open(&postern, "PS1='ready> ' bash --norc -i");
    // Typed any sooner, the line would be echoed twice.
    terminal.shows("ready>");
    terminal.type_line("postern run --unconfined -- python3 child.py");
    terminal.type_secret("Passphrase:", PASSPHRASE);
    terminal.shows("tty True");
    terminal.press("C-c");
    terminal.shows("<interrupt>");
    terminal.press("C-z");
    terminal.shows("Stopped");
    terminal.type_line("fg");
    until("the job to be back", || terminal.screen().matches("python3 child.py").count() >= 3);
    terminal.type_line("on");
    assert_eq!(terminal.shows("got on").matches("<interrupt>").count(), 1);
    assert_eq!(postern.status()["state"], "unlocked");
}

/// Prints a line for each signal. Python merges like signals that are close together; its wakeup pipe does not.
const COUNTER: &str = "
import os, signal, sys
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for name in 'CONT HUP INT TERM USR1 USR2 WINCH'.split():
    signal.signal(signal.Signals['SIG' + name], lambda *_: None)
if sys.argv[1:]:
    os.setsid()
signal.alarm(120)
print('ready', flush=True)
while (got := signal.Signals(os.read(reader, 1)[0])) != signal.SIGUSR2:
    print(got.name, flush=True)
";

#[test]
fn a_signal_arrives_once_whether_it_was_sent_to_run_or_to_its_group() {
    let postern = Postern::with("");
    postern.write("counter.py", COUNTER);
    for mode in ["", "in-a-group-of-its-own"] {
        // Tests that were started in the background would hand down an ignored SIGINT.
        let mut command = postern.program("env");
        command.args(
            format!("--default-signal postern run --unconfined -- python3 counter.py {mode}")
                .split_whitespace(),
        );
        let mut run = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "ready");
        let (group, mut next) = (Pid::from_child(&run), || lines.next().unwrap_or_default());
        for (sent, name) in [
            (Signal::TERM, "SIGTERM"),
            (Signal::INT, "SIGINT"),
            (Signal::HUP, "SIGHUP"),
            (Signal::CONT, "SIGCONT"),
            (Signal::WINCH, "SIGWINCH"),
        ] {
            kill_process_group(group, sent).unwrap();
            assert_eq!(next(), name, "{mode}");
            // A copy would come no later than this one, and so before the next.
            for (alone, name) in [(Signal::USR1, "SIGUSR1"), (sent, name)] {
                signal(run.id(), alone);
                assert_eq!(next(), name, "{mode}");
            }
        }
        signal(run.id(), Signal::USR2);
        assert_eq!(next(), "");
        assert!(run.wait().unwrap().success());
        assert!(rustix::process::test_kill_process_group(group).is_err(), "something was left in the group");
    }
}

#[test]
fn in_a_pipeline_both_ends_keep_the_terminal() {
    let postern = Postern::with("");
    let terminal = Terminal::open(&postern, "bash --norc -i");
    let pager = "(read line; echo \"pager got $line\"; read key </dev/tty; echo \"pager read $key\")";
    terminal.type_line(&format!("postern run --unconfined -- sh -c 'echo $((6*7)); read a; echo $a; sleep 600' | (read n; echo \"began $n\"; {pager})"));
    terminal.shows("began 42");
    terminal.type_line("one");
    terminal.shows("pager got one");
    terminal.type_line("two");
    terminal.shows("pager read two");
    terminal.press("C-c");
    terminal.type_line("echo status ${PIPESTATUS[0]}");
    terminal.shows("status 130");
}

#[test]
fn the_closing_summary_has_a_line_for_each_host_and_counts_the_rest() {
    let postern = Postern::with("[approval]\ntimeout_seconds = 0");
    let mut agent = postern.agent("");
    agent.sh("curl -s 'http://{one,two}.test/[1-3]' -: -s -H 'Bad Name: 1' http://one.test/").ok();
    agent.sh("curl -s 'http://host-[1-25].test/'").ok();
    assert_has(
        &agent.exit(),
        &[
            "approval_expired: GET http://one.test/1 and 2 more: this needs",
            "approval_expired: GET http://two.test/1 and 2 more: this needs",
            "ambiguous_request: the request can be read",
            "approval_expired: GET http://host-17.test/: this needs",
            "approval_expired, 8 times: further calls",
        ],
    );
}
