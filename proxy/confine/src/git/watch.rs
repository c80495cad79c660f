//! The report, at the end of a run, of changes that would make git run a program outside.
//!
//! git's settings cannot be read-only, since `git remote add` and `git push -u` write them.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::nested;
use super::snapshot::Snapshot;
use super::unreported::Marker;

/// Knows what git's settings and hooks were when a run started.
pub struct GitWatch {
    work_trees: Vec<PathBuf>,
    before: Snapshot,
    markers: PathBuf,
    marker: Marker,
    started: Instant,
}

impl GitWatch {
    pub(crate) fn start(work_trees: &[PathBuf], kept_folder: &Path) -> io::Result<Self> {
        let markers = kept_folder.join("unreported");
        Ok(Self {
            work_trees: work_trees.to_owned(),
            marker: Marker::create(&markers)?,
            before: Snapshot::take(work_trees),
            markers,
            started: Instant::now(),
        })
    }

    /// Passes a notice to `show` if there are changes. If that fails, the project's next run reports them.
    pub fn report(mut self, show: impl FnOnce(&str) -> io::Result<()>) {
        let mut markers = Marker::left_in(&self.markers);
        if let Some(since) = markers.iter().map(|marker| marker.started).min() {
            self.before.forget_changes_since(since);
        }
        markers.push(self.marker);
        let mut now = Snapshot::take(&self.work_trees);
        // Nested repositories are not searched for at the start, so only their files' times tell what has changed.
        let nested = nested::work_trees(&self.work_trees, self.started.elapsed());
        if let Some(since) = markers.iter().map(|marker| marker.started).min() {
            now.add_nested(&nested, since);
        }

        let changes = now.changes_from(&self.before);
        if !changes.is_empty() {
            let notice = format!(
                "these changes can make git run a program outside the sandbox; check them before you use git here:\n  {}",
                changes.join("\n  ")
            );
            if let Err(error) = show(&notice) {
                tracing::debug!("the changes to git's settings are left for the next run to report: {error}");
                return;
            }
        }
        for marker in markers {
            marker.remove();
        }
    }
}
