//! What a call means to the service behind it: git, GraphQL or MCP.

use std::collections::BTreeSet;

use postern_types::words;

use crate::value::{Field, Value, record, text};

words! {
    pub enum GitOperation {
        Fetch = "fetch",
        Push = "push",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Git {
    pub repository: String,
    pub operation: GitOperation,
    /// Empty for a fetch, and for a push before its refs are known.
    pub reference: String,
    pub deletes: bool,
}

words! {
    pub enum GraphqlOperation {
        Mutation = "mutation",
        Subscription = "subscription",
        Query = "query",
    }
}

/// One operation of a GraphQL request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Graphql {
    pub operation: GraphqlOperation,
    /// At the top level, by their own names and not their aliases.
    pub fields: BTreeSet<String>,
}

/// One message to an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mcp {
    /// Empty for an answer to the server, and for a request without a body.
    pub method: String,
    /// Empty unless the method is `tools/call`.
    pub tool: String,
}

/// One thing that an HTTP request asks for. `None` stands for a body that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Git(Git),
    Graphql(Option<Graphql>),
    Mcp(Option<Mcp>),
}

impl Git {
    pub(crate) fn fact(&self) -> Field<'_> {
        let fields = [
            ("repository", text(&self.repository)),
            ("operation", text(self.operation.as_str())),
            ("ref", text(&self.reference)),
            ("deletes", Value::Flag(self.deletes)),
        ];
        ("git", record(fields))
    }
}

impl Content {
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Graphql(None) | Self::Mcp(None))
    }

    /// No rule sees the values that are given here for an unreadable body; the schema wants some.
    pub(crate) fn fact(&self) -> Field<'_> {
        let graphql = |operation, fields| {
            ("graphql", record([("operation", text(operation)), ("fields", Value::Texts(fields))]))
        };
        let mcp = |method, tool| ("mcp", record([("method", text(method)), ("tool", text(tool))]));
        match self {
            Self::Git(git) => git.fact(),
            Self::Graphql(Some(Graphql { operation, fields })) => {
                graphql(operation.as_str(), fields.iter().map(String::as_str).collect())
            }
            Self::Graphql(None) => graphql("unreadable", Vec::new()),
            Self::Mcp(Some(Mcp { method, tool })) => mcp(method, tool),
            Self::Mcp(None) => mcp("unreadable", ""),
        }
    }
}
