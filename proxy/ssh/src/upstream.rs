//! The connection to a target: the handshake and its host key first, and the login only after the record.

use std::borrow::Cow;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use postern_gate::attribution::Slot;
use postern_gate::dial::with_connect_timeout;
use postern_gate::refusal::RefusalReason;
use postern_vault::{HostKey, SshAccess, UnsealedSecret};
use russh::client::{self, Handle};
use russh::keys::{
    Algorithm, Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
};
use russh::{Disconnect, Preferred};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::sync::DropGuard;

use crate::keys::host_key;

/// What carries a connection. Dropping it ends the connection, whatever state that is in.
pub(crate) enum TransportGuard {
    Socket(std::net::TcpStream, #[expect(dead_code, reason = "held for its drop")] Slot),
    /// Ends the call to the jump host.
    Jump(#[expect(dead_code, reason = "held for its drop")] DropGuard),
}

impl TransportGuard {
    pub fn of(stream: &TcpStream, slot: Slot) -> Result<Self, RefusalReason> {
        let socket = std::os::fd::AsFd::as_fd(stream).try_clone_to_owned();
        socket
            .map(|socket| Self::Socket(socket.into(), slot))
            .map_err(|error| RefusalReason::Upstream(error.to_string()))
    }
}

impl Drop for TransportGuard {
    fn drop(&mut self) {
        if let Self::Socket(socket, _) = self {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// Holds the target's key against the pinned ones, and keeps the result for whoever connects.
pub(crate) struct Verifier {
    access: SshAccess,
    verdict: Arc<Mutex<Option<(HostKey, bool)>>>,
}

impl client::Handler for Verifier {
    type Error = russh::Error;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let (key, certificate) = match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => (host_key(key.key_data(), false), None),
            PublicKeyOrCertificate::Certificate(certificate) => {
                (host_key(certificate.public_key(), false), Some(certificate))
            }
        };
        let is_trusted = self.access.host_keys.contains(&key)
            || certificate.is_some_and(|certificate| self.vouches_for(certificate));
        *self.verdict.lock() = Some((key, is_trusted));
        Ok(is_trusted)
    }
}

impl Verifier {
    fn vouches_for(&self, certificate: &Certificate) -> bool {
        let signer = certificate.signature_key();
        let (principals, now) =
            (certificate.valid_principals(), jiff::Timestamp::now().as_second().unsigned_abs());
        let host = self.access.host.to_string();
        self.access.host_keys.contains(&host_key(signer, true))
            && certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && principals.iter().any(|name| wildmatch::WildMatch::new_case_insensitive(name).matches(&host))
            && certificate.validate_at(now, [&signer.fingerprint(HashAlg::Sha256)]).is_ok()
    }
}

/// The pinned kinds of key come first, so that a host which gains another kind raises no alarm.
fn preferred(pinned: &[HostKey]) -> Preferred {
    let kinds = pinned
        .iter()
        .filter(|key| !key.is_authority)
        .filter_map(|key| PublicKey::from_openssh(&key.key).ok());
    let kinds: Vec<_> = kinds.map(|key| key.algorithm()).collect();
    let is_pinned = |kind: &Algorithm| {
        kinds.iter().any(|pinned| pinned == kind || pinned.clone().is_rsa() && kind.clone().is_rsa())
    };
    // RSA without a hash means SHA-1.
    let mut key: Vec<_> = Preferred::DEFAULT
        .key
        .iter()
        .filter(|kind| **kind != Algorithm::Rsa { hash: None })
        .cloned()
        .collect();
    key.sort_by_key(|kind| !is_pinned(kind));
    let certificates = if pinned.iter().any(|key| key.is_authority) { key.clone() } else { Vec::new() };
    Preferred { key: Cow::Owned(key), host_key_certificates: Cow::Owned(certificates), ..Preferred::DEFAULT }
}

pub(crate) struct Upstream {
    pub handle: Handle<Verifier>,
    /// The fingerprint of the key that was verified.
    pub host_key: String,
    _carrier: TransportGuard,
}

pub(crate) fn failed(error: russh::Error) -> RefusalReason {
    RefusalReason::Upstream(format!("the SSH connection failed ({error})"))
}

impl Upstream {
    /// Exchanges keys, and sends nothing else.
    pub async fn handshake(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        carrier: TransportGuard,
        label: &str,
        access: SshAccess,
    ) -> Result<Self, RefusalReason> {
        let mut config = client::Config::default();
        config.client_id = russh::SshId::Standard("SSH-2.0-Postern".into());
        config.preferred = preferred(&access.host_keys);
        // Notices a target that has vanished, and keeps a silent command's path through any NAT open.
        config.keepalive_interval = Some(Duration::from_secs(60));
        let (pinned, verdict) = (access.host_keys.clone(), Arc::default());
        let connecting =
            client::connect_stream(config.into(), stream, Verifier { access, verdict: Arc::clone(&verdict) });
        let connected = connecting.await.map_err(failed);
        match verdict.lock().take() {
            Some((key, true)) => {
                Ok(Self { handle: connected?, host_key: key.fingerprint, _carrier: carrier })
            }
            Some((presented, false)) if pinned.is_empty() => {
                Err(RefusalReason::HostKeyUnknown(presented.into()))
            }
            Some((presented, false)) => Err(RefusalReason::HostKeyChanged {
                label: label.to_owned(),
                pinned,
                presented: presented.into(),
            }),
            None => Err(connected
                .err()
                .unwrap_or(RefusalReason::Upstream("the target showed no host key".into()))),
        }
    }

    pub async fn log_in(
        &mut self,
        access: &SshAccess,
        secret: Option<UnsealedSecret>,
    ) -> Result<(), RefusalReason> {
        let key = secret.and_then(|secret| PrivateKey::from_openssh(secret.expose()).ok());
        let key = key.ok_or_else(|| RefusalReason::Upstream("the credential's key cannot be read".into()))?;
        let logging_in = async {
            // Never SHA-1, which is the library's default.
            let offered = if key.algorithm().is_rsa() {
                self.handle.best_supported_rsa_hash().await?.flatten()
            } else {
                None
            };
            let key = PrivateKeyWithHashAlg::new(key.into(), offered.or(Some(HashAlg::Sha256)));
            if let Some(certificate) =
                access.certificate.as_ref().and_then(|text| Certificate::from_openssh(text.trim()).ok())
                && self
                    .handle
                    .authenticate_openssh_cert(&access.user, key.clone(), certificate)
                    .await?
                    .success()
            {
                return Ok(true);
            }
            Ok(self.handle.authenticate_publickey(&access.user, key).await?.success())
        };
        match with_connect_timeout("the SSH login", async { logging_in.await.map_err(failed) }).await? {
            true => Ok(()),
            false => Err(RefusalReason::Upstream(format!(
                "{access} did not accept the credential's key, which `postern credential list --json` shows"
            ))),
        }
    }

    /// Says goodbye, so that the target logs no error.
    pub async fn close(self) {
        let closing = async {
            self.handle.disconnect(Disconnect::ByApplication, "", "").await?;
            self.handle.await
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), closing).await;
    }
}
