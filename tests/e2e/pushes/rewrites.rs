//! Which pushes count as rewrites, and which of those the shipped policy asks about.

use super::*;

over_both!(
    routine_pushes_raise_no_card_and_rewinding_main_does,
    a_fast_forward_is_proved_in_every_kind_of_pack,
    a_sha256_repository_is_understood,
    what_the_commits_do_not_prove_is_asked_about,
    a_shallow_commit_proves_nothing_about_its_parents,
    a_branch_is_its_sessions_own_only_until_somebody_else_moves_it,
    a_creation_that_the_server_rejects_makes_no_ref_the_sessions_own,
    a_push_goes_on_before_all_of_its_pack_has_arrived,
);

fn routine_pushes_raise_no_card_and_rewinding_main_does(transport: Transport) {
    let forge = Forge::new(transport);
    let postern = &forge.postern;
    let agent = postern.agent("--allow git");
    work(&agent, "commit one; git push origin main; git switch -c fix; commit two; git push origin fix").ok();
    work(&agent, "commit three --amend; git push -f origin fix; commit four; git push origin fix").ok();
    work(&agent, "git push -f origin fix~:fix").ok();
    assert_eq!(forge.card_count(), 0);
    let flags = |git: &Value| (git["may_rewrite"] == true, git["created_by_session"] == true);
    assert_eq!(
        Vec::from_iter(forge.logged_refs().iter().map(flags)),
        [(false, false), (false, false), (true, true), (false, true), (true, true)]
    );

    let (old, new) = (forge.served("main"), forge.served("main~"));
    let rewind = work(&agent, "git push -f origin main~:main");
    let card = postern.approve();
    rewind.ok();
    assert_eq!(card["scope"], "call");
    assert_has(text(&card["call"]), &[&format!("refs/heads/main (may rewrite {old:.7} to {new:.7})")]);
    assert_eq!((forge.card_count(), forge.served("main")), (1, new.clone()));
    let logged = forge.logged_refs().pop().unwrap();
    assert_eq!([&logged["old_id"], &logged["new_id"]], [&old, &new]);

    let explained = postern.person(&format!("policy explain {}", text(&card["call_id"]))).ok();
    assert_has(&explained, &["forbid ask-for-each-rewrite", "context.git.may_rewrite = true"]);
    let suggested = postern.person("policy suggest").ok();
    assert_has(&suggested, &["&& !context.git.may_rewrite", "&& context.git.created_by_session"]);
    let stricter =
        "forbid (principal, action, resource) when { context has git && context.git.created_by_session };";
    postern.write("home/policies/draft.cedar", stricter);
    let replay = postern.person("policy replay home/policies --json").json().remove(0);
    assert_eq!(replay["newly_denied"][0]["calls"], 3);
}

/// Commits with long and similar messages, which git stores as deltas of one another.
const SIMILAR_COMMITS: &str = r#"for n in 1 2 3 4 5 6; do commit "$(seq 500) $RANDOM"; done"#;

fn a_fast_forward_is_proved_in_every_kind_of_pack(transport: Transport) {
    let forge = Forge::new(transport);
    let agent = forge.postern.agent("--allow git");
    // The server keeps each pack as it came, which shows that commits were sent as deltas.
    forge.on_server("git -C served/shop.git config receive.unpackLimit 1");
    let pushes = [
        "git commit -qm empty --allow-empty; git push origin main".into(),
        "git switch -c side main~2; git commit -qm side --allow-empty; git merge -qm merge main
        git switch -C main; git push origin main"
            .into(),
        "commit option; git push -o ci.skip origin main".into(),
        "commit tagged; git tag -am v1 v1; commit later; git push --atomic origin main v1".into(),
        format!("{SIMILAR_COMMITS}; git push origin main"),
        format!("{LARGE_COMMIT}; git -c http.version=HTTP/1.1 push origin main"),
        format!("{LARGE_COMMIT}; git -c http.version=HTTP/2 push origin main"),
    ];
    for push in pushes {
        work(&agent, &push).ok();
    }
    // Without this capability, a delta names its base by id.
    forge.on_server("git -C served/shop.git config repack.useDeltaBaseOffset false");
    work(&agent, &format!("{SIMILAR_COMMITS}; git push origin main")).ok();
    let received =
        "git -C served/shop.git cat-file --batch-all-objects --batch-check='%(objecttype) %(deltabase)'";
    assert!(
        forge.on_server(&format!("{received} | grep -c '^commit .*[^0 ]'")).trim().parse::<u8>().unwrap() > 6
    );
    let shallow = "git clone -q --depth 1 $(git remote get-url origin) ../shallow; cd ../shallow";
    work(&agent, &format!("{shallow}; commit shallow; git push origin main")).ok();

    let refs = forge.logged_refs();
    assert_eq!(refs.len(), 10);
    assert!(refs.iter().all(|git| git["may_rewrite"].is_null()), "{refs:#?}");
    forge.on_server("git -C served/shop.git fsck --no-progress");
}

fn a_sha256_repository_is_understood(transport: Transport) {
    let forge = Forge::with(transport, "sha256", "");
    let agent = forge.postern.agent("--allow git");
    forge.on_server("git -C served/shop.git config repack.useDeltaBaseOffset false");
    work(&agent, &format!("{SIMILAR_COMMITS}; git push origin main")).ok();
    let tip = forge.served("main");
    assert_eq!((tip.len(), &forge.logged_refs()[0]["new_id"]), (64, &json!(tip)));
    assert_is_asked_about(&forge, &agent, "commit other --amend; git push -f origin main", "refs/heads/main");
}

/// Denies the card for the rewrite of `reference` that `script` must raise.
#[track_caller]
fn assert_is_asked_about(forge: &Forge, agent: &Agent, script: &str, reference: &str) {
    let before = forge.served(reference);
    let push = work(agent, script);
    assert_has(text(&forge.postern.deny()["call"]), &[&format!("{reference} (may rewrite")]);
    assert_has(&push.wait().stderr, &["approval_denied"]);
    assert_eq!(forge.served(reference), before);
}

fn what_the_commits_do_not_prove_is_asked_about(transport: Transport) {
    let forge = Forge::new(transport);
    forge.on_server("git -C served/shop.git tag v1 main");
    for (script, reference) in [
        // The server has the commits already, so the pack is empty.
        ("commit one; git push origin main:fix; git push origin main", "refs/heads/main"),
        ("commit two; git push -f origin main:refs/tags/v1", "refs/tags/v1"),
        (
            &format!("git reset -q --hard main~3; {LARGE_COMMIT}; git push -f origin main main:new"),
            "refs/heads/main",
        ),
    ] {
        assert_is_asked_about(&forge, &forge.postern.agent("--allow git"), script, reference);
    }
}

fn a_shallow_commit_proves_nothing_about_its_parents(transport: Transport) {
    let forge = Forge::new(transport);
    forge.on_server("git -C served/shop.git config receive.shallowUpdate true");
    let agent = forge.postern.agent("--allow git");
    let shallow = "commit one; git clone -q --depth 1 file://$PWD ../shallow; cd ../shallow";
    let push = work(&agent, &format!("{shallow}; git push -f $(git -C ../work remote get-url origin) main"));
    assert_has(text(&forge.postern.approve()["call"]), &["refs/heads/main (may rewrite"]);
    push.ok();
    // The new commit names the old one as its parent, and yet the branch has lost its history.
    assert_eq!(forge.on_server("git -C served/shop.git rev-list --count main").trim(), "1");
}

fn a_branch_is_its_sessions_own_only_until_somebody_else_moves_it(transport: Transport) {
    let forge = Forge::new(transport);
    let agent = forge.postern.agent("--allow git");
    work(&agent, "git push origin main:fix").ok();
    let rewind = "git push -f origin main~:fix";
    assert_is_asked_about(&forge, &forge.postern.agent("--allow git"), rewind, "refs/heads/fix");

    forge.on_server(
        "cd seed/work; git commit -qm theirs --allow-empty; git push -q ../../served/shop.git main:fix",
    );
    assert_is_asked_about(&forge, &agent, rewind, "refs/heads/fix");
    work(&agent, "git pull -q origin fix; commit ours; git push origin main:fix").ok();
    assert_is_asked_about(&forge, &agent, "git push -f origin main~2:fix", "refs/heads/fix");
}

fn a_creation_that_the_server_rejects_makes_no_ref_the_sessions_own(transport: Transport) {
    let forge = Forge::new(transport);
    let agent = forge.postern.agent("--allow git");
    // The server keeps `main` from git, which therefore asks to create it.
    forge.on_server("git -C served/shop.git config receive.hideRefs refs/heads/main");
    work(&agent, "git push origin main").wait().fails(1, "[remote rejected]");
    assert_eq!(forge.logged_refs()[0]["old_id"], "0".repeat(40));
    forge.on_server("git -C served/shop.git config --unset receive.hideRefs");
    assert_is_asked_about(&forge, &agent, "git push -f origin main~:main", "refs/heads/main");
}

const RECEIVE_PACK: &str = "/shop.git/git-receive-pack";
const PUSH_TYPE: &str = "-H 'Content-Type: application/x-git-receive-pack-request'";

/// A command that prints what git would send to push the last `commits` of `main`.
fn request_for_last(commits: u8) -> String {
    format!(
        r"(printf '0073%s %s refs/heads/main\0report-status0000' $(git rev-parse main~{commits} main)
        git pack-objects -q --revs --thin --stdout <<<$'main\n^main~{commits}')"
    )
}

/// Git does not compress a push, but its server takes one that is.
#[test]
fn the_commits_of_a_compressed_push_are_read() {
    let forge = Forge::new(Transport::Https);
    let Server::Https(origin) = &forge.server else { unreachable!() };
    let agent = forge.postern.agent("--allow git");
    work(&agent, &format!("{SIMILAR_COMMITS}; {} | gzip >../push", request_for_last(6))).ok();
    let push = agent.curl(&format!(
        "{PUSH_TYPE} -H 'Content-Encoding: gzip' --data-binary @push {}",
        origin.url(RECEIVE_PACK)
    ));
    assert_has(&push.reply().ok(), &["ok refs/heads/main"]);
    assert!(forge.logged_refs()[0]["may_rewrite"].is_null());
}

fn a_push_goes_on_before_all_of_its_pack_has_arrived(transport: Transport) {
    let forge = Forge::new(transport);
    let agent = forge.postern.agent("--allow git");
    let client = match &forge.server {
        Server::Https(origin) => format!("curl -sS {PUSH_TYPE} -X POST -T - {}", origin.url(RECEIVE_PACK)),
        Server::Ssh(target) => {
            format!("ssh ssh://{} \"git-receive-pack 'served/shop.git'\"", target.address())
        }
    };
    work(&agent, &format!("{LARGE_COMMIT}; {} >push; mkfifo resume", request_for_last(1))).ok();
    let push =
        work(&agent, &format!("(head -c 100000 push; cat resume; tail -c +100001 push) | {client} >report"));
    until("the push to be sent on", || {
        let log = forge.postern.log();
        let with_refs =
            log.all("call.requested").into_iter().find(|call| call["facts"]["git"][0]["ref"].is_string());
        with_refs.is_some_and(|call| log.of_call(&call["call_id"]).names().contains(&"call.dispatched"))
    });
    work(&agent, ": >resume").ok();
    push.ok();
    assert_has(&forge.postern.read("work/report"), &["ok refs/heads/main"]);
}
