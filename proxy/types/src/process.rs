//! What the kernel says about a process.

use serde::{Deserialize, Serialize};

/// Names one process for as long as the machine is up. A PID alone does not: it is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessKey {
    pub pid: u32,
    /// This is only ever compared. It is in the kernel's own unit, which on macOS is a count of processes.
    pub start_time: u64,
}

/// An executable file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The path as the kernel resolves it. It is never taken from the arguments.
    pub path: String,
    pub sha256: String,
    /// The signing authority, only if the signature is valid and chains to Apple. Policy sees this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// This is None on a system that has no code signatures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Box<Signature>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SignatureState {
    Unsigned,
    /// The program is signed without a certificate, as the linker signs it.
    AdHoc,
    /// The signature is intact, but was made with a certificate that Apple did not issue.
    Untrusted,
    /// The signature is broken, revoked, or impossible to check.
    Invalid,
    Valid,
}

/// The code signature of a running process. Only a valid one has details: any other could claim anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub state: SignatureState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identifier: Option<String>,
    /// The designated requirement, by which macOS recognises later versions as the same program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requirement: Option<String>,
}

const INTERPRETERS: [&str; 13] = [
    "bash",
    "bun",
    "dash",
    "deno",
    "node",
    "nodejs",
    "osascript",
    "perl",
    "pypy",
    "python",
    "ruby",
    "sh",
    "zsh",
];

impl Program {
    /// Returns the last component of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a file of this name runs scripts. On macOS, Python's is `Python`.
    pub fn is_interpreter(name: &str) -> bool {
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        INTERPRETERS.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Describes who signed the program, for a card or the log.
    pub fn signing(&self) -> String {
        let signature = self.signature.as_deref();
        let Some(signer) = &self.signer else {
            return match signature.map(|signature| signature.state) {
                None | Some(SignatureState::Unsigned) => "unsigned",
                Some(SignatureState::AdHoc) => "signed ad hoc, which names nobody",
                Some(SignatureState::Untrusted) => "signed with a certificate that Apple did not issue",
                Some(SignatureState::Invalid | SignatureState::Valid) => "INVALID signature",
            }
            .into();
        };
        let team = signature.and_then(|signature| signature.team.as_ref());
        let team = team.filter(|team| !signer.ends_with(&format!("({team})")));
        let team = team.map(|team| format!(", team {team}")).unwrap_or_default();
        let caveat = if Self::is_interpreter(self.name()) {
            "; an interpreter's signature says nothing about its script"
        } else {
            ""
        };
        format!("signed by {signer}{team}{caveat}")
    }
}

/// A process instance: one process, running one executable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    #[serde(flatten)]
    pub key: ProcessKey,
    pub parent_pid: u32,
    #[serde(flatten)]
    pub program: Program,
    /// The executable's file identity.
    pub device: u64,
    pub inode: u64,
}

/// What listens at an address on the person's loopback.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalService {
    /// Its executable. It is empty if the process is another user's, or forbids inspection.
    pub path: String,
    /// The account that owns the listening socket.
    pub user: String,
}

impl std::fmt::Display for LocalService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.path.is_empty() {
            write!(f, "a program of the user {}", self.user)
        } else {
            f.write_str(&self.path)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_described_by_what_it_proves() {
        let describe = |path: &str, signer: Option<&str>, state| {
            let signature = Signature { state, team: Some("T1".into()), identifier: None, requirement: None };
            let (signer, signature) = (signer.map(Into::into), Some(signature.into()));
            Program { path: path.into(), signer, signature, ..Program::default() }.signing()
        };
        assert_eq!(Program::default().signing(), "unsigned");
        assert_eq!(describe("/bin/a", Some("Acme (T1)"), SignatureState::Valid), "signed by Acme (T1)");
        assert_eq!(
            describe("/MacOS/Python", Some("Acme"), SignatureState::Valid),
            "signed by Acme, team T1; an interpreter's signature says nothing about its script"
        );
        assert!(describe("/bin/a", None, SignatureState::AdHoc).contains("ad hoc"));
        assert!(describe("/bin/a", None, SignatureState::Invalid).contains("INVALID"));
        assert!(!describe("/bin/a", None, SignatureState::Untrusted).contains("T1"));
    }
}
