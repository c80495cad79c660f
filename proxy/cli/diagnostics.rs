//! The lines that Postern writes to standard error about its own work.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const DEBUG_VARIABLE: &str = "POSTERN_DEBUG";

/// A gateway reports notable events. With `POSTERN_DEBUG=1`, any command reports each decision and fallback.
pub fn enable(is_gateway: bool) {
    let level = if std::env::var_os(DEBUG_VARIABLE).is_some_and(|value| value == "1") {
        LevelFilter::DEBUG
    } else if is_gateway {
        LevelFilter::INFO
    } else {
        return;
    };
    // Nothing turns on the libraries' own lines, because they log headers.
    let filter = Targets::new().with_target("postern", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
