//! The machine's boot, clocks and login state.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{Moment, Unavailable};

/// Returns an id that differs each time the machine boots.
pub fn host_boot_id() -> io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

pub fn now() -> Moment {
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    // In this order, a thread that is preempted between the two reads too little sleep, never too much.
    let elapsed = read(ClockId::Boottime);
    Moment { elapsed, asleep: elapsed.saturating_sub(read(ClockId::Monotonic)) }
}

/// Whether logind counts this user as logged in. Always false where there is no logind.
pub fn is_logged_in() -> bool {
    // The file behind `sd_uid_get_state`.
    let state = std::fs::read_to_string(format!("/run/systemd/users/{}", crate::user_id()));
    state.is_ok_and(|state| says_logged_in(&state))
}

fn says_logged_in(state: &str) -> bool {
    state.lines().any(|line| matches!(line, "STATE=active" | "STATE=online"))
}

pub fn screen_is_locked() -> Result<bool, Unavailable> {
    Err(Unavailable("Postern sees the screen lock only on macOS".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_whose_processes_linger_has_logged_out() {
        for (state, expected) in
            [("active", true), ("online", true), ("closing", false), ("lingering", false)]
        {
            assert_eq!(says_logged_in(&format!("NAME=dev\nSTATE={state}\nSTOPPING=no\n")), expected);
        }
    }
}
