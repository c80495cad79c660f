//! The calls that wait on one prompt.

use std::sync::Arc;

use postern_policy::Action;
use postern_types::{CallId, text};

use super::call::CallContext;
use super::card::OtherCall;
use crate::attribution::Caller;

/// How many calls a card lists besides its own. Any further ones are only counted.
const MAX_LISTED: usize = 64;
/// How many characters of such a call, and of its body, are kept for the list.
const LISTED_CHARACTERS: usize = 400;

pub(super) struct WaitingCall {
    pub id: CallId,
    pub caller: Arc<Caller>,
    /// It is the call that the card was raised for, or a retry that looks exactly the same.
    matches_card: bool,
    is_read_only: bool,
    /// The call as the log has it.
    pub logged: String,
    pub details: OtherCall,
}

impl WaitingCall {
    pub fn new(call: &CallContext, matches_card: bool) -> Self {
        let shorten = |text: &str| text::shorten(text, LISTED_CHARACTERS).into_owned();
        let request = &call.request;
        Self {
            id: call.id,
            caller: call.caller.clone(),
            matches_card,
            is_read_only: request.interpretations.iter().all(Action::is_read_only),
            logged: shorten(&request.target.to_string()),
            details: OtherCall {
                call: shorten(&request.display),
                body: call.preview.as_deref().filter(|body| !body.is_empty()).map(shorten),
            },
        }
    }
}

/// The calls are kept oldest first.
#[derive(Default)]
pub(super) struct WaitingCalls(Vec<WaitingCall>);

impl WaitingCalls {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, call: WaitingCall) {
        self.0.push(call);
    }

    pub fn remove(&mut self, id: CallId) {
        self.0.retain(|call| call.id != id);
    }

    /// The call that the card shows in full, and that "once" lets through.
    pub fn on_card(&self) -> Option<&WaitingCall> {
        self.0.iter().find(|call| call.matches_card)
    }

    /// The calls that the card lists below its own. Writes come first, so that reads cannot crowd one out.
    pub fn others(&self) -> impl Iterator<Item = &WaitingCall> {
        let on_card = self.on_card().map(|call| call.id);
        let others = self.0.iter().filter(move |call| Some(call.id) != on_card);
        let writes = others.clone().filter(|call| !call.is_read_only);
        writes.chain(others.filter(|call| call.is_read_only)).take(MAX_LISTED)
    }
}
