//! What a person can do to the gateway. These functions wait for the disk and for Argon2id, so they run
//! on blocking threads.

mod answer;
mod change;
mod credentials;
mod evidence;
mod init;
mod lock;
pub(crate) mod passkey;
mod presence;
mod rollback;
mod touch;

pub(crate) use answer::statement_for;
pub use credentials::{CredentialEdit, NewSecret};
pub use evidence::Pruned;
pub use init::init;
pub use passkey::Signed;
pub use presence::Proof;
pub(crate) use presence::{Asker, Present, witness};
pub(crate) use touch::{Biometrics, ThisMachine};
