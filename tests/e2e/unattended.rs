//! `postern run --unattended`: one command for a job that has nobody to ask.

use std::process::Stdio;

use crate::harness::*;

/// A home with a credential for the origin, and no gateway.
fn machine() -> (Postern, Origin) {
    let (postern, origin) = Postern::with_api("[confine]\nkeep_env = [\"UNLOCK\"]");
    postern.cli("stop").ok();
    postern.sh("mkdir job; cp passphrase job/passphrase").ok();
    (postern, origin)
}

fn job(options: &str, script: &str) -> String {
    let script = shlex::try_quote(script).unwrap();
    format!("cd job; postern run --unattended --passphrase-file passphrase {options} -- bash -c {script}")
}

fn assert_no_gateway(postern: &Postern) {
    assert_has(&postern.cli("stop").ok(), &["No gateway is running"]);
}

#[test]
fn one_command_starts_unlocks_runs_and_stops() {
    isolated(|| {
        let (postern, origin) = machine();
        let script =
            format!("curl -sSf {} >/dev/null; cat passphrase; env | grep UNLOCK; exit 7", origin.url("/"));
        let ran = postern.sh(&format!("export UNLOCK=$(cat passphrase); {}", job("--allow api", &script)));
        assert_eq!((ran.code, ran.stdout.as_str()), (7, ""), "{ran:#?}");
        assert_has(&ran.stderr, &["removed UNLOCK from the environment"]);
        assert!(!ran.stderr.contains("postern approvals"), "{ran:#?}");
        assert_has(origin.seen()[0].header("authorization"), &[SECRET]);
        assert_no_gateway(&postern);
        assert_eq!(postern.log().field("vault.locked", "cause"), ["gateway_stopped"; 2]);
    });
}

#[test]
fn a_refusal_comes_at_once_and_names_the_option_that_is_missing() {
    isolated(|| {
        let (postern, origin) = machine();
        let url = origin.url("/");
        let ran = postern.sh(&job("", &format!("curl -s {url}")));
        assert_has(&ran.stderr, &["approval_expired", "needs `--allow api:read`"]);
        let body = ran.ok();
        assert_has(&body, &["needs `--allow api:read`", "There is nobody to ask"]);
        assert!(!body.contains("Ask the user"), "{body}");

        let body = postern.sh(&job("--allow api", &format!("curl -s -X DELETE {url}"))).ok();
        assert_has(&body, &["policy demands that a person approve this very call: It deletes something"]);
        assert!(origin.seen().is_empty());
    });
}

#[test]
fn jobs_share_a_gateway_that_ends_with_the_last_even_if_that_is_killed() {
    isolated(|| {
        let (postern, _origin) = machine();
        let mut command = postern.program("sh");
        command.args(["-c", &job("", "touch started; sleep 600").replace("; postern", "; exec postern")]);
        let first =
            Started::until(command.stderr(Stdio::null()), "the job", || postern.path("job/started").exists());
        postern.sh(&job("", "true")).ok();
        assert_eq!(postern.status()["state"], "unlocked");
        signal(first.0.id(), rustix::process::Signal::KILL);
        until("the gateway to stop", || {
            !postern.path("home/control.sock").exists() || postern.cli("sessions").code != 0
        });
    });
}

#[test]
fn a_gateway_that_was_running_is_left_running() {
    isolated(|| {
        let (postern, _origin) = machine();
        postern.serve();
        postern.sh(&job("", "true")).ok();
        assert_eq!(postern.status()["state"], "unlocked");
    });
}

#[test]
fn a_job_that_has_no_passphrase_or_could_not_keep_it_is_not_started() {
    let (postern, _origin) = machine();
    postern.cli("run --unattended -- true").fails(1, "--unattended needs --passphrase-file");
    postern.sh(&job("--unconfined", "true")).fails(1, "an unconfined command could read");
    let piped = "cat passphrase | postern run --unattended --unconfined --passphrase-file /dev/stdin -- cat";
    assert_eq!(postern.sh(piped).ok(), "");
    assert_no_gateway(&postern);
}
