//! A person who still has the default policy of an earlier version is offered the current one.

use crate::harness::*;

const EARLIER: &str = include_str!("../samples/default-0.1.0.cedar");
const DEFAULT: &str = "home/policies/default.cedar";
const OFFER: &str = "`postern policy upgrade`";

fn with_default(policy: &str) -> Postern {
    let postern = Postern::unborn("");
    postern.write(DEFAULT, policy);
    postern.person("init").ok();
    postern.serve();
    postern.person("unlock").ok();
    postern
}

fn force_push_needs(postern: &Postern) -> Value {
    postern.cli("policy explain git push https://api.test/shop.git +main --json").json()[0]["needs"].clone()
}

#[test]
fn an_unchanged_earlier_default_is_replaced_once_the_person_agrees() {
    let postern = with_default(EARLIER);
    for command in ["unlock", "apply", "status", "policy check", "run -- true"] {
        assert_has(&postern.person(command).stderr, &[OFFER]);
    }
    let question = "and apply it? [y/N]";
    let declining = Terminal::open(&postern, "postern policy upgrade");
    assert_has(&declining.shows(question), &["+@id(\"ask-for-each-rewrite\")"]);
    declining.type_line("n");
    declining.shows("ended with 1");
    assert_eq!((postern.read(DEFAULT).as_str(), force_push_needs(&postern)), (EARLIER, json!("session")));

    postern.write("home/policies/draft.cedar", "forbid (principal, action, resource);");
    let agreeing = Terminal::open(&postern, "postern policy upgrade");
    agreeing.shows(question);
    agreeing.type_line("y");
    agreeing.type_secret("Passphrase:", PASSPHRASE);
    agreeing.shows("ended with 0");
    assert_eq!(postern.read(DEFAULT), postern_policy::SHIPPED);
    assert_eq!(force_push_needs(&postern), "call");
    assert_eq!(
        postern.log().all("settings.applied").pop().unwrap()["files"],
        json!(["policies/default.cedar"])
    );
    assert_eq!(postern.cli("status").stderr, "");
}

#[test]
fn an_edited_default_is_left_alone_even_if_only_the_one_in_force_is_edited() {
    let edited = format!("{EARLIER}forbid (principal, action, resource) when {{ context has git }};\n");
    let postern = with_default(&edited);
    assert_eq!(postern.cli("status").stderr, "");
    assert_has(&postern.person("policy upgrade").ok(), &["Nothing to upgrade"]);
    assert_eq!(postern.read(DEFAULT), edited);

    postern.write(DEFAULT, EARLIER);
    postern.person("policy upgrade").fails(1, "nothing was changed");
    assert_eq!(force_push_needs(&postern), "denied");
}
