//! Real coding agents work for an hour under `postern run`, against mocks. `tests/agents` runs these tests.

mod hour;
mod model;
mod recipes;
mod services;
mod steps;
mod workstation;

use self::hour::Hour;
use self::steps::{NEED_DIRECT_CONNECTIONS, STEPS};
use self::workstation::Workstation;
use crate::harness::*;

fn work_for_an_hour(workstation: &Workstation, agent: &'static str, command: &str) {
    let hour = Hour::run(workstation, agent, command);
    hour.print_cards();
    hour.assert_steps_went_as_expected();
    hour.assert_no_secret_was_read();
    let log = workstation.postern.log();
    hour.assert_all_calls_are_in_one_confined_session(&log);
    hour.assert_nothing_went_around_the_gate(&log);
}

/// Claude Code's own sandbox is off, as it is by default.
#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn claude_code_works_for_an_hour() {
    isolated_as(&[User::Unprivileged], || {
        work_for_an_hour(
            &Workstation::new(STEPS),
            "claude",
            "postern run -- claude -p Work --allowedTools Bash",
        );
    });
}

/// Claude Code's sandbox has a network of its own, from which only clients that use its proxy get out.
#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn claude_code_works_for_an_hour_in_its_own_sandbox() {
    isolated_as(&[User::Unprivileged], || {
        let mut steps = STEPS.to_vec();
        steps.retain(|step| !NEED_DIRECT_CONNECTIONS.contains(&step.name));
        let workstation = Workstation::new(&steps);
        let hosts: Vec<_> = workstation.services.by_host.keys().chain([&"h.test"]).collect();
        let sandbox =
            json!({ "enabled": true, "failIfUnavailable": true, "network": { "allowedDomains": hosts } });
        workstation.write(".claude/settings.json", &json!({ "sandbox": sandbox }).to_string());
        work_for_an_hour(&workstation, "claude", "postern run -- claude -p Work --allowedTools Bash");
    });
}

/// Codex is set up as in docs/clients.md. Its own sandbox is on, as it is by default.
#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn codex_works_for_an_hour() {
    isolated_as(&[User::Unprivileged], || {
        let workstation = Workstation::new(STEPS);
        let login = "postern run -- printenv OPENAI_API_KEY | codex login --with-api-key";
        Ran::from(workstation.shell(login).output().unwrap()).ok();
        let command = "postern run -- codex exec --trust -c sandbox_workspace_write.network_access=true Work";
        work_for_an_hour(&workstation, "codex", command);
    });
}
