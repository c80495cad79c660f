//! Generates the CA, and issues leaf certificates that the strictest clients accept.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use parking_lot::Mutex;
use postern_types::{Host, random};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SerialNumber,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ServerSessionMemoryCache;
use rustls::{CipherSuite, NamedGroup, ServerConfig};
use zeroize::Zeroizing;

use crate::Error;

const CA_NAME: &str = "Postern local CA";
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = HOUR.saturating_mul(24);
const CA_LIFETIME: Duration = DAY.saturating_mul(3650);
const LEAF_LIFETIME: Duration = DAY.saturating_mul(7);
const CACHED_LEAVES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);
const CACHED_SESSIONS: usize = 1024;

/// A CA that has just been made, in PEM.
pub struct GeneratedAuthority {
    pub certificate: String,
    pub key: Zeroizing<String>,
}

/// Issues and caches a certificate for each host whose TLS the gateway terminates.
pub struct CertificateAuthority {
    issuer: Issuer<'static, KeyPair>,
    /// All leaf certificates share this key, which is never stored.
    leaf_key: KeyPair,
    /// The TLS settings for each recent host, with the time when its certificate was issued.
    leaves: Mutex<LruCache<CacheKey, (SystemTime, Arc<ServerConfig>)>>,
    /// All hosts share one session cache, instead of having one each. A session resumes only under its original
    /// name.
    sessions: Arc<ServerSessionMemoryCache>,
}

#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    host: Host,
    accepts_p384: bool,
}

/// Whether a client that lists these groups would rather use P-384 than a smaller curve.
///
/// rustls chooses P-384 whenever it is listed. Most clients list it, but send a key only for their first choice, so
/// they would have to start the handshake again, on a slower curve.
fn prefers_p384(client_groups: &[NamedGroup]) -> bool {
    let curves = [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1];
    client_groups
        .iter()
        .find(|group| curves.contains(group))
        .is_none_or(|first| *first == NamedGroup::secp384r1)
}

/// Returns the algorithms for TLS with a client. That never leaves the machine, so the quickest suite comes first.
fn loopback_provider(accepts_p384: bool) -> CryptoProvider {
    let mut provider = Arc::unwrap_or_clone(crate::provider());
    provider.kx_groups.retain(|group| accepts_p384 || group.name() != NamedGroup::secp384r1);
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider
}

/// The library's default is P-384, which is slower to sign and verify in every handshake.
fn generate_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn certificate_params(
    common_name: String,
    names: Vec<String>,
    now: SystemTime,
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Postern");
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A client's clock may be a little behind.
    params.not_before = (now - HOUR).into();
    params.not_after = (now + lifetime).into();
    // The serial number must be positive and have no leading zero. The default would be derived from the key,
    // which all leaf certificates share.
    let [first, rest @ ..] = random::<16>();
    params.serial_number = Some(SerialNumber::from_slice(&[&[first & 0x7f | 0x40], &rest[..]].concat()));
    Ok(params)
}

/// Gives the same name for a given key every time, so that the CA's name need not be parsed from its
/// certificate.
fn ca_params(key: &KeyPair) -> Result<CertificateParams, Error> {
    let name = format!("{CA_NAME} {}", hex::encode(key.der_bytes().last_chunk::<4>().unwrap_or(&[0; 4])));
    let mut params = certificate_params(name, Vec::new(), SystemTime::now(), CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Whether a certificate, in DER, bears the name that Postern gives its CAs.
pub fn is_local_ca(certificate: &[u8]) -> bool {
    certificate.windows(CA_NAME.len()).any(|bytes| bytes == CA_NAME.as_bytes())
}

impl CertificateAuthority {
    /// Makes a new key and its self-signed certificate.
    pub fn generate() -> Result<GeneratedAuthority, Error> {
        let key = generate_key()?;
        Ok(GeneratedAuthority {
            certificate: ca_params(&key)?.self_signed(&key)?.pem(),
            key: key.serialize_pem().into(),
        })
    }

    /// Loads the CA from the key that [`Self::generate`] made.
    pub fn new(key_pem: &str) -> Result<Self, Error> {
        let key = KeyPair::from_pem(key_pem)?;
        let leaves = Mutex::new(LruCache::new(CACHED_LEAVES));
        let sessions = ServerSessionMemoryCache::new(CACHED_SESSIONS);
        Ok(Self { issuer: Issuer::new(ca_params(&key)?, key), leaf_key: generate_key()?, leaves, sessions })
    }

    /// Returns TLS settings that present a certificate for `host`. `now` is the wall clock, which clients check
    /// it against. `client_groups` are those in the client's hello. If there are none, the settings suit any client.
    pub fn server_config(
        &self,
        host: &Host,
        client_groups: &[NamedGroup],
        now: SystemTime,
    ) -> Result<Arc<ServerConfig>, Error> {
        let cache_key = CacheKey { host: host.clone(), accepts_p384: prefers_p384(client_groups) };
        if let Some((issued, config)) = self.leaves.lock().get(&cache_key)
            && now.duration_since(*issued).is_ok_and(|age| age < LEAF_LIFETIME - DAY)
        {
            return Ok(config.clone());
        }
        // A common name has at most 64 characters. Clients go by the alternative name.
        let mut params = certificate_params(
            format!("{:.64}", host.to_string()),
            vec![host.to_string()],
            now,
            LEAF_LIFETIME,
        )?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let mut config =
            ServerConfig::builder_with_provider(loopback_provider(cache_key.accepts_p384).into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![leaf.into()], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.ignore_client_order = true;
        // Most clients are short-lived commands, which never use a ticket.
        config.send_tls13_tickets = 1;
        config.session_storage = self.sessions.clone();
        let config = Arc::new(config);
        self.leaves.lock().put(cache_key, (now, config.clone()));
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::SupportedKxGroup;
    use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
    use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore, ServerConnection};

    use super::*;

    /// Runs a handshake in memory with a client that lists these groups, and sends a key for the first.
    fn handshake_with(groups: &[&'static dyn SupportedKxGroup]) -> ClientConnection {
        let GeneratedAuthority { certificate, key } = CertificateAuthority::generate().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(crate::parse_roots(&certificate).unwrap());
        let mut provider = Arc::unwrap_or_clone(crate::provider());
        provider.kx_groups = groups.to_vec();
        let config =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
        let mut client = ClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();

        let names: Vec<_> = groups.iter().map(|group| group.name()).collect();
        let authority = CertificateAuthority::new(&key).unwrap();
        let config = authority.server_config(&"a.test".parse().unwrap(), &names, SystemTime::now());
        let mut server = ServerConnection::new(config.unwrap()).unwrap();
        while client.is_handshaking() {
            let mut bytes = Vec::new();
            client.write_tls(&mut bytes).unwrap();
            server.read_tls(&mut bytes.as_slice()).unwrap();
            server.process_new_packets().unwrap();
            bytes.clear();
            server.write_tls(&mut bytes).unwrap();
            client.read_tls(&mut bytes.as_slice()).unwrap();
            client.process_new_packets().unwrap();
        }
        client
    }

    #[test]
    fn a_client_gets_its_first_choice_of_curve_without_a_second_hello() {
        for groups in [
            &[X25519, SECP256R1, SECP384R1][..],
            &[SECP256R1, SECP384R1, X25519],
            &[SECP384R1, SECP256R1, X25519],
            &[X25519MLKEM768, X25519, SECP384R1],
            &[SECP384R1],
        ] {
            let client = handshake_with(groups);
            assert_eq!(client.handshake_kind(), Some(HandshakeKind::Full), "{groups:?}");
            assert_eq!(client.negotiated_key_exchange_group().unwrap().name(), groups[0].name());
            assert_eq!(
                client.negotiated_cipher_suite().unwrap().suite(),
                CipherSuite::TLS13_AES_128_GCM_SHA256
            );
        }
    }

    #[test]
    fn a_leaf_certificate_is_reused_only_while_it_is_valid_by_the_wall_clock() {
        let authority = CertificateAuthority::new(&CertificateAuthority::generate().unwrap().key).unwrap();
        let (host, now) = ("a.test".parse().unwrap(), SystemTime::now());
        let at = |time| authority.server_config(&host, &[], time).unwrap();
        let first = at(now);
        assert!(Arc::ptr_eq(&first, &at(now + DAY)));
        let after_sleep = at(now + LEAF_LIFETIME);
        assert!(!Arc::ptr_eq(&first, &after_sleep));
        assert!(!Arc::ptr_eq(&after_sleep, &at(now)), "the clock was set back");
    }
}
