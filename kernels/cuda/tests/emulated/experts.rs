//! Mixtures of experts: the checks that all backends share, then those of the GPU alone.

use skipfill_backend::{
    Capacity, Device, ExpertSpec, Reference, Step,
    WeightFormat::{F16, IQ4_NL, Q8_0},
    conformance::{Case, Fixture, Routing, bits, experts, relative_error},
};
use skipfill_cuda_emulator::{HOPPER, TURING, calls};

use crate::{fixture, forward, gpu, on, tokens};

#[test]
fn matches_the_reference() {
    experts::matches_the_reference(on(HOPPER)).unwrap();
}

#[test]
fn is_exact() {
    experts::is_exact(on(HOPPER)).unwrap();
}

#[test]
fn keeps_values_that_are_not_finite() {
    experts::keeps_values_that_are_not_finite(on(HOPPER)).unwrap();
}

/// If this fails after a change to the arithmetic, change the id together with the digest, which is the emulator's.
#[test]
fn the_output_is_pinned_to_the_numerics_id() {
    let digest = blake3::hash(&experts::output_sample(on(HOPPER)).unwrap()).to_hex();
    let id = on(HOPPER)(Case::new(&[F16], 1, 1, 32, false).shape).unwrap().numerics_id();
    assert_eq!((id.as_str(), &digest[..16]), ("cuda-2 sm_90 nvrtc-13.0", "797b1ab6d10a0131"));
}

fn one_layer(spec: ExpertSpec, routing: Routing) -> Case {
    let mut case = Case::new(&[F16, IQ4_NL, Q8_0], 1, 1, 32, false).with_experts(spec, routing);
    case.shape.layers.truncate(1);
    case
}

/// Two experts get every row, and the third none. Steps of 150, 40, 12 and 2 rows take each way of tiling them, and the
/// sorted ones give an expert more than one tile.
#[test]
fn every_tiling_gives_the_same_bits() {
    let case = one_layer(ExpertSpec { count: 3, used: 2, width: 160, shared_width: None }, Routing::AllTied);
    let (tokens, blocks) = (tokens(&case, 150), [0, 1, 2, 3, 4]);
    let capacity = Capacity { blocks: 5, block_size: 32, states: 0, rows: 150, wanted_rows: 150 };
    let mut step = Step::default();
    step.push(&tokens, 0, &blocks, 150);
    let mut reference = Fixture::new(Reference::new(case.shape.clone()).unwrap(), &case, capacity).unwrap();
    let expected = reference.forward(&step).unwrap();
    for ordinal in [HOPPER, TURING] {
        let mut fixture = fixture(&gpu(ordinal), &case, 5);
        let at_once = fixture.forward(&step).unwrap();
        assert!(expected.iter().zip(&at_once).all(|(expected, found)| relative_error(expected, found) < 0.005));
        for rows in [40, 12, 2] {
            let found = forward(&mut fixture, &tokens[150 - rows..], 150 - rows, &blocks, rows);
            assert_eq!(bits(&found), bits(&at_once[150 - rows..]), "{rows} rows");
        }
    }
}

#[test]
fn one_graph_serves_decoding_whichever_experts_it_takes() {
    let case = one_layer(ExpertSpec { count: 8, used: 2, width: 32, shared_width: Some(32) }, Routing::Noise);
    let mut fixture = fixture(&gpu(HOPPER), &case, 1);
    let before = calls();
    for (position, token) in tokens(&case, 4).into_iter().enumerate() {
        forward(&mut fixture, &[token], position, &[0], 1);
    }
    let after = calls();
    assert_eq!((after.graphs - before.graphs, after.replays - before.replays), (1, 4));
    // Five for attention, eight for the experts, and three around the layer.
    assert_eq!(after.launches - before.launches, 5 + 8 + 3);
}
