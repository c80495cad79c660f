//! git over HTTPS, against `git http-backend`.

use std::fs::{self, File};
use std::path::Path;

use hyper::Response;

use super::compare::{dev_login, has_secret};
use super::trial::{Trial, response};
use crate::harness::*;

/// Commits that come out the same each time, and a server's repository with the first of them.
const SCENE: &str = r#"
export GIT_{AUTHOR,COMMITTER}_{NAME=Dev,EMAIL=dev@example.com,DATE=2026-01-01T00:00:00Z}
git config --global init.defaultBranch main
git config --global core.compression 0
git config --global pack.threads 1
git init -q first
git -C first commit -q --allow-empty -m First
git clone -q --bare first served/shop.git
git -C served/shop.git config http.receivepack true
"#;

/// Serves what is in `served`. With `is_private`, only to those who send the secret.
fn server(trial: &Trial, speaks: Speaks, is_private: bool) -> Origin {
    let folder = trial.postern.path("user");
    Origin::answering(speaks, "api.test", move |seen| {
        if is_private && seen.header("authorization") != dev_login() {
            return response(401).header("www-authenticate", "Basic realm=\"git\"").body(whole("")).unwrap();
        }
        http_backend(&folder, &seen)
    })
}

/// RFC 3875.
pub fn http_backend(folder: &Path, seen: &Seen) -> Response<Body> {
    let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
    fs::write(folder.join("request"), &seen.body).unwrap();
    let mut backend = clean_command("git", folder);
    backend.arg("http-backend").stdin(File::open(folder.join("request")).unwrap()).envs([
        ("GIT_PROJECT_ROOT", folder.join("served").to_str().unwrap()),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &seen.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", seen.header("content-type")),
        ("HTTP_CONTENT_ENCODING", seen.header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", seen.header("git-protocol")),
    ]);
    let mut head = backend.output().unwrap().stdout;
    let body = head.split_off(head.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let fields = str::from_utf8(&head).unwrap().lines().filter_map(|line| line.split_once(": "));
    let head = fields.fold(response(200), |head, (name, value)| match name {
        "Status" => head.status(&value[..3]),
        _ => head.header(name, value),
    });
    head.body(whole(body)).unwrap()
}

#[test]
fn a_push_of_20_mb_and_its_clone_with_the_placeholder_inside_dev_login() {
    let trial = Trial::new();
    let origin = server(&trial, Speaks::Both, true);
    trial.hold(&origin.url(""), "--basic dev");
    let mut noise = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(trial.postern.path("noise"), noise).unwrap();
    let script = r#"
        git config --global http.extraHeader "Authorization: Basic $(printf dev:%s "$TOKEN" | base64 -w0)"
        git clone $URL/shop.git
        cp $FILES/noise shop
        git -C shop add noise
        git -C shop commit -qm Second
        git -C shop push
        git clone $URL/shop.git again
        cmp $FILES/noise again/noise
        git -C again log --format=%s"#;
    assert_eq!(trial.same(&origin, &format!("{SCENE}{script}")), "Second\nFirst\n");
    assert_eq!(origin.seen().iter().filter(|seen| seen.body.len() > 20 << 20).count(), 2);
}

#[test]
fn without_a_credential_of_its_own_git_is_never_challenged() {
    let trial = Trial::new();
    let origin = server(&trial, Speaks::Both, true);
    trial.hold(&origin.url(""), "--basic dev");
    let work = "git clone $URL/shop.git; cd shop; git commit -q --allow-empty -m Second; git push";
    let helper =
        r#"git config --global credential.helper '!f() { echo username=dev; echo "password=$TOKEN"; }; f'"#;
    let mut direct = trial.direct(&origin, &format!("{SCENE}{helper}\n{work}"));
    // Directly, git tries without its password first, and is told 401.
    direct.seen.retain(has_secret);
    direct.assert_like(trial.gated(&origin, &format!("{SCENE}{work}")));
}

#[test]
fn a_compressed_negotiation_and_a_chunked_push_to_an_http1_server_without_any_credential() {
    let trial = Trial::new();
    let origin = server(&trial, Speaks::Http1, false);
    let script = r#"
        for branch in {1..30}; do git -C first commit -q --allow-empty -m $branch; git -C first branch b$branch; done
        git -C first push -q --all ../served/shop.git
        git clone $URL/shop.git
        cd shop
        seq 300000 >numbers
        git add numbers
        git commit -qm Numbers
        git push"#;
    trial.same(&origin, &format!("{SCENE}{script}"));
    assert!(origin.seen().iter().any(|seen| seen.header("content-encoding") == "gzip"));
    assert_eq!(origin.last().header("transfer-encoding"), "chunked");
}

#[test]
fn a_refusal_is_printed_and_no_password_is_asked_for_or_erased() {
    let trial = Trial::new();
    let origin = server(&trial, Speaks::Both, false);
    let script = r#"
        git config --global credential.helper '!f() { echo $1 >>$FILES/asked; }; f'
        git config --global core.askPass $FILES/no-such-program
        git clone ${URL/api/dev:stored@api}/refused.git"#;
    let shown = trial.refused(&origin, script).explains();
    assert_has(&shown, &["remote: Postern did not send this request", "403"]);
    assert!(!shown.contains("no-such-program") && !shown.contains('{'), "{shown}");
    assert_eq!(trial.postern.read("asked"), "");
}

#[test]
fn a_push_that_is_refused_after_the_refs_were_listed_fails_and_is_summed_up() {
    let trial = Trial::new();
    let origin = server(&trial, Speaks::Both, false);
    let rule = r#"@reason("Not in this test.") forbid (principal, action == Action::"http", resource)
        when { context.method == "POST" && context.path like "*/git-receive-pack" };"#;
    trial.postern.write("home/policies/push.cedar", rule);
    trial.postern.person("apply").ok();
    let script = format!("{SCENE}git -C first push $URL/shop.git main:other");
    let shown = trial.refused(&origin, &script);
    assert_has(&shown.by_client, &["[remote rejected]", "Not in this test"]);
    assert_has(&shown.summary, &["git-receive-pack"]);
    assert_eq!(origin.requests(), ["GET /shop.git/info/refs?service=git-receive-pack"]);
}
