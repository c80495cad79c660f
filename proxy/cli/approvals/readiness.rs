//! The pause after a card appears, in which it takes no answer.

use std::time::{Duration, Instant};

/// A card takes no answer for this long after it appears, so it cannot catch a key meant for another. It is
/// longer than a key that is held down takes to start repeating.
const INPUT_DELAY: Duration = Duration::from_millis(700);

/// Whether the card in view takes an answer. A key press has no timestamp and may be read late, so this
/// advances only while no input is waiting.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Readiness {
    #[default]
    New,
    Drawn(Instant),
    Ready,
}

impl Readiness {
    /// Notes that no input was waiting after the card was drawn at `drawn`. Returns whether that made it ready.
    pub fn note_idle_keyboard(&mut self, drawn: Instant) -> bool {
        match *self {
            Self::New => {
                *self = Self::Drawn(drawn);
                false
            }
            Self::Drawn(first) if drawn - first >= INPUT_DELAY => {
                *self = Self::Ready;
                true
            }
            Self::Drawn(_) | Self::Ready => false,
        }
    }

    pub fn restart(&mut self) {
        *self = Self::New;
    }

    pub fn is_ready(self) -> bool {
        self == Self::Ready
    }
}
