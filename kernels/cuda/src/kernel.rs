//! The kernels, and launching them one by one or as a graph.

use std::ffi::CStr;

use bytemuck::Pod;
use skipfill_backend::Result;

use crate::{
    Capability, arguments,
    driver::{Context, Function, Graph, Module, Stream},
};

/// A batch's size and its count of attention tasks each give a new graph. A server meets few of them at a time.
const KEPT_GRAPHS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Embed,
    Normalize,
    KeepRows,
    RopeAndStore,
    Project8,
    Project32,
    Project128,
    Attend64,
    Attend128,
    Attend256,
    FoldSpans,
    Convolve,
    Recur,
    GateOutputs,
    ChooseExperts,
    GroupRoutes,
    AddExperts,
    FindBest,
    FindCandidates,
}

impl Kernel {
    /// In the order of the variants: the name, the threads in a block, and the bytes of shared memory.
    fn all(capability: Capability) -> [(&'static CStr, u32, u32); 19] {
        let slice_sums = |rows: u32| 8 * rows * 16 * 4;
        let stages = if capability.major < 8 { 2 } else { 3 };
        let keys_and_values = |width: u32| 2 * 64 * width * 2;
        let (staged_token, output_terms) = (4 * (2 * 128 + 32 + 4), 8 * 128 * 8);
        [
            (c"embed", 256, 0),
            (c"normalize", 256, 32),
            (c"keep_rows", 256, 0),
            (c"rope_and_store", 128, 0),
            (c"project_8", 256, slice_sums(8) + 32),
            (c"project_32", 256, slice_sums(32)),
            (c"project_128", 256, stages * 32 * 1024),
            (c"attend_64", 128, keys_and_values(64)),
            (c"attend_128", 128, keys_and_values(128)),
            (c"attend_256", 128, keys_and_values(256)),
            (c"fold_spans", 256, 0),
            (c"convolve", 128, 0),
            (c"recur", 128, 2 * 8 * staged_token + output_terms),
            (c"gate_outputs", 128, 0),
            (c"choose_experts", 32, 0),
            (c"group_routes", 256, 256 * 8),
            (c"add_experts", 256, 32),
            (c"find_best", 256, 64),
            (c"find_candidates", 256, 1024 * 8),
        ]
    }
}

/// The grid of a kernel that gives each head of each row to a warp.
pub fn head_grid(rows: usize, heads: usize) -> [usize; 2] {
    [rows, heads.div_ceil(4)]
}

/// All that a launch depends on.
#[derive(Clone, PartialEq)]
pub struct Launch {
    kernel: Kernel,
    grid: [u32; 2],
    /// Added to the kernel's fixed shared memory. The sum must stay within CUDA's default limit of 48 kB.
    pub more_shared_bytes: u32,
    argument: [u64; size_of::<arguments::Projection>() / 8],
}

impl Launch {
    pub fn new(kernel: Kernel, grid: [usize; 2], argument: impl Pod) -> Self {
        let grid = grid.map(|blocks| blocks as u32);
        let mut launch = Self { kernel, grid, more_shared_bytes: 0, argument: Default::default() };
        let bytes = bytemuck::bytes_of(&argument);
        bytemuck::cast_slice_mut(&mut launch.argument)[..bytes.len()].copy_from_slice(bytes);
        launch
    }
}

/// The kernels as one GPU has loaded them.
pub struct Kernels {
    /// Each with its threads and its bytes of shared memory.
    functions: Vec<(Function, u32, u32)>,
    _module: Module,
}

impl Kernels {
    pub fn load(context: &Context, cubin: &[u8], capability: Capability) -> Result<Self> {
        let module = context.load_module(cubin)?;
        let find = |(name, threads, shared_bytes)| Ok((module.function(name, shared_bytes)?, threads, shared_bytes));
        Ok(Self { functions: Kernel::all(capability).into_iter().map(find).collect::<Result<_>>()?, _module: module })
    }

    /// Launches with an empty grid are left out.
    ///
    /// # Safety
    /// Each launch must have its kernel's struct, and reach only memory that lives until the stream is waited for.
    pub unsafe fn launch(&self, stream: &Stream, launches: &[Launch]) -> Result<()> {
        launches.iter().filter(|launch| !launch.grid.contains(&0)).try_for_each(|launch| {
            let (function, threads, shared_bytes) = self.functions[launch.kernel as usize];
            let shared_bytes = shared_bytes + launch.more_shared_bytes;
            // SAFETY: the caller's promise.
            unsafe { stream.launch(function, launch.grid, threads, shared_bytes, &launch.argument) }
        })
    }
}

/// CUDA graphs of recent steps. Each is looked up by the launches that it was recorded from, so none can be stale.
#[derive(Default)]
pub struct Graphs {
    /// The most recently used comes last.
    recent: Vec<(Vec<Launch>, Graph)>,
}

impl Graphs {
    /// # Safety
    /// As for [`Kernels::launch`].
    pub unsafe fn launch(&mut self, kernels: &Kernels, stream: &Stream, launches: &[Launch]) -> Result<()> {
        let mut entry = match self.recent.iter().rposition(|(recorded, _)| recorded == launches) {
            Some(index) => self.recent.remove(index),
            // SAFETY: the caller's promise.
            None => (launches.to_vec(), stream.record(|| unsafe { kernels.launch(stream, launches) })?),
        };
        // SAFETY: the graph is these launches.
        unsafe { stream.replay(&mut entry.1) }?;
        self.recent.push(entry);
        if self.recent.len() > KEPT_GRAPHS {
            self.recent.remove(0);
        }
        Ok(())
    }
}
