//! Checks that a known caller is still the process that it was. Calls that arrive together share one check.

use std::cell::Cell;
use std::io;
use std::time::Instant;

use postern_os::{Instance, Status};

thread_local! {
    /// The caller and root that this thread last found unchanged, and when that check began.
    static LAST_CHECK: Cell<Option<([Instance; 2], Instant)>> = const { Cell::new(None) };
}

/// Returns whether both processes are alive and have not exec'd, according to a check that began after the call
/// `arrived`.
pub(super) fn are_unchanged(caller: Instance, root: Instance, arrived: Instant) -> io::Result<bool> {
    if LAST_CHECK.get().is_some_and(|(seen, began)| seen == [caller, root] && began > arrived) {
        return Ok(true);
    }
    let began = Instant::now();
    let are_unchanged =
        caller.status()? == Status::Unchanged && (root == caller || root.status()? == Status::Unchanged);
    LAST_CHECK.set(are_unchanged.then_some(([caller, root], began)));
    Ok(are_unchanged)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_check_is_shared_only_by_calls_that_arrived_before_it() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Its echo shows that the exec is over.
        std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"x").unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let are_unchanged = |caller, root, arrived| are_unchanged(caller, root, arrived).unwrap();
        let before = Instant::now();
        let [root, caller] = [child.id(), std::process::id()].map(|pid| postern_os::instance(pid).unwrap());
        assert!(are_unchanged(caller, root, before));

        child.wait().unwrap();
        assert!(are_unchanged(caller, root, before));
        assert!(!are_unchanged(caller, root, Instant::now()));
        assert!(!are_unchanged(root, root, before), "nor does it answer for another caller");
    }
}
