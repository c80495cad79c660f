//! A request's head, parsed once. What is judged and what is sent both come from this value.

use http::header::{CONNECTION, COOKIE, EXPECT, HOST, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Uri, Version};
use percent_encoding::percent_decode_str;
use postern_audit::Target;
use postern_gate::config::AlpnPreference;
use postern_gate::refusal::RefusalReason;
use postern_types::{Origin, RequestPath, Scheme, text};
use postern_vault::Secrets;

use crate::body::Upload;
use crate::headers::{has_token, has_transfer_coding, remove_hop_by_hop};
use crate::pool::Connection;
use crate::{HEAD_TOO_LARGE, MAX_FIELDS, MAX_HEAD_BYTES};

/// Many frameworks take the method from one of these when it is there.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const MAX_METHOD_LENGTH: usize = 32;
const LOGGED_PATH_LENGTH: usize = 2048;
const LOGGED_QUERY_FIELDS: usize = 32;

/// How a request reached the gateway.
#[derive(Clone)]
pub(crate) enum Route {
    /// Straight to the proxy port, naming its origin in its target.
    Proxy,
    Tunnel(Origin),
    /// By a way that is refused, whatever the request says.
    Refused(RefusalReason),
}

pub(crate) struct Head {
    pub method: Method,
    /// Each method that the server may take this request to have.
    pub methods: Vec<String>,
    pub origin: Origin,
    pub path: RequestPath,
    pub query: Option<String>,
    /// Without those of the hop.
    pub headers: HeaderMap,
    pub is_websocket: bool,
    version: Version,
    /// The client wrote the port although it is the default. A signature may cover that.
    names_port: bool,
    takes_trailers: bool,
    /// The letter case of the field names.
    extensions: Extensions,
}

/// A query's fields, as decoded name and undecoded text.
pub(crate) fn fields(query: Option<&str>) -> impl Iterator<Item = (String, &str)> {
    let fields = query.into_iter().flat_map(|query| query.split('&'));
    fields.map(|field| (decode(field.split('=').next().unwrap_or_default()), field))
}

pub(crate) fn value_of(field: &str) -> String {
    decode(field.split_once('=').unwrap_or_default().1)
}

fn decode(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}

fn methods(own: &Method, headers: &HeaderMap, query: Option<&str>) -> Vec<String> {
    // Gateways in the manner of CGI read `_` and `-` in a field's name alike.
    let dashed = |byte| if byte == b'_' { b'-' } else { byte };
    let is_override =
        |name: &str| METHOD_OVERRIDES.iter().any(|known| name.bytes().map(dashed).eq(known.bytes()));
    let overrides = headers.iter().filter(|(name, _)| is_override(name.as_str()));
    let overrides = overrides.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let in_query = fields(query).filter(|(name, _)| name == "_method").map(|(_, field)| value_of(field));
    let named: Vec<String> = overrides.chain(in_query).collect();
    let named =
        named.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|method| !method.is_empty());
    let mut methods: Vec<_> = named.chain([own.as_str()]).map(str::to_ascii_uppercase).collect();
    methods.sort();
    methods.dedup();
    methods
}

impl Head {
    pub fn parse(route: Route, parts: Parts) -> Result<Self, RefusalReason> {
        let Parts { method, uri, version, mut headers, extensions, .. } = parts;
        let scheme = uri.scheme_str().map(|scheme| {
            scheme.parse::<Scheme>().map_err(|_| RefusalReason::ambiguous("only http and https are proxied"))
        });
        let (scheme, authority) = (scheme.transpose()?, uri.authority().map(|authority| authority.as_str()));
        let origin = match (route, scheme.zip(authority)) {
            (Route::Refused(refusal), _) => return Err(refusal),
            (Route::Tunnel(origin), _) => origin,
            (Route::Proxy, Some((scheme, authority))) => {
                Origin::new(scheme, authority).map_err(RefusalReason::ambiguous)?
            }
            (Route::Proxy, None) => {
                return Err(RefusalReason::ambiguous(
                    "this port is a proxy, not a web server; `postern env` prints the settings for it",
                ));
            }
        };
        let mut names_port = false;
        for named in authority
            .into_iter()
            .chain(headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default()))
        {
            if Origin::new(scheme.unwrap_or(origin.scheme), named).as_ref() != Ok(&origin) {
                return Err(RefusalReason::ambiguous(format!(
                    "it is addressed to {origin}, but its Host or target names another origin"
                )));
            }
            names_port = named.ends_with(&format!(":{}", origin.port));
        }
        let size: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        if size + uri.path_and_query().map_or(0, |target| target.as_str().len()) > MAX_HEAD_BYTES
            || headers.len() > MAX_FIELDS
        {
            return Err(HEAD_TOO_LARGE);
        }
        if method == Method::CONNECT || method.as_str().len() > MAX_METHOD_LENGTH {
            return Err(RefusalReason::ambiguous("this method cannot be used here"));
        }
        if has_transfer_coding(&headers) {
            return Err(RefusalReason::ambiguous("the only transfer coding that is relayed is chunked"));
        }
        // Any other upgrade, such as h2c, would carry requests that the gate never sees, so it is dropped.
        let is_websocket = method == Method::GET
            && has_token(&headers, CONNECTION, "upgrade")
            && has_token(&headers, UPGRADE, "websocket");
        let takes_trailers = has_token(&headers, TE, "trailers");
        remove_hop_by_hop(&mut headers);
        let path = match uri.path() {
            "*" if method == Method::OPTIONS => RequestPath::asterisk(),
            path => path.parse().map_err(RefusalReason::ambiguous)?,
        };
        let query = uri.query().map(str::to_owned);
        Ok(Self {
            methods: methods(&method, &headers, query.as_deref()),
            method,
            origin,
            path,
            query,
            headers,
            is_websocket,
            version,
            names_port,
            takes_trailers,
            extensions,
        })
    }

    /// Whether HTTP promises that sending it twice does no more than sending it once.
    pub fn is_idempotent(&self) -> bool {
        let is_idempotent =
            |method: &String| ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"].contains(&method.as_str());
        self.methods.iter().all(is_idempotent)
            || self.headers.get("idempotency-key").is_some_and(|key| !key.is_empty())
    }

    /// The method as people and the log see it: `POST as DELETE` if it is overridden.
    fn describe_method(&self) -> String {
        let others = self.methods.iter().filter(|method| !method.eq_ignore_ascii_case(self.method.as_str()));
        others.fold(self.method.as_str().to_owned(), |words, other| format!("{words} as {other}"))
    }

    /// Method and whole URL.
    pub fn describe(&self) -> String {
        format!("{} {}{}", self.describe_method(), self.origin, self.path_and_query())
    }

    fn path_and_query(&self) -> String {
        self.query
            .as_ref()
            .map_or_else(|| self.path.as_str().to_owned(), |query| format!("{}?{query}", self.path))
    }

    pub fn target(&self, secrets: Option<&Secrets>) -> Target {
        let logged =
            |secrets: &Secrets, text: &str, limit| text::shorten(&secrets.redact(text), limit).into_owned();
        // A field without `=` is all value.
        let names =
            fields(self.query.as_deref()).filter(|(_, field)| field.contains('=')).take(LOGGED_QUERY_FIELDS);
        Target::Http {
            method: secrets.map_or_else(
                || self.method.to_string(),
                |secrets| logged(secrets, &self.describe_method(), 100),
            ),
            origin: self.origin.clone(),
            path: secrets.map(|secrets| logged(secrets, self.path.as_str(), LOGGED_PATH_LENGTH)),
            query_fields: names.filter_map(|(name, _)| Some(logged(secrets?, &name, 64))).collect(),
            content: None,
        }
    }

    pub fn expects_continue(&self) -> bool {
        self.version == Version::HTTP_11 && has_token(&self.headers, EXPECT, "100-continue")
    }

    pub fn alpn(&self) -> AlpnPreference {
        match self.version {
            _ if self.is_websocket => AlpnPreference::Http1Only,
            Version::HTTP_2 => AlpnPreference::Http2First,
            _ => AlpnPreference::Http1First,
        }
    }

    /// `Host` or `:authority`, exactly as it is sent.
    pub fn authority(&self) -> String {
        match self.names_port {
            true => format!("{}:{}", self.origin.host.in_url(), self.origin.port),
            false => self.origin.authority(),
        }
    }

    /// Whether an upstream proxy can pass it on as it is.
    pub fn may_be_forwarded(&self) -> bool {
        self.origin.scheme == Scheme::Http && !self.is_websocket && self.path != RequestPath::asterisk()
    }

    /// The request as it goes on `connection`.
    pub fn into_request(
        mut self,
        body: Upload,
        connection: &Connection,
    ) -> Result<Request<Upload>, http::Error> {
        let (authority, http2, forwarder) =
            (self.authority(), connection.is_http2(), connection.forwarder.as_ref());
        let mut uri = Uri::builder().path_and_query(self.path_and_query());
        let mut headers = HeaderMap::with_capacity(self.headers.len() + 3);
        if http2 || forwarder.is_some() {
            uri = uri.scheme(self.origin.scheme.into_str()).authority(authority.as_str());
        }
        if !http2 {
            headers.insert(HOST, authority.try_into()?);
            if self.version == Version::HTTP_2 && self.headers.contains_key(COOKIE) {
                // HTTP/2 may split cookies over several fields; HTTP/1.1 may not.
                let crumbs: Vec<_> = self.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
                let cookie = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))?;
                self.headers.insert(COOKIE, cookie);
            }
        }
        headers.extend(
            self.headers
                .iter()
                .filter(|(name, _)| **name != HOST)
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        headers.extend(
            forwarder.and_then(|forwarder| Some((PROXY_AUTHORIZATION, forwarder.authorization.clone()?))),
        );
        if self.takes_trailers {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        if !http2 {
            if body.has_unknown_length() {
                // Said outright, or a GET's body would be left out.
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            if self.is_websocket {
                headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
                headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
            } else if self.takes_trailers {
                headers.insert(CONNECTION, HeaderValue::from_static("TE"));
            }
        }
        let mut request = Request::builder().method(self.method).uri(uri.build()?).body(body)?;
        (*request.headers_mut(), *request.extensions_mut()) = (headers, self.extensions);
        Ok(request)
    }
}
