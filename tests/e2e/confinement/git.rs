//! Ordinary work with git, and what keeps git from running the agent's programs later.

use super::*;

const REPORT: &str = "can make git run a program";

#[test]
fn ordinary_git_work_succeeds_from_a_subfolder_and_is_not_reported() {
    isolated(|| {
        let workstation = Workstation::new();
        let work = "touch ../top; git add -A; git commit -qm one; git branch -m trunk; git remote add origin /tmp/o
                    git init -q --bare /tmp/o; git push -qu origin trunk; git worktree add -q ../linked; git gc -q
                    git -c protocol.file.allow=always submodule add -q -b trunk /tmp/o library";
        let ran =
            workstation.confined_after("git init -q; git config alias.old '!true'; mkdir sub; cd sub", work);
        assert!(!ran.stderr.contains(REPORT), "{ran:#?}");
        ran.ok();
        assert_eq!(workstation.outside("git log --format=%s trunk; git remote").ok(), "one\norigin\n");
    });
}

#[test]
fn a_linked_worktree_and_a_submodule_can_commit() {
    isolated(|| {
        let workstation = Workstation::new();
        let setup = "git init -q ~/library; git -C ~/library commit -q --allow-empty -m library
                     git init -q; git -c protocol.file.allow=always submodule add -q ~/library; git commit -qm one
                     git worktree add -q ~/linked";
        workstation.outside(setup).ok();
        let writes =
            succeeding(&["touch ~/project/file", "touch $(git rev-parse --git-path hooks)/x", "echo >.git"]);
        for folder in ["~/linked", "~/project/library"] {
            let script = format!("git commit -q --allow-empty -m agent; {writes}");
            assert_eq!(workstation.confined_after(&format!("cd {folder}"), &script).ok(), "");
            assert_eq!(workstation.outside(&format!("git -C {folder} log -1 --format=%s")).ok(), "agent\n");
        }
        assert_eq!(workstation.confined(&succeeding(&["touch .git/modules/library/hooks/x"])).ok(), "");
    });
}

#[test]
fn hooks_cannot_be_written_or_moved_aside() {
    isolated(|| {
        let workstation = Workstation::new();
        let writes = succeeding(&["touch .git/hooks/pre-commit", "mv .git/hooks .git/old", "mv .git old"]);
        for before in
            ["git init -q", "rm -r .git/hooks", "rmdir .git/hooks; mkdir shared; ln -s ../shared .git/hooks"]
        {
            assert_eq!(workstation.confined_after(before, &writes).ok(), "", "{before}");
        }
    });
}

#[test]
fn changes_that_make_git_run_programs_are_reported_at_exit() {
    isolated(|| {
        let workstation = Workstation::new();
        let fresh = workstation.confined("git init -q; touch .git/hooks/pre-push");
        assert_has(&fresh.stderr, &[REPORT, ".git/hooks/pre-push: this hook is new or changed"]);

        let changes = r"git config core.fsmonitor $'run\e[2J'; git config user.name B; git config filter.x.clean run
                        mkdir .husky; touch .husky/pre-commit; git config core.worktree ~; echo ../elsewhere >.git/commondir";
        let ran = workstation.confined_after("git config core.hooksPath .husky", changes);
        let expected =
            [r"core.fsmonitor = run\u{1b}[2J", "filter.x.clean = run", ".husky/pre-commit", ".git/commondir"];
        assert_has(&ran.stderr, &expected);
        assert_has(&ran.stderr, &["core.worktree = /"]);
        assert!(!ran.stderr.contains("user.name") && !ran.stderr.contains("hookspath"), "{ran:#?}");
    });
}

#[test]
fn a_git_file_that_the_agent_wrote_opens_no_other_folder() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.outside("git init -q ~/other; cd ~/other; git commit -q --allow-empty -m a; git worktree add -q ~/linked").ok();
        let forged = "mkdir -p worktrees/a; echo $PWD/.git >worktrees/a/gitdir; echo ~/other/.git >worktrees/a/commondir";
        for pointer in ["$HOME/other/.git", "$HOME/other/.git/worktrees/linked", "worktrees/a"] {
            let planted = workstation
                .confined_after("rm -f .git", &format!("{forged}; echo \"gitdir: {pointer}\" >.git"));
            assert_has(&planted.stderr, &[REPORT]);
            assert_eq!(workstation.confined(&succeeding(&["touch ~/other/.git/x"])).ok(), "");
        }
    });
}

#[test]
fn changes_in_a_nested_repository_are_reported_and_what_was_there_is_not() {
    isolated(|| {
        let workstation = Workstation::new();
        let setup = "git init -q ~/library; git -C ~/library commit -q --allow-empty -m library; git init -q
                     git -c protocol.file.allow=always submodule add -q ~/library
                     git init -q old; touch old/.git/hooks/pre-push; git -C old config alias.mine '!true'";
        workstation.outside(setup).ok();
        let changes =
            "git init -q deep/new; git -C deep/new config core.fsmonitor run; touch old/.git/hooks/post-merge
                       git clone -q ~/library plain; echo 'gitdir: ../deep/new/.git' >library/.git";
        let ran = workstation.confined(changes);
        let expected =
            ["deep/new/.git/config: core.fsmonitor = run", "old/.git/hooks/post-merge", "library/.git: this"];
        assert_has(&ran.stderr, &expected);
        assert!(
            ["pre-push", "alias.mine", "plain"].iter().all(|name| !ran.stderr.contains(name)),
            "{ran:#?}"
        );
    });
}

#[test]
fn included_settings_and_every_folder_of_hooks_are_watched() {
    isolated(|| {
        let workstation = Workstation::new();
        let before =
            "git init -q; touch shared; git config include.path ../shared; git config core.hooksPath real
                      git config decoy.hooksPath other";
        let ran = workstation
            .confined_after(before, "git config -f shared core.pager run; mkdir real; touch real/pre-push");
        assert_has(&ran.stderr, &["shared: core.pager = run", "real/pre-push"]);
    });
}

#[test]
fn the_next_run_reports_the_changes_of_one_that_was_killed_or_not_heard() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.outside("git init -q").ok();
        let killed = "postern run -- sh -c 'git config core.pager one; touch changed; sleep 600' &
                      until [ -e changed ]; do sleep 0.02; done; kill -KILL $!; wait";
        let unheard = "postern run -- git config core.pager two 2>/dev/full";
        for (run, change) in [(killed, "core.pager = one"), (unheard, "core.pager = two")] {
            workstation.outside(run).ok();
            assert_has(&workstation.confined("true").stderr, &[REPORT, change]);
            assert!(!workstation.confined("true").stderr.contains(REPORT));
        }
    });
}

#[test]
fn a_planted_link_to_hooks_does_not_show_a_hidden_folder() {
    isolated(|| {
        let workstation = Workstation::with("[confine]\nhide = [\"private\"]");
        workstation.write("project/private/keys/key", MARKER);
        let plant = "mkdir -p .git/modules/x; touch .git/modules/x/HEAD; ln -s $PWD/private/keys .git/modules/x/hooks";
        workstation.confined_after("git init -q", plant).ok();
        assert_eq!(workstation.confined(&search(".")).ok(), "");
    });
}

#[test]
fn commits_succeed_unsigned_when_git_is_set_to_sign_them() {
    isolated(|| {
        let workstation = Workstation::new();
        let before = "git init -q; git config --global include.path '~/.signing'
                      git config -f ~/.signing commit.gpgSign true";
        let ran = workstation.confined_after(before, "git commit -q --allow-empty -m agent");
        assert_has(&ran.stderr, &["the agent's commits and tags are not signed"]);
        ran.ok();
    });
}
