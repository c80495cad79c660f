use postern_types::{CredentialFacts, Operation, Program, Risk, Scheme};

use super::*;

fn compile(text: &str) -> Result<Policies, Vec<Problem>> {
    Policies::compile([("default.cedar", SHIPPED), ("mine.cedar", text)])
}

fn api() -> Option<CredentialFacts> {
    Some(CredentialFacts { label: "api".into(), kind: "bearer".into(), per_call: false })
}

const SESSION: ApprovalState = ApprovalState { process: Some(false), session: Some(false), call: None };

fn decide(
    extra: &str,
    methods: &[&str],
    credential: Option<CredentialFacts>,
    held: ApprovalState,
) -> Decision {
    decide_with(&compile(extra).unwrap(), methods, credential, held)
}

fn decide_with(
    policies: &Policies,
    methods: &[&str],
    credential: Option<CredentialFacts>,
    held: ApprovalState,
) -> Decision {
    let program = Program { path: "/usr/bin/agent".into(), sha256: "00".into(), ..Program::default() };
    let interpretation = |method: &&str| Action::Http {
        scheme: Scheme::Https,
        method: (*method).into(),
        path: "/".into(),
        read_only: *method == "GET",
        foreign_credential: false,
        content: None,
        operation: Operation::new(
            format!("http:{method}"),
            if *method == "DELETE" { Risk::Destructive } else { Risk::Write },
        ),
    };
    let (host, interpretations) =
        ("api.a.test".parse().unwrap(), Vec::from_iter(methods.iter().map(interpretation)));
    let request = PolicyRequest {
        root: &program,
        confined: true,
        caller: &program,
        host: &host,
        port: 443,
        credential: credential.as_ref(),
        repeats_unknown_call: false,
        approvers: Approvers::none(),
        usage: Default::default(),
        interpretations: &interpretations,
    };
    policies.decide(&request, held)
}

fn summary(decision: Decision) -> String {
    let names = |rules: &[Rule]| rules.iter().map(|rule| format!(" {}", rule.name)).collect::<String>();
    match decision {
        Decision::Allow { need, permits } => format!("allow {need}{}", names(&permits)),
        Decision::Ask { need, forbids, .. } => format!("ask {need}{}", names(&forbids)),
        Decision::Deny { forbids } => format!("deny{}", names(&forbids)),
        Decision::Error { message } => message,
    }
}

#[test]
fn the_shipped_policy_asks_once_per_session_and_for_each_credentialed_delete() {
    assert_eq!(summary(decide("", &["GET"], api(), ApprovalState::default())), "ask session");
    assert_eq!(summary(decide("", &["POST"], api(), SESSION)), "allow session ask-once-per-session");
    assert_eq!(summary(decide("", &["DELETE"], None, SESSION)), "allow session ask-once-per-session");
    assert_eq!(summary(decide("", &["DELETE"], api(), SESSION)), "ask call ask-for-each-delete");
    let approved = ApprovalState { call: Some(false), ..SESSION };
    assert_eq!(summary(decide("", &["DELETE"], api(), approved)), "allow call ask-once-per-session");
}

#[test]
fn the_strictest_interpretation_decides_and_no_interpretation_denies() {
    assert_eq!(summary(decide("", &["GET", "DELETE"], api(), SESSION)), "ask call ask-for-each-delete");
    assert_eq!(summary(decide("", &[], api(), SESSION)), "deny");
}

#[test]
fn the_least_approval_is_the_authority_even_when_more_is_held() {
    let always = always_rule(&"api.a.test".parse().unwrap());
    assert_eq!(summary(decide(&always, &["GET"], None, SESSION)), "allow process mine.cedar:1");
    assert_eq!(summary(decide(&always, &["GET"], None, ApprovalState::default())), "ask session");
    assert_eq!(
        summary(decide("permit (principal, action, resource);", &["GET"], api(), SESSION)),
        "allow none mine.cedar:1"
    );
}

#[test]
fn a_per_call_credential_needs_a_call_approval_whatever_is_permitted() {
    let credential = api().map(|api| CredentialFacts { per_call: true, ..api });
    assert_eq!(
        summary(decide("permit (principal, action, resource);", &["GET"], credential, SESSION)),
        "ask call"
    );
}

#[test]
fn a_click_does_not_pass_for_a_verified_person() {
    let rule = r#"@id("prod") forbid (principal, action, resource in Domain::"a.test") unless { context.approval.verified };"#;
    assert_eq!(summary(decide(rule, &["GET"], api(), SESSION)), "ask session_verified prod");
    let verified = ApprovalState { session: Some(true), ..SESSION };
    assert_eq!(summary(decide(rule, &["GET"], api(), verified)), "allow session ask-once-per-session");
    assert_eq!(summary(decide(rule, &["DELETE"], api(), verified)), "ask call_verified prod");
}

#[test]
fn a_forbid_denies_without_asking() {
    let never = never_rule(&"api.a.test".parse().unwrap());
    assert_eq!(summary(decide(&never, &["GET"], None, ApprovalState::default())), "deny mine.cedar:1");
}

#[test]
fn a_forbid_that_fails_to_evaluate_denies() {
    let overflow = "\nforbid (principal, action, resource) when { context.port * 9223372036854775807 > 0 };";
    assert_eq!(summary(decide(overflow, &["GET"], api(), SESSION)), "policy mine.cedar:2 failed to evaluate");
}

#[test]
fn no_rule_of_the_user_shadows_a_managed_one_or_poses_as_one() {
    let mine = compile("@id(\"a\") permit (principal, action, resource);").unwrap();
    let forbids = "@id(\"a\") forbid (principal, action, resource);\nforbid (principal, action, resource);";
    let managed = Policies::compile([("mine.cedar", forbids)]).unwrap();
    let both = mine.with_managed(&managed);
    assert_eq!(summary(decide_with(&both, &["GET"], api(), SESSION)), "deny managed:a managed:mine.cedar:2");
    assert!(
        ![mine.digest(), managed.digest(), managed.with_managed(&mine).digest()].contains(&both.digest())
    );
    assert!(compile("@id(\"Managed:a\") permit (principal, action, resource);").is_err());
    assert!(Policies::compile([("managed:x.cedar", "permit (principal, action, resource);")]).is_err());
}

#[test]
fn problems_name_their_file_and_line() {
    for (text, line, words) in [
        ("// a\n\npermit (principal, action resource);", 3, "unexpected token"),
        (
            "\npermit (principal, action == Action::\"http\", resource)\nwhen { context.metod == \"GET\" };",
            3,
            "did you mean `method`",
        ),
        (
            "\n@id(\"ask-once-per-session\")\npermit (principal, action, resource);",
            2,
            "another policy has the id",
        ),
        ("\nforbid (principal == ?principal, action, resource);", 2, "template"),
    ] {
        let problem = compile(text).err().unwrap().remove(0);
        assert_eq!((problem.file.as_str(), problem.line), ("mine.cedar", line), "{problem}");
        assert!(problem.to_string().contains(words), "{problem}");
    }
}

#[test]
fn rules_that_cannot_do_what_was_meant_are_warned_of() {
    let warnings = |text: &str| {
        let warnings = compile(text).unwrap().warnings();
        warnings.iter().map(|warning| format!("{warning}\n")).collect::<String>()
    };
    assert_eq!(
        warnings(&(always_rule(&"a.test".parse().unwrap()) + &never_rule(&"b.test".parse().unwrap()))),
        ""
    );
    let forbid =
        |test: &str| format!("forbid (principal, action == Action::\"http\", resource)\nwhen {{ {test} }};");
    for (text, words) in [
        (forbid(r#"context.method == "delete""#), "mine.cedar:2: context.method is never \"delete\""),
        (forbid(r#"["GET", "put"].contains(context.method)"#), "never \"put\""),
        (forbid(r#"context.path == "/admin/*""#), "only with `like`"),
        (forbid(r#"context.path like "admin*""#), "starts with /"),
        (forbid(r#"context has git && context.git.ref == "main""#), "refs/heads/main"),
        (forbid(r#"context has git && context.git.repository like "Acme/*""#), "lower case"),
        (forbid(r#"context has graphql && context.graphql.operation == "write""#), "expected one of"),
        (forbid(r#"context.operation.name == "slack:chat.postMessage""#), "write \"slack:chat.postmessage\""),
        (
            r#"forbid (principal, action == Action::"postgres", resource)
               when { context.tables.contains("public.payments") };"#
                .into(),
            "without its schema",
        ),
        (
            r#"forbid (principal, action == Action::"postgres", resource)
               when { context.tables.containsAny(["events.2024", "User", "shop.orders"]) };"#
                .into(),
            "never \"shop.orders\"",
        ),
        (forbid(r#"resource in Domain::"10.0.0.1""#), "in no domain"),
        (forbid("context.approval.call && !context.approval.session"), "can never apply"),
        (forbid("context has command"), "impossible"),
        (r#"forbid (principal, action, resource == Host::"A.test.");"#.into(), "write \"a.test\""),
        (r#"forbid (principal, action, resource in Domain::"*.a.test");"#.into(), "all hosts below"),
        (r#"permit (principal, action, resource == Host::"a.test");"#.into(), "credential with no approval"),
        (
            r#"@id("wall") forbid (principal, action, resource in Domain::"test");
               permit (principal, action, resource == Host::"a.test");"#
                .into(),
            "mine.cedar:2: this permit can never apply: wall forbids",
        ),
    ] {
        let found = warnings(&text);
        assert!(
            found.contains(words) && found.lines().filter(|line| line.starts_with("mine")).count() == 1,
            "{text}\n{found}"
        );
    }
    for harmless in [
        forbid(r#"context has git && (context.git.ref like "*main" || context.git.ref == "")"#),
        "permit (principal, action, resource); forbid (principal, action, resource) unless { context.approval.session };".into(),
    ] {
        assert_eq!(warnings(&harmless), "");
    }
}

#[test]
fn a_condition_is_evaluated_up_to_a_depth_and_refused_beyond_it() {
    let forbid =
        |test: String| format!("\n@id(\"long\") forbid (principal, action, resource) when {{ {test} }};");
    let chain = |length| forbid(vec!["context.port == 443"; length].join(" || "));
    assert_eq!(summary(decide(&chain(120), &["GET"], api(), SESSION)), "deny long");
    for text in [chain(130), chain(5000), forbid(format!("{}true{}", "(".repeat(5000), ")".repeat(5000)))] {
        let problem = compile(&text).err().unwrap().remove(0);
        assert!(problem.line == 2 && problem.to_string().contains("write a long list as"), "{problem}");
    }
}
