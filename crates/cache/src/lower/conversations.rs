//! A hybrid's conversation stores its snapshots only once it pauses. A state takes as many bytes as thousands of tokens,
//! and the next turn would replace it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::tier::{SnapshotOffer, TierRequest};

const PAUSE: Duration = Duration::from_millis(1500);
/// The same while other requests keep the engine busy.
const PAUSE_WHILE_BUSY: Duration = Duration::from_secs(60);
const MAX_CONVERSATIONS: usize = 64;

/// The conversations whose last turns are not stored yet, oldest first.
#[derive(Default)]
pub struct Conversations(VecDeque<(LastTurn, Instant)>);

/// What a conversation's latest request has computed.
pub struct LastTurn {
    /// That request.
    pub request: Arc<dyn TierRequest>,
    /// Its prompt and its reply.
    pub tokens: Vec<u32>,
    /// How many of them it has computed.
    pub length: usize,
    /// Its states.
    pub snapshots: SnapshotOffer,
}

impl Conversations {
    /// Takes a turn that has just ended, in place of the turns that it goes on from.
    pub fn push(&mut self, turn: LastTurn, now: Instant) {
        let goes_on_from = |earlier: &dyn TierRequest| {
            earlier.root().key == turn.request.root().key
                && turn.tokens.starts_with(&earlier.prompt()[..earlier.turn_ends()[0]])
        };
        self.0.retain(|(earlier, _)| !goes_on_from(&*earlier.request));
        self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_CONVERSATIONS));
        self.0.push_back((turn, now));
    }

    /// How long it is until the oldest has paused for long enough to be stored.
    pub fn time_left(&self, is_idle: bool, now: Instant) -> Duration {
        let pause = if is_idle { PAUSE } else { PAUSE_WHILE_BUSY };
        self.0.front().map_or(Duration::MAX, |&(_, ended)| pause.saturating_sub(now - ended))
    }

    /// Takes out the oldest.
    pub fn pop(&mut self) -> Option<LastTurn> {
        self.0.pop_front().map(|(turn, _)| turn)
    }
}
