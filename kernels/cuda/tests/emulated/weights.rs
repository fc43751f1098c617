//! Weights own their memory. The emulator fails any kernel that reads freed memory.

use skipfill_backend::{
    Backend, Capacity, Device, Step,
    WeightFormat::F32,
    conformance::{Case, Noise},
};
use skipfill_cuda::{Cuda, Gpu, Matrix, Vector};
use skipfill_cuda_emulator::{HOPPER, TURING, calls};

use crate::gpu;

fn backend(gpu: &Gpu) -> Cuda {
    let mut backend = gpu.backend(Case::new(&[F32], 1, 1, 32, true).shape).unwrap();
    backend.reserve(Capacity { blocks: 1, block_size: 16, states: 0, rows: 1, wanted_rows: 1 }).unwrap();
    backend
}

fn load(backend: &mut Cuda) -> (Matrix, Vector) {
    (backend.load_matrix(&Noise(1).matrix(F32, 77, 96)).unwrap(), backend.load_vector(&[1.0; 96]).unwrap())
}

/// The operations drop the weights, before any kernel has run.
fn logits(backend: &mut Cuda, (table, norm): (Matrix, Vector)) -> Vec<f32> {
    let mut step = Step::default();
    step.push(&[5], 0, &[0], 1);
    let operations = move |backend: &mut Cuda| {
        backend.embed(&table);
        backend.head(&norm, &table);
    };
    backend.run(&step, operations).unwrap();
    backend.logits(0).unwrap().to_vec()
}

#[test]
fn weights_outlive_their_backend_and_a_step_outlives_their_last_owner() {
    let gpu = gpu(HOPPER);
    let mut first = backend(&gpu);
    let weights = load(&mut first);
    let expected = logits(&mut first, weights.clone());
    drop(first);
    assert_eq!(logits(&mut backend(&gpu), weights), expected);
}

#[test]
fn dropping_weights_frees_their_memory() {
    let mut backend = backend(&gpu(HOPPER));
    let before = calls().resources;
    let weights = load(&mut backend);
    assert_eq!(calls().resources, before + 2);
    drop(weights);
    assert_eq!(calls().resources, before);
}

#[test]
#[should_panic = "the weights are on another GPU"]
fn weights_of_another_gpu_are_refused() {
    logits(&mut backend(&gpu(HOPPER)), load(&mut backend(&gpu(TURING))));
}
