//! After a chat's reply, its next turn is computed in the background as far as it is known.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skipfill_engine::{Reply, Request};
use skipfill_tasks::{Caller, PreparedChat};
use tokio::task::AbortHandle;

use crate::runtime::warm_up;

/// A server that is never idle would otherwise hold the prompt of every chat that it has answered.
const MAX_PENDING: usize = 8;

/// Oldest first, each with the turn that it follows.
type Pending = VecDeque<(Arc<Turn>, AbortHandle)>;

/// One model's warm-ups that have not finished.
#[derive(Clone, Default)]
pub(crate) struct WarmUps(Arc<Mutex<Pending>>);

/// A chat that is being answered.
pub(crate) struct Turn {
    pub chat: PreparedChat,
    pub request: Request,
    pub caller: Caller,
}

/// Starts a turn's warm-up once there is a reply.
pub(crate) struct NextTurn(WarmUps, Arc<Turn>);

impl WarmUps {
    /// Cancels the warm-up that was meant for `turn`, which now computes the rest itself.
    pub fn begin(&self, turn: Turn) -> NextTurn {
        for (earlier, task) in self.pending().iter() {
            if earlier.caller == turn.caller && turn.chat.continues(&earlier.chat) {
                task.abort();
            }
        }
        NextTurn(self.clone(), Arc::new(turn))
    }

    pub fn count(&self) -> usize {
        self.pending().len()
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|(_, task)| !task.is_finished());
        pending
    }
}

impl NextTurn {
    pub fn warm(self, reply: Reply) {
        let (Self(warm_ups, turn), shared) = (&self, self.1.clone());
        let task = tokio::spawn(async move {
            // The next turn may not fit the context, or the model may be gone. Nobody is waiting to be told.
            if let Ok(Some(mut generation)) = warm_up(move || shared.chat.warm_next_turn(&shared.request, &reply)).await
            {
                generation.next_async().await;
            }
        });
        let mut pending = warm_ups.pending();
        pending.push_back((turn.clone(), task.abort_handle()));
        let excess = pending.len().saturating_sub(MAX_PENDING);
        pending.drain(..excess).for_each(|(_, task)| task.abort());
    }
}
