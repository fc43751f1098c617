//! How far apart a sequence's snapshots may be.

/// Leaves room for a chat template's last tokens within the 64 that the manual promises.
const SLACK_TOKENS: usize = 48;

/// The most tokens between a snapshot and the one before it, given its distance from the end. A change `d` tokens
/// before the end then computes at most `1.5 d + 48`, for a logarithmic number of snapshots.
pub fn widest_gap(distance: usize) -> usize {
    distance / 2 + SLACK_TOKENS
}
