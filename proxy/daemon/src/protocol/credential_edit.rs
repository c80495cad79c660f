//! The changes to credentials that a command or the console can ask for.

use postern_vault::{Credential, HostKey, Place, SecretCommand};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewSecret {
    /// The text as a person pasted it, perhaps with quotes or a name around it.
    Text(Zeroizing<String>),
    /// A text of which every character belongs to the secret.
    Verbatim(Zeroizing<String>),
    GeneratedKey,
    Command(SecretCommand),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialEdit {
    /// Adds a credential. `jump` is the label of its jump host.
    Add {
        credential: Box<Credential>,
        secret: NewSecret,
        jump: Option<String>,
    },
    /// Adds a credential from a form, whose fields are checked here so that a mistake is named. Without a `place`, `at` is a
    /// preset's name and not a URL.
    AddTyped {
        label: String,
        at: String,
        place: Option<Place>,
        variable: String,
        per_call: bool,
        secret: Zeroizing<String>,
    },
    Rotate {
        name: String,
        secret: NewSecret,
        certificate: Option<String>,
        /// The person has agreed to lose the parts of the credential that the new secret comes without.
        #[serde(default)]
        accept_loss: bool,
    },
    Pin {
        name: String,
        host_keys: Vec<HostKey>,
    },
    Disable {
        name: String,
    },
    Enable {
        name: String,
    },
    Remove {
        name: String,
    },
}

impl CredentialEdit {
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Add { credential, .. } => {
                format!("add the credential {} for {}", credential.label, credential.binding())
            }
            Self::AddTyped { label, at, .. } => format!("add the credential {label} for {at}"),
            Self::Rotate { name, accept_loss: false, .. } => format!("replace the secret of {name}"),
            Self::Rotate { name, accept_loss: true, .. } => {
                format!("replace the secret of {name}, and drop the parts that the new one comes without")
            }
            Self::Pin { name, .. } => format!("trust another host key for {name}"),
            Self::Disable { name } => format!("disable the credential {name}"),
            Self::Enable { name } => format!("enable the credential {name}"),
            Self::Remove { name } => format!("remove the credential {name}"),
        }
    }
}
