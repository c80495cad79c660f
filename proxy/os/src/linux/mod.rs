//! Linux: `/proc`, `sock_diag` and pidfds.

mod image;
mod machine;
mod process;
mod socket;
pub mod trust;

pub use machine::{host_boot_id, is_logged_in, now, screen_is_locked};
pub use process::{adopt_orphans, forbid_tracing, identify, working_folder};
pub(crate) use process::{all_pids, ancestor, exit_descriptor, instance_and_parent, key_and_parent};
pub(crate) use socket::sockets_of;
pub use socket::{connection_is_open, connection_owner, peer_of, with_socket_path};

use crate::Unavailable;
use crate::keychain::{self, Key};
use crate::touch_id::Outcome;

/// Linux has no Touch ID, so there is no value of this type.
pub(crate) enum Sensor {}

impl Sensor {
    pub fn find() -> Result<Self, Unavailable> {
        Err(Unavailable("Touch ID exists only on macOS".into()))
    }

    pub fn ask(self, _reason: &str) -> Outcome {
        match self {}
    }
}

/// Nor has it a login Keychain.
pub(crate) enum Keychain {}

impl Keychain {
    pub fn open() -> Result<Self, Unavailable> {
        Err(Unavailable("the login Keychain exists only on macOS".into()))
    }

    pub fn check_privacy(&self) -> Result<(), Unavailable> {
        match *self {}
    }

    pub fn add(&self, _name: &str, _key: &[u8; 32]) -> Result<(), keychain::Error> {
        match *self {}
    }

    pub fn load(&self, _name: &str) -> Result<Option<Key>, keychain::Error> {
        match *self {}
    }

    pub fn delete(&self, _name: &str) -> Result<(), keychain::Error> {
        match *self {}
    }
}
