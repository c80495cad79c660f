//! What a person sees and types, on a real terminal.

use crate::harness::*;

#[test]
fn the_readmes_flow_works_from_an_empty_home() {
    let (postern, origin) = (Postern::unborn(""), Origin::start());
    let add = format!("postern credential add api --url {} --bearer --env API_TOKEN", origin.url(""));
    let terminal =
        Terminal::open(&postern, &format!("postern init && {add} && echo opening && postern approvals"));
    terminal.type_secret("Choose a passphrase", PASSPHRASE);
    terminal.type_secret("Once more:", PASSPHRASE);
    terminal.type_secret("Secret for api", SECRET);
    terminal.type_secret("Passphrase:", PASSPHRASE);
    terminal.type_secret("background\nPassphrase:", PASSPHRASE);
    terminal.shows("nothing is waiting");

    let mut agent = postern.agent("");
    let call = agent
        .curl(&format!("--oauth2-bearer $API_TOKEN -d '{{\"amount\": 5}}' {}", origin.url("/pay?to=bob")));
    let screen = terminal.shows("APPROVE FOR THE SESSION?");
    let folder = postern.folder.path().to_str().unwrap();
    assert_has(
        &screen,
        &[
            &format!("POST {}", origin.url("/pay?to=bob")),
            "{\"amount\": 5}",
            "Credential  api",
            "unsigned",
            "python3",
            "/usr/bin/curl",
            folder,
        ],
    );
    terminal.answer("y");
    call.reply().ok();
    assert_eq!(origin.last().header("authorization"), format!("Bearer {SECRET}"));

    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/all")));
    assert_has(&terminal.shows("APPROVE THIS ONE CALL?"), &["It deletes something", "allow only this call"]);
    terminal.answer("n");
    delete.reply().refused("approval_denied");
    assert_has(&agent.exit(), &["the `postern approvals` that is open", "approval_denied: DELETE"]);

    let timeline = postern.person("audit log").ok();
    assert_has(
        &timeline,
        &["session approved by click for credential api", "vault unlocked with the passphrase"],
    );
    assert!(!timeline.contains("bob") && !timeline.contains("amount") && !terminal.screen().contains(SECRET));
    assert_has(&postern.cli("audit verify").ok(), &["intact"]);
    postern.cli("lock").ok();
    assert_has(&terminal.shows("ended with 1"), &["the vault was locked"]);
}

#[test]
fn text_that_an_agent_chose_is_shown_as_text() {
    let (postern, origin) = Postern::with_api("");
    let terminal = Terminal::console(&postern);
    let agent = postern.agent("--task 'T\x1b]0;owned\x07'");
    agent.py("os.mkdir('a\\u202egpj\\n [y] deny'); os.chdir('a\\u202egpj\\n [y] deny')").ok();
    agent.sh(&format!(
        "printf '\\033[2J\\r\\n Credential  none' | curl -sS --data-binary @- '{}'",
        origin.url(&format!("/{}/end", "x".repeat(3000)))
    ));
    let screen = terminal.shows("APPROVE FOR THE SESSION?");
    assert_has(
        &screen,
        &[
            "\\u{1b}[2J\\r\\n Credential  none",
            "a\\u{202e}gpj\\n [y] deny",
            "T\\u{1b}]0;owned\\u{7}",
            "xxx/end",
            " more…]",
            "[n]",
        ],
    );
    for command in
        ["approvals", "approvals --json", "sessions", "sessions --json", "audit log", "audit log --json"]
    {
        assert!(!postern.person(command).ok().contains(['\x1b', '\x07', '\u{202e}']), "{command}");
    }
}

#[test]
fn a_key_meant_for_one_card_does_not_answer_the_next() {
    let (postern, origin) = Postern::with_api("");
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let first = agent.curl(&format!("-X DELETE {}", origin.url("/first")));
    terminal.shows("/first");
    agent.curl(&format!("-X DELETE {}", origin.url("/second")));
    assert_has(&terminal.shows("(1 of 2)"), &["/first"]);
    terminal.settle();
    // The countdown has just been drawn, so the console reads the keys before its next write blocks.
    let before = terminal.screen();
    until("the countdown to move", || terminal.screen() != before);
    // The output stalls until another console has settled on the next card, which is then old when it appears here.
    terminal.stalled(|| {
        terminal.press("yyy");
        until("the first card to be answered", || postern.cards().len() == 1);
        let other = Terminal::console(&postern);
        other.shows("/second");
        other.settle();
    });
    first.reply().ok();
    terminal.press("r");
    assert_has(&terminal.shows("back to the card"), &["/second"]);
    assert_eq!((postern.cards().len(), origin.requests()), (1, vec!["DELETE /first".into()]));
}

#[test]
fn a_key_that_the_card_does_not_offer_says_so() {
    let (postern, origin) = Postern::with_api("");
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let call = agent.curl(&format!("-X DELETE {}", origin.url("/thing")));
    terminal.shows("/thing");
    terminal.answer("w");
    terminal.shows("Unknown key");
    assert_eq!((postern.cards().len(), origin.requests().len()), (1, 0));
    terminal.answer("y");
    call.reply().ok();
}

#[test]
fn a_verified_approval_has_the_passphrase_typed_afresh() {
    let (postern, origin) = Postern::with_api("");
    postern.apply(
        "forbid (principal, action, resource) unless { context.approval.call && context.approval.verified };",
    );
    let (terminal, agent) = (Terminal::console(&postern), postern.agent(""));
    let call = agent.curl(&origin.url("/deploy"));
    terminal.shows("needs a verified person");
    terminal.answer("y");
    terminal.type_secret("/deploy\nPassphrase:", PASSPHRASE);
    call.reply().ok();
    assert_has(
        &postern.person("audit log").ok(),
        &["credential api approved with the passphrase for this call"],
    );
}

#[test]
fn a_resumed_agent_is_shown_with_what_its_predecessor_left() {
    let (postern, origin) = Postern::with_api("");
    let git = "git -c user.name=t -c user.email=t@a.test";
    let then = postern
        .sh(&format!(
            "git init -qb before . && {git} commit -qm one --allow-empty && git rev-parse --short=10 HEAD"
        ))
        .ok();
    let mut first = postern.agent("--allow api --task PAY-7");
    first.curl(&origin.url("/balance")).reply().ok();
    first.curl(&format!("-d pay {}", origin.url("/die"))).reply().refused("upstream_failed");
    let session = postern.session();
    first.exit();
    let now = postern
        .sh(&format!(
            "git checkout -qb after && {git} commit -qm two --allow-empty && git rev-parse --short=10 HEAD"
        ))
        .ok();

    let (terminal, second) = (Terminal::console(&postern), postern.agent("--task PAY-7"));
    second.curl(&origin.url("/status"));
    let screen = terminal.shows("Follows");
    assert_has(
        &screen,
        &[
            &format!("{session}: its process exited"),
            "/status",
            "Credential  api",
            &format!("pid {}", second.pid),
        ],
    );
    assert_has(
        &screen,
        &[
            &format!("task PAY-7, branch before, revision {then}"),
            &format!("task PAY-7, branch after, revision {now}"),
        ],
    );
    assert_has(&screen, &[&format!("UNKNOWN     POST {}", origin.url("/die")), "Last call   POST"]);
    assert!(!screen.contains("/balance"));
    terminal.press("r");
    terminal.shows("/balance (completed 200)");
    assert_eq!(origin.seen().len(), 2, "context grants nothing");
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let postern = Postern::unborn("");
    let shown = postern.sh("mkdir scratch; TMPDIR=$PWD/scratch postern demo && rmdir scratch").ok();
    assert_has(
        &shown,
        &[
            "answers the cards itself",
            "APPROVE FOR THE SESSION?",
            "APPROVE THIS ONE CALL?",
            "you sent: Bearer ****",
            "approval_denied",
            "The real token is in ~/.netrc\nagent:   all it says is: machine reports.test password postern_placeholder_",
            "directly and without the proxy",
        ],
    );
    assert!(!shown.contains("demo_") && !shown.contains("cannot connect"), "{shown}");
    assert_has(
        &shown,
        &[
            "received: GET /whoami, GET /reports, DELETE /reports/draft\n",
            "session ended",
            "intact",
            "first_bad_seq",
        ],
    );
    assert!(!postern.path("home/vault.json").exists());

    let terminal = Terminal::open(&postern, "postern demo");
    for (cards, key) in [(1, "y"), (2, "n"), (3, "y")] {
        until("the next card", || terminal.screen().matches("Your answer?").count() == cards);
        terminal.press(key);
    }
    assert_has(
        &terminal.shows("ended with 0"),
        &["GET /reports, DELETE /reports/all\n", "approved by click"],
    );
}
