//! Talking to launchd and to the user's systemd.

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
    pub const OWN: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    /// Where the definition is installed.
    pub fn file(self) -> Result<PathBuf, CommandError> {
        let home =
            std::env::home_dir().ok_or_else(|| CommandError::failed("no home folder is known; set HOME"))?;
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Ok(match self {
            Self::Launchd => home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
            Self::Systemd => config.unwrap_or(home.join(".config")).join("systemd/user").join(UNIT),
        })
    }

    fn ask(self, arguments: &[&str]) -> Result<String, CommandError> {
        let (program, scope): (_, &[_]) = match self {
            Self::Launchd => ("/bin/launchctl", &[]),
            Self::Systemd => ("systemctl", &["--user"]),
        };
        let arguments = [scope, arguments].concat();
        let failed = |why: &str| {
            CommandError::failed(format!("`{program} {}` failed: {}", arguments.join(" "), why.trim()))
        };
        let output = Command::new(program).args(&arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| failed(&error.to_string()))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(failed(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Fails where this user has no manager, as in a container, or on a Mac over SSH.
    pub fn reach(self) -> Result<(), CommandError> {
        let answer = match self {
            Self::Launchd => self.ask(&["print", &domain()]),
            Self::Systemd => self.ask(&["show", "--property=Version"]),
        };
        answer.map(drop).map_err(|failure| {
            CommandError::failed(format!(
                "{failure}. A service needs a login session; without one, `postern run` starts the gateway itself"
            ))
        })
    }

    /// The service's process, if it has one.
    pub fn pid(self) -> Option<u32> {
        let report = match self {
            Self::Launchd => self.ask(&["print", &job()]),
            Self::Systemd => self.ask(&["show", "--property=MainPID", UNIT]),
        };
        pid_in(&report.ok()?)
    }

    /// Has it started at every login from now on.
    pub fn enable(self, file: &Path) -> Result<(), CommandError> {
        match self {
            Self::Launchd => self.ask(&["enable", &job()]),
            // By its path, since the manager need not share this shell's XDG_CONFIG_HOME.
            Self::Systemd => self.ask(&["enable", "--force", &file.to_string_lossy()]),
        }
        .map(drop)
    }

    pub fn start(self, file: &Path) -> Result<(), CommandError> {
        match self {
            Self::Launchd if self.ask(&["print", &job()]).is_ok() => self.ask(&["kickstart", &job()]),
            Self::Launchd => self.ask(&["bootstrap", &domain(), &file.to_string_lossy()]),
            Self::Systemd => self.ask(&["start", UNIT]),
        }
        .map(drop)
    }

    /// Stops the service until it is started again, or until the next login.
    pub fn stop(self) -> Result<(), CommandError> {
        match self {
            // launchd restarts a job that is kept alive for as long as the job is loaded.
            Self::Launchd => self.withdraw(),
            Self::Systemd => self.ask(&["stop", UNIT]).map(drop),
        }
    }

    /// Returns once the service has stopped and the manager has let go of its definition.
    pub fn withdraw(self) -> Result<(), CommandError> {
        if self == Self::Systemd {
            self.ask(&["daemon-reload"])?;
            // A unit that was never loaded cannot be stopped, and need not be.
            let withdrawn = self.ask(&["stop", UNIT]).and_then(|_| self.ask(&["disable", UNIT]));
            return withdrawn.map(drop).or_else(|failure| self.pid().map_or(Ok(()), |_| Err(failure)));
        }
        // This returns before the job has gone, and fails for one that is not loaded.
        let (asked, began) = (self.ask(&["bootout", &job()]), Instant::now());
        while self.ask(&["print", &job()]).is_ok() {
            if began.elapsed() > GATEWAY_TIMEOUT {
                return asked.and(Err(CommandError::failed(format!("launchd has not stopped {LABEL}"))));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Where a service that does not start says why.
    pub fn diagnostics(self, home: &Home) -> String {
        match self {
            Self::Launchd => home.diagnostics().display().to_string(),
            Self::Systemd => format!("`journalctl --user --unit {UNIT}`"),
        }
    }
}

fn pid_in(report: &str) -> Option<u32> {
    let mut lines = report.lines().map(str::trim);
    let pid = lines.find_map(|line| line.strip_prefix("MainPID=").or(line.strip_prefix("pid = ")))?;
    pid.parse().ok().filter(|pid| *pid != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_running_job_has_a_pid() {
        assert_eq!(pid_in("gui/501/job = {\n\tstate = running\n\truns = 1\n\tpid = 812\n}\n"), Some(812));
        assert_eq!(pid_in("gui/501/job = {\n\tstate = spawn scheduled\n\tlast exit code = 2\n}\n"), None);
        assert_eq!((pid_in("MainPID=43\n"), pid_in("MainPID=0\n")), (Some(43), None));
    }
}
