//! Passkeys as proof of presence. Each signature is for one request: its challenge commits to what is asked.

use std::collections::VecDeque;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use postern_audit::{Approval, Assertion, Method, Passkey, PresenceEvidence, PresenceFault};
use postern_gate::CommandError;
use postern_types::{PasskeyId, random, text};
use serde::Deserialize;
use serde_json::{Value, json};
use webauthn_rs_core::WebauthnCore;
use webauthn_rs_core::proto::{Credential, RegistrationState, UserVerificationPolicy};

use super::{Presence, Requester, VerifiedPresence, presence_evidence};
use crate::protocol::Signed;

/// WebAuthn does not accept an IP address, and over plain HTTP it accepts only this name.
pub(crate) const RELYING_PARTY: &str = "localhost";
const CEREMONY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PENDING: usize = 64;

enum Ceremony {
    Signing,
    Enrolling(Box<RegistrationState>),
}

struct PendingCeremony {
    nonce: String,
    epoch: u64,
    deadline: Duration,
    ceremony: Ceremony,
}

/// The challenges that have been handed out and not yet answered, newest first.
#[derive(Default)]
pub(crate) struct Ceremonies(Mutex<VecDeque<PendingCeremony>>);

impl Ceremonies {
    /// Returns the nonce under which the ceremony can be finished. The oldest one makes room if need be.
    fn begin(&self, ceremony: Ceremony, epoch: u64) -> String {
        let nonce = hex::encode(random::<16>());
        let deadline = postern_os::now().elapsed + CEREMONY_TIMEOUT;
        let mut pending = self.0.lock();
        pending.truncate(MAX_PENDING - 1);
        pending.push_front(PendingCeremony { nonce: nonce.clone(), epoch, deadline, ceremony });
        nonce
    }

    /// A ceremony can be finished once, before its deadline and in the epoch in which it began.
    fn finish(&self, nonce: &str, epoch: u64) -> Option<Ceremony> {
        let mut pending = self.0.lock();
        let now = postern_os::now().elapsed;
        pending.retain(|entry| entry.epoch == epoch && now < entry.deadline);
        let index = pending.iter().position(|entry| entry.nonce == nonce)?;
        pending.remove(index).map(|entry| entry.ceremony)
    }
}

/// Returns what a passkey signs to answer a card. `docs/console.md` specifies it.
pub(crate) fn approval_statement(approval: &Approval, card_sha256: &str) -> String {
    let Approval { approval_id, session_id, call_id, scope, .. } = approval;
    format!("approval {approval_id} {session_id} {call_id} {scope} {card_sha256}")
}

fn challenge(nonce: &str, statement: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, format!("postern {nonce} {statement}").as_bytes()))
}

/// Every port of localhost shares its passkeys, so it is the origin, with its port, that tells ours apart.
fn relying_party(origin: &str) -> Result<WebauthnCore, CommandError> {
    Ok(WebauthnCore::new_unsafe_experts_only(
        "Postern",
        RELYING_PARTY,
        vec![origin.parse().map_err(CommandError::failed)?],
        CEREMONY_TIMEOUT,
        None,
        None,
    ))
}

fn credentials(passkeys: &[Passkey]) -> Vec<Credential> {
    passkeys.iter().filter_map(|passkey| serde_json::from_value(passkey.credential.clone()).ok()).collect()
}

/// Returns the browser's options and the library's state, both with our challenge in place of the random one.
fn authentication_request(
    relying_party: &WebauthnCore,
    passkeys: &[Passkey],
    challenge: &str,
) -> Option<[Value; 2]> {
    let builder = relying_party
        .new_challenge_authenticate_builder(credentials(passkeys), Some(UserVerificationPolicy::Required))
        .ok()?;
    let (options, state) =
        relying_party.generate_challenge_authenticate(builder.allow_backup_eligible_upgrade(true)).ok()?;
    let mut both = [json!(options.public_key), json!(state)];
    for value in &mut both {
        *value.get_mut("challenge")? = challenge.into();
    }
    Some(both)
}

fn is_valid_signature(passkey: &Passkey, origin: &str, challenge: &str, response: &Value) -> bool {
    let verified = || {
        let relying_party = relying_party(origin).ok()?;
        let [_, state] = authentication_request(&relying_party, std::slice::from_ref(passkey), challenge)?;
        relying_party
            .authenticate_credential(
                &Deserialize::deserialize(response).ok()?,
                &serde_json::from_value(state).ok()?,
            )
            .ok()
    };
    verified().is_some_and(|result| result.user_verified())
}

/// Returns whether `assertion` is a signature of `passkey` for this approval.
pub(crate) fn signed_approval(passkey: &Passkey, approval: &Approval, assertion: &Assertion) -> bool {
    let statement = approval_statement(approval, &assertion.card_sha256);
    is_valid_signature(
        passkey,
        &assertion.origin,
        &challenge(&assertion.nonce, &statement),
        &assertion.response,
    )
}

impl Presence {
    pub(crate) fn passkeys(&self) -> Result<Vec<Passkey>, CommandError> {
        let passkeys = self.store.read_if_unlocked(|vault| vault.contents().passkeys.clone());
        passkeys
            .ok_or_else(|| CommandError::refused("the vault is locked, and only the passphrase unlocks it"))
    }

    /// Returns what the browser needs in order to sign `statement`.
    pub(crate) fn challenge(&self, requester: &Requester, statement: &str) -> Result<Value, CommandError> {
        let passkeys = self.passkeys()?;
        let relying_party = relying_party(requester.console_origin()?)?;
        let nonce = self.ceremonies.begin(Ceremony::Signing, self.gate.epoch());
        let request = authentication_request(&relying_party, &passkeys, &challenge(&nonce, statement))
            .filter(|_| !passkeys.is_empty());
        let [options, _] =
            request.ok_or_else(|| CommandError::refused("no passkey is enrolled yet; use the passphrase"))?;
        Ok(json!({ "nonce": nonce, "options": options }))
    }

    pub(super) fn verify_passkey(
        &self,
        requester: &Requester,
        signed: &Signed,
    ) -> Result<VerifiedPresence, CommandError> {
        let statement = requester.statement.as_ref().ok_or_else(CommandError::needs_proof)?;
        let origin = requester.console_origin()?;
        let challenge = challenge(&signed.nonce, statement);
        let is_fresh =
            matches!(self.ceremonies.finish(&signed.nonce, self.gate.epoch()), Some(Ceremony::Signing));
        let Some(passkey) = self
            .passkeys()?
            .into_iter()
            .find(|passkey| is_fresh && is_valid_signature(passkey, origin, &challenge, &signed.response))
        else {
            self.record_refusal(requester, PresenceFault::WrongPasskey);
            return Err(CommandError::refused(
                "the passkey's signature is not for this request, or came too late; nothing was done",
            ));
        };
        self.accept_proof(
            requester,
            PresenceEvidence { passkey_id: Some(passkey.passkey_id), ..presence_evidence(Method::Passkey) },
            None,
        )
    }

    pub(crate) fn begin_enrolment(&self, origin: &str) -> Result<Value, CommandError> {
        let relying_party = relying_party(origin)?;
        let log_id = self.store.header().log.log_id.to_string();
        let name = format!("Postern on {}", postern_os::device());
        let builder = relying_party
            .new_challenge_register_builder(log_id.as_bytes(), &name, &name)
            .map_err(CommandError::failed)?;
        let enrolled =
            credentials(&self.passkeys()?).into_iter().map(|credential| credential.cred_id).collect();
        let builder = builder
            .user_verification_policy(UserVerificationPolicy::Required)
            .exclude_credentials(Some(enrolled));
        let (options, state) =
            relying_party.generate_challenge_register(builder).map_err(CommandError::failed)?;
        let nonce = self.ceremonies.begin(Ceremony::Enrolling(state.into()), self.gate.epoch());
        Ok(json!({ "nonce": nonce, "options": options.public_key }))
    }

    /// Checks the browser's answer to [`Presence::begin_enrolment`], and returns the new passkey.
    pub(crate) fn finish_enrolment(
        &self,
        origin: &str,
        label: &str,
        made: &Signed,
    ) -> Result<Passkey, CommandError> {
        let Some(Ceremony::Enrolling(state)) = self.ceremonies.finish(&made.nonce, self.gate.epoch()) else {
            return Err(CommandError::refused("that took too long; start again"));
        };
        let unusable = |error: &dyn std::fmt::Display| {
            CommandError::refused(format!("this passkey cannot be used: {error}"))
        };
        let response = Deserialize::deserialize(&made.response).map_err(|error| unusable(&error))?;
        let credential = relying_party(origin)?
            .register_credential(&response, &state, None)
            .map_err(|error| unusable(&error))?;
        Ok(Passkey {
            passkey_id: PasskeyId::random(),
            label: text::shorten(label.trim(), 64).into(),
            credential: json!(credential),
        })
    }
}
