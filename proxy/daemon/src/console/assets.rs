//! The page's files, which are part of the binary.

macro_rules! embedded {
    ($path:expr, $($name:literal),+) => {
        match $path {
            $($name => include_str!(concat!("../../page/", $name)),)+
            _ => return None,
        }
    };
}

/// A file's media type and text.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let name = Some(path.strip_prefix('/')?).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let text = embedded!(
        name,
        "index.html",
        "icon.svg",
        "style.css",
        "main.js",
        "api.js",
        "dom.js",
        "proof.js",
        "approvals.js",
        "card.js",
        "seen.js",
        "sessions.js",
        "activity.js",
        "chain.js",
        "chart.js",
        "credentials.js",
        "policy.js",
        "passkeys.js"
    );
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((kind, text))
}
