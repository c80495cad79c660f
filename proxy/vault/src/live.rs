//! Short-lived secrets that were obtained with a stored one. They are in memory only, and go with the
//! open vault. Times are those of a clock that counts sleep.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use zeroize::Zeroizing;

use crate::mask::SecretKind;
use crate::secret::{parts_to_send, stored_parts};
use crate::{Credential, Secret, UnsealedSecret};

/// For how long a failure answers other calls too, and a token is kept whatever the server says of it.
/// Otherwise a burst of calls would become a burst of token requests.
const PAUSE: Duration = Duration::from_secs(2);

struct Token {
    secret: Arc<Zeroizing<String>>,
    obtained: Duration,
    until: Duration,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<(String, Duration)>,
    /// What has taken the stored secret's place.
    renewed: Option<Zeroizing<String>>,
}

#[derive(Default)]
pub(crate) struct Live {
    guard: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

impl Live {
    pub fn renewed(&self) -> Option<Zeroizing<String>> {
        self.state.lock().renewed.clone()
    }

    pub fn is_busy(&self) -> bool {
        self.guard.try_lock().is_err()
    }
}

/// The right to obtain a credential's next token, which one task has at a time.
pub struct RefreshGuard {
    stored: UnsealedSecret,
    _guard: OwnedMutexGuard<()>,
}

impl UnsealedSecret {
    /// The token that is still good, or the failure that is still recent.
    pub fn cached_token(&self, now: Duration) -> Option<Result<UnsealedSecret, String>> {
        let state = self.live.state.lock();
        let token = state.token.as_ref().filter(|token| now < token.until);
        let failure = || state.failure.clone().filter(|(_, at)| now < *at + PAUSE).map(|(why, _)| Err(why));
        token.map(|token| Ok(self.with_secret(&token.secret))).or_else(failure)
    }

    pub async fn begin_refresh(&self) -> RefreshGuard {
        let stored = self.with_secret(&self.secret);
        RefreshGuard { stored, _guard: self.live.guard.clone().lock_owned().await }
    }

    /// The server no longer takes this secret. If it was obtained, the next call obtains another.
    pub fn was_rejected(&self) {
        if let Some(token) =
            self.live.state.lock().token.as_mut().filter(|token| Arc::ptr_eq(&token.secret, &self.secret))
        {
            token.until = token.until.min(token.obtained + PAUSE);
        }
    }
}

impl RefreshGuard {
    /// The stored secret, as it is now.
    pub fn expose(&self) -> Zeroizing<String> {
        self.stored.live.renewed().unwrap_or_else(|| self.stored.expose().to_owned().into())
    }

    /// Replaces the stored secret, which is on disk after [`crate::Vault::save_renewals`].
    pub fn renew(&self, secret: Secret) {
        let UnsealedSecret { credential, known, live, .. } = &self.stored;
        known.remember(credential, SecretKind::Stored, stored_parts(credential, &secret.0));
        live.state.lock().renewed = Some(secret.0);
    }

    pub fn keep(
        self,
        credential: &Credential,
        secret: Secret,
        now: Duration,
        lifetime: Duration,
    ) -> UnsealedSecret {
        self.stored.known.remember(credential, SecretKind::Obtained, parts_to_send(credential, &secret.0));
        let secret = Arc::new(secret.0);
        let opened = self.stored.with_secret(&secret);
        let mut state = self.stored.live.state.lock();
        state.token = Some(Token { secret, obtained: now, until: now + lifetime });
        state.failure = None;
        opened
    }

    pub fn fail(self, why: &str, now: Duration) {
        self.stored.live.state.lock().failure = Some((why.to_owned(), now));
    }
}
