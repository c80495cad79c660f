//! AWS Signature Version 4. The client signs with a placeholder, and the gate signs the same request again.

use std::time::{Duration, Instant, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderName, HeaderValue};
use postern_gate::refusal::RefusalReason;
use postern_vault::AwsKey;

use crate::body::RequestBody;
use crate::request::{RequestHead, parameter_value, query_parameters};

const CONTENT_SHA256: &str = "x-amz-content-sha256";
const SECURITY_TOKEN: &str = "x-amz-security-token";
/// This is above the largest request that a service other than S3 takes, which is a Lambda function's code.
const MAX_HASHED_BYTES: usize = 72 << 20;
const TOO_SLOW: RefusalReason =
    RefusalReason::Limit("a body that has to be hashed for AWS must arrive within 5 minutes");
const TOO_LARGE: RefusalReason = RefusalReason::Limit("a body that has to be hashed for AWS may have 72 MiB");
const BODY_TIMEOUT: Duration = Duration::from_secs(300);
/// Hosts at which anyone can have the headers handed to their own code, and the only service to sign for
/// there. A signature for another could be replayed at that service, past any rule about hosts.
const CUSTOMER_CODE_HOSTS: [(&str, &str); 2] = [("execute-api", "execute-api"), ("appsync-api", "appsync")];

/// What the client's own signature says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientSignature {
    region: String,
    service: String,
    headers: Vec<String>,
    /// The body's digest as the client states it, or the word that stands for none. The service checks it.
    payload: Option<String>,
}

fn unsupported(form: &str, instead: &str) -> RefusalReason {
    RefusalReason::Forbidden(format!("{form} cannot be signed with the real AWS key; {instead}"))
}

/// Parses the client's signature. Returns `None` if the request is not signed with `placeholder`.
pub(crate) fn signed_with(
    placeholder: &str,
    head: &RequestHead,
) -> Option<Result<ClientSignature, RefusalReason>> {
    let mut in_query = query_parameters(head.query.as_deref())
        .filter(|(name, _)| name == "X-Amz-Credential" || name == "AWSAccessKeyId");
    if in_query.any(|(_, raw)| parameter_value(raw).starts_with(placeholder)) {
        return Some(Err(unsupported("a presigned URL", "make the call with the SDK itself")));
    }
    let value = head.headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (algorithm, rest) = value
        .split_once(' ')
        .filter(|(algorithm, rest)| algorithm.starts_with("AWS") && rest.contains(placeholder))?;
    Some(match algorithm {
        "AWS4-HMAC-SHA256" => parse_signature(rest, head),
        "AWS4-ECDSA-P256-SHA256" => {
            Err(unsupported("Signature Version 4A, for several regions,", "use the endpoint of one region"))
        }
        _ => Err(unsupported("a signature older than Version 4", "set the client to Signature Version 4")),
    })
}

fn parse_signature(parameters: &str, head: &RequestHead) -> Result<ClientSignature, RefusalReason> {
    let malformed = || RefusalReason::Ambiguous("its AWS signature cannot be read".into());
    let parameter =
        |name| parameters.split(',').find_map(|part| part.trim().strip_prefix(name)).ok_or_else(malformed);
    let [_, _, region, service, "aws4_request"] =
        parameter("Credential=")?.split('/').collect::<Vec<_>>()[..]
    else {
        return Err(malformed());
    };
    let host = head.origin.host.to_string();
    if CUSTOMER_CODE_HOSTS
        .iter()
        .any(|(label, host_service)| host.split('.').any(|part| part == *label) && service != *host_service)
    {
        return Err(RefusalReason::Ambiguous(
            "it is signed for another AWS service than the one at its host".into(),
        ));
    }
    let payload =
        head.headers.get(CONTENT_SHA256).map(|value| value.to_str().map_err(|_| malformed())).transpose()?;
    let length =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    match payload {
        Some(form) if form.starts_with("STREAMING-AWS4-") && form.ends_with("-EVENTS") => {
            return Err(unsupported(
                "a stream of signed events",
                "use an operation that takes its input whole",
            ));
        }
        Some(form) if form.starts_with("STREAMING-AWS4-") => {
            return Err(unsupported(
                "an upload in signed chunks",
                "switch the client's payload signing or chunked encoding off",
            ));
        }
        None if length.is_some_and(|length| length > MAX_HASHED_BYTES) => return Err(TOO_LARGE),
        _ => {}
    }
    let headers = parameter("SignedHeaders=")?.split(';').map(str::to_ascii_lowercase).collect();
    Ok(ClientSignature {
        region: region.into(),
        service: service.into(),
        headers,
        payload: payload.map(Into::into),
    })
}

impl ClientSignature {
    /// Replaces the client's signature with one made with the real key, hashing the body first if needed.
    pub async fn apply(
        &self,
        head: &mut RequestHead,
        body: &mut RequestBody,
        secret: &str,
    ) -> Result<(), RefusalReason> {
        let whole;
        let payload = match &self.payload {
            Some(stated) => SignableBody::Precomputed(stated.clone()),
            None => {
                let began = Instant::now();
                whole = match body.peek(MAX_HASHED_BYTES + 1, BODY_TIMEOUT).await {
                    (bytes, _) if bytes.len() > MAX_HASHED_BYTES => return Err(TOO_LARGE),
                    (bytes, true) => bytes,
                    (_, false) if began.elapsed() >= BODY_TIMEOUT => return Err(TOO_SLOW),
                    (_, false) => return Err(RefusalReason::ClientGone),
                };
                SignableBody::Bytes(&whole)
            }
        };
        head.headers.remove(SECURITY_TOKEN);
        let signed = self
            .signature_headers(head, payload, secret)
            .ok_or_else(|| RefusalReason::Ambiguous("it cannot be put into AWS's canonical form".into()))?;
        for (name, mut value) in signed {
            value.set_sensitive(true);
            head.headers.insert(name, value);
        }
        Ok(())
    }

    /// Returns the headers of the new signature. The library's errors could quote the key, so they are
    /// dropped.
    fn signature_headers(
        &self,
        head: &RequestHead,
        payload: SignableBody<'_>,
        secret: &str,
    ) -> Option<Vec<(HeaderName, HeaderValue)>> {
        let key: AwsKey = serde_json::from_str(secret).ok()?;
        let token = key.session_token.map(|token| token.to_string());
        let identity =
            Credentials::new(key.access_key_id, key.secret_access_key.as_str(), token, None, "postern")
                .into();
        let mut settings = SigningSettings::default();
        if self.service == "s3" || self.service.starts_with("s3-") || self.service == "s3express" {
            // An object's key is signed as it is written.
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let parameters =
            SigningParams::builder().identity(&identity).region(&self.region).name(&self.service);
        let parameters = parameters.time(SystemTime::now()).settings(settings).build().ok()?.into();

        let authority = head.authority();
        let covered = head
            .headers
            .iter()
            .filter(|(name, _)| *name != "host" && self.headers.iter().any(|signed| signed == name.as_str()));
        let covered = covered
            .map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)))
            .collect::<Option<Vec<_>>>()?;
        let query = head.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("https://{authority}{}{query}", head.path);
        let headers = covered.into_iter().chain([("host", authority.as_str())]);
        let (instructions, _) =
            sign(SignableRequest::new(head.method.as_str(), url, headers, payload).ok()?, &parameters)
                .ok()?
                .into_parts();
        instructions.headers().map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
    }
}
