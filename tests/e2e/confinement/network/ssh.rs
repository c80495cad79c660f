//! SSH from inside, with and without Postern's wrappers. sshd runs only for an unprivileged user here.

use super::*;
use crate::ssh::with_target;

#[test]
fn the_systems_own_ssh_is_captured_and_judged() {
    isolated_as(&[User::Unprivileged], || {
        let (postern, target) = with_target();
        let ssh = format!("env -i /usr/bin/ssh -o BatchMode=yes -p {} deploy@h.test", target.port);
        let agent = postern.agent("");
        let call = agent.sh(&format!("{ssh} 'touch made; echo done'"));
        let card = postern.approve();
        assert_eq!([&card["credential"], &card["caller"]["path"]], ["deploy", "/usr/bin/ssh"]);
        assert_eq!(call.ok(), "done\n");

        postern.apply(
            r#"forbid (principal, action == Action::"ssh", resource) when { context.program == "rm" };"#,
        );
        agent.sh(&format!("{ssh} rm made")).wait().fails(255, "policy_denied");
        assert!(target.path("made").exists());
    });
}

#[test]
fn git_and_rsync_work_captured_through_the_wrappers_and_inside_bubblewrap() {
    isolated_as(&[User::Unprivileged], || {
        let (postern, target) = with_target();
        target.sh("git init -q --bare -b main shop.git");
        let port = target.port;
        postern.write(
            "work.sh",
            &format!(
                "set -e; git init -q -b $1 $1; cd $1; echo $1 >file
                 git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m $1
                 git push -q ssh://deploy@h.test:{port}/~/shop.git $1
                 rsync -e \"${{RSYNC_RSH:-ssh}} -p {port}\" file deploy@h.test:$1"
            ),
        );
        let agent = postern.agent("--allow deploy");
        let bubblewrap =
            "bwrap --unshare-user --unshare-pid --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp";
        let bare = "env -i PATH=/usr/bin:/bin";
        for (name, wrapper) in [
            ("wrapped", String::new()),
            ("captured", bare.to_owned()),
            ("nested-wrapped", format!("{bubblewrap} --unshare-net")),
            ("nested-captured", format!("{bubblewrap} {bare}")),
        ] {
            agent.sh(&format!("{wrapper} sh work.sh {name}")).ok();
            assert_eq!(target.sh(&format!("git -C shop.git log --format=%s {name}")), target.read(name));
        }
        assert_eq!(postern.log().one("session.opened")["confined"], true);
    });
}
