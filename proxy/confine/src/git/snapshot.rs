//! The files that can make git run a program, and what has changed in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use postern_types::{file, text};

use super::{MAX_FILE_BYTES, common_directory, settings, with_includes, with_submodules};
use crate::lists::FILES;
use crate::paths::{entries, matches, resolve};

/// The person's `PATH` may include folders that the agent could write, such as `.venv/bin`.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin";

#[derive(PartialEq)]
enum Watched {
    /// The contents of a file of settings, if it could be read.
    Settings(Option<Vec<u8>>),
    /// A hook's contents, if it could be read, and its mode.
    Hook(Option<Vec<u8>>, u32),
    /// The contents of a file that tells git where to find its settings.
    Pointer(Option<Vec<u8>>),
}

/// The settings and hooks of some work trees at one moment.
pub(super) struct Snapshot {
    work_trees: Vec<PathBuf>,
    files: BTreeMap<PathBuf, Watched>,
}

impl Snapshot {
    pub fn take(work_trees: &[PathBuf]) -> Self {
        let mut snapshot = Self { work_trees: work_trees.to_owned(), files: BTreeMap::new() };
        for work_tree in work_trees {
            let dot_git = work_tree.join(".git");
            if !fs::symlink_metadata(&dot_git).is_ok_and(|metadata| metadata.is_dir()) {
                snapshot.add(dot_git, Watched::Pointer);
            }
            if let Some(common) = common_directory(work_tree) {
                snapshot.add_repository(work_tree, &common);
            }
        }
        snapshot
    }

    /// Adds those files of further work trees that have changed since the given time.
    pub fn add_nested(&mut self, work_trees: &[PathBuf], since: SystemTime) {
        let mut nested = Self { work_trees: Vec::new(), files: BTreeMap::new() };
        for work_tree in work_trees {
            match common_directory(work_tree) {
                Some(common) => nested.add_repository(work_tree, &common),
                None => nested.add(work_tree.join(".git"), Watched::Pointer),
            }
        }
        self.files.extend(nested.files.into_iter().filter(|(path, _)| has_changed_since(path, since)));
    }

    /// Forgets the files that have changed since the given time, so that all they hold counts as new.
    pub fn forget_changes_since(&mut self, since: SystemTime) {
        self.files.retain(|path, _| !has_changed_since(path, since));
    }

    fn add_repository(&mut self, work_tree: &Path, common: &Path) {
        for directory in with_submodules(common) {
            self.add_hooks(&directory.join("hooks"));
            self.add_settings(work_tree, directory.join("config"));
            let linked = entries(&directory.join("worktrees")).into_iter().map(|(path, _)| path);
            for directory in linked.chain([directory]) {
                self.add_settings(work_tree, directory.join("config.worktree"));
                if !is_usual_commondir(&directory) {
                    self.add(directory.join("commondir"), Watched::Pointer);
                }
            }
        }
    }

    fn add_settings(&mut self, work_tree: &Path, file: PathBuf) {
        for file in with_includes(file, None) {
            for hooks in settings(&file, "hookspath") {
                self.add_hooks(&work_tree.join(hooks));
            }
            self.add(file, Watched::Settings);
        }
    }

    fn add(&mut self, path: PathBuf, kind: impl FnOnce(Option<Vec<u8>>) -> Watched) {
        if fs::symlink_metadata(&path).is_ok() {
            let contents = file::read_bytes(&path, MAX_FILE_BYTES).ok().map(|bytes| bytes.to_vec());
            self.files.insert(path, kind(contents));
        }
    }

    fn add_hooks(&mut self, folder: &Path) {
        // git runs only names without an extension, which leaves out its `.sample` files.
        for (path, _) in entries(folder).into_iter().filter(|(path, _)| path.extension().is_none()) {
            let mode = fs::metadata(&path).map_or(0, |metadata| metadata.mode());
            self.add(path, |contents| Watched::Hook(contents, mode));
        }
    }

    /// Describes each change since `earlier` that can make git run a program, one to a line.
    pub fn changes_from(&self, earlier: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for (path, now) in &self.files {
            let before = earlier.files.get(path);
            if before == Some(now) {
                continue;
            }
            let descriptions = match now {
                Watched::Hook(..) => vec!["this hook is new or changed".to_owned()],
                Watched::Pointer(_) => {
                    vec!["this now says where git finds its settings and hooks".to_owned()]
                }
                Watched::Settings(now) => self.describe_settings(path, before, now.as_deref()),
            };
            for description in descriptions {
                changes.push(text::printable(&format!("{}: {description}", path.display())).into_owned());
            }
        }
        changes
    }

    fn describe_settings(&self, path: &Path, before: Option<&Watched>, now: Option<&[u8]>) -> Vec<String> {
        let Some(now) = now.and_then(parse_settings) else {
            return vec!["these settings changed, and could not be checked".to_owned()];
        };
        let before = match before {
            Some(Watched::Settings(Some(contents))) => parse_settings(contents).unwrap_or_default(),
            _ => BTreeSet::new(),
        };
        let added = now.difference(&before).filter(|(name, value)| {
            runs_program(name, value) && !(name == "core.worktree" && self.is_submodule_folder(path, value))
        });
        added
            .map(|(name, value)| format!("{} = {}", text::shorten(name, 100), text::shorten(value, 200)))
            .collect()
    }

    /// `git submodule add` points the new repository at a folder in the project, where git can do no harm.
    fn is_submodule_folder(&self, settings: &Path, folder: &str) -> bool {
        let folder = resolve(&settings.with_file_name(folder)).path;
        self.work_trees.iter().filter_map(|work_tree| folder.strip_prefix(work_tree).ok()).any(|relative| {
            !relative.as_os_str().is_empty() && !relative.iter().any(|name| name.eq_ignore_ascii_case(".git"))
        })
    }
}

/// Goes by the time of the last change to the inode, which the agent cannot set back.
fn has_changed_since(path: &Path, since: SystemTime) -> bool {
    [fs::symlink_metadata(path), fs::metadata(path)].into_iter().flatten().any(|metadata| {
        let changed = Duration::new(metadata.ctime().cast_unsigned(), metadata.ctime_nsec() as u32);
        SystemTime::UNIX_EPOCH + changed >= since
    })
}

/// `git worktree add` writes this file, and it leads to the settings that are watched already.
fn is_usual_commondir(directory: &Path) -> bool {
    directory.parent().is_some_and(|parent| parent.ends_with("worktrees"))
        && file::read_text(&directory.join("commondir"), 64).is_ok_and(|text| text.trim_end() == "../..")
}

fn runs_program(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    value.starts_with("ext::")
        || FILES.git_settings_that_run_programs.iter().any(|pattern| matches(pattern, &name))
}

/// Has git parse the settings, so that they are read here exactly as they will be later. It runs none of them.
fn parse_settings(contents: &[u8]) -> Option<BTreeSet<(String, String)>> {
    let mut command = Command::new("git");
    command.args(["config", "--file", "-", "--no-includes", "--null", "--list"]);
    command.env_clear().env("PATH", SYSTEM_PATH).current_dir("/");
    let mut git = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut input = git.stdin.take()?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(contents));
        git.wait_with_output().ok().filter(|output| output.status.success())
    })?;
    let listing = String::from_utf8_lossy(&output.stdout);
    let pairs = listing.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "")));
    Some(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}
