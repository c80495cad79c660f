//! The certificate authority that is in use.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::authority::CertificateAuthority;

/// Holds the CA once the vault has first been opened. The CA stays when the vault is locked, so that calls can
/// still be refused inside TLS.
#[derive(Default)]
pub struct CurrentAuthority(Mutex<Option<Arc<CertificateAuthority>>>);

impl CurrentAuthority {
    pub fn get(&self) -> Option<Arc<CertificateAuthority>> {
        self.0.lock().clone()
    }

    pub fn set(&self, authority: CertificateAuthority) {
        *self.0.lock() = Some(authority.into());
    }
}
