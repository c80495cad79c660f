//! A placeholder works for one session, where its secret belongs, and for as long as its credential does.

use super::*;

/// A gateway that asks nobody about routine calls, with the credential `api` for an issuer.
fn with_issuer() -> (Postern, Origin) {
    let (postern, origin) = (Postern::with(""), issuer("api.test"));
    postern.apply("permit (principal, action, resource);");
    postern.add("api", &format!("--url {} --basic app", origin.url("")), SECRET);
    (postern, origin)
}

/// Returns the token that `origin` gets when `agent` sends `placeholder`.
#[track_caller]
fn arrives(agent: &Agent, origin: &Origin, placeholder: &str) -> String {
    assert_no_secret(
        &agent.curl(&format!("--oauth2-bearer {placeholder} {}", origin.url("/me"))).reply().ok(),
    );
    origin.last().header("authorization").strip_prefix("Bearer ").unwrap().to_owned()
}

#[test]
fn a_token_is_swapped_only_for_its_session_at_its_hosts_and_in_its_place() {
    let ((postern, origin), other_host, other_port) =
        (with_issuer(), issuer("other.test"), issuer("api.test"));
    let (mut agent, stranger) = (postern.agent(""), postern.agent(""));
    let placeholder = get_token(&agent, &origin, "access");
    assert_eq!(arrives(&agent, &origin, &placeholder), minted("access"));
    let log = postern.log();
    assert_eq!(log.field("credential.used", "label"), ["api", "api"]);
    let [minting, using] = log.all("call.completed")[..] else { panic!("{log:#?}") };
    assert_eq!((&minting["minted_received"], &using["minted_sent"]), (&json!(["token"]), &json!(["token"])));
    assert_ne!(log.all("call.requested")[1]["facts"]["foreign_credential"], true);
    assert_has(
        &postern.person("audit log --credential api").ok(),
        &["; kept new token", "; sent minted token"],
    );
    let report = postern.person(&format!("audit summary {}", postern.session())).ok();
    assert_has(&report, &["Secrets that servers minted", "; kept new token"]);

    assert_eq!(arrives(&stranger, &origin, &placeholder), placeholder);
    assert_eq!(arrives(&agent, &other_host, &placeholder), placeholder);
    assert_eq!(arrives(&agent, &other_port, &placeholder), placeholder);
    let log = postern.log();
    let [.., to_other_host, _] = log.all("call.requested")[..] else { panic!("{log:#?}") };
    assert_ne!(to_other_host["facts"]["foreign_credential"], true, "a placeholder is not the agent's token");
    let elsewhere = format!("-A {placeholder} -b a={placeholder} -d token={placeholder}");
    agent.curl(&format!("{elsewhere} {}?q={placeholder}", origin.url("/notes/revoke"))).reply().ok();
    assert!(
        !format!("{:?}", origin.last()).contains(MINTED)
            && form_field(&origin.last(), "token") == placeholder
    );

    for caller in [&agent, &stranger] {
        assert_eq!(caller.curl(&origin.url("/leak")).reply().ok(), "*".repeat(minted("access").len()));
    }
    assert_has(&agent.exit(), &["a token that was obtained with api was sent as it is", &other_host.url("")]);
}

#[test]
fn its_use_is_judged_as_that_of_its_credential() {
    let (postern, origin) = with_issuer();
    let agent = postern.agent("");
    let placeholder = get_token(&agent, &origin, "access");
    postern.apply("");
    let job = agent.curl(&format!("--oauth2-bearer {placeholder} {}", origin.url("/me")));
    postern.approve();
    job.reply().ok();
    assert_eq!(postern.cli("sessions --json").json()[0]["grants"], json!(["api"]));
}

#[test]
fn it_ends_with_a_disable_a_removal_a_lock_or_a_revocation() {
    let (postern, origin) = with_issuer();
    let agent = postern.agent("");
    let send = |placeholder: &str| {
        agent.curl(&format!("--oauth2-bearer {placeholder} {}", origin.url("/me"))).reply()
    };

    let before_disable = get_token(&agent, &origin, "access");
    postern.person("credential disable api").ok();
    assert_has(text(&send(&before_disable).refused("policy_denied")["message"]), &["api has been disabled"]);
    postern.person("credential enable api").ok();
    assert_eq!(arrives(&agent, &origin, &before_disable), before_disable);

    let before_lock = get_token(&agent, &origin, "access");
    assert_eq!(arrives(&agent, &origin, &before_lock), minted("access"));
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    assert_eq!(arrives(&agent, &origin, &before_lock), before_lock);

    let last = get_token(&agent, &origin, "access");
    postern.person("credential remove api").ok();
    assert_has(text(&send(&last).refused("policy_denied")["message"]), &["api has been removed"]);
    postern.cli(&format!("revoke {}", postern.session())).ok();
    send(&last).refused("session_revoked");
}

#[test]
fn a_session_forgets_the_least_recently_used_tokens_and_masks_each_one_that_it_sends() {
    let (postern, origin) = with_issuer();
    let agent = postern.agent("");
    let [unused, used] = ["unused", "used"].map(|scope| get_token(&agent, &origin, scope));
    // The URL of a token's issuer counts towards the limit, so long paths reach it with few calls.
    let flood = |round: u32| {
        let url = origin.url(&format!("/{}/{round}-[1-20]/oauth/token", "p".repeat(55_000)));
        agent
            .sh(&format!("curl -sSf --http1.1 -d grant_type=client_credentials -d scope=flood '{url}'"))
            .ok();
    };
    flood(1);
    assert_eq!(arrives(&agent, &origin, &used), minted("used"));
    flood(2);
    assert_eq!(arrives(&agent, &origin, &used), minted("used"));
    assert_eq!(arrives(&agent, &origin, &unused), unused);
}
