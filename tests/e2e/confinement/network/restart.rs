//! A confined agent and the control socket, across gateways.

use rustix::process::Signal;

use super::*;

#[test]
fn a_confined_agent_survives_a_restart_and_fails_promptly_meanwhile() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        let agent = postern.agent("--allow api");
        let address = agent.sh("getent hosts api.test | cut -d' ' -f1").ok();
        // The address was looked up under the first gateway, and must keep its meaning.
        let captured = format!("{DIRECT} --connect-to ::{}: {}", address.trim(), origin.url("/"));
        let proxied = origin.url("/");
        agent.curl(&captured).reply().ok();
        for how in [Signal::TERM, Signal::KILL] {
            postern.stop(how);
            for call in [agent.curl(&captured), agent.curl(&proxied), agent.sh("postern lock")] {
                assert_ne!(call.wait().code, 0);
            }
            postern.serve();
            postern.person("unlock").ok();
            let call = agent.curl(&captured);
            let card = postern.approve();
            assert_eq!((text(&card["reason"]), &card["confined"]), ("gateway_restarted", &json!(true)));
            call.reply().ok();
            agent.curl(&proxied).reply().ok();
        }
    });
}

#[test]
fn a_confined_agent_can_narrow_authority_and_cannot_widen_it() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        let agent = postern.agent("");
        postern.restart(Signal::TERM);
        let call = agent.curl(&format!("{DIRECT} {}", origin.url("/")));
        let id = text(&postern.card()["approval_id"]).to_owned();
        let approve = format!("echo '{PASSPHRASE}' >guess; postern --passphrase-file guess approve {id}");
        agent.sh(&approve).wait().fails(1, "is for a person");
        agent.sh(&format!("postern deny {id}")).ok();
        call.reply().refused("approval_denied");

        agent.sh("postern lock").ok();
        assert_eq!(postern.status()["state"], "locked");
        agent.curl(&format!("{DIRECT} {}", origin.url("/"))).reply().refused("vault_locked");
    });
}

#[test]
fn a_run_inside_a_sandbox_starts_a_session_and_no_second_sandbox() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        let agent = postern.agent("--allow api");
        agent.curl(&origin.url("/")).reply().ok();
        let namespace = "readlink /proc/self/ns/net";
        let inner = format!("{namespace}; curl -sS {DIRECT} {}; exit", origin.url("/"));
        let call = agent.sh(&format!("postern run --task inner -- bash -c \"{inner}\""));
        let card = postern.approve();
        assert_eq!((text(&card["root"]["path"]), &card["confined"]), ("/usr/bin/bash", &json!(true)));
        assert_eq!(call.ok(), agent.sh(namespace).ok() + "ok");
        assert_eq!(postern.log().all("session.opened")[1]["work"]["task"], "inner");
    });
}

#[test]
fn the_init_is_never_the_root_of_a_session() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(&format!("{SETTINGS}[sessions]\nagents = ['postern-*']"));
        let agent = postern.agent("");
        let _call = agent.curl(&origin.url("/"));
        assert_has(text(&postern.card()["root"]["path"]), &["python"]);
    });
}
