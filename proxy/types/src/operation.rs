//! What a call does at its service, in terms that are the same for every service.
//!
//! The serialized form is part of the log's format, so a field may be added but never renamed.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use crate::expected_one_of;

/// How much harm an operation can do. The variants are ordered from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
#[strum(parse_err_ty = String, parse_err_fn = expected_one_of::<Risk>)]
pub enum Risk {
    /// It is known to change nothing.
    Read,
    /// It may change something. This is also the risk of an operation that is not known.
    Write,
    /// It reveals or creates access.
    Secret,
    /// It does something that cannot be undone.
    Destructive,
}

/// One thing that a call asks a service to do. A call has at least one, unless it is a tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// The service and its own name for the operation, such as `dynamodb:DeleteTable` or `http:GET`.
    pub name: String,
    pub risk: Risk,
    /// What it does, such as "Delete DynamoDB table orders". This is absent if the call itself says as much.
    /// It may contain text that the agent chose. The log keeps it with the call's target, and not with its facts.
    #[serde(skip)]
    pub sentence: Option<String>,
}

impl Operation {
    /// Creates an operation without a sentence.
    pub fn new(name: impl Into<String>, risk: Risk) -> Self {
        Self { name: name.into(), risk, sentence: None }
    }

    #[must_use]
    pub fn with_sentence(self, sentence: impl Into<String>) -> Self {
        Self { sentence: Some(sentence.into()), ..self }
    }
}
