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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes: bool,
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
