//! A panic in the writer refuses calls and is reported, instead of leaving them waiting.

use super::*;

struct Panicking;

impl Projection for Panicking {
    fn apply(&mut self, _: u64, _: jiff::Timestamp, _: BootId, _: &Event) {
        panic!("a bug in a projection");
    }

    fn save(&self) -> Vec<u8> {
        panic!("a projection that has panicked must not be saved");
    }
}

#[test]
fn a_panic_on_the_writers_thread_fails_every_later_commit_and_is_announced() {
    let (folder, keys) = (TestFolder::new(), keys());
    let log = open(folder.path(), &keys);
    log.start_signing(keys.clone(), None).unwrap();
    log.project(Box::new(Panicking), log.reader(keys.clone(), 1).unwrap()).unwrap();
    log.append(event("written before the panic"));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let timeout = std::time::Duration::from_secs(60);
    runtime.block_on(async { tokio::time::timeout(timeout, log.writer_failure()).await }).unwrap();
    assert!(matches!(log.check_writable(), Err(Error::WriterPanicked)));
    assert!(matches!(log.flush(), Err(Error::WriterPanicked)));
    assert!(matches!(log.stop_signing(), Err(Error::WriterPanicked)));
    drop(log);
    assert_eq!(Arc::strong_count(&keys), 1);

    let report = report(&open(folder.path(), &keys));
    assert_eq!((report.state, report.last_seq), (State::Intact, 1));
}
