//! The operations that read the log.

use std::pin::pin;
use std::time::Duration;

use postern_audit::{Archive, Cursor, Entry, Event, Filter, Granularity, Method, Report, Subject};
use postern_gate::CommandError;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::views::EntryView;
use super::{Connection, json};
use crate::approval::{check_approvers, expired_tokens};
use crate::presence::{Requester, passkey};
use crate::protocol::Reply;

/// How long after a lock a reader may still take the lock's own events.
const LOCK_GRACE_PERIOD: Duration = Duration::from_secs(2);

impl Connection {
    /// Hands each unread event to `select`, and sends the command what that returns. Gives the reader back.
    /// A command that reads slowly cannot keep the log's keys alive past a lock.
    async fn send_entries(
        &mut self,
        mut reader: Cursor,
        epoch: &watch::Receiver<u64>,
        mut select: impl FnMut(Entry) -> Option<EntryView>,
    ) -> Result<Cursor, CommandError> {
        let mut epoch = epoch.clone();
        let services = self.services.clone();
        let mut locked = pin!(async {
            while epoch.changed().await.is_ok() && services.gate.is_unlocked() {}
            tokio::time::sleep(LOCK_GRACE_PERIOD).await;
        });
        loop {
            let batch;
            (batch, reader) = services
                .blocking(|services| Ok((reader.next_batch(services.gate.log().folder())?, reader)))
                .await?;
            let Some(batch) = batch else { return Ok(reader) };
            let items: Vec<_> = batch.into_iter().filter_map(&mut select).map(Reply::Item).collect();
            let mut sending = pin!(self.send(&items));
            tokio::select! {
                biased;
                () = &mut locked => {
                    drop(reader);
                    // The write is finished first, so that the command gets whole lines.
                    return sending.await.map_err(CommandError::failed).and(Err(CommandError::locked()));
                }
                sent = &mut sending => sent.map_err(CommandError::failed)?,
            }
        }
    }

    /// Sends the events that match `filter`. With `follow`, it goes on until the command leaves or the vault is locked.
    pub(super) async fn read_log(
        &mut self,
        requester: Requester,
        filter: Filter,
        granularity: Granularity,
        follow: bool,
    ) -> Result<Report, CommandError> {
        let epoch_at_start = self.services.gate.watch_epoch();
        let (keys, report) =
            self.with_read_access(requester, |services, presence| services.vault.open_log(&presence)).await?;
        let mut epoch = self.services.gate.watch_epoch();
        let mut health = self.services.gate.log().health();
        if follow && !self.services.gate.is_unlocked() {
            return Err(CommandError::locked());
        }
        let mut is_following = follow && report.first_bad_seq.is_none();
        let follow_from = is_following.then(|| health.borrow().checkpoint.seq);
        let unattested = report.unattested_ranges();
        let mut reader = self
            .services
            .blocking(move |services| {
                let archive = Archive::new(services.gate.log().folder(), keys, unattested);
                Ok(archive.select(filter, granularity, follow_from)?)
            })
            .await?;
        loop {
            health.mark_unchanged();
            reader =
                self.send_entries(reader, &epoch_at_start, |entry| Some(EntryView::plain(entry))).await?;
            if !is_following {
                return Ok(report);
            }
            tokio::select! {
                _ = health.changed() => {}
                () = self.closed() => return Ok(report),
                // A lock takes the reading key from this reader too, once it has seen the lock's own events.
                _ = epoch.changed() => {
                    self.services.in_background(|services| services.vault.sync()).await;
                    is_following = false;
                }
            }
        }
    }

    pub(super) async fn with_archive<T: Send + 'static>(
        &mut self,
        requester: Requester,
        work: impl FnOnce(&Archive<'_>) -> Result<T, postern_audit::Error> + Send + 'static,
    ) -> Result<(T, Report), CommandError> {
        self.with_read_access(requester, move |services, presence| {
            let (keys, report) = services.vault.open_log(&presence)?;
            Ok((work(&Archive::new(services.gate.log().folder(), keys, report.unattested_ranges()))?, report))
        })
        .await
    }

    /// Returns sealed records. Anyone may check those, so no presence is needed.
    pub(super) async fn segment(&self, name: u64, from: u64) -> Result<Box<RawValue>, CommandError> {
        self.services
            .blocking(move |services| {
                // A failing disk must not keep anyone from what is already on it.
                let _ = services.gate.log().flush();
                json(services.gate.log().segment(name, from)?)
            })
            .await
    }

    /// Sends the events that concern `subject`, and checks the passkey signatures and ID tokens among them.
    pub(super) async fn trace(
        &mut self,
        requester: Requester,
        subject: Subject,
    ) -> Result<Report, CommandError> {
        let epoch_at_start = self.services.gate.watch_epoch();
        let ((trace, reader), report) =
            self.with_archive(requester, move |archive| archive.trace(&subject)).await?;
        let mut enrolled = Vec::new();
        let is_for_page = self.is_page();
        let select = |entry: Entry| {
            if !trace.includes(&entry) {
                return None;
            }
            let mut expired_id_tokens = Vec::new();
            let signature_holds = match &entry.event {
                Event::ApprovalApproved { approval, evidence } if evidence.method == Method::Oidc => {
                    let tokens = trace.id_tokens(entry.seq);
                    expired_id_tokens = expired_tokens(approval, evidence, tokens);
                    // Anyone could have written an unattested event, with a key of their own.
                    Some(check_approvers(approval, evidence, tokens))
                        .filter(|holds| !holds || !entry.unattested)
                }
                Event::PasskeyEnrolled { passkey, .. } if !entry.unattested => {
                    enrolled.push(passkey.clone());
                    None
                }
                Event::ApprovalApproved { approval, evidence } => {
                    let key = enrolled.iter().find(|passkey| Some(passkey.passkey_id) == evidence.passkey_id);
                    key.zip(evidence.assertion.as_ref())
                        .map(|(key, assertion)| passkey::signed_approval(key, approval, assertion))
                }
                _ => None,
            };
            let view = if is_for_page { EntryView::with_sentence(entry) } else { EntryView::plain(entry) };
            Some(EntryView { signature_holds, expired_id_tokens, ..view })
        };
        self.send_entries(reader.into(), &epoch_at_start, select).await?;
        Ok(report)
    }
}
