//! The control socket's file: binding it, and finding out through it whether a gateway is running.

use std::io;
use std::time::Instant;

use postern_gate::CommandError;
use postern_gate::config::Home;
use postern_types::{FileId, FolderLock, ProcessKey, file};
use socket2::{Domain, SockAddr, Type};
use tokio::net::{UnixListener, UnixStream};

use crate::last_boot::LastBoot;
use crate::timeouts::{ANSWER_TIMEOUT, HOME_BUSY_TIMEOUT, RETRY_INTERVAL};

const NAME: &str = "control.sock";

/// The listening end.
pub(crate) struct Socket {
    listener: UnixListener,
    id: FileId,
}

impl Socket {
    /// Removes whatever has the socket's name, so only the process that has locked the home may call it.
    pub fn bind(home: &Home) -> Result<Self, CommandError> {
        let path = home.state.join(NAME);
        file::remove(&path).map_err(CommandError::file("remove", &path))?;
        let listener = postern_os::with_socket_path(&home.state, NAME, |path| UnixListener::bind(path))
            .map_err(CommandError::file("listen in", &home.state))?;
        Ok(Self { listener, id: Self::id_in(home).map_err(CommandError::file("examine", &path))? })
    }

    /// Identifies the file that this socket was bound to.
    pub fn id(&self) -> FileId {
        self.id
    }

    /// Identifies the file that has the socket's name now.
    pub fn id_in(home: &Home) -> io::Result<FileId> {
        FileId::of(&home.state.join(NAME))
    }

    pub fn listener(&self) -> &UnixListener {
        &self.listener
    }
}

/// Connects to the gateway of this home. `None` means that no process has the home, which is the only proof
/// that no gateway is running: a socket's file can be deleted while its gateway goes on.
pub(super) async fn connect(home: &Home) -> Result<Option<UnixStream>, CommandError> {
    let began = Instant::now();
    while is_in_use(home)? {
        let gateway = LastBoot::live_process(home);
        let cause = match try_connect(home, gateway) {
            Ok(stream) => return Ok(Some(stream)),
            Err(cause) => cause,
        };
        let socket = home.state.join(NAME);
        match gateway {
            Some(ProcessKey { pid, .. }) if began.elapsed() > ANSWER_TIMEOUT => {
                let cause = format!("cannot be reached through {}: {cause}", socket.display());
                return Err(CommandError::unresponsive(Some(pid), &cause));
            }
            None if began.elapsed() > HOME_BUSY_TIMEOUT
                || cause.kind() == io::ErrorKind::PermissionDenied =>
            {
                return Err(CommandError::failed(format!(
                    "another process has {0} open, and cannot be reached through {1}: {cause}. It is a postern \
                     command that has not ended, or a gateway that has lost its socket; `lsof {0}` names it. End \
                     it, and try again",
                    home.state.display(),
                    socket.display()
                )));
            }
            _ => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    }
    if home.vault().exists() {
        return Ok(None);
    }
    // A sandbox hides the vault and the home's lock, and has a socket of its own that leads to the gateway.
    Ok(try_connect(home, None).ok())
}

/// The process of this home's gateway, which need not be able to answer. `None` if none is running.
pub async fn gateway_process(home: &Home) -> Result<Option<ProcessKey>, CommandError> {
    if is_in_use(home)?
        && let Some(process) = LastBoot::live_process(home)
    {
        return Ok(Some(process));
    }
    let Some(stream) = connect(home).await? else { return Ok(None) };
    if !is_in_use(home)? {
        return Err(CommandError::refused(
            "the gateway is out of reach from inside a sandbox; `postern lock` works here",
        ));
    }
    let pid = peer_pid(&stream).ok_or_else(|| {
        CommandError::failed("the gateway's process cannot be seen from here; is this a container?")
    })?;
    Ok(Some(postern_os::instance(pid).map_err(CommandError::failed)?.key))
}

/// `None` if the process is outside this one's PID namespace.
pub(super) fn peer_pid(stream: &UnixStream) -> Option<u32> {
    stream.peer_cred().ok()?.pid().map(i32::cast_unsigned).filter(|pid| *pid != 0)
}

fn is_in_use(home: &Home) -> Result<bool, CommandError> {
    FolderLock::is_held(&home.state).map_err(CommandError::file("reach the gateway in", &home.state))
}

/// `gateway` is the process that must be at the other end, if that is known.
fn try_connect(home: &Home, gateway: Option<ProcessKey>) -> io::Result<UnixStream> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // A blocking connect would wait for ever once the backlog of a suspended gateway is full.
    socket.set_nonblocking(true)?;
    postern_os::with_socket_path(&home.state, NAME, |path| socket.connect(&SockAddr::unix(path)?))?;
    let stream = UnixStream::from_std(socket.into())?;
    if stream.peer_cred()?.uid() != postern_os::user_id() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    if let (Some(gateway), Some(peer)) = (gateway, peer_pid(&stream))
        && gateway.pid != peer
    {
        return Err(io::Error::other(format!("another process (pid {peer}) listens there")));
    }
    Ok(stream)
}
