//! Recognising secrets in variables and in files of settings.

use std::path::Path;

use crate::lists::SECRETS;
use crate::paths::matches;

/// Whether a variable or a setting looks like a secret, by its name or by its value.
pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    if is_placeholder(value) {
        return false;
    }
    // Limits such as `MAX_TOKENS=100000` count the tokens of a model.
    let is_count = name.ends_with("TOKENS") && value.parse::<u32>().is_ok();
    contains_secret(value) || (is_secret_name(name) && !is_count && !is_plain_value(value))
}

/// Postern's placeholders imitate tokens, and grant nothing.
fn is_placeholder(value: &str) -> bool {
    let is_shaped = value.split_once("POSTERN").is_some_and(|(prefix, rest)| {
        prefix.len() <= 16
            && rest.len() >= 8
            && rest.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
    });
    is_shaped || value.starts_with("postern_placeholder_")
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret_word = |word: &str| {
        SECRETS.words.iter().any(|known| known == word)
            || SECRETS.word_endings.iter().any(|ending| word.ends_with(ending))
    };
    let is_among = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &name));
    (is_among(&SECRETS.names) && !is_among(&SECRETS.exceptions_to_names))
        || (name.split(['_', '-', '.']).any(is_secret_word) && !is_among(&SECRETS.harmless_names))
}

/// Switches and the paths of files are not secrets, whatever their names.
fn is_plain_value(value: &str) -> bool {
    ["", "0", "1", "true", "false", "yes", "no", "on", "off"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
        || (value.starts_with('/') && Path::new(value).exists())
}

fn contains_secret(value: &str) -> bool {
    let is_token = |word: &str| {
        let mut rests = SECRETS.value_prefixes.iter().filter_map(|prefix| word.strip_prefix(prefix));
        rests.any(|rest| {
            rest.len() >= 16 && rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        })
    };
    let mut words = value.split(|c: char| !c.is_ascii_alphanumeric() && !"_-./".contains(c));
    let is_header = value.to_ascii_lowercase().split_once("authorization: ").is_some_and(|(_, rest)| {
        rest.split(' ').nth(1).is_some_and(|word| word.len() >= 8 && !word.starts_with('$'))
            && !value.contains("POSTERN")
            && !rest.contains("postern_placeholder_")
    });
    is_header || value.contains("PRIVATE KEY") || has_password(value) || words.any(is_token)
}

/// Looks for `scheme://user:password@host`, for `scheme://token@host`, and for the `password=` of connection strings.
fn has_password(value: &str) -> bool {
    let is_literal =
        |password: &str| !password.is_empty() && !password.starts_with('$') && !is_placeholder(password);
    let in_url = value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        let Some((user, _host)) = authority.rsplit_once('@') else { return false };
        let (name, password) = user.split_once(':').unwrap_or((user, ""));
        let is_token = name.len() >= 20 && name.contains(|c: char| c.is_ascii_digit()) && !name.contains('%');
        is_literal(password) || (is_token && is_literal(name))
    });
    let mut parameters = value.split([';', '&', '?', ' ']).filter_map(|parameter| parameter.split_once('='));
    in_url
        || parameters.any(|(name, password)| {
            let name = name.to_ascii_lowercase();
            (name.ends_with("password") || name == "accountkey") && is_literal(password)
        })
}

/// Returns an INI or YAML file with each line that sets a secret turned into a comment.
pub fn filter_settings(text: &str) -> String {
    let mut filtered = String::new();
    let mut is_in_aliases = false;
    for line in text.split_inclusive('\n') {
        let is_section = line.trim_start().starts_with('[');
        if is_section {
            is_in_aliases = line.trim().eq_ignore_ascii_case("[alias]");
        }
        // A git alias may be called `pw` or `key`.
        let is_named_secret = !is_in_aliases && sets_secret(line);
        if is_named_secret || ((is_section || is_in_aliases) && contains_secret(line)) {
            // The section's settings must not join the one before it.
            if is_section {
                filtered.push_str("[removed]\n");
            }
            filtered.push_str("# Postern removed a secret here.\n");
        } else {
            filtered.push_str(line);
        }
    }
    filtered
}

/// Whether a line of INI, YAML, TOML or Yarn's format sets a secret, directly or within a TOML table.
fn sets_secret(line: &str) -> bool {
    let sets_one = |setting: &str| {
        let pair = [": ", "=", "\" \""].into_iter().find_map(|separator| setting.split_once(separator));
        let (name, value) = pair.unwrap_or(("", setting));
        // npm writes `//registry/:_authToken`.
        let name = name.rsplit([':', '#', ';']).next().unwrap_or_default().trim();
        let value = value.trim().trim_matches(['"', '\'']);
        !value.starts_with("${") && is_secret(name, value)
    };
    sets_one(line) || line.split_once("= {").is_some_and(|(_, table)| table.split(',').any(sets_one))
}

/// Returns a shell script in which each assignment of a literal secret keeps the variable's inherited value,
/// which is its placeholder if it has one.
pub fn filter_script(text: &str) -> String {
    let mut filtered = String::new();
    for line in text.split_inclusive('\n') {
        if sets_secret_in_fish(line) {
            filtered.push_str("true # Postern removed a secret here.\n");
        } else {
            filtered.push_str(line);
        }
    }
    filter_assignments(&filtered)
}

fn sets_secret_in_fish(line: &str) -> bool {
    let Some(rest) = line.trim_start().strip_prefix("set ") else { return false };
    let mut words = rest.split_whitespace().skip_while(|word| word.starts_with('-'));
    let (Some(name), Some(value)) = (words.next(), words.next()) else { return false };
    let value = value.trim_matches(['"', '\'']);
    !value.starts_with(['$', '(']) && is_secret(name, value)
}

fn filter_assignments(mut rest: &str) -> String {
    let mut filtered = String::new();
    while let Some((before, after)) = rest.split_once('=') {
        filtered.push_str(before);
        filtered.push('=');
        rest = after;
        let name = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let name = name.trim_start_matches('#');
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            continue;
        }
        if let Some((value, after_value)) = literal_word(after)
            && is_secret(name, value)
        {
            filtered.push_str(&format!("\"${{{name}-}}\""));
            rest = after_value;
        }
    }
    filtered + rest
}

/// Splits off a shell word, unless the shell would compute it. Returns it without its quotes, and the rest.
fn literal_word(text: &str) -> Option<(&str, &str)> {
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.split_once('\'');
    }
    let (word, rest) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => text
            .split_at(text.find(|c: char| c.is_whitespace() || ";&|)'\"".contains(c)).unwrap_or(text.len())),
    };
    let is_computed = word.starts_with(['$', '(', '~']) || word.contains('`') || word.contains("$(");
    (!is_computed && !word.ends_with('\\')).then_some((word, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_recognised_by_name_or_by_value() {
        for (name, value) in [
            ("GITHUB_TOKEN", "abc"),
            ("PGPASSWORD", "hunter2"),
            ("MYSQL_PWD", "hunter2"),
            ("AWS_SECRET_ACCESS_KEY", "/K7MDENG/bPxRfiCY"),
            ("npm_config__authToken", "abc"),
            ("DATABASE_URL", "postgres://app:hunter2@db/app"),
            ("CONNECTION", "Server=db;Password=hunter2"),
            ("INNOCENT", "Bearer ghp_0123456789abcdefghij"),
            ("HEADERS", "AUTHORIZATION: basic dXNlcjpodW50ZXIy"),
            ("BUNDLE_GEMS__CONTRIBSYS__COM", "abc:def"),
            ("INDEX", "https://0123456789abcdef0123@pypi.test/simple"),
            ("PEM", "-----BEGIN EC PRIVATE KEY-----"),
        ] {
            assert!(is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn ordinary_variables_and_placeholders_are_not_secrets() {
        for (name, value) in [
            ("PWD", "/gone"),
            ("PATH", "/opt/sk-0123456789abcdefghij/bin:/bin"),
            ("GIT_AUTHOR_NAME", "A. Person"),
            ("GIT_CONFIG_KEY_0", "user.name"),
            ("MAX_THINKING_TOKENS", "31999"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/"),
            ("DATABASE_URL", "postgres://app@db:5432/app"),
            ("BUNDLE_BUILD__PG", "--with-pg-config=pg_config"),
            ("GH_TOKEN", "ghp_POSTERNABCDEFGH234567ABCDEFGH234567A"),
            ("API_TOKEN", "postern_placeholder_0123456789abcdef0123"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn settings_keep_everything_but_their_secrets() {
        let kept =
            "@acme:registry=https://npm.test/\n//npm.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n";
        let secret = "//npm.test/:_authToken=abc\n#_password = \"abc\"\nnpmAuthToken: abc\nindex-url = https://u:abc@h/";
        assert_eq!(
            filter_settings(&format!("{kept}{secret}")),
            format!("{kept}{}", "# Postern removed a secret here.\n".repeat(4))
        );
    }

    #[test]
    fn the_settings_of_bundler_yarn_and_bun_lose_their_secrets() {
        for line in [
            r#"BUNDLE_GEMS__EXAMPLE__COM: "abc:def""#,
            r#""//npm.test/:_authToken" "abc""#,
            r#""@acme" = { url = "https://npm.test/", token = "abc" }"#,
        ] {
            assert_eq!(filter_settings(line), "# Postern removed a secret here.\n", "{line}");
        }
    }

    #[test]
    fn gits_settings_keep_their_sections_and_aliases() {
        let kept = "[alias]\npw = push --force-with-lease\n[user]\nsigningkey = ABCD\n";
        let secret = "[url \"https://me:abc@git.test/\"]\ninsteadOf = git:\n[github]\ntoken = abc\n";
        let note = "# Postern removed a secret here.\n";
        assert_eq!(
            filter_settings(&format!("{kept}{secret}")),
            format!("{kept}[removed]\n{note}insteadOf = git:\n[github]\n{note}")
        );
    }

    #[test]
    fn scripts_keep_their_syntax_and_lose_their_secrets() {
        for (script, expected) in [
            ("if x; then export A=1 GH_TOKEN=abc; fi", "if x; then export A=1 GH_TOKEN=\"${GH_TOKEN-}\"; fi"),
            ("MY_KEY='a\nb'\nB=2", "MY_KEY=\"${MY_KEY-}\"\nB=2"),
            ("#DB=\"mysql://u:p@h\"", "#DB=\"${DB-}\""),
            ("set -gx GH_TOKEN abc\n", "true # Postern removed a secret here.\n"),
        ] {
            assert_eq!(filter_script(script), expected);
        }
        let computed =
            "export GH_TOKEN=\"$(gh auth token)\" A_KEY=$B\nset -o vi\nalias ls='ls --color=auto'\n";
        assert_eq!(filter_script(computed), computed);
    }

    #[test]
    fn text_without_secrets_is_never_changed() {
        let pieces = ["=", "'", "\"", "\n", " ", "é", "set ", "$(", "A", ": ", "\\", "#"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(filter_script(&text), text);
            assert_eq!(filter_settings(&text), text);
        }
    }
}
