//! The encodings of a secret that unescaping cannot undo: hexadecimal, base64 and UTF-16.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use super::unescape::{Unescaper, is_dropped};
use crate::{Place, Site};

/// How many characters of an encoding decide whether the end of a piece is held back. An agent can see what is
/// held back, and can make some servers send it bytes of its choice. If more of the encoding were compared, it
/// could guess the secret one byte at a time.
pub(super) const PREFIX_LENGTH: usize = 4;

/// A fragment of base64 shorter than this would turn up by chance.
const MIN_FRAGMENT: usize = 8;

const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What JavaScript's `encodeURIComponent` escapes.
const URI_COMPONENT: &AsciiSet =
    &ALL_BUT_UNRESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');

/// One text to search for.
#[derive(PartialEq, Eq)]
pub(super) struct Encoding {
    /// The text in canonical form. It is never empty.
    pub text: Zeroizing<Vec<u8>>,
    /// The text as it was given, without line breaks and zero bytes.
    pub written: Zeroizing<Vec<u8>>,
    /// The length of the prefix that decides what is held back.
    pub prefix_length: usize,
    /// Whether encoders break it into lines.
    pub may_wrap: bool,
}

impl Encoding {
    fn new(text: &[u8], prefix_length: usize, may_wrap: bool) -> Option<Arc<Self>> {
        // No match starts with a line break, so one that a secret seems to start with is left out.
        let mut unescaper = Unescaper::default();
        let mut start = 0;
        for (index, byte) in text.iter().enumerate() {
            unescaper.push(*byte);
            if unescaper.text().is_empty() {
                start = index + 1;
            }
        }
        let written =
            Zeroizing::new(text.iter().skip(start).copied().filter(|byte| !is_dropped(*byte)).collect());
        let mut text = Zeroizing::new(unescaper.text().to_vec());
        // A last backslash stays unmasked, since masking one of a doubled pair would break a JSON string.
        while text.len() > 1 && text.ends_with(b"\\") {
            text.pop();
        }
        (!text.is_empty()).then(|| Arc::new(Self { text, written, prefix_length, may_wrap }))
    }
}

/// Returns all the encodings of `secret`, which is sent to `sites`. Some may be equal.
pub(super) fn encodings_of(secret: &str, sites: &[Site]) -> Vec<Arc<Encoding>> {
    let little_endian: Vec<u8> = secret.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian: Vec<u8> = secret.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut encodings = Vec::new();
    for text in [secret.as_bytes(), &little_endian, &big_endian] {
        encodings.extend(Encoding::new(text, PREFIX_LENGTH, false));
    }
    for digits in [hex::encode(secret), hex::encode_upper(secret)] {
        encodings.extend(Encoding::new(digits.as_bytes(), 2 * PREFIX_LENGTH, true));
    }

    let in_json = secret.replace('\\', r"\\").replace('"', "\\\"");
    let mut encoded = base64_fragments(secret.as_bytes());
    // Base64 inside base64 is how a Basic header appears in a dump of the request.
    let twice: Vec<_> = encoded.iter().flat_map(|fragment| base64_fragments(fragment.as_bytes())).collect();
    encoded.extend(twice);
    for text in [
        utf8_percent_encode(secret, ALL_BUT_UNRESERVED).to_string().as_bytes(),
        utf8_percent_encode(secret, URI_COMPONENT).to_string().as_bytes(),
        in_json.as_bytes(),
        in_json.replace('/', r"\/").as_bytes(),
        // Without its last zero byte, ASCII reads the same in both byte orders.
        little_endian.strip_suffix(&[0]).unwrap_or(&little_endian),
    ] {
        encoded.extend(base64_fragments(text));
    }
    for site in sites {
        if let Place::Basic { user } = &site.place {
            encoded.push(BASE64_STANDARD.encode(format!("{user}:{secret}")));
        }
    }
    for standard in encoded {
        let url_safe = standard.replace('+', "-").replace('/', "_");
        encodings.extend(Encoding::new(standard.as_bytes(), PREFIX_LENGTH, true));
        encodings.extend(Encoding::new(url_safe.as_bytes(), PREFIX_LENGTH, true));
    }
    encodings
}

/// The characters that depend on `text` alone when it is part of a longer base64 text, for each of the
/// three offsets that it can have there.
fn base64_fragments(text: &[u8]) -> Vec<String> {
    let fragment = |offset: usize| -> String {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![0; offset], text].concat());
        encoded.chars().take((offset + text.len()) * 8 / 6).skip((offset * 8).div_ceil(6)).collect()
    };
    (0..3).map(fragment).filter(|fragment| fragment.len() >= MIN_FRAGMENT).collect()
}
