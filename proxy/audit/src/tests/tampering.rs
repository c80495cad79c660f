//! Files that are put in the log's folder, or changed there, while it is being read and written.

use super::*;

fn read_new_events(reader: &mut Reader, log: &Log) -> Vec<(u64, bool)> {
    let mut found = Vec::new();
    log.flush().unwrap();
    reader.each(&log.folder(), |entry| found.push((entry.seq, entry.unattested))).unwrap();
    found
}

/// A file of one event, made with the public key alone.
fn plant(folder: &Path, keys: &LogKeys, segment_id: u64, seq: u64, event: Event) -> PathBuf {
    let (elsewhere, anchor) = (TestFolder::new(), keys.checkpoint(seq - 1, Hash::default()));
    Log::open(elsewhere.path(), keys.public(), anchor, BootId::random()).unwrap().append(event);
    let path = segment::path_of(folder, segment_id);
    std::fs::copy(segment::path_of(elsewhere.path(), seq), &path).unwrap();
    path
}

#[test]
fn a_planted_record_is_unattested_and_hides_no_real_one() {
    for seq in [2, 1 << 52] {
        let (folder, keys) = (TestFolder::new(), keys());
        let log = open(folder.path(), &keys);
        log.start_signing(keys.clone(), None).unwrap();
        let mut reader = log.reader(keys.clone(), 1).unwrap();
        log.append(event("real"));
        assert_eq!(read_new_events(&mut reader, &log), [(1, false)]);

        plant(folder.path(), &keys, 2, seq, event("forged"));
        assert_eq!((read_new_events(&mut reader, &log), reader.signed_through()), (vec![(seq, true)], 1));
        log.append(event("real"));
        assert_eq!((read_new_events(&mut reader, &log), reader.signed_through()), (vec![(2, false)], 2));
    }
}

#[test]
fn a_planted_note_marks_nothing_as_unattested() {
    let (folder, keys) = (TestFolder::new(), keys());
    let log = open(folder.path(), &keys);
    log.start_signing(keys.clone(), None).unwrap();
    log.append(event("inconvenient"));
    log.flush().unwrap();
    plant(folder.path(), &keys, 9, 9, Event::LogUnattested { range: Range { first_seq: 1, last_seq: 8 } });
    assert_eq!(read_new_events(&mut log.reader(keys, 1).unwrap(), &log), [(1, false), (9, true)]);
}

#[test]
fn what_was_written_while_locked_is_vouched_for_across_files() {
    let (folder, keys) = (TestFolder::new(), keys());
    let log = open(folder.path(), &keys);
    for _ in 0..3 {
        log.append(event("locked"));
        log.rotate_file().unwrap();
    }
    let count_unattested =
        |mut reader| read_new_events(&mut reader, &log).iter().filter(|(_, unattested)| *unattested).count();
    assert_eq!(count_unattested(Reader::new(keys.clone(), 1, Vec::new())), 3);
    log.start_signing(keys.clone(), None).unwrap();
    assert_eq!(count_unattested(log.reader(keys.clone(), 1).unwrap()), 0);
    log.append(event("signed"));
    assert_eq!(count_unattested(Reader::new(keys, 1, Vec::new())), 0);
}

#[test]
fn the_index_does_not_vouch_for_a_file_that_was_edited_while_open() {
    use std::os::unix::fs::FileExt;
    for is_edited in [false, true] {
        let (folder, keys) = (TestFolder::new(), keys());
        let log = open(folder.path(), &keys);
        log.start_signing(keys.clone(), None).unwrap();
        for _ in 0..20 {
            log.append(event(&hex::encode(postern_types::random::<4096>())));
            log.flush().unwrap();
        }
        let (path, first) =
            (segment::path_of(folder.path(), 1), log.segment(1, 0).unwrap().records.remove(0));
        let (bytes, file) =
            (std::fs::read(&path).unwrap(), std::fs::File::options().write(true).open(&path).unwrap());
        let copies = bytes
            .windows(32)
            .enumerate()
            .filter(|(_, window)| is_edited && *window == &first.data[2000..2032]);
        for (offset, _) in copies {
            file.write_all_at(&[0; 32], offset as u64).unwrap();
        }
        log.rotate_file().unwrap();
        log.append(event("later"));
        log.flush().unwrap();

        let folder = log.folder().with_cache(&keys);
        assert_eq!(folder.cached_span(1).is_none(), is_edited);
        assert_eq!(verify(&folder, &TrustAnchors::default()).unwrap().first_bad_seq, is_edited.then_some(1));
    }
}

#[test]
fn a_copy_of_a_real_segment_makes_no_reader_skip_events() {
    let (folder, keys) = (TestFolder::new(), keys());
    let (log, path) = (open(folder.path(), &keys), |segment_id| segment::path_of(folder.path(), segment_id));
    log.start_signing(keys.clone(), None).unwrap();
    for count in [1, 3, 1, 1] {
        log.rotate_file().unwrap();
        for _ in 0..count {
            log.append(event("real"));
        }
    }
    std::fs::copy(path(5), path(3)).unwrap();
    let signed =
        |found: Vec<(u64, bool)>| Vec::from_iter(found.iter().filter(|found| !found.1).map(|found| found.0));
    assert_eq!(signed(read_new_events(&mut log.reader(keys.clone(), 1).unwrap(), &log)), [1, 2, 3, 4, 5, 6]);
    std::fs::rename(path(3), path(99)).unwrap();

    let mut reader = log.reader(keys, 6).unwrap();
    for seq in 6..9 {
        assert_eq!(signed(read_new_events(&mut reader, &log)), [seq]);
        log.append(event("real"));
    }
    std::fs::copy(path(1), path(99)).unwrap();
    assert_eq!(report(&log).unattested, []);
}
