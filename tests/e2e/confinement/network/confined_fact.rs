//! Whether an agent is confined is the gateway's own finding, and policy can demand it.

use super::*;

const DEMAND: &str =
    "@id(\"confined-only\") forbid (principal, action, resource) unless { principal.confined };";

#[test]
fn cards_sessions_and_the_log_say_whether_an_agent_is_confined() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        for (options, is_confined, word) in [("", true, " yes "), ("--unconfined", false, " no ")] {
            let mut agent = postern.agent(options);
            let call = agent.curl(&origin.url("/"));
            assert_eq!(postern.approve()["confined"], is_confined);
            call.reply().ok();
            assert_eq!(postern.cli("sessions --json").json()[0]["confined"], is_confined);
            assert_has(&postern.cli("sessions").ok(), &["CONFINED", word]);
            assert_eq!(postern.log().all("session.opened").last().unwrap()["confined"], is_confined);
            agent.exit();
            until("the session to end", || postern.status()["sessions"] == 0);
        }

        postern.sh("cp -r home/policies draft").ok();
        postern.write("draft/demand.cedar", DEMAND);
        let report = postern.person("policy replay draft --json").json().remove(0);
        assert_eq!([&report["calls"], &report["unchanged"]], [2, 1], "{report}");
        postern.write(
            "draft/demand.cases",
            "GET https://api.test/ confined=true needs: session approval
             GET https://api.test/ confined=false needs: denied by: confined-only",
        );
        postern.cli("policy test draft").ok();

        postern.apply(DEMAND);
        let log = postern.log();
        for (call, needs) in log.field("call.requested", "call_id").iter().zip(["session", "denied"]) {
            assert_eq!(postern.person(&format!("policy explain --json {call}")).json()[0]["needs"], needs);
        }
        postern.agent("--allow api").curl(&origin.url("/")).reply().ok();
        postern.agent("--unconfined --allow api").curl(&origin.url("/")).reply().refused("policy_denied");
        postern.bare_agent().curl(&origin.url("/")).reply().refused("policy_denied");
    });
}

#[test]
fn a_sandbox_that_an_unconfined_agent_starts_does_not_count() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        postern.apply(DEMAND);
        let agent = postern.agent("--unconfined");
        let call = agent.sh(&format!("postern run -- curl -sSi {DIRECT} {}", origin.url("/")));
        call.reply().refused("policy_denied");
        assert_eq!(postern.log().one("session.opened")["confined"], false);
    });
}

#[test]
fn a_copy_of_the_binary_counts_and_a_changed_one_does_not() {
    isolated_as(&[User::Unprivileged], || {
        let (postern, origin) = Postern::with_api(SETTINGS);
        postern.apply(&format!("{DEMAND} permit (principal, action, resource);"));
        let call = format!("/tmp/copy/postern run -- curl -sS {DIRECT} {}", origin.url("/"));
        assert_eq!(
            postern.sh(&format!("mkdir /tmp/copy; cp $(command -v postern) /tmp/copy; {call}")).ok(),
            "ok"
        );
        let changed = format!("cd /tmp/copy; cp postern new; echo >>new; mv new postern; cd ~-; {call}");
        assert_has(&postern.sh(&changed).ok(), &["policy_denied"]);
    });
}

#[test]
fn a_claim_to_have_a_sandbox_earns_nothing() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        postern.apply(&format!("{DEMAND} permit (principal, action, resource);"));
        postern.write("false_run.py", include_str!("false_run.py"));
        let answers = postern.sh(&format!("python3 false_run.py {}", origin.url("/"))).ok();
        let expected = [
            "only a `postern run`",
            "sockets are missing",
            "failed",
            "is not the command",
            r#"{"done":false}"#,
            "policy_denied",
            "not in the sandbox",
        ];
        assert_eq!(answers.lines().count(), expected.len(), "{answers}");
        for (answer, words) in answers.lines().zip(expected) {
            assert_has(answer, &[words]);
        }
    });
}

#[test]
fn the_terminals_card_says_that_an_agent_is_confined_and_what_a_local_approval_covers() {
    isolated_as(&[User::Unprivileged], || {
        let (postern, database) = (Postern::with(SETTINGS), line_server(""));
        let terminal = Terminal::console(&postern);
        let agent = postern.agent("");
        let call = agent.sh(&dial("localhost", database.port, PING));
        let covered = format!("allow the local service at 127.0.0.1:{}", database.port);
        assert_has(&terminal.shows(&covered), &["), confined", "served by"]);
        terminal.answer("y");
        assert_eq!(call.ok(), "*1\n");
    });
}
