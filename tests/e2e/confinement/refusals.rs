//! Where confinement cannot start, nothing runs and the message names the way forward.

use super::*;

#[test]
fn starting_in_home_above_it_or_in_a_hidden_folder_is_refused() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.outside("mkdir ~/.ssh; git init -q ~").ok();
        for (folder, words) in [
            ("~", "Change to a project's folder"),
            ("~/..", "Change to a project's folder"),
            ("/", "Change to a project's folder"),
            ("/tmp", "is shared with other programs"),
            ("~/.ssh", "is hidden from agents (private keys)"),
            ("$POSTERN_HOME/policies", "is Postern's home"),
        ] {
            assert_eq!(
                workstation.confined_after(&format!("cd {folder}"), "echo ran").fails(2, words).stdout,
                ""
            );
        }
        assert_eq!(workstation.outside("cd; postern run --unconfined -- echo ran").ok(), "ran\n");
        // The repository in HOME does not make HOME the project.
        assert_eq!(workstation.confined("touch file ~/.git/file").ok(), "");
        workstation.outside("test -e file && test ! -e ~/.git/file").ok();
    });
}

#[test]
fn without_user_namespaces_the_refusal_names_the_fix() {
    isolated_as(&[User::Root], || {
        let workstation = Workstation::new();
        let refused = workstation.confined_after("echo 0 >/proc/sys/user/max_user_namespaces", "echo ran");
        assert_has(&refused.stderr, &["sysctl -w user.max_user_namespaces", "postern run --unconfined"]);
        assert_eq!(refused.fails(2, "it was not started").stdout, "");
        assert_eq!(workstation.outside("postern run --unconfined -- echo ran").ok(), "ran\n");
    });
}

#[test]
fn with_parts_of_proc_covered_as_in_docker_nothing_is_run() {
    isolated_as(&[User::Root], || {
        let workstation = Workstation::new();
        let refused = workstation.confined_after("mount --bind /dev/null /proc/version", "echo ran");
        assert_has(&refused.stderr, &["mounting /proc", "postern run --unconfined"]);
        assert_eq!(refused.fails(2, "it was not started").stdout, "");
    });
}
