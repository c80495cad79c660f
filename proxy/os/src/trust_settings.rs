//! Which certificates macOS's trust settings make roots for TLS servers. Nothing here calls macOS, so it is
//! tested on every system.
//!
//! `SecTrustSettings.h` gives a certificate a list of entries in each of the system, admin and user domains.
//! An entry applies only when all its constraints match. A root in Postern vouches for every host, so a
//! constraint that cannot be carried over never grants trust, and never excuses a denial.

/// The values of `kSecTrustSettingsResult`.
const TRUST_ROOT: i64 = 1;
const TRUST_AS_ROOT: i64 = 2;
const UNSPECIFIED: i64 = 4;
/// The bit of `kSecTrustSettingsKeyUsage` for signing certificates.
const SIGN_CERTIFICATES: i64 = 0x8;

/// The value under one key of an entry.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Number(i64),
    Text(String),
    Policy {
        is_for_tls_servers: bool,
    },
    /// Any other object, or one that could not be read.
    Other,
}

/// One usage constraints dictionary, as its keys and values.
pub(crate) type Entry = Vec<(String, Value)>;

/// What settings say about a certificate as a root for every TLS server. A later variant overrules an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Undecided,
    Trusted,
    Denied,
}

fn verdict_of_entry(entry: &Entry) -> Verdict {
    let mut result = Verdict::Trusted;
    let mut is_restricted = false;
    for (key, value) in entry {
        match (key.as_str(), value) {
            ("kSecTrustSettingsPolicy", Value::Policy { is_for_tls_servers: true }) => {}
            ("kSecTrustSettingsPolicy", Value::Policy { is_for_tls_servers: false }) => {
                return Verdict::Undecided;
            }
            ("kSecTrustSettingsPolicyName", Value::Text(name)) if name == "sslServer" => {}
            ("kSecTrustSettingsPolicyName", Value::Text(_)) => return Verdict::Undecided,
            ("kSecTrustSettingsKeyUsage", Value::Number(usage)) if usage & SIGN_CERTIFICATES != 0 => {}
            ("kSecTrustSettingsResult", Value::Number(TRUST_ROOT | TRUST_AS_ROOT)) => {}
            ("kSecTrustSettingsResult", Value::Number(UNSPECIFIED)) => result = Verdict::Undecided,
            ("kSecTrustSettingsResult", _) => result = Verdict::Denied,
            // This excuses an error, which Postern never does, and does not narrow the entry.
            ("kSecTrustSettingsAllowedError", _) => {}
            // This is a host name, an application, another key usage, or a key that is not known.
            _ => is_restricted = true,
        }
    }
    if is_restricted && result == Verdict::Trusted { Verdict::Undecided } else { result }
}

/// Whether a certificate may vouch for any TLS server. `domains` has its entries in each domain that lists it,
/// and None where these could not be read. Some domain must trust it, and none may deny it.
pub(crate) fn is_trusted_for_tls_servers(domains: &[Option<Vec<Entry>>]) -> bool {
    let judge_domain = |entries: &Option<Vec<Entry>>| match entries {
        // An empty list means "always trust".
        Some(entries) => entries.iter().map(verdict_of_entry).max().unwrap_or(Verdict::Trusted),
        None => Verdict::Denied,
    };
    domains.iter().map(judge_domain).max() == Some(Verdict::Trusted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DENY: i64 = 3;

    fn field(key: &str, value: Value) -> (String, Value) {
        (format!("kSecTrustSettings{key}"), value)
    }

    fn policy(is_for_tls_servers: bool) -> (String, Value) {
        field("Policy", Value::Policy { is_for_tls_servers })
    }

    fn name(name: &str) -> (String, Value) {
        field("PolicyName", Value::Text(name.into()))
    }

    fn result(number: i64) -> (String, Value) {
        field("Result", Value::Number(number))
    }

    fn host() -> (String, Value) {
        field("PolicyString", Value::Text("printer.test".into()))
    }

    fn is_trusted(entries: Vec<Entry>) -> bool {
        is_trusted_for_tls_servers(&[Some(entries)])
    }

    #[test]
    fn trust_without_constraints_or_for_all_tls_servers_makes_a_root() {
        for entries in [
            vec![],
            vec![vec![]],
            vec![vec![policy(true)]],
            vec![vec![policy(true), name("sslServer"), result(TRUST_AS_ROOT)]],
            vec![vec![field("AllowedError", Value::Number(-2_147_409_654)), result(TRUST_ROOT)]],
            vec![vec![field("KeyUsage", Value::Number(-1))]],
            vec![vec![policy(false), result(DENY)], vec![policy(true), host()], vec![policy(true)]],
        ] {
            assert!(is_trusted(entries.clone()), "{entries:?}");
        }
    }

    #[test]
    fn trust_for_another_purpose_one_host_or_one_application_makes_no_root() {
        for entry in [
            vec![policy(false), name("eapServer"), result(TRUST_ROOT)],
            vec![policy(false)],
            vec![name("CodeSigning")],
            vec![policy(true), name("sslClient")],
            vec![policy(true), name("sslServer"), host(), result(TRUST_ROOT)],
            vec![field("Application", Value::Other)],
            vec![field("KeyUsage", Value::Number(0x1))],
            vec![field("Policy", Value::Other)],
            vec![field("PolicyOptions", Value::Other)],
            vec![field("AllowedError", Value::Number(1)), result(UNSPECIFIED)],
            vec![result(0)],
            vec![field("Result", Value::Other)],
        ] {
            assert!(!is_trusted(vec![entry.clone()]), "{entry:?}");
        }
    }

    #[test]
    fn a_denial_or_unreadable_settings_in_any_domain_overrule_trust() {
        let always = Some(Vec::new());
        for other in [Some(vec![vec![result(DENY)]]), Some(vec![vec![host(), result(DENY)]]), None] {
            assert!(!is_trusted_for_tls_servers(&[always.clone(), other.clone()]), "{other:?}");
            assert!(!is_trusted_for_tls_servers(&[other, always.clone()]));
        }
        assert!(!is_trusted(vec![vec![policy(true)], vec![result(DENY)]]));
        assert!(!is_trusted_for_tls_servers(&[]));
    }

    #[test]
    fn settings_for_another_purpose_leave_a_system_root_trusted() {
        let for_mail = Some(vec![vec![policy(false), result(DENY)]]);
        assert!(is_trusted_for_tls_servers(&[Some(Vec::new()), for_mail]));
    }
}
