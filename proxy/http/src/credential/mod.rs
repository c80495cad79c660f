//! Chooses the credentials for a request, and plans where in it each secret goes.

mod anonymous;
mod aws;
mod body_fields;
mod certificate;
mod foreign;
mod injection;
mod location;
mod subscription;
#[cfg(test)]
mod tests;
mod unreplaced;
mod value;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use aws::{ChunkSigner, ClientSignature, signed_with};
use http::header::AUTHORIZATION;
pub(crate) use injection::Injection;
use postern_gate::refusal::RefusalReason;
use postern_types::CredentialId;
use postern_vault::minted::SessionSecrets;
use postern_vault::{Credential, Place, Site};
pub(crate) use subscription::refuse_login_requests;
pub(crate) use unreplaced::report_unreplaced;

pub(crate) use self::body_fields::{BodyFormat, BodyStart};
use self::injection::Edit;
use self::location::Found;
pub(crate) use self::location::{ALL_BUT_UNRESERVED, Location};
use self::value::Content;
pub(crate) use self::value::{Value, find_mask};
use crate::facts::ReadAhead;
use crate::request::RequestHead;

/// How many secrets may go into one header or field, so that a request cannot grow without bound.
const MAX_GAPS: usize = 8;

/// The credentials that a request uses, and what is to be done with them once it has been admitted.
#[derive(Default)]
pub(crate) struct Choice {
    /// The credentials that the call is judged with, in the order of the vault, and then any client certificate.
    pub credentials: Vec<Arc<Credential>>,
    /// The one of them that is not added, because the request is anonymous on purpose.
    pub withheld_credential: Option<CredentialId>,
    /// Whether the client sent a token of its own, or any value of its own where a stored credential belongs.
    pub foreign_credential: bool,
    pub injection: Injection,
}

/// How a request logs in with a secret that a server has minted.
pub(crate) struct MintedLogin {
    /// The credentials that the secret came from.
    pub sources: Vec<CredentialId>,
    /// No stored secret is added in these places.
    pub taken: Vec<Location>,
}

fn prefix_length(site: &Site) -> usize {
    site.prefix.as_str().trim_end_matches('/').len()
}

/// A site that covers the request, and what the request has in that site's place.
struct Candidate<'a> {
    credential: &'a Arc<Credential>,
    site: &'a Site,
    location: Location,
    value: Value,
    content: Content,
    /// The parts of the value that stand for the secret.
    gaps: Vec<Range<usize>>,
    /// This is set if the request is to be signed again, instead of being given the secret.
    signing: Option<aws::ClientSignature>,
}

impl<'a> Candidate<'a> {
    /// Returns `None` if the request has no such place, or if it has left one empty that is never filled in.
    fn new(
        credential: &'a Arc<Credential>,
        site: &'a Site,
        head: &RequestHead,
        body: Option<&BodyStart>,
    ) -> Result<Option<Self>, RefusalReason> {
        let (Some(placeholder), Some(found)) =
            (credential.placeholder(), location::find(&site.place, head, body)?)
        else {
            return Ok(None);
        };
        let Found { location, text, is_repeated } = found;
        if is_repeated {
            return Err(RefusalReason::Ambiguous(format!(
                "the place of the credential {} is filled more than once",
                credential.label
            )));
        }
        let value = Value::parse(&text);
        let (mut content, gaps) = value.classify(&site.place, placeholder.as_str());
        let mut signing = None;
        if site.place == Place::Aws {
            signing = signed_with(placeholder.as_str(), head).transpose()?;
            content = match (&signing, content) {
                (Some(_), _) => Content::Placeholder,
                // An unsigned request to AWS is meant to be anonymous.
                (None, Content::Empty) => return Ok(None),
                (None, _) => Content::Foreign,
            };
        }
        if content == Content::Empty && site.placeholder_only {
            return Ok(None);
        }
        Ok(Some(Self { credential, site, location, value, content, gaps, signing }))
    }

    /// Whether the client has asked for a stored secret here.
    fn is_requested(&self) -> bool {
        self.content >= Content::Masked
    }

    /// Whether it is added beside a credential that the client uses at one of `used_sites`. No client can ask for a
    /// credential without a variable, so one that has the same URL and a free place belongs with the other.
    fn accompanies(&self, used_sites: &[&Site], taken: &[Location], candidates: &[Self]) -> bool {
        let mut own = candidates.iter().filter(|other| other.credential.id == self.credential.id);
        own.all(|own| own.content == Content::Empty && !taken.contains(&own.location))
            && self.credential.disabled.is_none()
            && self.credential.variables().is_empty()
            && used_sites.iter().any(|used| prefix_length(used) == prefix_length(self.site))
    }

    /// A disabled credential is still chosen, to be refused, but it does not tie with its replacement.
    fn rank(&self) -> impl Ord + use<> {
        (
            self.content == Content::Placeholder,
            prefix_length(self.site),
            self.content,
            self.credential.disabled.is_none(),
        )
    }

    fn is_rival_of(&self, other: &Self) -> bool {
        self.credential.id != other.credential.id && self.location.overlaps(&other.location)
    }
}

/// Chooses each credential whose placeholder or masked secret the client sent. If there is none, it chooses those
/// with the longest matching path prefix. The body is read only if a credential may have its place there.
///
/// A `minted_login` counts as the placeholders of its sources would, but their own secrets are not needed.
pub(crate) async fn choose(
    credentials: &[Arc<Credential>],
    session: &SessionSecrets,
    head: &RequestHead,
    body: &mut impl ReadAhead,
    minted_login: Option<&MintedLogin>,
) -> Result<Choice, RefusalReason> {
    let sites = credentials
        .iter()
        .flat_map(|credential| credential.sites().iter().map(move |site| (credential, site)));
    let sites: Vec<_> = sites.filter(|(_, site)| site.covers(&head.origin, &head.path)).collect();
    let mut body_start = None;
    if sites.iter().any(|(_, site)| matches!(site.place, Place::Form { .. } | Place::Json { .. }))
        && let Some(format) = BodyFormat::of(head)
        && sites.iter().any(|(_, site)| format.field_name(&site.place).is_some())
    {
        // The future is boxed, or every call would carry room for a step that few of them take.
        body_start = Some(Box::pin(BodyStart::read(format, body)).await);
    }
    let mut candidates = Vec::new();
    for &(credential, site) in &sites {
        candidates.extend(Candidate::new(credential, site, head, body_start.as_ref())?);
    }

    let chosen = select(&candidates, &sites, minted_login)?;
    let mut choice = plan(&chosen, head)?;
    let mut taken: Vec<_> = chosen.iter().map(|candidate| &candidate.location).collect();
    let authorization = Location::Header(AUTHORIZATION);
    if let Some(certificate) =
        certificate::choose(&sites, head, minted_login.is_some() || !chosen.is_empty())?
    {
        tracing::debug!(credential = %certificate.credential.label, "chose a client certificate");
        choice.credentials.push(certificate.credential.clone());
        choice.injection.certificate = Some(certificate.credential.id);
        choice.injection.removes_authorization = certificate.is_named;
        taken.extend(certificate.is_named.then_some(&authorization));
    }
    let is_foreign = |candidate: &Candidate| {
        candidate.content == Content::Foreign
            && !taken.iter().any(|taken| taken.overlaps(&candidate.location))
    };
    choice.foreign_credential =
        candidates.iter().any(is_foreign) || foreign::has_token(credentials, session, head, &taken);
    Ok(choice)
}

/// Returns the candidates whose secrets are used. Only a placeholder can decide between two of equal rank that want
/// the same place, so without one the request is refused.
fn select<'a, 'b>(
    candidates: &'a [Candidate<'b>],
    sites: &[(&Arc<Credential>, &Site)],
    minted_login: Option<&MintedLogin>,
) -> Result<Vec<&'a Candidate<'b>>, RefusalReason> {
    let mut used_sites: Vec<&Site> =
        candidates.iter().filter(|one| one.is_requested()).map(|one| one.site).collect();
    let has_request = minted_login.is_some() || !used_sites.is_empty();
    let mut taken: &[Location] = &[];
    if let Some(login) = minted_login {
        let of_sources = sites.iter().filter(|(credential, _)| login.sources.contains(&credential.id));
        used_sites.extend(of_sources.map(|(_, site)| *site));
        taken = &login.taken;
    }
    let is_wanted = |one: &&Candidate| {
        if !has_request {
            return one.content == Content::Empty
                && candidates.iter().all(|other| other.rank() <= one.rank());
        }
        if !one.is_requested() {
            return one.accompanies(&used_sites, taken, candidates);
        }
        // Two placeholders can share a value, as the user and the password do.
        let outranks = |other: &Candidate| {
            other.is_requested()
                && other.location.overlaps(&one.location)
                && (one.content == Content::Masked || other.credential.id == one.credential.id)
                && other.rank() > one.rank()
        };
        !candidates.iter().any(outranks)
    };
    let wanted = candidates.iter().filter(is_wanted);
    let mut chosen: Vec<&Candidate> = Vec::new();
    for one in wanted.clone() {
        if one.content != Content::Placeholder
            && let Some(rival) = wanted.clone().find(|rival| rival.is_rival_of(one))
        {
            return Err(RefusalReason::Ambiguous(format!(
                "the credentials {} and {} both fit; send the placeholder of just one",
                one.credential.label, rival.credential.label
            )));
        }
        // Among one credential's own sites, the first that was given wins.
        let is_served = |earlier: &&Candidate| {
            earlier.credential.id == one.credential.id
                && (!one.is_requested() || earlier.location.overlaps(&one.location))
        };
        if !chosen.iter().any(is_served) {
            tracing::debug!(credential = %one.credential.label, content = ?one.content, "chose a credential");
            chosen.push(one);
        }
    }
    Ok(chosen)
}

/// Works out what is done to the request for the `chosen` candidates.
fn plan(chosen: &[&Candidate<'_>], head: &RequestHead) -> Result<Choice, RefusalReason> {
    let mut choice = Choice::default();
    for (index, candidate) in chosen.iter().enumerate() {
        let id = candidate.credential.id;
        if choice.credentials.iter().all(|credential| credential.id != id) {
            choice.credentials.push(candidate.credential.clone());
        }
        let shares_location =
            |other: &&&Candidate| other.location == candidate.location && other.signing.is_none();
        if let Some(signature) = &candidate.signing {
            choice.injection.signing = Some((signature.clone(), id));
        } else if candidate.content == Content::Empty && anonymous::is_intended(head, &candidate.site.place) {
            tracing::debug!(credential = %candidate.credential.label, "the request is anonymous on purpose");
            choice.withheld_credential = Some(id);
        } else if !chosen.iter().take(index).any(|earlier| shares_location(&earlier)) {
            choice.injection.edits.push(edit(candidate, chosen.iter().filter(shares_location).copied())?);
        }
    }
    Ok(choice)
}

/// Returns the new value for the location of `first`, with the secrets of all that are `sharing` it.
fn edit<'a, 'b: 'a>(
    first: &Candidate<'_>,
    sharing: impl Iterator<Item = &'a Candidate<'b>>,
) -> Result<Edit, RefusalReason> {
    let mut gaps: Vec<_> =
        sharing.flat_map(|one| one.gaps.iter().map(|gap| (gap.clone(), one.credential.id))).collect();
    if gaps.len() > MAX_GAPS {
        return Err(RefusalReason::Limit("one header or field may have 8 placeholders"));
    }
    gaps.sort_by_key(|(gap, _)| gap.start);
    let location = first.location.clone();
    let keeps_client_value = match gaps.as_slice() {
        [] => false,
        [(only, _)] => !first.value.gives_way(&first.site.place, only),
        _ => true,
    };
    if keeps_client_value {
        return Ok(Edit { location, value: first.value.clone(), gaps });
    }
    let value = Value::usual_start(&first.site.place);
    let end = value.text.len();
    Ok(Edit { location, value, gaps: vec![(end..end, first.credential.id)] })
}
