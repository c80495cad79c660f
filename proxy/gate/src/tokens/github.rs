//! Installation tokens of a GitHub App.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::Request;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use postern_vault::{Endpoint, Secret};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::{Token, post, time_until};
use crate::snapshot::ConfigSnapshot;

#[derive(Deserialize)]
struct TokenResponse {
    token: Zeroizing<String>,
    expires_at: Timestamp,
}

fn parse_key(pem: &str) -> Result<RsaKeyPair, &'static str> {
    let pair = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    pair.ok_or("a GitHub App's secret is its RSA private key: the .pem file, without a passphrase")
}

/// Checks that `pem` is a private key with which an app can sign.
pub fn check_key(pem: &str) -> Result<(), &'static str> {
    parse_key(pem).map(drop)
}

/// Makes the app's own JSON Web Token. GitHub allows it ten minutes, and advises a start in the past.
fn sign_jwt(app_id: &str, key: &RsaKeyPair) -> Result<String, &'static str> {
    let now = Timestamp::now().as_second();
    let issuer = app_id.parse::<u64>().map_or_else(|_| json!(app_id), |number| json!(number));
    let parts = [
        json!({ "alg": "RS256", "typ": "JWT" }),
        json!({ "iat": now - 60, "exp": now + 300, "iss": issuer }),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| "its key cannot sign")?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

pub(super) async fn request(
    snapshot: &ConfigSnapshot,
    app_id: &str,
    endpoint: &Endpoint,
    pem: &str,
) -> Result<Token, String> {
    let request =
        Request::builder().header(AUTHORIZATION, format!("Bearer {}", sign_jwt(app_id, &parse_key(pem)?)?));
    let (_, response): (_, TokenResponse) = post(snapshot, endpoint, request, "{}".into()).await?;
    let secret = Secret::token(&response.token).map_err(|error| error.to_string())?;
    Ok(Token { secret, lifetime: time_until(response.expires_at), renewed: false })
}
