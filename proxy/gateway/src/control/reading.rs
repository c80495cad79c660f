//! Streaming the log's events to a command that has proved presence.

use std::pin::pin;
use std::time::Duration;

use postern_audit::{Archive, Entry, Event, Filter, Reader, Report, Selection, Subject};
use tokio::sync::watch;

use super::operations::json;
use super::protocol::Reply;
use super::views::Shown;
use super::{Connection, Line};
use crate::Failure;
use crate::admin::{Asker, passkey};
use crate::gateway::Gateway;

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
    ) -> Result<Reader, Failure> {
        let (mut epoch, gateway) = (epoch.clone(), self.gateway.clone());
        let mut locked = pin!(async {
            while epoch.changed().await.is_ok() && gateway.is_unlocked() {}
            tokio::time::sleep(GRACE).await;
        });
        loop {
            let batch;
            (batch, reader) =
                gateway.blocking(|gateway| Ok((reader.next_batch(&gateway.log.folder())?, reader))).await?;
            let Some(batch) = batch else { return Ok(reader) };
            let items = batch.into_iter().flat_map(&mut select).map(|entry| json(entry).map(Reply::Item));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            let mut sending = pin!(self.send(&items));
            tokio::select! {
                biased;
                () = &mut locked => {
                    drop(reader);
                    // To its end, so that the command gets whole lines.
                    return sending.await.map_err(Failure::unable).and(Err(Failure::locked()));
                }
                sent = &mut sending => sent.map_err(Failure::unable)?,
            }
        }
    }

    pub async fn read_log(&mut self, asker: Asker, filter: Filter, follow: bool) -> Result<Report, Failure> {
        let since = self.gateway.epoch.subscribe();
        let (keys, report) = self.reading(asker, |gateway, present| gateway.open_evidence(&present)).await?;
        let (mut epoch, mut health) = (self.gateway.epoch.subscribe(), self.gateway.log.health());
        if follow && !self.gateway.is_unlocked() {
            return Err(Failure::locked());
        }
        let (mut selection, unattested) = (Selection::new(filter.clone()), report.in_doubt());
        let mut reader = self
            .gateway
            .blocking(move |gateway| {
                Ok(Archive::new(gateway.log.folder(), keys, unattested).reader_for(&filter)?)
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
                    self.gateway.in_background(Gateway::tend_vault).await;
                    goes_on = false;
                }
            }
        }
    }

    pub(super) async fn in_archive<T: Send + 'static>(
        &mut self,
        asker: Asker,
        work: impl FnOnce(&Archive<'_>) -> Result<T, postern_audit::Error> + Send + 'static,
    ) -> Result<(T, Report), Failure> {
        self.reading(asker, move |gateway, present| {
            let (keys, report) = gateway.open_evidence(&present)?;
            Ok((work(&Archive::new(gateway.log.folder(), keys, report.in_doubt()))?, report))
        })
        .await
    }

    pub async fn trace(&mut self, asker: Asker, subject: Subject) -> Result<Report, Failure> {
        let since = self.gateway.epoch.subscribe();
        let ((trace, reader), report) =
            self.in_archive(asker, move |archive| archive.trace(&subject)).await?;
        let (mut enrolled, is_for_page) = (Vec::new(), matches!(self.line, Line::Page(_)));
        let show = |entry: Entry| {
            if !trace.includes(&entry) {
                return Vec::new();
            }
            let signature_holds = match &entry.event {
                Event::PasskeyEnrolled { passkey, .. } if !entry.unattested => {
                    enrolled.push(passkey.clone());
                    None
                }
                Event::ApprovalApproved { approval, witness } => {
                    let key = enrolled.iter().find(|passkey| Some(passkey.passkey_id) == witness.passkey_id);
                    key.zip(witness.assertion.as_ref())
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
