//! Proves from the commits in a push that it only adds to the history of a ref.

use std::collections::HashSet;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use postern_types::Git;

use super::SHALLOW_PREFIX;
use super::pack::{Commits, Stop};
use super::packet::{Packet, take_packet};

/// How many bytes at the start of a push are searched for its commits.
pub const MAX_SEARCHED_BYTES: usize = 1 << 20;
/// How many links from a commit to a parent are followed, for all the refs of a push together.
const MAX_STEPS: usize = 1 << 16;

/// Clears `may_rewrite` for each ref whose new commit is shown to descend from its old one.
pub struct FastForwardCheck {
    refs: Vec<Git>,
    /// This is `None` if no pack could prove anything about these refs.
    commits: Option<Commits>,
    /// The commits at which the client says that its history ends. A server may cut them off from their parents too.
    shallow_ids: HashSet<String>,
    /// How many bytes are known to come before the pack.
    pack_offset: usize,
}

/// A tag is meant to stay where it is, so git itself moves one only by force, even to a later commit.
fn needs_proof(git: &Git) -> bool {
    git.may_rewrite && !git.deletes && !git.reference.starts_with("refs/tags/")
}

impl FastForwardCheck {
    /// Starts the check of the refs that [`read_refs`](super::read_refs) has returned.
    pub fn new(refs: Vec<Git>) -> Self {
        let commits = refs.iter().find(|git| needs_proof(git)).map(|git| {
            let is_sha256 = git.new_id.len() == 2 * SHA256.output_len();
            Commits::new(if is_sha256 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY })
        });
        Self { refs, commits, shallow_ids: HashSet::new(), pack_offset: 0 }
    }

    /// Reads all that the client has sent so far, from its first byte. Returns whether more of it could change the
    /// result. If not, this must not be called again.
    pub fn read(&mut self, sent: &[u8]) -> bool {
        let Some(commits) = &mut self.commits else { return false };
        let sent = sent.get(..MAX_SEARCHED_BYTES).unwrap_or(sent);
        let mut rest = sent.get(self.pack_offset..).unwrap_or_default();
        // The list of refs and any push options come first. A pack does not start like a packet.
        let stop = loop {
            match take_packet(&mut rest) {
                Packet::Data(line) => self.shallow_ids.extend(shallow_id(line, commits.id_length())),
                Packet::Flush => {}
                Packet::Incomplete => break Stop::NeedsMore,
                Packet::Malformed => break commits.read(rest),
            }
            self.pack_offset = sent.len() - rest.len();
        };
        stop == Stop::NeedsMore && sent.len() < MAX_SEARCHED_BYTES
    }

    /// Returns the refs. One for which the bytes that were read hold no proof still has `may_rewrite` set.
    pub fn finish(mut self) -> Vec<Git> {
        if let Some(commits) = &self.commits {
            let mut steps_left = MAX_STEPS;
            for git in self.refs.iter_mut().filter(|git| needs_proof(git)) {
                git.may_rewrite = !is_fast_forward(git, commits, &self.shallow_ids, &mut steps_left);
            }
        }
        self.refs
    }
}

/// Reads a `shallow` line as git does, which accepts either case and ignores what follows the id.
fn shallow_id(line: &[u8], id_length: usize) -> Option<String> {
    let id = line.strip_prefix(SHALLOW_PREFIX)?.get(..id_length)?;
    Some(str::from_utf8(id).ok()?.to_ascii_lowercase())
}

fn is_fast_forward(
    git: &Git,
    commits: &Commits,
    shallow_ids: &HashSet<String>,
    steps_left: &mut usize,
) -> bool {
    let mut seen = HashSet::new();
    let mut unvisited = vec![git.new_id.as_str()];
    while let Some(id) = unvisited.pop() {
        if shallow_ids.contains(id) {
            continue;
        }
        for parent in commits.parents(id) {
            if parent == git.old_id {
                return true;
            }
            let Some(steps) = steps_left.checked_sub(1) else { return false };
            *steps_left = steps;
            if seen.insert(parent) {
                unvisited.push(parent);
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::ZlibEncoder;

    use super::*;
    use crate::git::read_refs;
    use crate::git_http::packet;

    const OLD: &str = "1111111111111111111111111111111111111111";
    const OTHER: &str = "2222222222222222222222222222222222222222";
    const COMMIT: u8 = 1;
    const BLOB: u8 = 3;
    const ID_DELTA: u8 = 7;

    fn commit(parent: &str, rest: &str) -> String {
        format!("tree {OTHER}\nparent {parent}\nauthor A <a@a.test> 1 +0000\n{rest}")
    }

    fn id_of(commit: &str) -> String {
        let object = format!("commit {}\0{commit}", commit.len());
        hex::encode(aws_lc_rs::digest::digest(&SHA1_FOR_LEGACY_USE_ONLY, object.as_bytes()))
    }

    fn entry(kind: u8, base: &[u8], data: impl AsRef<[u8]>) -> Vec<u8> {
        let size = data.as_ref().len();
        let digit = |shift: usize| (size >> shift) as u8 & 0x7f;
        let header = [0x80 | kind << 4 | digit(0) & 0x0f, 0x80 | digit(4), 0x80 | digit(11), digit(18)];
        let mut encoder = ZlibEncoder::new([&header, base].concat(), Compression::fast());
        encoder.write_all(data.as_ref()).unwrap();
        encoder.finish().unwrap()
    }

    /// A push that moves `main` from `OLD` to the commit `tip`. The pack says that it has more entries.
    fn push(tip: &str, entries: &[Vec<u8>]) -> Vec<u8> {
        let command = packet(format!("{OLD} {} refs/heads/main\0 push-options", id_of(tip)).as_bytes());
        [&command, &b"0000000bci.skip0000PACK\0\0\0\x02\0\0\0\x63"[..], &entries.concat()].concat()
    }

    fn check_of(push: &[u8]) -> FastForwardCheck {
        FastForwardCheck::new(read_refs("r", push).unwrap().unwrap())
    }

    fn may_rewrite(tip: &str, entries: &[Vec<u8>]) -> bool {
        let push = push(tip, entries);
        let mut check = check_of(&push);
        check.read(&push);
        check.finish()[0].may_rewrite
    }

    #[test]
    fn reading_ends_with_the_commits_however_the_bytes_arrive() {
        let first = commit(OLD, "\nOne");
        let second = commit(&id_of(&first), "\nTwo");
        let blob = entry(BLOB, &[], "text");
        let push = push(&second, &[entry(COMMIT, &[], &second), entry(COMMIT, &[], &first), blob.clone()]);
        let mut check = check_of(&push);
        let needed = (0..push.len()).find(|length| !check.read(&push[..*length]));
        assert_eq!(needed, Some(push.len() - blob.len() + 4));
        assert!(!check.finish()[0].may_rewrite);
    }

    #[test]
    fn only_an_unbroken_line_of_parents_is_proof() {
        let first = commit(OLD, "\nOne");
        let second = commit(&id_of(&first), "\nTwo");
        assert!(!may_rewrite(&first, &[entry(BLOB, &[], "text"), entry(COMMIT, &[], &first)]));
        assert!(may_rewrite(&second, &[entry(COMMIT, &[], &second)]));
        assert!(may_rewrite(&second, &[entry(COMMIT, &[], &first)]));
        assert!(may_rewrite(&first, &[entry(BLOB, &[], &first)]));
        for false_child in [
            commit(OTHER, &format!("parent {OLD}\n\nOne")),
            commit(OTHER, &format!("\nparent {OLD}\n")),
            commit(&format!("{OLD}1"), ""),
            format!("parent {OLD}\nparent {OLD}\n"),
        ] {
            assert!(may_rewrite(&false_child, &[entry(COMMIT, &[], &false_child)]), "{false_child}");
        }
    }

    #[test]
    fn many_refs_may_point_at_a_commit_that_is_one_huge_line() {
        let tip = "x".repeat(4_000_000);
        let push = push(&tip, &[entry(COMMIT, &[], &tip)]);
        let refs = read_refs("r", &push).unwrap().unwrap();
        let mut check = FastForwardCheck::new(vec![refs[0].clone(); 4096]);
        check.read(&push);
        assert!(check.finish().iter().all(|git| git.may_rewrite));
    }

    #[test]
    fn a_delta_counts_only_if_its_base_is_in_the_pack() {
        let (base, tip) = (commit(OLD, ""), commit(OLD, "\nA"));
        let size = base.len() as u8;
        let instructions = [size, size + 2, 0x90, size, 2, b'\n', b'A'];
        let delta = entry(ID_DELTA, &hex::decode(id_of(&base)).unwrap(), instructions);
        assert!(!may_rewrite(&tip, &[entry(COMMIT, &[], &base), delta.clone()]));
        assert!(may_rewrite(&tip, &[delta]));
    }

    #[test]
    fn a_pack_that_is_too_large_or_damaged_proves_nothing_and_is_not_waited_for() {
        let tip = commit(OLD, "\nOne");
        let mut damaged = entry(COMMIT, &[], &tip);
        *damaged.last_mut().unwrap() ^= 1;
        let mut understated = entry(COMMIT, &[], &tip);
        understated[1] -= 1;
        let endless = vec![0xff; MAX_SEARCHED_BYTES];
        for obstacle in [entry(BLOB, &[], vec![0; 5 << 20]), damaged, understated, endless] {
            let push = push(&tip, &[obstacle, entry(COMMIT, &[], &tip)]);
            let mut check = check_of(&push);
            assert!(!check.read(&push));
            assert!(check.finish()[0].may_rewrite);
        }
    }
}
