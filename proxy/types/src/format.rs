//! The version number that each stored format begins with.

use serde::Deserialize;

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// Reads only the field `format` of a JSON object, so that a newer format can be refused before the rest is parsed.
pub fn format_version(json: &[u8]) -> serde_json::Result<u32> {
    serde_json::from_slice(json).map(|Versioned { format }| format)
}
