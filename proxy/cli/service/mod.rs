//! The gateway as a LaunchAgent or a systemd user unit.

pub mod command;
mod definition;
mod manager;

use std::path::PathBuf;

use definition::Definition;
pub use manager::Manager;
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_types::file;
use serde::{Deserialize, Serialize};

use crate::program;

/// What is wrong with a gateway that has the `no_new_privs` flag.
pub const NO_NEW_PRIVILEGES: &str = "it runs with NoNewPrivileges, under which a credential's command cannot use a setgid program such as `op`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    NotInstalled,
    /// It is installed for another `POSTERN_HOME`.
    OtherHome,
    /// It names another binary, or was written by another version.
    Outdated,
    Stopped,
    Running,
}

/// This user's service, as seen from one home.
pub struct Service {
    file: PathBuf,
    definition: Definition,
}

impl Service {
    pub fn of(home: &Home) -> Result<Self, CommandError> {
        Ok(Self { file: Manager::NATIVE.file()?, definition: Definition::new(&program::path()?, home)? })
    }

    fn file_error(&self, verb: &str, error: std::io::Error) -> CommandError {
        CommandError::failed(format!("cannot {verb} {}: {error}", self.file.display()))
    }

    /// Returns the service's state, and its process if it has one for this home.
    pub fn state(&self) -> Result<(State, Option<u32>), CommandError> {
        let installed = match file::read_text(&self.file, 1 << 20) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok((State::NotInstalled, None));
            }
            read => read.map_err(|error| self.file_error("read", error))?,
        };
        if !self.definition.is_for_same_home(Manager::NATIVE, &installed) {
            return Ok((State::OtherHome, None));
        }
        Ok(match Manager::NATIVE.pid() {
            pid if installed != self.definition.text(Manager::NATIVE)? => (State::Outdated, pid),
            None => (State::Stopped, None),
            pid => (State::Running, pid),
        })
    }

    pub fn describe(&self, state: State, pid: Option<u32>) -> String {
        let file = self.file.display();
        match state {
            State::NotInstalled => "no service is installed".into(),
            State::OtherHome => format!("the service in {file} is for another POSTERN_HOME"),
            State::Outdated if pid.is_some_and(postern_os::has_no_new_privileges) => {
                format!(
                    "the service in {file} is not the one that this binary installs, and {NO_NEW_PRIVILEGES}"
                )
            }
            State::Outdated => format!("the service in {file} is not the one that this binary installs"),
            State::Stopped => format!("the service in {file} is not running"),
            State::Running => format!("the service in {file} is running (pid {})", pid.unwrap_or_default()),
        }
    }

    /// Says how to get from `state` to a running service.
    pub fn advice(&self, state: State, home: &Home) -> String {
        match state {
            State::OtherHome => {
                "a user has one service; to move it here, run `postern service uninstall` first".into()
            }
            State::Stopped => format!(
                "run `postern service install` to start it; {} says why it stopped",
                Manager::NATIVE.diagnostics(home)
            ),
            _ => "run `postern service install` to have this binary's gateway started at every login".into(),
        }
    }

    /// Starts the service if it is installed for this home, and returns whether it did. A gateway that was
    /// started beside it would keep it from starting.
    pub fn start_if_installed(home: &Home) -> bool {
        Self::of(home).is_ok_and(|service| {
            matches!(service.state(), Ok((State::Stopped | State::Running, _)))
                && Manager::NATIVE.start(&service.file).is_ok()
        })
    }

    /// Returns whether this home's service runs as the process `pid`.
    pub fn runs_as(home: &Home, pid: u32) -> bool {
        Self::of(home).and_then(|service| service.state()).is_ok_and(|(_, running)| running == Some(pid))
    }
}
