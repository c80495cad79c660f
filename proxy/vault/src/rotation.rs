//! Replacing a credential's secret, without losing one of its other parts unnoticed.

use serde::de::DeserializeOwned;

use crate::{Access, AwsKey, Contents, Credential, Error, OauthSecrets, Secret, SecretCommand, Source};

/// A rotation that has been worked out, and not yet made.
pub struct Rotation {
    credential: Credential,
    secret: Secret,
    losses: Vec<String>,
}

impl Rotation {
    /// Describes each part that the credential has now and would not have afterwards. No description holds a secret.
    pub fn losses(&self) -> &[String] {
        &self.losses
    }
}

fn parse_parts<T: DeserializeOwned>(secret: &str) -> Option<T> {
    serde_json::from_str(secret).ok()
}

impl Contents {
    /// Works out the change to `credential` and `secret`. A part that they come without is kept if it still
    /// holds with the new secret, and is otherwise named as a loss.
    pub fn plan_rotation(&self, mut credential: Credential, mut secret: Secret) -> Result<Rotation, Error> {
        let old = self.credentials().iter().find(|old| old.id == credential.id);
        let (Some(old), Some(old_secret)) = (old, self.secrets.get(&credential.id)) else {
            return Err(Error::NoCredential(credential.label.to_string()));
        };
        let mut losses = Vec::new();
        if let (Some(old), Access::Ssh(new)) = (old.ssh(), &mut credential.access)
            && old.certificate.is_some()
            && new.certificate.is_none()
        {
            if old.public_key == new.public_key {
                new.certificate.clone_from(&old.certificate);
            } else {
                losses.push("the SSH certificate, which is for the old key".into());
            }
        }
        match (old.source(), credential.source()) {
            (Source::Command { .. }, Source::Command { .. }) => {
                if let (Some(old), Some(new)) =
                    (parse_parts::<SecretCommand>(old_secret), parse_parts::<SecretCommand>(&secret.0))
                {
                    let dropped = old.environment.keys().filter(|name| !new.environment.contains_key(*name));
                    losses.extend(dropped.map(|name| format!("the command's variable {name}")));
                }
            }
            (Source::Command { program }, _) => {
                losses.push(format!("the command {program}, from which the secret has come so far"));
            }
            (Source::Oauth(_), Source::Oauth(_)) => {
                if let (Some(old), Some(mut new)) =
                    (parse_parts::<OauthSecrets>(old_secret), parse_parts::<OauthSecrets>(&secret.0))
                {
                    new.client_secret = new.client_secret.or(old.client_secret);
                    secret = Secret::of_parts(&new)?;
                }
            }
            (Source::Vault, Source::Vault) if credential.signs() => {
                let has_token = |secret: &str| {
                    parse_parts::<AwsKey>(secret).is_some_and(|key| key.session_token.is_some())
                };
                if has_token(old_secret) && !has_token(&secret.0) {
                    losses.push("the AWS session token, which is for the old key".into());
                }
            }
            _ => {}
        }
        Ok(Rotation { credential, secret, losses })
    }

    /// Carries out a planned rotation, and returns the credential as it is afterwards.
    pub fn rotate(&mut self, Rotation { credential, secret, .. }: Rotation) -> Result<Credential, Error> {
        self.set_secret(credential.id, secret)?;
        self.credential_mut(credential.label.as_str())?.clone_from(&credential);
        Ok(credential)
    }
}
