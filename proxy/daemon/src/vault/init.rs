//! Making a new home: vault, CA, log, settings and the shipped policy.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use postern_audit::{Change, Log, Method};
use postern_certs::{CertificateAuthority, GeneratedAuthority};
use postern_gate::CommandError;
use postern_gate::config::{ConfigFiles, DEFAULT_POLICY, Home, SETTINGS, TEMPLATE};
use postern_types::{BootId, FolderLock, file, random};
use postern_vault::{Contents, Vault};

use super::{change, lock};
use crate::presence::presence_evidence;
use crate::protocol::Proof;
use crate::timeouts::{ANSWER_TIMEOUT, RETRY_INTERVAL};

/// Picks a free port below the range that the kernel hands out. It is kept, so that an agent finds a
/// restarted gateway again, and random, so that users of one machine do not collide.
fn choose_address() -> Result<SocketAddr, CommandError> {
    let candidates = std::iter::repeat_with(|| {
        SocketAddr::from((Ipv4Addr::LOCALHOST, 20_000 + u16::from_be_bytes(random()) % 10_000))
    });
    candidates
        .take(100)
        .find(|address| TcpListener::bind(address).is_ok())
        .ok_or_else(|| CommandError::failed("no port on 127.0.0.1 is free"))
}

/// Sets Postern up in `home`, and applies the settings and policies that are there already. `proof` is
/// asked for only once all else is known to be in order. Returns the names of the applied files.
pub fn init<E: From<CommandError>>(
    home: &Home,
    proof: impl FnOnce() -> Result<Proof, E>,
) -> Result<Vec<String>, E> {
    let (files, _home_lock) = prepare(home)?;
    let names = files.0.keys().cloned().collect();
    create(home, files, &proof()?)?;
    Ok(names)
}

fn prepare(home: &Home) -> Result<(ConfigFiles, Arc<FolderLock>), CommandError> {
    for folder in [&home.state, &home.policies()] {
        file::create_private_folder(folder).map_err(CommandError::file("create", folder))?;
    }
    let lock = lock_unused(home)?;
    for (path, text) in
        [(home.config.join(SETTINGS), TEMPLATE), (home.config.join(DEFAULT_POLICY), postern_policy::SHIPPED)]
    {
        if !path.exists() {
            file::replace(&path, text.as_bytes()).map_err(CommandError::file("write", &path))?;
        }
    }
    Ok((ConfigFiles::read(home)?, lock))
}

/// Locks a home that has neither a vault nor a log. A gateway whose files were deleted needs a moment to stop.
fn lock_unused(home: &Home) -> Result<Arc<FolderLock>, CommandError> {
    let folder = home.state.display();
    let began = Instant::now();
    loop {
        let lock = home.lock(None)?;
        let has_log = home.audit().read_dir().is_ok_and(|mut files| files.next().is_some());
        if home.vault().exists() || has_log {
            return Err(CommandError::refused(format!(
                "Postern is already set up in {folder}, and nothing was changed. To start afresh, run `postern stop` \
                 and move that folder away"
            )));
        }
        if let Some(lock) = lock {
            return Ok(lock);
        }
        if began.elapsed() > ANSWER_TIMEOUT {
            return Err(CommandError::refused(format!(
                "another postern process has {folder} open, and nothing was changed. End the other `postern init`, \
                 or run `postern stop`"
            )));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

fn create(home: &Home, files: ConfigFiles, proof: &Proof) -> Result<(), CommandError> {
    let GeneratedAuthority { certificate, key } = CertificateAuthority::generate()?;
    let mut contents = Contents::new(choose_address()?, certificate, key);
    let evidence =
        presence_evidence(if proof.from_file { Method::PassphraseFile } else { Method::Passphrase });
    let event = change::store_files(&mut contents, files, Change { generation: 1, evidence })?;
    let mut vault = Vault::new(&home.vault(), &proof.passphrase, contents.clone())?;
    lock::write_trust_files(home, &contents)?;
    vault.change(contents, 1, event.clone())?;

    let public = vault.public();
    let log = Log::open(&home.audit(), public.log, public.checkpoint, BootId::random())?;
    log.start_signing(vault.log_keys(), None)?;
    log.record_change(1, event)?;
    let checkpoint = log.health().borrow().checkpoint;
    Ok(vault.set_cursors(checkpoint, vault.cursors())?)
}
