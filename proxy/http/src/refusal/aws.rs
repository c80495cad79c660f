//! Refusals for AWS's SDKs, which print an error only if it is in the form of the service's own protocol.

use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use postern_types::Code;
use quick_xml::escape::escape;
use serde_json::json;

/// The services other than S3 whose REST API answers in XML.
const XML_SERVICES: [&str; 2] = ["cloudfront", "route53"];

/// The forms that AWS's errors take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AwsErrorFormat {
    Json,
    Cbor,
    /// The query protocol, and REST with XML.
    Xml,
    Ec2,
    S3,
}

impl AwsErrorFormat {
    /// Returns `None` if the request has no AWS signature.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let signature = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("AWS4-")?;
        let service = signature.split_once("/aws4_request")?.0.rsplit('/').next()?;
        let is_form = headers
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
        Some(match service {
            "s3" | "s3express" | "s3-object-lambda" => Self::S3,
            "ec2" => Self::Ec2,
            _ if headers.contains_key("smithy-protocol") => Self::Cbor,
            _ if is_form || XML_SERVICES.contains(&service) => Self::Xml,
            _ => Self::Json,
        })
    }

    /// Returns the content type and the body. `usual` is the refusal's usual JSON, which JSON's form extends.
    pub fn render(self, code: Code, message: &str, mut usual: serde_json::Value) -> (&'static str, Vec<u8>) {
        let fields = format!("<Code>{code}</Code><Message>{}</Message>", escape(message));
        let xml = |body: String| ("application/xml", body.into_bytes());
        match self {
            Self::Json => {
                if let Some(fields) = usual.as_object_mut() {
                    fields.insert("__type".into(), json!(code));
                }
                ("application/json", usual.to_string().into_bytes())
            }
            Self::Cbor => {
                let error = json!({ "__type": code, "message": message });
                ("application/cbor", serde_cbor_2::to_vec(&error).unwrap_or_default())
            }
            Self::Xml => {
                xml(format!("<ErrorResponse><Error><Type>Sender</Type>{fields}</Error></ErrorResponse>"))
            }
            Self::Ec2 => xml(format!("<Response><Errors><Error>{fields}</Error></Errors></Response>")),
            Self::S3 => xml(format!("<Error>{fields}</Error>")),
        }
    }
}
