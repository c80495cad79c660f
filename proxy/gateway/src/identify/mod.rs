//! From a connection to the process behind it, and to the root of that process's session.

mod agents;
mod look;
mod runs;
mod work;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use agents::{Agents, SHIPPED_AGENTS};
use postern_audit::RootedBy;
use postern_os::{Ancestor, Instance};
use postern_types::{Process, ProcessKey};
pub use runs::RefusalCount;
pub(crate) use runs::{Runs, claims_to_be_run};
pub(crate) use work::work_of;

use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::threads;

/// The process at the top of a session.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub instance: Instance,
    pub process: Process,
    pub rooted_by: RootedBy,
    /// The nearest `postern run` above it.
    pub run: Option<ProcessKey>,
    /// The process's own claims.
    pub arguments: Vec<String>,
    pub script: Option<String>,
}

/// The process that opened a connection.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub instance: Instance,
    pub process: Process,
    /// Itself and all its ancestors.
    pub lineage: Vec<ProcessKey>,
    pub root: Root,
    /// Its parent exited, and `postern run` took it over.
    pub is_adopted: bool,
}

#[derive(Clone, Copy)]
enum Socket {
    Tcp {
        client: SocketAddr,
        proxy: SocketAddr,
    },
    /// The control socket, whose peer the kernel names.
    Unix(ProcessKey),
}

impl Socket {
    /// The caller, followed by its ancestors.
    fn owner(self) -> io::Result<Vec<Ancestor>> {
        match self {
            Self::Tcp { client, proxy } => postern_os::connection_owner(client, proxy),
            Self::Unix(peer) => {
                let mut chain = lineage_of(peer)?;
                // A ProxyCommand only carries the bytes of the `ssh` that started it.
                if chain
                    .get(1)
                    .and_then(|parent| parent.executable.as_deref())
                    .is_some_and(|path| path.ends_with("ssh"))
                {
                    chain.remove(0);
                }
                Ok(chain)
            }
        }
    }
}

/// This very process and its ancestors, and not those of a later owner of its PID.
pub(crate) fn lineage_of(process: ProcessKey) -> io::Result<Vec<Ancestor>> {
    let chain = postern_os::lineage(process.pid)?;
    if chain.first().is_some_and(|first| first.instance.key == process) {
        Ok(chain)
    } else {
        Err(io::Error::other("it has exited"))
    }
}

/// One client connection.
pub(crate) struct Peer {
    socket: Socket,
    known: tokio::sync::Mutex<Option<Arc<Caller>>>,
}

impl Peer {
    pub fn tcp(client: SocketAddr, proxy: SocketAddr) -> Self {
        Self { socket: Socket::Tcp { client, proxy }, known: None.into() }
    }

    pub fn unix(process: ProcessKey) -> Self {
        Self { socket: Socket::Unix(process), known: None.into() }
    }

    pub fn is_connected(&self) -> bool {
        match self.socket {
            Socket::Tcp { client, proxy } => postern_os::connection_is_open(client, proxy),
            Socket::Unix(process) => postern_os::is_alive(process),
        }
    }

    /// Works out who has connected, while the client is still busy with its handshake.
    pub async fn anticipate(&self, gateway: &Arc<Gateway>) {
        let mut known = self.known.lock().await;
        if known.is_none() {
            // A failure is for the first call to meet again, and to report.
            *known = self.trace(gateway).await.ok();
        }
    }

    /// Who is calling, as of now. The last answer is reused only while caller and root live and have not exec'd.
    pub async fn identify(&self, gateway: &Arc<Gateway>) -> Result<Arc<Caller>, Refusal> {
        // The requests that are ready to be read go first, and then share one look at their process.
        let arrived = Instant::now();
        tokio::task::yield_now().await;
        let mut known = self.known.lock().await;
        if let Some(caller) = known.as_ref().filter(|caller| caller.is_unchanged_after(arrived)) {
            return Ok(caller.clone());
        }
        // Tracing can take long, as when it hashes an executable.
        let caller =
            Some(self.trace(gateway).await?).filter(|caller| caller.is_unchanged_after(Instant::now()));
        *known = caller.clone();
        caller.ok_or_else(|| Refusal::Unidentified("it exited or changed its executable meanwhile".into()))
    }

    async fn trace(&self, gateway: &Arc<Gateway>) -> Result<Arc<Caller>, Refusal> {
        let (gateway, socket) = (gateway.clone(), self.socket);
        let found =
            threads::PROCESSES.run(move || Caller::of(&socket.owner()?, &gateway.runs, &gateway.agents()));
        found.await.flatten().map(Arc::new).map_err(|error| Refusal::Unidentified(error.to_string()))
    }
}

impl Caller {
    fn is_unchanged_after(&self, moment: Instant) -> bool {
        look::are_unchanged(self.instance, self.root.instance, moment)
    }

    /// Looking no higher than the nearest `postern run`, the root is the outermost listed agent; else
    /// the command of that run; else the caller itself.
    fn of(chain: &[Ancestor], runs: &Runs, agents: &Agents) -> io::Result<Self> {
        let lineage: Vec<_> = chain.iter().map(|process| process.instance.key).collect();
        let run = runs.nearest(chain)?;
        let below_run =
            || chain.iter().take_while(|process| Some(process.instance.key) != run.map(|(run, _)| run));
        let caller = below_run().next().ok_or_else(|| io::Error::other("it has exited"))?;
        let command = run.map(|(_, command)| command);

        let (root, rooted_by) = match (below_run().filter(|process| agents.lists(process)).last(), command) {
            (Some(agent), _) => (agent.clone(), RootedBy::AgentsSetting),
            (None, Some(command)) => {
                let above = chain.iter().find(|process| process.instance.key == command).cloned();
                let started = above.or_else(|| lineage_of(command).into_iter().flatten().next());
                (
                    started.ok_or_else(|| io::Error::other("the command of its `postern run` has exited"))?,
                    RootedBy::Run,
                )
            }
            (None, None) => (caller.clone(), RootedBy::Caller),
        };
        let root = Root {
            instance: root.instance,
            process: postern_os::identify(&root)?,
            rooted_by,
            run: run.map(|(run, _)| run),
            script: agents::script(&root).map(str::to_owned),
            arguments: root.arguments,
        };
        let is_adopted = command.is_some_and(|command| !lineage.contains(&command));
        Ok(Self {
            instance: caller.instance,
            process: postern_os::identify(caller)?,
            lineage,
            root,
            is_adopted,
        })
    }
}
