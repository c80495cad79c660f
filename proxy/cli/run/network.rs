//! Keeping the network of a Linux sandbox served: by this process, and by whichever gateway is running.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::Sender;

use postern_confine::{Entrances, Network, Sandbox};
use postern_daemon::CommandError;
use postern_daemon::control::Client;

use super::announce::{Announcement, RETRY_INTERVAL};
use crate::output;

/// Fewer failures in a row may only mean that the gateway or the command has just ended.
const FAILURES_BEFORE_NOTICE: u32 = 5;

pub(super) struct SandboxNetwork {
    network: Network,
    entrances: Entrances,
    notes: Notes,
}

impl SandboxNetwork {
    /// Takes over the sockets of a sandbox whose command has not been released yet.
    pub fn take_from(sandbox: &mut Sandbox) -> Result<Self, CommandError> {
        let failed = |error| CommandError::failed(format!("cannot set up the sandbox's network: {error}"));
        let control =
            sandbox.take_control_listener().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        let (network, entrances) =
            Network::adopt(sandbox.take_network_descriptors(), control).map_err(failed)?;
        // Each connection to one of the agent's servers takes two. The command keeps the limit that it has.
        let _ = postern_os::raise_descriptor_limit();
        Ok(Self { network, entrances, notes: Notes { relay: None } })
    }

    /// Has the terminal's relay show this network's notes, so that none is written onto a card.
    pub fn send_notes_to(&mut self, relay: Sender<String>) {
        self.notes.relay = Some(relay);
    }

    pub async fn serve(self, announcement: Announcement) -> Infallible {
        tokio::select! {
            never = self.network.serve(|text| self.notes.show(&text)) => never,
            never = attach_to_each_gateway(&announcement, &self.entrances, &self.notes) => never,
        }
    }
}

async fn attach_to_each_gateway(
    announcement: &Announcement,
    entrances: &Entrances,
    notes: &Notes,
) -> Infallible {
    let mut failures = 0_u32;
    loop {
        match attach(announcement, entrances).await {
            Ok(Some(mut client)) => {
                failures = 0;
                client.closed().await;
            }
            Ok(None) => entrances.close_waiting_connections(),
            Err(failure) => {
                entrances.close_waiting_connections();
                failures = failures.saturating_add(1);
                if failures == FAILURES_BEFORE_NOTICE {
                    notes.show(&format!("the agent has no network: {}", failure.message));
                }
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn attach(announcement: &Announcement, entrances: &Entrances) -> Result<Option<Client>, CommandError> {
    let Some(mut client) = announcement.make().await? else { return Ok(None) };
    // The gateway must see which program this is. Any passphrase has been wiped by now.
    postern_os::allow_inspection().map_err(CommandError::failed)?;
    let attached = client.attach(announcement.pid, &entrances.descriptors()).await;
    let _ = postern_os::forbid_tracing();
    attached?;
    Ok(Some(client))
}

/// Tells the person something while the command runs.
struct Notes {
    relay: Option<Sender<String>>,
}

impl Notes {
    fn show(&self, text: &str) {
        if !io::stderr().is_terminal() {
            output::note(text);
        } else if let Some(relay) = &self.relay {
            let _ = relay.send(output::format_note(text));
        } else {
            // The terminal is raw, and does not return to the first column by itself.
            let _ = write!(io::stderr(), "{}\r", output::format_note(text));
        }
    }
}
