//! The pkt-line format, in which git frames everything except a pack.

// With side bands, the first byte of each packet says which band it belongs to.
pub(crate) const DATA_BAND: u8 = 1;
pub(crate) const PROGRESS_BAND: u8 = 2;
pub(crate) const ERROR_BAND: u8 = 3;

/// What some bytes start with.
pub(super) enum Packet<'a> {
    Data(&'a [u8]),
    /// The end of a list.
    Flush,
    /// More bytes are needed.
    Incomplete,
    Malformed,
}

/// Reads one packet. `bytes` are advanced past it only if it is whole and well formed.
pub(super) fn take_packet<'a>(bytes: &mut &'a [u8]) -> Packet<'a> {
    let Some((digits, rest)) = bytes.split_first_chunk::<4>() else { return Packet::Incomplete };
    match hex::FromHex::from_hex(digits).map(u16::from_be_bytes) {
        Ok(0) => {
            *bytes = rest;
            Packet::Flush
        }
        Ok(length @ 4..) => {
            let Some((data, rest)) = rest.split_at_checked(usize::from(length) - 4) else {
                return Packet::Incomplete;
            };
            *bytes = rest;
            Packet::Data(data)
        }
        _ => Packet::Malformed,
    }
}
