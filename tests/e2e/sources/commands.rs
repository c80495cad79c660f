//! A secret that a command prints.

use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_command_is_run_once_an_epoch_with_only_the_environment_that_was_sealed() {
    let (postern, origin) = (Postern::initialised(""), Origin::start());
    postern
        .write("manager", "echo \"$KEY $POISON\" >>~/runs; echo noise >&2; setsid sleep 5 2>&- & cat ~/kept");
    postern.write("kept", &format!("{SECRET}\r\n"));
    let add = format!(
        "KEY=inner-key postern credential add api --passphrase-file passphrase --url {} --bearer --command 'sh ~/manager'",
        origin.url("")
    );
    postern.sh(&format!("{add} --command-env UNSET")).fails(2, "UNSET is not set");
    postern.sh(&format!("{add} --command-env KEY")).ok();
    postern.serve_with(&[("POISON", "poison")]);
    postern.person("unlock").ok();
    postern.apply("permit (principal, action, resource);");
    let agent = postern.agent("");
    let echoed = agent.sh(&format!("curl -sSf --parallel '{}'", origin.url("/echo?[1-5]"))).ok();
    assert_eq!(origin.last().header("authorization"), format!("Bearer {SECRET}"));
    assert_eq!(
        postern.read("runs"),
        "inner-key \ninner-key \n",
        "once when it was added, and once for the calls"
    );
    let told = [
        echoed,
        postern.cli("credential list --json").ok(),
        postern.log().text(),
        postern.read("diagnostics"),
    ]
    .concat();
    assert!(!told.contains(SECRET) && !told.contains("inner-key") && !told.contains("noise"), "{told}");

    postern.write("kept", "replaced-in-the-manager");
    postern.sh("KEY=inner-key postern credential rotate api --passphrase-file passphrase --command 'sh ~/manager' --command-env KEY").ok();
    agent.curl(&origin.url("/")).reply().ok();
    assert_eq!(origin.last().header("authorization"), "Bearer replaced-in-the-manager");

    postern.cli("lock").ok();
    postern.person("unlock").ok();
    postern.sh("rm kept").ok();
    let refusal = agent.curl(&origin.url("/")).reply().refused("upstream_failed");
    assert_has(text(&refusal["message"]), &["the command sh", "exit status: 1"]);
    for (command, words) in
        [("false", "it failed"), ("true", "the secret is empty"), ("yes", "64 KiB"), ("seq 9000", "16 KiB")]
    {
        postern.person(&format!("credential rotate api --command '{command}'")).fails(1, words);
    }
    postern.person_with("credential rotate api", "stored-again").ok();
    agent.curl(&origin.url("/")).reply().ok();
    assert_eq!(origin.last().header("authorization"), "Bearer stored-again");
}

#[test]
fn a_call_that_is_given_up_while_its_command_hangs_never_left_and_a_lock_ends_the_whole_pipeline() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    postern.write("manager", &format!("echo {SECRET}"));
    postern
        .person(&format!(
            "credential add api --url {} --bearer --command 'sh ~/manager | cat'",
            origin.url("")
        ))
        .ok();
    postern.write("manager", "echo $$ >~/hung; exec sleep 600");
    let agent = postern.agent("--allow api");
    let call = agent.curl(&format!("-d x {}", origin.url("/")));
    let hung = eventually("the command to run", || postern.read("hung").trim().parse().ok());
    call.kill();
    assert!(postern.log_with(1, "call.failed_before_dispatch").all("call.outcome_unknown").is_empty());
    postern.cli("lock").ok();
    until("the command to end", || postern_os::instance(hung).is_err());
}

#[test]
fn a_signal_ends_a_command_that_is_being_tried_and_afterwards_works_as_ever() {
    let postern = Postern::initialised("");
    let add = "credential add api --url https://api.test --bearer --command 'sh ~/manager | cat'";
    postern.write("manager", "echo $$ >~/hung; exec sleep 600");
    let mut adding = Started(postern.command(add).stderr(Stdio::null()).spawn().unwrap());
    let hung = eventually("the command to run", || postern.read("hung").trim().parse().ok());
    signal(adding.0.id(), Signal::TERM);
    assert_eq!(adding.ended().code(), Some(2));
    until("the command to end", || postern_os::instance(hung).is_err());

    postern.write("manager", &format!("echo {SECRET}"));
    let terminal = Terminal::open(&postern, &format!("echo $BASHPID >shell; postern {add}"));
    terminal.shows("Passphrase:");
    postern.sh("kill $(cat /proc/$(cat shell)/task/*/children)").ok();
    terminal.shows("ended with 143");
}

#[test]
fn credential_errors_reports_a_locked_vault_without_asking_for_the_passphrase() {
    let postern = Postern::initialised("");
    postern.serve();
    postern.cli("credential errors").fails(1, "the vault is locked");
    postern.person("unlock").ok();
    postern.cli("credential errors").fails(1, "needs the passphrase");
}

#[test]
fn what_a_failing_command_wrote_is_shown_to_a_person_and_never_to_the_agent() {
    let (postern, origin) = (Postern::initialised(""), Origin::start());
    postern.serve_through("setpriv --no-new-privs", &[]);
    postern.person("unlock").ok();
    postern.write("manager", &format!("echo 'signing in' >&2; echo {SECRET}"));
    let added = postern
        .person(&format!("credential add api --url {} --bearer --command 'sh ~/manager'", origin.url("")));
    assert_has(&added.stderr, &["signing in", "NoNewPrivileges"]);

    let script =
        "echo printed-first; echo 'not signed in: printed-first' >&2; yes noise | head -c 999999 >&2; exit 3";
    postern.write("manager", script);
    let agent = postern.agent("--allow api");
    let refusal = agent.curl(&origin.url("/")).reply().refused("upstream_failed").to_string();
    assert_has(&refusal, &["exit status: 3", "NoNewPrivileges", "postern credential errors"]);
    let status = agent.sh("postern status; postern doctor; true").ok();
    assert_has(&status, &["the command of api gave no secret"]);
    let asked =
        agent.sh("postern credential errors --passphrase-file passphrase").wait().fails(1, "is for a person");
    let told =
        [refusal, status, format!("{asked:?}"), postern.log().text(), postern.read("diagnostics")].concat();
    assert!(!told.contains("not signed in"), "{told}");

    postern.cli("credential errors").fails(1, "needs the passphrase");
    let shown = postern.person("credential errors").ok();
    assert_has(&shown, &["api", "exit status: 3", "not signed in: *************"]);
    assert!(shown.len() < 20_000);

    postern.write("manager", &format!("echo {SECRET}"));
    until("the command to be run again", || {
        agent.curl(&origin.url("/")).wait().code == 0 && !origin.seen().is_empty()
    });
    assert!(postern.status()["credential_failure"].is_null());
}
