//! What a client says before it is logged in.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::BytesMut;
use postern_certs::CurrentAuthority;
use postern_gate::refusal::RefusalReason;
use postern_types::Host;
use postern_vault::PostgresAccount;
use tokio_rustls::LazyConfigAcceptor;

use crate::limits::SMALL_MESSAGE;
use crate::sql::is_role_setting;
use crate::wire::frontend::{self, Opening};
use crate::wire::{Fields, Inbox, Io, Party, backend, write_message};

/// The connection to a client.
pub(crate) struct Client {
    pub stream: Box<dyn Io>,
    pub inbox: Inbox,
}

/// What a client has connected for.
pub(crate) enum Purpose {
    Login(Startup),
    Cancel(Vec<u8>),
}

pub(crate) struct Startup {
    pub role: String,
    pub database: String,
    /// The settings that the client asks for, such as `application_name`.
    pub settings: Vec<(String, String)>,
    pub route: Choice,
}

/// How a client chooses its server.
pub(crate) enum Choice {
    /// It dialled this host and port from a sandbox.
    Dialled(Host, u16),
    /// It dialled the gateway, and gave this as its password.
    Placeholder(String),
}

impl Client {
    pub fn new(stream: Box<dyn Io>) -> Self {
        Self { stream, inbox: Inbox::new(Party::Client) }
    }

    pub async fn send(&mut self, mut bytes: BytesMut) -> Result<(), RefusalReason> {
        Party::Client.send(&mut self.stream, &mut bytes).await
    }

    /// Reads up to the point at which the gate must decide. Nothing is looked up or dialled for that.
    pub async fn greet(
        &mut self,
        ca: &CurrentAuthority,
        dialled: Option<(Host, u16)>,
    ) -> Result<Purpose, RefusalReason> {
        let mut has_asked_for_tls = false;
        loop {
            match Opening::parse(&self.inbox.read_packet(&mut self.stream, &SMALL_MESSAGE).await?)? {
                Opening::TlsRequest if !has_asked_for_tls => {
                    has_asked_for_tls = true;
                    self.offer_tls(ca, dialled.as_ref().map(|(host, _)| host)).await?;
                }
                Opening::TlsRequest | Opening::GssRequest => self.send("N".into()).await?,
                Opening::Cancel(key) => return Ok(Purpose::Cancel(key)),
                Opening::Startup { version, mut parameters } => {
                    self.negotiate(version, &mut parameters).await?;
                    let route = match dialled {
                        Some((host, port)) => Choice::Dialled(host, port),
                        None => Choice::Placeholder(self.ask_for_password().await?),
                    };
                    return Startup::new(parameters, route).map(Purpose::Login);
                }
            }
        }
    }

    /// Starts TLS with a certificate from the local CA, or declines while the vault is locked.
    async fn offer_tls(
        &mut self,
        ca: &CurrentAuthority,
        dialled: Option<&Host>,
    ) -> Result<(), RefusalReason> {
        if !self.inbox.is_empty() {
            return Err(Party::Client.malformed("more was sent right after the request for TLS"));
        }
        let host = dialled.cloned().unwrap_or_else(|| IpAddr::from(Ipv4Addr::LOCALHOST).into());
        let Some(ca) = ca.get() else { return self.send("N".into()).await };
        self.send("S".into()).await?;
        let plain = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        let handshake = async {
            let hello = LazyConfigAcceptor::new(Default::default(), plain).await?;
            let groups = hello.client_hello().named_groups().unwrap_or_default();
            let config = ca.server_config(&host, groups, SystemTime::now()).map_err(io::Error::other)?;
            let mut config = Arc::unwrap_or_clone(config);
            config.alpn_protocols = vec![b"postgresql".to_vec()];
            hello.into_stream(config.into()).await
        };
        let secured = handshake.await.map_err(|error| {
            tracing::debug!(%host, "a PostgreSQL client's TLS handshake failed: {error}");
            RefusalReason::ClientGone
        })?;
        self.stream = Box::new(secured);
        Ok(())
    }

    /// Tells a client that asks for more than version 3.0 that it gets only that.
    async fn negotiate(
        &mut self,
        version: i32,
        parameters: &mut Vec<(String, String)>,
    ) -> Result<(), RefusalReason> {
        let extensions: Vec<_> = parameters.extract_if(.., |(name, _)| name.starts_with("_pq_.")).collect();
        let mut answer = BytesMut::new();
        if version != frontend::VERSION_3 || !extensions.is_empty() {
            let names: String = extensions.iter().map(|(name, _)| format!("{name}\0")).collect();
            let count = (extensions.len() as u32).to_be_bytes();
            let parts = [&frontend::VERSION_3.to_be_bytes(), &count, names.as_bytes()];
            write_message(&mut answer, backend::NEGOTIATE_VERSION, &parts);
        }
        self.send(answer).await
    }

    async fn ask_for_password(&mut self) -> Result<String, RefusalReason> {
        let mut question = BytesMut::new();
        write_message(&mut question, backend::AUTHENTICATION, &[&backend::WANTS_PASSWORD.to_be_bytes()]);
        self.send(question).await?;
        let answer = self.inbox.read_message(&mut self.stream, &SMALL_MESSAGE).await?;
        let password = Fields(answer.body()).text().filter(|_| answer.tag == frontend::PASSWORD);
        password
            .map(str::to_owned)
            .ok_or_else(|| Party::Client.malformed("it sent no password when asked for one"))
    }
}

impl Startup {
    fn new(mut settings: Vec<(String, String)>, route: Choice) -> Result<Self, RefusalReason> {
        // Every copy is taken out, so that the server sees only the one that policy does.
        let mut take = |wanted| {
            let last = settings.extract_if(.., |(name, _)| name == wanted).last();
            last.map(|(_, value)| value).filter(|value| !value.is_empty())
        };
        let role = take("user").unwrap_or_default();
        let database = take("database").unwrap_or_else(|| role.clone());
        if take("replication").is_some_and(|value| !["false", "off", "no", "0"].contains(&value.as_str())) {
            return Err(RefusalReason::Forbidden("Postern does not relay replication connections".into()));
        }
        for name in [&role, &database] {
            PostgresAccount::check_name(name).map_err(RefusalReason::ambiguous)?;
        }
        if settings.iter().any(|(name, value)| is_role_setting(name) || name == "options" && sets_role(value))
        {
            return Err(RefusalReason::Forbidden(
                "the role cannot be changed while connecting; use SET ROLE, which policy can judge".into(),
            ));
        }
        Ok(Self { role, database, settings, route })
    }
}

/// Whether command-line `options` for the server may choose a role, as `-c role=admin` does.
fn sets_role(options: &str) -> bool {
    let options = options.replace('\\', "").replace('-', "_").to_ascii_lowercase();
    options.contains("role=") || options.contains("session_authorization=")
}
