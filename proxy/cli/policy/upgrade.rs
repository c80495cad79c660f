//! Offers the current default policy to a person who still has an earlier one.

use postern_daemon::CommandError;
use postern_daemon::config::{EarlierDefault, Home};
use postern_daemon::control::Operation;

use crate::daemon_client::DaemonClient;
use crate::output;

/// Says that there is a newer default policy, if the home has an unchanged earlier one.
pub fn offer(home: &Home) {
    if EarlierDefault::find(home).is_some() {
        output::note(
            "your default.cedar is from an earlier version, and does not ask before a force push or a destructive \
             operation; `postern policy upgrade` shows the new one and offers to apply it",
        );
    }
}

pub async fn upgrade(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    let Some(earlier) = EarlierDefault::find(&daemon.home) else {
        output::line(
            "Nothing to upgrade: your default.cedar is the current one, or you have edited or removed it.",
        );
        return Ok(());
    };
    output::lines(&earlier.difference());
    if !daemon.presence.confirm("Replace your default.cedar with the new one, and apply it?")? {
        return Err(CommandError::refused(
            "nothing was changed; to keep your default.cedar and not be reminded, add a comment to it",
        ));
    }
    daemon.call::<()>(Operation::UpgradeDefaultPolicy).await?;
    output::line(format!("Replaced and applied {}.", earlier.path.display()));
    Ok(())
}
