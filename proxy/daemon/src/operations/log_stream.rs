//! Streaming the log's events to a command that has proved presence.

use std::pin::pin;
use std::time::Duration;

use postern_audit::{Archive, Entry, Event, Filter, Reader, Report, Selection, Subject};
use postern_gate::CommandError;
use tokio::sync::watch;

use super::views::Shown;
use super::{Connection, Transport, json};
use crate::presence::{Requester, passkey};
use crate::protocol::Reply;

/// How long after a lock a reader may still take the lock's own events.
const GRACE: Duration = Duration::from_secs(2);

impl Connection {
    /// Hands each unread event to `select`, and sends the command what that returns. Gives the reader back.
    /// A command that reads slowly cannot keep the log's keys alive past a lock.
    async fn pour(
        &mut self,
        mut reader: Reader,
        epoch: &watch::Receiver<u64>,
        mut select: impl FnMut(Entry) -> Vec<Shown>,
    ) -> Result<Reader, CommandError> {
        let (mut epoch, services) = (epoch.clone(), self.services.clone());
        let mut locked = pin!(async {
            while epoch.changed().await.is_ok() && services.gate.is_unlocked() {}
            tokio::time::sleep(GRACE).await;
        });
        loop {
            let batch;
            (batch, reader) = services
                .blocking(|services| Ok((reader.next_batch(&services.gate.log().folder())?, reader)))
                .await?;
            let Some(batch) = batch else { return Ok(reader) };
            let items = batch.into_iter().flat_map(&mut select).map(|entry| json(entry).map(Reply::Item));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            let mut sending = pin!(self.send(&items));
            tokio::select! {
                biased;
                () = &mut locked => {
                    drop(reader);
                    // To its end, so that the command gets whole lines.
                    return sending.await.map_err(CommandError::failed).and(Err(CommandError::locked()));
                }
                sent = &mut sending => sent.map_err(CommandError::failed)?,
            }
        }
    }

    pub async fn read_log(
        &mut self,
        requester: Requester,
        filter: Filter,
        follow: bool,
    ) -> Result<Report, CommandError> {
        let since = self.services.gate.watch_epoch();
        let (keys, report) =
            self.reading(requester, |services, presence| services.vault.open_evidence(&presence)).await?;
        let (mut epoch, mut health) = (self.services.gate.watch_epoch(), self.services.gate.log().health());
        if follow && !self.services.gate.is_unlocked() {
            return Err(CommandError::locked());
        }
        let (mut selection, unattested) = (Selection::new(filter.clone()), report.unattested_ranges());
        let mut reader = self
            .services
            .blocking(move |services| {
                Ok(Archive::new(services.gate.log().folder(), keys, unattested).reader_for(&filter)?)
            })
            .await?;
        let mut goes_on = follow && report.first_bad_seq.is_none();
        loop {
            health.mark_unchanged();
            reader = self
                .pour(reader, &since, |entry| selection.push(entry).into_iter().map(Shown::plain).collect())
                .await?;
            if !goes_on {
                return Ok(report);
            }
            tokio::select! {
                _ = health.changed() => {}
                () = self.closed() => return Ok(report),
                // A lock takes the reading key from this reader too, once it has seen the lock's own events.
                _ = epoch.changed() => {
                    self.services.in_background(|services| services.vault.sync()).await;
                    goes_on = false;
                }
            }
        }
    }

    pub(super) async fn in_archive<T: Send + 'static>(
        &mut self,
        requester: Requester,
        work: impl FnOnce(&Archive<'_>) -> Result<T, postern_audit::Error> + Send + 'static,
    ) -> Result<(T, Report), CommandError> {
        self.reading(requester, move |services, presence| {
            let (keys, report) = services.vault.open_evidence(&presence)?;
            Ok((work(&Archive::new(services.gate.log().folder(), keys, report.unattested_ranges()))?, report))
        })
        .await
    }

    pub async fn trace(&mut self, requester: Requester, subject: Subject) -> Result<Report, CommandError> {
        let since = self.services.gate.watch_epoch();
        let ((trace, reader), report) =
            self.in_archive(requester, move |archive| archive.trace(&subject)).await?;
        let (mut enrolled, is_for_page) = (Vec::new(), matches!(self.transport, Transport::Page(_)));
        let show = |entry: Entry| {
            if !trace.includes(&entry) {
                return Vec::new();
            }
            let signature_holds = match &entry.event {
                Event::PasskeyEnrolled { passkey, .. } if !entry.unattested => {
                    enrolled.push(passkey.clone());
                    None
                }
                Event::ApprovalApproved { approval, evidence } => {
                    let key = enrolled.iter().find(|passkey| Some(passkey.passkey_id) == evidence.passkey_id);
                    key.zip(evidence.assertion.as_ref())
                        .map(|(key, assertion)| passkey::approved(key, approval, assertion))
                }
                _ => None,
            };
            vec![Shown {
                signature_holds,
                ..if is_for_page { Shown::worded(entry) } else { Shown::plain(entry) }
            }]
        };
        self.pour(reader, &since, show).await?;
        Ok(report)
    }
}
