//! This user's additions to the trusted roots. Certificates are in DER. The system asks for the
//! account's password before each change.

use std::io;

use core_foundation::base::{CFTypeRef, OSStatus, TCFType};
use core_foundation::dictionary::CFDictionary;
use core_foundation::string::CFString;
use security_framework::base::Error;
use security_framework::certificate::SecCertificate;
use security_framework::policy::SecPolicy;
use security_framework::secure_transport::SslProtocolSide;
use security_framework::trust_settings::{Domain, TrustSettings};
use security_framework_sys::base::{errSecDuplicateItem, errSecItemNotFound};
use security_framework_sys::trust_settings::SecTrustSettingsSetTrustSettings;

pub use super::trust_settings::trusted_for_tls_servers;

/// Whom a trusted certificate affects.
pub const STORE: &str = "your login Keychain";

#[link(name = "Security", kind = "framework")]
unsafe extern "C" {
    fn SecTrustSettingsRemoveTrustSettings(certificate: CFTypeRef, domain: u32) -> OSStatus;
}

fn checked(status: OSStatus) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::other(Error::from_code(status))) }
}

fn unless(harmless: OSStatus, outcome: Result<(), Error>) -> io::Result<()> {
    outcome.or_else(|error| if error.code() == harmless { Ok(()) } else { checked(error.code()) })
}

pub fn list() -> io::Result<Vec<Vec<u8>>> {
    let certificates = TrustSettings::new(Domain::User).iter().map_err(io::Error::other)?;
    Ok(certificates.map(|certificate| certificate.to_der()).collect())
}

/// For TLS servers only: not for code, mail or anything else.
pub fn add(certificate: &[u8]) -> io::Result<()> {
    let certificate = SecCertificate::from_der(certificate).map_err(io::Error::other)?;
    unless(errSecDuplicateItem, certificate.add_to_keychain(None))?;
    let policy = SecPolicy::create_ssl(SslProtocolSide::SERVER, None);
    let settings = CFDictionary::from_CFType_pairs(&[(CFString::new("kSecTrustSettingsPolicy"), policy)]);
    // SAFETY: both objects outlive the call, and the settings may be one dictionary.
    checked(unsafe {
        SecTrustSettingsSetTrustSettings(
            certificate.as_concrete_TypeRef(),
            Domain::User.into(),
            settings.as_CFTypeRef(),
        )
    })
}

pub fn remove(certificate: &[u8]) -> io::Result<()> {
    let stored = TrustSettings::new(Domain::User).iter().map_err(io::Error::other)?;
    for stored in stored.filter(|stored| stored.to_der() == certificate) {
        // SAFETY: the certificate outlives the call.
        checked(unsafe { SecTrustSettingsRemoveTrustSettings(stored.as_CFTypeRef(), Domain::User.into()) })?;
        unless(errSecItemNotFound, stored.delete())?;
    }
    Ok(())
}
