//! The threads that calls run on. They are apart from those of the control socket, so that no flood delays
//! `lock` or `revoke`. Each kind of blocking work gets only some, so that a flood of one leaves threads for others.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::time::Duration;

use postern_types::SessionId;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

use crate::limits::KeyedSemaphore;

const MAX_WORKERS: usize = 4;

/// Looking at processes, which mostly takes CPU.
pub static PROCESSES: Threads = Threads(Semaphore::const_new(16));
/// Reading in agents' working folders, which may be on mounts that hang.
pub(crate) static FOLDERS: Threads = Threads(Semaphore::const_new(16));
/// The same for the console, whose buttons must not wait behind agents.
pub static BROWSERS: Threads = Threads(Semaphore::const_new(4));
/// Looking up names, which mostly waits.
static LOOKUPS: Threads = Threads(Semaphore::const_new(256));
/// So that names which do not resolve hold up only the session that asked for them.
static LOOKUPS_BY_SESSION: LazyLock<KeyedSemaphore<Option<SessionId>>> =
    LazyLock::new(|| KeyedSemaphore::new(32));

pub struct Threads(Semaphore);

/// The runtime for calls. A plain [`Runtime`] cannot be dropped within another.
pub struct CallRuntime {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl CallRuntime {
    pub fn start() -> io::Result<Self> {
        // The log's writer and the agents need cores too, and handing a call to another core costs more than it gains.
        let workers = (std::thread::available_parallelism()?.get() / 2).clamp(1, MAX_WORKERS);
        let runtime =
            Builder::new_multi_thread().worker_threads(workers).thread_name("calls").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for CallRuntime {
    fn drop(&mut self) {
        // A look-up that hangs must not keep the home from the next gateway.
        if let Some(runtime) = self.runtime.take() {
            tokio::task::block_in_place(|| runtime.shutdown_timeout(Duration::from_secs(1)));
        }
    }
}

impl Threads {
    /// The work counts until it ends, even if its call has given up.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let permit = self.0.acquire().await.map_err(io::Error::other)?;
        let counted = move || {
            let _permit = permit;
            work()
        };
        Ok(tokio::task::spawn_blocking(counted).await?)
    }
}

/// Without a session, it is the gateway's own look-up.
pub(crate) async fn look_up(
    name: String,
    port: u16,
    session: Option<SessionId>,
) -> io::Result<Vec<SocketAddr>> {
    let share = LOOKUPS_BY_SESSION.of(session).acquire_owned().await.map_err(io::Error::other)?;
    let looking = LOOKUPS.run(move || {
        let _share = share;
        (name, port).to_socket_addrs()
    });
    Ok(looking.await??.collect())
}
