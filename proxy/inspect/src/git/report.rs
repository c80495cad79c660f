//! Reads from a server's answer whether it has accepted a push.

use super::packet::{DATA_BAND, Packet, take_packet};

/// A server's status report, which is read as it passes. One that cannot be understood accepts nothing.
#[derive(Default)]
pub struct StatusReport {
    response: PacketStream,
    /// The packets inside the side band for data. The other bands carry the output of hooks.
    data_band: PacketStream,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    NoRefYet,
    AcceptedSoFar,
    Accepted,
    Rejected,
}

impl State {
    fn after(self, packet: &Packet<'_>) -> Self {
        match (self, packet) {
            (_, Packet::Data(line)) if line.starts_with(b"ng ") => Self::Rejected,
            (Self::NoRefYet, Packet::Data(line)) if line.starts_with(b"ok ") => Self::AcceptedSoFar,
            (Self::AcceptedSoFar, Packet::Flush) => Self::Accepted,
            _ => self,
        }
    }
}

impl StatusReport {
    /// Takes the next bytes of the server's output. Over SSH, that starts with its list of refs.
    pub fn read(&mut self, bytes: &[u8]) {
        let mut advance = |packet: Packet<'_>| self.state = self.state.after(&packet);
        self.response.read(bytes, |packet| match packet {
            Packet::Data([DATA_BAND, data @ ..]) => self.data_band.read(data, &mut advance),
            packet => advance(packet),
        });
    }

    /// Whether the report is complete, and rejects no ref. A single `ok` says too little, because a push may name
    /// one ref twice, or under two names.
    pub fn accepts_all(&self) -> bool {
        self.state == State::Accepted
    }
}

/// Splits bytes into packets, and holds no more than the packet that is incomplete.
#[derive(Default)]
struct PacketStream {
    pending: Vec<u8>,
    is_malformed: bool,
}

impl PacketStream {
    fn read(&mut self, bytes: &[u8], mut on_packet: impl FnMut(Packet<'_>)) {
        if self.is_malformed {
            return;
        }
        self.pending.extend_from_slice(bytes);
        let mut rest = self.pending.as_slice();
        while !self.is_malformed {
            match take_packet(&mut rest) {
                Packet::Incomplete => break,
                Packet::Malformed => self.is_malformed = true,
                packet => on_packet(packet),
            }
        }
        let consumed = self.pending.len() - rest.len();
        self.pending.drain(..consumed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git_http::packet;

    const ACCEPTED: &[u8] = b"000eunpack ok\n0014ok refs/heads/a\n0000";
    const REJECTED: &[u8] = b"000eunpack ok\n0014ok refs/heads/a\n0017ng refs/heads/a no\n0000";

    fn accepts_all(response: &[u8]) -> bool {
        let mut report = StatusReport::default();
        for byte in response.chunks(1) {
            report.read(byte);
        }
        report.accepts_all()
    }

    #[test]
    fn only_a_whole_report_without_a_rejection_accepts_a_push() {
        assert!(accepts_all(ACCEPTED));
        assert!((0..=REJECTED.len()).all(|length| !accepts_all(&REJECTED[..length])));
        assert!(!accepts_all(&[b"<html>", ACCEPTED].concat()));
    }

    #[test]
    fn the_output_of_a_hook_is_not_the_report() {
        let band = |number: u8, data: &[u8]| packet(&[&[number], data].concat());
        assert!(accepts_all(
            &[band(1, &ACCEPTED[..20]), band(2, REJECTED), band(1, &ACCEPTED[20..])].concat()
        ));
        assert!(!accepts_all(&band(2, ACCEPTED)));
    }
}
