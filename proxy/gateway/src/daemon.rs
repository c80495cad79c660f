//! A gateway's life: starting, the chores that time brings, and stopping.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use postern_audit::{Event, LockCause};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use crate::config::Home;
use crate::config::managed::Stamp;
use crate::control::{ANSWER_TIMEOUT, Client, Operation, PATIENCE, RETRY_INTERVAL, Socket, Status};
use crate::gateway::Gateway;
use crate::threads::Calls;
use crate::{Failure, LastBoot, home_watch, http, ssh, telemetry};

/// How often the chores are done while the vault is unlocked. A locked gateway has none.
const TICK: Duration = Duration::from_millis(500);
const BETWEEN_NOTIFICATIONS: Duration = Duration::from_secs(5);

/// A gateway that is listening, and locked.
pub struct Daemon {
    gateway: Arc<Gateway>,
    pub address: SocketAddr,
    proxy: TcpListener,
    control: Socket,
    calls: Calls,
    /// Interrupt, terminate and hang-up.
    signals: [Signal; 3],
}

fn listen(address: SocketAddr, runtime: &Handle) -> io::Result<TcpListener> {
    let _within = runtime.enter();
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

async fn claim(home: &Home) -> Result<Arc<Gateway>, Failure> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(gateway) = Gateway::open(home)? {
            return Ok(gateway);
        }
        if let Some(mut client) = Client::connect(home).await? {
            match client.call(Operation::Status, None).await {
                Ok(Status { pid, proxy, .. }) => {
                    return Err(Failure::unable(format!(
                        "a gateway is already running on {proxy} (pid {pid}); use it, or end it with `postern stop`"
                    )));
                }
                Err(failure) if began.elapsed() > ANSWER_TIMEOUT => return Err(failure),
                Err(failure) => tracing::debug!("waiting for a gateway that may be stopping: {failure}"),
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Err(Failure::unable(format!("another postern process has {} open; end it first", home.state.display())))
}

impl Daemon {
    pub async fn start(home: &Home, address: Option<SocketAddr>) -> Result<Self, Failure> {
        let gateway = claim(home).await?;
        let address = address.unwrap_or(gateway.public().listen);
        if !address.ip().is_loopback() {
            return Err(Failure::unable(format!(
                "{address} is not a loopback address, and only a local caller can be identified; use 127.0.0.1"
            )));
        }
        let calls = Calls::start().map_err(Failure::unable)?;
        let proxy = listen(address, &calls.handle).map_err(|error| {
            Failure::unable(format!("cannot listen on {address}: {error}. Choose another port with --listen, or with `listen` in config.toml"))
        })?;
        let address = proxy.local_addr().map_err(Failure::unable)?;
        let _ = gateway.proxy.set(address);
        let _ = gateway.ssh.set((ssh::server_config(home)?, calls.handle.clone()));
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
                .map(|kind| signal(kind).map_err(Failure::unable));
        let signals = [interrupt?, terminate?, hangup?];

        // Beyond a limit on file size a write should fail, as on a full disk, and not kill the gateway.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ));

        let last = LastBoot::read(home);
        if last.is_some() {
            gateway.note_restart();
        }
        LastBoot::write(&gateway, false)?;
        gateway.log.end_file()?;
        gateway.log.append(Event::GatewayStarted {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            proxy: address,
            previous_boot_id: last.as_ref().map(LastBoot::boot_id),
            previous_stopped_cleanly: last.as_ref().map(LastBoot::stopped_cleanly),
        });
        gateway.log.flush()?;
        Ok(Self { control: Socket::bind(home)?, gateway, address, proxy, calls, signals })
    }

    /// Serves until it is interrupted or terminated, or until its home is no longer its own.
    pub async fn run(self) -> Result<(), Failure> {
        let Self {
            gateway, proxy, control, calls, signals: [mut interrupt, mut terminate, mut hangup], ..
        } = self;
        let hangups = async {
            // The terminal, or the login session, that the gateway was started from has gone.
            while hangup.recv().await.is_some() {
                gateway.end_epoch(LockCause::Logout);
            }
        };
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn_on(http::serve(gateway.clone(), proxy), &calls.handle);
        let mut control =
            AbortOnDropHandle::new(tokio::spawn(home_watch::serve_while_at_home(gateway.clone(), control)));
        tasks.spawn(chores(gateway.clone()));
        tasks.spawn(notifications(gateway.clone()));
        tasks.spawn(telemetry::export(gateway.clone()));
        // None of the tasks ends. If one does, a gateway without it must not go on.
        let failed = tokio::select! {
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            () = hangups => None,
            ended = tasks.join_next() => ended.and_then(Result::err).map(Failure::unable),
            lost = &mut control => Some(lost.unwrap_or_else(Failure::unable)),
        };
        drop(control);
        tasks.shutdown().await;
        let stopping = gateway.blocking(|gateway| {
            gateway.is_stopping.store(true, Ordering::Relaxed);
            gateway.lock(LockCause::GatewayStopped);
            gateway.record_stop();
            gateway.log.flush()?;
            LastBoot::write(gateway, true)
        });
        let stopped = stopping.await;
        failed.map_or(stopped, Err)
    }
}

/// A value that is looked at on each tick.
#[derive(Default)]
struct Settling<T> {
    last: T,
    settled: Option<T>,
}

impl<T: Clone + PartialEq> Settling<T> {
    /// True once for each value that stays the same for two ticks.
    fn has_settled_at(&mut self, now: T) -> bool {
        let is_news = now == self.last && self.settled.as_ref() != Some(&now);
        if is_news {
            self.settled = Some(now.clone());
        }
        self.last = now;
        is_news
    }
}

async fn chores(gateway: Arc<Gateway>) -> Infallible {
    let mut epoch = gateway.epoch.subscribe();
    let mut was_logged_in = false;
    let (mut managed, mut written) = (Settling::default(), Settling::default());
    loop {
        let unlocked =
            gateway.with_authority(|authority| (authority.rules().clone(), authority.roots())).ok();
        let (is_unlocked, is_logged_in) = (unlocked.is_some(), postern_os::is_logged_in());
        if let Some((rules, roots)) = unlocked {
            rules.pool.tidy();
            roots.into_iter().for_each(|(id, root)| gateway.check_root(id, root));
            // Only once the folder has stood still for a tick, so that half a deployment is never in force.
            if managed.has_settled_at(Stamp::now()) {
                gateway.in_background(Gateway::reload_managed).await;
            }
            // If it cannot be told whether the screen is locked, it may be.
            if rules.settings.lock.with_screen && postern_os::screen_is_locked() != Ok(false) {
                gateway.end_epoch(LockCause::ScreenLocked);
            }
            if was_logged_in && !is_logged_in {
                gateway.end_epoch(LockCause::Logout);
            }
        }
        was_logged_in = is_unlocked && is_logged_in;
        managed.settled.take_if(|_| !is_unlocked);
        gateway.in_background(Gateway::tend_vault).await;
        // Once, when things have gone quiet.
        let last_seq = gateway.log.health().borrow().last_seq;
        if written.has_settled_at(last_seq) {
            gateway.in_background(|_| postern_os::return_free_memory()).await;
        }
        tokio::select! {
            _ = epoch.changed() => {}
            () = tokio::time::sleep(TICK), if is_unlocked => {}
        }
    }
}

async fn notifications(gateway: Arc<Gateway>) -> Infallible {
    loop {
        gateway.prompted.notified().await;
        let notifying =
            postern_os::notify("An agent is waiting for approval", "Answer it in `postern approvals`.");
        // A machine without a desktop has nowhere to show it.
        let _ = tokio::join!(
            tokio::time::timeout(BETWEEN_NOTIFICATIONS, notifying),
            tokio::time::sleep(BETWEEN_NOTIFICATIONS)
        );
    }
}
