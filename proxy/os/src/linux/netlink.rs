//! Requests to the kernel over netlink.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_MULTIPART, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

/// The kernel fits each part of a long answer to the size of the reader's buffer.
const REPLY_BYTES: usize = 8192;

/// A netlink socket. It speaks to the network namespace in which it was opened, whichever process holds it.
pub struct Netlink {
    socket: OwnedFd,
    /// The number of the last request. It starts from the clock, so that answers which an earlier holder of the
    /// socket left unread are not taken for ours.
    sequence: u32,
}

impl Netlink {
    /// Opens a socket in this thread's network namespace. `None` is the protocol for routes.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        Ok(Self::around(socket))
    }

    /// Takes over a socket from another process, if it really is a netlink socket of this protocol.
    pub fn adopt(socket: OwnedFd, protocol: Protocol) -> io::Result<Self> {
        if sockopt::socket_domain(&socket)? != AddressFamily::NETLINK
            || sockopt::socket_protocol(&socket)? != Some(protocol)
        {
            return Err(io::Error::other("the descriptor is not the netlink socket that was expected"));
        }
        Ok(Self::around(socket))
    }

    fn around(socket: OwnedFd) -> Self {
        Self { socket, sequence: super::now().elapsed.as_nanos() as u32 }
    }

    /// Sends the messages, each with its flags, in one write, and returns the kernel's answers. Fails with
    /// the first error that the kernel reports. It never waits, since the kernel answers during the write.
    pub fn request<T>(&mut self, messages: impl IntoIterator<Item = (T, u16)>) -> io::Result<Vec<T>>
    where
        T: NetlinkSerializable + NetlinkDeserializable,
    {
        self.sequence = self.sequence.wrapping_add(1);
        let mut bytes = Vec::new();
        let mut missing_acknowledgements = 0_usize;
        for (payload, flags) in messages {
            let mut header = NetlinkHeader::default();
            header.flags = flags | NLM_F_REQUEST;
            header.sequence_number = self.sequence;
            let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(payload));
            message.finalize();
            let mut serialized = vec![0; message.buffer_len()];
            message.serialize(&mut serialized);
            bytes.append(&mut serialized);
            missing_acknowledgements += usize::from(flags & NLM_F_ACK != 0);
        }
        rustix::net::sendto(&self.socket, &bytes, SendFlags::DONTWAIT, &SocketAddrNetlink::new(0, 0))?;

        let mut answers = Vec::new();
        loop {
            for message in self.receive::<T>()? {
                let has_more = message.header.flags & NLM_F_MULTIPART != 0;
                let is_last = match message.payload {
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    NetlinkPayload::Error(_acknowledgement) => {
                        missing_acknowledgements = missing_acknowledgements.saturating_sub(1);
                        true
                    }
                    NetlinkPayload::InnerMessage(answer) => {
                        answers.push(answer);
                        !has_more
                    }
                    _ => true,
                };
                if is_last && missing_acknowledgements == 0 {
                    return Ok(answers);
                }
            }
        }
    }

    /// Reads one datagram, and returns those of its messages that the kernel sent in answer to the last request.
    fn receive<T: NetlinkDeserializable>(&self) -> io::Result<Vec<NetlinkMessage<T>>> {
        let mut buffer = [0; REPLY_BYTES];
        let (length, _, sender) = rustix::net::recvfrom(&self.socket, &mut buffer, RecvFlags::DONTWAIT)?;
        let sender = sender.and_then(|address| SocketAddrNetlink::try_from(address).ok());
        if sender.is_none_or(|sender| sender.pid() != 0) {
            return Err(io::Error::other("a netlink message did not come from the kernel"));
        }
        let mut messages = Vec::new();
        let mut rest = buffer.split_at(length).0;
        while !rest.is_empty() {
            let message = NetlinkMessage::<T>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            if message.header.sequence_number == self.sequence {
                messages.push(message);
            }
        }
        Ok(messages)
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl From<Netlink> for OwnedFd {
    fn from(netlink: Netlink) -> Self {
        netlink.socket
    }
}
