//! The text of a LaunchAgent and of a systemd unit, from the templates in `launchd/`.

use std::path::Path;

use plist::{Dictionary, Value};
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_types::text::printable;

use super::manager::Manager;

const LAUNCH_AGENT: &str = include_str!("../../../launchd/postern.plist");
const UNIT: &str = include_str!("../../../launchd/postern.service");

/// What differs from one installation to the next.
pub struct Definition {
    program: String,
    /// These lead to the home, whatever the manager's own environment says.
    variables: Vec<(&'static str, String)>,
    diagnostics: String,
}

fn plain_text(path: &Path) -> Result<String, CommandError> {
    path.to_str().filter(|text| printable(text) == *text).map(Into::into).ok_or_else(|| {
        let path = printable(&path.to_string_lossy()).into_owned();
        CommandError::failed(format!(
            "a service cannot name {path}, which is not plain text on one line; move it"
        ))
    })
}

/// Quotes one word of a unit file.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

impl Definition {
    pub fn new(program: &Path, home: &Home) -> Result<Self, CommandError> {
        let base = |folder: &Path| plain_text(folder.parent().unwrap_or(folder));
        let variables = match home.variable() {
            Some((name, folder)) => vec![(name, plain_text(folder)?)],
            None => vec![
                ("POSTERN_HOME", String::new()),
                ("XDG_CONFIG_HOME", base(&home.config)?),
                ("XDG_STATE_HOME", base(&home.state)?),
            ],
        };
        Ok(Self { program: plain_text(program)?, variables, diagnostics: plain_text(&home.diagnostics())? })
    }

    pub fn text(&self, manager: Manager) -> Result<String, CommandError> {
        match manager {
            Manager::Launchd => self.launch_agent().map_err(CommandError::failed),
            Manager::Systemd => {
                Ok(format!("{UNIT}ExecStart={}\n{}", self.command_line(), self.environment_lines()))
            }
        }
    }

    /// Returns whether the text `installed` is for this home, whichever binary it runs.
    pub fn is_for_same_home(&self, manager: Manager, installed: &str) -> bool {
        match manager {
            Manager::Launchd => environment_in(installed) == Some(self.environment()),
            Manager::Systemd => installed.contains(&self.environment_lines()),
        }
    }

    fn environment(&self) -> Value {
        Dictionary::from_iter(self.variables.iter().cloned()).into()
    }

    fn launch_agent(&self) -> Result<String, plist::Error> {
        let mut job = Value::from_reader_xml(LAUNCH_AGENT.as_bytes())?.into_dictionary().unwrap_or_default();
        let entries = [
            ("ProgramArguments", Value::Array(vec![self.program.clone().into(), "serve".into()])),
            ("EnvironmentVariables", self.environment()),
            ("StandardOutPath", self.diagnostics.clone().into()),
            ("StandardErrorPath", self.diagnostics.clone().into()),
        ];
        job.extend(entries.map(|(key, value)| (key.to_owned(), value)));
        let mut bytes = Vec::new();
        Value::from(job).to_writer_xml(&mut bytes)?;
        Ok(format!("{}\n", String::from_utf8_lossy(&bytes)))
    }

    fn command_line(&self) -> String {
        // systemd refuses these characters in a program's path however they are quoted, but not in an argument.
        if self.program.contains(['"', '\'', '\\', '$']) {
            format!(r#"/bin/sh -c 'exec "$$0" serve' {}"#, quoted(&self.program.replace('$', "$$")))
        } else {
            format!("{} serve", quoted(&self.program))
        }
    }

    fn environment_lines(&self) -> String {
        let line = |(name, value): &(_, _)| format!("Environment={}\n", quoted(&format!("{name}={value}")));
        self.variables.iter().map(line).collect()
    }
}

fn environment_in(launch_agent: &str) -> Option<Value> {
    Value::from_reader_xml(launch_agent.as_bytes()).ok()?.into_dictionary()?.remove("EnvironmentVariables")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_known_by_its_home_and_not_by_its_binary() {
        let definition = |program: &str, home: &str| {
            Definition::new(Path::new(program), &Home::at(Path::new(home))).unwrap()
        };
        for manager in [Manager::Launchd, Manager::Systemd] {
            let installed = definition("/old/postern", "/a & b").text(manager).unwrap();
            assert!(definition("/new/postern", "/a & b").is_for_same_home(manager, &installed));
            assert!(!definition("/old/postern", "/a").is_for_same_home(manager, &installed));
        }
    }
}
