//! Names what a request asks of git, GraphQL or MCP.

use postern_policy::Content;
use postern_types::{Graphql, GraphqlOperation, Mcp, Operation, Risk};

use super::general::{self, add_distinct};
use super::glob::any_matches;
use super::request::HttpRequest;
use super::row::Selector;
use super::user::UserTable;
use super::words;

/// The MCP methods that change nothing but the client's own session. Notifications are such methods too.
const MCP_READS: [&str; 17] = [
    "completion/complete",
    "initialize",
    "logging/setLevel",
    "ping",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/subscribe",
    "resources/templates/list",
    "resources/unsubscribe",
    "server/discover",
    "subscriptions/listen",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tools/list",
];

/// Adds an operation for each thing that the request's contents ask for.
pub(super) fn add_operations(request: &HttpRequest<'_>, user: &UserTable, operations: &mut Vec<Operation>) {
    let refs = request.contents.iter().filter_map(|content| match content {
        Content::Git(git) => Some(git),
        _ => None,
    });
    operations.extend(general::git(refs));
    for content in request.contents {
        match content {
            Content::Git(_) => {}
            Content::Graphql(Some(Graphql { operation: GraphqlOperation::Mutation, fields })) => {
                for field in fields {
                    add_distinct(operations, mutation(field, request, user));
                }
            }
            Content::Graphql(Some(Graphql { operation, .. })) => {
                let risk = if *operation == GraphqlOperation::Query { Risk::Read } else { Risk::Write };
                add_distinct(operations, Operation::new(format!("graphql:{operation}"), risk));
            }
            Content::Mcp(Some(message)) => add_distinct(operations, mcp_message(message, request, user)),
            Content::Graphql(None) => operations.push(unreadable("graphql", "a GraphQL server", request)),
            Content::Mcp(None) => operations.push(unreadable("mcp", "an MCP server", request)),
        }
    }
}

/// Whether the request's contents say all that it does, if the server takes it to have `method`.
pub(super) fn explain_method(request: &HttpRequest<'_>, method: &str) -> bool {
    request.contents_are_certain
        && (method == "POST" || general::is_safe(method) || closes_mcp_session(request))
}

fn closes_mcp_session(request: &HttpRequest<'_>) -> bool {
    request.methods == ["DELETE"] && request.contents == [Content::Mcp(Some(Mcp::default()))]
}

/// Both protocols run a mutation or a tool only for a POST or over a WebSocket. Any other request that cannot be
/// read is more likely for a file or a page that is named after the protocol.
fn unreadable(protocol: &str, title: &str, request: &HttpRequest<'_>) -> Operation {
    let operation = general::unreadable(protocol, title);
    if request.is_websocket || request.methods.iter().any(|method| method == "POST") {
        operation
    } else {
        Operation::new(operation.name, Risk::Write)
    }
}

fn mutation(field: &str, request: &HttpRequest<'_>, user: &UserTable) -> Operation {
    let is_about =
        |selector: &Selector| matches!(selector, Selector::Graphql(names) if any_matches(names, field));
    let verdict = user.judge(request.host, is_about, |_| true, words::risk_of(field).max(Risk::Write));
    let sentence = verdict.row.and_then(|row| row.sentence(&|_| None));
    let sentence = sentence
        .or_else(|| (verdict.risk > Risk::Write).then(|| format!("Run the GraphQL mutation {field}")));
    Operation { name: format!("graphql:{field}"), risk: verdict.risk, sentence }
}

fn mcp_message(Mcp { method, tool }: &Mcp, request: &HttpRequest<'_>, user: &UserTable) -> Operation {
    if !tool.is_empty() {
        return tool_call(tool, request, user);
    }
    let (name, is_read) = match method.as_str() {
        "" if closes_mcp_session(request) => ("session/close", true),
        "" if request.methods == ["POST"] => ("session/respond", true),
        "" => ("session/listen", true),
        method => (method, MCP_READS.contains(&method) || method.starts_with("notifications/")),
    };
    Operation::new(format!("mcp:{name}"), if is_read { Risk::Read } else { Risk::Write })
}

fn tool_call(tool: &str, request: &HttpRequest<'_>, user: &UserTable) -> Operation {
    let is_about =
        |selector: &Selector| matches!(selector, Selector::Tool(names) if any_matches(names, tool));
    let verdict = user.judge(request.host, is_about, |_| true, words::risk_of(tool));
    let annotated = request.tool_risks.and_then(|risks| risks.of(tool)).filter(|risk| *risk > verdict.risk);
    let risk = annotated.unwrap_or(verdict.risk);
    let sentence = verdict.row.and_then(|row| row.sentence(&|_| None)).or_else(|| match annotated {
        Some(Risk::Destructive) => {
            Some(format!("Run the MCP tool {tool}, which its server marks as destructive"))
        }
        _ => (risk > Risk::Write).then(|| format!("Run the MCP tool {tool}")),
    });
    Operation { name: format!("mcp:{tool}"), risk, sentence }
}
