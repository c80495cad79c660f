//! `postern policy explain`.

use std::path::PathBuf;

use postern_audit::Subject;
use postern_daemon::control::Operation;
use postern_daemon::{CommandError, CommandErrorKind};
use postern_policy::RequiredApproval;
use postern_types::CallId;
use postern_workbench::{CallHistory, CallSpec, Explanation, PolicySetup};
use serde::Serialize;
use serde_json::Value;

use super::print::print_rules;
use super::{files, past};
use crate::daemon_client::DaemonClient;
use crate::output;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    explanation: Explanation,
    /// For a logged call, what became of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    logged: Option<String>,
    /// `in_force` or `on_disk`.
    policies: &'static str,
    policy_digest: String,
    knows_credentials: bool,
}

/// The call that is to be explained.
enum Asked {
    CallSpec(Box<CallSpec>),
    Logged(CallId),
}

/// What is in force, or why that cannot be had. A person is asked for the passphrase only if `may_ask`.
async fn try_in_force(
    daemon: &mut DaemonClient,
    may_ask: bool,
) -> Result<Result<PolicySetup, CommandError>, CommandError> {
    let can_prove = daemon.presence.has_file() || may_ask && daemon.presence.is_available();
    match async { daemon.client().await?.call(Operation::Policies, None).await }.await {
        Err(failure) if failure.kind == CommandErrorKind::NeedsProof && can_prove => {
            daemon.call(Operation::Policies).await.map(Ok)
        }
        Err(failure) if failure.kind == CommandErrorKind::NeedsProof => {
            Ok(Err(CommandError::refused("the vault is locked")))
        }
        answer => Ok(answer),
    }
}

pub async fn explain(
    daemon: &mut DaemonClient,
    words: Vec<String>,
    dir: Option<PathBuf>,
    json: bool,
) -> Result<(), CommandError> {
    // The whole call may be one argument, as it stands in a file of cases.
    let words = if let [all] = words.as_slice() { shlex::split(all).unwrap_or(words) } else { words };
    let call = match words.as_slice() {
        [id] if id.starts_with("call_") => Asked::Logged(id.parse().map_err(CommandError::failed)?),
        _ => Asked::CallSpec(CallSpec::parse(&words).map_err(CommandError::failed)?.into()),
    };
    let (own, setup) = (daemon.home.policies(), try_in_force(daemon, dir.is_none()).await?);
    let source = match (&dir, &setup) {
        (Some(dir), _) => format!("These are the files in {}, and not the policies in force.", dir.display()),
        (None, Err(why)) => {
            format!("These are the files in {}; those in force cannot be read: {why}.", own.display())
        }
        (None, Ok(setup)) if files::read(&own).is_ok_and(|files| files == setup.files) => {
            "These are the policies in force.".into()
        }
        (None, Ok(_)) => {
            format!("These are the policies in force. The files on disk differ: try --dir {}", own.display())
        }
    };
    let is_in_force = dir.is_none() && setup.is_ok();
    let setup = match (dir, setup.or_else(|_| PolicySetup::on_disk(&daemon.home))) {
        (Some(dir), setup) => PolicySetup { files: files::read(&dir)?, ..setup.unwrap_or_default() },
        (None, setup) => setup?,
    };
    let policies = files::as_in_the_gate(&setup.files)?;
    let (explanation, logged) = match call {
        Asked::CallSpec(call) => {
            (call.explain(&policies, setup.credentials.as_deref(), &setup.endpoints), None)
        }
        Asked::Logged(id) => {
            let (operation, mut history, mut found) =
                (Operation::Trace { subject: Subject::Call(id) }, CallHistory::default(), None);
            past::read(daemon, operation, &mut history, |call| {
                found = (call.id == id).then_some(call).or(found.take())
            })
            .await?;
            let call = found.ok_or_else(|| match history.skipped {
                0 => CommandError::refused(format!("the log has no {id}")),
                _ => CommandError::refused(format!(
                    "the log has no facts of {id}: it was refused before policy was asked, or is unattested; see `postern audit trace {id}`"
                )),
            })?;
            (call.explain(&policies), Some(call.fate.unwrap_or("still waiting".into())))
        }
    };
    let report = Report {
        knows_credentials: setup.credentials.is_some() || logged.is_some(),
        policies: if is_in_force { "in_force" } else { "on_disk" },
        policy_digest: policies.digest().into(),
        explanation,
        logged,
    };
    if json {
        output::json(&report)
    } else {
        print(&report, &source)
    }
    Ok(())
}

fn print(Report { explanation, logged, knows_credentials, .. }: &Report, source: &str) {
    let Explanation { call, requirement, credential, masked, facts } = explanation;
    let meaning = match requirement.needs {
        None => "no approval is enough",
        Some(RequiredApproval::None) => "nobody is asked",
        Some(RequiredApproval::Process) => "any approval of the agent's process",
        Some(RequiredApproval::Session) => {
            "a person approves the credential, or else the host, once for the session"
        }
        Some(RequiredApproval::SessionVerified) => {
            "a verified person approves the credential, or else the host, once for the session"
        }
        Some(RequiredApproval::Call) => "a person approves this one call",
        Some(RequiredApproval::CallVerified) => "a verified person approves this one call",
    };
    output::line(call);
    output::line(format!("needs: {} ({meaning})", RequiredApproval::name_or_denied(requirement.needs)));
    print_rules(requirement);
    if let Some(credential) = credential.as_ref().filter(|credential| credential.per_call) {
        output::line(format!("  every use of the credential {} needs a call approval", credential.label));
    }
    let mut shown = Vec::new();
    facts
        .iter()
        .for_each(|reading| gather(reading.get("context").unwrap_or(&Value::Null), "context", &mut shown));
    if !shown.is_empty() {
        output::line("facts:");
    }
    shown.iter().for_each(|(name, values)| output::line(format!("  {name} = {}", values.join(" and "))));
    logged.iter().for_each(|fate| output::line(format!("At the time: {fate}")));
    if !masked.is_empty() {
        output::line(format!(
            "Uncertain: a rule looks at {}, which the log has masked.",
            masked.join(" and ")
        ));
    }
    output::line(source);
    if !knows_credentials && credential.is_none() {
        output::line("The vault was not read, so no credential was chosen. Name one with credential=LABEL.");
    }
}

/// Adds each fact's value to those that it has in other readings.
fn gather(value: &Value, name: &str, all: &mut Vec<(String, Vec<String>)>) {
    match (value, all.iter_mut().find(|(known, _)| known == name)) {
        (Value::Object(_), _) if name == "context.caller" => {}
        (Value::Object(fields), _) => {
            fields.iter().for_each(|(field, value)| gather(value, &format!("{name}.{field}"), all))
        }
        (_, Some((_, values))) => {
            values.extend(Some(value.to_string()).filter(|value| !values.contains(value)))
        }
        (_, None) => all.push((name.to_owned(), vec![value.to_string()])),
    }
}
