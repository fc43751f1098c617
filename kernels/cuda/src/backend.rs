//! The CUDA backend: runs a pass's launches, and brings back its results.

use std::ops::Range;

use skipfill_backend::{
    Backend, Candidate, Capacity, DeltaWeights, Device, ExpertWeights, HostBlocks, Projection, Result, Shape,
    StateWrite, Step, WeightSource,
};

use crate::{
    Gpu, Matrix, Vector,
    blocks::{self, PinnedBlocks},
    driver::{Memory, Pinned, Stream},
    kernel::Graphs,
    pass::{Buffer, DeltaLayers, ExpertBuffers, Pass},
    ranking::{self, Candidates},
};

/// Steps of up to this many rows run as a CUDA graph. Longer ones take long enough to hide the cost of their launches.
const MOST_GRAPH_ROWS: usize = 64;

/// The CUDA backend. Every call has finished its work on the GPU when it returns.
pub struct Cuda {
    shape: Shape,
    /// Declared before the memory and the kernels that they use, so that they are dropped first.
    graphs: Graphs,
    reserved: Option<Reserved>,
    stream: Stream,
    gpu: Gpu,
}

struct Reserved {
    pass: Pass,
    candidates: Candidates,
    /// Copies of [`Buffer::Results`] and of one row of logits.
    results: Pinned,
    logits: Pinned,
    /// Whether the last step finished. After a failure no row counts as finite, so none is cached.
    succeeded: bool,
}

impl Cuda {
    pub(crate) fn new(gpu: Gpu, shape: Shape) -> Result<Self> {
        shape.check()?;
        let stream = gpu.context.stream()?;
        Ok(Self { shape, graphs: Graphs::default(), reserved: None, stream, gpu })
    }

    /// What [`reserve`](Device::reserve) takes on the GPU, blocks and state slots included.
    pub fn reserved_bytes(shape: &Shape, capacity: &Capacity) -> usize {
        let activations: usize = Buffer::sizes(shape, capacity).iter().sum();
        let blocks = capacity.blocks * blocks::block_bytes(shape, capacity.block_size);
        activations
            + 2 * Candidates::round_bytes(shape.vocabulary, capacity)
            + blocks
            + DeltaLayers::bytes(shape, capacity)
            + ExpertBuffers::bytes(shape, capacity)
    }

    fn reserved(&self) -> &Reserved {
        self.reserved.as_ref().expect("`reserve` comes first")
    }

    fn pass(&mut self) -> &mut Pass {
        &mut self.reserved.as_mut().expect("`reserve` comes first").pass
    }

    /// Starts the pass's work, and may fail half way.
    ///
    /// # Safety
    /// The stream must be waited for before the pass or the results are touched.
    unsafe fn start(&mut self) -> Result<()> {
        let (stream, kernels) = (&self.stream, &self.gpu.kernels);
        let Reserved { pass, results, .. } = self.reserved.as_mut().expect("`reserve` comes first");
        let (rows, wanted) = (pass.plan.tokens.count, pass.plan.wanted.count);
        // SAFETY: the pass checked the step and every size, and it holds all the memory.
        unsafe {
            stream.start_upload(&pass.plan_on_gpu, 0, &pass.plan.bytes)?;
            if rows == wanted && rows <= MOST_GRAPH_ROWS {
                self.graphs.launch(kernels, stream, &pass.launches)?;
            } else {
                kernels.launch(stream, &pass.launches)?;
            }
            stream.start_download(results.get_mut(0, pass.flags_offset() + 4 * rows), pass.buffer(Buffer::Results), 0)
        }
    }

    /// Where the state slots have these bytes, unless there are none.
    fn locate_state(&self, slot: u32, offset: usize, length: usize) -> Option<(&Memory, usize)> {
        let delta = self.reserved().pass.delta.as_ref();
        (length > 0).then(|| delta.expect("a dense model has no state").locate(slot, offset, length))
    }

    fn assert_wanted(&self, index: usize) {
        let reserved = self.reserved();
        assert!(reserved.succeeded && index < reserved.pass.plan.wanted.count, "the step gave no such logits");
    }
}

impl Device for Cuda {
    fn description(&self) -> String {
        format!("GPU {}, {}", self.gpu.info().ordinal, self.gpu.info().name)
    }

    fn numerics_id(&self) -> String {
        self.gpu.numerics_id()
    }

    fn block_bytes(&self, block_size: usize) -> usize {
        blocks::block_bytes(&self.shape, block_size)
    }

    fn reserve(&mut self, capacity: Capacity) -> Result<()> {
        capacity.check()?;
        let (context, vocabulary) = (&self.gpu.context, self.shape.vocabulary);
        let pass = Pass::new(context, &self.stream, &self.shape, capacity)?;
        self.reserved = Some(Reserved {
            candidates: Candidates::new(context, vocabulary, &capacity)?,
            results: context.pin(pass.buffer(Buffer::Results).bytes, "results")?,
            logits: context.pin(vocabulary * size_of::<f32>(), "results")?,
            pass,
            succeeded: false,
        });
        Ok(())
    }

    fn copy_block(&mut self, from: u32, to: u32) -> Result<()> {
        self.reserved().pass.blocks.copy(&self.stream, from, to)
    }

    fn export_block(&mut self, block: u32, tokens: usize, bytes: &mut [u8]) -> Result<()> {
        self.reserved().pass.blocks.export(&self.stream, block, tokens, bytes)
    }

    fn import_block(&mut self, block: u32, bytes: &[u8]) -> Result<()> {
        self.reserved().pass.blocks.import(&self.stream, block, bytes)
    }

    fn host_blocks(&mut self, host_slots: usize) -> Result<Option<Box<dyn HostBlocks>>> {
        Ok(Some(Box::new(PinnedBlocks::new(&self.gpu.context, self.reserved().pass.blocks.clone(), host_slots)?)))
    }

    fn state_bytes(&self) -> usize {
        self.shape.state_bytes()
    }

    fn export_state(&mut self, slot: u32, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let Some((states, start)) = self.locate_state(slot, offset, bytes.len()) else { return Ok(()) };
        self.stream.download(bytes, states, start)
    }

    fn import_state(&mut self, slot: u32, offset: usize, bytes: &[u8]) -> Result<()> {
        let Some((states, start)) = self.locate_state(slot, offset, bytes.len()) else { return Ok(()) };
        self.stream.upload(states, start, bytes)
    }

    fn replay_state(&mut self, run: usize, tokens: usize, slot: u32) -> Result<()> {
        let Reserved { pass, succeeded, .. } = self.reserved.as_ref().expect("`reserve` comes first");
        assert!(succeeded, "only a step that has finished can be replayed");
        let Some((plan, launches)) = pass.replay(run, StateWrite { tokens, slot }) else { return Ok(()) };
        // SAFETY: the pass checked the replay and still holds the step's weights, and the wait follows in any case.
        let started = unsafe {
            let uploaded = self.stream.start_upload(&pass.plan_on_gpu, 0, &plan.bytes);
            uploaded.and_then(|()| self.graphs.launch(&self.gpu.kernels, &self.stream, &launches))
        };
        started.and(self.stream.wait())
    }

    fn stored_finite(&self, rows: Range<usize>) -> bool {
        let Reserved { pass, results, succeeded, .. } = self.reserved();
        let flags = || results.get::<u32>(pass.flags_offset(), 4 * pass.plan.tokens.count);
        *succeeded && flags()[rows].iter().all(|&flag| flag == 0)
    }

    fn logits(&mut self, index: usize) -> Result<&[f32]> {
        self.assert_wanted(index);
        let Reserved { pass, logits, .. } = self.reserved.as_mut().expect("`reserve` comes first");
        let bytes = logits.bytes;
        self.stream.download(logits.get_mut(0, bytes), pass.buffer(Buffer::Logits), index * bytes)?;
        Ok(logits.get(0, bytes))
    }

    fn best_token(&mut self, index: usize) -> Result<Option<u32>> {
        self.assert_wanted(index);
        let bytes = ranking::best_bytes(self.shape.vocabulary);
        let ranks = self.reserved().results.get::<u64>(index * bytes, bytes);
        Ok(ranks.iter().copied().max().and_then(ranking::candidate).map(|best| best.id))
    }

    fn best_candidates(&mut self, index: usize, count: usize) -> Result<Option<Vec<Candidate>>> {
        if count > ranking::KEPT || self.best_token(index)?.is_none() {
            return Ok(None);
        }
        let Reserved { pass, candidates, .. } = self.reserved.as_mut().expect("`reserve` comes first");
        let (logits, rows) = (pass.buffer(Buffer::Logits), pass.plan.wanted.count);
        let ranks = candidates.find(&self.gpu.kernels, &self.stream, logits, rows)?;
        Ok(Some(ranks[index][..count].iter().copied().map_while(ranking::candidate).collect()))
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;

    const RECORDS: bool = true;

    fn load_matrix(&mut self, source: &dyn WeightSource) -> Result<Matrix> {
        Matrix::load(source, &self.gpu.context, &self.stream)
    }

    fn load_vector(&mut self, values: &[f32]) -> Result<Vector> {
        Vector::load(values, &self.gpu.context, &self.stream)
    }

    fn run(&mut self, step: &Step, operations: impl FnOnce(&mut Self)) -> Result<()> {
        let reserved = self.reserved.as_mut().expect("`reserve` comes first");
        reserved.succeeded = false;
        reserved.candidates.forget();
        reserved.pass.begin(&self.gpu.context, step)?;
        operations(self);
        if !step.tokens().is_empty() {
            // SAFETY: the wait follows, whatever the outcome.
            unsafe { self.start() }.and(self.stream.wait())?;
        }
        self.reserved.as_mut().expect("`reserve` comes first").succeeded = true;
        Ok(())
    }

    fn embed(&mut self, table: &Matrix) {
        self.pass().embed(table);
    }

    fn project_qkv(&mut self, norm: &Vector, qkv: &[Projection<Self>; 3]) {
        self.pass().project_qkv(norm, qkv);
    }

    fn rope_and_store(&mut self, layer: usize, head_norms: Option<&[Vector; 2]>) {
        self.pass().rope_and_store(layer, head_norms);
    }

    fn keep_wanted_rows(&mut self) {
        self.pass().keep_wanted_rows();
    }

    fn attend(&mut self, layer: usize, output: &Projection<Self>) {
        self.pass().attend(layer, output);
    }

    fn delta_net(&mut self, layer: usize, norm: &Vector, weights: &DeltaWeights<Self>) {
        self.pass().delta_net(layer, norm, weights);
    }

    fn feed_forward(&mut self, norm: &Vector, gate: &Matrix, up: &Matrix, down: &Matrix) {
        self.pass().feed_forward(norm, [gate, up, down]);
    }

    fn mix_experts(&mut self, norm: &Vector, weights: &ExpertWeights<Self>) {
        self.pass().mix_experts(norm, weights);
    }

    fn head(&mut self, norm: &Vector, output: &Matrix) {
        self.pass().head(norm, output);
    }
}
