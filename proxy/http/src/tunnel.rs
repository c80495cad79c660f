//! Connections as calls: those to listed hosts are relayed unread, and unreadable ones to others are refused.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::Response;
use hyper::upgrade::OnUpgrade;
use postern_audit::Target;
use postern_gate::Gate;
use postern_gate::authority::CallRequest;
use postern_gate::dial::{self, DialPermit};
use postern_gate::pipeline::relay::{self, Side, Until};
use postern_gate::pipeline::{self, Admitted, Call, Connected, Protocol};
use postern_gate::refusal::RefusalReason;
use postern_gate::snapshot::ConfigSnapshot;
use postern_policy::Action;
use postern_types::Host;
use postern_vault::Secrets;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;

use crate::adapter::Client;
use crate::body::Download;
use crate::refusal::RefusalFormat;
use crate::upgrade::Upgrade;

/// The kinds of record that TLS has.
const TLS_RECORDS: std::ops::RangeInclusive<u8> = 0x14..=0x18;
const MAX_HELLO_BYTES: usize = 128 << 10;

/// False while the vault is locked, when the settings cannot be read.
pub(crate) fn is_listed(gate: &Gate, host: &Host) -> bool {
    let is_listed =
        gate.with_authority(|authority| authority.snapshot().settings.network.tunnel_hosts.contains(host));
    is_listed.unwrap_or(false)
}

pub(crate) fn misnamed(host: &Host, named: &Host) -> RefusalReason {
    RefusalReason::Ambiguous(format!("the tunnel is to {host}, but its TLS handshake names {named}"))
}

struct Tunnel {
    host: Host,
    port: u16,
}

impl Tunnel {
    fn as_target(&self) -> Target {
        Target::Tunnel { host: self.host.clone(), port: self.port }
    }
}

impl Protocol for Tunnel {
    type Connection = TcpStream;

    fn target(&self, _: Option<&Secrets>) -> Option<Target> {
        Some(self.as_target())
    }

    async fn describe(&mut self, _: &ConfigSnapshot) -> Result<CallRequest, RefusalReason> {
        Ok(CallRequest {
            target: self.as_target(),
            display: self.as_target().to_string(),
            host: self.host.clone(),
            port: self.port,
            credential: None,
            interpretations: vec![Action::Tunnel],
            fingerprint: None,
            part_of: None,
        })
    }

    async fn preview(&mut self) -> String {
        String::new()
    }

    async fn connect(&mut self, permit: DialPermit<'_>) -> Result<Connected<TcpStream>, RefusalReason> {
        let Self { host, port } = self;
        // The settings may have changed while a person was being asked.
        if !permit.snapshot.settings.network.tunnel_hosts.contains(host) {
            return Err(RefusalReason::Forbidden(format!("{host} is no longer under `tunnel_hosts`")));
        }
        let (connection, address) =
            dial::with_connect_timeout("connecting to the server", dial::dial(permit, host, *port)).await?;
        Ok(Connected { connection, address, host_key: None })
    }
}

/// Answers a CONNECT to a listed host, once the gate has decided on it.
pub(crate) async fn open(
    client: Arc<Client>,
    host: Host,
    port: u16,
    upgrade: OnUpgrade,
) -> Response<Download> {
    let mut tunnel = Tunnel { host, port };
    match pipeline::admit(client.gate(), &client.peer, &mut tunnel).await {
        Ok(Admitted { call, connection, .. }) => {
            tokio::spawn(relay_tunnel(call, tunnel.host, Upgrade::new(upgrade, client), connection));
            Response::new(Download::empty())
        }
        Err(refused) => RefusalFormat::Connect.render(&refused),
    }
}

async fn relay_tunnel(call: Call, host: Host, mut client: Upgrade, server: TcpStream) {
    let sides = async {
        let (mut from_client, to_client) = client.connection().await?;
        let (from_server, to_server) = server.into_split();
        // The server's bytes flow while this waits, since in some protocols the server speaks first.
        let checked = stream::once(async move {
            let opening = io::Cursor::new(checked_opening(&mut from_client, &host).await?);
            Ok::<_, RefusalReason>(relay::unchecked(opening.chain(from_client)))
        });
        Ok((
            Side::new(checked.try_flatten().boxed(), to_client),
            Side::new(relay::unchecked(from_server), to_server),
        ))
    };
    relay::run(call, Until::BothClose, sides).await;
}

/// The client's first bytes. If they are TLS, they hold its whole hello, which names no other host: a server
/// that is shared would take the connection there.
async fn checked_opening(
    client: &mut (impl AsyncRead + Unpin),
    host: &Host,
) -> Result<Vec<u8>, RefusalReason> {
    let unreadable = || RefusalReason::Ambiguous("the TLS handshake in the tunnel cannot be read".into());
    let (mut opening, mut acceptor, mut fed) = (Vec::with_capacity(4096), Acceptor::default(), 0);
    loop {
        if fed == opening.len() {
            let length = client.read_buf(&mut opening).await.unwrap_or(0);
            if opening.first().is_none_or(|first| !TLS_RECORDS.contains(first)) {
                return Ok(opening);
            }
            if length == 0 || fed > MAX_HELLO_BYTES {
                return Err(unreadable());
            }
        }
        fed += acceptor
            .read_tls(&mut opening.split_at(fed).1)
            .ok()
            .filter(|fed| *fed > 0)
            .ok_or_else(unreadable)?;
        if let Some(accepted) = acceptor.accept().map_err(|_| unreadable())? {
            return match accepted.client_hello().server_name().map(str::parse) {
                Some(Err(_)) => Err(unreadable()),
                Some(Ok(named)) if named != *host => Err(misnamed(host, &named)),
                _ => Ok(opening),
            };
        }
    }
}
