//! What a device must do to run a model: the [`Backend`] trait, a plain [`Reference`] that implements it, and the
//! [`conformance`] checks that every backend runs.
//!
//! A *row* is one token of a step. A *block* is a page of the KV cache, with a *slot* for each of its tokens. A *state
//! slot* holds a hybrid's recurrent state.
//!
//! A backend owns weights, activations, blocks and state slots. Its results for a token depend on the tokens up to it and
//! on nothing else: not on the other rows of a [`Step`], the block size, the thread count or stale bytes in a block.

pub mod conformance;
mod experts;
mod gpu;
mod host_blocks;
mod layer;
mod layer_weights;
mod reference;
mod shape;
mod step;
mod weights;

use std::ops::Range;

pub use experts::{ExpertSpec, ExpertWeights, Route, SharedExpert};
pub use gpu::{Capability, GpuInfo, Unavailable, Version};
pub use host_blocks::HostBlocks;
pub use layer::{AttentionSpec, DeltaGates, DeltaSpec, FeedForward, HeadOrder, LayerSpec, Mixer};
pub use layer_weights::{FeedForwardWeights, LayerWeights, MixerWeights};
pub use reference::Reference;
pub use shape::{BLOCK_SIZE_MULTIPLE, Capacity, Shape};
pub use step::{Run, StateWrite, Step};
pub use weights::{BAND_ROWS, IntegerBlock, WeightFormat, WeightSource, WeightsInMemory};

/// Why a backend could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model or a setting is outside what this backend handles.
    #[error("{0}")]
    Unsupported(String),
    /// The device refused to give memory.
    #[error("not enough memory: {bytes} bytes are needed for {purpose}")]
    OutOfMemory {
        /// The size of the refused request.
        bytes: usize,
        /// What the memory was for.
        purpose: &'static str,
    },
    /// A [`WeightSource`] failed.
    #[error("{0}")]
    Read(#[from] std::io::Error),
    /// The device failed.
    #[error("{0}")]
    Device(String),
}

/// How far past its use a device in host memory may commit the memory of its blocks, and that of its state slots. It is
/// 5,000 tokens of the smallest Qwen's blocks.
pub const COMMIT_AHEAD_BYTES: usize = 64 << 20;

/// The result of a backend's operation.
pub type Result<T> = std::result::Result<T, Error>;

/// The part of a backend that the engine drives directly: blocks, state slots and the results of the last step.
pub trait Device: Send {
    /// Names the device for people, such as `CPU, 8 threads, AVX-512 VNNI`.
    fn description(&self) -> String;

    /// Names the arithmetic and the block layout. Equal ids give equal bits, so the id goes into every cache key.
    fn numerics_id(&self) -> String;

    /// The bytes in a block of `block_size` tokens.
    fn block_bytes(&self, block_size: usize) -> usize;

    /// Sets memory aside for blocks, state slots and activations. Call it once, before the first step.
    fn reserve(&mut self, capacity: Capacity) -> Result<()>;

    /// Copies one block over another.
    fn copy_block(&mut self, from: u32, to: u32) -> Result<()>;

    /// Writes a block's first `tokens` tokens to `bytes`, which is [`block_bytes`](Self::block_bytes) long.
    /// The other slots come out as zeros, since they may hold what is left of somebody else's prompt.
    fn export_block(&mut self, block: u32, tokens: usize, bytes: &mut [u8]) -> Result<()>;

    /// Overwrites a block with exported bytes. Bytes of `0xFF` make every slot NaN.
    fn import_block(&mut self, block: u32, bytes: &[u8]) -> Result<()>;

    /// Says that a block holds nothing, so that a device in host memory can give its memory to another model.
    fn release_block(&mut self, _block: u32) {}

    /// The same for a state slot.
    fn release_state(&mut self, _slot: u32) {}

    /// Gives back the memory that is [committed ahead](COMMIT_AHEAD_BYTES) of its use, and commits no more so.
    fn stop_committing_ahead(&mut self) {}

    /// Host memory for this many blocks, committed as it is used. `None` where the blocks are in host memory already.
    fn host_blocks(&mut self, _host_slots: usize) -> Result<Option<Box<dyn HostBlocks>>> {
        Ok(None)
    }

    /// The bytes in a state slot: 0 for a dense model. It needs no [`reserve`](Self::reserve).
    fn state_bytes(&self) -> usize;

    /// Fills `bytes` with a state slot's bytes from `offset` on. Any range within the slot will do.
    fn export_state(&mut self, slot: u32, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Overwrites a state slot from `offset` on with exported bytes. Import all of a state before a run reads it.
    fn import_state(&mut self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Writes the state after the first `tokens` tokens of one of the last step's [runs](Step::runs) to `slot`, with
    /// the bits that a [`StateWrite`] would have given. It is how a partly accepted draft gets its state.
    ///
    /// The step must have finished and wanted all the run's rows, and the slot that the run read must be unchanged.
    /// The step's logits stay valid.
    fn replay_state(&mut self, run: usize, tokens: usize, slot: u32) -> Result<()>;

    /// Whether the keys and values that the last step stored for these rows are all finite, and the rows left the recurrent
    /// state finite.
    fn stored_finite(&self, rows: Range<usize>) -> bool;

    /// The logits for entry `index` of the last step's [`Step::wanted`].
    fn logits(&mut self, index: usize) -> Result<&[f32]>;

    /// The id of the highest of those logits, the lowest id on a tie, or `None` if any of them is not finite.
    fn best_token(&mut self, index: usize) -> Result<Option<u32>>;

    /// The `count` best of those tokens in the same order, where the device finds them sooner than it could send all
    /// the logits. With `None`, rank the [`logits`](Self::logits).
    fn best_candidates(&mut self, _index: usize, _count: usize) -> Result<Option<Vec<Candidate>>> {
        Ok(None)
    }
}

/// A token and its logit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token.
    pub id: u32,
    /// Its logit.
    pub logit: f32,
}

/// The fused operations that a decoder is made of.
///
/// They act on activations that the backend keeps: the residual, and the queries, keys and values, one row for each
/// token of the step. None allocates or returns data, and the decoder calls the same ones for every step, so a
/// backend may record them once and replay them.
pub trait Backend: Device + Sized + 'static {
    /// Weights with one row for each output, in the backend's own layout.
    type Matrix: Send;
    /// A norm's weights, a bias or a convolution's taps.
    type Vector: Send;

    /// Whether operations are only recorded, to run later. If not, each is over when it returns, and a caller may
    /// pause or abort a step between two layers. That leaves the step's own slots undefined, and all others as they were.
    const RECORDS: bool = false;

    /// Packs a matrix, reading each of the source's bands exactly once.
    fn load_matrix(&mut self, source: &dyn WeightSource) -> Result<Self::Matrix>;

    /// Keeps a copy of `values`.
    fn load_vector(&mut self, values: &[f32]) -> Result<Self::Vector>;

    /// Uploads `step` and runs `operations` on it, or replays an earlier recording of them.
    fn run(&mut self, step: &Step, operations: impl FnOnce(&mut Self)) -> Result<()>;

    /// Sets the residual to each token's row of `table`.
    fn embed(&mut self, table: &Self::Matrix);

    /// Projects the RMS-normalized residual to queries, keys and values, in that order.
    fn project_qkv(&mut self, norm: &Self::Vector, qkv: &[Projection<Self>; 3]);

    /// Rotates queries and keys by position, and stores keys and values in `layer` of their blocks, where only
    /// attention layers are counted.
    /// With `head_norms` (for queries, for keys), each head is RMS-normalized first.
    fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Self::Vector; 2]>);

    /// Drops all rows but the step's wanted ones from what follows. It comes after the last layer's
    /// [`rope_and_store`](Self::rope_and_store), past which only logits need a row, and before [`head`](Self::head).
    fn keep_wanted_rows(&mut self);

    /// Attends over `layer` of the blocks, applies any gates, and adds the projection of the result to the residual.
    fn attend(&mut self, layer: usize, output: &Projection<Self>);

    /// Runs a [delta layer](DeltaSpec) on the RMS-normalized residual, and adds its result to the residual. It reads
    /// and writes `layer` of the step's state slots, where only delta layers are counted.
    fn delta_net(&mut self, layer: usize, norm: &Self::Vector, weights: &DeltaWeights<Self>);

    /// Adds `down(silu(gate(x)) * up(x))` to the residual, where `x` is the RMS-normalized residual.
    fn feed_forward(&mut self, norm: &Self::Vector, gate: &Self::Matrix, up: &Self::Matrix, down: &Self::Matrix);

    /// Takes each row of the RMS-normalized residual through the [experts that it chooses](ExpertSpec::route) and the
    /// shared one, and adds their weighted outputs to the residual, in an order that depends on that row alone.
    fn mix_experts(&mut self, norm: &Self::Vector, weights: &ExpertWeights<Self>);

    /// Projects the RMS-normalized residual to logits.
    fn head(&mut self, norm: &Self::Vector, output: &Self::Matrix);
}

/// A matrix and the bias that is added after it.
pub struct Projection<B: Backend> {
    /// The weights.
    pub matrix: B::Matrix,
    /// One value for each row of the matrix.
    pub bias: Option<B::Vector>,
}

/// The weights of a [delta layer](DeltaSpec).
pub struct DeltaWeights<B: Backend> {
    /// Projects to the convolution's [channels](DeltaSpec::channels).
    pub qkv: B::Matrix,
    /// Projects to the [`DeltaGates`]' `alpha` for each value head.
    pub alpha: B::Matrix,
    /// Projects to their `beta`.
    pub beta: B::Matrix,
    /// Projects to a gate for each value. Its SiLU multiplies the heads' normalized outputs.
    pub gate: B::Matrix,
    /// For each of the convolution's taps, from the oldest token on, a weight for each channel.
    pub taps: B::Vector,
    /// Added to each value head's `alpha`.
    pub alpha_biases: B::Vector,
    /// Each value head's `rate`.
    pub decay_rates: B::Vector,
    /// The RMS norm of each head's output.
    pub head_norm: B::Vector,
    /// Projects the gated outputs to the residual.
    pub output: B::Matrix,
}
