//! What a person configures: where the files are, and what they say.

pub(crate) mod agents;
mod files;
mod home;
pub mod managed;
mod network;
mod settings;
mod tls;

pub use files::{ConfigFiles, REMEMBERED, SETTINGS};
pub use files::{Draft, PolicyFolder, read_policies, skipped_policies};
pub use home::Home;
pub use managed::managed_endpoints;
pub use managed::{MANAGED_FOLDER, managed_policies};
pub(crate) use network::Network;
pub(crate) use settings::Settings;
pub use settings::{TEMPLATE, Telemetry};
pub use tls::AlpnPreference;
pub(crate) use tls::Tls;
