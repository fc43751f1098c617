//! Where a hybrid's prompt gets snapshots of its recurrent state.

use skipfill_cache::{Retention, widest_gap};
use skipfill_text::Boundary;

/// The positions at which prompts are likely to part from this one, ascending.
pub(crate) fn snapshot_positions(
    prompt_length: usize,
    boundaries: &[(usize, Boundary)],
    volatile_start: Option<usize>,
) -> Vec<(usize, Retention)> {
    let is_message_end = |&&(_, boundary): &&(usize, Boundary)| boundary == Boundary::MessageEnd;
    let message_ends: Vec<usize> = boundaries.iter().filter(is_message_end).map(|&(position, _)| position).collect();
    let shared = boundaries.iter().filter(|boundary| !is_message_end(boundary)).map(|&(position, _)| position);
    let mut positions: Vec<_> = shared.chain(volatile_start).map(|position| (position, Retention::Pinned)).collect();
    // A repeat and the next keystroke start before the last token, and the next turn after the last message.
    positions.extend(message_ends.last().into_iter().chain([&(prompt_length - 1)]).map(|&at| (at, Retention::Tail)));

    let mut later = prompt_length - 1;
    while let Some(earliest) = later.checked_sub(widest_gap(prompt_length - later)) {
        let reach = earliest..later;
        let chosen = positions.iter().map(|&(position, _)| position).filter(|position| reach.contains(position)).min();
        // An edit begins at a message, so one that ends in the earlier half of the gap is the better place.
        let message_end =
            || message_ends.iter().copied().find(|end| (earliest..earliest.midpoint(later)).contains(end));
        later = chosen.unwrap_or_else(|| message_end().unwrap_or(earliest));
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
        let messages = |length: usize| (1..length / 97).map(|number| (number * 97, Boundary::MessageEnd)).collect();
        for (length, most) in [(1, 0), (2, 1), (49, 1), (700, 6), (4096, 11), (32_000, 18)] {
            for boundaries in [Vec::new(), messages(length)] {
                let positions = snapshot_positions(length, &boundaries, None);
                assert!(positions.len() <= most + boundaries.len().min(1), "{length}: {positions:?}");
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
        use Boundary::*;
        let boundaries = [(30, ToolsEnd), (40, SystemEnd), (40, MessageEnd), (60, MessageEnd), (75, MessageEnd)];
        let expected = [(30, Retention::Pinned), (40, Retention::Pinned), (75, Retention::Tail), (79, Retention::Tail)];
        assert_eq!(snapshot_positions(80, &boundaries, None), expected);
    }
}
