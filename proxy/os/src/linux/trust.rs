//! This user's additions to the machine's trusted roots. Certificates are in DER.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use postern_types::sha256_hex;

/// Whom a trusted certificate affects.
pub const STORE: &str = "the trust store of this machine, for all its users";

/// The caller's own `PATH` is not used, because what is found here runs as root.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

struct Layout {
    anchors: &'static str,
    refresh: &'static str,
}

/// The layouts of Debian and Fedora. Without `--fresh`, Debian keeps links to a certificate that has been
/// removed.
const LAYOUTS: [Layout; 2] = [
    Layout { anchors: "/usr/local/share/ca-certificates", refresh: "update-ca-certificates --fresh" },
    Layout { anchors: "/etc/pki/ca-trust/source/anchors", refresh: "update-ca-trust extract" },
];

fn prefix() -> String {
    format!("postern-{}-", crate::user_id())
}

impl Layout {
    fn find() -> io::Result<&'static Self> {
        LAYOUTS.iter().find(|layout| Path::new(layout.anchors).is_dir()).ok_or_else(|| {
            let folders = LAYOUTS.map(|layout| layout.anchors).join(" nor ");
            let message = format!("neither {folders} exists; install the package ca-certificates");
            io::Error::new(io::ErrorKind::NotFound, message)
        })
    }

    fn path_of(&self, certificate: &[u8]) -> PathBuf {
        let name = format!("{}{:.16}.crt", prefix(), sha256_hex(certificate));
        Path::new(self.anchors).join(name)
    }

    /// Runs `script` on `path` as root, and then rebuilds the store. The certificate travels through a
    /// pipe, since any file that this user can write could be swapped while sudo asks for its password.
    fn change(&self, script: &str, path: &Path, input: &str) -> io::Result<()> {
        let is_root = crate::user_id() == 0;
        let mut command = Command::new(if is_root { "sh" } else { "sudo" });
        if !is_root {
            // With -k, an agent that is started in this terminal next finds no remembered password.
            command.args(["-k", "--", "sh"]);
        }
        command.arg("-c").arg(format!("export PATH={PATH}; umask 022; {script} && {}", self.refresh));
        command.arg("sh").arg(path).env("PATH", PATH).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command
            .spawn()
            .map_err(|error| io::Error::other(format!("it takes root, and sudo cannot be run ({error})")))?;
        let written = child.stdin.take().map_or(Ok(()), |mut pipe| pipe.write_all(input.as_bytes()));
        match child.wait()? {
            status if status.success() => written,
            status => Err(io::Error::other(format!(
                "changing {} and running `{}` as root failed ({status})",
                path.display(),
                self.refresh
            ))),
        }
    }
}

pub fn list() -> io::Result<Vec<Vec<u8>>> {
    let Ok(layout) = Layout::find() else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for entry in fs::read_dir(layout.anchors)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix()) {
            found.extend(pem::parse(fs::read(entry.path())?).map(pem::Pem::into_contents));
        }
    }
    Ok(found)
}

pub fn add(certificate: &[u8]) -> io::Result<()> {
    let layout = Layout::find()?;
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let text = pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate), config);
    layout.change(r#"cat >"$1""#, &layout.path_of(certificate), &text)
}

pub fn remove(certificate: &[u8]) -> io::Result<()> {
    let layout = Layout::find()?;
    layout.change(r#"rm -- "$1""#, &layout.path_of(certificate), "")
}
