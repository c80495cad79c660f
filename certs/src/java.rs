//! A trust store in Java's JKS format, since Java reads neither PEM files nor any variable that names one.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// The password of every JDK's own store. It only keys a checksum, and the store holds nothing secret.
const PASSWORD: &str = "changeit";
/// The format mixes this phrase into its checksum.
const CHECKSUM_PHRASE: &[u8] = b"Mighty Aphrodite";

/// Returns a store that trusts `roots`, which every version of Java accepts as its `cacerts`.
pub fn java_trust_store(roots: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut store = [MAGIC, VERSION, roots.len() as u32].map(u32::to_be_bytes).concat();
    for (index, root) in roots.iter().enumerate() {
        let created_at = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        push_text(&mut store, &format!("postern-{index}"));
        store.extend(created_at.to_be_bytes());
        push_text(&mut store, "X.509");
        store.extend((root.len() as u32).to_be_bytes());
        store.extend_from_slice(root);
    }
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    checksum.update(&PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    checksum.update(CHECKSUM_PHRASE);
    checksum.update(&store);
    store.extend_from_slice(checksum.finish().as_ref());
    store
}

fn push_text(store: &mut Vec<u8>, ascii: &str) {
    store.extend((ascii.len() as u16).to_be_bytes());
    store.extend(ascii.as_bytes());
}
