//! Every kernel set passes on a value that is not finite, to the same logits.

use std::num::NonZeroUsize;

use skipfill_backend::{
    Capacity, Device, Result, Shape, Step, WeightFormat,
    conformance::{self, Case, Fixture, bits},
};
use skipfill_cpu::{Cpu, CpuOptions, KernelSet};

fn cpu(kernels: KernelSet, threads: usize) -> impl Fn(Shape) -> Result<Cpu> {
    move |shape| CpuOptions { threads: NonZeroUsize::new(threads), kernels: Some(kernels) }.build(shape)
}

fn one_layer(format: WeightFormat, biases: bool) -> Case {
    let mut case = Case::new(&[format], 4, 1, 64, biases);
    case.shape.layers.truncate(1);
    case
}

#[test]
fn one_in_any_tensor_spoils_the_same_logits_in_every_set() {
    for (index, format) in WeightFormat::ALL.into_iter().enumerate() {
        // 24 rows take paired products.
        let (case, rows) = (one_layer(format, index % 2 == 0), if format == WeightFormat::Q4_0 { 24 } else { 2 });
        let finite_logits = |set| {
            let logits = conformance::keeps_values_that_are_not_finite(cpu(set, 1), &case, rows);
            let logits = logits.unwrap_or_else(|error| panic!("{set}: {error}")).concat();
            logits.into_iter().map(|logit| logit.is_finite().then(|| logit.to_bits())).collect::<Vec<_>>()
        };
        let found: Vec<_> = KernelSet::available().into_iter().map(finite_logits).collect();
        assert!(found.iter().all(|logits| *logits == found[0]), "{format}");
    }
}

/// A scale of K or V is NaN in one slot of the cache, in the first span of attention or in the second.
#[test]
fn one_in_the_kv_cache_spoils_exactly_the_rows_that_see_it() {
    let case = one_layer(WeightFormat::F32, true);
    let tokens: Vec<u32> = (0..300).map(|position| position * 7 % 77).collect();
    let step = |start: usize, end: usize| {
        let mut step = Step::default();
        step.push(&tokens[start..end], start, &[0], end - start);
        step
    };
    for (set, threads) in KernelSet::available().into_iter().flat_map(|set| [(set, 1), (set, 2)]) {
        let capacity = Capacity { blocks: 1, block_size: 304, states: 0, rows: 300, wanted_rows: 300 };
        let mut fixture = Fixture::new(cpu(set, threads)(case.shape.clone()).unwrap(), &case, capacity).unwrap();
        let expected = fixture.forward(&step(0, 300)).unwrap();
        let mut sound = vec![0; fixture.backend.block_bytes(304)];
        fixture.backend.export_block(0, 300, &mut sound).unwrap();
        // A page is 66 lines of 16 values, and its last two lines are the scales.
        for (slot, line) in [0, 15, 100, 255, 256, 279].into_iter().flat_map(|slot| [(slot, 64), (slot, 65)]) {
            for (value, rows) in [(f32::NAN, 1), (f32::from_bits(u32::MAX), 20)] {
                let mut block = sound.clone();
                block.as_chunks_mut().0[(slot / 16 * 66 + line) * 16 + slot % 16] = value.to_le_bytes();
                fixture.backend.import_block(0, &block).unwrap();
                let name = format!("{set}, slot {slot}, line {line}, {rows} rows");
                let after = fixture.forward(&step(280, 280 + rows)).unwrap();
                assert!(after.iter().flatten().all(|logit| logit.is_nan()), "{name}");
                if let Some(start) = slot.checked_sub(rows) {
                    let before = fixture.forward(&step(start, slot)).unwrap();
                    assert!(bits(&before) == bits(&expected[start..slot]), "{name}");
                }
            }
        }
    }
}
