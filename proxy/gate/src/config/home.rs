//! Where Postern keeps things.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use postern_audit::PublicKeys;
use postern_types::{FolderLock, file};
use postern_vault::SealedVault;

use crate::CommandError;

/// The folders of one Postern installation.
#[derive(Clone, Debug)]
pub struct Home {
    /// The folder with the files that a person edits.
    pub config: PathBuf,
    /// The folder with the files that Postern writes.
    pub state: PathBuf,
}

impl Home {
    /// Uses `POSTERN_HOME` if that is set, and otherwise the user's XDG folders.
    pub fn find() -> Result<Self, CommandError> {
        if let Some(folder) = std::env::var_os("POSTERN_HOME").filter(|folder| !folder.is_empty()) {
            let folder = Path::new(&folder);
            return Ok(Self::at(&std::path::absolute(folder).map_err(CommandError::file("find", folder))?));
        }
        let base = etcetera::base_strategy::Xdg::new()
            .map_err(|_| CommandError::failed("no home folder is known; set POSTERN_HOME"))?;
        let state = base.state_dir().unwrap_or_else(|| base.data_dir());
        Ok(Self { config: base.config_dir().join("postern"), state: state.join("postern") })
    }

    pub fn at(folder: &Path) -> Self {
        Self { config: folder.to_owned(), state: folder.to_owned() }
    }

    /// Returns the environment variable that another process needs to find this home, if it needs one.
    pub fn variable(&self) -> Option<(&'static str, &Path)> {
        (self.config == self.state).then_some(("POSTERN_HOME", &self.state))
    }

    /// Takes the home for this process alone, or returns `None` if another process has it. From then on nothing
    /// is written there once the folder is moved, deleted or swapped, or no longer holds the vault of this `log`.
    pub fn lock(&self, log: Option<PublicKeys>) -> Result<Option<Arc<FolderLock>>, CommandError> {
        let vault = self.vault();
        let check_vault = move || match SealedVault::log_keys_at(&vault, log?) {
            Ok(found) if Some(found) != log => Some("it now holds another vault"),
            Err(postern_vault::Error::Missing(_)) => Some("its vault and the spare were moved or deleted"),
            // A vault that is merely damaged is still ours, and the next save repairs it.
            _ => None,
        };
        let lock =
            FolderLock::acquire(&self.state, check_vault).map_err(CommandError::file("lock", &self.state))?;
        if lock.is_some() {
            self.remove_temporary_files();
        }
        Ok(lock)
    }

    /// Removes what killed processes left half written: copies of the vault, of the log and of its cache.
    fn remove_temporary_files(&self) {
        let folders = [
            self.state.clone(),
            self.audit(),
            self.audit().with_added_extension("cache"),
            self.ssh(),
            self.ssh().join("bin"),
            self.ssh().join("git"),
            self.config.clone(),
            self.policies(),
        ];
        for folder in folders {
            if let Err(error) = file::remove_temporary_files(&folder) {
                tracing::warn!("cannot remove the temporary files in {}: {error}", folder.display());
            }
        }
    }

    pub fn policies(&self) -> PathBuf {
        self.config.join("policies")
    }

    pub fn vault(&self) -> PathBuf {
        self.state.join("vault.json")
    }

    pub fn audit(&self) -> PathBuf {
        self.state.join("audit")
    }

    /// The gateway's SSH host key, and what `postern run` gives to SSH clients.
    pub fn ssh(&self) -> PathBuf {
        self.state.join("ssh")
    }

    pub fn ca_certificate(&self) -> PathBuf {
        self.state.join("ca.pem")
    }

    pub fn ca_bundle(&self) -> PathBuf {
        self.state.join("ca-bundle.pem")
    }

    /// Returns the file that has the bundle's certificates in the format that Java reads.
    pub fn java_trust_store(&self) -> PathBuf {
        self.state.join("ca-bundle.jks")
    }

    /// Where a gateway that was started in the background writes its diagnostics.
    /// The file from which Google's libraries read the placeholder of a service account.
    pub fn google_login(&self) -> PathBuf {
        self.state.join("google-login.json")
    }

    pub fn diagnostics(&self) -> PathBuf {
        self.state.join("gateway.log")
    }
}
