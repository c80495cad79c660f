//! A semaphore for each key, so that no holder can take another's share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Each key has the same number of permits.
pub struct KeyedSemaphore<K> {
    permits_per_key: usize,
    semaphores: Mutex<HashMap<K, Arc<Semaphore>>>,
}

impl<K: Eq + Hash> KeyedSemaphore<K> {
    pub fn new(permits_per_key: usize) -> Self {
        Self { permits_per_key, semaphores: Mutex::default() }
    }

    /// Returns the semaphore for `key`. Semaphores that nobody is using are forgotten.
    pub fn of(&self, key: K) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        semaphores.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        semaphores.entry(key).or_insert_with(|| Semaphore::new(self.permits_per_key).into()).clone()
    }
}
