//! Changes to credentials.

use postern_audit::{Change, CredentialChange, Event, Witness};
use postern_vault::{
    Access, Contents, Credential, HostKey, Place, Reading, Secret, SecretCommand, Source, presets,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::Present;
use crate::gateway::Gateway;
use crate::ssh::keys;
use crate::{CommandFailure, Failure};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewSecret {
    /// As a person pasted it, perhaps with quotes or a name around it.
    Text(Zeroizing<String>),
    /// A text of which every character belongs to the secret.
    Verbatim(Zeroizing<String>),
    GeneratedKey,
    Command(SecretCommand),
}

impl NewSecret {
    /// Fails as storing it for `credential` would, so that a fault is named before the passphrase is asked for.
    pub fn check(&self, credential: &Credential) -> Result<(), Failure> {
        secret_for(&mut credential.clone(), self.clone()).map(drop)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialEdit {
    /// `jump` is the label of its jump host.
    Add {
        credential: Box<Credential>,
        secret: NewSecret,
        jump: Option<String>,
    },
    /// From a form, whose fields are checked here so that a mistake is named. Without a `place`, `at` is a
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

impl Gateway {
    /// Returns the credential as it is afterwards.
    pub(crate) fn edit_credential(
        &self,
        present: Present,
        edit: CredentialEdit,
    ) -> Result<Option<Credential>, Failure> {
        let (witness, mut edited) = (present.witness(), None);
        self.with_vault(present, |vault| {
            self.change(vault, witness, |contents, change| {
                let (event, credential) = edit.apply(contents, change.generation)?;
                Ok(event(describe(edited.insert(credential), change)))
            })
        })?;
        Ok(edited)
    }

    /// Pins the key that a person has confirmed on a card, unless another has been pinned meanwhile.
    pub(crate) fn pin_first(&self, witness: Witness, label: &str, key: HostKey) -> Result<(), Failure> {
        self.change_unlocked(witness, |contents, change| {
            let credential = contents.credential_mut(label)?;
            if credential.ssh().is_some_and(|access| access.host_keys.iter().any(|pinned| *pinned != key)) {
                return Err(Failure::refused(format!(
                    "another host key has been pinned for {label} meanwhile"
                )));
            }
            pin(credential, vec![key])?;
            Ok(Event::CredentialPinned(describe(credential, change)))
        })
    }

    pub(crate) fn command_failures(&self, _present: &Present) -> Result<Vec<CommandFailure>, Failure> {
        Ok(self.rules().map_err(|_| Failure::locked())?.command_failures.details())
    }

    pub(crate) fn credentials(&self, present: &Present) -> Result<Vec<Credential>, Failure> {
        self.read_vault(present, |vault| vault.contents().credentials().to_vec())
    }
}

fn describe(credential: &Credential, change: Change) -> CredentialChange {
    CredentialChange {
        credential_id: credential.id,
        label: credential.label.to_string(),
        kind: credential.kind().into(),
        binding: credential.binding(),
        source: Some(credential.source())
            .filter(|source| !matches!(source, Source::Vault))
            .map(Source::to_string),
        host_keys: credential
            .ssh()
            .iter()
            .flat_map(|access| &access.host_keys)
            .map(HostKey::to_string)
            .collect(),
        change,
    }
}

fn pin(credential: &mut Credential, host_keys: Vec<HostKey>) -> Result<(), Failure> {
    let Access::Ssh(access) = &mut credential.access else {
        return Err(Failure::refused("only an SSH credential has a host key"));
    };
    access.host_keys = host_keys;
    Ok(())
}

/// Checks a new secret for `credential`, and notes there what may be known of it.
fn secret_for(credential: &mut Credential, new: NewSecret) -> Result<Secret, Failure> {
    match (new, &mut credential.access) {
        (NewSecret::Text(text), _) => secret_in_text(credential, text, Reading::Pasted),
        (NewSecret::Verbatim(text), _) => secret_in_text(credential, text, Reading::Verbatim),
        (NewSecret::GeneratedKey, Access::Ssh(access)) => {
            let key = keys::generate()?;
            keys::describe(access, &key)?;
            Ok(Secret::key(key))
        }
        (NewSecret::GeneratedKey, _) => Err(Failure::refused("only an SSH key can be generated")),
        (
            NewSecret::Command(command),
            Access::Http { source: source @ (Source::Vault | Source::Command { .. }), .. },
        ) => {
            *source = Source::Command { program: command.program() };
            Ok(Secret::of_parts(&command)?)
        }
        (NewSecret::Command(_), _) => {
            Err(Failure::refused("only a token or an AWS key can come from a command"))
        }
    }
}

fn secret_in_text(
    credential: &mut Credential,
    text: Zeroizing<String>,
    reading: Reading,
) -> Result<Secret, Failure> {
    match &mut credential.access {
        Access::Ssh(access) => {
            let key = keys::import(&text, None)?;
            keys::describe(access, &key)?;
            return Ok(Secret::key(key));
        }
        Access::Http { source: Source::GithubApp { .. }, .. } => {
            crate::source::check_key(&text).map_err(Failure::refused)?;
            return Ok(Secret::key(text));
        }
        Access::Http { source: source @ Source::Command { .. }, .. } => *source = Source::Vault,
        Access::Http { .. } | Access::Proxy { .. } => {}
    }
    Ok(Secret::from_person(credential, &text, reading)?)
}

type EventFor = fn(CredentialChange) -> Event;

impl CredentialEdit {
    pub(crate) fn in_words(&self) -> String {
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

    fn apply(self, contents: &mut Contents, generation: u64) -> Result<(EventFor, Credential), Failure> {
        Ok(match self {
            Self::Add { mut credential, secret, jump } => {
                if let (Access::Ssh(access), Some(jump)) = (&mut credential.access, jump) {
                    access.jump = Some(contents.credential_mut(&jump)?.id);
                }
                let secret = secret_for(&mut credential, secret)?;
                contents.add((*credential).clone(), secret)?;
                (Event::CredentialAdded, *credential)
            }
            Self::AddTyped { label, at, place, variable, per_call, secret } => {
                let label = label.trim().parse().map_err(Failure::refused)?;
                let mut credential = match place {
                    Some(place) => Credential::for_urls(label, &[at], &place)?,
                    None => presets::named(&at)
                        .ok_or_else(|| Failure::refused("there is no such preset"))?
                        .credential(label)?,
                };
                let variables = variable.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>();
                credential.use_variables(&variables.map_err(Failure::refused)?);
                credential.per_call = per_call;
                return Self::Add {
                    credential: credential.into(),
                    secret: NewSecret::Text(secret),
                    jump: None,
                }
                .apply(contents, generation);
            }
            Self::Rotate { name, secret, certificate, accept_loss } => {
                let mut rotated = contents.credential_mut(&name)?.clone();
                match &mut rotated.access {
                    Access::Ssh(access) => access.certificate = certificate,
                    _ if certificate.is_some() => {
                        return Err(Failure::refused("only an SSH credential has a certificate"));
                    }
                    _ => {}
                }
                let secret = secret_for(&mut rotated, secret)?;
                let rotation = contents.plan_rotation(rotated, secret)?;
                if !rotation.losses().is_empty() && !accept_loss {
                    tracing::debug!(credential = name, "a rotation would drop a part, and needs consent");
                    let message = format!("this rotation drops {}", rotation.losses().join(" and "));
                    return Err(Failure::needs_consent(message));
                }
                (Event::CredentialRotated, contents.rotate(rotation)?)
            }
            Self::Pin { name, host_keys } => {
                let credential = contents.credential_mut(&name)?;
                pin(credential, host_keys)?;
                (Event::CredentialPinned, credential.clone())
            }
            Self::Disable { name } => {
                let credential = contents.credential_mut(&name)?;
                credential.disabled = Some(generation);
                (Event::CredentialDisabled, credential.clone())
            }
            Self::Enable { name } => {
                let credential = contents.credential_mut(&name)?;
                credential.disabled = None;
                (Event::CredentialEnabled, credential.clone())
            }
            Self::Remove { name } => {
                let credential = contents.credential_mut(&name)?.clone();
                contents.remove(credential.id)?;
                (Event::CredentialRemoved, credential)
            }
        })
    }
}
