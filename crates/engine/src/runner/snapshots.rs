//! Which of a hybrid's states a sequence keeps in memory, and which of those go to the lower tiers.

use std::ops::Range;

use skipfill_cache::lower::{SnapshotOffer, TierRequest};
use skipfill_cache::{Ending, Lease, Retention, SnapshotKind};
use skipfill_text::Boundary;

use crate::miss::Lookup;
use crate::request_state::RequestState;
use crate::scheduler::snapshot_positions;

/// A reply gets a snapshot this often, which costs no copy. The cache thins them out again.
const DECODE_INTERVAL: usize = 64;
/// A snapshot that spares fewer tokens than this is not worth its bytes on disk.
const LEAST_STORED_GAIN: usize = 32;

/// It is empty for a dense model.
#[derive(Default)]
pub(super) struct Snapshots {
    /// Ascending.
    wanted: Vec<(usize, Retention)>,
    /// The positions at which other prompts are known to part from this one.
    shared: Vec<usize>,
    last_in_reply: usize,
}

impl Snapshots {
    /// Chooses the positions, once `lookup` says how far the blocks matched.
    pub fn new(request: &RequestState, lookup: &Lookup) -> Self {
        let (prompt, volatile_start) = (&request.prompt, request.volatile_start());
        let mut wanted = snapshot_positions(prompt.tokens.len(), prompt.boundaries(), volatile_start);
        let pinned = wanted.iter().filter(|(_, retention)| *retention == Retention::Pinned);
        let mut shared: Vec<usize> = pinned.map(|&(position, _)| position).collect();
        // Each keystroke would offer the same ones again.
        shared.retain(|&position| {
            volatile_start.is_none() || position > lookup.computed_from() || lookup.fetched.shared.tokens > 0
        });

        // A branch that was taken once is taken again.
        if let Some((branch, ending)) = lookup.memory.filter(|_| lookup.without_snapshot > 0) {
            let is_shared = lookup.without_snapshot >= LEAST_STORED_GAIN
                && ending != Ending::OtherReply
                && !lookup.fetched.disk.reach.is_some_and(|reach| reach.is_in_reply)
                && branch + 1 < prompt.tokens.len()
                && request.before_volatile(branch) == branch;
            wanted.push((branch, if is_shared { Retention::Pinned } else { Retention::Spaced }));
            shared.extend(is_shared.then_some(branch));
        }
        wanted.sort_unstable();
        Self { wanted, shared, last_in_reply: prompt.tokens.len() }
    }

    /// Has `lease` keep those that fall on the `positions` of its next step, and those at which other sequences part
    /// from it. The one at the step's end is kept when the next begins.
    pub fn reserve(&mut self, lease: &mut Lease, tokens: &[u32], positions: Range<usize>, partings: &[usize]) {
        if lease.has_state() && positions.start >= self.last_in_reply + DECODE_INTERVAL {
            self.last_in_reply = positions.start;
            lease.keep_state(tokens, Retention::Tail);
        }
        let mut due: Vec<_> =
            partings.iter().map(|&position| (position, Retention::Spaced)).chain(self.wanted.iter().copied()).collect();
        due.retain(|(position, _)| positions.contains(position));
        // The most wanted come first, in case memory runs out.
        due.sort_unstable_by(|left, right| right.cmp(left));
        due.dedup_by_key(|&mut (position, _)| position);
        due.sort_by_key(|&(_, retention)| retention == Retention::Spaced);
        for (position, retention) in due {
            if position == positions.start {
                lease.keep_state(tokens, retention)
            } else {
                lease.reserve_snapshot(position, retention)
            }
        }
    }

    /// What to store of a sequence that has come to `length`: the snapshots that prompts share, and also those that its
    /// conversation goes on from, if `with_turn`. `held` are those that memory has.
    pub fn offer(&self, request: &RequestState, length: usize, held: Vec<usize>, with_turn: bool) -> SnapshotOffer {
        let shared = self.shared.iter().filter(|position| held.contains(position));
        let mut wanted: Vec<_> = shared.map(|&position| (position, SnapshotKind::Shared)).collect();
        if with_turn && request.volatile_start().is_none() {
            let turn = turn(request).min(length);
            let reply_end = (length >= turn + LEAST_STORED_GAIN).then_some(length);
            wanted.extend(
                [turn].into_iter().chain(reply_end).map(|position| (position, SnapshotKind::Conversation { turn })),
            );
        }
        SnapshotOffer { wanted, held }
    }
}

/// How many tokens the conversation's next prompt is sure to repeat.
pub(super) fn turn(request: &RequestState) -> usize {
    let last_message = request.prompt.boundaries().iter().rfind(|(_, boundary)| *boundary == Boundary::MessageEnd);
    last_message.map_or(request.prompt.tokens.len() - 1, |&(position, _)| position)
}
