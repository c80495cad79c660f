//! Finding the repositories within a project, which git enters as submodules and the person with `cd`.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// How many names the search reads. It grows with the run, so that it never takes a noticeable share of the time.
const NAMES_AT_LEAST: u128 = 1_000;
const NAMES_PER_MILLISECOND: u128 = 10;
const NAMES_AT_MOST: u128 = 2_000_000;

/// Returns the work trees below `projects`, for a run that took `duration`. Upper folders are searched first.
pub(super) fn work_trees(projects: &[PathBuf], duration: Duration) -> Vec<PathBuf> {
    let mut names_left = (NAMES_AT_LEAST + duration.as_millis() * NAMES_PER_MILLISECOND).min(NAMES_AT_MOST);
    let mut found = Vec::new();
    let mut folders: VecDeque<_> = projects.iter().cloned().collect();
    while let Some(folder) = folders.pop_front() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if names_left == 0 {
                tracing::debug!("stopped searching for repositories in {}", folder.display());
                return found;
            }
            names_left -= 1;
            if entry.file_name().eq_ignore_ascii_case(".git") {
                if !projects.contains(&folder) {
                    found.push(folder.clone());
                }
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(entry.path());
            }
        }
    }
    found
}
