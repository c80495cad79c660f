//! An AWS key, in the forms in which AWS's own tools print and keep one.

use configparser::ini::Ini;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::dotenv::{self, Statement};
use crate::{Error, Secret};

/// An AWS access key. Its serialized names are those that a `credential_process` prints.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AwsKey {
    pub access_key_id: String,
    pub secret_access_key: Zeroizing<String>,
    pub session_token: Option<Zeroizing<String>>,
    pub expiration: Option<Timestamp>,
}

fn unreadable() -> Error {
    Error::Invalid(
        "an AWS key is what `aws configure export-credentials` prints, or the lines AWS_ACCESS_KEY_ID=…, \
         AWS_SECRET_ACCESS_KEY=… and, if there is one, AWS_SESSION_TOKEN=…"
            .into(),
    )
}

fn several_keys() -> Error {
    Error::Invalid(
        "there are several AWS keys; `aws configure export-credentials --profile NAME` prints one".into(),
    )
}

impl AwsKey {
    /// Parses JSON, variable assignments, or a `credentials` file in which one profile has a key.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, Secret::token)
    }

    /// Works like [`AwsKey::parse`], and has `read_part` check and clean each part of the key.
    pub(crate) fn parse_with(
        text: &str,
        read_part: impl Fn(&str) -> Result<Secret, Error>,
    ) -> Result<Self, Error> {
        let mut key = if text.trim_start().starts_with('{') {
            Self::from_json(text).ok_or_else(unreadable)?
        } else if text.lines().any(|line| line.trim_start().starts_with(['[', ';'])) {
            Self::from_profiles(text)?
        } else {
            Self::from_variables(text)?
        };
        key.session_token = key.session_token.take().filter(|token| !token.is_empty());
        if key.access_key_id.is_empty() || key.secret_access_key.is_empty() {
            return Err(unreadable());
        }
        // A plain id needs no cleaning, and may be shorter than a secret.
        if !key.access_key_id.chars().all(|c| c.is_ascii_alphanumeric()) {
            key.access_key_id = read_part(&key.access_key_id)?.0.to_string();
        }
        if !key.access_key_id.chars().all(|c| c.is_ascii_graphic() && !"/,".contains(c)) {
            return Err(unreadable());
        }
        for part in key.session_token.iter_mut().chain([&mut key.secret_access_key]) {
            *part = read_part(part)?.0;
        }
        Ok(key)
    }

    /// Refuses a long-term key with a session token, and a temporary key without one. Only the ids that
    /// AWS itself issues tell which kind of key they name.
    pub(crate) fn check_session_token(&self) -> Result<(), Error> {
        const AWS_ID_LENGTH: usize = 20;
        let is_kind =
            |prefix| self.access_key_id.len() == AWS_ID_LENGTH && self.access_key_id.starts_with(prefix);
        let problem = match self.session_token {
            Some(_) if is_kind("AKIA") => {
                "the AWS key is a long-term one, so the session token belongs to another key; leave the token out"
            }
            None if is_kind("ASIA") => "the AWS key is a temporary one, and its session token is missing",
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.into()))
    }

    /// `aws sts` and `aws iam create-access-key` print the key inside another object.
    fn from_json(text: &str) -> Option<Self> {
        let whole: serde_json::Value = serde_json::from_str(text).ok()?;
        Self::deserialize(whole.get("Credentials").or(whole.get("AccessKey")).unwrap_or(&whole)).ok()
    }

    /// Every part comes from the one profile that has an access key id.
    fn from_profiles(text: &str) -> Result<Self, Error> {
        const ID: &str = "aws_access_key_id";
        // The parser would merge two profiles of the same name, so the keys are counted in the text.
        if text.lines().filter(|line| line.trim_start().to_ascii_lowercase().starts_with(ID)).count() > 1 {
            return Err(several_keys());
        }
        let mut parser = Ini::new();
        parser.set_default_section("");
        parser.set_inline_comment_symbols(Some(&[]));
        let profiles = parser.read(text.to_owned()).map_err(|_| unreadable())?;
        let profile =
            profiles.into_values().find(|profile| profile.contains_key(ID)).ok_or_else(unreadable)?;
        let mut key = Self::default();
        for (name, value) in profile {
            let value = Zeroizing::new(value.unwrap_or_default());
            // A `#` within a value belongs to it. After a space, it starts a comment.
            let without_comment = value.split(" #").next().unwrap_or_default().trim();
            key.set(&name, without_comment.trim_matches(['"', '\'']))?;
        }
        Ok(key)
    }

    fn from_variables(text: &str) -> Result<Self, Error> {
        let mut key = Self::default();
        for statement in dotenv::parse(text) {
            match statement {
                Statement::Assignment { name, value } => key.set(&name, &value)?,
                Statement::Unreadable { .. } => return Err(unreadable()),
            }
        }
        Ok(key)
    }

    /// Sets the part that the variable `name` stands for. A second value for any part would have to come from another key.
    fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let part: &mut String = match name.to_ascii_uppercase().as_str() {
            _ if value.is_empty() => return Ok(()),
            "AWS_ACCESS_KEY_ID" => &mut self.access_key_id,
            "AWS_SECRET_ACCESS_KEY" => &mut self.secret_access_key,
            "AWS_SESSION_TOKEN" | "AWS_SECURITY_TOKEN" => self.session_token.get_or_insert_default(),
            "AWS_CREDENTIAL_EXPIRATION" => {
                self.expiration = Some(value.parse().map_err(|_| unreadable())?);
                return Ok(());
            }
            _ => return Ok(()),
        };
        if !part.is_empty() && part != value {
            return Err(several_keys());
        }
        value.clone_into(part);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_the_same_key() {
        for text in [
            r#" {"Version": 1, "AccessKeyId": "ASIA1", "SecretAccessKey": "a/b+c", "SessionToken": "tok=="}"#,
            "export AWS_ACCESS_KEY_ID=ASIA1\nexport AWS_SECRET_ACCESS_KEY=\"a/b+c\"\nexport AWS_SESSION_TOKEN='tok==' \n\n",
            "; mine\n[default]\naws_access_key_id = ASIA1\naws_secret_access_key = a/b+c\naws_session_token = tok==\nregion = x",
            "[old]\naws_session_token = other\n[work]\naws_access_key_id=ASIA1\naws_secret_access_key=a/b+c # new\naws_security_token=tok==",
            r#"{"Credentials": {"AccessKeyId": "ASIA1", "SecretAccessKey": "a/b+c", "SessionToken": "tok=="}}"#,
        ] {
            let key = AwsKey::parse(text).unwrap();
            assert_eq!(
                [&key.access_key_id, &key.secret_access_key, &key.session_token.unwrap()],
                ["ASIA1", "a/b+c", "tok=="]
            );
        }
    }

    #[test]
    fn no_part_is_taken_from_another_profile() {
        let own = "[default]\naws_access_key_id = AKIA1\naws_secret_access_key = a#b;c$d\n";
        let other = "[other]\naws_secret_access_key = other\naws_session_token = other\n";
        for text in [[own, other].concat(), [other, own].concat()] {
            let key = AwsKey::parse(&text).unwrap();
            assert_eq!((key.secret_access_key.as_str(), key.session_token), ("a#b;c$d", None));
        }
        assert!(AwsKey::parse(&own.repeat(2)).err().unwrap().to_string().contains("several"));
    }

    #[test]
    fn anything_else_is_refused_without_being_repeated() {
        for text in [
            "",
            "hunter2",
            "AWS_SECRET_ACCESS_KEY=hunter2",
            "{\"hunter2",
            "AWS_ACCESS_KEY_ID=a\nAWS_SECRET_ACCESS_KEY=hunter2\nAWS_ACCESS_KEY_ID=b",
        ] {
            assert!(!AwsKey::parse(text).err().unwrap().to_string().contains("hunter2"), "{text}");
        }
    }
}
