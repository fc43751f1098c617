//! The checks that all backends share.

use skipfill_backend::{Device, Result, Shape, WeightFormat, conformance};
use skipfill_cuda::Cuda;
use skipfill_cuda_emulator::{HOPPER, TURING};

fn on(ordinal: usize) -> impl Fn(Shape) -> Result<Cuda> {
    let gpu = crate::gpu(ordinal);
    move |shape| gpu.backend(shape)
}

#[test]
fn matches_the_reference() {
    conformance::matches_the_reference(on(HOPPER)).unwrap();
    conformance::matches_the_reference(on(TURING)).unwrap();
}

#[test]
fn is_exact() {
    conformance::is_exact(on(HOPPER)).unwrap();
}

#[test]
fn moves_blocks() {
    conformance::moves_blocks(on(HOPPER)).unwrap();
    conformance::moves_blocks(on(TURING)).unwrap();
}

#[test]
fn reports_results() {
    conformance::reports_results(on(HOPPER)).unwrap();
    conformance::reports_results(on(TURING)).unwrap();
}

/// If this fails after a change to the arithmetic or the block layout, change the id together with the digest.
/// The digest is the emulator's: a GPU rounds otherwise.
#[test]
fn the_output_is_pinned_to_the_numerics_id() {
    let make = on(HOPPER);
    let digest = blake3::hash(&conformance::output_sample(&make).unwrap()).to_hex();
    let id = make(conformance::Case::new(&[WeightFormat::F32], 1, 1, 32, true).shape).unwrap().numerics_id();
    assert_eq!((id.as_str(), &digest[..16]), ("cuda-1 sm_90 nvrtc-13.0", "ea60fa1775b0742c"));
}
