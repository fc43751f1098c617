//! Every kernel set that this machine runs, on mixtures of experts.

use std::num::NonZeroUsize;

use skipfill_backend::{
    Device, Reference, Result, Shape, WeightFormat,
    conformance::{Case, experts},
};
use skipfill_cpu::{Cpu, CpuOptions, KernelSet};

fn cpu(kernels: KernelSet, threads: usize) -> impl Fn(Shape) -> Result<Cpu> {
    move |shape| CpuOptions { threads: NonZeroUsize::new(threads), kernels: Some(kernels) }.build(shape)
}

/// The pinned digest shows that the other sets give the same bits.
#[test]
fn matches_the_reference() {
    experts::matches_the_reference(cpu(KernelSet::available()[0], 2)).unwrap();
}

#[test]
fn is_exact() {
    for set in KernelSet::available() {
        experts::is_exact(cpu(set, 2)).unwrap_or_else(|error| panic!("{set}: {error}"));
    }
}

/// If this fails after a change to the arithmetic, change the id together with the digest.
#[test]
fn every_set_and_thread_count_gives_the_output_pinned_to_the_numerics_id() {
    let shape = Case::new(&[WeightFormat::F32], 1, 1, 32, true).shape;
    for (set, threads) in KernelSet::available().into_iter().flat_map(|set| [(set, 1), (set, 3)]) {
        let digest = blake3::hash(&experts::output_sample(cpu(set, threads)).unwrap()).to_hex();
        let id = cpu(set, threads)(shape.clone()).unwrap().numerics_id();
        assert_eq!((id.as_str(), &digest[..16]), ("cpu-3", "ec3abe54cf967781"), "{set}, {threads} threads");
    }
}

#[test]
fn a_value_that_is_not_finite_in_any_tensor_reaches_the_logits() {
    for set in KernelSet::available() {
        experts::keeps_values_that_are_not_finite(cpu(set, 1)).unwrap_or_else(|error| panic!("{set}: {error}"));
    }
    experts::keeps_values_that_are_not_finite(Reference::new).unwrap();
}
