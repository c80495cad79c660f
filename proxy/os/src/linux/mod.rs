//! Linux: `/proc`, `sock_diag` and pidfds.

mod descriptors;
mod image;
mod isolation;
mod listener;
mod machine;
mod netlink;
mod process;
pub mod sandbox;
mod socket;
mod socket_table;
pub mod trust;

pub use descriptors::{Envelope, receive_descriptors, receive_message, send_descriptors, send_message};
pub use isolation::{allow_inspection, check_isolation, check_same_program, translate_pid};
pub use listener::local_service;
pub use machine::{host_boot_id, is_logged_in, now, screen_is_locked};
pub use netlink::Netlink;
pub use process::{adopt_orphans, forbid_tracing, identify, terminal_of, working_folder};
pub(crate) use process::{all_pids, ancestor, exit_descriptor, instance_and_parent, key_and_parent};
pub(crate) use socket::sockets_of;
pub use socket::{connection_is_open, connection_owner, peer_of, with_socket_path};
pub use socket_table::{SocketTable, TcpSocket};

use crate::Unavailable;
use crate::keychain::{self, Key};
use crate::touch_id::Outcome;

/// Only macOS has Seatbelt.
pub fn is_under_seatbelt(_process: postern_types::ProcessKey, _secret: &std::path::Path) -> bool {
    false
}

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
