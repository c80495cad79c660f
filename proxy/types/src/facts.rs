//! Facts about a call that policy tests and the log keeps.
//!
//! Their serialized form is part of the log's format, so a field may be added but never renamed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantNames};

use crate::expected_one_of;

/// The credential that would be injected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CredentialFacts {
    pub label: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_call: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
#[strum(parse_err_ty = String, parse_err_fn = expected_one_of::<GitOperation>)]
pub enum GitOperation {
    Fetch,
    Push,
}

/// A fetch from a repository, or the change to one ref in a push.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Git {
    pub repository: String,
    pub operation: GitOperation,
    /// This is empty for a fetch, and for a push whose refs are not known yet.
    #[serde(rename = "ref", default, skip_serializing_if = "String::is_empty")]
    pub reference: String,
    /// The id that the client expects the ref to have. Like `new_id`, it is all zeros for a ref that does not
    /// exist, and empty where `reference` is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub old_id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub new_id: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes: bool,
    /// The push changes an existing ref, and its commits do not prove a fast-forward.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_rewrite: bool,
    /// An earlier push of this session created the ref, and only this session's pushes have moved it since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created_by_session: bool,
}

impl Git {
    /// Whether `id` is the one that stands for no object.
    pub fn is_null_id(id: &str) -> bool {
        !id.is_empty() && id.bytes().all(|digit| digit == b'0')
    }

    /// Whether a version that did not look for rewrites has logged this change to a ref.
    pub fn lacks_ids(&self) -> bool {
        !self.reference.is_empty() && self.new_id.is_empty()
    }
}

/// The types of GraphQL operation. Writes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
#[strum(parse_err_ty = String, parse_err_fn = expected_one_of::<GraphqlOperation>)]
pub enum GraphqlOperation {
    Mutation,
    Subscription,
    Query,
}

/// One operation of a GraphQL request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Graphql {
    pub operation: GraphqlOperation,
    /// The top-level fields, by their own names and not by their aliases.
    pub fields: BTreeSet<String>,
}

/// One message to an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mcp {
    /// This is empty for a response to the server, and for a request without a body.
    pub method: String,
    /// This is empty unless the method is `tools/call`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tool: String,
}
