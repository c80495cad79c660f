//! `[confine]`, and `postern run --explain`.

use super::*;

#[test]
fn explain_says_what_the_agent_would_see_and_changes_nothing() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write(".kube/config", MARKER);
        let text = workstation.outside("A_TOKEN=x postern run --explain -- claude").ok();
        let lines: Vec<_> =
            text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let expected =
            ["~/project the project", "~/.claude the state of Claude Code", "~/.kube cloud credentials"];
        assert_has(&lines.join("\n"), &expected);
        assert_has(&text, &["A_TOKEN", "[confine]", "show = ["]);
        workstation
            .outside("postern run --explain && test ! -e ~/.claude && test ! -e $POSTERN_HOME/kept")
            .ok();
    });
}

#[test]
fn the_settings_widen_and_narrow_what_the_agent_sees() {
    isolated(|| {
        let workstation = Workstation::with(
            "[confine]\nwrite = ['~/other', '~/.m2']\nshow = ['~/.kube', '~/.ssh/shown', '/tmp/shown']\n\
             hide = ['~/notes/private', '~/notes/later', '/usr/local/secret', 'config/*.env', 'private']\n\
             keep_env = ['MY_*']\n",
        );
        let hidden =
            ["notes/private/a", "project/config/a.env", "project/private/a", ".m2/settings.xml", ".ssh/key"];
        for name in hidden.into_iter().chain(["/usr/local/secret"]) {
            workstation.write(name, MARKER);
        }
        for name in ["other/file", ".kube/config", ".ssh/shown", "/tmp/shown", "notes/public"] {
            workstation.write(name, "shown\n");
        }
        let look = search("~ /usr/local/secret");
        let writes =
            succeeding(&["mv config moved", "rm config/a.env", "echo >~/.kube/config", "echo >/tmp/shown"]);
        let script = format!("cat ~/.kube/config ~/.ssh/shown /tmp/shown ~/notes/public; {look}; {writes}");
        let meanwhile = format!("echo {MARKER} >~/notes/later");
        assert_eq!(workstation.confined_during(&meanwhile, &script).ok(), "shown\n".repeat(4));
        workstation
            .confined_after("export MY_TOKEN=kept", "echo $MY_TOKEN | tee ~/other/file ~/.m2/file")
            .ok();
        assert_eq!(workstation.read("other/file") + &workstation.read(".m2/file"), "kept\nkept\n");
    });
}

#[test]
fn an_edit_has_no_effect_until_it_is_applied() {
    isolated(|| {
        let workstation = Workstation::new();
        workstation.write(".kube/config", "shown\n");
        let look = "cat ~/.kube/config || true";
        workstation.postern.write_settings("[confine]\nshow = ['~/.kube']\nwrite = ['~/missing']");
        for ran in [workstation.confined(look), workstation.outside("postern run --explain")] {
            assert_has(&ran.stderr, &["until you run `postern apply`"]);
            assert!(!ran.stdout.contains("shown\n") && !ran.stdout.contains("`show` in"), "{ran:#?}");
        }
        workstation.postern.person("apply").ok();
        assert_has(&workstation.outside("postern run --explain").ok(), &["`show` in [confine]"]);
        let applied = workstation.confined(look);
        assert!(!applied.stderr.contains("postern apply"), "{applied:#?}");
        assert_has(&applied.stderr, &["/missing, which does not exist"]);
        assert_eq!(applied.ok(), "shown\n");

        workstation.postern.write_settings("[confine]\nhide = ['$HOME/notes']");
        workstation.postern.person("apply").fails(1, "variables are not expanded");
        workstation.postern.write_settings("[confine]\nhidden = ['notes']");
        workstation.postern.person("apply").fails(1, "unknown field `hidden`");
        assert_eq!(workstation.confined(look).ok(), "shown\n");
    });
}

#[test]
fn only_restrictions_apply_until_the_vault_has_vouched_for_the_settings() {
    isolated(|| {
        let workstation = Workstation::with("[confine]\nshow = ['~/.kube']\nhide = ['~/notes']");
        workstation.write(".kube/config", "shown\n");
        workstation.write("notes/a", MARKER);
        let look = "cat ~/.kube/config ~/notes/a || true";
        workstation.postern.cli("lock").ok();
        assert_eq!(workstation.confined(look).ok(), "shown\n");

        workstation.postern.stop(rustix::process::Signal::TERM);
        workstation.postern.serve();
        let unchecked = workstation.confined(look);
        assert_has(&unchecked.stderr, &["do not apply to this run", "postern unlock"]);
        assert_eq!(unchecked.ok(), "");
        workstation.postern.person("unlock").ok();
        assert_eq!(workstation.confined(look).ok(), "shown\n");
    });
}
