//! The fingerprint sensor, and the Keychain that holds the key with which it unlocks.

use postern_os::keychain::{self, Key};
use postern_os::touch_id::{self, Outcome};

/// This is a trait so that the code that uses it can be tested on machines that have neither.
pub(crate) trait Biometrics: Send + Sync {
    fn is_available(&self) -> bool;
    fn ask(&self, reason: &str) -> Outcome;
    fn load(&self, name: &str) -> Result<Option<Key>, keychain::Error>;
    /// Without a key, deletes the one that is there.
    fn store(&self, name: &str, key: Option<&Key>) -> Result<(), keychain::Error>;
}

pub(crate) struct SystemBiometrics;

impl Biometrics for SystemBiometrics {
    fn is_available(&self) -> bool {
        touch_id::availability().is_ok()
    }

    fn ask(&self, reason: &str) -> Outcome {
        touch_id::ask(reason)
    }

    fn load(&self, name: &str) -> Result<Option<Key>, keychain::Error> {
        keychain::load(name)
    }

    fn store(&self, name: &str, key: Option<&Key>) -> Result<(), keychain::Error> {
        key.map_or_else(|| keychain::delete(name), |key| keychain::store(name, key))
    }
}
