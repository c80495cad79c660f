//! The local certificate authority, the leaf certificates with which the gateway terminates TLS, and trust
//! bundles.
//!
//! The CA's key lives in the vault. Nothing here writes key material to disk.
#![forbid(unsafe_code)]

mod authority;
mod current;
mod java;
mod roots;

pub use authority::{CertificateAuthority, GeneratedAuthority, is_local_ca};
pub use current::CurrentAuthority;
pub use java::java_trust_store;
pub use roots::{bundle, client_config, parse_roots, system_roots};

fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("it holds no usable PEM certificate; convert a DER file with `openssl x509 -inform der`")]
    NoCertificate,
}
