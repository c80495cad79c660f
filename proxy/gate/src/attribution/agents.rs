//! The `agents` setting: which programs count as the top of a session.

use std::path::Path;

use postern_os::Ancestor;
use postern_types::Program;
use wildmatch::WildMatch;

pub(crate) struct Agents(Vec<(WildMatch, bool)>);

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn is_interpreter(process: &Ancestor) -> bool {
    let name = process.executable.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    Program::is_interpreter(&name)
}

/// The script that an interpreter claims to run. Code given on the command line is none.
pub(super) fn script(process: &Ancestor) -> Option<&str> {
    let mut arguments = process.arguments.iter().skip(1).filter(|_| is_interpreter(process));
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "-X" | "-W" | "-r" | "--require" | "--import" => drop(arguments.next()),
            "-p" | "--print" | "--eval" => return None,
            option if option.starts_with("--") => {}
            option if option.starts_with('-') && option.ends_with(['c', 'e']) => return None,
            option if option.starts_with('-') => {}
            script => return Some(script),
        }
    }
    None
}

impl Agents {
    /// A pattern with a slash is held against the whole path, any other against the last part of it.
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|pattern| (WildMatch::new(pattern), pattern.contains('/'))).collect())
    }

    pub fn lists(&self, process: &Ancestor) -> bool {
        let executable = process.executable.as_deref().map(Path::to_string_lossy);
        // Node writes a program's title over its arguments. A process that forbids tracing shows no more.
        let title = process.arguments.first().filter(|_| executable.is_none() || is_interpreter(process));
        let mut paths =
            executable.as_deref().into_iter().chain(script(process)).chain(title.map(String::as_str));
        paths.any(|path| {
            self.0.iter().any(|(pattern, whole)| pattern.matches(if *whole { path } else { name_of(path) }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::agents::SHIPPED_AGENTS;

    fn is_listed(executable: &str, arguments: &str) -> bool {
        let mut process = postern_os::lineage(std::process::id()).unwrap().remove(0);
        (process.executable, process.arguments) =
            (Some(executable.into()), arguments.split(' ').map(Into::into).collect());
        Agents::new(&SHIPPED_AGENTS.map(String::from)).lists(&process)
    }

    #[test]
    fn agents_are_found_as_they_are_installed() {
        assert!(is_listed("/home/u/.local/share/claude/versions/2.1.0", "claude"));
        assert!(is_listed("/usr/bin/node", "node --max-old-space-size=8192 /usr/local/bin/gemini"));
        assert!(is_listed("/usr/bin/node", "node /lib/node_modules/@google/gemini-cli/dist/index.js"));
        assert!(is_listed("/usr/bin/node", "claude"));
        assert!(is_listed("/usr/bin/python3.12", "python3 -X utf8 -m aider"));
        assert!(is_listed("/Python.app/Contents/MacOS/Python", "Python /opt/homebrew/bin/aider"));
    }

    #[test]
    fn a_mention_of_an_agent_is_none() {
        assert!(!is_listed("/usr/bin/vim", "vim claude"));
        assert!(!is_listed("/usr/bin/curl", "claude https://a.test"));
        assert!(!is_listed("/usr/bin/bash", "bash -lc claude"));
        assert!(!is_listed("/usr/bin/python3", "python3 deploy.py codex"));
    }
}
