//! Turning the patterns of lists and settings into real paths.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::path::{Component, Path, PathBuf};

use wildmatch::WildMatch;

const XDG_FOLDERS: [(&str, &str); 4] = [
    ("~/.config/", "XDG_CONFIG_HOME"),
    ("~/.cache/", "XDG_CACHE_HOME"),
    ("~/.local/share/", "XDG_DATA_HOME"),
    ("~/.local/state/", "XDG_STATE_HOME"),
];

/// Linux gives up on a path after as many.
const MAX_LINKS: usize = 40;

/// Whether `text` matches `pattern`, in which `*` stands for any characters.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        // Most texts fail on the start, which spares compiling the pattern.
        Some((start, _)) => text.starts_with(start) && WildMatch::new(pattern).matches(text),
        None => pattern == text,
    }
}

/// Returns the paths that a pattern of a built-in list stands for. A variable may hold a list of paths, or a
/// `unix://` address.
pub(crate) fn expand(
    pattern: &str,
    homes: &[PathBuf],
    variables: &BTreeMap<OsString, OsString>,
) -> Vec<PathBuf> {
    let below_variable = |name: &str, rest: &str| -> Vec<PathBuf> {
        let Some(value) = variables.get(OsStr::new(name)) else { return Vec::new() };
        let value = value.to_str().and_then(|text| text.strip_prefix("unix://")).map_or(&**value, OsStr::new);
        let folders = std::env::split_paths(value).filter(|path| path.is_absolute());
        folders.flat_map(|folder| glob(&folder, rest)).collect()
    };
    if let Some(pattern) = pattern.strip_prefix('$') {
        let (name, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        return below_variable(name, rest);
    }
    let Some(rest) = pattern.strip_prefix("~/") else { return glob(Path::new("/"), pattern) };
    let mut paths: Vec<_> = homes.iter().flat_map(|home| glob(home, rest)).collect();
    for (prefix, name) in XDG_FOLDERS {
        if let Some(rest) = pattern.strip_prefix(prefix) {
            paths.extend(below_variable(name, rest));
        }
    }
    paths
}

/// Returns `pattern` below `base`, or from the root if it is absolute. Only names with `*` need to exist.
pub(crate) fn glob(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![if pattern.starts_with('/') { PathBuf::from("/") } else { base.to_owned() }];
    for name in pattern.split('/').filter(|name| !name.is_empty()) {
        if name.contains('*') {
            let is_match = |path: &PathBuf| {
                path.file_name().is_some_and(|found| matches(name, &found.to_string_lossy()))
            };
            paths =
                paths.iter().flat_map(|path| entries(path)).map(|(path, _)| path).filter(is_match).collect();
        } else {
            for path in &mut paths {
                path.push(name);
            }
        }
    }
    paths
}

/// Lists a folder. One that cannot be read has no entries.
pub(crate) fn entries(folder: &Path) -> Vec<(PathBuf, FileType)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect()
}

pub(crate) fn is_dot_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A path without symbolic links, which need not exist.
pub(crate) struct Resolved {
    pub path: PathBuf,
    /// What is at the path, if anything.
    pub kind: Option<FileType>,
    /// Each link that was followed, with its contents.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Follows the links in an absolute path. Unlike `canonicalize`, it reports them and accepts missing names.
pub(crate) fn resolve(path: &Path) -> Resolved {
    resolve_below(Path::new("/"), path)
}

/// As [`resolve`], for a path that is relative to a folder without links, which is not looked at again.
pub(crate) fn resolve_below(folder: &Path, path: &Path) -> Resolved {
    let mut resolved = Resolved { path: folder.to_owned(), kind: None, links: Vec::new() };
    resolved.follow(if path.as_os_str().is_empty() { Path::new(".") } else { path });
    resolved
}

impl Resolved {
    fn follow(&mut self, path: &Path) {
        let mut is_in_missing_folder = false;
        for component in path.components() {
            match component {
                Component::ParentDir => {
                    self.path.pop();
                    is_in_missing_folder = false;
                }
                Component::CurDir => {}
                name => self.path.push(name),
            }
            if is_in_missing_folder {
                continue;
            }
            self.kind = fs::symlink_metadata(&self.path).ok().map(|metadata| metadata.file_type());
            is_in_missing_folder = self.kind.is_none();
            if self.kind.is_some_and(|kind| kind.is_symlink()) {
                self.kind = None;
                if self.links.len() < MAX_LINKS
                    && let Ok(target) = fs::read_link(&self.path)
                {
                    self.links.push((self.path.clone(), target.clone()));
                    self.path.pop();
                    self.follow(&target);
                }
            }
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind.is_some_and(|kind| kind.is_dir())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_to_names_that_do_not_exist_and_loops_end() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("../a/b", root.join("a/link")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let resolved = resolve(&root.join("a/link/../missing/file"));
        assert_eq!((resolved.path, resolved.kind), (root.join("a/missing/file"), None));
        assert_eq!(resolved.links, [(root.join("a/link"), "../a/b".into())]);
        assert_eq!(resolve(&root.join("loop")).kind, None);
    }

    #[test]
    fn patterns_follow_homes_and_variables() {
        let variables = [("XDG_CONFIG_HOME", "/xdg"), ("LIST", "/a:relative:/b"), ("HOST", "unix:///d.sock")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        let expanded = |pattern| expand(pattern, &["/home/u".into()], &variables);
        assert_eq!(expanded("~/.config/gh"), ["/home/u/.config/gh", "/xdg/gh"].map(PathBuf::from));
        assert_eq!(expanded("$LIST/x"), ["/a/x", "/b/x"].map(PathBuf::from));
        assert_eq!(expanded("$HOST"), [PathBuf::from("/d.sock")]);
        assert!(expanded("$UNSET/x").is_empty());
    }
}
