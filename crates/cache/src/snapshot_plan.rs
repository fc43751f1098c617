//! Where one request to a hybrid takes snapshots of its recurrent state, and which of those go to the lower tiers.

use crate::index::Ending;
use crate::lease::Lease;
use crate::lower::{Fetched, SnapshotOffer, TierRequest};
use crate::snapshot::SnapshotKind;
use crate::spacing::widest_gap;
use crate::states::Retention;

/// A reply gets a snapshot this often, which costs no copy. They are thinned out again later.
const DECODE_INTERVAL: usize = 64;
/// A snapshot that spares fewer tokens than this is not worth its bytes on disk.
const LEAST_STORED_GAIN: usize = 32;
/// The same for a branch, which may never be taken again unless it is where conversations start.
const LEAST_BRANCH_GAIN: usize = 256;

/// The default takes no snapshot, as for a dense model.
#[derive(Default)]
pub struct SnapshotPlan {
    wanted: Vec<(usize, Retention)>,
    /// The positions at which other prompts are known to part from this one.
    shared: Vec<usize>,
    last_in_reply: usize,
}

impl SnapshotPlan {
    /// For a request that computes from `start` on, though its blocks matched up to `branch` and ended there so.
    pub fn new(request: &dyn TierRequest, start: usize, (branch, ending): (usize, Ending), fetched: &Fetched) -> Self {
        let (length, volatile_start) = (request.prompt().len(), request.volatile_start());
        let mut shared: Vec<usize> = request.shared_ends().into_iter().chain(volatile_start).collect();
        let mut wanted = positions(length, &shared, &request.message_ends());
        shared.retain(|&position| Some(position) != volatile_start || position >= LEAST_STORED_GAIN);
        // Each keystroke would offer the same ones again.
        shared.retain(|&position| volatile_start.is_none() || position > start || fetched.shared.tokens > 0);

        // A branch that was taken once is taken again. Where it leaves a reply, only this conversation takes it.
        let leaves_reply = ending == Ending::OtherReply || fetched.disk.reach.is_some_and(|reach| reach.is_in_reply);
        let least_gain = if request.opens_conversation() { LEAST_STORED_GAIN } else { LEAST_BRANCH_GAIN };
        let is_shared =
            (start + least_gain..=request.before_volatile(length.saturating_sub(2))).contains(&branch) && !leaves_reply;
        shared.extend(is_shared.then_some(branch));
        wanted.extend(
            (branch > start).then_some((branch, if is_shared { Retention::Pinned } else { Retention::Spaced })),
        );
        Self { wanted, shared, last_in_reply: length }
    }

    /// Has `lease` take those that fall in its next step, which ends at `end`, and one at each of `branch_points`. One at
    /// the step's end is kept when the next step begins.
    pub fn reserve(
        &mut self,
        lease: &mut Lease,
        tokens: &[u32],
        end: usize,
        branch_points: &[usize],
        spare_bytes: &mut usize,
    ) {
        let start = lease.position();
        if start >= self.last_in_reply + DECODE_INTERVAL {
            self.last_in_reply = start;
            lease.keep_state(tokens, Retention::Tail);
        }
        let mut due: Vec<_> =
            branch_points.iter().map(|&at| (at, Retention::Spaced)).chain(self.wanted.iter().copied()).collect();
        due.retain(|(position, _)| (start..end).contains(position));
        // The most wanted come first, in case memory runs out.
        due.sort_unstable_by(|left, right| right.cmp(left));
        due.dedup_by_key(|&mut (position, _)| position);
        due.sort_by_key(|&(_, retention)| retention == Retention::Spaced);
        for (position, retention) in due {
            if position == start {
                lease.keep_state(tokens, retention)
            } else {
                lease.reserve_snapshot(position, retention, spare_bytes)
            }
        }
    }

    /// What to store of the snapshots that memory holds up to `lease`'s position: those that prompts share, and those
    /// that the request's conversation goes on from.
    pub fn offer(&self, request: &dyn TierRequest, lease: &Lease, tokens: &[u32]) -> SnapshotOffer {
        let length = lease.usable(lease.position());
        let held = lease.snapshot_positions(&tokens[..length]);
        let shared = self.shared.iter().filter(|position| held.contains(position));
        let mut wanted: Vec<_> = shared.map(|&position| (position, SnapshotKind::Shared)).collect();
        let mut ends: Vec<usize> = request.turn_ends().iter().map(|&end| end.min(length)).collect();
        if let Some((&turn, &last)) = ends.first().zip(ends.last()).filter(|_| !held.is_empty()) {
            ends.extend((length >= last + LEAST_STORED_GAIN).then_some(length));
            ends.retain(|&end| end >= LEAST_STORED_GAIN);
            wanted.extend(ends.into_iter().map(|end| (end, SnapshotKind::Conversation { turn })));
        }
        SnapshotOffer { wanted, held }
    }
}

/// The positions at which other prompts are likely to part from one of `length` tokens, ascending.
fn positions(length: usize, shared: &[usize], message_ends: &[usize]) -> Vec<(usize, Retention)> {
    let mut positions: Vec<_> = shared.iter().map(|&position| (position, Retention::Pinned)).collect();
    // A repeat and the next keystroke start before the last token, and the next turn after the last message.
    positions.extend(message_ends.last().into_iter().chain([&(length - 1)]).map(|&at| (at, Retention::Tail)));

    let mut later = length - 1;
    while let Some(earliest) = later.checked_sub(widest_gap(length - later)) {
        let chosen = positions.iter().map(|&(at, _)| at).filter(|at| (earliest..later).contains(at)).min();
        // An edit begins at a message, so one that ends in the earlier half of the gap is the better position.
        let message_end = message_ends.iter().copied().find(|end| (earliest..earliest.midpoint(later)).contains(end));
        later = chosen.or(message_end).unwrap_or(earliest);
        positions.extend(chosen.is_none().then_some((later, Retention::Spaced)));
    }
    positions.retain(|&(position, _)| position > 0);
    positions.sort_unstable_by(|left, right| left.0.cmp(&right.0).then(right.1.cmp(&left.1)));
    positions.dedup_by_key(|&mut (position, _)| position);
    positions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_has_a_snapshot_within_half_its_distance_from_the_end() {
        for (length, most) in [(1, 0), (2, 1), (49, 1), (700, 6), (4096, 11), (32_000, 18)] {
            for message_ends in [Vec::new(), (1..length / 97).map(|number| number * 97).collect()] {
                let positions = positions(length, &[], &message_ends);
                assert!(positions.len() <= most + message_ends.len().min(1), "{length}: {positions:?}");
                for changed in 0..length {
                    let start = positions.iter().map(|&(position, _)| position).rfind(|&position| position <= changed);
                    let (computed, distance) = (length - start.unwrap_or(0), length - changed);
                    assert!(2 * computed <= 3 * distance + 96, "{computed} for a change {distance} before {length}");
                }
            }
        }
    }

    #[test]
    fn the_ends_of_the_tools_the_system_text_and_the_last_message_get_one() {
        let expected = [(30, Retention::Pinned), (40, Retention::Pinned), (75, Retention::Tail), (79, Retention::Tail)];
        assert_eq!(positions(80, &[30, 40], &[40, 60, 75]), expected);
    }
}
