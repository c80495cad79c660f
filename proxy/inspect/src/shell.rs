//! Splits an SSH command as the remote shell will, and recognises the git services among commands.

use postern_types::{Git, GitOperation};

use crate::error::Error;
use crate::git;

/// With any of these, even in quotes, some shell runs more than one program or rewrites an argument.
const METACHARACTERS: &str = ";|&$`<>(){}[]*?!\\";

/// Splits a command that is one program with literal arguments into words. Returns `None` for any other command.
pub fn simple_words(command: &str) -> Option<Vec<String>> {
    let is_plain = !command.contains(|c: char| METACHARACTERS.contains(c) || c.is_control() && c != '\t');
    // A first word with `=` sets a variable for some later word to use.
    shlex::split(command).filter(|words| {
        is_plain && words.first().is_some_and(|program| !program.is_empty() && !program.contains('='))
    })
}

/// Splits `PROGRAM 'PATH'`, as git writes it, if only brackets in the path keep it from being simple.
fn words_with_quoted_brackets(command: &str) -> Option<Vec<String>> {
    let (program, path) = command.strip_suffix('\'')?.split_once(" '")?;
    // With other quotes around, the one before the path might close a quotation and leave the path unquoted.
    if program.contains(['\'', '"', '#']) || path.contains('\'') {
        return None;
    }
    simple_words(&format!("{program} '{}'", path.replace(['(', ')', '[', ']', '{', '}'], "")))?;
    shlex::split(command)
}

/// Returns the git service that a command starts, if it starts one.
///
/// Fails if the command mentions a git service in any form other than the one that git sends.
pub fn git_service(command: &str) -> Result<Option<Git>, Error> {
    let words = simple_words(command).or_else(|| words_with_quoted_brackets(command)).unwrap_or_default();
    let service = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["git-upload-pack" | "git-upload-archive", path]
        | ["git", "upload-pack" | "upload-archive", path] => Some((path, GitOperation::Fetch)),
        ["git-receive-pack", path] | ["git", "receive-pack", path] => Some((path, GitOperation::Push)),
        _ => None,
    };
    let facts = service
        .filter(|(path, _)| !path.starts_with('-'))
        .and_then(|(path, operation)| Some(git::before_refs(git::repository_name(path)?, operation)));
    let unquoted = command.replace(['\'', '"', '\\'], "");
    if facts.is_none()
        && ["receive-pack", "upload-pack", "upload-archive"].iter().any(|name| unquoted.contains(name))
    {
        return Err(Error::Ambiguous("it names a git service, but not in the plain form that git sends"));
    }
    Ok(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_program_with_literal_arguments_is_simple() {
        assert_eq!(simple_words("'l's -l \"a b\" ~/c").unwrap(), ["ls", "-l", "a b", "~/c"]);
        for command in [
            "ls; rm -rf x",
            "ls | sh",
            "ls &",
            "ls $X",
            "ls `x`",
            "ls >x",
            "ls\nrm",
            "(ls)",
            "ls *",
            "X=1 ls",
            "ls 'a",
            "",
            "# ls",
        ] {
            assert_eq!(simple_words(command), None, "{command}");
        }
    }

    #[test]
    fn a_git_service_in_disguise_is_refused() {
        assert_eq!(
            git_service("git-receive-pack '/Acme/shop.git'").unwrap().unwrap().repository,
            "acme/shop"
        );
        assert_eq!(
            git_service("git-upload-pack '/shop (old).git'").unwrap().unwrap().repository,
            "shop (old)"
        );
        assert_eq!(git_service("git status").unwrap(), None);
        for command in [
            "git-receive-pack 'a'; true",
            "/usr/bin/git-receive-pack a",
            "env git rec''eive-pack a",
            "git-upload-pack a/../b",
            "git-upload-pack '$(a)'",
            "git-upload-pack a'b '(reboot) #'",
            "git-receive-pack my' '[r]epo #'",
            "git-upload-pack 'a'(b)''",
        ] {
            assert!(git_service(command).is_err(), "{command}");
        }
    }
}
