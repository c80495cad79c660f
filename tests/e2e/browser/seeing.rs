//! What the page shows before it takes an approval, in any window and any number of tabs.

use super::*;

const IS_CALL_IN_VIEW: &str = "return page.getByRole('group', { name: 'The call' }).evaluate((call) => {
    const box = call.getBoundingClientRect();
    return [box.top + 1, box.bottom - 1].every((y) => document.elementFromPoint(box.left + 20, y) === call);
})";

#[test]
fn the_next_card_opens_at_its_call_and_not_at_its_buttons() {
    let (postern, origin) = Postern::with_api("");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent(""));
    browser.run("await page.setViewportSize({ width: 700, height: 460 })");
    let first = agent.curl(&format!("-X DELETE {}", origin.url("/first")));
    browser.run("await sees('/first')");
    agent.curl(&format!("-X DELETE {}", origin.url("/second")));
    browser.run(
        "await sees('2 waiting'); await settled(); await page.evaluate(() => scrollTo(0, 9999));
         await page.keyboard.press('y'); await page.locator('.card').getByText('/second').waitFor();
         await picture('next-card')",
    );
    first.reply().ok();
    assert_eq!(browser.run(IS_CALL_IN_VIEW), true);
}

#[test]
fn a_card_says_what_its_call_does_and_the_agents_part_of_that_stays_text() {
    let (postern, origin) = Postern::with_api("");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent("--allow api"));
    agent.curl(&format!("-X PUT {}", origin.url("/repos/acme/%3Cb%3Eshop/pulls/7/merge")));
    browser.run("await sees('Approve this one call?'); await picture('operation')");
    let sentence = browser.run("return await page.locator('.operation').innerText()");
    assert_eq!(sentence, "Merge pull request 7 in acme/<b>shop");
}

#[test]
fn a_card_says_how_much_of_a_long_body_it_shows() {
    let (postern, origin) = Postern::with_api("");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent(""));
    postern.write("body", &"x".repeat(13_000));
    let upload = agent.curl(&format!("--data-binary @body {}", origin.url("/sized")));
    browser.run("await sees('the first 400 of 13000 bytes'); await sees('Show more')");
    postern.cli(&format!("revoke {}", postern.session())).ok();
    upload.wait();

    let agent = postern.agent("");
    agent.curl(&format!("-T - {} <body", origin.url("/streamed")));
    browser.run("await sees('the first 400 bytes; the size is not known')");
}

#[test]
fn a_window_too_low_for_the_call_approves_nothing_until_it_has_been_scrolled_through() {
    let (postern, origin) = Postern::with_api("");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent(""));
    browser.run("await page.setViewportSize({ width: 380, height: 220 })");
    let delete = agent.curl(&format!("-X DELETE {}", origin.url("/everything")));
    // A jump to the buttons passes over the call, so the key scrolls back to it and approves nothing.
    browser.run(
        "await settled(); await picture('low-window'); await page.evaluate(() => scrollTo(0, 9999));
         await page.keyboard.press('y'); await sees('Not allowed yet')",
    );
    assert_eq!((postern.cards().len(), origin.connections()), (1, 0));
    browser.run(
        "await page.waitForFunction(() => (scrollBy(0, 20), document.querySelector('.unread').hidden));
         await click('Allow'); await sees('Nothing is waiting')",
    );
    delete.reply().ok();
}

#[test]
fn a_changed_card_lists_its_calls_and_takes_no_answer_meant_for_the_old_one() {
    let (postern, origin) = Postern::with_api("");
    let (browser, agent) = (Browser::signed_in(&postern), postern.agent(""));
    let read = agent.curl(&origin.url("/read"));
    browser.run(
        "await settled(); await page.evaluate(() => { globalThis.early = new KeyboardEvent('keydown', { key: 'y' }); });
         let hold; const held = new Promise((resolve) => (hold = resolve)); await page.route('**/api', hold);
         await page.keyboard.press('y'); globalThis.held = await held",
    );
    let write = agent.curl(&format!("-X PUT -d new {}", origin.url("/write")));
    until("both calls to wait", || postern.card()["waiting_calls"] == 2);
    browser.run("await held.continue(); await page.unrouteAll(); await sees('The card has changed')");
    browser.run(
        "await sees('2 calls are waiting'); await settled(); await page.evaluate(() => document.dispatchEvent(early));
         await settled(); await inspect('approvals-several')",
    );
    assert_has(&browser.text_of(".others"), &["PUT", "/write"]);
    assert_eq!((postern.cards().len(), origin.connections()), (1, 0));

    read.kill();
    browser.run("await sees('1 call is waiting')");
    assert!(!browser.text_of(".card").contains("/read"));
    write.kill();
    browser.run("await sees('No call is waiting'); await settled(); await inspect('approvals-abandoned')");
}

#[test]
fn the_buttons_work_with_more_tabs_than_a_browser_has_connections() {
    let (postern, origin) = Postern::with_api("");
    let browser = Browser::signed_in(&postern);
    for _ in 0..7 {
        browser.run(&format!(
            "const tab = await context.newPage(); await tab.goto(page.url());
             await tab.getByLabel('Passphrase').fill('{PASSPHRASE}'); await tab.keyboard.press('Enter');
             await tab.getByText('Nothing is waiting').waitFor()"
        ));
    }
    assert_eq!(postern.status()["consoles"], 8);
    browser.run("await context.pages().at(-1).close(); await page.bringToFront()");
    until("the closed tab's sign-in to end", || postern.status()["consoles"] == 7);

    let agent = postern.agent("");
    let call = agent.curl(&origin.url("/"));
    browser.run("await settled(); await click('Allow for the session')");
    call.reply().ok();
    browser.run(
        "await click('Lock everything');
         for (const tab of context.pages()) await tab.getByText('The vault was locked').waitFor()",
    );
}

#[test]
fn a_button_whose_request_cannot_go_out_says_so() {
    let postern = Postern::with("");
    let browser = Browser::signed_in(&postern);
    browser.run(
        "await page.route('**/api', () => {}); await click('Lock everything');
         await sees('did not take this request'); await picture('unanswered')",
    );
    assert_eq!(postern.status()["state"], "unlocked");
    browser
        .run("await page.unrouteAll(); await click('Lock everything'); await sees('The vault was locked')");
}
