use base64::prelude::*;
use futures_util::FutureExt;
use postern_vault::{Access, Source, presets};

use super::*;
use crate::request::Route;

/// Chooses among all presets for a request, with `KEY` standing for the placeholder of `held_preset`.
fn choice(held_preset: &str, url: &str, header: &str) -> Result<Choice, RefusalReason> {
    let credentials = presets::all().map(|(name, preset)| {
        let sites = preset.sites().unwrap();
        let placeholder = format!("{name}-placeholder").parse().unwrap();
        let access =
            Access::Http { sites, placeholder, variables: preset.variables.clone(), source: Source::Vault };
        Arc::new(Credential {
            id: CredentialId::random(),
            label: name.parse().unwrap(),
            access,
            per_call: false,
            safe_to_repeat: false,
            disabled: None,
            server_ca: None,
            found_at: Vec::new(),
        })
    });
    let fill = |text: &str| text.replace("KEY", &format!("{held_preset}-placeholder"));
    let mut request = http::Request::get(fill(url));
    if let Some((name, value)) = fill(header).split_once(": ") {
        let basic =
            value.strip_prefix("Basic ").map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
        request = request.header(name, basic.as_deref().unwrap_or(value));
    }
    let head = RequestHead::parse(Route::Proxy, request.body(()).unwrap().into_parts().0)?;
    choose(&credentials.collect::<Vec<_>>(), &SessionSecrets::default(), &head, &mut &b""[..], None)
        .now_or_never()
        .unwrap()
}

fn chosen(held_preset: &str, url: &str, header: &str) -> Result<String, RefusalReason> {
    let credentials = choice(held_preset, url, header)?.credentials;
    Ok(credentials.iter().map(|credential| credential.label.as_str()).collect::<Vec<_>>().join(" "))
}

const SIGNED: &str = "authorization: AWS4-HMAC-SHA256 Credential=KEY/20260101/r/s3/aws4_request, SignedHeaders=host, Signature=0";

#[test]
fn presets_cover_the_ways_in_which_each_services_clients_send_a_key() {
    for (name, url, header) in [
        ("anthropic", "https://api.anthropic.com/v1/messages", "x-api-key: KEY"),
        ("anthropic", "https://api.anthropic.com/v1/messages", "authorization: Bearer KEY"),
        ("aws", "https://bucket.s3.eu-west-1.amazonaws.com/key", SIGNED),
        ("aws", "https://bucket.s3.cn-north-1.amazonaws.com.cn/key", SIGNED),
        ("aws", "https://abc.lambda-url.eu-west-1.on.aws/", &SIGNED.replace("/s3/", "/lambda/")),
        ("bitbucket", "https://bitbucket.org/a/b.git/info/refs", ""),
        ("circleci", "https://circleci.com/api/v2/me", "circle-token: KEY"),
        ("codeberg", "https://codeberg.org/api/v1/user", "authorization: token KEY"),
        ("cohere", "https://api.cohere.com/v2/chat", "authorization: bearer KEY"),
        ("crates-io", "https://crates.io/api/v1/crates/new", "authorization: KEY"),
        ("datadog", "https://api.datadoghq.eu/api/v1/validate", "dd-api-key: KEY"),
        ("deepseek", "https://api.deepseek.com/anthropic/v1/messages", "x-api-key: KEY"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/models", "x-goog-api-key: KEY"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/models?key=KEY", ""),
        ("github", "https://api.github.com/user", "authorization: token KEY"),
        ("github", "https://github.com/a/b.git/info/refs", ""),
        ("github", "https://github.com/a/b.git/info/refs", "authorization: Basic me:KEY"),
        ("gitlab", "https://gitlab.com/api/v4/user", "private-token: KEY"),
        ("gitlab", "https://gitlab.com/a/b.git/info/refs", ""),
        ("huggingface", "https://huggingface.co/a/b/info/refs", "authorization: Basic me:KEY"),
        ("linear", "https://api.linear.app/graphql", "authorization: KEY"),
        ("openai", "https://api.openai.com/v1/models", "authorization: Bearer KEY"),
        ("openai", "https://jp.api.openai.com/v1/models", "authorization: Bearer KEY"),
        ("pagerduty", "https://api.pagerduty.com/incidents", "authorization: Token token=KEY"),
        ("pulumi", "https://api.pulumi.com/api/user", "authorization: token KEY"),
        ("pypi", "https://upload.pypi.org/legacy/", "authorization: Basic __token__:KEY"),
        ("slack", "https://slack.com/api/auth.test", "authorization: Bearer KEY"),
        ("stripe", "https://api.stripe.com/v1/charges", "authorization: Basic KEY:"),
        ("telegram", "https://api.telegram.org/botKEY/getMe", ""),
        ("telegram", "https://api.telegram.org/file/botKEY/voice/1.oga", ""),
    ] {
        assert_eq!(chosen(name, url, header).unwrap(), name, "{url} {header}");
    }
}

#[test]
fn presets_keep_out_of_other_requests() {
    for (held_preset, url, header) in [
        ("anthropic", "https://api.anthropic.com/v1/messages", "authorization: Bearer a-subscription"),
        ("aws", "https://bucket.s3.amazonaws.com/public", ""),
        ("aws", "https://notamazonaws.com/", SIGNED),
        ("another", "https://bucket.s3.amazonaws.com/key", SIGNED),
        ("pypi", "https://pypi.org/simple/requests/", ""),
        ("rubygems", "https://rubygems.org/gems/rake-13.0.0.gem", ""),
        ("sentry", "https://sentry.io/api/42/envelope/", ""),
        ("slack", "https://slack.com/pricing", ""),
    ] {
        assert_eq!(chosen(held_preset, url, header).unwrap(), "", "{url} {header}");
    }
    assert!(matches!(
        chosen("aws", "https://x.execute-api.eu-west-1.amazonaws.com/", SIGNED),
        Err(RefusalReason::Ambiguous(_))
    ));
}

#[test]
fn a_token_of_the_agents_own_is_recognised_at_any_host() {
    for (url, header, is_foreign) in [
        ("https://npm.test/", "authorization: Bearer mine", true),
        ("https://npm.test/", "authorization: Basic me:mine", true),
        ("https://npm.test/", "authorization: Basic mine:", true),
        ("https://npm.test/", "authorization: Basic KEY:mine", true),
        ("https://npm.test/", "x-api-key: mine", true),
        ("https://npm.test/?a=b&apiKey=mine", "", true),
        ("https://api.github.com/", "authorization: token mine", true),
        ("https://api.github.com/?access_token=mine", "authorization: token KEY", true),
        ("https://api.github.com/", "authorization: token KEY", false),
        ("https://npm.test/", "authorization: Bearer KEY", false),
        ("https://npm.test/", "authorization: Basic me:KEY", false),
        ("https://npm.test/", "authorization: Bearer", false),
        ("https://npm.test/", "x-csrf-token: abc", false),
        ("https://npm.test/?page_token=abc&api_key=", "idempotency-key: abc", false),
    ] {
        assert_eq!(choice("github", url, header).unwrap().foreign_credential, is_foreign, "{url} {header}");
    }
}
