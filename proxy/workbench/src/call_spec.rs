//! A call as a person describes it. It becomes the requests that a client would send, and the gate's own
//! code reads those.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use postern_gate::refusal::RefusalReason;
use postern_inspect::{Endpoints, audit_facts, git, git_http};
use postern_policy::{Action, Policies, Requirement, SshKind};
use postern_types::{CredentialFacts, Host, Origin, Program};
use postern_vault::{Credential, SshAccess};
use serde_json::json;

use crate::policy_input::{Explanation, PolicyInput, program_at};

const FORMS: &str = "a call is `METHOD URL`, `ssh USER@HOST ['COMMAND']`, `sftp USER@HOST`, \
    `forward USER@HOST HOST:PORT`, `git fetch URL`, `git push URL [:]REF...` or `tunnel HOST:PORT`";

const FACTS: [&str; 12] = [
    "agent",
    "body",
    "caller",
    "credential",
    "graphql",
    "header",
    "kind",
    "per_call",
    "repeats",
    "sha256",
    "signer",
    "tool",
];

enum Sent {
    /// In the order of sending.
    Http(Vec<http::Request<Vec<u8>>>),
    /// For a push, `input` is the list of its refs.
    Ssh {
        kind: SshKind,
        user: String,
        command: String,
        input: Option<Vec<u8>>,
    },
    Tunnel,
}

pub struct CallSpec {
    words: String,
    host: Host,
    port: u16,
    sent: Sent,
    root: Program,
    caller: Program,
    label: Option<String>,
    kind: Option<String>,
    per_call: bool,
    repeats_unknown_call: bool,
}

impl CallSpec {
    /// A call, and any facts as `NAME=VALUE`.
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let (mut call, mut facts) = (Vec::new(), Vec::new());
        for word in words {
            match word.split_once('=').filter(|(name, _)| FACTS.contains(name)) {
                Some(fact) => facts.push(fact),
                None => call.push(word.as_str()),
            }
        }
        let fact = |wanted: &str| {
            facts.iter().rfind(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
        };
        let flag = |name| {
            fact(name).map_or(Ok(false), |word| word.parse().map_err(|_| format!("{name} is true or false")))
        };
        let (host, port, mut sent) = destination(&call)?;
        for (name, value) in
            facts.iter().filter(|(name, _)| ["body", "graphql", "header", "tool"].contains(name))
        {
            let Sent::Http(requests) = &mut sent else {
                return Err(format!("only an HTTP request has a `{name}`"));
            };
            requests.iter_mut().try_for_each(|request| add(request, name, value))?;
        }
        let root = Program {
            sha256: fact("sha256").unwrap_or_default(),
            signer: fact("signer"),
            ..program_at(&fact("agent").unwrap_or("/usr/bin/agent".into()))
        };
        Ok(Self {
            words: call.join(" "),
            caller: fact("caller").map_or(root.clone(), |path| program_at(&path)),
            label: fact("credential"),
            kind: fact("kind"),
            per_call: flag("per_call")?,
            repeats_unknown_call: flag("repeats")?,
            host,
            port,
            sent,
            root,
        })
    }

    /// Without `credentials`, an HTTP call has none unless it names one, and any SSH account has a key.
    pub fn explain(
        &self,
        policies: &Policies,
        credentials: Option<&[Arc<Credential>]>,
        endpoints: &Endpoints,
    ) -> Explanation {
        match self.input(credentials, endpoints) {
            Ok(input) => {
                let is_git = self.words.starts_with("git ");
                let content = audit_facts::describe(&input.interpretations)
                    .filter(|_| !is_git)
                    .map(|words| format!(", {words}"));
                input.explain(self.words.clone() + &content.unwrap_or_default(), policies)
            }
            Err(refusal) => Explanation {
                call: self.words.clone(),
                requirement: Requirement::refused(refusal),
                ..Default::default()
            },
        }
    }

    fn input(
        &self,
        credentials: Option<&[Arc<Credential>]>,
        endpoints: &Endpoints,
    ) -> Result<PolicyInput, RefusalReason> {
        let (mut interpretations, mut chosen) = (Vec::new(), None);
        // A credential that is named is not also chosen.
        let to_choose = credentials.filter(|_| self.label.is_none());
        let usual_kind = match &self.sent {
            Sent::Tunnel => {
                interpretations.push(Action::Tunnel);
                None
            }
            Sent::Http(requests) => {
                for request in requests {
                    let (more, credential) =
                        postern_http::dry_run(request.clone(), to_choose.unwrap_or_default(), endpoints)?;
                    interpretations.extend(more);
                    chosen = credential;
                }
                Some("bearer")
            }
            Sent::Ssh { kind, user, command, input } => {
                let (host, port) = (self.host.to_string(), self.port);
                let destination =
                    postern_ssh::Destination { alias: host.clone(), host, port, ..Default::default() };
                let mut request =
                    postern_ssh::Request::new(&destination, user, *kind, command.clone().into())?;
                chosen = to_choose.map(|all| request.credential_among(all)).transpose()?;
                interpretations.extend(request.interpretations());
                if let Some((input, push)) = input.as_ref().zip(request.git.first()) {
                    request.git = git::read_refs(&push.repository, input)?.unwrap_or_default();
                    interpretations.extend(request.interpretations());
                }
                Some("ssh")
            }
        };
        let named = credentials
            .unwrap_or_default()
            .iter()
            .find(|it| Some(it.label.as_str()) == self.label.as_deref());
        let credential = match chosen.as_ref().or(named).map(Arc::as_ref) {
            Some(Credential { disabled: Some(generation), id, label, .. }) => {
                return Err(RefusalReason::CredentialDisabled {
                    label: label.to_string(),
                    credential_id: *id,
                    generation: *generation,
                });
            }
            Some(credential) => Some(credential.facts()),
            None => {
                let label = self
                    .label
                    .as_deref()
                    .filter(|label| !label.is_empty())
                    .or(usual_kind.filter(|kind| *kind == "ssh"));
                let kind = self.kind.clone().or(usual_kind.map(str::to_owned)).unwrap_or_default();
                label.map(|label| CredentialFacts { label: label.to_owned(), kind, per_call: self.per_call })
            }
        };
        Ok(PolicyInput {
            root: self.root.clone(),
            caller: self.caller.clone(),
            host: self.host.clone(),
            port: self.port,
            credential: credential.filter(|_| usual_kind.is_some()),
            repeats_unknown_call: self.repeats_unknown_call,
            interpretations,
            masked: Vec::new(),
        })
    }
}

type Destination = (Host, u16, Sent);

fn destination(call: &[&str]) -> Result<Destination, String> {
    match *call {
        ["ssh", account] => over_ssh(account, SshKind::Shell, String::new(), None),
        ["ssh", account, ref command @ ..] => over_ssh(account, SshKind::Exec, command.join(" "), None),
        ["sftp", account] => over_ssh(account, SshKind::Sftp, String::new(), None),
        ["forward", account, beyond] => {
            let (host, port) = with_port(beyond)?;
            over_ssh(account, SshKind::Forward, format!("{}:{port}", host.in_url()), None)
        }
        ["tunnel", authority] => with_port(authority).map(|(host, port)| (host, port, Sent::Tunnel)),
        ["git", "fetch", url] => as_git(url, "git-upload-pack", None),
        ["git", "push", url, ref refs @ ..] if !refs.is_empty() => {
            as_git(url, "git-receive-pack", Some(commands(refs)?))
        }
        [url] if url.contains("://") => over_http(vec![request("GET", url)?]),
        [method, url] if url.contains("://") => over_http(vec![request(method, url)?]),
        _ => Err(
            match call.iter().filter(|word| !word.contains("://")).find_map(|word| word.split_once('=')) {
                Some((name, _)) => no_such_fact(name),
                None => FORMS.into(),
            },
        ),
    }
}

fn no_such_fact(name: &str) -> String {
    format!("there is no fact `{name}`; there are: {}", FACTS.join(", "))
}

fn with_port(authority: &str) -> Result<(Host, u16), String> {
    let (host, port) = Host::with_port(authority).map_err(|error| error.to_string())?;
    Ok((host, port.ok_or("expected HOST:PORT")?))
}

fn over_ssh(
    account: &str,
    kind: SshKind,
    command: String,
    input: Option<Vec<u8>>,
) -> Result<Destination, String> {
    let SshAccess { user, host, port, .. } =
        account.parse().map_err(|error: postern_vault::Error| error.to_string())?;
    Ok((host, port, Sent::Ssh { kind, user, command, input }))
}

fn request(method: &str, url: &str) -> Result<http::Request<Vec<u8>>, String> {
    let request = http::Request::builder().method(method).uri(url).body(Vec::new());
    request.map_err(|error| format!("this is no method and URL: {error}"))
}

fn over_http(requests: Vec<http::Request<Vec<u8>>>) -> Result<Destination, String> {
    let uri = requests.first().ok_or(FORMS)?.uri();
    let origin = format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().ok_or(FORMS)?);
    let Origin { host, port, .. } =
        origin.parse().map_err(|error: postern_types::HostError| error.to_string())?;
    Ok((host, port, Sent::Http(requests)))
}

fn add(request: &mut http::Request<Vec<u8>>, name: &str, value: &str) -> Result<(), String> {
    let body = match name {
        "header" => {
            let header = value
                .split_once(':')
                .and_then(|(name, value)| Some((name.parse().ok()?, value.trim().parse().ok()?)));
            let (name, value): (http::HeaderName, _) = header.ok_or("expected header='NAME: VALUE'")?;
            request.headers_mut().insert(name, value);
            return Ok(());
        }
        "graphql" => json!({ "query": value }).to_string(),
        "tool" => json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": value } })
            .to_string(),
        _ => value.to_owned(),
    };
    request.headers_mut().entry(CONTENT_TYPE).or_insert(http::HeaderValue::from_static("application/json"));
    *request.body_mut() = body.into();
    Ok(())
}

/// What git sends to change `refs`. As on its command line, `:REF` deletes one and a bare name is a branch.
fn commands(refs: &[&str]) -> Result<Vec<u8>, String> {
    let mut all = Vec::new();
    for spec in refs {
        if let Some((name, _)) = spec.split_once('=') {
            return Err(no_such_fact(name));
        }
        if spec.starts_with('-') {
            return Err("git's options are not read here; write `:REF` to delete a ref".into());
        }
        let spec = spec.strip_prefix('+').unwrap_or(spec);
        let (digit, name) =
            (if spec.starts_with(':') { "0" } else { "2" }, spec.rsplit(':').next().unwrap_or_default());
        let prefix = if name.starts_with("refs/") { "" } else { "refs/heads/" };
        all.extend(git_http::packet(
            format!("{} {} {prefix}{name}", "1".repeat(40), digit.repeat(40)).as_bytes(),
        ));
    }
    Ok([all.as_slice(), b"0000"].concat())
}

fn as_git(url: &str, service: &str, commands: Option<Vec<u8>>) -> Result<Destination, String> {
    let remote = match url.strip_prefix("ssh://") {
        Some(rest) => rest.split_once('/'),
        None if !url.contains("://") => url.split_once(':'),
        None => {
            let url = url.trim_end_matches('/');
            let mut post = request("POST", &format!("{url}/{service}"))?;
            add(&mut post, "header", &format!("Content-Type: application/x-{service}-request"))?;
            *post.body_mut() = commands.unwrap_or_default();
            return over_http(vec![request("GET", &format!("{url}/info/refs?service={service}"))?, post]);
        }
    };
    let (account, path) =
        remote.ok_or("expected https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH")?;
    over_ssh(account, SshKind::Exec, format!("{service} '{path}'"), commands)
}
