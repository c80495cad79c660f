//! The rules for calls that no table knows.

use postern_policy::{Content, SshKind};
use postern_types::{Git, GitOperation, GraphqlOperation, Operation, Risk};

/// Names an HTTP request after its protocol or its method. `is_read` says that it is known to change nothing.
pub fn http(methods: &[String], contents: &[Content], is_read: bool) -> Vec<Operation> {
    let risk = if is_read { Risk::Read } else { Risk::Write };
    if methods.iter().any(|method| method == "DELETE") {
        return vec![Operation::new("http:DELETE", Risk::Destructive)];
    }
    let name = match contents.first() {
        Some(Content::Git(git)) => format!("git:{}", git.operation),
        Some(Content::Graphql(Some(graphql))) if graphql.operation == GraphqlOperation::Query => {
            "graphql:query".into()
        }
        _ => return methods.iter().map(|method| Operation::new(format!("http:{method}"), risk)).collect(),
    };
    vec![Operation::new(name, risk)]
}

/// Names an SSH call after its git service or its kind.
pub fn ssh(kind: SshKind, git: &[Git]) -> Operation {
    match git.first().map(|git| git.operation) {
        Some(GitOperation::Fetch) => Operation::new("git:fetch", Risk::Read),
        Some(GitOperation::Push) => Operation::new("git:push", Risk::Write),
        // A jump runs nothing at its host, and the call that it leads to is judged by itself.
        None if kind == SshKind::Jump => Operation::new("ssh:jump", Risk::Read),
        None => Operation::new(format!("ssh:{kind}"), Risk::Write),
    }
}
