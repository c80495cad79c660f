//! Interprets a request as the gate would, without sending it.

use std::sync::Arc;

use futures_util::FutureExt;
use postern_gate::refusal::RefusalReason;
use postern_inspect::Endpoints;
use postern_policy::Action;
use postern_vault::Credential;

use crate::facts::{self, ReadAhead};
use crate::request::{RequestHead, Route};
use crate::{credential, exchange};

impl ReadAhead for &[u8] {
    async fn read_ahead(&mut self, _: usize) -> (Vec<u8>, bool) {
        (self.to_vec(), true)
    }
}

/// Returns the interpretations of a request whose target is an absolute URL, and the credential that would be
/// injected. Fails with the reason for which the gate would refuse the request before it consults policy.
pub fn dry_run(
    request: http::Request<Vec<u8>>,
    credentials: &[Arc<Credential>],
    endpoints: &Endpoints,
) -> Result<(Vec<Action>, Option<Arc<Credential>>), RefusalReason> {
    let (parts, body) = request.into_parts();
    let head = RequestHead::parse(Route::Proxy, parts)?;
    exchange::check_always_refused(&head)?;
    let choice = credential::choose(credentials, &head)?;
    // The body is all there, so nothing is waited for.
    let interpretations =
        facts::interpretations(&head, &mut body.as_slice(), endpoints, choice.foreign_credential)
            .now_or_never();
    let interpretations =
        interpretations.ok_or(RefusalReason::Limit("the body could not be read at once"))??;
    Ok((interpretations, choice.injection.map(|injection| injection.credential)))
}
