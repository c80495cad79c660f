//! Asking Seatbelt what a process may do, and starting one without this process's descriptors.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{c_char, c_int, pid_t};

const FILTER_NONE: c_int = 0;
const FILTER_PATH: c_int = 1;
/// Every DNS query of the system's resolver goes through this socket.
const RESOLVER: &CStr = c"/private/var/run/mDNSResponder";

// These are in libSystem, and in no public header. WebKit and Chromium declare them in the same way.
unsafe extern "C" {
    /// Keeps a question out of the system's log of violations.
    static SANDBOX_CHECK_NO_REPORT: c_int;
    /// Returns 0 if the operation is allowed, 1 if it is denied, and -1 on an error.
    fn sandbox_check(pid: pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

fn denies(pid: u32, operation: &CStr, path: Option<&CStr>) -> bool {
    let (pid, operation) = (pid.cast_signed(), operation.as_ptr());
    // SAFETY: the flag is a constant, the strings outlive the call, and a path is passed with the filter that reads one.
    let answer = unsafe {
        match path {
            Some(path) => sandbox_check(pid, operation, FILTER_PATH | SANDBOX_CHECK_NO_REPORT, path.as_ptr()),
            None => sandbox_check(pid, operation, FILTER_NONE | SANDBOX_CHECK_NO_REPORT),
        }
    };
    answer == 1
}

/// Whether the kernel keeps this process from the vault, from the network and from DNS. Any doubt counts as no.
///
/// A process cannot leave its sandbox, so a yes holds for the rest of its life, and for its children.
pub fn is_under_seatbelt(process: postern_types::ProcessKey, vault: &Path) -> bool {
    let Ok(vault) = vault.canonicalize() else { return false };
    let Ok(vault) = CString::new(vault.as_os_str().as_bytes()) else { return false };
    denies(process.pid, c"file-read-data", Some(&vault))
        && denies(process.pid, c"network-outbound", None)
        && denies(process.pid, c"network-outbound", Some(RESOLVER))
        // Read last, so that the answers are known to be about this process.
        && crate::instance(process.pid).is_ok_and(|now| now.key == process)
}

/// Keeps every descriptor but the standard streams from this process's children. Seatbelt checks a file or a
/// socket only when it is opened.
pub fn close_descriptors_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<c_int>() {
            // SAFETY: this only sets a flag. It fails if the descriptor has been closed since, which is as good.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}
