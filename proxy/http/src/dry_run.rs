//! Interprets a request as the gate would, without sending it.

use std::sync::Arc;

use futures_util::FutureExt;
use postern_gate::refusal::RefusalReason;
use postern_inspect::Endpoints;
use postern_inspect::operations::UserTable;
use postern_policy::Action;
use postern_vault::Credential;
use postern_vault::minted::SessionSecrets;

use crate::facts::{self, Knowledge, ReadAhead};
use crate::minted::{Carried, Issuance};
use crate::request::{RequestHead, Route};
use crate::{credential, exchange};

const NOT_READ: RefusalReason = RefusalReason::Limit("the body could not be read at once");

impl ReadAhead for &[u8] {
    async fn read_ahead(&mut self, _: usize) -> (Vec<u8>, bool) {
        (self.to_vec(), true)
    }
}

/// Returns the interpretations of a request whose target is an absolute URL, and the credentials that would be
/// injected. Fails with the reason for which the gate would refuse the request before it consults policy.
///
/// `assumed_names` stand in for the [names](Credential::names) of the credential if none of `credentials` is chosen.
pub fn dry_run(
    request: http::Request<Vec<u8>>,
    credentials: &[Arc<Credential>],
    endpoints: &Endpoints,
    user_table: &UserTable,
    assumed_names: &[&str],
) -> Result<(Vec<Action>, Vec<Arc<Credential>>), RefusalReason> {
    let (parts, body) = request.into_parts();
    let head = RequestHead::parse(Route::Proxy, parts)?;
    exchange::check_always_refused(&head)?;
    // The body is all there, so nothing is waited for.
    credential::refuse_login_requests(credentials, &head, &mut body.as_slice())
        .now_or_never()
        .ok_or(NOT_READ)??;
    let choice =
        credential::choose(credentials, &SessionSecrets::default(), &head, &mut body.as_slice(), None)
            .now_or_never()
            .ok_or(NOT_READ)??;
    let chosen = choice.credentials;
    let names: Vec<_> = chosen.iter().flat_map(|credential| credential.names()).collect();
    let credential_names = if chosen.is_empty() { assumed_names } else { &names };
    let issuance =
        Issuance { credentials: &chosen, carried: &Carried::default(), stored: credentials, registry: None };
    let knowledge = Knowledge { endpoints, user_table, credential_names, mcp_origin: None, issuance };
    let interpretations =
        facts::interpretations(&head, &mut body.as_slice(), knowledge, choice.foreign_credential)
            .now_or_never();
    let (interpretations, _) = interpretations.ok_or(NOT_READ)??;
    Ok((interpretations, chosen))
}
