//! The managed folder: policies that root puts on a machine, and that no user of it can loosen.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use postern_inspect::Endpoints;
use postern_policy::Policies;
use postern_types::folder;
use postern_vault::Managed;

use super::files::{self, read_policies, skipped_around};
use crate::CommandError;

pub const MANAGED_FOLDER: &str = "/etc/postern/policies";

/// Declares endpoints that no user can take away: without one, a rule about its content would never match.
const ENDPOINTS: &str = "endpoints.toml";

/// Stands in while there is a folder and nothing in it has ever been valid: what it forbids is not known.
const REFUSE_ALL: &str = r#"@id("unreadable")
@reason("The managed policies of this machine cannot be loaded; `postern status` says why.")
forbid (principal, action, resource);"#;

/// Changes whenever anything in the folder does. It is cheap enough to take twice a second.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FolderVersion(Vec<(PathBuf, u64, i64, i64)>);

impl FolderVersion {
    pub fn now() -> Self {
        let folder = Path::new(MANAGED_FOLDER);
        let below = folder::entries(folder).flatten().map(|entry| entry.into_path());
        let stamp = |path: PathBuf| {
            path.metadata().ok().map(|meta| (path, meta.ino(), meta.ctime(), meta.ctime_nsec()))
        };
        Self(folder.parent().map(Path::to_owned).into_iter().chain(below).filter_map(stamp).collect())
    }
}

/// Whoever could replace a file, or a folder on the way to it, could loosen the policy.
fn check_owner(path: &Path) -> Result<(), CommandError> {
    let real = path.canonicalize().map_err(CommandError::file("read", path))?;
    for step in real.ancestors().chain(path.ancestors()).filter(|step| step.parent().is_some()) {
        let meta = step.metadata().map_err(CommandError::file("read", step))?;
        if meta.uid() != 0 || meta.mode() & 0o022 != 0 {
            return Err(CommandError::refused(format!(
                "{} must belong to root, and be writable by root alone",
                step.display()
            )));
        }
    }
    Ok(())
}

fn compile(files: &BTreeMap<String, String>) -> Result<Policies, CommandError> {
    let policies = files.iter().filter(|(name, _)| *name != ENDPOINTS);
    Policies::compile(policies.map(|(name, text)| (name.as_str(), text.as_str()))).map_err(|problems| {
        let first =
            problems.first().map(|problem| format!("{}:{}: {}", problem.file, problem.line, problem.message));
        CommandError::refused(format!("{MANAGED_FOLDER}/{}", first.unwrap_or_default()))
    })
}

pub(crate) fn endpoints(files: &BTreeMap<String, String>) -> Result<Endpoints, CommandError> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        endpoints: Endpoints,
    }
    let file = toml::from_str::<File>(files.get(ENDPOINTS).map_or("", String::as_str));
    file.map(|file| file.endpoints)
        .map_err(|error| CommandError::refused(format!("{MANAGED_FOLDER}/{ENDPOINTS}: {}", error.message())))
}

/// Endpoints that are passed over disable the rules that rely on them, so a near miss is refused.
fn check_endpoints_name(path: &Path, declared: &Path) -> Result<(), CommandError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_near_miss = matches!(name.trim().trim_end_matches(".txt"), ENDPOINTS | "endpoint.toml");
    if is_near_miss && path.canonicalize().ok() != declared.canonicalize().ok() {
        return Err(CommandError::refused(format!(
            "{} would be passed over; endpoints are read only from {}",
            path.display(),
            declared.display()
        )));
    }
    Ok(())
}

/// The folder's files, if all of them are root's and valid.
fn read() -> Result<BTreeMap<String, String>, CommandError> {
    let folder = Path::new(MANAGED_FOLDER);
    if folder.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return folder
            .parent()
            .filter(|above| above.exists())
            .map_or(Ok(()), check_owner)
            .map(|()| BTreeMap::new());
    }
    let declared = folder.join(ENDPOINTS);
    for entry in folder::entries(folder).flatten() {
        if !folder::is_hidden(folder, entry.path()) {
            check_owner(entry.path())?;
            check_endpoints_name(entry.path(), &declared)?;
        }
    }
    let mut files = read_policies(folder)?.files;
    if declared.symlink_metadata().is_ok() {
        files.insert(ENDPOINTS.to_owned(), files::read(&declared)?);
    }
    endpoints(&files).and(compile(&files)).map(|_| files)
}

/// What is in the folder now, for a command that works on files. None if there is nothing.
pub fn managed_policies() -> Result<Option<Policies>, CommandError> {
    Some(read()?).filter(|files| !files.is_empty()).as_ref().map(compile).transpose()
}

pub fn managed_endpoints() -> Result<Endpoints, CommandError> {
    endpoints(&read()?)
}

/// What follows `last`, going by the folder as it is now.
pub fn reread(last: &Managed) -> Managed {
    for sentence in skipped_around(Path::new(MANAGED_FOLDER)) {
        tracing::warn!("{}", postern_types::text::printable(&sentence));
    }
    match read() {
        Ok(files) => Managed { files, problem: None },
        Err(failure) => Managed { files: last.files.clone(), problem: Some(failure.message) },
    }
}

/// The user's policies, bound by the managed ones.
pub fn bind(own: Policies, managed: &Managed) -> Result<Policies, CommandError> {
    let refusing = || compile(&BTreeMap::from([(String::new(), REFUSE_ALL.to_owned())]));
    Ok(match (managed.files.is_empty(), &managed.problem) {
        (true, None) => own,
        (true, Some(_)) => own.with_managed(&refusing()?),
        (false, _) => own.with_managed(&compile(&managed.files).or_else(|_| refusing())?),
    })
}

/// What is wrong with the folder, and what holds meanwhile.
pub fn trouble(managed: &Managed) -> Option<String> {
    let meanwhile =
        if managed.files.is_empty() { "Every call is refused" } else { "The last good set stays in force" };
    managed.problem.as_ref().map(|problem| format!("{problem}. {meanwhile} until root mends that"))
}
