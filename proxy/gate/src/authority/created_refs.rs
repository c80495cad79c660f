//! The git refs that a session has created, and that hold nothing but its own work.
//!
//! A client can claim to create a ref that exists, so a change counts only once the server has accepted it. The
//! last id is kept too, because a ref that has another id by the next push has been moved by somebody else.

use std::collections::{HashMap, HashSet};

use postern_policy::Action;
use postern_types::{Git, SessionId, sha256_hex};

use super::AuthState;
use super::call::{CallContext, CallRequest};

/// Any further ref that a session creates is treated like somebody else's.
const MAX_CREATED_REFS: usize = 4096;

/// The id that each ref was last given, by a digest of its remote and name.
#[derive(Default)]
pub(super) struct CreatedRefs(HashMap<String, String>);

fn key_of(remote: &str, git: &Git) -> String {
    sha256_hex(format!("{remote}\0{}", git.reference))
}

impl CreatedRefs {
    fn contains(&self, remote: &str, git: &Git) -> bool {
        self.0.get(&key_of(remote, git)) == Some(&git.old_id)
    }

    fn record(&mut self, remote: &str, git: &Git) {
        let key = key_of(remote, git);
        let last_id = self.0.remove(&key);
        let is_own = Git::is_null_id(&git.old_id) || last_id.as_ref() == Some(&git.old_id);
        if is_own && !git.deletes && self.0.len() < MAX_CREATED_REFS {
            self.0.insert(key, git.new_id.clone());
        }
    }
}

impl AuthState {
    /// Sets `created_by_session` for each ref that `request` pushes.
    pub(crate) fn mark_created_refs(&self, session_id: SessionId, request: &mut CallRequest) {
        let (Some(session), Some(remote)) = (self.sessions.get(&session_id), &request.push_remote) else {
            return;
        };
        for git in request.interpretations.iter_mut().filter_map(Action::git_mut) {
            git.created_by_session = session.created_refs.contains(remote, git);
        }
    }

    /// Takes note of a push whose every change the server has accepted.
    pub(crate) fn record_pushed_refs(&mut self, call: &CallContext) {
        let (Some(session), Some(remote)) =
            (self.sessions.get_mut(&call.session.id), &call.request.push_remote)
        else {
            return;
        };
        // Each ref has several interpretations, which need not agree on the name of the repository.
        let mut names = HashSet::new();
        for git in call.request.pushed_refs().filter(|git| names.insert(&git.reference)) {
            session.created_refs.record(remote, git);
        }
    }
}
