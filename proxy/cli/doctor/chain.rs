//! The end-to-end check: a child under `postern run` calls through a gateway, which must identify it.
//!
//! A locked gateway refuses everything. So unless the user's is unlocked, one with a throwaway vault stands in.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use postern_daemon::config::Home;
use postern_daemon::control::{Operation, Status, VaultState};
use postern_daemon::{CommandError, CommandErrorKind, SessionView};
use postern_types::{Process, SessionId, file};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::probe::ProbeResults;
use super::{Finding, Report, failed, ok, skipped};
use crate::daemon_client::DaemonClient;
use crate::presence::Presence;
use crate::timeouts::GATEWAY_TIMEOUT;

/// With no listed agents, it can be unlocked when a coding agent runs the doctor.
const SETTINGS: &str = "[sessions]\nagents = []\n";
const ATTRIBUTION_ADVICE: &str =
    "run the gateway as the agent's user, and outside any sandbox or container that the agent is not in";

struct Chain {
    program: PathBuf,
    daemon: DaemonClient,
}

pub async fn examine(home: &Home, status: Option<&Status>, report: &mut Report) -> Result<(), CommandError> {
    let program = crate::program::path()?;
    let on = |home| Chain { program, daemon: DaemonClient::new(home, Presence::new(None)) };
    if status.is_some_and(|status| status.state == VaultState::Unlocked) {
        on(home.clone()).examine(report).await;
        return Ok(());
    }
    let folder =
        tempfile::Builder::new().prefix("postern-doctor-").tempdir().map_err(CommandError::failed)?;
    let mut chain = on(Home::at(folder.path()));
    match chain.stand_in(folder.path()).await {
        Ok(mut gateway) => {
            report.add("trial_gateway", ok("yours is not unlocked, so a temporary one takes the next calls"));
            chain.examine(report).await;
            gateway.kill().await.map_err(CommandError::failed)?;
        }
        // Nothing can be unlocked from below `postern run`.
        Err(failure) if failure.kind == CommandErrorKind::Refused => {
            report.add("trial_gateway", skipped(failure))
        }
        Err(failure) => report.add(
            "trial_gateway",
            failed(failure, "see that TMPDIR can be written and 127.0.0.1 listened on"),
        ),
    }
    Ok(())
}

impl Chain {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).envs(self.daemon.home.variable()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn stand_in(&mut self, folder: &Path) -> Result<Child, CommandError> {
        let passphrase = SessionId::random().to_string();
        for (name, text) in [("config.toml", SETTINGS), ("passphrase", &passphrase)] {
            file::replace(&folder.join(name), text.as_bytes()).map_err(CommandError::failed)?;
        }
        self.daemon.presence = Presence::new(Some(folder.join("passphrase")));
        let init =
            self.command(&["init", "--passphrase-file", "passphrase"]).current_dir(folder).output().await;
        let init = init.map_err(CommandError::failed)?;
        if !init.status.success() {
            return Err(CommandError::failed(String::from_utf8_lossy(&init.stderr).trim()));
        }
        let gateway = self.command(&["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::null()).spawn();
        let gateway = gateway.map_err(CommandError::failed)?;
        self.daemon
            .await_gateway(|| false)
            .await?
            .ok_or_else(|| CommandError::failed("a temporary gateway did not start"))?;
        self.daemon.call::<()>(Operation::Unlock { accept_rollback: false }).await?;
        Ok(gateway)
    }

    async fn examine(&mut self, report: &mut Report) {
        let hung = |_| Err(CommandError::failed("a child under `postern run` got no answer"));
        if let Err(failure) = timeout(GATEWAY_TIMEOUT * 2, self.try_calls(report)).await.unwrap_or_else(hung)
        {
            report.add("proxy", failed(failure, "`postern run -- true` shows what is in the way"));
        }
    }

    async fn try_calls(&mut self, report: &mut Report) -> Result<(), CommandError> {
        let mut run = self.command(&["run", "--"]);
        run.arg(&self.program).args(["doctor", "--as-agent"]);
        let run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut run = run.map_err(CommandError::failed)?;
        let mut line = String::new();
        if let Some(output) = run.stdout.take() {
            BufReader::new(output).read_line(&mut line).await.map_err(CommandError::failed)?;
        }
        let calls: ProbeResults = serde_json::from_str(&line)
            .map_err(|_| CommandError::failed("`postern run` did not start its command"))?;
        if let Err(reason) = calls.plain {
            let fix = if reason.contains("unidentified") {
                ATTRIBUTION_ADVICE
            } else {
                "`postern status` says more"
            };
            report.add("proxy", failed(reason, fix));
            return Ok(());
        }
        report.add("proxy", ok("a child under `postern run` was answered"));
        report.add(
            "tls",
            calls.tls.map_or_else(
                |reason| {
                    failed(
                        reason,
                        "run `postern lock` and `postern unlock`, which writes the CA bundle again",
                    )
                },
                |()| ok("the child verified the gateway's certificate against the CA bundle"),
            ),
        );
        report.add(
            "ssh",
            match calls.ssh {
                None => skipped("no ssh is installed"),
                Some(Ok(())) => ok("ssh reached the gateway, and knew its host key"),
                Some(Err(stderr)) => failed(
                    format!("ssh said: {stderr}"),
                    "correct what it names; `postern run -- ssh -v HOST` shows more",
                ),
            },
        );
        let root = self.root(calls.pid).await?;
        report.add("attribution", self.attribution(root.as_ref()));

        run.wait().await.map_err(CommandError::failed)?;
        if root.is_some() {
            report.add("exit_watch", self.exit_watch(calls.pid).await);
        }
        Ok(())
    }

    /// The process with this PID, if it is the root of a session.
    async fn root(&mut self, pid: u32) -> Result<Option<Process>, CommandError> {
        let sessions: Vec<SessionView> = self.daemon.call(Operation::Sessions).await?;
        Ok(sessions.into_iter().map(|session| session.process).find(|root| root.key.pid == pid))
    }

    fn attribution(&self, root: Option<&Process>) -> Finding {
        let own = self.program.canonicalize().unwrap_or_default();
        match root {
            Some(Process { key, program, .. })
                if Path::new(&program.path).canonicalize().is_ok_and(|path| path == own) =>
            {
                ok(format!(
                    "the child was known as {} (pid {}, {})",
                    program.path,
                    key.pid,
                    program.signing()
                ))
            }
            _ => failed("the gateway took the child for another process", ATTRIBUTION_ADVICE),
        }
    }

    async fn exit_watch(&mut self, pid: u32) -> Finding {
        let ended = async {
            while self.root(pid).await?.is_some() {
                sleep(Duration::from_millis(20)).await;
            }
            Ok::<_, CommandError>(())
        };
        match timeout(GATEWAY_TIMEOUT, ended).await {
            Ok(Ok(())) => ok("the child's session ended with it"),
            _ => failed(
                "the child's session outlived it",
                "run `postern lock`, which ends every session, and report this",
            ),
        }
    }
}
