//! What only a client other than OpenSSH's can do with a channel.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use russh::{ChannelMsg, Sig};
use rustix::process::Signal;

use super::*;

struct Trusting;

impl russh::client::Handler for Trusting {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        _: &russh::keys::PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

/// The ProxyCommand, and its client's end of the socket that is its input and output.
fn proxy_command(postern: &Postern, target: &Target) -> (Started, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let run = format!(
        "run --passphrase-file passphrase --allow deploy -- postern ssh-proxy h.test {}",
        target.port
    );
    let [input, output] = [theirs.try_clone().unwrap(), theirs].map(OwnedFd::from);
    (Started(postern.command(&run).stdin(input).stdout(output).stderr(Stdio::null()).spawn().unwrap()), ours)
}

/// A client that is a library, for what OpenSSH's cannot be made to send.
fn talk<T>(
    postern: &Postern,
    target: &Target,
    talk: impl AsyncFnOnce(&russh::client::Handle<Trusting>) -> Result<T, russh::Error>,
) -> T {
    let (mut proxy, ours) = proxy_command(postern, target);
    let talking = async {
        ours.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(ours)?;
        let mut client = russh::client::connect_stream(Default::default(), stream, Trusting).await?;
        client.authenticate_none("deploy").await?;
        talk(&client).await
    };
    let in_time = async { tokio::time::timeout(Duration::from_secs(60), talking).await };
    let result = tokio::runtime::Runtime::new().unwrap().block_on(in_time).unwrap().unwrap();
    proxy.ended();
    result
}

#[test]
fn the_proxy_command_ends_with_a_client_that_leaves_bytes_unread() {
    let (postern, target) = with_target();
    let (mut proxy, mut client) = proxy_command(&postern, &target);
    // Closed with the rest of the greeting unread, the socket gives the other end an error and no end of file.
    client.read_exact(&mut [0]).unwrap();
    drop(client);
    assert!(proxy.ended().success());
}

#[test]
fn a_signal_is_passed_on_and_a_second_command_is_not() {
    let (postern, target) = with_target();
    target.configure("HostKey $PWD/host\nLogLevel DEBUG1");
    let ended = talk(&postern, &target, async |client| {
        let mut channel = client.channel_open_session().await?;
        channel.exec(true, "echo up; exec cat").await?;
        channel.exec(true, "true").await?;
        loop {
            match channel.wait().await.unwrap() {
                ChannelMsg::Data { .. } => channel.signal(Sig::USR1).await?,
                ChannelMsg::ExitSignal { signal_name, .. } => return Ok(signal_name),
                _ => {}
            }
        }
    });
    assert!(matches!(ended, Sig::USR1));
    assert_eq!(target.read("log").matches("request exec reply").count(), 1);
}

#[test]
fn a_channel_that_is_fed_before_it_has_a_command_is_closed() {
    let (postern, target) = with_target();
    talk(&postern, &target, async |client| {
        let mut channel = client.channel_open_session().await?;
        channel.data(&[0; 64 << 10][..]).await?;
        while !matches!(channel.wait().await, None | Some(ChannelMsg::Close)) {}
        Ok(())
    });
    assert_eq!(target.connections(), 0);
}

#[test]
fn the_channels_of_one_connection_cannot_take_every_descriptor() {
    let (postern, target) = with_target();
    postern.stop(Signal::TERM);
    // Room for 7 connections, of which one agent can have all.
    postern.serve_through("prlimit --nofile=152", &[]);
    postern.person("unlock").ok();
    let (running, refusal) = talk(&postern, &target, async |client| {
        let mut running = Vec::new();
        loop {
            let mut channel = client.channel_open_session().await?;
            channel.exec(false, "echo up; exec cat").await?;
            loop {
                match channel.wait().await.unwrap() {
                    ChannelMsg::Data { .. } => break running.push(channel),
                    ChannelMsg::ExtendedData { data, .. } => return Ok((running.len(), data.to_vec())),
                    _ => {}
                }
            }
        }
    });
    assert_has(str::from_utf8(&refusal).unwrap(), &["limit_exceeded"]);
    assert_eq!(running, 6);
}
