//! The index may save work, and must never change an answer.

use jiff::Timestamp;
use postern_types::{ApprovalId, CallId, CredentialId, SessionId};
use serde_json::{Value, json};

use super::*;
use crate::cache::Cache;
use crate::index::{FileVersion, Summary, TermHash, Terms};

/// Calls that overlap one another and the ends of files, and all their events.
fn busy_log(place: &TestFolder, keys: &Arc<LogKeys>) -> (Log, Vec<Entry>) {
    let (log, mut rng) = (open(place.path(), keys), fastrand::Rng::with_seed(8));
    log.start_signing(keys.clone(), None).unwrap();
    let add = |fields: Value| log.append(serde_json::from_value(fields).unwrap());
    let grants = [(); 4].map(|()| (SessionId::random(), ApprovalId::random(), CredentialId::random()));
    let mut open = Vec::new();
    for index in 0..400 {
        let (call, (session, approval, credential)) = (CallId::random(), grants[rng.usize(..=index / 100)]);
        let origin = format!("https://h{}.a.test", rng.usize(..=index / 60));
        add(
            json!({ "event": "call.requested", "call_id": call, "session_id": session, "credential_id": credential, "channel": "http", "method": "GET", "origin": origin }),
        );
        add(json!({
            "event": "call.dispatched", "call_id": call, "session_id": session, "approval_id": approval, "credential_id": credential,
            "needed": "session", "policies": [], "policy_digest": "", "address": "127.0.0.1:1",
        }));
        open.push((call, session));
        if open.len() > 20 {
            let ((call, session), event) = (
                open.swap_remove(rng.usize(..20)),
                if rng.u8(..30) == 0 { "call.outcome_unknown" } else { "call.completed" },
            );
            add(json!({ "event": event, "call_id": call, "session_id": session }));
        }
        match rng.u8(..40) {
            0 => log.rotate_file().unwrap(),
            1..8 => log.flush().unwrap(),
            _ => {}
        }
    }
    log.flush().unwrap();
    let mut all = Vec::new();
    Reader::new(keys.clone(), 1, Vec::new()).each(&log.folder(), |entry| all.push(entry)).unwrap();
    (log, all)
}

fn sorted(entries: impl IntoIterator<Item = Entry>) -> Vec<u64> {
    let mut seqs: Vec<_> = entries.into_iter().map(|entry| entry.seq).collect();
    seqs.sort_unstable();
    seqs
}

#[test]
fn pages_traces_and_tallies_are_those_of_reading_everything_with_a_cache_or_without() {
    let (place, keys) = (TestFolder::new(), keys());
    let (log, all) = busy_log(&place, &keys);
    let Event::CallDispatched(late) =
        &all.iter().rfind(|entry| matches!(entry.event, Event::CallDispatched(_))).unwrap().event
    else {
        panic!()
    };
    assert!(log.folder().segment_ids().unwrap().len() > 5);
    let archive = Archive::new(log.folder(), keys, Vec::new());
    let paged = |filter: &Filter, approval| {
        let (mut before, mut rows) = (Some(u64::MAX), Vec::new());
        while let Some(page) = before.map(|before| archive.timeline(filter, approval, before, 70).unwrap()) {
            before = page.before;
            rows.extend(page.rows.into_iter().flatten());
        }
        sorted(rows)
    };
    let selected = |filter: &Filter| {
        let mut selection = Selection::new(filter.clone());
        sorted(all.iter().flat_map(|entry| selection.push(entry.clone())))
    };
    let traced = |subject| {
        let ((trace, mut reader), mut found) = (archive.trace(&subject).unwrap(), Vec::new());
        reader.each(&log.folder(), |entry| found.extend(trace.includes(&entry).then_some(entry))).unwrap();
        sorted(found)
    };
    let of_session = Filter { session: Some(late.authority.session_id), ..Filter::default() };
    for _ in 0..2 {
        for filter in [
            Filter::default(),
            Filter { host: "h5.a.test".parse().ok(), ..Filter::default() },
            Filter { outcome: Some(Outcome::Unknown), host: "a.test".parse().ok(), ..Filter::default() },
            Filter {
                outcome: Some(Outcome::Completed),
                credential: late.credential_id.map(|id| id.to_string()),
                ..Filter::default()
            },
            of_session.clone(),
        ] {
            assert!(!selected(&filter).is_empty() && paged(&filter, None) == selected(&filter), "{filter:?}");
        }
        assert_eq!(paged(&Filter::default(), late.authority.approval_id), selected(&of_session));
        assert_eq!(traced(Subject::Approval(late.authority.approval_id.unwrap())), selected(&of_session));
        for id in all.iter().step_by(97).filter_map(|entry| entry.event.call_id()) {
            assert_eq!(
                traced(Subject::Call(id)),
                sorted(all.iter().filter(|entry| entry.event.call_id() == Some(id)).cloned())
            );
        }
        let tallies = archive.tallies(Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(tallies.values().map(|tally| tally.completed + tally.unknown).sum::<u64>(), 380);
        std::fs::remove_dir_all(place.0.path().join("log.cache")).unwrap();
    }
}

#[test]
fn a_segment_that_was_found_intact_is_checked_again_once_it_has_changed() {
    let (place, keys) = (TestFolder::new(), keys());
    let (log, _) = busy_log(&place, &keys);
    let (folder, segment_ids) = (log.folder().with_cache(&keys), log.folder().segment_ids().unwrap());
    let first_bad = || verify(&folder, &TrustAnchors::default()).unwrap().first_bad_seq;
    assert!(first_bad().is_none() && folder.cached_span(segment_ids[2]).is_some());

    let path = segment::path_of(place.path(), segment_ids[2]);
    let (mut bytes, record) =
        (std::fs::read(&path).unwrap(), folder.read(segment_ids[2], 0).unwrap().records.remove(0));
    let offsets: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&record.data)).collect();
    offsets.into_iter().for_each(|at| bytes[at + 50] ^= 1);
    std::fs::write(&path, bytes).unwrap();
    assert_eq!(first_bad(), Some(segment_ids[2]));
    std::fs::remove_file(segment::path_of(place.path(), segment_ids[1])).unwrap();
    assert_eq!(first_bad(), Some(segment_ids[1]));
}

#[test]
fn saved_terms_are_all_found_and_a_moved_shard_is_rejected() {
    let (place, keys) = (TestFolder::new(), keys());
    open(place.path(), &keys).append(event("first"));
    let (version, cache) = (FileVersion::of(place.path(), 1).unwrap(), Cache::new(place.path(), &keys));
    let [saved, others]: [Terms; 2] = [0..1000, 1000..2000].map(|ids| ids.map(TermHash::id).collect());
    version.save_index(&cache, &Summary::default(), &saved);
    assert_eq!(version.has_any(&cache, &others), Some(false));
    for term in &saved {
        let among_others = others.iter().step_by(200).chain([term]).copied().collect();
        assert_eq!(version.has_any(&cache, &among_others), Some(true));
    }

    let path = place.0.path().join("log.cache/1.words");
    let whole = std::fs::read(&path).unwrap();
    let (front, back) = whole.split_at(whole.len() / 2);
    for changed in [[back, front].concat(), front.to_vec(), Vec::new()] {
        std::fs::write(&path, changed).unwrap();
        assert_eq!(version.has_any(&cache, &saved), None);
    }
}
