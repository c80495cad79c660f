//! An SSH channel as a call for the gate.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use postern_audit::Target;
use postern_policy::SshKind;
use postern_types::{CallId, Host};
use postern_vault::{Credential, Secrets, SshAccess};
use russh::{Channel, client};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::request::Request;
use super::upstream::{Carrier, Upstream, failed};
use super::{Destination, Wishes};
use crate::authority::Description;
use crate::config::{Dependencies, OpenedSecret, Rules};
use crate::gate::{self, Admitted, Call, Leave, Protocol, Reached};
use crate::gateway::Gateway;
use crate::identify::Peer;
use crate::network::{self, in_time};
use crate::refusal::{Refusal, Refused};
use crate::slots::SLOTS;

/// How many of one client's calls log in at once. sshd drops connections once ten have not logged in yet,
/// and a burst through a forward, which directly is one connection, would get there.
const MAX_LOGINS: usize = 4;

/// One SSH client, as far as all its channels have it in common.
pub(super) struct Client {
    pub gateway: Arc<Gateway>,
    pub peer: Peer,
    pub destination: Destination,
    logins: Arc<Semaphore>,
}

impl Client {
    pub fn new(gateway: Arc<Gateway>, peer: Peer, destination: Destination) -> Self {
        Self { gateway, peer, destination, logins: Semaphore::new(MAX_LOGINS).into() }
    }
}

impl Wishes {
    /// Refuses, rather than take another way or log in as somebody else without a word.
    fn check(&self, credential: &Credential) -> Result<(), Refusal> {
        let (Some(access), label) = (credential.ssh(), &credential.label) else { return Ok(()) };
        if self.jump && access.jump.is_none() {
            return Err(Refusal::Forbidden(format!(
                "ssh was told to reach this host through another (-J, ProxyJump or ProxyCommand), and the credential \
                 {label} has no jump host; a person can add it anew with `--jump LABEL`"
            )));
        }
        if !self.keys.is_empty() && !self.keys.contains(&access.public_key) {
            return Err(Refusal::Forbidden(format!(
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
        leave: Leave<'_>,
    ) -> Result<Reached<Self::Connection>, Refusal>;
}

/// An SSH request at the gate.
struct SshCall<'a, C> {
    client: &'a Arc<Client>,
    request: &'a Result<Request, Refusal>,
    /// The start of its input, for a card.
    input: Option<BoxFuture<'a, String>>,
    connector: C,
}

impl<C: Connector> Protocol for SshCall<'_, C> {
    type Connection = C::Connection;

    fn target(&self, secrets: Option<&Secrets>) -> Option<Target> {
        self.request.as_ref().ok().map(|request| request.target(secrets))
    }

    async fn describe(&mut self, rules: &Rules) -> Result<Description, Refusal> {
        let request = self.request.as_ref().map_err(Refusal::clone)?;
        if request.kind != SshKind::Jump {
            self.client.destination.wishes.check(&*request.credential(rules)?)?;
        }
        request.describe(rules)
    }

    async fn preview(&mut self) -> String {
        match self.input.take() {
            Some(input) => input.await,
            None => Default::default(),
        }
    }

    async fn connect(&mut self, leave: Leave<'_>) -> Result<Reached<C::Connection>, Refusal> {
        let request = self.request.as_ref().map_err(Refusal::clone)?;
        self.connector.connect(self.client, request, leave).await
    }
}

/// A call that has been admitted and has logged in.
pub(super) struct LoggedIn {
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
        leave: Leave<'_>,
    ) -> Result<Reached<Self::Connection>, Refusal> {
        let credential = request.credential(leave.rules)?;
        let mut access = credential
            .ssh()
            .cloned()
            .ok_or_else(|| Refusal::Forbidden("the credential is not for SSH".into()))?;
        if access.host_keys.is_empty() {
            access.host_keys.extend(leave.confirmed_host_key.cloned());
        }
        let label = credential.label.as_str();
        // A jump goes on the turn of the call that it serves.
        let turn = match request.kind {
            SshKind::Jump => None,
            _ => client.logins.clone().acquire_owned().await.ok(),
        };
        let (upstream, address) = match access.jump {
            None => {
                let slot = SLOTS.take(&client.gateway, &client.peer).await?;
                let connecting = async {
                    let (stream, address) = network::dial(leave, &access.host, access.port).await?;
                    let carrier = Carrier::of(&stream, slot)?;
                    Ok((Upstream::handshake(stream, carrier, label, access.clone()).await?, address))
                };
                in_time("connecting to the target", connecting).await?
            }
            Some(jump) => {
                let jump = leave.rules.credential(jump).and_then(|jump| jump.ssh());
                let jump = jump.ok_or_else(|| {
                    Refusal::Forbidden(format!("the jump host of {label} has been removed"))
                })?;
                network::check_beyond(&access.host)?;
                let Hop { channel, carrier, address } = through(client, jump, &access, leave.call_id).await?;
                let shaking = Upstream::handshake(channel.into_stream(), carrier, label, access.clone());
                (in_time("the SSH handshake", shaking).await?, address)
            }
        };
        Ok(Reached {
            address,
            host_key: Some(upstream.host_key.clone()),
            connection: (upstream, access, address, turn),
        })
    }
}

/// Takes a request through the gate, and logs in at its target. `input` yields the start of its input.
pub(super) async fn log_in<'a>(
    client: &'a Arc<Client>,
    request: &'a Result<Request, Refusal>,
    input: Option<BoxFuture<'a, String>>,
) -> Result<LoggedIn, Refused> {
    let mut login = SshCall { client, request, input, connector: Login };
    let Admitted { mut call, connection: (mut upstream, access, address, _turn), secret, .. } =
        gate::admit(&client.gateway, &client.peer, &mut login).await?;
    let key = match secret {
        Some(OpenedSecret::SshKey(key)) => Some(key),
        _ => None,
    };
    call.prepare(upstream.log_in(&access, key)).await?;
    Ok(LoggedIn { call, upstream, address })
}

impl LoggedIn {
    /// Asks the target for a connection to `host`.
    pub async fn forward(&mut self, host: &Host, port: u16) -> Result<Channel<client::Msg>, Refused> {
        let opening =
            self.upstream.handle.channel_open_direct_tcpip(host.to_string(), port.into(), "127.0.0.1", 0);
        let opened = self
            .call
            .unless_interrupted(in_time("the forward", async { opening.await.map_err(failed) }))
            .await;
        opened.map_err(|refusal| self.call.refuse_unsent(refusal))
    }
}

/// A way to a target through a jump host.
struct Hop {
    channel: Channel<client::Msg>,
    carrier: Carrier,
    /// Of the first jump host.
    address: SocketAddr,
}

/// Reaches `target` through a jump host. The login there is a call of its own, judged and recorded.
fn through<'a>(
    client: &'a Arc<Client>,
    jump: &'a SshAccess,
    target: &'a SshAccess,
    part_of: CallId,
) -> BoxFuture<'a, Result<Hop, Refusal>> {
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
        let carrier = Carrier::Jump(done.clone().drop_guard());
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
pub(super) struct Update {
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
        request: Result<Request, Refusal>,
    ) -> Result<Call, Refused> {
        let mut update = SshCall { client, request: &request, input: None, connector: self };
        Ok(gate::admit(&client.gateway, &client.peer, &mut update).await?.call)
    }
}

impl Connector for Update {
    type Connection = ();

    async fn connect(
        &mut self,
        _: &Arc<Client>,
        _: &Request,
        leave: Leave<'_>,
    ) -> Result<Reached<()>, Refusal> {
        // The connection cannot be made again, so it must still be one that the current rules would make.
        if let Some(what) =
            self.dependencies.as_ref().and_then(|first| first.change_in(&leave.rules.revision))
        {
            return Err(Refusal::Outdated(what));
        }
        Ok(Reached { connection: (), address: self.address, host_key: Some(self.host_key.clone()) })
    }
}
