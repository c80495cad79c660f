//! Rotating on the command line keeps a credential's other parts, or names those that it drops.

use crate::harness::*;

fn only_credential(postern: &Postern) -> Value {
    postern.cli("credential list --json").json().remove(0)
}

/// With the SSH credential `deploy`. The files `old` and `new` are keys, each with its `-cert.pub`.
pub fn with_certificate() -> Postern {
    let postern = Postern::with("");
    let make = "for key in ca old new; do ssh-keygen -q -N '' -t ed25519 -f $key; done";
    postern.sh(&format!("{make}; ssh-keygen -q -s ca -I id -n deploy old.pub new.pub")).ok();
    postern.add("deploy", "--ssh deploy@h.test --certificate old-cert.pub", &postern.read("old"));
    postern
}

/// Whether the one credential has the certificate in this file.
pub fn has_certificate(postern: &Postern, file: &str) -> bool {
    only_credential(postern).to_string().contains(postern.read(file).split(' ').nth(1).unwrap())
}

#[test]
fn a_certificate_stays_with_its_key_and_goes_only_with_consent() {
    let postern = with_certificate();
    postern.person_with("credential rotate deploy", postern.read("old")).ok();
    assert!(has_certificate(&postern, "old-cert.pub"));

    for (answer, end, is_kept) in [("n", "ended with 1", true), ("y", "ended with 0", false)] {
        let terminal = Terminal::open(&postern, "postern credential rotate deploy <new");
        terminal.type_secret("Passphrase:", PASSPHRASE);
        assert_has(&terminal.shows("[y/N]"), &["drops the SSH certificate"]);
        terminal.type_line(answer);
        terminal.shows(end);
        assert_eq!(has_certificate(&postern, "old-cert.pub"), is_kept);
    }
}

#[test]
fn a_program_is_told_of_each_part_that_its_rotation_drops() {
    let postern = Postern::with("");
    let add = "postern --passphrase-file passphrase credential add api --url https://api.test --bearer";
    postern.sh(&format!("STORE=prod {add} --command 'echo from-a-manager' --command-env STORE")).ok();
    let ran = postern.person("credential rotate api --command 'echo from-another'");
    assert_has(&ran.stderr, &["drops the command's variable STORE"]);
    assert!(!ran.stderr.contains("prod"));
    let ran = postern.person_with("credential rotate api", "typed-in");
    assert_has(&ran.stderr, &["drops the command echo"]);
    assert_eq!(postern.person_with("credential rotate api", "typed-again").stderr, "");
    assert_eq!(postern.log().all("credential.rotated").len(), 3);

    let key = "AWS_ACCESS_KEY_ID=AKIAONE\nAWS_SECRET_ACCESS_KEY=the-secret-key\n";
    postern.add("store", "--url https://other.test --aws", &format!("{key}AWS_SESSION_TOKEN=the-token"));
    assert_has(&postern.person_with("credential rotate store", key).stderr, &["drops the AWS session token"]);

    postern.write("cert.pub", "a certificate");
    postern
        .person_with("credential rotate api --certificate cert.pub", SECRET)
        .fails(1, "only an SSH credential");
}
