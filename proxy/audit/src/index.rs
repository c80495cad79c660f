//! What one file of the log holds, in brief: enough to check the chain across it, to count its calls and to
//! know that a search need not open it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use postern_types::Host;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::{Event, Hash, Outcome, Record, journal, segment};

/// A file's words are kept in so many pieces, so that a search for a few reads little of each file's.
const PIECES: usize = 64;

pub(crate) type Words = BTreeSet<Word>;

/// Something that a file may mention, as a short digest. A collision only costs a needless read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Word([u8; 4]);

impl Word {
    fn new(kind: char, text: impl Display) -> Self {
        // FNV-1a, which is the same in every build.
        struct Fnv(u32);
        impl fmt::Write for Fnv {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0 = text
                    .bytes()
                    .fold(self.0, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
                Ok(())
            }
        }
        let mut hash = Fnv(0x811c_9dc5);
        let _ = fmt::write(&mut hash, format_args!("{kind}{text}"));
        Self(hash.0.to_be_bytes())
    }

    /// Rises with the word.
    fn piece(self) -> usize {
        usize::from(self.0[0]) * PIECES / 256
    }

    /// An id, wherever it stands.
    pub fn id(id: impl Display) -> Self {
        Self::new('i', id)
    }

    /// The events that are about this session, approval, credential or label itself.
    pub fn own(id: impl Display) -> Self {
        Self::new('o', id)
    }

    /// A call to this host, or to one below it.
    pub fn host(host: impl Display) -> Self {
        Self::new('h', host)
    }

    pub fn outcome(outcome: Outcome) -> Self {
        Self::new('e', outcome)
    }

    /// A change of the policies in force.
    pub fn rules() -> Self {
        Self::new('r', "")
    }
}

/// How many calls ended in one span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub completed: u64,
    /// Denied, or failed before anything was sent.
    pub refused: u64,
    pub unknown: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            completed: self.completed + other.completed,
            refused: self.refused + other.refused,
            unknown: self.unknown + other.unknown,
        };
    }
}

/// Records that follow one another without a gap, and each match their hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Span {
    pub(crate) first_seq: u64,
    pub(crate) prev: Hash,
    pub(crate) last_seq: u64,
    pub(crate) hash: Hash,
    /// The events that are stored in the clear.
    pub(crate) notes: Vec<(u64, Event)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// None if the file is not sound in itself, or is empty.
    pub span: Option<Span>,
    pub latest: Option<Timestamp>,
    /// By minutes since 1970.
    pub minutes: BTreeMap<i64, Tally>,
}

/// Builds a file's index from its records and events, in their order.
#[derive(Default)]
pub(crate) struct Indexer {
    pub summary: Summary,
    is_broken: bool,
    pub words: Words,
}

impl Indexer {
    pub fn add_record(&mut self, record: &Record, last_seq: u64) {
        let span = self.summary.span.get_or_insert_with(|| Span {
            first_seq: record.seq,
            prev: record.prev,
            last_seq: record.seq.saturating_sub(1),
            hash: record.prev,
            notes: Vec::new(),
        });
        self.is_broken |= (record.seq, record.prev) != (span.last_seq + 1, span.hash);
        (span.last_seq, span.hash) = (last_seq, record.hash);
    }

    /// A record as it was found on disk.
    pub fn add_stored(&mut self, record: &Record) {
        match record.parts().filter(|_| record.is_whole()) {
            Some(parts) => self.add_record(record, parts.last_seq),
            None => self.spoil(),
        }
    }

    pub fn spoil(&mut self) {
        self.is_broken = true;
    }

    pub fn add_event(&mut self, seq: u64, time: Timestamp, event: &Event) {
        let Self { summary, words, .. } = self;
        summary.latest = summary.latest.max(Some(time));
        if let Some(span) = summary.span.as_mut().filter(|_| event.is_clear()) {
            span.notes.push((seq, event.clone()));
        }
        if let Some(outcome) = event.outcome() {
            let tally = summary.minutes.entry(time.as_second().div_euclid(60)).or_default();
            *match outcome {
                Outcome::Completed => &mut tally.completed,
                Outcome::Denied | Outcome::Failed => &mut tally.refused,
                Outcome::Unknown => &mut tally.unknown,
            } += 1;
            words.insert(Word::outcome(outcome));
        }
        // It says nothing that the dispatch beside it does not.
        if matches!(event, Event::CredentialUsed { .. }) {
            return;
        }
        let links = event.links();
        words.extend(event.call_id().into_iter().chain(links.part_of).map(Word::id));
        words.extend(links.sessions.into_iter().flatten().map(Word::id));
        words.extend(links.approvals.into_iter().flatten().map(Word::id));
        words.extend(links.credential.map(Word::id));
        words.extend(event.approval().map(|approval| Word::own(approval.approval_id)));
        words.extend(event.session_id().filter(|_| event.call_id().is_none()).map(Word::own));
        words.extend(
            event
                .credential_change()
                .into_iter()
                .flat_map(|change| [Word::own(change.credential_id), Word::own(&change.label)]),
        );
        match event {
            Event::CallRequested(call) => {
                words.extend(call.target.iter().flat_map(|target| names_of(target.host())))
            }
            Event::PasskeyEnrolled { passkey, .. } => words.extend([Word::own(passkey.passkey_id)]),
            Event::SettingsApplied { .. } | Event::PolicyReloaded { .. } => words.extend([Word::rules()]),
            _ => {}
        }
    }

    /// Keeps this index for a file that has just been closed, unless someone changed that while it was open.
    pub fn keep_if_true_of(self, folder: &Path, name: u64, cache: &Cache) {
        // Stamped first, so that an edit from here on shows as well.
        let (stamp, mut found) = (Stamp::of(folder, name), Self::default());
        let Ok(segment) = segment::read(&segment::path_of(folder, name), None, 0) else { return };
        segment.records.iter().for_each(|record| found.add_stored(record));
        let (index, (found, _)) = (self.finish(), found.finish());
        let ends = |summary: &Summary| summary.span.as_ref().map(|span| (span.first_seq, span.hash));
        stamp
            .filter(|_| !segment.has_journalled && ends(&found) == ends(&index.0))
            .inspect(|stamp| stamp.keep(cache, &index));
    }

    pub fn finish(mut self) -> (Summary, Words) {
        self.summary.span.take_if(|_| self.is_broken);
        (self.summary, self.words)
    }
}

fn names_of(host: &Host) -> impl Iterator<Item = Word> {
    host.domains().map(Word::host).chain(host.address().map(Word::host))
}

/// Each in order, and filled up with the last word that there can be.
fn pieces_of(words: &Words) -> Vec<Vec<u8>> {
    let (mut words, mut pieces) = (words.iter().peekable(), vec![Vec::new(); PIECES]);
    for (index, piece) in pieces.iter_mut().enumerate() {
        while let Some(word) = words.next_if(|word| word.piece() == index) {
            piece.extend(word.0);
        }
    }
    let longest = pieces.iter().map(Vec::len).max().unwrap_or(0);
    pieces.iter_mut().for_each(|piece| piece.resize(longest, u8::MAX));
    pieces
}

/// Names a file as it is now. No user can set a file's time of change, so an index cannot outlast an edit.
/// A journal can come and go without changing that, so no index is kept of what was read from one.
pub(crate) struct Stamp {
    name: u64,
    state: String,
}

impl Stamp {
    pub fn of(folder: &Path, name: u64) -> Option<Self> {
        // A file that still has its journal is not all in one piece.
        let path =
            Some(segment::path_of(folder, name)).filter(|path| !journal::path_beside(path).exists())?;
        let meta = path.metadata().ok()?;
        Some(Self {
            name,
            state: format!("{} {} {} {}", meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()),
        })
    }

    pub fn summary(&self, cache: &Cache) -> Option<Summary> {
        serde_json::from_slice(&cache.read(&format!("{}.summary", self.name), &self.state)?).ok()
    }

    /// None if the cache cannot say.
    pub fn has_any(&self, cache: &Cache, wanted: &Words) -> Option<bool> {
        let name = format!("{}.words", self.name);
        let (read, mut wanted) = (cache.pieces(&name, &self.state, PIECES)?, wanted.iter().peekable());
        while let Some(index) = wanted.peek().map(|word| word.piece()) {
            let piece = read(index)?;
            while let Some(word) = wanted.next_if(|word| word.piece() == index) {
                if piece.as_chunks().0.binary_search(&word.0).is_ok() {
                    return Some(true);
                }
            }
        }
        Some(false)
    }

    pub fn keep(&self, cache: &Cache, (summary, words): &(Summary, Words)) {
        cache.write(
            &format!("{}.summary", self.name),
            &self.state,
            &serde_json::to_vec(summary).unwrap_or_default(),
        );
        cache.write_pieces(&format!("{}.words", self.name), &self.state, &pieces_of(words));
    }
}
