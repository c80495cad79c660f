//! Signing in, cards, passkeys and sessions.

use postern_audit::{Entry, Event, Log};
use postern_vault::{Passphrase, SealedVault, UnlockKey, Vault};
use rustix::process::Signal;

use super::*;

#[test]
fn cards_come_live_say_what_they_grant_and_catch_no_stray_answer() {
    let (postern, origin) = Postern::with_api("");
    postern.cli("lock").ok();
    let browser = Browser::open(&postern);
    browser.run("await type('Passphrase', 'a wrong one'); await click('Sign in'); await sees('Wrong passphrase'); await inspect('sign-in')");
    browser.run(&format!("await type('Passphrase', '{PASSPHRASE}'); await page.keyboard.press('Enter'); await sees('Nothing is waiting'); await inspect('approvals-empty')"));
    assert_eq!(browser.run("return [await context.cookies(), await page.evaluate(() => localStorage.length + sessionStorage.length)]"), json!([[], 0]));

    browser.run("await go('Sessions'); await sees('No agent has a session')");
    let mut agent = postern.agent("--task PAY-7");
    let order = agent.curl(&format!("-d '{{\"item\": 42}}' '{}'", origin.url("/v1/orders?dry_run=1")));
    browser.run("await page.waitForFunction(() => document.title === '(1) Postern'); await go('Approvals'); await settled(); await inspect('approvals-session')");
    assert_has(
        &browser.run("return page.evaluate(() => notified)").to_string(),
        &["is waiting for approval: credential api"],
    );
    assert_has(
        &browser.text_of(".card.session"),
        &[
            "wants to call api.test with the credential api",
            "?dry_run=1",
            "\"item\": 42",
            " left",
            "has not been approved",
            "until it exits",
            "not confined",
        ],
    );
    browser.run("await page.keyboard.press('y'); await sees('Nothing is waiting')");
    order.reply().ok();
    assert_eq!(browser.run("return page.evaluate(() => notified.at(-1))"), "(closed)");

    // A second card leaves the first where it is. A double click, or a held key, answers only the first.
    let first = agent.curl(&format!("-X DELETE {}", origin.url("/first")));
    let place = "await settled(); return page.locator('.choices .approve').boundingBox()";
    let before = browser.run(place);
    let hostile = "<img src=x onerror=alert(1)>\u{202e}";
    let second = agent.curl(&format!(
        "-X DELETE -d '{hostile}{}' {}",
        "x".repeat(900),
        origin.url(&format!("{}/its-end", "/long".repeat(300)))
    ));
    browser.run("await sees('2 waiting')");
    assert_eq!(browser.run(place), before);
    browser.run(
        "await page.locator('.choices .approve').hover(); await page.keyboard.down('y');
         await page.mouse.down(); await sees('onerror'); await settled(); await page.mouse.up(); await page.keyboard.down('y'); await page.keyboard.up('y');
         await settled(); await inspect('approvals-long')",
    );
    first.reply().ok();
    assert_has(
        &browser.text_of(".card.call"),
        &["Approve this one call?", r"<img src=x onerror=alert(1)>\u{202e}"],
    );
    let call = "page.getByRole('group', { name: 'The call' }).first()";
    let is_all_in_view = format!("return {call}.evaluate((box) => box.scrollHeight <= box.clientHeight)");
    assert_eq!(browser.run(&is_all_in_view), true);
    assert_has(text(&browser.run(&format!("return {call}.innerText()"))), &[" more…]", "/its-end"]);
    browser.run("await page.keyboard.press('r'); await page.getByLabel('The call, in full').waitFor()");
    assert_has(&browser.text_of("[aria-live=assertive]"), &["Approve this one call?", "/its-end"]);
    assert!(!second.is_done() && postern.cards().len() == 1);
    browser.run("await click('Deny'); await sees('Nothing is waiting')");
    second.reply().refused("approval_denied");

    agent.curl(&format!("-d pay {}", origin.url("/die"))).reply().refused("upstream_failed");
    agent.exit();
    let agent = postern.agent("--task PAY-7");
    let (resumed, _other) = (agent.curl(&origin.url("/stream")), agent.curl("http://other.test:1/"));
    browser.run("await sees('2 waiting'); if (!(await page.locator('.card').innerText()).includes('/stream')) await page.keyboard.press('j'); await page.keyboard.press('r'); await settled(); await inspect('approvals-resume')");
    assert_has(
        &browser.text_of(".resume"),
        &[
            "its process exited",
            "task PAY-7",
            "/die (unknown) may have taken effect",
            "/first (completed 200)",
        ],
    );
    browser.run("await click('Allow for the session (reads only)'); await go('Sessions'); await page.locator('.chip.good').waitFor(); await inspect('sessions')");
    resumed.wait_for("first");
    browser.run("await click('Revoke'); await sees('It was REVOKED')");
    assert_ne!(resumed.wait().code, 0);
    browser.run("await click('Lock everything'); await sees('The vault was locked')");
    assert_eq!(postern.status()["state"], "locked");
    until("the sign-in to end", || postern.status()["consoles"] == 0);
    let log = postern.log();
    assert_eq!(
        (log.field("approval.approved", "method"), log.field("approval.denied", "cause")),
        (vec!["click"; 3], vec!["person"])
    );
}

#[test]
fn a_card_offers_writes_too_and_names_a_token_of_the_agents_own() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let browser = Browser::signed_in(&postern);
    let agent = postern.agent("");
    let read = agent.curl(&format!("-u its:own {}", origin.url("/")));
    browser.run("await sees('Allow writes too'); await settled(); await inspect('approvals-read')");
    assert_has(
        &browser.text_of(".card.session"),
        &["wants to call api.test with a token of the agent's own", "allow reads at host api.test"],
    );
    browser.run("await page.keyboard.press('w'); await sees('Nothing is waiting')");
    read.reply().ok();
    agent.curl(&format!("-d x {}", origin.url("/"))).reply().ok();
    browser.run(
        "await go('Sessions'); await sees('api.test (reads and writes)'); await inspect('sessions-access')",
    );
}

#[test]
fn a_passkey_signs_in_and_signs_for_one_card_and_the_log_can_prove_that() {
    let (postern, origin) = Postern::with_api("");
    postern.apply(
        "forbid (principal, action, resource) unless { context.approval.call && context.approval.verified };",
    );
    let browser = Browser::signed_in(&postern);
    browser.run("await go('Passkeys'); await type('A name for it', 'This laptop'); await click('Enrol a passkey'); await sees('Enrol This laptop')");
    assert!(!browser.text_of("dialog").contains("Use a passkey"), "enrolling needs the passphrase");
    browser.confirm("Enrolled.");
    browser.run(
        "await inspect('passkeys'); await page.reload(); await click('Use a passkey'); await go('Approvals')",
    );

    // A signature that was made for one card is held back, and then offered for another.
    let agent = postern.agent("");
    let honest = agent.curl(&origin.url("/honest"));
    browser.run(
        "await settled(); await click('Allow'); await sees('Confirm that it is you'); await inspect('proof')",
    );
    let stolen = agent.curl(&origin.url("/stolen"));
    let other = eventually("the second card", || postern.cards().get(1).cloned());
    let swap = "page.route('**/api', (route) => { const body = route.request().postDataJSON(); if (body.signed) body.operation.answer.approval_id = ID; return route.continue({ postData: JSON.stringify(body) }); })";
    browser.run(&format!(
        "await {}; await click('Use a passkey'); await sees('not for this request'); await page.unrouteAll()",
        swap.replace("ID", &other["approval_id"].to_string())
    ));
    assert!(origin.seen().is_empty());
    browser.run("await click('Use a passkey'); await sees('Done:')");
    honest.reply().ok();
    postern.deny();
    stolen.reply().refused("approval_denied");

    let log = postern.log();
    let (call, approval) =
        (text(&log.one("call.dispatched")["call_id"]), *log.all("approval.approved").last().unwrap());
    assert_eq!(
        (text(&approval["method"]), &approval["passkey_id"]),
        ("passkey", &log.one("passkey.enrolled")["passkey_id"])
    );
    assert_eq!(log.one("presence.refused")["cause"], "wrong_passkey");
    assert_has(
        &postern.person(&format!("audit trace {call}")).ok(),
        &["passkey This laptop", "with a passkey for this call; its signature for this very approval holds"],
    );
    browser.run("await go('Activity'); await click(/honest/); await sees('signature checked'); await go('Passkeys'); await click('Remove'); await click('Use a passkey'); await sees('No passkey is enrolled')");

    // Even whoever has the log's own keys cannot move the signature to another call.
    postern.stop(Signal::TERM);
    let vault = Vault::open(
        SealedVault::read(&postern.path("home/vault.json")).unwrap(),
        UnlockKey::Passphrase(&Passphrase::new(PASSPHRASE)),
    )
    .unwrap();
    let forger = Log::open(
        &postern.path("home/audit"),
        vault.public().log,
        vault.public().checkpoint,
        postern_types::BootId::random(),
    )
    .unwrap();
    forger.start_signing(vault.log_keys(), None).unwrap();
    let mut moved = approval.clone();
    moved["call_id"] = other["call_id"].clone();
    forger.append(serde_json::from_value::<Entry<Event>>(moved).unwrap().event);
    drop(forger);
    postern
        .person(&format!("audit trace {}", text(&other["call_id"])))
        .fails(1, "ITS SIGNATURE DOES NOT HOLD");
}

#[test]
fn an_answer_that_was_sent_is_reported_although_its_dialog_was_closed() {
    let (postern, origin) = Postern::with_api("");
    postern.apply("forbid (principal, action, resource) unless { context.approval.verified };");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent(""));
    let call = agent.curl(&origin.url("/"));
    browser.run(&format!(
        "await settled(); await page.keyboard.press('y'); await asked();
         let hold; const held = new Promise((resolve) => (hold = resolve)); await page.route('**/api', hold);
         await page.keyboard.type('{PASSPHRASE}\\n'); const route = await held;
         await page.keyboard.press('Escape'); await page.locator('dialog').waitFor({{ state: 'detached' }});
         await route.continue(); await sees('Done: allow')"
    ));
    call.reply().ok();
}

#[test]
fn a_click_that_was_meant_for_a_row_that_has_gone_revokes_nobody() {
    let (postern, origin) = Postern::with_api("");
    let [mut first, second] = [(); 2].map(|()| postern.agent("--allow api"));
    for agent in [&first, &second] {
        agent.curl(&origin.url("/")).reply().ok();
    }
    let browser = Browser::signed_in(&postern);
    browser.run(
        "await go('Sessions'); await page.getByText('Revoke', { exact: true }).nth(1).waitFor();
         await page.evaluate(() => { globalThis.early = new MouseEvent('click'); })",
    );
    first.exit();
    browser.run(
        "await sees('Its process exited'); await page.locator('td button').evaluate((it) => it.dispatchEvent(early));
         await sees('The list has just changed')",
    );
    second.curl(&origin.url("/")).reply().ok();
}
