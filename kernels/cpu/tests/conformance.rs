//! Every kernel set that this machine runs, against the checks that all backends share.

use std::num::NonZeroUsize;

use skipfill_backend::{
    Backend, Capacity, Device, Reference, Result, Shape, Step, WeightFormat,
    conformance::{self, Case, Fixture},
};
use skipfill_cpu::{Cpu, CpuOptions, KernelSet};

fn cpu(kernels: KernelSet, threads: usize) -> impl Fn(Shape) -> Result<Cpu> {
    move |shape| CpuOptions { threads: NonZeroUsize::new(threads), kernels: Some(kernels) }.build(shape)
}

fn for_each_set(check: impl Fn(KernelSet) -> Result<()>) {
    for set in KernelSet::available() {
        check(set).unwrap_or_else(|error| panic!("{set}: {error}"));
    }
}

#[test]
fn matches_the_reference() {
    for_each_set(|set| conformance::matches_the_reference(cpu(set, 2)));
}

#[test]
fn is_exact() {
    for_each_set(|set| conformance::is_exact(cpu(set, 2)));
}

#[test]
fn moves_blocks() {
    for_each_set(|set| conformance::moves_blocks(cpu(set, 2)));
}

#[test]
fn reports_results() {
    for_each_set(|set| conformance::reports_results(cpu(set, 2)));
}

/// If this fails after a change to the arithmetic or the block layout, change the id together with the digest.
#[test]
fn every_set_and_thread_count_gives_the_output_pinned_to_the_numerics_id() {
    let shape = Case::new(&[WeightFormat::F32], 1, 1, 32, true).shape;
    for (set, threads) in KernelSet::available().into_iter().flat_map(|set| [(set, 1), (set, 3)]) {
        let digest = blake3::hash(&conformance::output_sample(cpu(set, threads)).unwrap()).to_hex();
        let id = cpu(set, threads)(shape.clone()).unwrap().numerics_id();
        assert_eq!((id.as_str(), &digest[..16]), ("cpu-3", "31e9d3e83182faa5"), "{set}, {threads} threads");
    }
}

/// The logits after each token, from steps of `rows`.
fn logits<B: Backend>(make: impl Fn(Shape) -> Result<B>, case: &Case, tokens: &[u32], rows: usize) -> Vec<Vec<f32>> {
    let capacity =
        Capacity { blocks: 1, block_size: tokens.len().next_multiple_of(16), states: 0, rows, wanted_rows: rows };
    let mut fixture = Fixture::new(make(case.shape.clone()).unwrap(), case, capacity).unwrap();
    let steps = tokens.chunks(rows).enumerate().flat_map(|(index, tokens)| {
        let mut step = Step::default();
        step.push(tokens, index * rows, &[0], tokens.len());
        fixture.forward(&step).unwrap()
    });
    steps.collect()
}

/// Many rows take other ways than few do: paired products, several blocks of rows, and long rows in slices.
#[test]
fn a_long_step_of_a_wide_model_gives_the_bits_of_short_ones() {
    use WeightFormat::{F16, IQ4_XS, Q4_0, Q4_K, Q5_0, Q6_K, Q8_0};
    let tokens: Vec<u32> = (0..275).map(|position| position * 7 % 77).collect();
    for (formats, hidden) in [(&[Q8_0][..], 1888), (&[Q4_0, Q5_0, F16], 1120), (&[Q4_K, Q6_K], 1280), (&[IQ4_XS], 1280)]
    {
        let mut case = Case::new(formats, 4, 2, 64, true);
        case.set_feed_forward_width(hidden);
        let short = logits(cpu(KernelSet::available()[0], 2), &case, &tokens, 11);
        let plain = logits(Reference::new, &case, &tokens[..8], 8);
        assert!(plain.iter().zip(&short).all(|(plain, short)| conformance::relative_error(plain, short) < 0.05));
        for set in KernelSet::available() {
            assert!(
                conformance::bits(&logits(cpu(set, 2), &case, &tokens, tokens.len())) == conformance::bits(&short),
                "{set}, {formats:?}"
            );
        }
    }
}

/// Long rows also go into the products that start from a bias or from zero, where only their first part may.
#[test]
fn a_wide_residual_gives_the_bits_of_short_steps() {
    let tokens: Vec<u32> = (0..264).map(|position| position * 7 % 77).collect();
    for (format, width) in [(WeightFormat::Q4_0, 1120), (WeightFormat::Q8_0, 1888)] {
        let mut case = Case::new(&[format], 1, 1, 32, true);
        case.shape.layers.truncate(1);
        case.shape.width = width;
        case.set_feed_forward_width(32);
        let short = conformance::bits(&logits(cpu(KernelSet::available()[0], 1), &case, &tokens, 11));
        for set in KernelSet::available() {
            assert!(conformance::bits(&logits(cpu(set, 2), &case, &tokens, tokens.len())) == short, "{set}, {format}");
        }
    }
}

/// Many queries that see a whole span take paired products, and one at a time does not.
#[test]
fn attention_over_whole_spans_gives_the_bits_of_single_rows() {
    let tokens: Vec<u32> = (0..560).map(|position| position * 7 % 77).collect();
    for head_width in [64, 96, 128, 256] {
        let case = Case::new(&[WeightFormat::Q8_0], 3, 1, head_width, true);
        let single = conformance::bits(&logits(cpu(KernelSet::available()[0], 1), &case, &tokens, 1));
        for set in KernelSet::available() {
            // The second step has so few queries that threads share out its spans.
            assert!(conformance::bits(&logits(cpu(set, 2), &case, &tokens, 540)) == single, "{set}, {head_width}");
        }
    }
}

#[test]
fn the_reference_keeps_the_promise_too() {
    conformance::is_exact(Reference::new).unwrap();
    conformance::moves_blocks(Reference::new).unwrap();
    conformance::reports_results(Reference::new).unwrap();
}
