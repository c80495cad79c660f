//! The file in which a gateway names its process, and notes whether it stopped cleanly.
//!
//! The next gateway reads it because it cannot read the log. Commands read it to find a gateway that does
//! not answer. Whether a gateway is running at all is told by the lock on the home, never by this file.

use std::path::PathBuf;

use postern_gate::config::Home;
use postern_gate::{CommandError, Gate};
use postern_types::{BootId, FileId, ProcessKey, file};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct LastBoot {
    boot_id: BootId,
    stopped_cleanly: bool,
    /// Version 0.1.0 did not write this.
    #[serde(default)]
    owner: Option<Owner>,
}

#[derive(Serialize, Deserialize)]
struct Owner {
    process: ProcessKey,
    /// A copy of a home has a copy of this file, and is not served by the process that it names.
    folder: FileId,
}

fn path_in(home: &Home) -> PathBuf {
    home.state.join("last-boot.json")
}

impl LastBoot {
    pub fn read(home: &Home) -> Option<Self> {
        serde_json::from_str(&file::read_text(&path_in(home), 1024).ok()?).ok()
    }

    pub(crate) fn write(home: &Home, gate: &Gate, stopped_cleanly: bool) -> Result<(), CommandError> {
        let process = postern_os::instance(std::process::id()).map_err(CommandError::failed)?.key;
        let owner = Some(Owner { process, folder: gate.home_lock().id() });
        let record = Self { boot_id: gate.boot_id(), stopped_cleanly, owner };
        let path = path_in(home);
        file::replace(&path, &serde_json::to_vec(&record).map_err(CommandError::failed)?)
            .map_err(CommandError::file("write", &path))
    }

    /// The process of the gateway that last started in this very folder, if it is still alive.
    pub(crate) fn live_process(home: &Home) -> Option<ProcessKey> {
        let Owner { process, folder } = Self::read(home)?.owner?;
        (FileId::of(&home.state).ok()? == folder && postern_os::is_alive(process)).then_some(process)
    }

    pub(crate) fn boot_id(&self) -> BootId {
        self.boot_id
    }

    /// Whether all of its events had reached the disk when it stopped.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }
}
