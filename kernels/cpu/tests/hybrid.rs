//! Every kernel set that this machine runs, on models with delta layers and gated attention.

use std::num::NonZeroUsize;

use skipfill_backend::{
    Capacity, DeltaSpec, Device, HeadOrder, Reference, Result, Shape, StateWrite, Step, WeightFormat,
    conformance::{self, Case, Fixture, bits, hybrid},
};
use skipfill_cpu::{Cpu, CpuOptions, KernelSet};

fn cpu(kernels: KernelSet, threads: usize) -> impl Fn(Shape) -> Result<Cpu> {
    move |shape| CpuOptions { threads: NonZeroUsize::new(threads), kernels: Some(kernels) }.build(shape)
}

fn small(format: WeightFormat) -> Case {
    Case::hybrid(&[format], DeltaSpec { key_heads: 1, value_heads: 2, head_width: 32, value_order: HeadOrder::Tiled })
}

/// The pinned digest shows that the other sets give the same bits.
#[test]
fn matches_the_reference() {
    hybrid::matches_the_reference(cpu(KernelSet::available()[0], 2)).unwrap();
}

#[test]
fn is_exact() {
    for set in KernelSet::available() {
        hybrid::is_exact(cpu(set, 2)).unwrap_or_else(|error| panic!("{set}: {error}"));
    }
}

#[test]
fn moves_replays_and_reports_states() {
    for set in KernelSet::available() {
        let checks = [hybrid::moves_states, hybrid::replays_states, hybrid::reports_results];
        checks.into_iter().try_for_each(|check| check(cpu(set, 3))).unwrap_or_else(|error| panic!("{set}: {error}"));
    }
}

/// The kernels take a run in chunks of 64 tokens, which start afresh after each state that is written.
#[test]
fn states_inside_a_long_run_have_the_bytes_of_runs_that_end_there() {
    let (case, tokens) = (small(WeightFormat::Q8_0), Vec::from_iter((0..330).map(|position| position * 7 % 77)));
    let capacity = Capacity { blocks: 1, block_size: 336, states: 7, rows: 330, wanted_rows: 1 };
    let backend = cpu(KernelSet::available()[0], 2)(case.shape.clone()).unwrap();
    let mut fixture = Fixture::new(backend, &case, capacity).unwrap();
    let writes = Vec::from_iter(
        [64, 65, 128, 193, 321, 322].into_iter().zip(1..).map(|(tokens, slot)| StateWrite { tokens, slot }),
    );
    let run = |count: usize, writes: &[StateWrite]| {
        let mut step = Step::default();
        step.push(&tokens[..count], 0, &[0], 1);
        step.set_states(None, writes);
        step
    };
    let plain = fixture.forward(&run(330, &[])).unwrap();
    assert!(bits(&fixture.forward(&run(330, &writes)).unwrap()) == bits(&plain));
    for StateWrite { tokens, slot } in writes {
        fixture.forward(&run(tokens, &[StateWrite { tokens, slot: 0 }])).unwrap();
        assert!(fixture.state(0).unwrap() == fixture.state(slot).unwrap(), "after {tokens} tokens");
    }
}

/// If this fails after a change to the arithmetic or a state's layout, change the id together with the digest.
#[test]
fn every_set_and_thread_count_gives_the_output_pinned_to_the_numerics_id() {
    for (set, threads) in KernelSet::available().into_iter().flat_map(|set| [(set, 1), (set, 3)]) {
        let digest = blake3::hash(&hybrid::output_sample(cpu(set, threads)).unwrap()).to_hex();
        let id = cpu(set, threads)(small(WeightFormat::F32).shape).unwrap().numerics_id();
        assert_eq!((id.as_str(), &digest[..16]), ("cpu-3", "3ddaf5054f885fcf"), "{set}, {threads} threads");
    }
}

#[test]
fn a_value_that_is_not_finite_in_any_tensor_reaches_the_logits() {
    for (set, format) in KernelSet::available().into_iter().zip([WeightFormat::Q8_0, WeightFormat::F16].repeat(3)) {
        let outcome = conformance::keeps_values_that_are_not_finite(cpu(set, 1), &small(format), 2);
        outcome.unwrap_or_else(|error| panic!("{set}: {error}"));
    }
}

#[test]
fn the_reference_keeps_the_promise_too() {
    hybrid::is_exact(Reference::new).unwrap();
    hybrid::moves_states(Reference::new).unwrap();
    hybrid::replays_states(Reference::new).unwrap();
    hybrid::reports_results(Reference::new).unwrap();
}
