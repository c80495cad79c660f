//! `postern doctor` and `postern demo` try the barriers, and say so where confinement cannot start.

use super::*;

const BARRIERS: [&str; 7] = ["tcp", "udp", "secrets", "writes", "sockets", "processes", "terminals"];
const NO_NAMESPACES: &str = "echo 0 >/proc/sys/user/max_user_namespaces";

fn finding<'a>(findings: &'a [Value], check: &str) -> Option<&'a Value> {
    findings.iter().find(|finding| finding["check"] == check)
}

#[test]
fn the_doctor_proves_each_barrier_without_a_card_and_leaves_nothing() {
    isolated(|| {
        let workstation = Workstation::new();
        let findings = workstation.outside("mkdir ~/t; TMPDIR=~/t postern doctor --json").json();
        for check in BARRIERS.into_iter().chain(["confinement", "confined_call"]) {
            assert_eq!(
                finding(&findings, check).map(|found| text(&found["state"])),
                Some("ok"),
                "{findings:#?}"
            );
        }
        workstation.outside("rmdir ~/t && test ! -e $POSTERN_HOME/kept").ok();
        assert!(workstation.postern.log().all("approval.requested").is_empty());
    });
}

#[test]
fn without_user_namespaces_the_doctor_names_the_fix_and_claims_no_barrier() {
    isolated_as(&[User::Root], || {
        let workstation = Workstation::new();
        let ran = workstation.outside(&format!("{NO_NAMESPACES}; postern doctor --json"));
        let findings = ran.json();
        let confinement = finding(&findings, "confinement").unwrap();
        assert_eq!((ran.code, text(&confinement["state"])), (1, "failed"));
        assert_has(text(&confinement["mend"]), &["sysctl -w user.max_user_namespaces", "--unconfined"]);
        assert!(BARRIERS.iter().all(|check| finding(&findings, check).is_none()), "{findings:#?}");
    });
}

#[test]
fn without_user_namespaces_the_demo_says_why_and_goes_on_unconfined() {
    isolated_as(&[User::Root], || {
        let shown = Workstation::new().outside(&format!("{NO_NAMESPACES}; postern demo")).ok();
        assert_has(
            &shown,
            &["sysctl -w user.max_user_namespaces", "$ postern run --unconfined", "approval_denied"],
        );
        assert!(!shown.contains(".netrc"), "{shown}");
    });
}
