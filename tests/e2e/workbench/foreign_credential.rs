//! `context.foreign_credential` in each `postern policy` command.

use std::fs;

use crate::harness::*;

const NO_OWN_TOKENS: &str = r#"
    permit (principal, action, resource) when { context.approval.session };
    @id("no-own-tokens") forbid (principal, action == Action::"http", resource) when { context.foreign_credential };"#;

fn draft(postern: &Postern, rules: &str) {
    fs::create_dir_all(postern.path("draft")).unwrap();
    postern.write("draft/rules.cedar", rules);
}

#[test]
fn a_case_sets_it_by_name_or_with_a_header() {
    let postern = Postern::unborn("");
    draft(&postern, NO_OWN_TOKENS);
    postern.write(
        "draft/rules.cases",
        "GET https://a.test/ foreign_credential=true                needs: denied by: no-own-tokens
         GET https://a.test/ header='Authorization: Bearer mine'    needs: denied by: no-own-tokens
         GET https://a.test/ credential=api foreign_credential=true needs: denied
         git fetch https://a.test/r.git foreign_credential=true     needs: denied
         GET https://a.test/ foreign_credential=false               needs: session
         GET https://a.test/ credential=api                         needs: session",
    );
    assert_has(&postern.cli("policy test draft --strict").ok(), &["6 of 6"]);
    assert_has(
        &postern.cli("policy explain GET https://a.test/ foreign_credential=true --dir draft").ok(),
        &["needs: denied", "context.foreign_credential = true"],
    );
    postern.cli("policy explain ssh me@a.test ls foreign_credential=true").fails(2, "only an HTTP request");
}

#[test]
fn the_log_keeps_it_for_a_replay_and_a_suggestion() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    let agent = postern.agent("--allow api.test");
    agent.curl(&origin.url("/public")).reply().ok();
    agent.curl(&format!("-u its:own {}", origin.url("/private"))).reply().ok();

    draft(&postern, NO_OWN_TOKENS);
    let report = postern.person("policy replay draft --json").json().remove(0);
    assert_eq!(report["newly_denied"][0]["calls"], 1, "{report:#}");
    assert_has(text(&report["newly_denied"][0]["examples"][0]["call"]), &["/private"]);

    draft(&postern, &postern.person("policy suggest").ok());
    for (path, has_token, needs) in
        [("/public", false, "session"), ("/public", true, "denied"), ("/private", true, "session")]
    {
        let call = format!("GET {} foreign_credential={has_token}", origin.url(path));
        let explained = postern.cli(&format!("policy explain {call} --dir draft --json")).json().remove(0);
        assert_eq!(explained["needs"], needs, "{call}");
    }
}
