//! Other copies of the vault: those that a kill leaves, and older ones that are put back.

use rustix::process::Signal;

use crate::harness::*;

fn temporary_files(postern: &Postern) -> String {
    postern.sh("find . -name '.tmp*' -type f").ok()
}

#[test]
fn temporary_copies_are_removed_when_the_home_is_next_opened() {
    let postern = Postern::with("");
    postern.stop(Signal::KILL);
    let plant = "for folder in . audit audit.cache ssh ssh/bin policies; do mkdir -p home/$folder; \
                 cp home/vault.json home/$folder/.tmpAb12Cd; cp home/vault.json home/$folder/.tmp-postern-Ab12Cd; done";
    postern.sh(plant).ok();
    postern.person("credential list").ok();
    assert_eq!(temporary_files(&postern), "");
    postern.sh(plant).ok();
    postern.serve();
    assert_eq!(temporary_files(&postern), "");
}

#[test]
fn no_copy_in_the_home_outlives_the_passphrase() {
    let postern = Postern::with("");
    postern.sh("cp home/vault.json home/.tmpAb12Cd").ok();
    let old_salt = postern.sh("grep -o '\"salt\":\"[0-9a-f]*' home/vault.json").ok();
    postern.write("new", "another long passphrase");
    postern.person("passphrase --new-passphrase-file new").ok();
    assert_eq!(postern.sh(&format!("grep -rlF '{}' home", old_salt.trim())).stdout, "");
    assert!(postern.path("home/vault.json.spare").exists());
}

#[test]
fn a_passphrase_is_the_same_in_nfc_and_nfd() {
    let postern = Postern::unborn("");
    postern.write("passphrase", "cre\u{300}me bru\u{302}le\u{301}e");
    postern.person("init").ok();
    postern.write("passphrase", "cr\u{e8}me br\u{fb}l\u{e9}e");
    postern.serve();
    postern.person("unlock").ok();
    // An unlocked gateway checks it by another way.
    postern.log();
}

/// A locked gateway on a vault from before these changes. `older.json` is older still.
fn rolled_back() -> Postern {
    let postern = Postern::initialised("");
    for label in ["leaked", "paused", "rotated", "toggled"] {
        postern.sh("cp home/vault.json older.json").ok();
        postern.add(label, &format!("--url https://{label}.test --bearer"), SECRET);
    }
    postern.sh("cp home/vault.json old.json").ok();
    postern.add("added", "--url https://added.test --bearer", SECRET);
    postern.add("fleeting", "--url https://fleeting.test --bearer", SECRET);
    postern.person_with("credential rotate rotated", "a-new-secret").ok();
    for change in ["remove leaked", "remove fleeting", "disable paused", "disable toggled", "enable toggled"]
    {
        postern.person(&format!("credential {change}")).ok();
    }
    postern.apply("forbid (principal, action, resource);");
    postern.sh("cp old.json home/vault.json").ok();
    postern.serve();
    postern
}

#[test]
fn a_rollback_lists_what_it_undoes_before_it_is_accepted() {
    let postern = rolled_back();
    let refusal = postern.person("unlock").fails(1, "--accept-rollback").stderr;
    let effects: Vec<_> = refusal.lines().filter(|line| line.starts_with("  - ")).collect();
    let expected = [
        ["credential added", "is lost"],
        ["credential rotated", "its earlier secret"],
        ["credential leaked (https://leaked.test", "comes back"],
        ["credential paused", "is enabled again"],
        ["test.cedar", "no longer in force"],
    ];
    assert_eq!(effects.len(), expected.len(), "{refusal}");
    for (effect, words) in effects.iter().zip(expected) {
        assert_has(effect, &words);
    }

    let accepted = postern.person("unlock --accept-rollback").ok();
    assert_has(&accepted, &effects);
    let log = postern.log();
    assert_has(log.field("log.mismatch_found", "description")[0], &["credential leaked"]);
    assert!(!log.one("log.mismatch_accepted").to_string().contains("leaked"), "this event is not encrypted");

    // The log has no event for each thing that the first rollback changed.
    postern.cli("lock").ok();
    postern.sh("cp older.json home/vault.json").ok();
    postern.person("unlock").fails(1, "The credentials in this copy are: leaked, paused, rotated");
}

#[test]
fn only_the_rollback_that_a_person_saw_and_agreed_to_is_accepted() {
    let postern = rolled_back();
    let answer = |meanwhile: &str, answer: &str| {
        let terminal = Terminal::open(&postern, "postern unlock --accept-rollback");
        terminal.type_secret("Passphrase:", PASSPHRASE);
        assert_has(&terminal.shows("[y/N]"), &["credential leaked", "comes back"]);
        postern.sh(meanwhile).ok();
        terminal.type_line(answer);
        terminal.shows("ended with")
    };
    assert_has(&answer("true", "n"), &["nothing was accepted", "ended with 1"]);
    assert_has(&answer("cp older.json home/vault.json", "y"), &["the files changed", "ended with 1"]);
    assert_eq!(postern.status()["state"], "locked");
    assert_has(&answer("true", "y"), &["Unlocked.", "ended with 0"]);
}

#[test]
fn verify_names_an_older_vault_and_passes_the_spare() {
    let postern = Postern::initialised("");
    postern.add("api", "--url https://api.test --bearer", SECRET);
    postern.sh("cp home/vault.json old.json").ok();
    postern.person("credential remove api").ok();
    postern.sh("cp old.json home/vault.json").ok();
    postern.cli("audit verify").fails(1, "BUT THE VAULT BESIDE IT IS AN OLDER COPY");
    assert_eq!(postern.cli("audit verify --json").fails(1, "older copy").json()[0]["vault"], "older");

    postern.sh("cp home/vault.json.spare home/vault.json").ok();
    assert_eq!(postern.cli("audit verify --json").json()[0]["vault"], "current");
    assert_has(&postern.cli("audit verify").ok(), &["intact\n"]);
}

#[test]
fn verify_names_an_older_vault_that_the_first_release_wrote() {
    let postern = Postern::unborn("");
    std::fs::write(postern.path("sample.tar.gz"), include_bytes!("../samples/format-1.tar.gz")).unwrap();
    postern.sh("rm -r home; tar xzf sample.tar.gz; cp home/vault.json old.json").ok();
    let age_of_old_vault = || {
        postern.sh("cp home/vault.json newest.json; cp old.json home/vault.json").ok();
        let report = postern.cli("audit verify --json").json().remove(0);
        postern.sh("cp newest.json home/vault.json").ok();
        report["vault"].clone()
    };
    assert_eq!(age_of_old_vault(), "current");
    postern.person("credential disable api").ok();
    assert_eq!(age_of_old_vault(), "possibly_older");
    postern.person("credential remove api").ok();
    assert_eq!(age_of_old_vault(), "older");
}
