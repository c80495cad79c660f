//! Reads the commits at the start of a pack, as its bytes arrive.
//!
//! A commit is known by the hash that is computed here. So what this says about a commit's parents is true, however
//! a server reads the same bytes.

use std::collections::HashMap;

use aws_lc_rs::digest::{Algorithm, Context};
use flate2::{Decompress, FlushDecompress, Status};

use super::delta::{self, MORE};

/// How many bytes the objects that are read may have together, once they are decompressed.
const MAX_OBJECT_BYTES: usize = 4 << 20;
/// An object counts as at least this large, which bounds the number of objects.
const MIN_OBJECT_BYTES: usize = 128;

const COMMIT: u8 = 1;
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;

/// Why reading does not go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    NeedsMore,
    /// The commits have ended, a limit is reached, or the pack is malformed.
    Done,
}

/// What an entry of the pack holds.
#[derive(Clone, Copy)]
enum Kind {
    Commit,
    /// A delta against the commit with this index.
    CommitDelta(usize),
    /// Any other object. It may also be a delta against an object that a thin pack leaves out.
    Other,
}

/// An entry that is being decompressed.
struct Entry {
    offset: usize,
    kind: Kind,
    size: usize,
    data: Vec<u8>,
}

/// The commits that have been read from a pack so far.
pub(super) struct Commits {
    hash: &'static Algorithm,
    /// How many bytes of the pack have been consumed.
    position: usize,
    entries_left: u32,
    bytes_left: usize,
    entry: Option<Entry>,
    inflater: Decompress,
    contents: Vec<Vec<u8>>,
    index_by_offset: HashMap<usize, usize>,
    /// The keys are ids in hexadecimal.
    index_by_id: HashMap<String, usize>,
}

impl Commits {
    pub fn new(hash: &'static Algorithm) -> Self {
        Self {
            hash,
            position: 0,
            entries_left: 0,
            bytes_left: MAX_OBJECT_BYTES,
            entry: None,
            inflater: Decompress::new(true),
            contents: Vec::new(),
            index_by_offset: HashMap::new(),
            index_by_id: HashMap::new(),
        }
    }

    /// Goes on reading. `pack` is all of the pack that has arrived, from its first byte.
    pub fn read(&mut self, pack: &[u8]) -> Stop {
        loop {
            let rest = pack.get(self.position..).unwrap_or_default();
            let step = match self.entry.take() {
                Some(entry) => self.read_entry_data(entry, rest),
                None if self.position == 0 => self.read_pack_header(rest),
                None => self.read_entry_header(rest),
            };
            if let Err(stop) = step {
                return stop;
            }
        }
    }

    /// Returns how many hexadecimal digits an id has.
    pub fn id_length(&self) -> usize {
        2 * self.hash.output_len()
    }

    /// Returns the ids of a commit's parents, or nothing if the commit has not been read.
    pub fn parents(&self, id: &str) -> impl Iterator<Item = &str> {
        let content = self.index_by_id.get(id).and_then(|index| self.contents.get(*index));
        let mut rest = content.map_or(&[][..], Vec::as_slice);
        // Git takes only the lines directly after the tree for parents.
        let has_tree = self.take_id_line(&mut rest, b"tree ").is_some();
        std::iter::from_fn(move || self.take_id_line(&mut rest, b"parent ").filter(|_| has_tree))
    }

    /// Reads a line that is `prefix` and an id. It never searches for the end of the line, since a push may ask about
    /// one huge commit for each of its refs.
    fn take_id_line<'a>(&self, bytes: &mut &'a [u8], prefix: &[u8]) -> Option<&'a str> {
        let (id, rest) = bytes.strip_prefix(prefix)?.split_at_checked(self.id_length())?;
        *bytes = rest.strip_prefix(b"\n")?;
        str::from_utf8(id).ok().filter(|_| id.iter().all(u8::is_ascii_hexdigit))
    }

    fn read_pack_header(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let header = bytes.first_chunk::<12>().ok_or(Stop::NeedsMore)?;
        let [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..] = *header else { return Err(Stop::Done) };
        self.entries_left = u32::from_be_bytes(count);
        self.position = header.len();
        Ok(())
    }

    fn read_entry_header(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        if self.entries_left == 0 {
            return Err(Stop::Done);
        }
        let mut rest = bytes;
        let (kind, size) = self.take_entry_header(&mut rest).ok_or(Stop::NeedsMore)?;
        // Clients keep the commits together. Git puts them first, and some libraries put them last.
        if matches!(kind, Kind::Other) && !self.contents.is_empty() {
            return Err(Stop::Done);
        }
        self.spend(size)?;
        // The spare byte shows if there is more data than the header says.
        self.entry = Some(Entry { offset: self.position, kind, size, data: Vec::with_capacity(size + 1) });
        self.inflater.reset(true);
        self.entries_left -= 1;
        self.position += bytes.len() - rest.len();
        Ok(())
    }

    /// Returns an entry's kind and decompressed size, or `None` if its header has not arrived in full.
    fn take_entry_header(&self, bytes: &mut &[u8]) -> Option<(Kind, usize)> {
        let first = *bytes.split_off_first()?;
        let high_bits = if first & MORE == 0 { 0 } else { delta::take_size(bytes)? };
        let size = high_bits.saturating_mul(16) | usize::from(first & 0x0f);
        let base = match (first & !MORE) >> 4 {
            COMMIT => return Some((Kind::Commit, size)),
            OFFSET_DELTA => {
                let offset = self.position.checked_sub(delta::take_distance(bytes)?);
                offset.and_then(|offset| self.index_by_offset.get(&offset))
            }
            ID_DELTA => self.index_by_id.get(&hex::encode(bytes.split_off(..self.hash.output_len())?)),
            _ => None,
        };
        Some((base.copied().map_or(Kind::Other, Kind::CommitDelta), size))
    }

    fn read_entry_data(&mut self, mut entry: Entry, bytes: &[u8]) -> Result<(), Stop> {
        let consumed_before = self.inflater.total_in();
        let status = self.inflater.decompress_vec(bytes, &mut entry.data, FlushDecompress::None);
        let consumed = self.inflater.total_in() - consumed_before;
        self.position += consumed as usize;
        match status {
            Ok(Status::StreamEnd) if entry.data.len() == entry.size => self.add(entry),
            Ok(Status::Ok | Status::BufError) if entry.data.len() <= entry.size => {
                self.entry = Some(entry);
                if consumed == 0 { Err(Stop::NeedsMore) } else { Ok(()) }
            }
            _ => Err(Stop::Done),
        }
    }

    fn add(&mut self, Entry { offset, kind, data, .. }: Entry) -> Result<(), Stop> {
        let content = match kind {
            Kind::Other => return Ok(()),
            Kind::Commit => data,
            Kind::CommitDelta(base) => {
                let base = self.contents.get(base).ok_or(Stop::Done)?;
                let content = delta::apply(base, &data, self.bytes_left).ok_or(Stop::Done)?;
                self.spend(content.len())?;
                content
            }
        };
        let mut hasher = Context::new(self.hash);
        hasher.update(format!("commit {}\0", content.len()).as_bytes());
        hasher.update(&content);
        self.index_by_id.insert(hex::encode(hasher.finish()), self.contents.len());
        self.index_by_offset.insert(offset, self.contents.len());
        self.contents.push(content);
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.bytes_left = self.bytes_left.checked_sub(bytes.max(MIN_OBJECT_BYTES)).ok_or(Stop::Done)?;
        Ok(())
    }
}
