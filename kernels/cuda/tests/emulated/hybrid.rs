//! Delta layers, gated attention and partial rope: the checks that all backends share, then those of the GPU alone.

use skipfill_backend::{
    AttentionSpec, Capacity, DeltaSpec, Device, HeadOrder, Mixer, Reference, StateWrite, Step,
    WeightFormat::F16,
    conformance::{self, Case, Fixture, bits, hybrid, relative_error},
};
use skipfill_cuda::Cuda;
use skipfill_cuda_emulator::{HOPPER, TURING, calls};

use crate::{gpu, on, tokens};

#[test]
fn matches_the_reference() {
    hybrid::matches_the_reference(on(HOPPER)).unwrap();
}

#[test]
fn is_exact() {
    hybrid::is_exact(on(HOPPER)).unwrap();
}

#[test]
fn moves_states() {
    hybrid::moves_states(on(HOPPER)).unwrap();
}

#[test]
fn replays_states() {
    hybrid::replays_states(on(HOPPER)).unwrap();
    hybrid::replays_states(on(TURING)).unwrap();
}

#[test]
fn reports_results() {
    hybrid::reports_results(on(HOPPER)).unwrap();
    conformance::keeps_values_that_are_not_finite(on(HOPPER), &small(), 2).unwrap();
}

/// If this fails after a change to the arithmetic or the layout of a state, change the id together with the digest.
#[test]
fn the_output_is_pinned_to_the_numerics_id() {
    let make = on(HOPPER);
    let digest = blake3::hash(&hybrid::output_sample(&make).unwrap()).to_hex();
    let id = make(small().shape).unwrap().numerics_id();
    assert_eq!((id.as_str(), &digest[..16]), ("cuda-2 sm_90 nvrtc-13.0", "fea210bbf8d79db9"));
}

/// One delta layer and one of attention.
fn two_layers(delta: DeltaSpec) -> Case {
    let mut case = Case::hybrid(&[F16], delta);
    case.shape.layers.truncate(2);
    case
}

fn small() -> Case {
    two_layers(DeltaSpec { key_heads: 1, value_heads: 3, head_width: 32, value_order: HeadOrder::Grouped })
}

const CAPACITY: Capacity = Capacity { blocks: 3, block_size: 32, states: 4, rows: 96, wanted_rows: 96 };

fn fixture(ordinal: usize, case: &Case) -> Fixture<Cuda> {
    Fixture::new(gpu(ordinal).backend(case.shape.clone()).unwrap(), case, CAPACITY).unwrap()
}

fn step(tokens: &[u32], position: usize, wanted: usize, read: Option<u32>, slots: &[u32]) -> Step {
    let mut step = Step::default();
    step.push(tokens, position, &[0, 1, 2], wanted);
    step.set_states(read, &Vec::from_iter(slots.iter().map(|&slot| StateWrite { tokens: tokens.len(), slot })));
    step
}

/// The heads of Qwen3.5. The last step drops rows before attention, which must still find each row's own gates, whether
/// the wanted rows are few enough to be split or not.
#[test]
fn heads_of_256_with_rope_on_64_channels_are_close_and_exact() {
    let mut case =
        two_layers(DeltaSpec { key_heads: 2, value_heads: 4, head_width: 128, value_order: HeadOrder::Tiled });
    let rope_frequencies = (0..32).map(|pair| 0.6f32.powi(pair)).collect();
    let attention =
        AttentionSpec { heads: 4, kv_heads: 2, head_width: 256, rope_frequencies, rope_scale: 1.0, gated: true };
    case.shape.layers[1].mixer = Mixer::Attention(attention);
    let tokens = tokens(&case, 70);
    let mut reference = Fixture::new(Reference::new(case.shape.clone()).unwrap(), &case, CAPACITY).unwrap();
    let expected = reference.forward(&step(&tokens, 0, 70, None, &[])).unwrap();
    for ordinal in [HOPPER, TURING] {
        let mut fixture = fixture(ordinal, &case);
        let at_once = fixture.forward(&step(&tokens, 0, 70, None, &[])).unwrap();
        assert!(expected.iter().zip(&at_once).all(|(expected, found)| relative_error(expected, found) < 0.005));
        fixture.forward(&step(&tokens[..30], 0, 0, None, &[0])).unwrap();
        for wanted in [3, 35] {
            let found = fixture.forward(&step(&tokens[30..], 30, wanted, Some(0), &[])).unwrap();
            assert_eq!(bits(&found), bits(&at_once[70 - wanted..]));
        }
    }
}

#[test]
fn one_graph_serves_decoding_whichever_states_it_takes_and_one_more_serves_replays() {
    let mut fixture = fixture(HOPPER, &small());
    fixture.forward(&step(&[1, 2, 3], 0, 0, None, &[0])).unwrap();
    let before = calls();
    for (position, (read, written)) in (3..).zip([(0, &[1][..]), (1, &[0, 2]), (0, &[]), (2, &[1])]) {
        fixture.forward(&step(&[4], position, 1, Some(read), written)).unwrap();
        fixture.backend.replay_state(0, 1, 3).unwrap();
    }
    let after = calls();
    assert_eq!((after.graphs - before.graphs, after.replays - before.replays), (2, 8));
    // Seven for each layer of either kind, three around the layers, and two for the delta layer's replay.
    assert_eq!(after.launches - before.launches, 2 * 7 + 3 + 2);
}

#[test]
#[should_panic = "the bytes are outside the state"]
fn an_export_cannot_run_into_the_next_slot() {
    let mut backend = fixture(HOPPER, &small()).backend;
    backend.export_state(0, backend.state_bytes() - 1, &mut [0; 2]).unwrap();
}
