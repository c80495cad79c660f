//! `postern credential import`: the secrets in a `.env` file that a preset knows.

use std::path::Path;

use postern_gateway::Failure;
use postern_gateway::control::{CredentialEdit, NewSecret, Operation};
use postern_types::file;
use postern_vault::presets::{self, Preset};
use postern_vault::{AwsKey, Credential, Secret};
use serde_json::json;
use zeroize::Zeroizing;

use crate::link::Link;
use crate::output::{self, count};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A variable of the file, or a place in it that cannot be read.
struct Line {
    name: String,
    value: Zeroizing<String>,
    /// The credential that it goes into, or why it is left.
    fate: Result<&'static str, String>,
}

fn parse(text: &str) -> Vec<Line> {
    let (text, mut lines) = (Zeroizing::new(format!("{text}\n")), Vec::<Line>::new());
    for pair in dotenvy::from_read_iter(text.as_bytes()) {
        let (name, value, why) = match pair {
            Ok((name, value)) => (name, value, "no preset has this variable"),
            // The error quotes the line, secret and all, so only its place is told.
            Err(dotenvy::Error::LineParse(quoted, _)) => {
                let first = text.split(&quoted).next().unwrap_or_default().matches('\n').count() + 1;
                let place = match first + quoted.trim_end().matches('\n').count() {
                    last if last > first => format!("lines {first}-{last}"),
                    _ => format!("line {first}"),
                };
                (
                    place,
                    String::new(),
                    "it is not NAME=VALUE; close each quote, and quote a value with spaces",
                )
            }
            Err(_) => continue,
        };
        // As in a shell, the last value counts.
        lines.retain(|earlier| earlier.name != name);
        lines.push(Line { name, value: value.into(), fate: Err(why.into()) });
    }
    lines
}

/// The preset's secret among `own`, which are its variables, or why there is none to take.
fn secret_of(
    name: &str,
    preset: &Preset,
    own: &[&Line],
    all: &[Line],
    known: &[Credential],
) -> Result<Zeroizing<String>, String> {
    let points_away = |line: &&Line| {
        preset.elsewhere.iter().any(|other| other.as_str() == line.name)
            && !["", "0", "false"].iter().any(|off| line.value.eq_ignore_ascii_case(off))
            && !preset.is_at(&line.value)
    };
    if let Some(line) = all.iter().find(points_away) {
        return Err(format!("{} names another host; add it with `credential add --url`", line.name));
    }
    let clashes = |other: &&Credential| {
        other.label.as_str() == name
            || other.variables().iter().any(|(taken, _)| preset.variables.contains(taken))
    };
    if let Some(other) = known.iter().find(clashes) {
        return Err(format!(
            "the credential {} is there already; `credential rotate` replaces its secret",
            other.label
        ));
    }
    let mut values = own.iter().filter(|line| !line.value.is_empty());
    let secret = if name == "aws" {
        let text = Zeroizing::new(
            values.map(|line| format!("{}='{}'\n", line.name, *line.value)).collect::<String>(),
        );
        AwsKey::parse(&text).map_err(|_| "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are both needed")?;
        text
    } else {
        let first = values.next().ok_or("it is empty")?;
        if let Some(other) = values.find(|other| other.value != first.value) {
            return Err(format!(
                "{} and {} differ; add the right one with `credential add {name}`",
                first.name, other.name
            ));
        }
        if first.value.starts_with("op://") {
            return Err(format!(
                "it is a reference; add it with `credential add {name} --command 'op read …'`"
            ));
        }
        Secret::token(&first.value).map_err(|error| error.to_string())?;
        first.value.clone()
    };
    Ok(secret)
}

pub async fn import(link: &mut Link, path: &Path, json: bool) -> Result<(), Failure> {
    postern_os::forbid_tracing().map_err(Failure::unable)?;
    let text = file::read_text(path, MAX_FILE_BYTES)
        .map_err(|error| Failure::unable(format!("cannot read {}: {error}", path.display())))?;
    let (mut lines, mut additions) = (parse(&Zeroizing::new(text)), Vec::new());
    let known: Vec<Credential> = link.call(Operation::Credentials).await?;
    for (name, preset) in presets::all() {
        let is_own = |line: &Line| preset.variables.iter().any(|variable| variable.as_str() == line.name);
        let own: Vec<_> = lines.iter().filter(|line| is_own(line)).collect();
        if own.is_empty() {
            continue;
        }
        let fate = secret_of(name, preset, &own, &lines, &known)
            .map(|secret| additions.push((name, preset, secret)))
            .map(|()| name);
        lines.iter_mut().filter(|line| is_own(line)).for_each(|line| line.fate.clone_from(&fate));
    }
    if json {
        lines.iter().for_each(|line| output::json(&json!({ "variable": line.name, "credential": line.fate.as_ref().ok(), "left": line.fate.as_ref().err() })));
    } else {
        let fate = |line: &Line| {
            line.fate.as_ref().map_or_else(|why| format!("left: {why}"), |name| format!("credential {name}"))
        };
        output::table(["VARIABLE", "BECOMES"], lines.iter().map(|line| [line.name.clone(), fate(line)]));
    }
    if additions.is_empty() {
        return Err(Failure::refused(format!(
            "{} has nothing to import; `postern credential add` takes any secret",
            path.display()
        )));
    }
    let amount = count(additions.len(), "credential");
    link.close().await;
    if !link.presence.confirm(&format!("Add {amount}?"))? {
        return Err(Failure::refused("nothing was added"));
    }
    for (name, preset, secret) in additions {
        let credential = preset.credential(name.parse().map_err(Failure::unable)?)?.into();
        link.call::<Credential>(Operation::EditCredential(CredentialEdit::Add {
            credential,
            secret: NewSecret::Text(secret),
            jump: None,
        }))
        .await?;
    }
    output::note(format!(
        "added {amount}. {} is unchanged, and an agent can read it: take these secrets out of it",
        path.display()
    ));
    Ok(())
}
