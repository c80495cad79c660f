//! The start of a call's body, as a card shows it.

use std::time::Duration;

/// How many bytes of a body a card shows.
pub const PREVIEW_BYTES: usize = 400;
/// How long an adapter waits for those bytes to arrive.
pub const PREVIEW_TIMEOUT: Duration = Duration::from_millis(300);

/// Returns the start of a body as text. If that is not the whole body, the text says how much of it is shown.
/// `size` is the size of the whole body, if that is known.
pub fn preview(bytes: &[u8], size: Option<u64>) -> String {
    let start = bytes.get(..PREVIEW_BYTES).unwrap_or(bytes);
    let text = String::from_utf8_lossy(start);
    match (start.len() as u64, size) {
        (shown, Some(size)) if shown == size => text.into_owned(),
        (0, Some(size)) => format!("[a body of {size} bytes follows, and has not arrived yet]"),
        (0, None) => "[a body follows, and has not arrived yet]".into(),
        (shown, Some(size)) => format!("{text}[…the first {shown} of {size} bytes]"),
        (shown, None) => format!("{text}[…the first {shown} bytes; the size is not known]"),
    }
}
