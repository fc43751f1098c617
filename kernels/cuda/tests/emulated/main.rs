//! The backend on the emulator: the real kernels, launched by the real code through cudarc.

mod blocks;
mod conformance;
mod emulator;
mod experts;
mod extremes;
mod hybrid;
mod loading;
mod steps;
mod weights;

use skipfill_backend::{
    Capacity, Result, Shape, Step,
    conformance::{Case, Fixture, Noise},
};
use skipfill_cuda::{Cuda, Gpu};

/// The GPUs share a folder, so each is checked once for each build of the kernels and the emulator.
fn gpu(ordinal: usize) -> Gpu {
    skipfill_cuda_emulator::install();
    Gpu::open(Some(ordinal), Some(&skipfill_cuda_emulator::folder().join("kernels"))).unwrap()
}

/// Makes backends for the conformance checks.
fn on(ordinal: usize) -> impl Fn(Shape) -> Result<Cuda> {
    let gpu = gpu(ordinal);
    move |shape| gpu.backend(shape)
}

fn fixture(gpu: &Gpu, case: &Case, blocks: usize) -> Fixture<Cuda> {
    let capacity = Capacity { blocks, block_size: 32, states: 0, rows: 160, wanted_rows: 160 };
    Fixture::new(gpu.backend(case.shape.clone()).unwrap(), case, capacity).unwrap()
}

fn tokens(case: &Case, count: usize) -> Vec<u32> {
    let mut noise = Noise(7);
    (0..count).map(|_| noise.below(case.shape.vocabulary) as u32).collect()
}

fn forward(
    fixture: &mut Fixture<Cuda>,
    tokens: &[u32],
    position: usize,
    blocks: &[u32],
    wanted: usize,
) -> Vec<Vec<f32>> {
    let mut step = Step::default();
    step.push(tokens, position, blocks, wanted);
    fixture.forward(&step).unwrap()
}
