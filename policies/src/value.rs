//! The values that rules can see. They borrow from the call, because most are only hashed for the cache and are
//! never given to Cedar.

use std::borrow::Cow;
use std::collections::HashMap;

use cedar_policy::RestrictedExpression;
use serde::{Serialize, Serializer};

use crate::schema::CedarError;

pub(crate) type Field<'a> = (&'static str, Value<'a>);

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Value<'a> {
    Flag(bool),
    Number(i64),
    Text(Cow<'a, str>),
    Texts(Vec<&'a str>),
    #[serde(serialize_with = "as_map")]
    Record(Vec<Field<'a>>),
}

fn as_map<S: Serializer>(fields: &[Field<'_>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

pub(crate) fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

pub(crate) fn record<'a>(fields: impl Into<Vec<Field<'a>>>) -> Value<'a> {
    Value::Record(fields.into())
}

impl<'a> Value<'a> {
    /// Returns no fields unless the value is a record.
    fn fields(&self) -> &[Field<'a>] {
        if let Self::Record(fields) = self { fields } else { &[] }
    }

    pub fn get(&self, wanted: &str) -> Option<&Self> {
        self.fields().iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub fn expression(&self) -> Result<RestrictedExpression, CedarError> {
        let string = |text: &str| RestrictedExpression::new_string(text.to_owned());
        Ok(match self {
            Self::Flag(flag) => RestrictedExpression::new_bool(*flag),
            Self::Number(number) => RestrictedExpression::new_long(*number),
            Self::Text(text) => string(text),
            Self::Texts(texts) => RestrictedExpression::new_set(texts.iter().copied().map(string)),
            Self::Record(_) => RestrictedExpression::new_record(self.attributes()?)?,
        })
    }

    pub fn attributes(&self) -> Result<HashMap<String, RestrictedExpression>, CedarError> {
        self.fields().iter().map(|(name, value)| Ok(((*name).to_owned(), value.expression()?))).collect()
    }
}
