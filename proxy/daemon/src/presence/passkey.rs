//! Passkeys as proof of presence. Each signature is for one request: its challenge commits to what is asked.

use std::collections::VecDeque;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use postern_audit::{Approval, Assertion, Method, Passkey, PresenceEvidence, PresenceFault, Scope};
use postern_gate::CommandError;
use postern_types::{ApprovalId, CallId, PasskeyId, SessionId, random, text};
use serde::Deserialize;
use serde_json::{Value, json};
use webauthn_rs_core::WebauthnCore;
use webauthn_rs_core::proto::{Credential, RegistrationState, UserVerificationPolicy};

use super::{Presence, Requester, VerifiedPresence, presence_evidence};
use crate::protocol::Signed;

/// WebAuthn takes no address, and of plain HTTP only this name.
pub(crate) const RELYING_PARTY: &str = "localhost";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OPEN: usize = 64;

enum Ceremony {
    Signing,
    Enrolling(Box<RegistrationState>),
}

/// The challenges that have been handed out, by nonce, with their epoch and deadline. Each is answered once.
#[derive(Default)]
pub(crate) struct Ceremonies(Mutex<VecDeque<(String, u64, Duration, Ceremony)>>);

/// What is signed for a prompt. `docs/console.md` specifies it.
pub(crate) fn statement(
    approval: ApprovalId,
    session: SessionId,
    call: CallId,
    scope: Scope,
    card_sha256: &str,
) -> String {
    format!("approval {approval} {session} {call} {scope} {card_sha256}")
}

fn challenge(nonce: &str, statement: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, format!("postern {nonce} {statement}").as_bytes()))
}

/// Every port of localhost shares its passkeys, so it is the origin, with its port, that tells ours apart.
fn party(origin: &str) -> Result<WebauthnCore, CommandError> {
    Ok(WebauthnCore::new_unsafe_experts_only(
        "Postern",
        RELYING_PARTY,
        vec![origin.parse().map_err(CommandError::failed)?],
        TIMEOUT,
        None,
        None,
    ))
}

fn credentials(passkeys: &[Passkey]) -> Vec<Credential> {
    passkeys.iter().filter_map(|passkey| serde_json::from_value(passkey.credential.clone()).ok()).collect()
}

/// The options for the browser, and the library's state, both with our challenge in place of its random one.
fn request(party: &WebauthnCore, passkeys: &[Passkey], challenge: &str) -> Option<[Value; 2]> {
    let builder = party
        .new_challenge_authenticate_builder(credentials(passkeys), Some(UserVerificationPolicy::Required))
        .ok()?;
    let (options, state) =
        party.generate_challenge_authenticate(builder.allow_backup_eligible_upgrade(true)).ok()?;
    let mut both = [json!(options.public_key), json!(state)];
    for value in &mut both {
        *value.get_mut("challenge")? = challenge.into();
    }
    Some(both)
}

fn holds(passkey: &Passkey, origin: &str, challenge: &str, response: &Value) -> bool {
    let verified = || {
        let party = party(origin).ok()?;
        let [_, state] = request(&party, std::slice::from_ref(passkey), challenge)?;
        party
            .authenticate_credential(
                &Deserialize::deserialize(response).ok()?,
                &serde_json::from_value(state).ok()?,
            )
            .ok()
    };
    verified().is_some_and(|result| result.user_verified())
}

/// Whether `passkey` signed for this very approval.
pub(crate) fn approved(passkey: &Passkey, approval: &Approval, assertion: &Assertion) -> bool {
    let statement = statement(
        approval.approval_id,
        approval.session_id,
        approval.call_id,
        approval.scope,
        &assertion.card_sha256,
    );
    holds(passkey, &assertion.origin, &challenge(&assertion.nonce, &statement), &assertion.response)
}

impl Presence {
    pub(crate) fn passkeys(&self) -> Result<Vec<Passkey>, CommandError> {
        let passkeys = self.store.read_if_unlocked(|vault| vault.contents().passkeys.clone());
        passkeys
            .ok_or_else(|| CommandError::refused("the vault is locked, and only the passphrase unlocks it"))
    }

    fn open_ceremony(&self, ceremony: Ceremony) -> String {
        let (nonce, mut open) = (hex::encode(random::<16>()), self.ceremonies.0.lock());
        open.truncate(MAX_OPEN - 1);
        open.push_front((nonce.clone(), self.gate.epoch(), postern_os::now().elapsed + TIMEOUT, ceremony));
        nonce
    }

    fn close_ceremony(&self, nonce: &str) -> Option<Ceremony> {
        let mut open = self.ceremonies.0.lock();
        open.retain(|(_, epoch, deadline, _)| {
            *epoch == self.gate.epoch() && postern_os::now().elapsed < *deadline
        });
        let index = open.iter().position(|(own, ..)| own == nonce)?;
        open.remove(index).map(|(.., ceremony)| ceremony)
    }

    /// What the browser needs in order to sign `statement`.
    pub(crate) fn challenge(&self, requester: &Requester, statement: &str) -> Result<Value, CommandError> {
        let (passkeys, party) = (self.passkeys()?, party(requester.console_origin()?)?);
        let nonce = self.open_ceremony(Ceremony::Signing);
        let request =
            request(&party, &passkeys, &challenge(&nonce, statement)).filter(|_| !passkeys.is_empty());
        let [options, _] =
            request.ok_or_else(|| CommandError::refused("no passkey is enrolled yet; use the passphrase"))?;
        Ok(json!({ "nonce": nonce, "options": options }))
    }

    pub(super) fn prove_by_passkey(
        &self,
        requester: &Requester,
        signed: &Signed,
    ) -> Result<VerifiedPresence, CommandError> {
        let statement = requester.statement.as_ref().ok_or_else(CommandError::needs_proof)?;
        let (origin, challenge) = (requester.console_origin()?, challenge(&signed.nonce, statement));
        let is_fresh = matches!(self.close_ceremony(&signed.nonce), Some(Ceremony::Signing));
        let Some(passkey) = self
            .passkeys()?
            .into_iter()
            .find(|passkey| is_fresh && holds(passkey, origin, &challenge, &signed.response))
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
        let (party, log_id) = (party(origin)?, self.store.header().log.log_id.to_string());
        let name = format!("Postern on {}", postern_os::device());
        let builder = party
            .new_challenge_register_builder(log_id.as_bytes(), &name, &name)
            .map_err(CommandError::failed)?;
        let enrolled =
            credentials(&self.passkeys()?).into_iter().map(|credential| credential.cred_id).collect();
        let builder = builder
            .user_verification_policy(UserVerificationPolicy::Required)
            .exclude_credentials(Some(enrolled));
        let (options, state) = party.generate_challenge_register(builder).map_err(CommandError::failed)?;
        Ok(
            json!({ "nonce": self.open_ceremony(Ceremony::Enrolling(state.into())), "options": options.public_key }),
        )
    }

    /// Checks the browser's answer to [`Presence::begin_enrolment`], and returns the new passkey.
    pub(crate) fn finish_enrolment(
        &self,
        origin: &str,
        label: &str,
        made: &Signed,
    ) -> Result<Passkey, CommandError> {
        let Some(Ceremony::Enrolling(state)) = self.close_ceremony(&made.nonce) else {
            return Err(CommandError::refused("that took too long; start again"));
        };
        let unusable = |error: &dyn std::fmt::Display| {
            CommandError::refused(format!("this passkey cannot be used: {error}"))
        };
        let response = Deserialize::deserialize(&made.response).map_err(|error| unusable(&error))?;
        let credential =
            party(origin)?.register_credential(&response, &state, None).map_err(|error| unusable(&error))?;
        Ok(Passkey {
            passkey_id: PasskeyId::random(),
            label: text::shorten(label.trim(), 64).into(),
            credential: json!(credential),
        })
    }
}
