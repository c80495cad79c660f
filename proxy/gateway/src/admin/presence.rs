//! Proof that a person, and not an agent, is asking.

use std::time::Duration;

use postern_audit::{Event, Method, PresenceFault, Witness};
use postern_os::Ancestor;
use postern_types::ProcessKey;
use postern_vault::{Opener, Passphrase, Sealed, Vault};
use serde::{Deserialize, Serialize};

use super::Signed;
use crate::Failure;
use crate::gateway::Gateway;
use crate::identify::{claims_to_be_run, lineage_of};

#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    pub passphrase: Passphrase,
    /// It was read from a file, which proves no person.
    pub from_file: bool,
}

/// Who asks for what.
#[derive(Clone)]
pub(crate) struct Asker {
    pub process: ProcessKey,
    pub operation: &'static str,
    pub proof: Option<Proof>,
    /// What a fingerprint would be asked for, in words. None if only `proof` counts.
    pub touch_to: Option<String>,
    pub signed: Option<Signed>,
    /// What a passkey must have signed. None if no passkey counts.
    pub statement: Option<String>,
}

/// Presence that has been proved. Whatever widens authority or reads the log takes one.
pub(crate) struct Present {
    witness: Witness,
    /// The vault, if it was locked and had to be opened to test the passphrase.
    pub(super) opened: Option<Vault>,
}

impl Present {
    /// That of a console which is open. It is enough for reading, and for nothing else.
    pub fn of_console(witness: Witness) -> Self {
        Self { witness, opened: None }
    }

    pub fn witness(&self) -> Witness {
        self.witness.clone()
    }
}

pub(crate) fn witness(method: Method) -> Witness {
    Witness {
        method,
        account: postern_os::account(),
        device: postern_os::device(),
        proves: method.proves().into(),
        passkey_id: None,
        assertion: None,
        shown: None,
    }
}

impl Gateway {
    /// Refuses a process below `postern run` or a listed agent, before any passphrase is asked for.
    pub(crate) fn refuse_agents(&self, asker: &Asker) -> Result<(), Failure> {
        let chain = lineage_of(asker.process)
            .map_err(|_| Failure::refused("the asking process cannot be identified"))?;
        let is_run =
            |process: &Ancestor| self.runs.contains(process.instance.key) || claims_to_be_run(process);
        let agents = self.agents();
        let Some(agent) = chain
            .iter()
            .skip(1)
            .find(|process| is_run(process))
            .or(chain.iter().find(|process| agents.lists(process)))
        else {
            return Ok(());
        };
        self.record_refusal(asker, PresenceFault::BelowAgent);
        Err(Failure::refused(format!(
            "`postern {}` is for a person, and this process runs below an agent (pid {}). Run it in a terminal of your own",
            asker.operation, agent.instance.key.pid,
        )))
    }

    pub(super) fn record_refusal(&self, asker: &Asker, cause: PresenceFault) {
        self.log.append(Event::PresenceRefused {
            operation: asker.operation.into(),
            cause,
            pid: asker.process.pid,
        });
    }

    pub(crate) fn prove(&self, asker: &Asker) -> Result<Present, Failure> {
        self.prove_unless_cancelled(asker)?
            .ok_or_else(|| Failure::refused("Touch ID was cancelled, and nothing was done"))
    }

    pub(crate) fn prove_unless_cancelled(&self, asker: &Asker) -> Result<Option<Present>, Failure> {
        self.refuse_agents(asker)?;
        match (&asker.proof, &asker.signed) {
            (Some(proof), _) => self.prove_by_passphrase(asker, proof).map(Some),
            (None, Some(signed)) => self.prove_by_passkey(asker, signed).map(Some),
            (None, None) => self.prove_by_touch(asker),
        }
    }

    fn prove_by_passphrase(
        &self,
        asker: &Asker,
        Proof { passphrase, from_file }: &Proof,
    ) -> Result<Present, Failure> {
        let mut wrong = self.wrong_passphrases.lock();
        // So that Argon2id's 64 MiB do not come on top of what an earlier reading of the log has left.
        postern_os::return_free_memory();
        let check = self.vault.lock().as_ref().filter(|_| self.is_unlocked()).map(Vault::passphrase_check);
        let opened = match check.map(|check| check(passphrase)) {
            Some(true) => Ok(None),
            Some(false) => Err(postern_vault::Error::WrongPassphrase),
            None => Sealed::read(&self.home.vault())
                .and_then(|sealed| Vault::open(sealed, Opener::Passphrase(passphrase)))
                .map(Some),
        };
        if matches!(opened, Err(postern_vault::Error::WrongPassphrase)) {
            self.record_refusal(asker, PresenceFault::WrongPassphrase);
            std::thread::sleep(Duration::from_millis(250) * (1 << (*wrong).min(5)));
            *wrong += 1;
        }
        let opened = opened?;
        *wrong = 0;
        self.present(
            asker,
            witness(if *from_file { Method::PassphraseFile } else { Method::Passphrase }),
            opened,
        )
    }

    pub(super) fn present(
        &self,
        asker: &Asker,
        witness: Witness,
        opened: Option<Vault>,
    ) -> Result<Present, Failure> {
        if let Some(public) = opened.as_ref().map(Vault::public) {
            // So far this gateway has gone by the clear header, which anyone could have written.
            if public.log != self.public().log {
                return Err(Failure::unable(
                    "the vault is not the one that this gateway started with; stop the gateway and start it again",
                ));
            }
            self.set_public(public);
            self.refuse_agents(asker)?;
        }
        if witness.method.is_verified() {
            let _ = self.with_authority(|authority| authority.person_acted());
        }
        Ok(Present { witness, opened })
    }
}
