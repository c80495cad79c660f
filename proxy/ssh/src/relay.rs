//! Relaying one channel, each direction at its reader's pace, for as long as the call has authority.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use postern_gate::pipeline::{self, Call, PREVIEW_BYTES, PREVIEW_TIMEOUT};
use postern_gate::refusal::{RefusalReason, RefusedCall};
use postern_inspect::git;
use postern_policy::SshKind;
use postern_types::GitOperation;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig, client, server};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::call::{Client, LoggedIn, Update};
use crate::channel::Context;
use crate::request::Request;

pub(crate) const STDERR: u32 = 1;
/// What a client may send, besides data, before its command runs.
const MAX_AHEAD: usize = 1024;
/// Of input before the command is named. Real clients send none.
const MAX_EARLY_BYTES: usize = 64 << 10;
/// How long a command that nobody listens to is given to end, so that its status is known. russh reports
/// nothing more of a channel once it is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a forward's target is given to take the last bytes, which the client takes for delivered.
const FORWARD_LINGER: Duration = Duration::from_secs(30);

pub(crate) enum Exit {
    Status(u32),
    Signal { signal: Sig, core_dumped: bool, message: String },
}

/// What the client sends on a channel.
pub(crate) struct Input {
    source: ChannelReadHalf,
    /// Read ahead, to be shown or judged, and not yet passed on.
    ahead: VecDeque<ChannelMsg>,
}

impl Input {
    pub fn new(source: ChannelReadHalf) -> Self {
        Self { source, ahead: VecDeque::new() }
    }

    /// The next request. Anything else is kept for when the command runs. None if that is too much.
    pub async fn next_request(&mut self) -> Option<ChannelMsg> {
        while self.ahead.len() < MAX_AHEAD
            && self.pieces_ahead().map(<[u8]>::len).sum::<usize>() < MAX_EARLY_BYTES
        {
            match self.source.wait().await? {
                ChannelMsg::Close => return None,
                early @ (ChannelMsg::Data { .. } | ChannelMsg::Eof | ChannelMsg::WindowChange { .. }) => {
                    self.ahead.push_back(early)
                }
                request => return Some(request),
            }
        }
        None
    }

    async fn next(&mut self) -> Option<ChannelMsg> {
        match self.ahead.pop_front() {
            Some(message) => Some(message),
            None => self.source.wait().await,
        }
    }

    fn pieces_ahead(&self) -> impl Iterator<Item = &[u8]> {
        self.ahead.iter().filter_map(|message| {
            if let ChannelMsg::Data { data } = message { Some(&data[..]) } else { None }
        })
    }

    fn data_ahead(&self) -> Vec<u8> {
        self.pieces_ahead().collect::<Vec<_>>().concat()
    }

    /// Reads one more piece of data ahead. False at the end of the input.
    async fn read_ahead(&mut self) -> bool {
        while !matches!(self.ahead.back(), Some(ChannelMsg::Eof | ChannelMsg::Close))
            && self.ahead.len() < MAX_AHEAD
        {
            match self.source.wait().await.unwrap_or(ChannelMsg::Close) {
                ChannelMsg::WindowAdjusted { .. } => {}
                message @ ChannelMsg::Data { .. } => {
                    self.ahead.push_back(message);
                    return true;
                }
                message => self.ahead.push_back(message),
            }
        }
        false
    }

    /// The start of the command's input: for `ssh host sh < script`, that is the real command.
    pub async fn preview(&mut self) -> String {
        let reading = async {
            while self.data_ahead().len() <= PREVIEW_BYTES {
                if !self.read_ahead().await {
                    return true;
                }
            }
            false
        };
        let is_whole = tokio::time::timeout(PREVIEW_TIMEOUT, reading).await.unwrap_or(false);
        let data = self.data_ahead();
        if data.is_empty() {
            String::new()
        } else {
            pipeline::preview(&data, is_whole.then_some(data.len() as u64))
        }
    }
}

pub(crate) struct Relay<'a> {
    pub context: &'a Context,
    pub request: Request,
    pub logged_in: LoggedIn,
    pub input: Input,
    pub output: &'a ChannelWriteHalf<server::Msg>,
}

/// Why a relay ended without an answer from the target.
enum Broken {
    /// The target would not start the command.
    NotStarted,
    /// The refs of a push were refused, and none of them was sent.
    Update(RefusedCall),
    Cut(RefusalReason),
}

impl Relay<'_> {
    /// Returns how the command ended. A forward has no such thing.
    pub async fn run(self, target: Channel<client::Msg>) -> Result<Option<Exit>, RefusedCall> {
        let connection = Update::after(&self.logged_in);
        let Self { context, request, logged_in: LoggedIn { mut call, upstream, .. }, mut input, output } =
            self;
        let ((mut from_target, to_target), is_forward) = (target.split(), request.kind == SshKind::Forward);
        let (mut sent, mut received, mut exit, mut update) = (0, 0, None, None);

        let part_of = call.id();
        let up = async {
            let second = Request { part_of: Some(part_of), ..request.clone() };
            update =
                judge_refs(&context.client, second, connection, &mut input).await.map_err(Broken::Update)?;
            let sending = send_input(&mut input, &to_target, &mut sent);
            match &mut update {
                Some(update) => update.unless_interrupted(sending.map(Ok)).await.map_err(Broken::Cut)?,
                None => sending.await,
            };
            std::future::pending().await
        };
        let hung_up = CancellationToken::new();
        let output = Output { context, client: output, is_forward, hung_up: &hung_up };
        let down = output.send(&mut from_target, &mut received, &mut exit);
        let abandoned = async {
            let patience = match request.kind {
                SshKind::Forward => FORWARD_LINGER,
                // Its programs are owed their SIGHUP.
                SshKind::Shell => Duration::ZERO,
                _ => CLOSE_TIMEOUT,
            };
            tokio::select! {
                () = context.closed.cancelled().then(|()| sleep(patience)) => {}
                () = hung_up.cancelled().then(|()| sleep(CLOSE_TIMEOUT)) => {}
            }
        };
        let relayed = tokio::select! {
            biased;
            refusal = call.interrupted() => Err(Broken::Cut(refusal)),
            relayed = down => relayed,
            relayed = up => relayed,
            () = abandoned => Err(Broken::Cut(RefusalReason::ClientGone)),
        };

        (call.observed.bytes_sent, call.observed.bytes_received) = (Some(sent), Some(received));
        match &exit {
            Some(Exit::Status(status)) => call.observed.exit_status = Some(*status),
            Some(Exit::Signal { signal: Sig::Custom(name), .. }) => {
                call.observed.exit_signal = Some(format!("{name:.32}"))
            }
            Some(Exit::Signal { signal, .. }) => call.observed.exit_signal = Some(format!("{signal:?}")),
            None => {}
        }
        let lost = || RefusalReason::Upstream("the target closed the channel without an exit status".into());
        let refusal = match relayed {
            Ok(()) | Err(Broken::Cut(RefusalReason::ClientGone)) if exit.is_some() || is_forward => None,
            Ok(()) => Some(lost()),
            Err(Broken::Cut(refusal)) => Some(refusal),
            Err(Broken::NotStarted) => {
                return Err(call.refuse_unsent(RefusalReason::Upstream(
                    "the target would not start the command".into(),
                )));
            }
            Err(Broken::Update(refused)) => {
                call.complete();
                return Err(refused);
            }
        };
        if let Some(update) = &mut update {
            update.observed = call.observed.clone();
            match refusal.clone() {
                Some(refusal) => drop(update.refuse(refusal)),
                None => update.complete(),
            }
        }
        match refusal {
            Some(refusal) => Err(call.refuse(refusal)),
            None => {
                call.complete();
                tokio::spawn(upstream.close());
                Ok(exit)
            }
        }
    }
}

/// For a git push, holds the client's input back until the refs in it have passed the gate.
async fn judge_refs(
    client: &Arc<Client>,
    request: Request,
    connection: Update,
    input: &mut Input,
) -> Result<Option<Call>, RefusedCall> {
    let Some(push) = request.git.first().filter(|git| git.operation == GitOperation::Push) else {
        return Ok(None);
    };
    let refs = loop {
        match git::read_refs(&push.repository, &input.data_ahead()).map_err(RefusalReason::from).transpose() {
            Some(refs) => break refs,
            None if input.read_ahead().await => {}
            None if input.data_ahead().is_empty() && input.ahead.len() < MAX_AHEAD => return Ok(None),
            None => break Err(RefusalReason::Ambiguous("the refs of this git push were cut short".into())),
        }
    };
    // Everything is up to date.
    if refs.as_ref().is_ok_and(Vec::is_empty) {
        return Ok(None);
    }
    connection.admit(client, refs.map(|git| Request { git, ..request })).await.map(Some)
}

/// Returns when the client has closed the channel.
async fn send_input(input: &mut Input, target: &ChannelWriteHalf<client::Msg>, count: &mut u64) {
    let mut has_ended = false;
    while let Some(message) = input.next().await {
        // A target that takes no more input may still have output, so a failure here ends nothing.
        let _ = match message {
            ChannelMsg::Data { data } if !has_ended => {
                *count += data.len() as u64;
                target.data_bytes(data).await
            }
            ChannelMsg::Eof if !has_ended => {
                has_ended = true;
                target.eof().await
            }
            ChannelMsg::WindowChange { col_width, row_height, pix_width, pix_height } => {
                target.window_change(col_width, row_height, pix_width, pix_height).await
            }
            ChannelMsg::Signal { signal } => target.signal(signal).await,
            ChannelMsg::Close => break,
            // Above all, no second command.
            _ => Ok(()),
        };
    }
    if !has_ended {
        let _ = target.eof().await;
    }
}

/// What the client is sent on a channel.
struct Output<'a> {
    context: &'a Context,
    client: &'a ChannelWriteHalf<server::Msg>,
    is_forward: bool,
    /// Set when the command writes to an output that nobody reads, which is when a pipe would break.
    hung_up: &'a CancellationToken,
}

impl Output<'_> {
    /// Returns when the target has closed the channel, or the connection is lost. It reads on when the
    /// client has gone, since the log still wants the status.
    async fn send(
        &self,
        target: &mut ChannelReadHalf,
        count: &mut u64,
        exit: &mut Option<Exit>,
    ) -> Result<(), Broken> {
        let Context { closed, unread, .. } = self.context;
        loop {
            match target.wait().await {
                Some(ChannelMsg::Data { .. }) if unread.is_cancelled() || closed.is_cancelled() => {
                    self.hung_up.cancel()
                }
                Some(ChannelMsg::Data { data }) => {
                    *count += data.len() as u64;
                    closed.run_until_cancelled(self.client.data_bytes(data)).await;
                }
                Some(ChannelMsg::ExtendedData { data, ext }) => {
                    *count += data.len() as u64;
                    closed.run_until_cancelled(self.client.extended_data_bytes(ext, data)).await;
                }
                // A command's end of output waits for its status.
                Some(ChannelMsg::Eof) if self.is_forward => drop(self.client.eof().await),
                Some(ChannelMsg::ExitStatus { exit_status }) => *exit = Some(Exit::Status(exit_status)),
                Some(ChannelMsg::ExitSignal { signal_name, core_dumped, error_message, .. }) => {
                    *exit = Some(Exit::Signal { signal: signal_name, core_dumped, message: error_message })
                }
                Some(ChannelMsg::Failure) => return Err(Broken::NotStarted),
                Some(ChannelMsg::Close) => return Ok(()),
                Some(_) => {}
                // The status may have come before the last of the output, so it does not make up for this.
                None => {
                    return Err(Broken::Cut(RefusalReason::Upstream(
                        "the connection to the target was lost".into(),
                    )));
                }
            }
        }
    }
}
