//! Controls launchd and the user's systemd.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use postern_daemon::CommandError;
use postern_daemon::config::Home;

use crate::timeouts::GATEWAY_TIMEOUT;

const LABEL: &str = "local.postern.gateway";
const UNIT: &str = "postern.service";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    Launchd,
    Systemd,
}

fn domain() -> String {
    format!("gui/{}", postern_os::user_id())
}

fn job() -> String {
    format!("{}/{LABEL}", domain())
}

impl Manager {
    /// The manager of the operating system that this binary was built for.
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    /// Returns the path where the service's definition is installed.
    pub fn file(self) -> Result<PathBuf, CommandError> {
        let home =
            std::env::home_dir().ok_or_else(|| CommandError::failed("no home folder is known; set HOME"))?;
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Ok(match self {
            Self::Launchd => home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
            Self::Systemd => config.unwrap_or(home.join(".config")).join("systemd/user").join(UNIT),
        })
    }

    /// Runs `launchctl` or `systemctl`, and returns its output.
    fn run(self, arguments: &[&str]) -> Result<String, CommandError> {
        let (program, scope): (_, &[_]) = match self {
            Self::Launchd => ("/bin/launchctl", &[]),
            Self::Systemd => ("systemctl", &["--user"]),
        };
        let arguments = [scope, arguments].concat();
        let failed = |reason: &str| {
            CommandError::failed(format!("`{program} {}` failed: {}", arguments.join(" "), reason.trim()))
        };
        let output = Command::new(program).args(&arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Fails where this user has no manager, as in a container, or on a Mac over SSH.
    pub fn check_reachable(self) -> Result<(), CommandError> {
        let result = match self {
            Self::Launchd => self.run(&["print", &domain()]),
            Self::Systemd => self.run(&["show", "--property=Version"]),
        };
        result.map(drop).map_err(|error| {
            CommandError::failed(format!(
                "{error}. A service needs a login session; without one, `postern run` starts the gateway itself"
            ))
        })
    }

    /// Returns the service's process, if it has one.
    pub fn pid(self) -> Option<u32> {
        let report = match self {
            Self::Launchd => self.run(&["print", &job()]),
            Self::Systemd => self.run(&["show", "--property=MainPID", UNIT]),
        };
        parse_pid(&report.ok()?)
    }

    /// Makes the manager start the service at every login.
    pub fn enable(self, file: &Path) -> Result<(), CommandError> {
        match self {
            Self::Launchd => self.run(&["enable", &job()]),
            // The unit is named by its path, since the manager need not share this shell's XDG_CONFIG_HOME.
            Self::Systemd => self.run(&["enable", "--force", &file.to_string_lossy()]),
        }
        .map(drop)
    }

    pub fn start(self, file: &Path) -> Result<(), CommandError> {
        match self {
            Self::Launchd if self.run(&["print", &job()]).is_ok() => self.run(&["kickstart", &job()]),
            Self::Launchd => self.run(&["bootstrap", &domain(), &file.to_string_lossy()]),
            Self::Systemd => self.run(&["start", UNIT]),
        }
        .map(drop)
    }

    /// Stops the service until it is started again, or until the next login.
    pub fn stop(self) -> Result<(), CommandError> {
        match self {
            // launchd restarts a job that is kept alive for as long as the job is loaded.
            Self::Launchd => self.unload(),
            Self::Systemd => self.run(&["stop", UNIT]).map(drop),
        }
    }

    /// Returns once the service has stopped and the manager has let go of its definition.
    pub fn unload(self) -> Result<(), CommandError> {
        if self == Self::Systemd {
            self.run(&["daemon-reload"])?;
            // A unit that was never loaded cannot be stopped, and need not be.
            let unloaded = self.run(&["stop", UNIT]).and_then(|_| self.run(&["disable", UNIT]));
            return match unloaded {
                Err(error) if self.pid().is_some() => Err(error),
                _ => Ok(()),
            };
        }
        // This returns before the job has gone, and fails for one that is not loaded.
        let bootout = self.run(&["bootout", &job()]);
        let started = Instant::now();
        while self.run(&["print", &job()]).is_ok() {
            if started.elapsed() > GATEWAY_TIMEOUT {
                return bootout.and(Err(CommandError::failed(format!("launchd has not stopped {LABEL}"))));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Names the place where a service that fails to start leaves its error.
    pub fn diagnostics(self, home: &Home) -> String {
        match self {
            Self::Launchd => home.diagnostics().display().to_string(),
            Self::Systemd => format!("`journalctl --user --unit {UNIT}`"),
        }
    }
}

fn parse_pid(report: &str) -> Option<u32> {
    let mut lines = report.lines().map(str::trim);
    let pid = lines.find_map(|line| line.strip_prefix("MainPID=").or(line.strip_prefix("pid = ")))?;
    pid.parse().ok().filter(|pid| *pid != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_running_job_has_a_pid() {
        assert_eq!(parse_pid("gui/501/job = {\n\tstate = running\n\truns = 1\n\tpid = 812\n}\n"), Some(812));
        assert_eq!(parse_pid("gui/501/job = {\n\tstate = spawn scheduled\n\tlast exit code = 2\n}\n"), None);
        assert_eq!((parse_pid("MainPID=43\n"), parse_pid("MainPID=0\n")), (Some(43), None));
    }
}
