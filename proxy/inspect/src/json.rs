//! JSON objects, read only where every server's parser would read them alike.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::limits::MAX_BATCH;

/// A name as the most lenient parsers match it: Go's ignores letter case, and some drop punctuation.
pub(crate) fn folded(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default().to_uppercase().to_lowercase();
    name.chars().filter(char::is_ascii_alphanumeric).collect()
}

/// An object's members in order, with any that repeat.
pub(crate) struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
            }
        }

        deserializer.deserialize_map(Members)
    }
}

impl<'a> Object<'a> {
    /// The one object in `body`, or each of a list that is not empty.
    pub fn batch(body: &'a [u8]) -> Option<Vec<Self>> {
        let list =
            serde_json::from_slice(body).map(|one| vec![one]).or_else(|_| serde_json::from_slice(body));
        list.ok().filter(|list: &Vec<_>| (1..=MAX_BATCH).contains(&list.len()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// The member `name`, which may be missing or null. Fails if it is of another type, or if a parser
    /// might take another member for it.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<Option<T>> {
        let wanted = folded(name);
        let mut alike = self.0.iter().filter(|(other, _)| folded(other) == wanted);
        match (alike.next(), alike.next()) {
            (None, _) => Some(None),
            (Some((only, value)), None) if only == name => serde_json::from_str(value.get()).ok(),
            _ => None,
        }
    }
}
