//! A mistake gets a message that names the cause and the next step, and loses nothing.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::*;

#[test]
fn commands_say_what_has_to_come_first() {
    let postern = Postern::unborn("");
    for command in
        ["serve", "status", "unlock", "env", "credential list", "audit log", "audit verify", "run -- true"]
    {
        postern.person(command).fails(2, "postern init");
    }
    postern.write("short", "short");
    postern.cli("init --passphrase-file short").fails(1, "at least 8 characters");
    postern.cli("init --passphrase-file absent").fails(2, "cannot read the passphrase file absent");
    postern.person("init").ok();
    let vault = postern.read("home/vault.json");
    postern.person("init").fails(1, "already set up");
    assert_eq!(postern.read("home/vault.json"), vault);
    postern.cli("status").fails(2, "no gateway is running");
}

#[test]
fn a_mistake_in_settings_or_policy_is_placed_and_leaves_the_last_good_ones_in_force() {
    let (postern, origin) = Postern::with_api("");
    postern.write_settings("[approval]\ntimeout = 5");
    postern.person("apply").fails(1, "line 2").fails(1, "expected `timeout_seconds`");
    postern.write_settings("[network]\nextra_roots = [\"config.toml\"]");
    postern.person("apply").fails(1, "no usable PEM certificate");
    postern.write_settings("");
    postern.write(
        "home/policies/mine.cedar",
        "\nforbid (principal, action == Action::\"http\", resource)\nwhen { context.metod == \"GET\" };",
    );
    for command in ["apply", "policy check", "policy check home/policies"] {
        postern.person(command).fails(1, "mine.cedar:3").fails(1, "did you mean `method`");
    }
    postern
        .sh("mv home/policies/mine.cedar home/policies/mine.cedar.txt; postern policy check")
        .fails(1, "rename it");
    postern
        .sh("rm home/policies/mine.*; mkfifo home/policies/pipe.cedar; postern policy check")
        .fails(1, "not a regular file");
    postern.agent("--allow api").curl(&origin.url("/")).reply().ok();
}

#[test]
fn files_as_windows_saves_them_read_the_same() {
    let postern = Postern::with("");
    let convert = "for f in home/config.toml home/root.pem home/policies/default.cedar passphrase; do \
                   sed -i 's/$/\\r/; 1s/^/\\xef\\xbb\\xbf/' $f; done; \
                   tail -c +4 home/config.toml | iconv -t UTF-16 >wide; mv wide home/config.toml";
    postern.sh(convert).ok();
    assert_has(&postern.person("apply").ok(), &["Nothing to apply"]);
}

#[test]
fn unusable_credentials_are_refused() {
    let (postern, _origin) = Postern::with_api("");
    let add =
        |arguments: &str, secret: &str| postern.person_with(&format!("credential add {arguments}"), secret);
    add("api --url https://other.test --bearer", SECRET).fails(1, "credential rotate api");
    add("new --url https://other.test --bearer --env API_TOKEN", SECRET)
        .fails(1, "already belongs to the credential api");
    add("new --url http://other.test --bearer", SECRET).fails(1, "only over verified TLS");
    add("new --url https://other.test --bearer", "\n").fails(1, "empty");
    add("new --url https://other.test --bearer", "one\r\nX-Injected: two").fails(1, "several lines");
    add("new --url https://other.test --bearer", &"x".repeat(20_000)).fails(1, "16 KiB");
    postern.person("credential remove nothing").fails(1, "there is no credential nothing");
    assert_eq!(postern.cli("credential list --json").json().len(), 1);
}

#[test]
fn a_port_in_use_a_public_address_and_a_second_gateway_are_named() {
    let (postern, taken) = (Postern::initialised(""), TcpListener::bind("127.0.0.1:0").unwrap());
    postern
        .cli(&format!("serve --listen {}", taken.local_addr().unwrap()))
        .fails(2, "already in use")
        .fails(2, "--listen");
    postern.cli("serve --listen 0.0.0.0:0").fails(2, "not a loopback address");
    postern.serve();
    postern
        .cli("serve --listen 127.0.0.1:0")
        .fails(2, &format!("already running on {}", postern.read("address")));
    postern.person("unlock").ok();
    assert_eq!(postern.log().all("gateway.started").len(), 1);
}

#[test]
fn garbage_on_the_proxy_port_is_answered_and_harms_nobody() {
    let (postern, origin) = Postern::with_api("");
    let send = |bytes: &[u8]| {
        let (mut stream, mut answer) = (TcpStream::connect(postern.read("address")).unwrap(), String::new());
        stream.write_all(bytes).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert_has(&send(b"\x05\x01\x00"), &["400", "this port is an HTTP proxy"]);
    assert_has(&send(b"\x16\x03\x01\x02\x00"), &["HTTPS_PROXY must start with http://"]);
    assert_has(&send(b"GET / HTTP/1.0\r\n\r\n"), &["403", "a proxy, not a web server"]);
    assert_has(&send(b"CONNECT api.test HTTP/1.0\r\n\r\n"), &["403 ambiguous_request", "a host and a port"]);
    assert_has(&send(b"CONNECT api.test:22 HTTP/1.1\r\n\r\nSSH-2.0-OpenSSH\r\n"), &["neither TLS nor HTTP"]);
    assert_has(
        &send(format!("GET http://api.test/ HTTP/1.0\r\nX: {}\r\n\r\n", "x".repeat(70_000)).as_bytes()),
        &["limit_exceeded"],
    );
    postern.agent("--allow api").curl(&origin.url("/")).reply().ok();
}

#[test]
fn a_damaged_vault_is_left_alone_and_its_spare_has_everything() {
    let postern = Postern::initialised("");
    postern.add("api", "--url https://api.test --bearer", SECRET);
    let vault = postern.read("home/vault.json");
    for damaged in [&vault[..vault.len() / 2], &vault.replacen("\"salt\":\"", "\"salt\":\"0", 1), ""] {
        postern.write("home/vault.json", damaged);
        for command in ["serve", "credential list"] {
            postern.person(command).fails(2, "is damaged").fails(2, "vault.json.spare");
        }
        postern.person("init").fails(1, "already set up");
        assert_eq!(postern.read("home/vault.json"), damaged);
    }
    postern.sh("cp home/vault.json.spare home/vault.json").ok();
    postern.serve();
    postern.person("unlock").ok();
    assert_has(&postern.cli("credential list").ok(), &["api"]);
}

#[test]
fn a_home_may_be_deep_and_have_spaces_or_be_the_default_one() {
    let postern = Postern::unborn("");
    let deep = format!("export POSTERN_HOME=\"$PWD/it's {}\"", "deep/".repeat(30));
    for home in [deep.as_str(), "unset POSTERN_HOME"] {
        let script = format!(
            "{home}; config=${{POSTERN_HOME:-.config/postern}}; mkdir -p \"$config\"; printf '[sessions]\\nagents = []' >\"$config/config.toml\"
             postern init --passphrase-file passphrase && postern run --unconfined --passphrase-file passphrase -- true || exit
             eval \"$(postern env)\"; kill $(postern status --json | grep -o '\"pid\":[0-9]*' | cut -d: -f2); head -1 \"$SSL_CERT_FILE\""
        );
        assert_has(&postern.sh(&script).ok(), &["BEGIN CERTIFICATE"]);
    }
    assert!(
        postern.path(".local/state/postern/vault.json").exists()
            && postern.path(".config/postern/policies/default.cedar").exists()
    );
}

#[test]
fn a_check_whose_reader_has_left_does_not_pass() {
    let postern = Postern::initialised("");
    postern.sh("rm -r home/audit/*").ok();
    let (_, writer) = std::io::pipe().unwrap();
    let ran = Ran::from(postern.command("audit verify").stdout(writer).output().unwrap());
    assert_eq!((ran.code, ran.stderr.as_str()), (2, ""));
}
