//! Masks tokens that Postern does not hold, such as a webhook's, in text that will be logged.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::pattern::pattern;

/// How much of a token is kept: enough to tell what kind it is.
const VISIBLE_PREFIX_LENGTH: usize = 4;

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern("[A-Za-z0-9_-]{16,}"));
static KNOWN_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(^|[_-])(gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(live|test)_|xox[a-z]-|A[KS]IA|AIza|eyJ|pypi-Ag)",
    )
});
/// Commits, content digests and UUIDs say what a call touched, so they stay.
static OBJECT_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern("^([0-9a-f]{40}|[0-9a-f]{64}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})$")
});

/// A value that a command labels as a password, whether or not it looks like one.
static LABELLED_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    let name = "(?i-u:pass|pwd|secret|token|api[_-]?key|access[_-]?key|private[_-]?key|credential|auth)";
    let before = [
        format!("{name}[A-Za-z0-9_-]*[\"']?[=:] *((?i-u:bearer|basic|token) +)?"),
        format!("--[a-z-]*{name}[a-z-]* +"),
        "(sshpass +-p *|(mysql|mariadb)[^;|&]* -p|curl[^;|&]* (-u|--user) +[\"']?[^: ]*:)".into(),
    ];
    pattern(&format!(
        "({})(?<secret>'[^']*'|\"[^\"]*\"|[^ \t\n;&|'\"]+)|://[^/:@ ]*:(?<in_url>[^/@ ]+)@",
        before.join("|")
    ))
});

fn looks_random(word: &str) -> bool {
    let is_mixed = |part: &str| {
        part.len() >= 20 && part.contains(|c: char| c.is_ascii_digit()) && part.contains(char::is_alphabetic)
    };
    // Names change from lower to upper case, or between letters and digits, far less often than tokens.
    let pairs = word
        .bytes()
        .zip(word.bytes().skip(1))
        .filter(|(a, b)| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
    let changes = pairs.filter(|(a, b)| {
        a.is_ascii_digit() != b.is_ascii_digit() || a.is_ascii_lowercase() && b.is_ascii_uppercase()
    });
    word.split(['-', '_']).any(is_mixed) || word.len() >= 20 && changes.count() * 4 >= word.len()
}

/// Masks all but the start of each word that looks like a token.
pub(crate) fn tokens(text: &str) -> String {
    let mask = |found: &Captures| {
        let word = &found[0];
        if KNOWN_PREFIX.is_match(word) || looks_random(word) && !OBJECT_NAME.is_match(word) {
            format!("{word:.VISIBLE_PREFIX_LENGTH$}{}", "*".repeat(word.len() - VISIBLE_PREFIX_LENGTH))
        } else {
            word.to_owned()
        }
    };
    WORD.replace_all(text, mask).into_owned()
}

/// Masks what [`tokens`] does, and also what follows `PASSWORD=`, `--token` and the like.
pub(crate) fn command(text: &str) -> String {
    let mut masked = text.to_owned();
    for found in LABELLED_PASSWORD
        .captures_iter(text)
        .filter_map(|found| found.name("secret").or(found.name("in_url")))
    {
        masked.replace_range(found.range(), &"*".repeat(found.len()));
    }
    tokens(&masked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_in_paths_are_masked() {
        let github = format!("ghp_{}", "a".repeat(36));
        for token in [
            &github,
            "x7Kq9ZtB2mWv4NcY8dLp1RsE",
            "AAHdqTcvCH1vGWJ-xfSeofSAs0_K5PALDsaw",
            "9aa3d95b3bc440fa88ea12eaa4456161",
        ] {
            let expected = format!("/hook/{}{}/send", token.split_at(4).0, "*".repeat(token.len() - 4));
            assert_eq!(tokens(&format!("/hook/{token}/send")), expected);
        }
    }

    #[test]
    fn passwords_in_commands_are_masked() {
        for text in [
            "DB_PASSWORD=hunter2 ./deploy",
            "deploy --api-token hunter2 now",
            "deploy --password='hunter2 x'",
            "curl -H 'Authorization: Bearer hunter2' a.test",
            "curl -s -u me:hunter2 a.test",
            "mysql -u root -phunter2 shop",
            "git clone https://me:hunter2@a.test/r",
            r#"echo '{"secret": "hunter2"}'"#,
        ] {
            assert!(
                !command(text).contains("hunter2") && command(text).len() == text.len(),
                "{}",
                command(text)
            );
        }
        assert_eq!(
            command("mkdir -p /srv/auth && passwd -S deploy"),
            "mkdir -p /srv/auth && passwd -S deploy"
        );
    }

    #[test]
    fn names_commits_and_uuids_stay() {
        for path in [
            "/repos/some-organisation/a-rather-long-repository-name/pulls/12345",
            "/aws.sts.v1.TokenService/GetCallerIdentityResponse",
            "/commits/2fd4e1c67a2d28fced849ee1bb76e7391b93eb12",
            "/orders/123e4567-e89b-12d3-a456-426614174000",
            "/numpy-2.1.0-cp312-cp312-manylinux_2_17_x86_64.whl",
            "/v1/tasks/task-list-of-the-week",
        ] {
            assert_eq!(tokens(path), path);
        }
    }
}
