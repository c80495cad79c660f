//! Nothing that looks like a policy or a test case is passed over without a word.

use crate::harness::*;

const FORBID: &str =
    r#"forbid (principal, action == Action::"http", resource) when { context.method == "DELETE" };"#;
const DEEP: &str = "1/2/3/4/5/6/7/8/9/10/11/12";

/// A home with the shipped policy, and with `rule` and `case` beside it to be copied in.
fn with_samples() -> Postern {
    let postern = Postern::initialised("");
    postern.write("rule", FORBID);
    postern.write("case", "DELETE https://a.test/ needs: denied\n");
    postern
}

/// Runs `postern policy COMMAND` on a fresh copy of the shipped policy, after `script` has changed that.
fn after(postern: &Postern, script: &str, command: &str) -> Ran {
    postern.sh(&format!(
        "chmod -R u+rwx p; rm -rf p; cp -r home/policies p && (cd p && {script}) && postern policy {command} p"
    ))
}

#[test]
fn a_forbid_that_is_many_folders_deep_is_put_in_force() {
    let (postern, origin) = Postern::with_api("");
    postern.sh(&format!("mkdir -p home/policies/{DEEP}")).ok();
    postern.write(&format!("home/policies/{DEEP}/deep.cedar"), FORBID);
    assert_has(&postern.person("apply").ok(), &["deep.cedar"]);
    let agent = postern.agent("--allow api");
    agent.curl(&format!("-X DELETE {}", origin.url("/"))).reply().refused("policy_denied");
}

#[test]
fn policies_and_cases_are_found_at_any_depth_in_any_letter_case_and_through_links() {
    let postern = with_samples();
    for script in [
        &format!("mkdir -p {DEEP}; cp ../rule {DEEP}/a.cedar; cp ../case {DEEP}/a.cases"),
        "cp ../rule A.CEDAR; cp ../case A.Cases.TXT",
        "mkdir -p ../away; cp ../rule ../away/a.cedar; cp ../case ../away/a.cases; ln -s ../away link",
        "mkdir ..2027; cp ../rule ..2027/a.cedar; cp ../case ..2027/a.cases; ln -s ..2027 ..data; ln -s ..data/* .",
        "cp ../rule a.cedar; cp ../case a.cases; git init -q; touch .git/b.cedar; (echo '# Rules'; cat ../rule) >README.md",
    ] {
        let ran = after(&postern, script, "test");
        assert!(
            ran.stdout.contains("1 of 1 case passed") && !ran.stderr.contains("not used"),
            "{script}: {ran:#?}"
        );
    }
}

#[test]
fn a_file_that_seems_meant_to_count_and_would_not_fails_the_check() {
    let postern = with_samples();
    for (script, code, words) in [
        ("cp ../rule .a.cedar", 1, ".a.cedar is hidden"),
        ("mkdir .team; cp ../rule .team/a.cedar", 1, ".team/a.cedar is hidden"),
        ("cp ../rule a.Cedar.TXT", 1, "a.Cedar.TXT would be passed over"),
        ("cp ../rule 'a.cedar '", 1, "would be passed over"),
        ("cp ../rule a.ceder", 1, "a.ceder would be passed over"),
        ("cp ../rule rules", 1, "rules would be passed over"),
        (r"cp ../rule $'\xff.cedar'", 1, "not UTF-8"),
        ("ln -s gone a.cedar", 2, "cannot read p/a.cedar"),
        ("ln -s . again", 2, "a link to a folder above it"),
        ("mkdir -m 0 closed", 2, "cannot read p/closed"),
        ("cp ../rule a.cedar; chmod 0 a.cedar", 1, "a.cedar: Permission denied"),
    ] {
        after(&postern, script, "check").fails(code, words);
    }
    after(&postern, "cp ../case .a.cases", "test").fails(1, ".a.cases is hidden");
    after(&postern, "cp ../case a.case", "test").fails(1, "a.case would be passed over");
}

#[test]
fn a_file_that_was_set_aside_is_named_and_does_not_fail_the_check() {
    let postern = with_samples();
    for name in ["a.cedar.disabled", "a.cedar~", ".a.cedar.swp", "._a.cedar"] {
        let ran = after(&postern, &format!("cp ../rule {name}"), "check");
        assert_has(&ran.stderr, &[&format!("p/{name} is not used")]);
        assert_has(&ran.ok(), &["in 1 file"]);
    }
    let ran = after(&postern, "ln -s me@host.1 .#a.cedar; mkdir -m 0 .closed", "check");
    assert_has(&ran.stderr, &[".#a.cedar is not used", ".closed is not used"]);
    ran.ok();
    assert_has(&after(&postern, "cp ../case a.cases.bak", "test").stderr, &["a.cases.bak is not used"]);
}
