//! Activity, credentials and policy.

use super::*;

#[test]
fn the_timeline_follows_filters_and_leads_from_a_call_to_its_approval_and_back() {
    let (postern, origin) = Postern::with_api("");
    postern.apply("forbid (principal, action == Action::\"http\", resource == Host::\"other.test\");");
    let browser = Browser::signed_in(&postern);
    browser.run("await go('Activity'); await sees('Log verified through'); await sees('0 completed'); await inspect('activity-empty')");

    let agent = postern.agent("--allow api");
    agent.sh(&format!("curl -sSf '{}'", origin.url("/v1/orders/[1-130]"))).ok();
    agent
        .curl(&format!("'https://other.test:{}/<b>{}'", origin.port, "long/".repeat(200)))
        .reply()
        .refused("policy_denied");
    agent.curl(&format!("-d pay {}", origin.url("/die"))).reply().refused("upstream_failed");
    agent.curl(&origin.url("/v1/orders/latest")).reply().ok();
    browser.run("await sees('131 completed'); await sees('/latest'); await click(/orders\\/130/); await sees('Chain of authority'); await page.mouse.wheel(0, -999); await inspect('activity')");
    assert_has(&browser.text_of(".is-unknown"), &["/die", "outcome unknown"]);
    assert_has(
        &browser.text_of(".chain"),
        &[
            "python3",
            "curl",
            "Session opened",
            "Session approved with a passphrase file",
            "Credential api used",
            "status 200",
        ],
    );
    browser.run("await click('All calls that relied on it'); await page.locator('.panel').getByText('Show earlier ones').evaluate((it) => [it.click(), it.click()]); await sees('132 calls relied on it')");

    let only = |count: usize| {
        format!(
            "await page.waitForFunction(() => document.querySelector('.timeline').childElementCount === {count})"
        )
    };
    browser.run(&format!("await page.getByLabel('Outcome').selectOption('Unknown'); {}", only(1)));
    browser.run("await page.getByLabel('Outcome').selectOption('Any'); await page.getByLabel('Credential').selectOption('api'); await page.locator('.timeline + .foot button').click(); await page.locator('.timeline + .foot').getByText('That is all').waitFor()");
    let listed = browser.text_of(".timeline:not(.panel *)");
    assert_eq!(
        (listed.matches("· credential api").count(), listed.contains("other.test")),
        (132, false),
        "{listed}"
    );
    browser.run(&format!("await page.getByLabel('Credential').selectOption('Any'); await type('Host', 'other.test'); await page.keyboard.press('Enter'); {}", only(1)));
    browser.run("await click(/other.test/); await sees('No credential was used'); await sees('Nobody was asked'); await inspect('activity-denied'); await type('Host', 'a b'); await page.keyboard.press('Enter'); await sees('A host is a name')");

    postern.restart(rustix::process::Signal::TERM);
    browser.run("await page.getByLabel('Passphrase').waitFor()");
    postern.sh("rm home/audit/0000000000000001.redb").ok();
    Browser::signed_in(&postern)
        .run("await go('Activity'); await sees('The log does not verify from event 1 on')");
}

#[test]
fn a_call_that_waits_on_anothers_card_is_not_said_to_be_unasked() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    agent.curl(&origin.url("/first"));
    postern.card();
    agent.curl(&origin.url("/second"));
    postern.log_with(2, "call.requested");
    Browser::signed_in(&postern)
        .run("await go('Activity'); await click(/second/); await sees('Nobody has answered')");
}

#[test]
fn credentials_and_policy_change_only_with_fresh_proof_and_no_secret_comes_back() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let browser = Browser::signed_in(&postern);
    browser.run(&format!(
        "globalThis.heard = []; page.on('response', (response) => response.text().then((text) => heard.push(text), () => {{}}));
         await go('Credentials'); await sees('no credentials yet'); await inspect('credentials-empty'); await click('Add a credential');
         await type('Label', 'api'); await type('URL', '{}'); await type('Secret', '{SECRET}'); await inspect('credentials-add'); await click('Add')",
        origin.url("")
    ));
    assert!(postern.cli("credential list --json").json().is_empty());
    browser.confirm("Added api.");
    browser.run("await click('Add a credential'); await page.getByLabel('Service').selectOption('github'); await type('Secret', 'ghp_real'); await click('Add')");
    browser.confirm("Added github.");
    browser
        .run("await click('Rotate api'); await type('New secret', 'the-next-one\\n'); await click('Rotate')");
    browser.confirm("Replaced the secret of api.");
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/")).reply().ok();
    assert_eq!(origin.last().header("authorization"), "Bearer the-next-one");
    browser.run("await click('Disable api')");
    browser.confirm("Disabled api.");
    agent.curl(&origin.url("/")).reply().refused("policy_denied");
    browser.run("await page.locator('tbody tr:first-child time').waitFor(); await inspect('credentials')");
    assert_has(&browser.text_of("tbody"), &["disabled", "https://api.github.com/", "GH_TOKEN", "never"]);

    postern.write("home/policies/mine.cedar", "// \u{202e}<script>\n@id(\"no-admin\") @reason(\"Not for agents.\")\nforbid (principal, action, resource == Host::\"admin.test\");\n");
    let explain =
        "await page.getByLabel('A method and a URL').fill('GET https://admin.test/'); await click('Explain')";
    browser.run(&format!("await go('Policy'); await sees('are not in force'); {explain}; await sees('Needs a session approval'); await inspect('policy'); await click('Apply these changes')"));
    assert_has(&browser.text_of("[aria-label=\"The difference\"]"), &[r"+// \u{202e}<script>"]);
    postern.write("home/policies/more.cedar", "// Added meanwhile.\n");
    browser.confirm("changed after the difference was shown");
    browser.run("await click('Cancel'); await sees('Added meanwhile'); await click('Apply these changes')");
    browser.confirm("The files on disk are the ones in force");
    browser.run(&format!("{explain}; await sees('Denied, whatever'); await sees('mine.cedar:2')"));
    let heard = browser.run("return heard").to_string();
    assert!(
        heard.contains("api.github.com")
            && ![SECRET, "ghp_real", "the-next-one"].iter().any(|secret| heard.contains(secret))
    );
}
