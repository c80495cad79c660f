//! A command in the Linux sandbox, from its release to the report of what it left behind.

use std::io;

use postern_confine::{Exit, GitWatch, Overlay, Plan, Sandbox};
use postern_daemon::CommandError;

use super::network::SandboxNetwork;
use super::signal_probe::GroupSignalProbe;
use super::supervise::Ended;
use crate::output;

pub(super) struct Sandboxed {
    sandbox: Sandbox,
    plan: Plan,
    git: GitWatch,
    signal_probe: GroupSignalProbe,
    network: Option<SandboxNetwork>,
}

impl Sandboxed {
    /// Lets the command of a sandbox that is ready exec.
    pub fn release(
        mut sandbox: Sandbox,
        plan: Plan,
        git: GitWatch,
        signal_probe: GroupSignalProbe,
    ) -> Result<Self, CommandError> {
        let network = Some(SandboxNetwork::take_from(&mut sandbox)?);
        sandbox.release().map_err(CommandError::failed)?;
        Ok(Self { sandbox, plan, git, signal_probe, network })
    }

    pub fn add_overlay(&mut self, overlay: Box<dyn Overlay>) {
        if let Some(notes) = self.sandbox.add_overlay(overlay)
            && let Some(network) = &mut self.network
        {
            network.send_notes_to(notes);
        }
    }

    pub fn take_network(&mut self) -> Option<SandboxNetwork> {
        self.network.take()
    }

    pub fn pid(&self) -> u32 {
        self.sandbox.command_pid()
    }

    pub fn wait(mut self) -> io::Result<Ended> {
        // Without an answer, a signal goes to the command alone.
        let exit = self.sandbox.wait(|| self.signal_probe.seen().unwrap_or_default());
        for notice in self.sandbox.finish(&self.plan) {
            output::note(notice);
        }
        self.git.report(|notice| output::try_note(notice));
        Ok(match exit? {
            Exit::Status(code) => Ended::Status(code),
            Exit::Signal(signal) => Ended::Signal(signal),
        })
    }
}
