//! Which of a sequence's snapshots it can do without. Gaps may grow with their distance from the end.

use crate::spacing::widest_gap;

/// A sequence is thinned while it has more than this.
const MAX_SNAPSHOTS: usize = 20;
/// A conversation that is this far past an old reply will hardly go back to it.
const MOVED_ON_TOKENS: usize = 256;

/// One snapshot of a sequence.
pub(super) struct Link {
    pub position: usize,
    pub is_fixed: bool,
}

/// The positions in a request from which distances are measured.
#[derive(Clone, Copy)]
pub(crate) struct Horizon {
    pub prompt_length: usize,
    pub volatile_start: usize,
}

impl Horizon {
    pub(super) fn has_moved_on_from(self, position: usize) -> bool {
        position >= self.volatile_start || position + MOVED_ON_TOKENS < self.prompt_length
    }
}

/// The indexes of the links that may go, those first whose loss matters least. The last never goes.
pub(super) fn redundant(chain: &[Link], horizon: Horizon) -> Vec<usize> {
    if chain.len() <= MAX_SNAPSHOTS {
        return Vec::new();
    }
    let relative_gap = |index: usize| {
        // The reply may be dropped, so the prompt's snapshots are spaced from the prompt's own end.
        let is_in_prompt = chain[index].position < horizon.prompt_length;
        let end = if is_in_prompt { horizon.prompt_length } else { chain[chain.len() - 1].position };
        let next = chain[index + 1].position.min(end);
        let (gap, distance) = (next - index.checked_sub(1).map_or(0, |before| chain[before].position), end - next);
        // Near the end the gaps stay small, for a keystroke that deletes a token or two.
        let may_go = !chain[index].is_fixed && gap <= widest_gap(distance).min(distance + distance / 2);
        may_go.then(|| (gap as f64 / distance as f64, index))
    };
    let mut candidates: Vec<_> = (0..chain.len() - 1).filter_map(relative_gap).collect();
    candidates.sort_by(|left, right| left.0.total_cmp(&right.0));
    candidates.into_iter().map(|(_, index)| index).collect()
}
