//! The data that the browser's console shows. Its sentences are written here, so that the page only displays them.

use std::time::Duration;

use postern_audit::{EndReason, Entry, Event};
use postern_gate::CommandError;
use postern_gate::authority::{CallState, Card, wording};
use postern_types::{Process, text};
use postern_vault::{Source, presets};
use postern_workbench::{CallSpec, Explanation};
use serde::Serialize;
use serde_json::{Value, json};

use super::Connection;
use super::versions::Versions;
use crate::presence::Requester;
use crate::protocol::Reply;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_ENDED_SESSIONS: usize = 50;

/// An event, with what its reader has found out.
#[derive(Serialize)]
pub(super) struct EntryView {
    #[serde(flatten)]
    pub entry: Entry,
    /// Whether the logged passkey signature was made by the enrolled key, for this approval. For named
    /// approvers, whether their tokens bear out the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature_holds: Option<bool>,
    /// The whole ID tokens of an approval, once they have expired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expired_id_tokens: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentence: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
}

impl EntryView {
    pub fn plain(entry: Entry) -> Self {
        Self { entry, signature_holds: None, expired_id_tokens: Vec::new(), sentence: None, call: None }
    }

    pub fn with_sentence(entry: Entry) -> Self {
        let call = if let Event::CallRequested(call) = &entry.event {
            call.target.as_ref().map(ToString::to_string)
        } else {
            None
        };
        Self { sentence: Some(entry.event.to_string()), call, ..Self::plain(entry) }
    }
}

pub(super) fn process(process: &Process) -> Value {
    let program = &process.program;
    json!({
        "name": program.name(),
        "path": program.path,
        "sha256": program.sha256,
        "signing": program.signing(),
        "pid": process.key.pid,
    })
}

/// Returns text that the agent chose, both shortened and whole. It is cut in the middle, so that no padding can hide its end.
fn quote(text: &str, limit: usize) -> Value {
    let whole = text::printable(text);
    let short = text::shorten(&whole, limit);
    json!({ "short": short, "whole": (short != whole).then_some(&whole) })
}

fn card(card: &Card) -> Option<Value> {
    let details = card.details.as_deref()?;
    let resume = details.resume.as_ref().map(|resume| {
        let calls = resume.calls.iter().rev().map(|call| {
            json!({
                "time": call.time,
                "words": wording::earlier_call(call),
                "is_unknown": call.state == CallState::Unknown,
            })
        });
        json!({
            "session_id": resume.session_id,
            "ended_at": resume.ended_at,
            "ended": resume.ended_by.describe(),
            "was_revoked": resume.ended_by == EndReason::Revoked,
            "then": wording::describe_workspace(&resume.work),
            "now": wording::describe_workspace(&details.work),
            "calls": calls.collect::<Vec<_>>(),
        })
    });
    let choices = card
        .choices()
        .into_iter()
        .map(|(key, answer, grants)| json!({ "key": key, "answer": answer, "grants": grants }));
    let other_calls: Vec<_> =
        details.other_calls.iter().map(|other| json!({ "call": other.call, "body": other.body })).collect();
    Some(json!({
        "approval_id": card.approval_id,
        "revision": card.revision,
        "scope": card.scope,
        "access": card.access,
        "question": card.question(),
        "host": card.host,
        "operation": details.operation.as_ref().map(|operation| text::printable(operation)),
        "call": quote(&details.call, 240),
        "body": details.body.as_ref().map(|body| quote(body, 240)),
        "credential": card.credential,
        "other_credentials": card.other_credentials,
        "foreign_credential": card.foreign_credential.then_some(wording::FOREIGN_CREDENTIAL),
        "binding": details.binding,
        "approvers": card.describe_approvers(),
        "why": card.explanation(details),
        "is_unusual": !details.explanations.is_empty(),
        "note": card.note(details).map(|(words, is_warning)| json!({ "words": words, "is_warning": is_warning })),
        "root": process(&card.root),
        "agent": card.agent,
        "confinement": wording::confinement(card.confined),
        "caller": (card.caller.key != card.root.key).then(|| process(&card.caller)),
        "claims": quote(&details.claimed_command, 80),
        "folder": details.work.folder,
        "task": details.work.task,
        "resume": resume,
        "choices": choices.collect::<Vec<_>>(),
        "waiting": card.describe_waiting(),
        "waiting_calls": card.waiting_calls,
        "other_calls": other_calls,
        "brief_list": wording::BRIEF_LIST,
        "seconds": card.expires_in_seconds,
    }))
}

impl Connection {
    async fn live_view(&mut self, versions: &Value) -> Result<Value, CommandError> {
        let ended = self.ended_sessions(MAX_ENDED_SESSIONS).await?;
        let (cards, sessions) = self.with_authority(|authority| {
            let sessions = authority.session_views().into_iter();
            let sessions = sessions.map(|session| (authority.session_history(session.session_id), session));
            (authority.cards(), sessions.collect::<Vec<_>>())
        })?;
        self.unlimited_sign_in().ok_or_else(CommandError::locked)?;
        let sessions = sessions.iter().map(|(history, session)| {
            let grants = session.access.keys().zip(session.describe_grants());
            let grants = grants
                .map(|(name, words)| json!({ "words": words, "is_overruled": session.overruled.contains_key(name) }));
            json!({
                "session_id": session.session_id,
                "process": process(&session.process),
                "work": session.work,
                "command": history.as_ref().and_then(|history| history.opened.command.as_ref()),
                "started_at": session.agent.since,
                "agent": session.agent,
                "confined": session.confined,
                "approved": session.approved,
                "grants": grants.collect::<Vec<_>>(),
            })
        });
        Ok(json!({
            "cards": cards.iter().filter_map(card).collect::<Vec<_>>(),
            "sessions": sessions.collect::<Vec<_>>(),
            "ended": ended.rows,
            "ended_count": ended.count,
            "problems": self.status().problems().map(|(part, why)| format!("The {part} is failing: {why}")).collect::<Vec<_>>(),
            "versions": versions,
        }))
    }

    /// Sends the live view each time that it changes, until the page closes or the vault is locked.
    pub(super) async fn watch(&mut self) -> Result<(), CommandError> {
        let mut sent = Value::Null;
        let mut versions = Versions::default();
        loop {
            let current = versions.current(&self.services).await?;
            let live_view = self.live_view(&current).await?;
            if live_view != sent {
                self.send(&[Reply::Item(&live_view)]).await.map_err(CommandError::failed)?;
                sent = live_view;
            }
            if tokio::time::timeout(POLL_INTERVAL, self.closed()).await.is_ok() {
                return Ok(());
            }
        }
    }

    pub(super) async fn usage(&mut self, requester: Requester) -> Result<Value, CommandError> {
        let credentials = self.with_authority(|authority| authority.snapshot().credentials.clone())?;
        let describing = self.with_archive(requester, move |archive| {
            let described = credentials.iter().map(|credential| {
                Ok(json!({
                    "credential_id": credential.id,
                    "label": credential.label,
                    "kind": credential.kind(),
                    "binding": credential.binding(),
                    "variables": credential.variables().into_iter().map(|(variable, _)| variable).collect::<Vec<_>>(),
                    "source": (!matches!(credential.source(), Source::Vault)).then(|| credential.source().to_string()),
                    "has_command": matches!(credential.source(), Source::Command { .. }),
                    "has_certificate": credential.ssh().is_some_and(|access| access.certificate.is_some()),
                    "per_call": credential.per_call,
                    "is_disabled": credential.disabled.is_some(),
                    "last_used": archive.last_use(credential.id)?,
                }))
            });
            described.collect::<Result<Vec<_>, _>>()
        });
        Ok(json!({
            "credentials": describing.await?.0,
            "presets": presets::all().map(|(name, _)| name).collect::<Vec<_>>(),
        }))
    }

    pub(super) fn explain(&self, call: &str) -> Result<Explanation, CommandError> {
        let words = shlex::split(call).ok_or_else(|| CommandError::refused("a quotation is not closed"))?;
        let snapshot = self.with_authority(|authority| authority.snapshot().clone())?;
        Ok(CallSpec::parse(&words).map_err(CommandError::refused)?.explain(
            &snapshot.policies,
            Some(&snapshot.credentials),
            &snapshot.settings.endpoints,
            &snapshot.settings.operations,
        ))
    }
}
