//! Package managers, against an index on loopback.

use std::fs;
use std::path::Path;

use hyper::Response;

use super::compare::has_secret;
use super::trial::{REASON, Trial, reply, reply_json, response};
use crate::harness::*;

/// Makes the files of one package for npm and one for Python, in the test's folder.
pub fn build_packages(postern: &Postern) {
    let script = r#"
        mkdir -p package shop-1.0.dist-info
        echo '{"name": "@shop/cart", "version": "1.0.0"}' >package/package.json
        echo 'console.log("installed")' >package/index.js
        tar czf cart.tgz package
        echo 'print("installed")' >shop.py
        printf 'Metadata-Version: 2.1\nName: shop\nVersion: 1.0\n' >shop-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >shop-1.0.dist-info/WHEEL
        touch shop-1.0.dist-info/RECORD
        python3 -m zipfile -c shop-1.0-py3-none-any.whl shop.py shop-1.0.dist-info"#;
    postern.sh(&format!("set -e; {script}")).ok();
}

/// Answers as a registry with the packages in `folder`.
pub fn registry(folder: &Path, seen: &Seen) -> Response<Body> {
    match seen.target.as_str() {
        "/@shop%2fcart" => {
            let dist = json!({ "tarball": format!("https://{}/cart.tgz", seen.header("host")) });
            let versions = json!({ "1.0.0": { "name": "@shop/cart", "version": "1.0.0", "dist": dist } });
            reply_json(
                200,
                &json!({ "name": "@shop/cart", "dist-tags": { "latest": "1.0.0" }, "versions": versions }),
            )
        }
        "/simple/shop/" => {
            reply(200, "text/html", "<a href='/shop-1.0-py3-none-any.whl'>shop-1.0-py3-none-any.whl</a>")
        }
        file => {
            let file = fs::read(folder.join(&file[1..])).unwrap();
            let head = response(200).header("content-length", file.len());
            head.body(whole(if seen.method == "HEAD" { vec![] } else { file })).unwrap()
        }
    }
}

/// A registry that wants the secret.
fn index(trial: &Trial, place: &str) -> Origin {
    build_packages(&trial.postern);
    let folder = trial.postern.path("");
    let origin = Origin::answering(Speaks::Both, "api.test", move |seen| {
        if has_secret(&seen) { registry(&folder, &seen) } else { reply(401, "text/plain", "Who are you?") }
    });
    trial.hold(&origin.url(""), place);
    origin
}

#[test]
fn npm_installs_a_scoped_package_and_shows_a_refusal() {
    let trial = Trial::new();
    let origin = index(&trial, "--bearer");
    let npm = r#"printf 'registry=%s\n%s/:_authToken=${TOKEN}\n' $URL ${URL#https:} >.npmrc; mkdir app; cd app; npm"#;
    let script =
        format!("{npm} install --silent @shop/cart; node -r @shop/cart -e ''; cat package-lock.json");
    assert_has(&trial.same(&origin, &script), &["installed", "/cart.tgz"]);

    let shown = trial.refused(&origin, &format!("{npm} install refused"));
    assert_has(&shown.by_client, &["npm notice Postern did not send", REASON, "403", "policy_denied"]);
}

const WITH_PASSWORD: &str = r#"index=${URL/api/dev:$(python3 -c 'import os, urllib.parse as u; print(u.quote(os.environ["TOKEN"], ""))')@api}/simple"#;

#[test]
fn pip_and_uv_install_a_wheel_and_run_sums_up_the_refusal_that_they_hide() {
    let trial = Trial::new();
    let origin = index(&trial, "--basic dev");
    for installer in ["pip", "uv pip"] {
        let install = format!("{WITH_PASSWORD}; {installer} install --target . --index-url $index");
        assert_eq!(trial.same(&origin, &format!("{install} --quiet shop; python3 -m shop")), "installed\n");

        let shown = trial.refused(&origin, &format!("{install} refused"));

        assert!(!shown.by_client.contains(REASON), "{shown:#?}");
        assert_has(&shown.summary, &[&format!("GET {}", origin.url("/simple/refused/"))]);
    }
}

#[test]
fn cargo_searches_a_registry_and_shows_a_refusal() {
    let trial = Trial::new();
    let origin = Origin::answering(Speaks::Both, "api.test", |seen| {
        let base = format!("https://{}", seen.header("host"));
        let found = json!([{ "name": "shop", "max_version": "1.0.0", "description": "Found" }]);
        match seen.target.as_str() {
            "/config.json" => reply_json(200, &json!({ "dl": base, "api": base })),
            _ => reply_json(200, &json!({ "crates": found, "meta": { "total": 1 } })),
        }
    });
    assert_has(&trial.same(&origin, "cargo search --index sparse+$URL/ shop"), &["shop = \"1.0.0\""]);
    trial.refused(&origin, "cargo search --index sparse+$URL/refused/ shop").explains();
}
