//! Errors and warnings that point to a line of a file.

use std::fmt;

use miette::Diagnostic;
use postern_types::text;
use serde::{Deserialize, Serialize};

/// Something wrong in a file of policies or of test cases.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    /// The text of that line.
    pub source: String,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn new(file: &str, line: usize, source: &str, message: String, help: Option<String>) -> Self {
        let source = text::shorten(source.trim(), 200).into_owned();
        Self { file: file.to_owned(), line, source, message, help }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, source, message, help } = self;
        write!(f, "{file}:{line}: {message}\n  {line} | {source}")?;
        if let Some(help) = help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

/// A policy file, which turns byte offsets into problems with a line number.
pub(crate) struct SourceFile<'a> {
    pub name: &'a str,
    pub text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> SourceFile<'a> {
    pub fn new(name: &'a str, text: &'a str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name, text, line_starts }
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    pub fn problem_at(&self, offset: usize, message: String, help: Option<String>) -> Problem {
        let line = self.line_at(offset);
        Problem::new(self.name, line, self.text.lines().nth(line - 1).unwrap_or_default(), message, help)
    }

    /// Converts one of Cedar's diagnostics. One that points nowhere is placed at `default_offset`.
    pub fn problem_from(&self, diagnostic: &dyn Diagnostic, default_offset: usize) -> Problem {
        let message = diagnostic.to_string();
        let label = diagnostic.labels().and_then(|mut labels| labels.next());
        let label_text = label.as_ref().and_then(|label| label.label()).map(str::to_owned);
        let mut help = diagnostic.help().map(|help| help.to_string()).or(label_text);
        if help.is_none() && message.starts_with("expression depth") {
            help = Some("each `||` in a row is one level; write a long list as `[A, B].contains(…)`".into());
        }
        self.problem_at(label.map_or(default_offset, |label| label.offset()), message, help)
    }
}
