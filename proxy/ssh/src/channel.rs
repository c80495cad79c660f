//! One channel from the agent: what it asks for, and what it is told.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use postern_gate::dial::{self, with_connect_timeout};
use postern_gate::refusal::{Delivery, RefusalReason, RefusedCall};
use postern_policy::SshKind;
use postern_types::{Host, text};
use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure, ChannelWriteHalf, client};
use tokio_util::sync::CancellationToken;

use crate::call::{self, Client, LoggedIn};
use crate::relay::{Exit, Input, Relay, STDERR};
use crate::request::Request;
use crate::upstream::failed;

/// What `ssh` itself exits with when it fails.
const REFUSED: u32 = 255;
const MAX_VARIABLES: usize = 32;
/// How long a client that is not reading is given to take its refusal.
const PARTING: Duration = Duration::from_secs(2);

pub(crate) struct Context {
    pub client: Arc<Client>,
    pub user: String,
    /// The client has closed this channel, or gone. What it sent before that may still be unread.
    pub closed: CancellationToken,
    /// Nobody reads the client's standard output any more.
    pub unread: CancellationToken,
}

/// What a client sends ahead of its command.
#[derive(Default)]
struct PolicySetup {
    terminal: Option<ChannelMsg>,
    variables: Vec<(String, String)>,
}

/// The locale and git's protocol version, with values that can be neither a path nor code.
fn is_harmless(name: &str, value: &str) -> bool {
    let is_plain = |text: &str, punctuation: &str| {
        text.len() <= 128 && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    (matches!(name, "LANG" | "LANGUAGE" | "GIT_PROTOCOL") || name.starts_with("LC_"))
        && is_plain(name, "_")
        && is_plain(value, "-_.@:=")
}

/// A refusal, for a terminal.
fn describe(refused: &RefusedCall) -> String {
    let still_running = if refused.delivery == Delivery::StatusUnknown {
        " The remote command may still be running."
    } else {
        ""
    };
    text::printable(&format!("{}{still_running} {}", refused.message(), refused.references())).into_owned()
}

impl Context {
    /// Takes the call through the gate, unless the client stops waiting for it.
    async fn log_in(
        &self,
        request: &Result<Request, RefusalReason>,
        input: &mut Input,
    ) -> Option<Result<LoggedIn, RefusedCall>> {
        let has_input =
            request.as_ref().is_ok_and(|request| request.kind == SshKind::Exec && request.git.is_empty());
        let input = if has_input { Some(input.preview().boxed()) } else { None };
        self.closed.run_until_cancelled(call::log_in(&self.client, request, input)).await
    }

    pub async fn session(self, channel: Channel<Msg>, reply: ChannelOpenHandle, handle: Handle) {
        reply.accept().await;
        let (input, output) = channel.split();
        let (mut input, mut setup) = (Input::new(input), PolicySetup::default());
        let Some(request) = self.read_request(&mut input, &mut setup).await else {
            return close(&output).await;
        };
        let Some(logged_in) = self.log_in(&request, &mut input).await else { return };
        let line_end = if setup.terminal.is_some() { "\r\n" } else { "\n" };
        let ended = async {
            let mut logged_in = logged_in?;
            let request = request.map_err(|refusal| logged_in.call.refuse_unsent(refusal))?;
            let target = start(&mut logged_in, &request, setup, &self.closed).await?;
            Relay { context: &self, request, logged_in, input, output: &output }.run(target).await
        };
        let exit = match ended.await {
            Ok(exit) => exit,
            // A broken pipe is silent. With no status, `ssh` exits as it does after a signal.
            Err(RefusedCall { refusal: RefusalReason::ClientGone, .. }) => None,
            Err(refused) => {
                let telling =
                    output.extended_data_bytes(STDERR, format!("postern: {}{line_end}", describe(&refused)));
                let _ = tokio::time::timeout(PARTING, telling).await;
                Some(Exit::Status(REFUSED))
            }
        };
        // The status goes before the end of the output: after that, the client may close at any moment.
        match exit {
            Some(Exit::Status(status)) => drop(output.exit_status(status).await),
            Some(Exit::Signal { signal, core_dumped, message }) => drop(
                handle.exit_signal_request(output.id(), signal, core_dumped, message, String::new()).await,
            ),
            None => {}
        }
        close(&output).await;
    }

    async fn read_request(
        &self,
        input: &mut Input,
        setup: &mut PolicySetup,
    ) -> Option<Result<Request, RefusalReason>> {
        loop {
            let (kind, command) = match input.next_request().await? {
                ChannelMsg::SetEnv { variable_name, variable_value, .. } => {
                    if is_harmless(&variable_name, &variable_value) && setup.variables.len() < MAX_VARIABLES {
                        setup.variables.push((variable_name, variable_value));
                    }
                    continue;
                }
                terminal @ ChannelMsg::RequestPty { .. } => {
                    setup.terminal = Some(terminal);
                    continue;
                }
                ChannelMsg::RequestShell { .. } => (SshKind::Shell, Vec::new()),
                // On a terminal, any pager or editor is a way to a shell.
                ChannelMsg::Exec { command, .. } if setup.terminal.is_some() || command.is_empty() => {
                    (SshKind::Shell, command)
                }
                ChannelMsg::Exec { command, .. } => (SshKind::Exec, command),
                ChannelMsg::RequestSubsystem { name, .. } if name == "sftp" => (SshKind::Sftp, Vec::new()),
                ChannelMsg::RequestSubsystem { .. } => {
                    return Some(Err(RefusalReason::Forbidden(
                        "the only subsystem that is relayed is sftp".into(),
                    )));
                }
                _ => continue,
            };
            return Some(Request::new(&self.client.destination, &self.user, kind, command));
        }
    }

    pub async fn forward(self, channel: Channel<Msg>, reply: ChannelOpenHandle, host: String, port: u32) {
        let (input, output) = channel.split();
        let mut input = Input::new(input);
        let beyond = match (host.parse::<Host>(), u16::try_from(port)) {
            (Ok(host), Ok(port)) => dial::check_forward_target(&host).map(|()| (host, port)),
            _ => Err(RefusalReason::Ambiguous("a forward leads to a host and a port".into())),
        };
        let request = beyond.clone().and_then(|(host, port)| {
            Request::new(
                &self.client.destination,
                &self.user,
                SshKind::Forward,
                format!("{}:{port}", host.in_url()).into(),
            )
        });
        let Some(logged_in) = self.log_in(&request, &mut input).await else { return };
        let opening = async {
            let mut logged_in = logged_in?;
            let (request, (host, port)) = request
                .and_then(|request| Ok((request, beyond?)))
                .map_err(|refusal| logged_in.call.refuse_unsent(refusal))?;
            Ok((logged_in.forward(&host, port).await?, logged_in, request))
        };
        match opening.await {
            // 1 is "administratively prohibited". The client shows the reason beside it.
            Err(refused) => {
                reply.reject(ChannelOpenFailure::Other { code: 1, reason: describe(&refused) }).await
            }
            Ok((target, logged_in, request)) => {
                reply.accept().await;
                let relay = Relay { context: &self, request, logged_in, input, output: &output };
                if let Err(refused) = relay.run(target).await {
                    // A forward has no way to say why. Without an end of file, the cut at least shows.
                    tracing::info!("a forward was cut: {}", refused.refusal);
                    let _ = output.close().await;
                } else {
                    close(&output).await;
                }
            }
        }
    }
}

async fn close(output: &ChannelWriteHalf<Msg>) {
    let _ = output.eof().await;
    let _ = output.close().await;
}

/// Opens a channel on the target and sends it the request that was judged.
async fn start(
    logged_in: &mut LoggedIn,
    request: &Request,
    setup: PolicySetup,
    closed: &CancellationToken,
) -> Result<Channel<client::Msg>, RefusedCall> {
    let LoggedIn { call, upstream, .. } = logged_in;
    let preparing = async {
        let channel = upstream.handle.channel_open_session().await?;
        if let Some(ChannelMsg::RequestPty {
            term,
            col_width,
            row_height,
            pix_width,
            pix_height,
            terminal_modes,
            ..
        }) = setup.terminal
        {
            let term = if is_harmless("LANG", &term) { term.as_str() } else { "dumb" };
            channel
                .request_pty(false, term, col_width, row_height, pix_width, pix_height, &terminal_modes)
                .await?;
        }
        for (name, value) in setup.variables {
            channel.set_env(false, name, value).await?;
        }
        Ok(channel)
    };
    let channel = call
        .prepare(with_connect_timeout("opening a channel", async { preparing.await.map_err(failed) }))
        .await?;
    if closed.is_cancelled() {
        return Err(call.refuse_unsent(RefusalReason::ClientGone));
    }
    let sent = match request.kind {
        SshKind::Sftp => channel.request_subsystem(true, "sftp").await,
        SshKind::Shell if request.command.is_empty() => channel.request_shell(true).await,
        _ => channel.exec(true, request.command.as_bytes()).await,
    };
    sent.map(|()| channel).map_err(|error| call.refuse_unsent(failed(error)))
}
