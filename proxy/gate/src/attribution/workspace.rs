//! What a root is working on: its folder, the git branch and revision there, and its terminal.
//!
//! The agent controls that folder, so git itself, which runs what a repository's settings tell it to,
//! is never started in it. Only values that look like a ref or a revision are kept.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use postern_audit::Workspace;
use postern_types::ProcessKey;
use postern_types::file::read_text;

use crate::limits::{KeyedSemaphore, threads};

const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Each root has one read at a time, so that a folder on a hung mount costs one thread and not one for each call.
static READS_BY_ROOT: LazyLock<KeyedSemaphore<ProcessKey>> = LazyLock::new(|| KeyedSemaphore::new(1));

/// Reads the workspace of `root`. No decision depends on it, so whatever cannot be read in time is left out.
pub(crate) async fn find_workspace(
    root: ProcessKey,
    run: Option<ProcessKey>,
    task: Option<String>,
) -> Workspace {
    let finding = async {
        let permit = READS_BY_ROOT.of(root).acquire_owned().await.ok()?;
        let read = threads::FOLDERS.run(move || {
            let _permit = permit;
            read_workspace(root, run)
        });
        read.await.ok()
    };
    let found = tokio::time::timeout(READ_TIMEOUT, finding).await.ok().flatten();
    if found.is_none() {
        tracing::debug!(pid = root.pid, "the working folder of a new session could not be read in time");
    }
    Workspace { task, ..found.unwrap_or_default() }
}

fn read_workspace(root: ProcessKey, run: Option<ProcessKey>) -> Workspace {
    let folder = postern_os::working_folder(root.pid).ok();
    let (branch, revision) = folder.as_deref().and_then(read_head).unwrap_or_default();
    Workspace {
        task: None,
        folder: folder.map(|folder| folder.to_string_lossy().into_owned()),
        branch,
        revision,
        // A confined agent has a terminal of its own, so the one that the person knows is that of its run.
        terminal: postern_os::terminal_of(run.unwrap_or(root).pid),
    }
}

fn read_line(path: PathBuf) -> Option<String> {
    Some(read_text(&path, 4096).ok()?.trim_end().to_owned())
}

fn parse_revision(text: &str) -> Option<String> {
    (matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| text.to_owned())
}

/// Returns the branch and the revision of the git repository that contains `folder`.
fn read_head(folder: &Path) -> Option<(Option<String>, Option<String>)> {
    let top = folder.ancestors().find(|folder| folder.join(".git").exists())?;
    // In a linked work tree or a submodule, `.git` is a file that points elsewhere.
    let git = read_line(top.join(".git"))
        .and_then(|text| Some(top.join(text.strip_prefix("gitdir: ")?)))
        .unwrap_or(top.join(".git"));
    let head = read_line(git.join("HEAD"))?;
    let Some(name) = head.strip_prefix("ref: ") else { return Some((None, parse_revision(&head))) };
    // A repository that keeps its refs in tables names the branch `.invalid` here.
    let branch = name
        .strip_prefix("refs/heads/")
        .filter(|branch| !branch.starts_with('.') && !branch.contains(".."))?;
    let shared = read_line(git.join("commondir")).map_or(git.clone(), |common| git.join(common));
    let packed = || {
        let refs = read_text(&shared.join("packed-refs"), 16 << 20).ok()?;
        refs.lines().find_map(|line| parse_revision(line.strip_suffix(name)?.strip_suffix(' ')?))
    };
    Some((
        Some(branch.to_owned()),
        read_line(shared.join(name)).and_then(|text| parse_revision(&text)).or_else(packed),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_git_on_loose_packed_linked_and_detached_heads() {
        let top = tempfile::tempdir().unwrap();
        let git = |arguments: &str| {
            let mut git = std::process::Command::new("git");
            git.args("-c user.name=t -c user.email=t@a.test".split(' ')).args(arguments.split(' '));
            let output = git.env("HOME", top.path()).current_dir(top.path()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            Some(String::from_utf8(output.stdout).unwrap().trim().to_owned())
        };
        git("init -b fix/one");
        git("commit --allow-empty -m first");
        let revision = git("rev-parse HEAD");
        assert_eq!(read_head(top.path()), Some((Some("fix/one".into()), revision.clone())));
        git("worktree add -b two linked");
        git("pack-refs --all");
        assert_eq!(read_head(&top.path().join("linked/src")), Some((Some("two".into()), revision.clone())));
        git("checkout --detach");
        assert_eq!(read_head(top.path()), Some((None, revision)));
    }
}
