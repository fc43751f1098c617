//! What every source of drafts does.

pub(crate) struct Guess {
    pub token: u32,
    /// The chance that this token and all guessed before it are right.
    pub chance: f64,
}

/// Guesses for one sequence.
pub(crate) trait Proposer: Send {
    /// Up to `most` tokens that may follow `tokens`.
    fn propose(&mut self, tokens: &[u32], most: usize) -> Vec<Guess>;

    /// Learns from the token that was drawn.
    fn observe(&mut self, token: u32);
}
