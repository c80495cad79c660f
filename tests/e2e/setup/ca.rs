//! The CA in a trust store that is private to the test, and its key.

use std::fs;
use std::path::Path;

use base64::prelude::*;
use postern_vault::{Passphrase, SealedVault, UnlockKey, Vault};

use super::in_namespace;
use crate::harness::*;

/// An `/etc` and a `/usr/local` of its own, with no root in its store. `stand_in NAME SCRIPT`
/// adds a program.
const MACHINE: &str = r#"
    mkdir -p etc/ssl/certs
    cp -dR /etc/{passwd,group,alternatives} etc
    cp /etc/ssl/openssl.cnf etc/ssl
    touch etc/ca-certificates.conf
    mount --bind etc /etc
    mount -t tmpfs none /usr/local
    mkdir /usr/local/bin
    stand_in() { printf '#!/bin/sh\n%s\n' "$2" >"/usr/local/bin/$1"; chmod +x "/usr/local/bin/$1"; }
    person() { postern --passphrase-file passphrase "$@"; }
"#;

#[test]
fn on_debian_the_vaults_ca_is_trusted_when_asked_and_any_older_one_can_be_removed() {
    let postern = Postern::initialised("");
    let script = r#"
        mkdir -p /usr/local/share/ca-certificates
        openssl req -x509 -newkey ed25519 -noenc -keyout key -subj /CN=Company \
            -out /usr/local/share/ca-certificates/company.crt
        update-ca-certificates
        cp /etc/ssl/certs/ca-certificates.crt before
        person run --unconfined -- true
        fetch() { curl -sS --proxy "$(postern env --json | grep -o 'http://127[0-9.:]*' | head -1)" https://postern.internal/calls; }
        fetch 2>untrusted || true
        postern ca trust 2>unproved || true
        person run --unconfined -- postern ca trust --passphrase-file passphrase 2>by-agent || true
        cmp before /etc/ssl/certs/ca-certificates.crt

        cp home/ca.pem real.pem
        cp home/root.pem home/ca.pem
        person ca trust
        cmp real.pem /usr/local/share/ca-certificates/postern-*
        fetch >trusted
        postern doctor --json >doctor || true

        postern ca rotate 2>unproved-rotation || true
        person ca rotate 2>rotated
        fetch 2>stale || true
        postern run --unconfined -- curl -sS https://postern.internal/calls >restarted
        person ca trust 2>second
        fetch
        person audit log --json >log
        rm -r home
        postern ca untrust >removed
        cmp before /etc/ssl/certs/ca-certificates.crt
        [ -z "$(find /etc/ssl/certs -name 'postern*')" ]
        postern ca untrust >again
    "#;
    in_namespace(&postern, &format!("{MACHINE}{script}")).ok();
    for (file, words) in [
        ("untrusted", "SSL certificate problem"),
        ("unproved", "this needs the passphrase"),
        ("by-agent", "is for a person"),
        ("trusted", "policy_denied"),
        ("doctor", r#"{"check":"system_trust","state":"ok""#),
        // Postern's own CA is no root for the servers that it calls.
        ("doctor", "verified against 1 root"),
        ("unproved-rotation", "this needs the passphrase"),
        ("rotated", "an older CA is still in"),
        ("stale", "SSL certificate problem"),
        ("restarted", "policy_denied"),
        ("log", "ca.rotated"),
        ("second", "another CA of Postern's is trusted as well"),
        ("removed", "Took 2 certificates out"),
        ("again", "You have trusted no CA"),
    ] {
        assert_has(&postern.read(file), &[words]);
    }
}

#[test]
fn on_fedoras_layout_a_user_goes_through_sudo_and_a_forged_header_is_not_trusted() {
    let postern = Postern::initialised("");
    let forge = r#"
import hashlib, json
vault = json.load(open("home/vault.json"))
vault["header"]["ca_certificate"] = open("home/root.pem").read()
header = json.dumps(vault["header"], separators=(",", ":"))
vault["sha256"] = hashlib.sha256((header + vault["body"]).encode()).hexdigest()
json.dump(vault, open("home/vault.json", "w"), separators=(",", ":"))
"#;
    postern.write("forge.py", forge);
    let script = r#"
        as_user() { unshare --map-user=1000 --map-group=1000 postern --passphrase-file passphrase "$@"; }
        as_user ca trust 2>no-store || true
        postern doctor --json >doctor || true
        mkdir -p /etc/pki/ca-trust/source/anchors
        stand_in update-ca-trust 'find /etc/pki/ca-trust/source/anchors -type f -exec cat {} + >/etc/pki/extracted'
        stand_in sudo 'exit 1'
        as_user ca trust 2>no-sudo || true
        stand_in sudo 'echo "$1" >sudo; shift 2; exec "$@"'
        (umask 077; as_user ca trust)
        cmp home/ca.pem /etc/pki/extracted
        stat -c %a /etc/pki/ca-trust/source/anchors/postern-1000-*.crt >mode
        as_user ca untrust
        python3 forge.py
        as_user ca trust 2>forged || true
        [ ! -s /etc/pki/extracted ]
    "#;
    in_namespace(&postern, &format!("{MACHINE}{script}")).ok();
    for (file, words) in [
        ("no-store", "install the package ca-certificates"),
        ("doctor", r#"{"check":"system_roots","state":"failed""#),
        ("no-sudo", "as root failed"),
        ("sudo", "-k"),
        ("mode", "644"),
        ("forged", "its seal does not hold"),
    ] {
        assert_has(&postern.read(file), &[words]);
    }
}

fn all_bytes(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| all_bytes(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap_or_default(),
    }
}

#[test]
fn the_cas_key_is_nowhere_on_disk_in_the_clear() {
    let postern = Postern::unborn("");
    let used = "export TMPDIR=$PWD; postern init --passphrase-file passphrase && \
                postern run --unconfined --passphrase-file passphrase -- curl -sS https://postern.internal/calls && \
                postern lock";
    postern.sh(used).ok();
    let sealed = SealedVault::read(&postern.path("home/vault.json")).unwrap();
    let vault = Vault::open(sealed, UnlockKey::Passphrase(&Passphrase::new(PASSPHRASE))).unwrap();
    let lines: Vec<_> = vault.contents().ca().1.lines().filter(|line| !line.starts_with("-----")).collect();
    // In PKCS #8, a P-256 key's secret is the first string of 32 bytes.
    let der = BASE64_STANDARD.decode(lines.concat()).unwrap();
    let secret = &der[der.windows(2).position(|tag| tag == [0x04, 32]).unwrap() + 2..][..32];

    let disk = all_bytes(postern.folder.path());
    let has = |needle: &[u8]| disk.windows(needle.len()).any(|bytes| bytes == needle);
    assert!(has(b"BEGIN CERTIFICATE"));
    let forms = [secret.into(), hex::encode(secret).into_bytes(), lines[0].into(), lines[1].into()];
    assert!(!forms.iter().any(|form: &Vec<u8>| has(form)));
}
