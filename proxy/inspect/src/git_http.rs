//! git over HTTP: which of its services a path names, and how to refuse so that git says why.

use postern_types::{Git, GitOperation};

use crate::git;
use crate::git::packet::{DATA_BAND, ERROR_BAND, PROGRESS_BAND};
use crate::json::Object;

/// A service of git's smart HTTP protocol or of Git LFS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `info/refs`, with which a fetch or a push starts.
    Listing,
    Fetch,
    Archive,
    Push,
    /// Asks where to download or upload large files.
    LfsBatch,
    /// The check of locks before a push.
    LfsVerify,
    LfsOther,
}

impl Service {
    /// The path suffix and the content type with which git itself asks for this service.
    pub fn usual_form(self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::Listing => ("/info/refs", ""),
            Self::Fetch => ("/git-upload-pack", "application/x-git-upload-pack-request"),
            Self::Archive => ("/git-upload-archive", "application/x-git-upload-archive-request"),
            Self::Push => ("/git-receive-pack", "application/x-git-receive-pack-request"),
            Self::LfsBatch => ("/info/lfs/objects/batch", "application/vnd.git-lfs+json"),
            Self::LfsVerify => ("/info/lfs/locks/verify", "application/vnd.git-lfs+json"),
            Self::LfsOther => return None,
        })
    }
}

/// Returns the repository and service that a lenient server would find in one interpretation of a path.
pub fn service(path: &str) -> Option<(String, Service)> {
    let path = path.split(['?', '#']).next()?.trim_end_matches('/').to_lowercase();
    let (parent, last) = path.rsplit_once('/')?;
    let (repository, service) = match (last.split(['.', ';']).next()?.trim(), parent.strip_suffix("/info")) {
        ("git-receive-pack", _) => (parent, Service::Push),
        ("git-upload-pack", _) => (parent, Service::Fetch),
        ("git-upload-archive", _) => (parent, Service::Archive),
        ("refs", Some(repository)) => (repository, Service::Listing),
        _ => match path.split_once("/info/lfs/")? {
            (repository, "objects/batch") => (repository, Service::LfsBatch),
            (repository, "locks/verify") => (repository, Service::LfsVerify),
            (repository, _) => (repository, Service::LfsOther),
        },
    };
    Some((git::repository_name(repository).unwrap_or_default(), service))
}

/// Whether a body is empty, or starts with the length of a packet in git's format.
pub fn starts_with_packet(body: &[u8]) -> bool {
    body.iter().take(4).all(u8::is_ascii_hexdigit) && body.first().is_none_or(|first| *first == b'0')
}

/// Returns the operation of an LFS batch request. Anything but a plain download counts as a push.
pub fn lfs_operation(body: &[u8]) -> GitOperation {
    let operation =
        serde_json::from_slice::<Object>(body).ok().and_then(|batch| batch.get::<String>("operation")?);
    if operation.as_deref() == Some("download") { GitOperation::Fetch } else { GitOperation::Push }
}

const FLUSH: &[u8] = b"0000";
/// The most that a packet holds, in the smaller of git's two side-band formats.
const MAX_SIDE_BAND_BYTES: usize = 995;

/// Encodes `data` as a pkt-line, and truncates it if it does not fit.
pub fn packet(data: &[u8]) -> Vec<u8> {
    let data = data.get(..65_000).unwrap_or(data);
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}

fn side_band(number: u8, data: &[u8]) -> Vec<u8> {
    data.chunks(MAX_SIDE_BAND_BYTES).flat_map(|chunk| packet(&[&[number], chunk].concat())).collect()
}

/// A server's answer that fails a fetch.
pub fn failed_fetch(message: &str) -> Vec<u8> {
    packet(format!("ERR {message}").as_bytes())
}

/// A server's answer that fails a push whose refs are not known.
pub fn failed_push(message: &str) -> Vec<u8> {
    [side_band(PROGRESS_BAND, format!("{message}\n").as_bytes()), side_band(ERROR_BAND, b"\n")].concat()
}

/// Whether the push that begins with `start` names this capability.
pub fn offers(start: &[u8], capability: &str) -> bool {
    let capabilities = start.split(|byte| *byte == 0).nth(1).unwrap_or_default();
    capabilities.windows(capability.len()).take(1024).any(|window| window == capability.as_bytes())
}

/// A server's answer that rejects each ref. `start` is the start of the request.
///
/// Returns `None` if the client did not ask for a status report.
pub fn rejected_push(start: &[u8], refs: &[Git], reason: &str, message: &str) -> Option<Vec<u8>> {
    // Without a report, git would take a status of 200 for success.
    if !offers(start, "report-status") {
        return None;
    }
    let lines = refs.iter().map(|git| packet(format!("ng {} {reason}\n", git.reference).as_bytes()));
    let report = [packet(b"unpack ok\n"), lines.flatten().collect(), FLUSH.into()].concat();
    if !offers(start, "side-band") {
        return Some(report);
    }
    let progress = side_band(PROGRESS_BAND, format!("{message}\n").as_bytes());
    Some([progress, side_band(DATA_BAND, &report), FLUSH.into()].concat())
}
