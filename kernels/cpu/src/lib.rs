//! skipfill's CPU backend: integer matmul on packed weights, paged attention and the recurrence of delta layers, for the
//! instruction set at hand.
//!
//! A vector has 16 lanes on every processor, and in a product each lane is a different output. So a sum never depends
//! on the width of a register or the height of a tile. That is why every [`KernelSet`], thread count and batch gives
//! the same bits.
//!
//! | Word | Meaning here |
//! | --- | --- |
//! | row | One token's activations |
//! | line | 64 bytes: a cache line, and one vector |
//! | strip | The weights of 32 outputs, packed together |
//! | tile | The rows or queries whose sums are in registers at once |
//! | group, wide group | 32 or 256 neighbouring inputs that share a scale |
//! | page | 16 tokens of one head in the KV cache |
//! | span | 256 positions that attention takes together |
//! | paired products | Two products for one multiplication, by Winograd's identity |

#![allow(unsafe_code, reason = "intrinsics, and tasks that write disjoint parts of one buffer")]

mod attention;
mod delta;
mod experts;
mod kernel_set;
mod limits;
mod linear;
mod matmul;
mod memory;
mod pass;
mod pool;
mod refine;
mod rowwise;
mod simd;

use std::{
    num::NonZeroUsize,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
};

pub use kernel_set::KernelSet;
pub use limits::{Limits, Probe};
pub use matmul::Matrix;
use skipfill_backend::{
    Backend, Capacity, DeltaWeights, Device, ExpertWeights, Projection, Result, Shape, StateWrite, Step, WeightSource,
};

use crate::{
    attention::Blocks,
    kernel_set::with_simd,
    matmul::Layout,
    memory::{Arena, Prefaulter},
    pass::Pass,
    pool::Pool,
    rowwise::Lanes,
    simd::LANES,
};

/// Changes with any change to the arithmetic or the block layout. A test pins a digest of the output to it.
const NUMERICS_ID: &str = "cpu-3";

/// How to use the processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuOptions {
    /// One for each physical core that the process may use, unless given.
    pub threads: Option<NonZeroUsize>,
    /// The fastest available, unless given.
    pub kernels: Option<KernelSet>,
}

impl CpuOptions {
    /// A backend for models of this shape.
    pub fn build(self, shape: Shape) -> Result<Cpu> {
        ThreadPool::new(self.threads)?.backend(self.kernels, shape)
    }
}

/// Threads that compute, for one backend or several. Clones are the same threads, and take turns.
#[derive(Clone)]
pub struct ThreadPool {
    pool: Arc<Mutex<Pool>>,
    threads: usize,
}

impl ThreadPool {
    /// The default is one thread for each physical core that the process may use.
    pub fn new(threads: Option<NonZeroUsize>) -> Result<Self> {
        let pool = Pool::start(threads)?;
        Ok(Self { threads: pool.threads(), pool: Arc::new(Mutex::new(pool)) })
    }

    /// A backend for models of this shape. The default is the fastest kernel set available.
    pub fn backend(&self, kernels: Option<KernelSet>, shape: Shape) -> Result<Cpu> {
        shape.check()?;
        let (kernels, loading_pool) =
            (KernelSet::choose(kernels)?, Some(Pool::start(NonZeroUsize::new(self.threads))?));
        Ok(Cpu { shape, kernels, pool: self.clone(), loading_pool, weights: Arena::default(), pass: None })
    }

    fn lock(&self) -> MutexGuard<'_, Pool> {
        // A pool outlives a panic in one of its jobs.
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The CPU backend.
pub struct Cpu {
    shape: Shape,
    kernels: KernelSet,
    pool: ThreadPool,
    /// Packs the weights, so that loading holds up no other backend's steps.
    loading_pool: Option<Pool>,
    weights: Arena,
    pass: Option<Pass>,
}

/// A norm's weights, a bias or a convolution's taps, padded with zeros to whole SIMD vectors.
#[derive(Clone)]
pub struct Vector(Arc<[Lanes]>);

impl Cpu {
    fn pass(&self) -> &Pass {
        self.pass.as_ref().expect("`reserve` comes first")
    }

    fn pass_and_pool(&mut self) -> (&mut Pass, MutexGuard<'_, Pool>) {
        (self.pass.as_mut().expect("`reserve` comes first"), self.pool.lock())
    }

    fn blocks(&mut self) -> &mut Blocks {
        &mut self.pass_and_pool().0.attention.blocks
    }
}

/// Calls an operation of the pass with the chosen kernel set.
macro_rules! dispatch {
    ($cpu:ident.$operation:ident($($argument:expr),*)) => {{
        let kernels = $cpu.kernels;
        let (pass, mut pool) = $cpu.pass_and_pool();
        with_simd!(kernels, S => pass.$operation::<S>($($argument,)* &mut pool))
    }};
}

impl Device for Cpu {
    fn description(&self) -> String {
        let threads = self.pool.threads;
        format!("CPU, {threads} thread{}, {} kernels", if threads == 1 { "" } else { "s" }, self.kernels)
    }

    fn numerics_id(&self) -> String {
        NUMERICS_ID.to_owned()
    }

    fn block_bytes(&self, block_size: usize) -> usize {
        Blocks::block_bytes(&self.shape, block_size)
    }

    fn reserve(&mut self, capacity: Capacity) -> Result<()> {
        capacity.check()?;
        self.pass = Some(Pass::new(&self.shape, capacity, self.pool.threads)?);
        self.loading_pool = None;
        let (pass, pool) = self.pass_and_pool();
        pass.prefaulters().for_each(|prefaulter| pool.add_idle_task(Arc::<Prefaulter>::downgrade(prefaulter)));
        Ok(())
    }

    fn copy_block(&mut self, from: u32, to: u32) -> Result<()> {
        self.blocks().copy(from, to);
        Ok(())
    }

    fn export_block(&mut self, block: u32, tokens: usize, bytes: &mut [u8]) -> Result<()> {
        self.blocks().export(block, tokens, bytes);
        Ok(())
    }

    fn import_block(&mut self, block: u32, bytes: &[u8]) -> Result<()> {
        self.blocks().import(block, bytes);
        Ok(())
    }

    fn release_block(&mut self, block: u32) {
        self.blocks().release(block);
    }

    fn release_state(&mut self, slot: u32) {
        self.pass_and_pool().0.delta().states.release(slot);
    }

    fn stop_committing_ahead(&mut self) {
        self.pass().prefaulters().for_each(|prefaulter| prefaulter.stop());
    }

    fn state_bytes(&self) -> usize {
        self.shape.state_bytes()
    }

    fn export_state(&mut self, slot: u32, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.pass_and_pool().0.delta().states.export(slot, offset, bytes);
        }
        Ok(())
    }

    fn import_state(&mut self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.pass_and_pool().0.delta().states.import(slot, offset, bytes);
        }
        Ok(())
    }

    fn replay_state(&mut self, run: usize, tokens: usize, slot: u32) -> Result<()> {
        dispatch!(self.replay_state(run, StateWrite { tokens, slot }));
        Ok(())
    }

    fn stored_finite(&self, rows: Range<usize>) -> bool {
        self.pass().finite[rows].iter().all(|finite| finite.load(Relaxed))
    }

    fn logits(&mut self, index: usize) -> Result<&[f32]> {
        Ok(self.pass().logits(index))
    }

    fn best_token(&mut self, index: usize) -> Result<Option<u32>> {
        Ok(with_simd!(self.kernels, S => rowwise::best::<S>(self.pass().logits(index))).map(|id| id as u32))
    }
}

impl Backend for Cpu {
    type Matrix = Matrix;
    type Vector = Vector;

    fn load_matrix(&mut self, source: &dyn WeightSource) -> Result<Matrix> {
        let layout = Layout::choose(source.format(), source.rows() == self.shape.vocabulary);
        let mut shared = self.loading_pool.is_none().then(|| self.pool.lock());
        let pool = self.loading_pool.as_mut().or(shared.as_deref_mut()).expect("one of the two is there");
        with_simd!(self.kernels, S => Matrix::pack::<S>(source, layout, &mut self.weights, pool))
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        let mut vectors = vec![[0.0; LANES]; values.len().div_ceil(LANES)];
        vectors.as_flattened_mut()[..values.len()].copy_from_slice(values);
        Ok(Vector(vectors.into()))
    }

    fn run(&mut self, step: &Step, operations: impl FnOnce(&mut Self)) -> Result<()> {
        self.pass_and_pool().0.begin(step);
        operations(self);
        Ok(())
    }

    fn embed(&mut self, table: &Matrix) {
        let (pass, mut pool) = self.pass_and_pool();
        pass.embed(table, &mut pool);
    }

    fn project_qkv(&mut self, norm: &Vector, qkv: &[Projection<Self>; 3]) {
        dispatch!(self.project_qkv(norm, qkv));
    }

    fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Vector; 2]>) {
        dispatch!(self.rope_and_store(layer, head_norms));
    }

    fn keep_wanted_rows(&mut self) {
        self.pass_and_pool().0.keep_wanted_rows();
    }

    fn attend(&mut self, layer: usize, output: &Projection<Self>) {
        dispatch!(self.attend(layer, output));
    }

    fn delta_net(&mut self, layer: usize, norm: &Vector, weights: &DeltaWeights<Self>) {
        dispatch!(self.delta_net(layer, norm, weights));
    }

    fn feed_forward(&mut self, norm: &Vector, gate: &Matrix, up: &Matrix, down: &Matrix) {
        dispatch!(self.feed_forward(norm, [gate, up, down]));
    }

    fn mix_experts(&mut self, norm: &Vector, weights: &ExpertWeights<Self>) {
        dispatch!(self.mix_experts(norm, weights));
    }

    fn head(&mut self, norm: &Vector, output: &Matrix) {
        dispatch!(self.head(norm, output));
    }
}
