//! The sandbox's own terminal, driven through a real one.

use super::*;

/// An interactive shell in the project.
fn open_shell(workstation: &Workstation) -> Terminal<'_> {
    let terminal = Terminal::open(&workstation.postern, "cd ~/project; PS1='ready> ' bash --norc -i");
    terminal.shows("ready>");
    terminal
}

/// Types a command line that starts a run, and opens that run's console.
#[track_caller]
fn start_run(terminal: &Terminal, line: &str) {
    terminal.type_line(line);
    terminal.type_secret("Passphrase:", PASSPHRASE);
}

/// Waits for the person's shell to prompt on the last line.
#[track_caller]
fn await_prompt(terminal: &Terminal) {
    until("the prompt", || terminal.screen().trim_end().ends_with("ready>"));
}

#[test]
fn ctrl_c_arrives_once_ctrl_z_stops_the_job_and_the_settings_come_back() {
    isolated(|| {
        let workstation = Workstation::new();
        let child = "import os, signal, sys, threading\n\
                     signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n\
                     def count():\n  while signal.sigwait([signal.SIGINT]): os.write(1, b'<interrupt>\\n')\n\
                     threading.Thread(target=count, daemon=True).start()\n\
                     print('on', os.ttyname(0))\nprint('got', input())\nos.system('stty raw -echo')";
        workstation.write("project/child.py", child);
        let terminal = open_shell(&workstation);
        start_run(&terminal, "stty -g >before; postern run -- python3 child.py");
        terminal.shows("on /dev/pts/0");
        terminal.press("C-c");
        terminal.shows("<interrupt>");
        terminal.press("C-z");
        terminal.shows("Stopped");
        terminal.type_line("echo state $(ps -o state= -C python3); fg; stty -g | cmp - before; echo same $?");
        terminal.shows("state T");
        until("the job to go on", || workstation.outside("ps -o state= -C python3").ok() == "S\n");
        terminal.type_line("typed");
        let screen = terminal.shows("same 0");
        assert_has(&screen, &["got typed"]);
        assert_eq!(screen.matches("<interrupt>").count(), 1);
    });
}

#[test]
fn the_size_follows_the_persons_terminal() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        start_run(
            &terminal,
            "postern run -- bash -c 'trap \"stty size\" WINCH; stty size; while sleep 0.05; do :; done'",
        );
        terminal.shows("30 100");
        terminal.resize(90, 25);
        terminal.shows("25 90");
    });
}

#[test]
fn an_interactive_shell_inside_has_job_control_and_leaves_the_persons_alone() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        start_run(
            &terminal,
            "postern run -- sh -c 'bash -ic true; echo after $((6*7)); PS1=inner\\> exec bash --norc'",
        );
        terminal.shows("after 42\ninner>");
        terminal.type_line("sh -c 'echo began $((1+1)); exec sleep 600'");
        terminal.shows("began 2");
        terminal.press("C-z");
        terminal.shows("Stopped");
        terminal.type_line("kill -9 %1; disown -a; echo parent $PPID; exit 5");
        terminal.shows("parent 1");
        await_prompt(&terminal);
        terminal.type_line("echo status $?");
        terminal.shows("status 5");
    });
}

#[test]
fn in_a_pipeline_each_end_gets_the_keys_that_it_asks_for() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        let pager = "read n; echo began $n; read line
                     until stty -a </dev/tty | grep -q ' icanon'; do sleep 0.02; done
                     echo pager got $line; read key </dev/tty; echo pager read $key";
        workstation.write("project/pager", pager);
        terminal.type_line("postern run -- sh -c 'echo $((6*7)); read a; echo $a; sleep 600' | sh pager");
        terminal.shows("began 42");
        terminal.type_line("one");
        terminal.shows("pager got one");
        terminal.type_line("two");
        terminal.shows("pager read two");
        terminal.press("C-c");
        await_prompt(&terminal);
        terminal.type_line("echo status ${PIPESTATUS[0]}");
        terminal.shows("status 130");

        terminal.type_line(
            "clear; postern run -- bash -c 'echo polling $$; read -t 600 a; echo polled $a' | cat",
        );
        terminal.shows("polling 2");
        terminal.type_line("three");
        terminal.shows("polled three");
    });
}

#[test]
fn less_can_page_the_output_of_a_running_command() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        terminal.type_line("postern run -- seq -f 'line %.0f.' 1000000 | less; echo paged $((6*7))");
        terminal.shows("line 20.");
        terminal.type_line("500g");
        terminal.shows("line 510.");
        terminal.press("q");
        terminal.shows("paged 42");
    });
}

#[test]
fn a_password_is_read_from_the_terminal_without_echo_while_the_streams_are_pipes() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write("project/ask.py", "import getpass; print('length', len(getpass.getpass()))");
        let terminal = open_shell(&workstation);
        terminal.type_line("true | postern run -- python3 ask.py 2>&1 | cat");
        terminal.type_secret("Password:", "hunter2");
        assert!(!terminal.shows("length 7").contains("hunter2"));
    });
}

#[test]
fn a_background_job_runs_on_and_stops_only_to_read() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        terminal.type_line("set -b; postern run -- sh -c 'echo ran $((6*7)); read a; echo got $a' &");
        terminal.shows("Stopped");
        terminal.type_line("fg");
        until("the job to go on", || workstation.outside("ps -o state= -C postern").ok() == "S\nS\n");
        terminal.type_line("typed");
        assert_has(&terminal.shows("got typed"), &["ran 42"]);
    });
}

#[test]
fn ctrl_c_ends_a_script_that_runs_commands_in_a_loop() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write(
            "project/loop",
            "for n in 1 2; do postern run -- sh -c \"echo round $n; exec sleep 600\"; done",
        );
        let terminal = open_shell(&workstation);
        terminal.type_line("bash loop");
        terminal.shows("round 1");
        terminal.press("C-c");
        await_prompt(&terminal);
        assert!(!terminal.screen().contains("round 2"));
    });
}

#[test]
fn all_output_arrives_and_closing_the_terminal_ends_the_run() {
    isolated(|| {
        let workstation = Workstation::new();
        let terminal = open_shell(&workstation);
        start_run(&terminal, "postern run -- seq 100000; postern run --no-console -- sleep 600");
        terminal.shows("99999\n100000\n");
        until("the command", || workstation.outside("pgrep -fx 'sleep 600'").code == 0);
        drop(terminal);
        until("the sandbox to end", || workstation.outside("pgrep -x sandbox-init").code == 1);
    });
}
