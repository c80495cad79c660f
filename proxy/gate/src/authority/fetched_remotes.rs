//! The git repositories that a session has fetched from, and that therefore exist.
//!
//! The calls that open a push change nothing in such a repository, so a grant of reads covers them. The push is then
//! asked about once, when its card can show the refs. At any other URL they are writes, because GitLab and other
//! forges create a missing repository as soon as a push to it opens.

use std::collections::HashSet;

use postern_audit::Observed;
use postern_inspect::operations::general::GIT_PUSH;
use postern_policy::Action;
use postern_types::sha256_hex;

use super::AuthState;
use super::call::{CallContext, CallRequest};

/// Any further repository is treated like one that may not exist.
const MAX_FETCHED_REMOTES: usize = 4096;

/// The digest of each remote.
#[derive(Default)]
pub(super) struct FetchedRemotes(HashSet<String>);

impl FetchedRemotes {
    /// Whether `request` opens a push to one of these repositories, and can mean nothing else.
    pub fn is_push_opened_by(&self, request: &CallRequest) -> bool {
        let is_push =
            |action: &Action| action.operation().is_some_and(|operation| operation.name == GIT_PUSH);
        request.opens_push()
            && request.interpretations.iter().all(is_push)
            && request.push_remote.as_ref().is_some_and(|remote| self.0.contains(&sha256_hex(remote)))
    }
}

impl AuthState {
    /// Takes note of the repository, if `call` is a fetch that its server has answered with success.
    pub(crate) fn record_fetch(&mut self, call: &CallContext, observed: &Observed) {
        if let Some(remote) = &call.request.fetch_remote
            && (observed.status == Some(200) || observed.exit_status == Some(0))
            && let Some(session) = self.sessions.get_mut(&call.session.id)
            && session.fetched_remotes.0.len() < MAX_FETCHED_REMOTES
        {
            session.fetched_remotes.0.insert(sha256_hex(remote));
        }
    }
}
