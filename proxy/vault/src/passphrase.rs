//! The passphrase, which is the same text however a keyboard or an editor composed its accents.

use serde::{Deserialize, Serialize};
use unicode_normalization::{UnicodeNormalization, is_nfd};
use zeroize::Zeroizing;

/// The vault's passphrase. It is `Serialize` only for the control socket, and has no `Debug` or `Display`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Passphrase(Zeroizing<String>);

impl Passphrase {
    /// Removes any line ending from `text`, as an editor or `echo` leaves one.
    pub fn new(text: &str) -> Self {
        Self(Zeroizing::new(text.trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// The bytes as they were typed.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Whether both are the same text. It does not run in constant time, and is meant for a repeated entry.
    pub fn is_same_text(&self, other: &Self) -> bool {
        self.0.nfc().eq(other.0.nfc())
    }

    pub(crate) fn character_count(&self) -> usize {
        self.0.nfc().count()
    }

    /// The spelling to derive a new key from. It is always NFC or NFD, which [`Self::spellings`] can reach from
    /// any other. Text in NFD is left so, because version 0.1.0 tries only the bytes that are typed.
    pub(crate) fn spelling_to_seal(&self) -> Zeroizing<String> {
        if is_nfd(&self.0) { self.0.clone() } else { Zeroizing::new(self.0.nfc().collect()) }
    }

    /// The distinct spellings that a vault may have been sealed with, the likeliest first.
    pub(crate) fn spellings(&self) -> Vec<Zeroizing<String>> {
        let mut spellings = vec![self.0.clone()];
        for spelling in [self.0.nfc().collect(), self.0.nfd().collect()].map(Zeroizing::<String>::new) {
            if !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        spellings
    }
}
