//! What a person configures: where the files are, and what they say.

pub(crate) mod agents;
mod files;
mod home;
pub mod managed;
mod network;
mod settings;
mod tls;

pub use files::{ConfigFiles, Draft, PolicyFolder, REMEMBERED, SETTINGS, read_policies};
pub use home::Home;
pub use managed::{MANAGED_FOLDER, managed_endpoints, managed_policies, skipped_policies};
pub(crate) use network::Network;
pub(crate) use settings::Settings;
pub use settings::{TEMPLATE, Telemetry};
pub use tls::AlpnPreference;
pub(crate) use tls::Tls;
