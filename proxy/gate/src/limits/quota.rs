//! A semaphore for each key, so that no holder can take another's share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Each key has the same number of permits.
pub struct KeyedSemaphore<K> {
    each: usize,
    holders: Mutex<HashMap<K, Arc<Semaphore>>>,
}

impl<K: Eq + Hash> KeyedSemaphore<K> {
    pub fn new(each: usize) -> Self {
        Self { each, holders: Mutex::default() }
    }

    pub fn of(&self, holder: K) -> Arc<Semaphore> {
        let mut holders = self.holders.lock();
        holders.retain(|_, share| Arc::strong_count(share) > 1);
        holders.entry(holder).or_insert_with(|| Semaphore::new(self.each).into()).clone()
    }
}
