//! Passing open descriptors to another process over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use rustix::process::Pid;

const MAX_DESCRIPTORS: usize = 20;

/// What came with one message.
pub struct Envelope {
    /// How many bytes the message has. Zero means that the other end is closed.
    pub length: usize,
    pub descriptors: Vec<OwnedFd>,
    /// The sender, as the receiver's PID namespace knows it. It is known only with `SO_PASSCRED`.
    pub sender: Option<Pid>,
}

/// Sends a short message, and with it up to 20 descriptors.
pub fn send_message(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if descriptors.len() > MAX_DESCRIPTORS || !ancillary.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("there are too many descriptors for one message"));
    }
    retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(bytes)], &mut ancillary, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives what [`send_message`] sent. The descriptors are closed on exec.
pub fn receive_message(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<Envelope> {
    let mut space =
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS), ScmCredentials(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut envelope = Envelope { length: received.bytes, descriptors: Vec::new(), sender: None };
    for item in ancillary.drain() {
        match item {
            RecvAncillaryMessage::ScmRights(descriptors) => envelope.descriptors.extend(descriptors),
            RecvAncillaryMessage::ScmCredentials(credentials) => envelope.sender = Some(credentials.pid),
            _ => {}
        }
    }
    Ok(envelope)
}

/// Sends descriptors with a message of one byte.
pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_message(socket, &[0], descriptors)
}

/// Receives what one call of [`send_descriptors`] sent.
pub fn receive_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let envelope = receive_message(socket, &mut [0])?;
    if envelope.length == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(envelope.descriptors)
}
