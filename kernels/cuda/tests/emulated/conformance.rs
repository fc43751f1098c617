//! The checks that all backends share.

use skipfill_backend::{Device, WeightFormat, conformance};
use skipfill_cuda_emulator::{HOPPER, TURING};

use crate::on;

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

#[test]
fn keeps_values_that_are_not_finite() {
    use WeightFormat::{F16, Q4_0, Q8_0};
    // Each count of rows takes another projection kernel, and the last is too long for attention to be split.
    for (format, biases, rows) in [(Q4_0, true, 1), (Q8_0, false, 9), (F16, true, 65)] {
        let mut case = conformance::Case::new(&[format], 2, 1, 32, biases);
        case.shape.layers.truncate(1);
        conformance::keeps_values_that_are_not_finite(on(HOPPER), &case, rows).unwrap();
    }
}

/// If this fails after a change to the arithmetic or the block layout, change the id together with the digest.
/// The digest is the emulator's: a GPU rounds otherwise.
#[test]
fn the_output_is_pinned_to_the_numerics_id() {
    let make = on(HOPPER);
    let digest = blake3::hash(&conformance::output_sample(&make).unwrap()).to_hex();
    let id = make(conformance::Case::new(&[WeightFormat::F32], 1, 1, 32, true).shape).unwrap().numerics_id();
    assert_eq!((id.as_str(), &digest[..16]), ("cuda-2 sm_90 nvrtc-13.0", "a7cdf321930a09b2"));
}
