//! From a connection to the process behind it, and to the root of that process's session.

mod agents;
mod liveness;
mod runs;
mod slots;
mod workspace;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use agents::Agents;
use parking_lot::Mutex;
use postern_audit::RootedBy;
use postern_os::{Ancestor, Instance};
use postern_types::{Process, ProcessKey};
use runs::claims_to_be_run;
pub use runs::{RefusalCount, Runs};
pub use slots::{SLOTS, Slot};
pub(crate) use workspace::find_workspace;

use crate::limits::threads;
use crate::refusal::RefusalReason;

/// What the gateway knows about which processes are agents.
pub struct Attribution {
    runs: Runs,
    agents: Mutex<Arc<Agents>>,
}

impl Attribution {
    /// `agents` holds the patterns of the `agents` setting.
    pub fn new(agents: &[String]) -> Self {
        Self { runs: Runs::default(), agents: Mutex::new(Agents::new(agents).into()) }
    }

    pub fn set_agents(&self, agents: &[String]) {
        *self.agents.lock() = Agents::new(agents).into();
    }

    fn agents(&self) -> Arc<Agents> {
        self.agents.lock().clone()
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Returns the `postern run` above `process`, or else the listed agent that it is or descends from.
    pub fn agent_above(&self, process: ProcessKey) -> io::Result<Option<ProcessKey>> {
        let chain = lineage_of(process)?;
        let agents = self.agents();
        let is_run =
            |process: &&Ancestor| self.runs.contains(process.instance.key) || claims_to_be_run(process);
        let found =
            chain.iter().skip(1).find(is_run).or_else(|| chain.iter().find(|process| agents.lists(process)));
        Ok(found.map(|agent| agent.instance.key))
    }
}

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

/// The refusal for a caller that could not be found or examined.
pub(crate) fn unidentified(error: io::Error) -> RefusalReason {
    if postern_os::is_resource_shortage(&error) {
        inspection_failed(error)
    } else {
        RefusalReason::Unidentified(error.to_string())
    }
}

/// The refusal for a known caller that could not be looked at again. Its session is left as it is.
pub(crate) fn inspection_failed(error: io::Error) -> RefusalReason {
    tracing::debug!("a call is refused because its process could not be checked: {error}");
    RefusalReason::InspectionFailed(error.to_string())
}

/// What a look at a connection's owner has found.
enum Resolution {
    Caller(Arc<Caller>),
    /// The caller is below this `postern run`, which has not named its command yet.
    BelowSilentRun(ProcessKey),
}

/// One client connection.
pub struct Peer {
    socket: Socket,
    known: tokio::sync::Mutex<Option<Arc<Caller>>>,
    waits_for_run: AtomicBool,
}

impl Peer {
    pub fn tcp(client: SocketAddr, proxy: SocketAddr) -> Self {
        Self::new(Socket::Tcp { client, proxy })
    }

    pub fn unix(process: ProcessKey) -> Self {
        Self::new(Socket::Unix(process))
    }

    fn new(socket: Socket) -> Self {
        Self { socket, known: None.into(), waits_for_run: true.into() }
    }

    /// For a connection that holds something scarce while it is identified. If a `postern run` above the caller
    /// has not named its command yet, the caller is then refused at once.
    pub fn never_wait_for_run(&self) {
        self.waits_for_run.store(false, Ordering::Relaxed);
    }

    pub fn is_connected(&self) -> io::Result<bool> {
        match self.socket {
            Socket::Tcp { client, proxy } => postern_os::connection_is_open(client, proxy),
            Socket::Unix(process) => Ok(postern_os::is_alive(process)),
        }
    }

    /// Works out who has connected, while the client is still busy with its handshake.
    pub async fn prefetch_caller(&self, attribution: &Arc<Attribution>) {
        let mut known = self.known.lock().await;
        if known.is_none() {
            // A failure is for the first call to meet again, and to report.
            *known = self.resolve_caller(attribution).await.ok();
        }
    }

    /// Who is calling, as of now. The last answer is reused only while caller and root live and have not exec'd.
    pub(crate) async fn identify(
        &self,
        attribution: &Arc<Attribution>,
    ) -> Result<Arc<Caller>, RefusalReason> {
        // The requests that are ready to be read go first, and then share one look at their process.
        let arrived = Instant::now();
        tokio::task::yield_now().await;
        let mut known = self.known.lock().await;
        if let Some(caller) = known.as_ref()
            && caller.is_unchanged_after(arrived)?
        {
            return Ok(caller.clone());
        }
        *known = None;
        let caller = self.resolve_caller(attribution).await?;
        // Tracing can take long, as when it hashes an executable.
        if !caller.is_unchanged_after(Instant::now())? {
            return Err(RefusalReason::Unidentified("it exited or changed its executable meanwhile".into()));
        }
        Ok(known.insert(caller).clone())
    }

    async fn resolve_caller(&self, attribution: &Arc<Attribution>) -> Result<Arc<Caller>, RefusalReason> {
        let mut resolution = self.resolve_caller_once(attribution).await?;
        if let Resolution::BelowSilentRun(run) = resolution
            && self.waits_for_run.load(Ordering::Relaxed)
        {
            attribution.runs.wait_for_command(run).await;
            resolution = self.resolve_caller_once(attribution).await?;
        }
        match resolution {
            Resolution::Caller(caller) => Ok(caller),
            Resolution::BelowSilentRun(_) => Err(RefusalReason::Unidentified(
                "the `postern run` above it has not named its command to this gateway".into(),
            )),
        }
    }

    async fn resolve_caller_once(&self, attribution: &Arc<Attribution>) -> Result<Resolution, RefusalReason> {
        let (attribution, socket) = (attribution.clone(), self.socket);
        let resolving = threads::PROCESSES.run(move || {
            let chain = socket.owner()?;
            let run = match attribution.runs.nearest(&chain) {
                Some(run) => match attribution.runs.command_of(run) {
                    Some(command) => Some((run, command)),
                    None => return Ok(Resolution::BelowSilentRun(run)),
                },
                None => None,
            };
            Ok(Resolution::Caller(Caller::of(&chain, run, &attribution.agents())?.into()))
        });
        resolving.await.flatten().map_err(unidentified)
    }
}

impl Caller {
    fn is_unchanged_after(&self, moment: Instant) -> Result<bool, RefusalReason> {
        liveness::are_unchanged(self.instance, self.root.instance, moment).map_err(inspection_failed)
    }

    /// Looking no higher than the nearest `postern run`, the root is the outermost listed agent; else
    /// the command of that run; else the caller itself. `run` is that run, with its command.
    fn of(chain: &[Ancestor], run: Option<(ProcessKey, ProcessKey)>, agents: &Agents) -> io::Result<Self> {
        let lineage: Vec<_> = chain.iter().map(|process| process.instance.key).collect();
        let below_run =
            || chain.iter().take_while(|process| Some(process.instance.key) != run.map(|(run, _)| run));
        let caller = below_run().next().ok_or_else(|| io::Error::other("it has exited"))?;
        let command = run.map(|(_, command)| command);

        let (root, rooted_by) = match (below_run().filter(|process| agents.lists(process)).last(), command) {
            (Some(agent), _) => (agent.clone(), RootedBy::AgentsSetting),
            (None, Some(command)) => {
                let above = chain.iter().find(|process| process.instance.key == command).cloned();
                let started = match above {
                    Some(process) => Some(process),
                    None => match lineage_of(command) {
                        Err(error) if postern_os::is_resource_shortage(&error) => return Err(error),
                        chain => chain.unwrap_or_default().into_iter().next(),
                    },
                };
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
