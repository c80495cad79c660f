//! The numbers and deltas of git's pack format, as `gitformat-pack(5)` describes them.

/// The bit of a byte which says that the number goes on in the next byte.
pub(super) const MORE: u8 = 0x80;

/// Reads a number that has seven bits in each byte, the lowest first. A number that is too large saturates.
pub(super) fn take_size(bytes: &mut &[u8]) -> Option<usize> {
    let digits = take_digits(bytes)?;
    Some(digits.iter().rev().fold(0, |size, byte| append_digit(size, *byte)))
}

/// Reads the distance back to a delta's base, which has its highest bits first.
pub(super) fn take_distance(bytes: &mut &[u8]) -> Option<usize> {
    let (first, rest) = take_digits(bytes)?.split_first()?;
    let start = append_digit(0, *first);
    Some(rest.iter().fold(start, |distance, byte| append_digit(distance.saturating_add(1), *byte)))
}

fn take_digits<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let last = bytes.iter().position(|byte| byte & MORE == 0)?;
    bytes.split_off(..=last)
}

fn append_digit(number: usize, byte: u8) -> usize {
    number.saturating_mul(128).saturating_add(usize::from(byte & !MORE))
}

/// Builds the object that `delta` describes. Returns `None` if the delta is malformed, or the object would have more
/// than `limit` bytes.
pub(super) fn apply(base: &[u8], mut delta: &[u8], limit: usize) -> Option<Vec<u8>> {
    let base_size = take_size(&mut delta)?;
    let size = take_size(&mut delta)?;
    if base_size != base.len() || size > limit {
        return None;
    }
    let mut object = Vec::with_capacity(size);
    while let Some(&instruction) = delta.split_off_first() {
        let piece = match instruction {
            0 => return None,
            1..MORE => delta.split_off(..usize::from(instruction))?,
            _ => {
                let offset = take_operand(&mut delta, instruction, 4)?;
                let length = take_operand(&mut delta, instruction >> 4, 3)?;
                base.get(offset..)?.get(..if length == 0 { 1 << 16 } else { length })?
            }
        };
        if object.len() + piece.len() > size {
            return None;
        }
        object.extend_from_slice(piece);
    }
    (object.len() == size).then_some(object)
}

/// Reads a little-endian number of `width` bytes. Only the bytes whose bit is set in `present` are stored.
fn take_operand(delta: &mut &[u8], present: u8, width: u8) -> Option<usize> {
    let mut number = 0;
    for position in (0..width).filter(|position| present & (1 << position) != 0) {
        number |= usize::from(*delta.split_off_first()?) << (8 * position);
    }
    Some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_copies_and_inserts_and_must_add_up() {
        let delta = b"\x06\x05\x91\x02\x03\x02xy";
        assert_eq!(apply(b"abcdef", delta, 5).unwrap(), b"cdexy");
        assert_eq!(apply(b"abcdef", delta, 4), None);
        assert_eq!(apply(b"abcde", delta, 5), None);
        assert!((0..delta.len()).all(|length| apply(b"abcdef", &delta[..length], 5).is_none()));
        for malformed in [&b"\x06\x03\x91\x04\x03"[..], b"\x06\x01\x02xy", b"\x06\x00\x00"] {
            assert_eq!(apply(b"abcdef", malformed, 5), None);
        }
    }

    #[test]
    fn numbers_span_bytes_and_do_not_overflow() {
        assert_eq!(take_size(&mut &b"\x81\x02"[..]), Some(257));
        assert_eq!(take_distance(&mut &b"\x81\x02"[..]), Some(258));
        let huge = [&[0xff; 20][..], &[1]].concat();
        assert_eq!(take_size(&mut &huge[..]), Some(usize::MAX));
        assert_eq!(take_distance(&mut &huge[..]), Some(usize::MAX));
    }
}
