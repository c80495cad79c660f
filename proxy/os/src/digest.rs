//! SHA-256 of executables, remembered by file identity: an agent's is hundreds of megabytes.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{Context, SHA256};
use lru::LruCache;
use parking_lot::Mutex;

/// A file's device, inode, size and ctime. A user can set the modification time back, but not the ctime.
type Identity = (u64, u64, u64, i64, i64);

/// Each entry has a lock of its own, so that many first calls from one program hash it once.
type Entry = Arc<Mutex<Option<String>>>;

const CACHE_CAPACITY: NonZeroUsize = NonZeroUsize::MIN.saturating_add(511);
static DIGESTS: LazyLock<Mutex<LruCache<Identity, Entry>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(CACHE_CAPACITY)));

pub(crate) fn sha256(mut file: &File) -> io::Result<String> {
    let meta = file.metadata()?;
    let identity = (meta.dev(), meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec());
    let entry = DIGESTS.lock().get_or_insert(identity, Entry::default).clone();
    let mut known = entry.lock();
    if let Some(digest) = &*known {
        return Ok(digest.clone());
    }
    let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 18]);
    while let length @ 1.. = file.read(&mut buffer)? {
        context.update(buffer.split_at(length).0);
    }
    Ok(known.insert(hex::encode(context.finish())).clone())
}
