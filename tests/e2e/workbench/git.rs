//! The real git, through the gate, to the real `git http-backend`.

use crate::clients::git::http_backend;
use crate::harness::*;

const RULES: &str = r#"
@id("main") @reason("Main needs a person.")
forbid (principal, action, resource) when { context has git && context.git.ref == "refs/heads/main" } unless { context.approval.call };
@id("keep") @reason("Branches are never deleted.")
forbid (principal, action, resource) when { context has git && context.git.deletes };
@id("frozen") @reason("Releases are frozen.")
forbid (principal, action, resource) when { context has git && context.git.ref like "refs/heads/release*" };
"#;

const SEED: &str = "set -e
git init -q seed
git -C seed commit -qm one --allow-empty
git -C seed branch old
git clone -q --bare -c http.receivepack=true seed served/Acme/shop.git
";

/// A gateway with `rules`, and the URL of a repository with the branches `main` and `old`.
fn forge(rules: &str) -> (Postern, Origin, String) {
    let postern = Postern::unborn("");
    let folder = postern.path("");
    let origin = Origin::answering(Speaks::Both, "api.test", move |seen| {
        let response = http_backend(&folder, &seen);
        assert!(seen.method == "GET" || !folder.join("dies").exists(), "the server dies before it answers");
        response
    });
    postern.write(".gitconfig", "[user]\nname = A\nemail = a@a.test\n[init]\ndefaultBranch = main\n");
    postern.sh(SEED).ok();
    postern.write_settings(&format!("[endpoints]\ngit = [\"{}\"]", origin.url("")));
    postern.write("home/policies/test.cedar", rules);
    postern.person("init").ok();
    postern.serve();
    postern.person("unlock").ok();
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let url = origin.url("/Acme/shop.git");
    (postern, origin, url)
}

#[test]
fn each_pushed_ref_is_judged_over_https_and_git_prints_the_refusal() {
    let (postern, _origin, url) = forge(RULES);
    let agent = postern.agent("--allow api");
    let git = |script: &str| agent.sh(&format!("cd shop && {script}"));
    agent.sh(&format!("git clone -q {url}")).ok();
    git("git commit -qm two --allow-empty && git push -q origin HEAD:agent/a").ok();

    let refused = git("git push origin HEAD:agent/b :old").wait().fails(1, "! [remote rejected]");
    assert_has(
        &refused.stderr,
        &[
            "old (Postern: policy forbids this call: Branches are never deleted)",
            "remote: Postern did not send",
            "(policy_denied, call_",
        ],
    );
    // More refs than the first look at the body takes in.
    git("git push origin $(seq -f HEAD:refs/heads/agent/%g 30) HEAD:refs/heads/release")
        .wait()
        .fails(1, "Releases are frozen");
    // git does not compress a push, but its server takes one that is.
    let deletion = format!("0064{} {} refs/heads/old0000", "1".repeat(40), "0".repeat(40));
    postern.sh(&format!("printf '{deletion}' | gzip >deletion")).ok();
    let gzipped =
        agent.curl(&format!("-H 'Content-Encoding: gzip' --data-binary @deletion {url}/git-receive-pack"));
    assert_has(text(&gzipped.reply().refused("policy_denied")["message"]), &["Branches are never deleted"]);
    // So large that git first sends a probe, and then the push in chunks.
    git("head -c 3M /dev/urandom >large && git add large && git commit -qm three").ok();
    for version in ["HTTP/1.1", "HTTP/2"] {
        git(&format!("git -c http.version={version} push origin HEAD:release"))
            .wait()
            .fails(1, "release (Postern: policy forbids this call: Releases are frozen)");
    }

    let push = git("git push origin HEAD:main");
    assert_has(text(&postern.approve()["call"]), &["/git-receive-pack, pushing refs/heads/main"]);
    push.ok();
    let branches =
        postern.sh("git -C served/Acme/shop.git branch --format '%(refname:short) %(subject)'").ok();
    assert_eq!(branches, "agent/a two\nmain three\nold one\n");

    let log = postern.log();
    let denied = log.of_call(&log.all("call.denied")[0]["call_id"]);
    let [one, two] = ["old", "agent/a"]
        .map(|name| postern.sh(&format!("git -C served/Acme/shop.git rev-parse {name}")).ok());
    let none = "0".repeat(40);
    assert_eq!(
        denied.one("call.requested")["facts"]["git"],
        json!([
            {
                "repository": "acme/shop", "operation": "push", "ref": "refs/heads/old",
                "old_id": one.trim(), "new_id": none, "deletes": true, "may_rewrite": true,
            },
            {
                "repository": "acme/shop", "operation": "push", "ref": "refs/heads/agent/b",
                "old_id": none, "new_id": two.trim(),
            },
        ])
    );
    assert_eq!(denied.one("call.denied")["content"], "pushing delete refs/heads/old, refs/heads/agent/b");
}

#[test]
fn git_is_told_that_a_push_whose_answer_was_lost_may_have_landed() {
    let (postern, _origin, url) = forge("");
    let agent = postern.agent("--allow api");
    agent.sh(&format!("git clone -q {url} && touch dies")).ok();
    let lost = agent.sh("git -C shop push origin HEAD:new").wait().fails(1, "STATUS_UNKNOWN");
    assert!(!lost.stderr.contains("rejected"), "{lost:?}");
    postern.sh("git -C served/Acme/shop.git rev-parse new").ok();
    agent.sh(&format!("git -c protocol.version=0 clone -q {url} again")).wait().fails(128, "upstream_failed");
}

#[test]
fn a_fetch_only_reads_where_git_is_declared() {
    let rule = r#"@reason("Only reading.") forbid (principal, action == Action::"http", resource) unless { context.read_only };"#;
    let (postern, _origin, url) = forge(rule);
    let agent = postern.agent("--allow api");
    let clone = |version: u8| {
        agent.sh(&format!("rm -rf shop; git -c protocol.version={version} clone -q {url}")).wait()
    };
    clone(0).ok();
    clone(2).ok();
    agent.sh("git -C shop push origin HEAD:new").wait().fails(128, "Only reading");

    postern.write_settings("");
    postern.person("apply").ok();
    clone(0).fails(128, "Only reading");
    clone(2).fails(128, "Only reading");
}
