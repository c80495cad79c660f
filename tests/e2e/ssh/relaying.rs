//! Promise 7 for SSH: statuses, streams, terminals and forwards arrive as they do directly.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use rustix::process::Signal;

use super::*;

#[test]
fn the_exit_status_is_always_the_commands_own() {
    let (postern, _target) = with_target();
    let (agent, runs) = (postern.agent("--allow deploy"), size(12, 200));
    let statuses = agent.sh(&format!("for _ in $(seq {runs}); do ssh box 'exit 5'; echo $?; done"));
    assert_eq!(wait_without_timeout(&statuses), "5\n".repeat(runs as usize));

    let killed = agent.sh("ssh -v box 'kill -TERM $$'").wait().fails(255, "rtype exit-signal");
    assert!(!killed.stderr.contains("postern: "), "{killed:?}");
    let log = postern.log_with(runs as usize + 1, "call.completed");
    let last = log.all("call.completed").pop().unwrap();
    assert_eq!((&last["exit_signal"], &last["exit_status"]), (&json!("TERM"), &Value::Null));
}

#[test]
fn a_slow_reader_loses_nothing_and_stderr_stays_apart() {
    let (postern, target) = with_target();
    let sum = target.sh(&format!("head -c {}M /dev/urandom | tee big | sha256sum", size(6, 50)));
    let agent = postern.agent("--allow deploy");
    let slow = "ssh box 'echo a >&2; cat big; echo b >&2; exit 3' 2>err | (sleep 1; sha256sum); echo ${PIPESTATUS[0]}";
    assert_eq!(
        (wait_without_timeout(&agent.sh(slow)), postern.read("err")),
        (format!("{sum}3\n"), "a\nb\n".into())
    );

    // The shell's status comes first, and the output of what it left running after that.
    let late = agent.sh("ssh box '(sleep 0.5; echo late) & exit 4'").wait();
    assert_eq!((late.code, late.stdout.as_str()), (4, "late\n"));
}

#[test]
fn both_ways_beside_an_unread_channel_and_through_rekeying_in_bounded_memory() {
    let (postern, target) = with_target();
    target.configure("HostKey $PWD/host\nRekeyLimit 1M");
    ask_once(&postern);
    let (agent, megabytes) = (postern.agent("--allow deploy"), size(32, 500));
    // A forward on the same connection, flooded by a server and read by nobody.
    let flood = "import socket, threading; server = socket.create_server(('127.0.0.1', 0))\n\
                 def flood():\n  client = server.accept()[0]; open('flooding', 'w')\n  while True: client.sendall(bytes(65536))\n\
                 threading.Thread(target=flood, daemon=True).start(); print(server.getsockname()[1], end='')";
    let port = agent.py(flood).ok();
    let before = Usage::of(postern.gateway_pid()).memory;
    let echo = agent.sh(&format!(
        "(until [ -e flooding ]; do sleep 0.05; done; head -c {megabytes}M /dev/zero) |
         ssh -o RekeyLimit=1M -L $PWD/unread:127.0.0.1:{port} box cat | {{ head -c {megabytes}M | wc -c; touch echoed; }}"
    ));
    let unread = postern.connect_to("unread");
    // Sampled, since the kernel's own peak is that of the passphrase's hashing.
    let (mut peak, began) = (before, std::time::Instant::now());
    while !postern.path("echoed").exists() {
        assert!(began.elapsed().as_secs() < size(120, 900).into(), "the transfer is stuck");
        peak = peak.max(Usage::of(postern.gateway_pid()).memory);
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(unread);
    assert_eq!(echo.ok(), format!("{}\n", megabytes << 20));
    eprintln!("the gateway grew from {before} KiB to {peak} KiB");
    assert!(peak - before < 48 << 10);
}

#[test]
fn a_command_may_be_silent_for_eleven_minutes() {
    let (postern, _target) = with_target();
    let speed = size(30, 1);
    if speed > 1 {
        postern.stop(Signal::TERM);
        postern.serve_with_faketime(&[("FAKETIME", &format!("+0 x{speed}"))]);
        postern.person("unlock").ok();
    }
    let agent = postern.agent("--allow deploy");
    // The handshake's 30 seconds pass quickly too, so one that a busy machine misses is made again.
    let silent = format!(
        "until ssh box 'sleep {}; echo awake' 2>err; do grep -q 'timed out.*RETRY_SAFE' err || exit; done",
        660 / speed
    );
    assert_eq!(wait_without_timeout(&agent.sh(&silent)), "awake\n");
    assert!(
        postern.log_with(1, "call.completed").one("call.completed")["duration_ms"].as_u64() >= Some(660_000)
    );
}

#[test]
fn a_closed_pipe_ends_the_command() {
    let (postern, target) = with_target();
    let agent = postern.agent("--allow deploy");
    // With its input open, `ssh` itself would discard the output for ever.
    for command in [
        "mkfifo open; ssh box yes <>open",
        "ssh box 'while echo y; do sleep 0.1; done' <>open",
        "ssh box yes y",
    ] {
        let ran = agent.sh(&format!("{command} | head -1")).wait();
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("y\n", ""));
        until("the target to be hung up on", || target.open_connections() == 0);
    }
    // One that writes no more goes on, and its status is heard.
    let quiet = "ssh box 'until [ -e closed ]; do sleep 0.05; done; echo lost; sleep 2; exit 7' <>open | { exec <&-; echo shut; }";
    let quiet = agent.sh(&format!("{quiet}; exit ${{PIPESTATUS[0]}}"));
    quiet.wait_for("shut");
    target.sh("touch closed");
    assert_eq!(quiet.wait().code, 7);
}

#[test]
fn a_terminal_has_its_size_and_passes_on_resizing_and_interrupts() {
    let (postern, _target) = with_target();
    ask_once(&postern);
    let terminal = Terminal::open(
        &postern,
        "postern run --unconfined --passphrase-file passphrase --allow deploy -- ssh box",
    );
    terminal.shows("$");
    terminal.type_line("echo size $(stty size) $TERM.");
    assert_has(&terminal.shows("size 30 100"), &["size 30 100 tmux"]);
    terminal.type_line("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re''sized");
    terminal.resize(120, 40);
    terminal.shows("resized");
    terminal.type_line("sh -c 'echo sle\"\"eping; exec sleep 600'");
    terminal.shows("sleeping");
    terminal.press("C-c");
    terminal.shows("^C");
    terminal.type_line("exit $?");
    terminal.shows("ended with 130");
    assert_eq!(postern.log().field("call.requested", "kind"), ["shell"]);
}

#[test]
fn only_harmless_variables_are_passed_on() {
    let (postern, _target) = with_target();
    let sent = "LC_TIME=C GIT_PROTOCOL=version=2 LC_NAME=../x LD_PRELOAD=x BASH_ENV=x GIT_DIR=x";
    let seen = postern.agent("--allow deploy").sh(&format!("ssh -o 'SetEnv {sent}' box env")).ok();
    assert_has(&seen, &["LANG=C.UTF-8\n", "LC_TIME=C\n", "GIT_PROTOCOL=version=2\n"]);
    assert!(!seen.contains("=x\n") && !seen.contains("LC_NAME"), "{seen}");
}

#[test]
fn a_local_forward_is_a_call_that_a_person_approves() {
    let (postern, target) = with_target();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (agent, address) = (postern.agent("--allow deploy"), server.local_addr().unwrap());
    let denied = agent.sh(&format!("ssh -W {address} box"));
    assert_has(text(&postern.deny()["call"]), &["ssh forward on deploy@h.test", &address.to_string()]);
    denied.wait().fails(255, "approval_denied");
    assert_eq!(target.connections(), 0);

    let other = postern.agent("--allow deploy");
    other.sh(&format!("exec ssh -N -L $PWD/near:{address} box"));
    let mut near = postern.connect_to("near");
    postern.approve();
    // The server answers and half closes first, and only then reads.
    let mut far = server.accept().unwrap().0;
    far.write_all(b"hello").and_then(|()| far.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(io::read_to_string(&near).unwrap(), "hello");
    std::thread::spawn(move || near.write_all(&vec![0; 3 << 20]).unwrap());
    assert_eq!(io::copy(&mut far, &mut io::sink()).unwrap(), 3 << 20);
    assert_eq!(postern.log_with(1, "call.completed").one("call.completed")["bytes_sent"], 3 << 20);
}

#[test]
fn a_burst_through_a_forward_gets_through() {
    let (postern, _target) = with_target();
    ask_once(&postern);
    let (agent, server) = (postern.agent("--allow deploy"), TcpListener::bind("127.0.0.1:0").unwrap());
    // Having gone into the background, `ssh` is still the agent's.
    agent.sh(&format!("ssh -fN -L $PWD/near:{} box", server.local_addr().unwrap())).ok();
    std::thread::spawn(move || {
        server.incoming().take(24).for_each(|far| far.unwrap().write_all(b"hello").unwrap())
    });
    let connect = |_| postern.connect_to("near");
    for near in (0..24).map(connect).collect::<Vec<_>>() {
        assert_eq!(io::read_to_string(near).unwrap(), "hello");
    }
}

#[test]
fn dropbear_serves_as_well() {
    let (postern, target) = (Postern::with(SETTINGS), Target::dropbear());
    target.add_to(&postern, "deploy", "");
    let (agent, port) = (postern.agent("--allow deploy"), target.port);
    let ran = agent.sh(&format!("echo in | ssh -p {port} deploy@h.test 'cat; echo err >&2; exit 5'")).wait();
    assert_eq!((ran.code, ran.stdout.as_str(), ran.stderr.as_str()), (5, "in\n", "err\n"));
    agent.sh(&format!("head -c 3M /dev/urandom >a; scp -O -P {port} a deploy@h.test:; ssh -p {port} deploy@h.test cat a | cmp - a")).ok();
}
