//! Tracks whether a call has had to wait for anything: a person, its body, a connection or a thread.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};

/// Notes whether a future was ever suspended. No clock is involved, so a slow build or a slow machine takes
/// the same branches as a fast one.
#[derive(Default)]
pub(super) struct WaitTracker {
    has_waited: AtomicBool,
}

impl WaitTracker {
    /// Runs `future`, which may ask this tracker whether it has waited so far.
    pub fn track<F: Future>(&self, mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let polled = future.as_mut().poll(context);
            if polled.is_pending() {
                self.has_waited.store(true, Ordering::Relaxed);
            }
            polled
        })
    }

    /// Forgets the waits so far.
    pub fn reset(&self) {
        self.has_waited.store(false, Ordering::Relaxed);
    }

    pub fn has_waited(&self) -> bool {
        self.has_waited.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn only_a_suspension_counts_as_a_wait_and_it_is_not_forgotten() {
        let waits = WaitTracker::default();
        let steps = async {
            std::future::ready(()).await;
            assert!(!waits.has_waited());
            tokio::task::yield_now().await;
            assert!(waits.has_waited());
        };
        waits.track(pin!(steps)).await;
        assert!(waits.has_waited());
    }
}
