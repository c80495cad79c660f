//! A model of Seatbelt for the tests: it reads the arguments of `sandbox-exec`, and the last matching rule decides.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Debug)]
enum Form {
    Word(String),
    List(Vec<Form>),
}

/// What an operation is done to.
#[derive(Clone, Copy, Debug)]
pub enum Object<'a> {
    File(&'a Path),
    UnixSocket(&'a Path),
    /// A protocol, a host and a port at the other end.
    Remote(&'a str, &'a str, u16),
    /// What a filter such as `global-name` or `target` compares.
    Named(&'a str, &'a str),
}

pub struct Model {
    pub text: String,
    rules: Vec<Form>,
    parameters: BTreeMap<String, PathBuf>,
}

impl Model {
    pub fn of(command: &Command) -> Self {
        let mut arguments = command.get_args().take_while(|argument| *argument != "--");
        assert_eq!(arguments.next().unwrap(), "-p");
        let text = arguments.next().unwrap().to_str().unwrap().to_owned();
        let mut parameters = BTreeMap::new();
        for argument in arguments {
            let mut parts = argument.as_bytes().strip_prefix(b"-D").unwrap().splitn(2, |byte| *byte == b'=');
            let name = String::from_utf8(parts.next().unwrap().to_vec()).unwrap();
            assert!(parameters.insert(name, OsStr::from_bytes(parts.next().unwrap()).into()).is_none());
        }
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with(';')).collect();
        let code = code.join(" ").replace('(', " ( ").replace(')', " ) ");
        let mut tokens = code.split_whitespace().peekable();
        let mut rules = Vec::new();
        while tokens.peek().is_some() {
            rules.push(parse(&mut tokens));
        }
        Self { text, rules, parameters }
    }

    /// Accounts differ on whether a rule for one operation outranks a later one for its family, so this also
    /// checks that the answer does not depend on it.
    #[track_caller]
    pub fn allows(&self, operation: &str, object: Object) -> bool {
        let in_family = |name: &str| name.strip_suffix('*').is_some_and(|start| operation.starts_with(start));
        let last = self.last_match(object, |name| name == operation || name == "default" || in_family(name));
        let last_exact = self.last_match(object, |name| name == operation);
        assert!(last_exact.is_none() || last_exact == last, "{operation} {object:?}");
        last.unwrap()
    }

    fn last_match(&self, object: Object, covers: impl Fn(&str) -> bool) -> Option<bool> {
        self.rules.iter().rev().find_map(|rule| {
            let (action, rest) = rule.split();
            assert!(["allow", "deny", "version"].contains(&action), "{rule:?}");
            let (operations, filters): (Vec<_>, Vec<_>) =
                rest.iter().partition(|form| matches!(form, Form::Word(_)));
            let applies = operations.iter().any(|name| covers(name.word()))
                && (filters.is_empty() || filters.iter().any(|filter| self.matches(filter, object)));
            applies.then_some(action == "allow")
        })
    }

    fn matches(&self, filter: &Form, object: Object) -> bool {
        match (filter.split(), object) {
            (("require-all", filters), _) => filters.iter().all(|filter| self.matches(filter, object)),
            (("literal", [value]), Object::File(path)) => path == self.path(value),
            (("subpath", [value]), Object::File(path)) => path.starts_with(self.path(value)),
            (("prefix", [value]), Object::File(path)) => {
                path.as_os_str().as_bytes().starts_with(self.path(value).as_os_str().as_bytes())
            }
            (("regex", [value]), Object::File(path)) => {
                regex::bytes::Regex::new(value.word()).unwrap().is_match(path.as_os_str().as_bytes())
            }
            (("vnode-type", [kind]), Object::File(path)) => {
                kind.word() == "SOCKET" && path.metadata().is_ok_and(|found| found.file_type().is_socket())
            }
            (("remote", [kind, filter]), Object::UnixSocket(path)) => {
                kind.word() == "unix-socket" && self.matches(filter, Object::File(path))
            }
            (("remote", [kind, Form::Word(address)]), Object::Remote(protocol, host, port)) => {
                let (wanted_host, wanted_port) = address.split_once(':').unwrap();
                ["ip", protocol].contains(&kind.word())
                    && ["*", host].contains(&wanted_host)
                    && ["*", port.to_string().as_str()].contains(&wanted_port)
            }
            (("local", [kind, ..]), Object::Remote(protocol, ..)) => ["ip", protocol].contains(&kind.word()),
            ((name, [Form::Word(value)]), Object::Named(kind, actual)) => {
                match name.strip_suffix("-prefix") {
                    Some(name) => name == kind && actual.starts_with(value),
                    None => name == kind && actual == value,
                }
            }
            _ => false,
        }
    }

    fn path<'a>(&'a self, value: &'a Form) -> &'a Path {
        match value {
            Form::Word(path) => Path::new(path),
            Form::List(_) => match value.split() {
                ("param", [name]) => &self.parameters[name.word()],
                _ => panic!("{value:?} is not a path"),
            },
        }
    }
}

fn parse<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Form {
    match tokens.next().unwrap() {
        "(" => {
            let mut forms = Vec::new();
            while tokens.next_if_eq(&")").is_none() {
                forms.push(parse(tokens));
            }
            Form::List(forms)
        }
        ")" => panic!("a parenthesis closes nothing"),
        word => Form::Word(word.trim_start_matches('#').trim_matches('"').to_owned()),
    }
}

impl Form {
    fn word(&self) -> &str {
        let Self::Word(word) = self else { panic!("{self:?} is not a word") };
        word
    }

    fn split(&self) -> (&str, &[Self]) {
        let Self::List(forms) = self else { panic!("{self:?} is not a list") };
        (forms[0].word(), &forms[1..])
    }
}
