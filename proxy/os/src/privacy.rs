//! The permissions that macOS asks a person for: access to the local network, and to folders such as Documents.
//!
//! A gateway that launchd starts does not inherit the terminal's permissions, and macOS has no call that says
//! whether they were given. So this module recognises each refusal when it happens, explains it, and remembers
//! the latest for `postern doctor`. On other systems it does nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Whether this system asks for these permissions.
pub const APPLIES: bool = cfg!(target_os = "macos");

pub const LOCAL_NETWORK_ADVICE: &str =
    "allow postern under System Settings > Privacy & Security > Local Network";
pub const FOLDER_ADVICE: &str = "allow postern in the dialog, or under System Settings > Privacy & Security > \
                                 Files & Folders; or move the program out of that folder";

/// How long a call waits for a person to answer a folder's dialog.
const DIALOG_TIMEOUT: Duration = Duration::from_secs(5);
/// The folders of a home that macOS protects.
const PROTECTED_IN_HOME: [&str; 5] =
    ["Desktop", "Documents", "Downloads", "Library/CloudStorage", "Library/Mobile Documents"];

static LOCAL_NETWORK: LocalNetwork = LocalNetwork(Mutex::new(None));
static FOLDERS: Folders = Folders::new();

/// Notes how a connection to a private address went. Returns an explanation if macOS may have blocked it.
pub fn explain_private_connection(address: SocketAddr, error: Option<&io::Error>) -> Option<String> {
    if APPLIES { LOCAL_NETWORK.observe(address, error) } else { None }
}

/// The latest connection that macOS may have blocked, unless that address has been reached since.
pub fn local_network_failure() -> Option<String> {
    LOCAL_NETWORK.failure()
}

/// Fails, with an explanation, if macOS keeps this process from opening `path`. Call this before opening a path
/// that another process chose: while the system's dialog is unanswered, the open itself would not return.
pub fn check_folder_access(path: &Path) -> io::Result<()> {
    let Some(folder) = protected_folder(path).filter(|_| APPLIES) else { return Ok(()) };
    let path = path.to_owned();
    let open = move || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map(drop);
    FOLDERS.check(&folder, DIALOG_TIMEOUT, open)
}

/// A folder to which macOS has refused access, or about which it is still asking.
pub fn folder_failure() -> Option<String> {
    FOLDERS.failure()
}

/// The latest address that could not be reached.
struct LocalNetwork(Mutex<Option<SocketAddr>>);

impl LocalNetwork {
    fn observe(&self, address: SocketAddr, error: Option<&io::Error>) -> Option<String> {
        match error {
            Some(error) if error.kind() == io::ErrorKind::HostUnreachable && !address.ip().is_loopback() => {
                *self.0.lock() = Some(address);
                Some(format!(
                    "macOS 15 and later give this error until Postern has Local Network access, so the user may \
                     need to {LOCAL_NETWORK_ADVICE}"
                ))
            }
            Some(_) => None,
            None => {
                // Another private address, such as one behind a VPN, may need no permission.
                self.0.lock().take_if(|blocked| blocked.ip() == address.ip());
                None
            }
        }
    }

    fn failure(&self) -> Option<String> {
        self.0.lock().map(|address| {
            format!("the gateway had no route to {address}, as happens while it lacks Local Network access")
        })
    }
}

/// The folder whose permission covers `path`, if there is one.
fn protected_folder(path: &Path) -> Option<PathBuf> {
    // This is `/Users/NAME` or `/Volumes/NAME`.
    let top: PathBuf = path.components().take(3).collect();
    if top.parent()? == Path::new("/Volumes") {
        return Some(top);
    }
    let is_home = top.parent()? == Path::new("/Users");
    PROTECTED_IN_HOME.iter().map(|name| top.join(name)).find(|folder| is_home && path.starts_with(folder))
}

#[derive(Clone, Copy)]
enum Access {
    /// A thread is opening something in the folder. Callers wait for it until the deadline.
    Pending {
        deadline: Instant,
    },
    Denied,
}

/// The folders that are not known to be open to this process.
struct Folders {
    access: Mutex<BTreeMap<PathBuf, Access>>,
    answered: Condvar,
}

impl Folders {
    const fn new() -> Self {
        Self { access: Mutex::new(BTreeMap::new()), answered: Condvar::new() }
    }

    /// Each folder has at most one thread in `open`, so an unanswered dialog holds up one thread in all.
    fn check(
        &'static self,
        folder: &Path,
        timeout: Duration,
        open: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let mut access = self.access.lock();
        if !matches!(access.get(folder), Some(Access::Pending { .. })) {
            let opened = folder.to_owned();
            std::thread::Builder::new()
                .name("folder access".into())
                .spawn(move || self.record(opened, open()))?;
            access.insert(folder.to_owned(), Access::Pending { deadline: Instant::now() + timeout });
        }
        loop {
            match access.get(folder).copied() {
                None => return Ok(()),
                Some(Access::Pending { deadline }) if Instant::now() < deadline => {
                    self.answered.wait_until(&mut access, deadline);
                }
                Some(state) => {
                    let message = format!("{}; the user can {FOLDER_ADVICE}", describe(folder, state));
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
                }
            }
        }
    }

    fn record(&self, folder: PathBuf, outcome: io::Result<()>) {
        // A file's own mode gives EACCES instead, which the caller's own open reports.
        if outcome.is_err_and(|error| error.raw_os_error() == Some(libc::EPERM)) {
            self.access.lock().insert(folder, Access::Denied);
        } else {
            self.access.lock().remove(&folder);
        }
        self.answered.notify_all();
    }

    fn failure(&self) -> Option<String> {
        for (folder, state) in self.access.lock().iter() {
            if !matches!(state, Access::Pending { deadline } if Instant::now() < *deadline) {
                return Some(describe(folder, *state));
            }
        }
        None
    }
}

fn describe(folder: &Path, state: Access) -> String {
    let folder = folder.display();
    match state {
        Access::Pending { .. } => {
            format!("macOS seems to be asking whether Postern may read files in {folder}")
        }
        Access::Denied => format!("macOS does not let Postern read files in {folder}"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    #[test]
    fn no_route_to_a_private_host_is_explained_and_remembered_until_the_host_is_reached() {
        let network = LocalNetwork(Mutex::new(None));
        let [printer, other, own] =
            ["192.168.1.9:443", "10.0.0.1:443", "127.0.0.1:443"].map(|text| text.parse().unwrap());
        let no_route = io::Error::from_raw_os_error(libc::EHOSTUNREACH);
        assert_eq!(network.observe(own, Some(&no_route)), None);
        assert_eq!(network.observe(printer, Some(&io::ErrorKind::ConnectionRefused.into())), None);
        assert_eq!(network.failure(), None);

        assert!(
            network.observe(printer, Some(&no_route)).unwrap().contains("Privacy & Security > Local Network")
        );
        network.observe(other, None);
        assert!(network.failure().unwrap().contains("192.168.1.9"));
        network.observe(printer, None);
        assert_eq!(network.failure(), None);
    }

    #[test]
    fn only_the_folders_that_macos_protects_are_checked() {
        for (path, expected) in [
            ("/Users/ann/Downloads/agent", Some("/Users/ann/Downloads")),
            ("/Users/ann/Documents", Some("/Users/ann/Documents")),
            ("/Users/ann/Library/Mobile Documents/a/b", Some("/Users/ann/Library/Mobile Documents")),
            ("/Volumes/Stick/agent", Some("/Volumes/Stick")),
            ("/Users/ann/Documents2/agent", None),
            ("/Users/ann/code/Documents/agent", None),
            ("/opt/ann/Documents/agent", None),
            ("/", None),
        ] {
            assert_eq!(protected_folder(Path::new(path)).as_deref(), expected.map(Path::new), "{path}");
        }
    }

    #[test]
    fn a_denied_folder_is_named_until_access_is_given() {
        static FOLDERS: Folders = Folders::new();
        let folder = Path::new("/Users/ann/Downloads");
        let error =
            FOLDERS.check(folder, LONG, || Err(io::Error::from_raw_os_error(libc::EPERM))).unwrap_err();
        assert!(error.to_string().contains("does not let Postern read files in /Users/ann/Downloads"));
        assert!(error.to_string().contains("Files & Folders") && FOLDERS.failure().is_some());

        FOLDERS.check(folder, LONG, || Err(io::ErrorKind::NotFound.into())).unwrap();
        assert_eq!(FOLDERS.failure(), None);
    }

    #[test]
    fn an_unanswered_dialog_is_named_and_holds_up_no_later_caller() {
        static FOLDERS: Folders = Folders::new();
        let folder = Path::new("/Users/ann/Documents");
        let (_answer, dialog) = mpsc::channel::<()>();
        let first = FOLDERS.check(folder, Duration::ZERO, move || dialog.recv().map_err(io::Error::other));
        let second = FOLDERS.check(folder, LONG, || Ok(()));
        for error in [first.unwrap_err(), second.unwrap_err()] {
            assert!(error.to_string().contains("asking whether Postern may read"), "{error}");
        }
        assert!(FOLDERS.failure().is_some());
        FOLDERS.check(Path::new("/Users/ann/Desktop"), LONG, || Ok(())).unwrap();
    }
}
