//! The tutorial and the interactive recipes of docs/clients.md, in a real terminal.

use std::time::Duration;

use super::model::FAREWELL;
use super::workstation::Workstation;
use crate::harness::*;

/// How often a key is pressed until the agent has taken it.
const KEY_INTERVAL: Duration = Duration::from_millis(500);

/// Runs `script` in the person's login shell, in the project.
fn terminal<'a>(workstation: &'a Workstation, script: &str) -> Terminal<'a> {
    let script = shlex::try_quote(script).unwrap();
    Terminal::open(&workstation.postern, &format!("cd ~/project; bash -lc {script}"))
}

/// Sends `words`, and waits for `response`. An agent can take an Enter that follows text closely as part of a paste.
fn say(shell: &Terminal, words: &str, response: &str) {
    shell.press(words);
    shell.shows(words);
    until(response, || {
        shell.press("Enter");
        std::thread::sleep(KEY_INTERVAL);
        shell.screen().contains(response)
    });
}

/// Answers `question` with the option that `key` moves to. An agent may discard an answer that comes too soon.
fn choose(shell: &Terminal, question: &str, key: &str, option: &str) {
    shell.shows(question);
    until("the answer to be taken", || {
        std::thread::sleep(KEY_INTERVAL);
        let screen = shell.visible();
        if screen.contains(question) {
            shell.press(if screen.contains(option) { "Enter" } else { key });
        }
        !screen.contains(question)
    });
}

fn greet_claude_code(shell: &Terminal) {
    choose(shell, "Trust this folder?", "Down", "❯ Yes, I trust");
    shell.shows("shift+tab");
    say(shell, "Greetings", FAREWELL);
    say(shell, "/exit", "ended with 0");
}

#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn claude_code_follows_the_tutorial_with_one_card() {
    isolated_as(&[User::Unprivileged], || {
        let workstation = Workstation::new(&[]);
        let console = Terminal::console(&workstation.postern);
        let script = "postern run -- printenv ANTHROPIC_API_KEY; postern run -- claude -p 'Say hello'";
        let shell = terminal(&workstation, script);
        shell.shows("sk-ant-api03-POSTERN");
        let card = console.shows("APPROVE FOR THE SESSION?");
        assert_has(&card, &["https://api.anthropic.com/", "claude.exe", ", confined", "claude -p Say hello"]);
        console.answer("y");
        assert_has(&shell.shows("ended with"), &[FAREWELL, "ended with 0"]);
        workstation.postern.log().one("approval.requested");
    });
}

#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn claude_code_is_set_up_interactively_and_remembers_it() {
    isolated_as(&[User::Unprivileged], || {
        let workstation = Workstation::new(&[]);
        let run =
            format!("postern run --passphrase-file {}", workstation.postern.path("passphrase").display());
        let claude = format!("{run} --allow anthropic --allow github --allow platform.claude.com -- claude");
        let shell = terminal(&workstation, &claude);
        shell.shows("Choose the text style");
        shell.press("Enter");
        choose(&shell, "Do you want to use this API key?", "Up", "❯ Yes");
        shell.shows("Press Enter to continue");
        shell.press("Enter");
        greet_claude_code(&shell);

        // In another project, it asks only whether to trust the folder.
        greet_claude_code(&terminal(&workstation, &format!("mkdir ~/other; cd ~/other; {claude}")));
    });
}

#[test]
#[ignore = "needs the agents that tests/agents installs"]
fn codex_answers_interactively() {
    isolated_as(&[User::Unprivileged], || {
        let workstation = Workstation::new(&[]);
        let run =
            format!("postern run --passphrase-file {}", workstation.postern.path("passphrase").display());
        let script = format!(
            "postern run -- printenv OPENAI_API_KEY | codex login --with-api-key
             {run} --allow openai --allow github -- codex -c sandbox_workspace_write.network_access=true"
        );
        let shell = terminal(&workstation, &script);
        choose(&shell, "Trust this folder?", "Up", "› 1. Trust and continue");
        shell.shows("Ask Codex to do anything");
        say(&shell, "Greetings", FAREWELL);
        assert_eq!(workstation.postern.log().one("session.opened")["confined"], true);
        say(&shell, "/quit", "ended with 0");
    });
}
