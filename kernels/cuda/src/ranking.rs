//! The best tokens of a step's logits. `device/ranking.cu` says what a rank is.

use skipfill_backend::{Candidate, Capacity, Result};

use crate::{
    arguments,
    driver::{Address, Context, Memory, Stream},
    kernel::{Kernel, Kernels, Launch},
};

/// `find_best` leaves the best of about each this many logits, and the host takes the best of those.
const LOGITS_IN_PART: usize = 2048;
const SORTED: usize = 1024;
/// The most candidates that a row can give.
pub const KEPT: usize = 64;
const NOT_FINITE: u64 = u64::MAX;

/// The bytes of ranks that [`find_best`] leaves for each row.
pub fn best_bytes(vocabulary: usize) -> usize {
    vocabulary.div_ceil(LOGITS_IN_PART) * size_of::<u64>()
}

pub fn find_best(logits: Address, rows: usize, vocabulary: usize, best: Address) -> Launch {
    let argument = arguments::Ranking { logits, ranks: 0, best, count: vocabulary as u64 };
    Launch::new(Kernel::FindBest, [vocabulary.div_ceil(LOGITS_IN_PART), rows], argument)
}

/// The token that a rank stands for, unless its logit is not finite or it stands for none.
pub fn candidate(rank: u64) -> Option<Candidate> {
    let ordered = (rank >> 32) as u32;
    let bits = if ordered >> 31 == 1 { ordered & !(1 << 31) } else { !ordered };
    (rank != NOT_FINITE && rank != 0).then_some(Candidate { id: !(rank as u32), logit: f32::from_bits(bits) })
}

/// Finds each row's [`KEPT`] best tokens, for all rows at once and only when a step's are first asked for.
pub struct Candidates {
    vocabulary: usize,
    /// Each round reads one and writes the other.
    rounds: [Memory; 2],
    /// Empty until they are asked for.
    ranks: Vec<[u64; KEPT]>,
}

impl Candidates {
    /// The bytes of each of its two buffers.
    pub fn round_bytes(vocabulary: usize, capacity: &Capacity) -> usize {
        capacity.wanted_rows * vocabulary.div_ceil(SORTED) * KEPT * size_of::<u64>()
    }

    pub fn new(context: &Context, vocabulary: usize, capacity: &Capacity) -> Result<Self> {
        let allocate = || context.allocate(Self::round_bytes(vocabulary, capacity), "activations on the GPU");
        Ok(Self { vocabulary, rounds: [allocate()?, allocate()?], ranks: Vec::new() })
    }

    pub fn forget(&mut self) {
        self.ranks.clear();
    }

    /// The ranks of the first `rows` rows of `logits`, highest first.
    pub fn find(&mut self, kernels: &Kernels, stream: &Stream, logits: &Memory, rows: usize) -> Result<&[[u64; KEPT]]> {
        if self.ranks.is_empty() {
            let logits = logits.at(0, rows * self.vocabulary * size_of::<f32>());
            let mut argument = arguments::Ranking { logits, ranks: 0, best: 0, count: self.vocabulary as u64 };
            let mut launches = Vec::new();
            while launches.is_empty() || argument.count > KEPT as u64 {
                self.rounds.swap(0, 1);
                let parts = (argument.count as usize).div_ceil(SORTED);
                argument.best = self.rounds[0].at(0, rows * parts * KEPT * size_of::<u64>());
                launches.push(Launch::new(Kernel::FindCandidates, [parts, rows], argument));
                (argument.ranks, argument.count) = (argument.best, (parts * KEPT) as u64);
            }
            let mut ranks = vec![[0; KEPT]; rows];
            // SAFETY: `at` checked each round's bounds, and the download waits.
            let launched = unsafe { kernels.launch(stream, &launches) };
            launched.and(stream.download(bytemuck::cast_slice_mut(&mut ranks), &self.rounds[0], 0))?;
            self.ranks = ranks;
        }
        Ok(&self.ranks)
    }
}
