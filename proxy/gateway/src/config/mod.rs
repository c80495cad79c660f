//! What a person configures: where the files are, what they say, and what is in force.

mod files;
mod home;
pub(crate) mod managed;
mod revision;
mod rules;
mod settings;

pub use files::{Draft, PolicyFolder, read_policies, skipped_policies};
pub(crate) use files::{Files, REMEMBERED, SETTINGS};
pub use home::Home;
pub(crate) use managed::managed_endpoints;
pub use managed::{MANAGED_FOLDER, managed_policies};
pub(crate) use revision::Dependencies;
pub(crate) use rules::{OpenedSecret, Rules};
pub(crate) use settings::{Settings, TEMPLATE, Telemetry};
