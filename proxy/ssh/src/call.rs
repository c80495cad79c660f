//! An SSH channel as a call for the gate.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use postern_audit::Target;
use postern_gate::Gate;
use postern_gate::attribution::{Peer, SLOTS};
use postern_gate::authority::CallRequest;
use postern_gate::dial::{self, DialPermit, with_connect_timeout};
use postern_gate::pipeline::{self, Admitted, Call, Connected, Protocol};
use postern_gate::refusal::{RefusalReason, RefusedCall};
use postern_gate::snapshot::{ConfigSnapshot, Dependencies, OpenedSecret};
use postern_policy::SshKind;
use postern_types::{CallId, Host};
use postern_vault::{Credential, Secrets, SshAccess};
use russh::{Channel, client};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::request::Request;
use crate::upstream::{TransportGuard, Upstream, failed};
use crate::{ClientOptions, Destination};

/// How many of one client's calls log in at once. sshd drops connections once ten have not logged in yet,
/// and a burst through a forward, which directly is one connection, would get there.
const MAX_LOGINS: usize = 4;

/// One SSH client, as far as all its channels have it in common.
pub(crate) struct Client {
    pub gate: Arc<Gate>,
    pub peer: Peer,
    pub destination: Destination,
    logins: Arc<Semaphore>,
}

impl Client {
    pub fn new(gate: Arc<Gate>, peer: Peer, destination: Destination) -> Self {
        Self { gate, peer, destination, logins: Semaphore::new(MAX_LOGINS).into() }
    }
}

impl ClientOptions {
    /// Refuses, rather than take another way or log in as somebody else without a word.
    fn check(&self, credential: &Credential) -> Result<(), RefusalReason> {
        let (Some(access), label) = (credential.ssh(), &credential.label) else { return Ok(()) };
        if self.jump && access.jump.is_none() {
            return Err(RefusalReason::Forbidden(format!(
                "ssh was told to reach this host through another (-J, ProxyJump or ProxyCommand), and the credential \
                 {label} has no jump host; a person can add it anew with `--jump LABEL`"
            )));
        }
        if !self.keys.is_empty() && !self.keys.contains(&access.public_key) {
            return Err(RefusalReason::Forbidden(format!(
                "ssh was told to log in with a certain key (-i, or IdentityFile with IdentitiesOnly), and the credential \
                 {label} holds another; without that option, the credential's key is used"
            )));
        }
        Ok(())
    }
}

/// How an SSH call gets its connection to the target.
trait Connector {
    type Connection;

    async fn connect(
        &mut self,
        client: &Arc<Client>,
        request: &Request,
        permit: DialPermit<'_>,
    ) -> Result<Connected<Self::Connection>, RefusalReason>;
}

/// An SSH request at the gate.
struct SshCall<'a, C> {
    client: &'a Arc<Client>,
    request: &'a Result<Request, RefusalReason>,
    /// The start of its input, for a card.
    input: Option<BoxFuture<'a, String>>,
    connector: C,
}

impl<C: Connector> Protocol for SshCall<'_, C> {
    type Connection = C::Connection;

    fn target(&self, secrets: Option<&Secrets>) -> Option<Target> {
        self.request.as_ref().ok().map(|request| request.target(secrets))
    }

    async fn describe(&mut self, snapshot: &ConfigSnapshot) -> Result<CallRequest, RefusalReason> {
        let request = self.request.as_ref().map_err(RefusalReason::clone)?;
        if request.kind != SshKind::Jump {
            self.client.destination.options.check(&*request.credential(snapshot)?)?;
        }
        request.describe(snapshot)
    }

    async fn preview(&mut self) -> String {
        match self.input.take() {
            Some(input) => input.await,
            None => Default::default(),
        }
    }

    async fn connect(&mut self, permit: DialPermit<'_>) -> Result<Connected<C::Connection>, RefusalReason> {
        let request = self.request.as_ref().map_err(RefusalReason::clone)?;
        self.connector.connect(self.client, request, permit).await
    }
}

/// A call that has been admitted and has logged in.
pub(crate) struct LoggedIn {
    pub call: Call,
    pub upstream: Upstream,
    pub address: SocketAddr,
}

/// Makes a connection for one call alone.
struct Login;

impl Connector for Login {
    type Connection = (Upstream, SshAccess, SocketAddr, Option<OwnedSemaphorePermit>);

    async fn connect(
        &mut self,
        client: &Arc<Client>,
        request: &Request,
        permit: DialPermit<'_>,
    ) -> Result<Connected<Self::Connection>, RefusalReason> {
        let credential = request.credential(permit.snapshot)?;
        let mut access = credential
            .ssh()
            .cloned()
            .ok_or_else(|| RefusalReason::Forbidden("the credential is not for SSH".into()))?;
        if access.host_keys.is_empty() {
            access.host_keys.extend(permit.confirmed_host_key.cloned());
        }
        let label = credential.label.as_str();
        // A jump goes on the turn of the call that it serves.
        let turn = match request.kind {
            SshKind::Jump => None,
            _ => client.logins.clone().acquire_owned().await.ok(),
        };
        let (upstream, address) = match access.jump {
            None => {
                let slot = SLOTS.take(client.gate.attribution(), &client.peer).await?;
                let connecting = async {
                    let (stream, address) = dial::dial(permit, &access.host, access.port).await?;
                    let carrier = TransportGuard::of(&stream, slot)?;
                    Ok((Upstream::handshake(stream, carrier, label, access.clone()).await?, address))
                };
                with_connect_timeout("connecting to the target", connecting).await?
            }
            Some(jump) => {
                let jump = permit.snapshot.credential(jump).and_then(|jump| jump.ssh());
                let jump = jump.ok_or_else(|| {
                    RefusalReason::Forbidden(format!("the jump host of {label} has been removed"))
                })?;
                dial::check_forward_target(&access.host)?;
                let Hop { channel, carrier, address } =
                    through(client, jump, &access, permit.call_id).await?;
                let shaking = Upstream::handshake(channel.into_stream(), carrier, label, access.clone());
                (with_connect_timeout("the SSH handshake", shaking).await?, address)
            }
        };
        Ok(Connected {
            address,
            host_key: Some(upstream.host_key.clone()),
            connection: (upstream, access, address, turn),
        })
    }
}

/// Takes a request through the gate, and logs in at its target. `input` yields the start of its input.
pub(crate) async fn log_in<'a>(
    client: &'a Arc<Client>,
    request: &'a Result<Request, RefusalReason>,
    input: Option<BoxFuture<'a, String>>,
) -> Result<LoggedIn, RefusedCall> {
    let mut login = SshCall { client, request, input, connector: Login };
    let Admitted { mut call, connection: (mut upstream, access, address, _turn), secret, .. } =
        pipeline::admit(&client.gate, &client.peer, &mut login).await?;
    let key = match secret {
        Some(OpenedSecret::SshKey(key)) => Some(key),
        _ => None,
    };
    call.prepare(upstream.log_in(&access, key)).await?;
    Ok(LoggedIn { call, upstream, address })
}

impl LoggedIn {
    /// Asks the target for a connection to `host`.
    pub async fn forward(&mut self, host: &Host, port: u16) -> Result<Channel<client::Msg>, RefusedCall> {
        let opening =
            self.upstream.handle.channel_open_direct_tcpip(host.to_string(), port.into(), "127.0.0.1", 0);
        let opened = self
            .call
            .unless_interrupted(with_connect_timeout("the forward", async { opening.await.map_err(failed) }))
            .await;
        opened.map_err(|refusal| self.call.refuse_unsent(refusal))
    }
}

/// A way to a target through a jump host.
struct Hop {
    channel: Channel<client::Msg>,
    carrier: TransportGuard,
    /// Of the first jump host.
    address: SocketAddr,
}

/// Reaches `target` through a jump host. The login there is a call of its own, judged and recorded.
fn through<'a>(
    client: &'a Arc<Client>,
    jump: &'a SshAccess,
    target: &'a SshAccess,
    part_of: CallId,
) -> BoxFuture<'a, Result<Hop, RefusalReason>> {
    Box::pin(async move {
        let request = Ok(Request {
            user: jump.user.clone(),
            host: jump.host.clone(),
            port: jump.port,
            alias: jump.host.to_string(),
            kind: SshKind::Jump,
            command: format!("{}:{}", target.host.in_url(), target.port),
            git: Vec::new(),
            part_of: Some(part_of),
        });
        let mut leg = log_in(client, &request, None).await.map_err(|refused| refused.refusal)?;
        let channel = leg.forward(&target.host, target.port).await.map_err(|refused| refused.refusal)?;
        let (LoggedIn { mut call, upstream, address }, done) = (leg, CancellationToken::new());
        let carrier = TransportGuard::Jump(done.clone().drop_guard());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = done.cancelled() => {
                    call.complete();
                    upstream.close().await;
                }
                refusal = call.interrupted() => drop(call.refuse(refusal)),
            }
        });
        Ok(Hop { channel, carrier, address })
    })
}

/// The connection for the second call of a git push, which is that of the first. The second call holds the refs
/// that the client sends once the target has listed its own.
pub(crate) struct Update {
    address: SocketAddr,
    host_key: String,
    /// What the first call connected and logged in with.
    dependencies: Option<Dependencies>,
}

impl Update {
    pub fn after(first: &LoggedIn) -> Self {
        Self {
            address: first.address,
            host_key: first.upstream.host_key.clone(),
            dependencies: first.call.dependencies(),
        }
    }

    pub async fn admit(
        self,
        client: &Arc<Client>,
        request: Result<Request, RefusalReason>,
    ) -> Result<Call, RefusedCall> {
        let mut update = SshCall { client, request: &request, input: None, connector: self };
        Ok(pipeline::admit(&client.gate, &client.peer, &mut update).await?.call)
    }
}

impl Connector for Update {
    type Connection = ();

    async fn connect(
        &mut self,
        _: &Arc<Client>,
        _: &Request,
        permit: DialPermit<'_>,
    ) -> Result<Connected<()>, RefusalReason> {
        // The connection cannot be made again, so it must still be one that the current rules would make.
        if let Some(what) =
            self.dependencies.as_ref().and_then(|first| first.change_in(&permit.snapshot.revision))
        {
            return Err(RefusalReason::Outdated(what));
        }
        Ok(Connected { connection: (), address: self.address, host_key: Some(self.host_key.clone()) })
    }
}
