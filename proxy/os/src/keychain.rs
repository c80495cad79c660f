//! A wrapping key in the login Keychain, under a name for each vault.
//!
//! The item has no biometric access control, which takes an entitlement. What protects it is the
//! Keychain's access list: any program but the one that stored it raises the system's password dialog.

use zeroize::Zeroizing;

use crate::Unavailable;
use crate::system::Keychain;

pub type Key = Zeroizing<[u8; 32]>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the login Keychain refused: {0}")]
    Refused(String),
}

/// Whether a key that is stored would be this program's alone.
pub fn availability() -> Result<(), Unavailable> {
    Keychain::open()?.check_privacy()
}

/// Stores a key, replacing any key of that name.
pub fn store(name: &str, key: &[u8; 32]) -> Result<(), Error> {
    let keychain = Keychain::open()?;
    keychain.check_privacy()?;
    // The item is never updated in place, because another program may have made it with itself on the access
    // list.
    keychain.delete(name)?;
    keychain.add(name, key)
}

/// Reads a key. This blocks while the system asks whether an upgraded binary may have it.
pub fn load(name: &str) -> Result<Option<Key>, Error> {
    let keychain = Keychain::open()?;
    keychain.check_privacy()?;
    keychain.load(name)
}

/// Removes a key. This also succeeds if there is no such key.
pub fn delete(name: &str) -> Result<(), Error> {
    Keychain::open()?.delete(name)
}
