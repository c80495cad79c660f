//! `postern policy`.

mod args;
mod explain;
mod files;
mod past;
mod print;

use postern_daemon::CommandError;

pub use self::args::PolicyCommand;
use crate::daemon_client::DaemonClient;

pub async fn perform(
    daemon: &mut DaemonClient,
    command: PolicyCommand,
    json: bool,
) -> Result<(), CommandError> {
    let own = daemon.home.policies();
    match command {
        PolicyCommand::Check { dir, strict } => files::check(&dir.unwrap_or(own), strict, json),
        PolicyCommand::Test { dir, strict } => files::test(&dir.unwrap_or(own), strict, json),
        PolicyCommand::Explain { call, dir } => explain::explain(daemon, call, dir, json).await,
        PolicyCommand::Replay { dir, calls } => past::replay(daemon, &dir, calls, json).await,
        PolicyCommand::Suggest { calls } => past::suggest(daemon, calls, json).await,
    }
}
