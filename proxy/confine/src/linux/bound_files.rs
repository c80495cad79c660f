//! Single files that the agent can write, such as `~/.claude.json`.
//!
//! A mount follows the file and not its name. If a program outside replaces the file during the run, the agent goes
//! on writing to the old one, which would vanish with the sandbox.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use postern_types::file;

use crate::{Access, Plan};

/// The folder of the kept layer that holds the agent's versions of such files.
const RESCUED: &str = "replaced";

pub(super) struct BoundFiles(Vec<BoundFile>);

struct BoundFile {
    path: PathBuf,
    file: File,
    modified: SystemTime,
}

impl BoundFiles {
    pub fn open(plan: &Plan) -> Self {
        let open = |path: &Path| {
            let file = path.is_file().then(|| file::open_regular(path))?.ok()?;
            Some(BoundFile { path: path.to_owned(), modified: file.metadata().ok()?.modified().ok()?, file })
        };
        let writable = plan.rules().filter(|(_, rule)| rule.access == Access::Writable);
        Self(writable.filter_map(|(path, _)| open(path)).collect())
    }

    /// Saves each file that was both written and replaced, and returns a notice for each.
    pub fn rescue(self, kept_layer: &Path) -> Vec<String> {
        let mut notices = Vec::new();
        for mut bound in self.0.into_iter().filter(BoundFile::is_lost) {
            let outcome = match bound.save_in(&kept_layer.join(RESCUED)) {
                Ok(copy) => format!("the agent's version is in {}", copy.display()),
                Err(error) => format!("the agent's version could not be saved: {error}"),
            };
            notices
                .push(format!("another program replaced {} during the run; {outcome}", bound.path.display()));
        }
        notices
    }
}

impl BoundFile {
    fn is_lost(&self) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        metadata.nlink() == 0 && metadata.modified().is_ok_and(|modified| modified != self.modified)
    }

    fn save_in(&mut self, folder: &Path) -> io::Result<PathBuf> {
        file::create_private_folder(folder)?;
        let copy = folder.join(self.path.file_name().unwrap_or_default());
        io::copy(&mut self.file, &mut File::create(&copy)?)?;
        Ok(copy)
    }
}
