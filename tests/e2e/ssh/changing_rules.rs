//! An SSH call that waits is sent as the rules are now, or not at all.

use super::*;

#[test]
fn a_command_logs_in_with_the_key_that_is_stored_when_its_card_is_answered() {
    let (postern, target) = with_target();
    let agent = postern.agent("");
    let call = agent.sh("echo input | ssh box cat");
    postern.card();
    target.sh("ssh-keygen -q -N '' -t ed25519 -f second; cp second.pub .ssh/authorized_keys");
    postern.person_with("credential rotate deploy", target.read("second")).ok();
    postern.approve();
    assert_eq!(call.ok(), "input\n");
}

#[test]
fn the_refs_of_a_push_are_not_sent_to_a_host_whose_key_is_no_longer_pinned() {
    let (postern, target) = with_target();
    target.sh("git init -q --bare shop.git; ssh-keygen -q -N '' -t ed25519 -f other");
    postern.sh("git init -q work && git -C work -c user.name=A -c user.email=a@a.test commit -qm one --allow-empty").ok();
    let agent = postern.agent("--allow deploy");
    agent.sh("git -C work push -q box:shop.git HEAD:refs/heads/kept").ok();

    let deletion = agent.sh("git -C work push -q box:shop.git :refs/heads/kept");
    postern.card();
    postern.person(&format!("credential pin deploy --host-key '{}'", target.read("other.pub").trim())).ok();
    postern.approve();
    assert_has(&deletion.wait().stderr, &["the pinned host key changed"]);
    assert_has(&target.sh("git -C shop.git branch"), &["kept"]);
}
