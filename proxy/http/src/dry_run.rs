//! A request that is only described, and never sent, read as the gate would read it.

use std::sync::Arc;

use futures_util::FutureExt;
use postern_gate::refusal::RefusalReason;
use postern_inspect::Endpoints;
use postern_policy::Action;
use postern_vault::Credential;

use crate::facts::{self, Ahead};
use crate::request::{Head, Route};
use crate::{credential, exchange};

impl Ahead for &[u8] {
    async fn start(&mut self, _: usize) -> (Vec<u8>, bool) {
        (self.to_vec(), true)
    }
}

/// The request's readings, and the credential that would be injected.
pub fn dry_run(
    request: http::Request<Vec<u8>>,
    credentials: &[Arc<Credential>],
    endpoints: &Endpoints,
) -> Result<(Vec<Action>, Option<Arc<Credential>>), RefusalReason> {
    let (parts, body) = request.into_parts();
    let head = Head::parse(Route::Proxy, parts)?;
    exchange::check(&head)?;
    let choice = credential::choose(credentials, &head)?;
    // The body is all there, so nothing is waited for.
    let interpretations =
        facts::read(&head, &mut body.as_slice(), endpoints, choice.foreign_credential).now_or_never();
    let interpretations =
        interpretations.ok_or(RefusalReason::Limit("the body could not be read at once"))??;
    Ok((interpretations, choice.injection.map(|injection| injection.credential)))
}
