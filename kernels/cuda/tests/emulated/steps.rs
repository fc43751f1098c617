//! What the shared checks are too small to reach, and what is the GPU's own: graphs, candidates and failures.

use skipfill_backend::{
    Backend, Capacity, DeltaSpec, Device, Error, ExpertSpec, HeadOrder, Reference, Step,
    WeightFormat::{self, F16, F32, Q4_0, Q4_K, Q6_K, Q8_0},
    WeightsInMemory,
    conformance::{Case, Fixture, Routing, bits, relative_error},
};
use skipfill_cuda::{Cuda, Gpu, Matrix};
use skipfill_cuda_emulator::{FRAGILE, HOPPER, TURING, calls, set_failing};

use crate::{fixture, forward, gpu, tokens};

fn small() -> Case {
    Case::new(&[Q8_0], 2, 1, 32, true)
}

fn reference(case: &Case, tokens: &[u32], blocks: &[u32]) -> Vec<Vec<f32>> {
    let capacity =
        Capacity { blocks: blocks.len(), block_size: 32, states: 0, rows: tokens.len(), wanted_rows: tokens.len() };
    let mut step = Step::default();
    step.push(tokens, 0, blocks, tokens.len());
    Fixture::new(Reference::new(case.shape.clone()).unwrap(), case, capacity).unwrap().forward(&step).unwrap()
}

/// Slices of five chunks and a short last one: more than any kernel has in flight.
#[test]
fn long_sums_are_close_and_have_the_same_bits_in_every_kernel() {
    for (ordinal, formats) in [(HOPPER, &[Q8_0, Q4_0, F16]), (TURING, &[Q4_K, Q6_K, Q8_0])] {
        let mut case = Case::new(formats, 2, 1, 128, true);
        case.shape.layers.truncate(1);
        case.set_feed_forward_width(2304);
        let (tokens, mut fixture) = (tokens(&case, 66), fixture(&gpu(ordinal), &case, 3));
        let at_once = forward(&mut fixture, &tokens, 0, &[0, 1, 2], 66);
        for (expected, found) in reference(&case, &tokens, &[0, 1, 2]).iter().zip(&at_once) {
            assert!(relative_error(expected, found) < 0.005, "{formats:?}");
        }
        for rows in [1, 8, 9] {
            let found = forward(&mut fixture, &tokens[66 - rows..], 66 - rows, &[0, 1, 2], rows);
            assert_eq!(bits(&found), bits(&at_once[66 - rows..]), "{rows} rows of {formats:?}");
        }
    }
}

/// The norm holds 4,096 values in registers, and a projection has room for a single row of 20,480.
#[test]
fn wide_inputs_give_the_same_bits_for_one_row_and_for_two() {
    for (width, feed_forward_width) in [(20480, 32), (20512, 32), (32, 20480), (32, 20512)] {
        let mut case = small();
        case.shape.layers.truncate(1);
        case.shape.width = width;
        case.set_feed_forward_width(feed_forward_width);
        let mut fixture = fixture(&gpu(HOPPER), &case, 1);
        let both = forward(&mut fixture, &[3, 4], 0, &[0], 2);
        assert!(relative_error(&reference(&case, &[3, 4], &[0])[1], &both[1]) < 0.005);
        assert_eq!(bits(&forward(&mut fixture, &[4], 1, &[0], 1)), bits(&both[1..]));
    }
}

/// Past 1,024 tokens the fold loads its spans in more than one go. Sequences that share blocks have more spans than
/// there is room to split, so one step takes both ways.
#[test]
fn a_long_shared_prefix_gives_the_same_bits_split_or_not() {
    let case = small();
    let (tokens, mut fixture) = (tokens(&case, 1089), fixture(&gpu(HOPPER), &case, 80));
    let mut blocks: Vec<u32> = (0..35).collect();
    let mut expected = Vec::new();
    for (index, chunk) in tokens.chunks(130).enumerate() {
        expected = forward(&mut fixture, chunk, 130 * index, &blocks, if index == 8 { 49 } else { 0 });
    }
    let mut step = Step::default();
    for own in 35..80 {
        blocks[34] = own;
        step.push(&[tokens[1088]; 2], 1088, &blocks, 2);
    }
    let found = fixture.forward(&step).unwrap();
    assert_eq!(bits(&found[..1]), bits(&expected[48..]));
    assert!(found.chunks(2).all(|run| bits(run) == bits(&found[..2])));
}

#[test]
fn decoding_replays_one_graph_until_the_context_doubles() {
    let case = small();
    let (tokens, mut fixture) = (tokens(&case, 70), fixture(&gpu(HOPPER), &case, 3));
    forward(&mut fixture, &tokens[..60], 0, &[0, 1], 0);
    let before = calls();
    for position in 60..70 {
        forward(&mut fixture, &tokens[position..=position], position, &[0, 1, 2][..=position / 32], 1);
    }
    let after = calls();
    assert_eq!((after.graphs - before.graphs, after.replays - before.replays), (2, 10));
    // Seven for each layer, the embedding, the head and the best token.
    assert_eq!(after.launches - before.launches, 2 * (2 * 7 + 3));
}

#[test]
fn a_graph_is_not_replayed_for_other_weights() {
    let case = small();
    let mut fixture = fixture(&gpu(HOPPER), &case, 1);
    forward(&mut fixture, &[9], 0, &[0], 1);
    assert!(fixture.backend.stored_finite(0..1));
    fixture.poison(&case.shape, 9, f32::NAN).unwrap();
    forward(&mut fixture, &[9], 0, &[0], 1);
    assert!(!fixture.backend.stored_finite(0..1));
    assert_eq!(fixture.backend.best_candidates(0, 5).unwrap(), None);
}

/// Logits that are the first column of the head, whose other columns are zero, times one positive number for each row.
fn logits_of(gpu: &Gpu, column: &[f32], tokens: &[u32]) -> Cuda {
    let mut shape = small().shape;
    (shape.width, shape.vocabulary) = (32, column.len());
    let rows = column.iter().flat_map(|&value| [value].into_iter().chain([0.0; 31]));
    let weights = WeightsInMemory { format: F32, columns: 32, bytes: rows.flat_map(f32::to_le_bytes).collect() };
    let mut backend = gpu.backend(shape).unwrap();
    let (table, norm) = (backend.load_matrix(&weights).unwrap(), backend.load_vector(&[1.0; 32]).unwrap());
    backend.reserve(Capacity { blocks: 1, block_size: 16, states: 0, rows: 2, wanted_rows: 2 }).unwrap();
    let mut step = Step::default();
    step.push(tokens, 0, &[0], tokens.len());
    let operations = |backend: &mut Cuda| {
        backend.embed(&table);
        backend.head(&norm, &table);
    };
    backend.run(&step, operations).unwrap();
    backend
}

/// The largest takes three rounds of sorting, and the smallest has fewer tokens than are asked for.
#[test]
fn candidates_are_the_best_logits_with_the_lowest_id_first_on_a_tie() {
    let gpu = gpu(HOPPER);
    for vocabulary in [40, 1025, 16_500] {
        let column: Vec<f32> = (0..vocabulary).map(|id| (id * 7919 % 1009 / 3) as f32 - 150.0).collect();
        // The first token's row is negative and the second's positive, so their rankings are opposite.
        let mut backend = logits_of(&gpu, &column, &[0, 1]);
        for row in [1, 0] {
            let mut expected: Vec<(u32, f32)> = (0..).zip(backend.logits(row).unwrap().iter().copied()).collect();
            expected.sort_by(|left, right| right.1.partial_cmp(&left.1).unwrap());
            assert_eq!(backend.best_token(row).unwrap(), Some(expected[0].0));
            let found = backend.best_candidates(row, 64).unwrap().unwrap();
            let found: Vec<_> = found.iter().map(|candidate| (candidate.id, candidate.logit)).collect();
            assert_eq!(found, expected[..vocabulary.min(64)]);
        }
        assert_eq!(backend.best_candidates(0, 65).unwrap(), None);
    }
}

#[test]
fn a_weight_too_large_for_16_bits_is_refused() {
    let weights = WeightsInMemory { format: F32, columns: 32, bytes: 1e5f32.to_le_bytes().repeat(32) };
    let error = gpu(HOPPER).backend(small().shape).unwrap().load_matrix(&weights).unwrap_err();
    assert_eq!(error.to_string(), "a weight of 100000 is too large for CUDA's 16-bit floats");
}

#[test]
fn packed_weights_are_at_most_a_ninth_larger_than_the_file() {
    for format in WeightFormat::ALL {
        assert!(9 * Matrix::packed_bytes(format, 32, 512) <= 10 * 32 * format.row_bytes(512), "{format}");
    }
    assert_eq!(Matrix::packed_bytes(Q8_0, 32, 512), 32 * Q8_0.row_bytes(512));
}

/// One test, since it needs the GPU to itself.
#[test]
fn memory_is_accounted_for_and_a_failure_is_an_error_that_publishes_nothing() {
    let resources = calls().resources;
    let (gpu, case) = (gpu(FRAGILE), small());
    let free = gpu.free_memory().unwrap();
    let mut backend = gpu.backend(case.shape.clone()).unwrap();
    let capacity = Capacity { blocks: 1 << 20, block_size: 32, states: 0, rows: 9, wanted_rows: 3 };
    assert!(matches!(backend.reserve(capacity), Err(Error::OutOfMemory { purpose: "the cache on the GPU", .. })));
    let capacity = Capacity { blocks: 5, ..capacity };
    backend.reserve(capacity).unwrap();
    // The one byte stands in for the first step, whose size is not known yet.
    assert_eq!(free - gpu.free_memory().unwrap(), Cuda::reserved_bytes(&case.shape, &capacity) as u64 + 1);
    let problem = gpu.require_memory(free).unwrap_err();
    assert!(problem.reason.starts_with("the model needs 268.4 MB, and Emulated fragile has"), "{problem}");
    drop(backend);
    let delta = DeltaSpec { key_heads: 1, value_heads: 3, head_width: 32, value_order: HeadOrder::Tiled };
    let hybrid = Case::hybrid(&[F16], delta).shape;
    let mut backend = gpu.backend(hybrid.clone()).unwrap();
    let refusal = backend.reserve(Capacity { states: 1 << 20, ..capacity });
    assert!(matches!(refusal, Err(Error::OutOfMemory { purpose: "recurrent states on the GPU", .. })));
    let capacity = Capacity { states: 3, ..capacity };
    backend.reserve(capacity).unwrap();
    assert_eq!(free - gpu.free_memory().unwrap(), Cuda::reserved_bytes(&hybrid, &capacity) as u64 + 1);
    drop(backend);
    let spec = ExpertSpec { count: 8, used: 2, width: 32, shared_width: Some(64) };
    let experts = small().with_experts(spec, Routing::Noise).shape;
    let mut backend = gpu.backend(experts.clone()).unwrap();
    backend.reserve(capacity).unwrap();
    assert_eq!(free - gpu.free_memory().unwrap(), Cuda::reserved_bytes(&experts, &capacity) as u64 + 1);
    drop(backend);
    gpu.require_memory(free).unwrap();

    // Launched one by one, then as a graph.
    for wanted in [1, 2] {
        let (mut fixture, mut step) = (fixture(&gpu, &case, 1), Step::default());
        step.push(&[1, 2], 0, &[0], wanted);
        fixture.forward(&step).unwrap();
        set_failing(true);
        let outcome = fixture.forward(&step);
        set_failing(false);
        assert!(matches!(outcome, Err(Error::Device(message)) if message.contains("700")));
        assert!(!fixture.backend.stored_finite(0..2));
    }
    drop(gpu);
    assert_eq!(calls().resources, resources);
}
