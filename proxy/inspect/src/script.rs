//! Finds the simple commands in a POSIX shell script, without expanding or running anything.
//!
//! The script comes from an agent and is read inside the gateway, so the parser makes one pass and limits its own
//! depth. It does not check the grammar: of a script with a syntax error, it returns what a shell might still run.

use std::iter::Peekable;
use std::str::Chars;

/// How deeply substitutions and subshells may be nested.
const MAX_DEPTH: usize = 32;
/// A command may follow these words without an operator in between.
const KEYWORDS: [&str; 12] =
    ["!", "{", "}", "coproc", "do", "done", "elif", "else", "if", "then", "until", "while"];
/// This stands in a word for the output of a command.
const SUBSTITUTED: &str = "$(…)";

/// Returns the words of each command, without quotes, redirections and leading assignments. Text that the script
/// gives a command as its input is one more word. Returns `None` if the script is nested too deeply.
pub fn commands(script: &str) -> Option<Vec<Vec<String>>> {
    let mut parser =
        Parser { input: script.chars().peekable(), commands: Vec::new(), documents: Vec::new(), depth: 0 };
    parser.list(None)?;
    parser.commands.retain(|words| !words.is_empty());
    Some(parser.commands)
}

/// Whether a word has the form `NAME=VALUE`.
pub(crate) fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty()
            && name.trim_end_matches('+').bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    })
}

/// A here-document whose text starts on the next line.
struct HereDocument {
    delimiter: String,
    /// The index of the command that reads it.
    command: usize,
}

struct Parser<'a> {
    input: Peekable<Chars<'a>>,
    commands: Vec<Vec<String>>,
    documents: Vec<HereDocument>,
    depth: usize,
}

/// The methods that return an `Option` return `None` if the script is nested too deeply.
impl Parser<'_> {
    fn skip(&mut self, wanted: char) -> bool {
        self.input.next_if_eq(&wanted).is_some()
    }

    /// Starts a new command, and returns its index.
    fn start_command(&mut self) -> usize {
        self.commands.push(Vec::new());
        self.commands.len() - 1
    }

    fn add_word(&mut self, command: usize, word: String) {
        let Some(words) = self.commands.get_mut(command) else { return };
        if word == "{" && words.first().is_some_and(|first| first == "function") {
            words.clear();
        } else if !words.is_empty() || !KEYWORDS.contains(&word.as_str()) && !is_assignment(&word) {
            words.push(word);
        }
    }

    /// Reads commands up to and including `end`, or to the end of the script.
    fn list(&mut self, end: Option<char>) -> Option<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return None;
        }
        let mut command = self.start_command();
        while let Some(&next) = self.input.peek() {
            if end.is_some_and(|end| self.skip(end)) {
                break;
            }
            match next {
                ' ' | '\t' => _ = self.input.next(),
                '#' => while self.input.next_if(|c| *c != '\n').is_some() {},
                '<' | '>' => self.redirection(command, end)?,
                '\n' | ';' | '&' | '|' | '(' | ')' => {
                    self.input.next();
                    match next {
                        '\n' => self.here_documents(),
                        '(' => self.list(Some(')'))?,
                        // Bash reads `&>` as a redirection, after which the command goes on.
                        '&' if self.input.peek() == Some(&'>') => continue,
                        _ => {}
                    }
                    command = self.start_command();
                }
                _ => {
                    let word = self.word(end)?;
                    let is_descriptor = matches!(self.input.peek(), Some('<' | '>'))
                        && word.bytes().all(|byte| byte.is_ascii_digit());
                    if !word.is_empty() && !is_descriptor {
                        self.add_word(command, word);
                    }
                }
            }
        }
        self.depth -= 1;
        Some(())
    }

    fn redirection(&mut self, command: usize, end: Option<char>) -> Option<()> {
        let mut operator = String::new();
        while let Some(c) = self.input.next_if(|c| matches!(c, '<' | '>')) {
            operator.push(c);
        }
        if self.skip('(') {
            return self.list(Some(')'));
        }
        self.input.next_if(|c| matches!(c, '&' | '|' | '-'));
        while self.skip(' ') || self.skip('\t') {}
        let target = self.word(end)?;
        match operator.as_str() {
            "<<" if !target.is_empty() => self.documents.push(HereDocument { delimiter: target, command }),
            "<<<" => self.add_word(command, target),
            _ => {}
        }
        Some(())
    }

    /// Reads the text of the here-documents that the last line has started.
    fn here_documents(&mut self) {
        for HereDocument { delimiter, command } in std::mem::take(&mut self.documents) {
            let mut text = String::new();
            while self.input.peek().is_some() {
                let line: String = self.input.by_ref().take_while(|c| *c != '\n').collect();
                if line.trim_start_matches('\t') == delimiter {
                    break;
                }
                text.push_str(&line);
                text.push('\n');
            }
            self.add_word(command, text);
        }
    }

    /// Reads one word and removes its quotes. Commands that are substituted in it are added to the others.
    fn word(&mut self, end: Option<char>) -> Option<String> {
        let mut word = String::new();
        while let Some(c) = self.input.next_if(|c| !" \t\n;&|()<>".contains(*c) && Some(*c) != end) {
            match c {
                '\'' => word.extend(self.input.by_ref().take_while(|c| *c != '\'')),
                '"' => self.double_quoted(&mut word)?,
                '$' if self.skip('\'') => self.escaped_quoted(&mut word),
                '\\' => word.extend(self.input.next().filter(|c| *c != '\n')),
                _ => self.plain_or_substitution(c, &mut word)?,
            }
        }
        Some(word)
    }

    fn double_quoted(&mut self, word: &mut String) -> Option<()> {
        while let Some(c) = self.input.next().filter(|c| *c != '"') {
            match c {
                '\\' if self.skip('\n') => {}
                '\\' => word.push(self.input.next_if(|c| "$`\"\\".contains(*c)).unwrap_or('\\')),
                _ => self.plain_or_substitution(c, word)?,
            }
        }
        Some(())
    }

    /// Reads the rest of `$'…'`, in which a backslash can escape the closing quote.
    fn escaped_quoted(&mut self, word: &mut String) {
        while let Some(c) = self.input.next().filter(|c| *c != '\'') {
            match c {
                '\\' if self.skip('n') => word.push('\n'),
                '\\' => word.extend(self.input.next()),
                _ => word.push(c),
            }
        }
    }

    fn plain_or_substitution(&mut self, c: char, word: &mut String) -> Option<()> {
        let end = match c {
            '`' => '`',
            '$' if self.skip('(') => ')',
            _ => {
                word.push(c);
                return Some(());
            }
        };
        word.push_str(SUBSTITUTED);
        self.list(Some(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(script: &str) -> String {
        commands(script).unwrap().iter().map(|words| words.join(",")).collect::<Vec<_>>().join(" / ")
    }

    #[test]
    fn commands_are_found_wherever_a_shell_runs_them() {
        for (script, expected) in [
            ("cd /srv && r''m -rf \"a b\" | tee log; ls &", "cd,/srv / rm,-rf,a b / tee,log / ls"),
            ("X=1 \\rm a 2>&1 >log b &>/dev/null c", "rm,a,b,c"),
            ("if true; then rm a; else { rm b; } fi", "true / rm,a / rm,b / fi"),
            ("for f in *; do rm $f; done", "for,f,in,* / rm,$f"),
            ("echo \"$(rm a)\" `rm b` <(rm c)", "echo,$(…),$(…) / rm,a / rm,b / rm,c"),
            ("(cd a; rm b) # rm c", "cd,a / rm,b"),
            ("f() { rm a; }; function g { rm b; }", "f / rm,a / rm,b"),
            ("r\\\nm a\nls", "rm,a / ls"),
            ("echo $'a\\'b'; rm c", "echo,a'b / rm,c"),
        ] {
            assert_eq!(parse(script), expected, "{script}");
        }
    }

    #[test]
    fn quoted_text_and_here_documents_are_not_commands() {
        assert_eq!(parse("echo 'a; rm b' \"c; rm d\" e\\;rm"), "echo,a; rm b,c; rm d,e;rm");
        assert_eq!(parse("cat <<-'END' >f; ls\nit's rm\n\tEND\npwd"), "cat,it's rm\n / ls / pwd");
    }

    #[test]
    fn deep_nesting_is_refused() {
        for opening in ["(", "$(", "\"$(", "<("] {
            assert_eq!(commands(&opening.repeat(100_000)), None);
        }
    }
}
