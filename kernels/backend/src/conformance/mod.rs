//! The checks that every backend must pass. Each takes a function that makes the backend for a shape.

pub mod experts;
mod fixture;
pub mod hybrid;
mod loader;
mod not_finite;

pub use fixture::{Case, Fixture, Noise, Routing};
pub use not_finite::keeps_values_that_are_not_finite;

use crate::{Backend, Capacity, Error, Mixer, Reference, Result, Shape, StateWrite, Step, WeightFormat};

/// Long enough to cross a span of attention on any backend.
const LONG: usize = 300;

/// Every format, formats mixed within one operation, heads of each width and grouping, and a scaled rope.
fn cases() -> Vec<(Case, usize)> {
    use WeightFormat::{F16, F32, IQ4_NL, IQ4_XS, Q4_K, Q5_0, Q6_K, Q8_0};
    let mut cases: Vec<_> = WeightFormat::ALL.map(|format| (Case::new(&[format], 4, 2, 64, true), 15)).into();
    cases.push((Case::new(&[Q6_K, Q4_K, F16, Q5_0, Q8_0], 2, 1, 128, false), 15));
    cases.push((Case::new(&[F32], 7, 1, 32, true), LONG));
    cases.push((Case::new(&[Q8_0], 2, 2, 96, false), LONG));
    cases.push((Case::new(&[F32], 1, 1, Shape::MAX_HEAD_WIDTH, false), 40));
    cases.push((Case::new(&[IQ4_XS, Q4_K, IQ4_NL], 2, 1, 128, false), 15));
    let mut scaled = Case::new(&[F32], 2, 1, 32, false);
    for layer in &mut scaled.shape.layers {
        if let Mixer::Attention(attention) = &mut layer.mixer {
            attention.rope_scale = 1.4;
        }
    }
    cases.push((scaled, 15));
    cases
}

fn capacity(block_size: usize) -> Capacity {
    Capacity { blocks: 2 * LONG.div_ceil(block_size), block_size, states: 4, rows: 2 * LONG, wanted_rows: 2 * LONG }
}

fn tokens(case: &Case, count: usize, seed: u64) -> Vec<u32> {
    let mut noise = Noise(seed);
    (0..count).map(|_| noise.below(case.shape.vocabulary) as u32).collect()
}

fn step(tokens: &[u32], position: usize, blocks: &[u32], wanted: usize) -> Step {
    let mut step = Step::default();
    step.push(tokens, position, blocks, wanted);
    step
}

/// The logits after each token, from a single step.
fn logits_at_once<B: Backend>(backend: B, case: &Case, tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
    let blocks: Vec<u32> = (0..tokens.len().div_ceil(32) as u32).collect();
    Fixture::new(backend, case, capacity(32))?.forward(&step(tokens, 0, &blocks, tokens.len()))
}

/// Logits as bits, which unlike floats tell the two zeros apart.
pub fn bits(logits: &[Vec<f32>]) -> Vec<u32> {
    logits.iter().flatten().map(|logit| logit.to_bits()).collect()
}

/// How far a row of logits is from the expected one, in proportion to that one's size.
pub fn relative_error(expected: &[f32], found: &[f32]) -> f32 {
    let size: f32 = expected.iter().map(|logit| logit * logit).sum();
    let error: f32 = expected.iter().zip(found).map(|(left, right)| (left - right) * (left - right)).sum();
    (error / size).sqrt()
}

/// Fails a check unless `holds`.
pub fn require(holds: bool, failure: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Device(failure())) }
}

/// Logits are close to the [`Reference`]'s, at every position.
pub fn matches_the_reference<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    compare_with_the_reference(make, cases())
}

fn compare_with_the_reference<B: Backend>(make: impl Fn(Shape) -> Result<B>, cases: Vec<(Case, usize)>) -> Result<()> {
    for (case, count) in cases {
        let tokens = tokens(&case, count, 1);
        let expected = logits_at_once(Reference::new(case.shape.clone())?, &case, &tokens)?;
        let found = logits_at_once(make(case.shape.clone())?, &case, &tokens)?;
        // Quantized weights meet 8-bit activations in every layer. Otherwise only attention rounds, to 16 bits.
        let is_quantized = case.formats.iter().any(|format| format.is_quantized());
        let bound = if is_quantized { 0.025 * case.shape.layers.len() as f32 } else { 0.005 };
        for (position, (expected, found)) in expected.iter().zip(&found).enumerate() {
            let error = relative_error(expected, found);
            require(error <= bound, || format!("logits at {position} are off by {error} for {:?}", case.formats))?;
        }
    }
    Ok(())
}

/// Logits keep their bits in any chunking, down to single rows, in company, and in scattered blocks of any size.
pub fn is_exact<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    compare_chunkings(make, cases())
}

/// A sequence that alternates between two state slots.
struct SlotPair {
    slots: [u32; 2],
    read: Option<u32>,
}

impl SlotPair {
    /// Has the run that was just pushed, of this many `tokens`, continue the sequence.
    fn set_states(&mut self, step: &mut Step, tokens: usize) {
        self.slots.reverse();
        step.set_states(self.read.replace(self.slots[0]), &[StateWrite { tokens, slot: self.slots[0] }]);
    }
}

fn compare_chunkings<B: Backend>(make: impl Fn(Shape) -> Result<B>, cases: Vec<(Case, usize)>) -> Result<()> {
    let mut noise = Noise(4);
    for (case, count) in cases {
        let (own, other) = (tokens(&case, count, 1), tokens(&case, count, 2));
        let expected = logits_at_once(make(case.shape.clone())?, &case, &own)?;
        for (block_size, longest_chunk) in [(16, 1), (48, 9), (128, 100)] {
            let capacity = capacity(block_size);
            let mut fixture = Fixture::new(make(case.shape.clone())?, &case, capacity)?;
            let [own_blocks, other_blocks] =
                [0, 1].map(|skip| (0..capacity.blocks as u32).rev().skip(skip).step_by(2).collect::<Vec<_>>());
            let [mut own_states, mut other_states] = [[3, 1], [0, 2]].map(|slots| SlotPair { slots, read: None });
            let (mut done, mut other_done) = (0, 0);
            while done < count {
                let mut step = Step::default();
                let company = noise.below(longest_chunk).min(count - other_done);
                if company > 0 {
                    step.push(&other[other_done..][..company], other_done, &other_blocks, noise.below(2));
                    other_states.set_states(&mut step, company);
                }
                let chunk = (1 + noise.below(longest_chunk)).min(count - done);
                let wanted = step.push(&own[done..][..chunk], done, &own_blocks, noise.below(chunk + 1));
                own_states.set_states(&mut step, chunk);
                (done, other_done) = (done + chunk, other_done + company);
                let same = bits(&fixture.forward(&step)?[wanted.clone()]) == bits(&expected[done - wanted.len()..done]);
                require(same, || format!("logits before {done} depend on the step, for {:?}", case.formats))?;
            }
        }
    }
    Ok(())
}

/// A copied or exported block continues with the same bits, and an export holds nothing of later tokens.
pub fn moves_blocks<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    let case = Case::new(&[WeightFormat::Q8_0], 4, 2, 64, true);
    let mut fixture = Fixture::new(make(case.shape.clone())?, &case, capacity(32))?;
    let tokens = tokens(&case, 32, 1);
    let expected = fixture.forward(&step(&tokens, 0, &[0], 32))?;
    let [mut from_full, mut from_partial] = [1, 2].map(|fill| vec![fill; fixture.backend.block_bytes(32)]);
    for kept in [1, 16, 21, 31] {
        fixture.forward(&step(&tokens[..kept], 0, &[kept as u32 % 4 + 3], 0))?;
        fixture.backend.export_block(kept as u32 % 4 + 3, kept, &mut from_partial)?;
        fixture.backend.export_block(0, kept, &mut from_full)?;
        require(from_full == from_partial, || format!("an export of {kept} tokens holds more than those"))?;
        fixture.backend.import_block(1, &from_full)?;
        fixture.backend.copy_block(0, 2)?;
        for block in [1, 2] {
            let found = fixture.forward(&step(&tokens[kept..], kept, &[block], 32 - kept))?;
            require(bits(&found) == bits(&expected[kept..]), || format!("a moved block of {kept} tokens differs"))?;
        }
    }
    Ok(())
}

/// A value that is not finite is reported for its own row, and the best token is the first of the highest logits.
pub fn reports_results<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    let case = Case::new(&[WeightFormat::Q8_0], 4, 2, 64, true);
    let mut fixture = Fixture::new(make(case.shape.clone())?, &case, capacity(32))?;
    let logits = fixture.forward(&step(&tokens(&case, 32, 1), 0, &[0], 32))?;
    for (index, logits) in logits.iter().enumerate() {
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let expected = logits.iter().position(|&logit| logit == top).map(|id| id as u32);
        require(fixture.backend.best_token(index)? == expected, || format!("row {index} has the wrong best token"))?;
    }
    for value in [f32::NAN, f32::INFINITY] {
        fixture.poison(&case.shape, 9, value)?;
        let mut both = step(&[1, 2, 3], 0, &[0], 1);
        both.push(&[4, 9], 0, &[1], 1);
        fixture.forward(&both)?;
        let backend = &mut fixture.backend;
        require(backend.stored_finite(0..4), || format!("{value} spread to other rows"))?;
        require(!backend.stored_finite(4..5), || format!("{value} was stored unnoticed"))?;
        require(backend.best_token(0)?.is_none(), || format!("a logit of {value} went unnoticed"))?;
    }
    Ok(())
}

/// Logits and blocks of every case, as bytes. Pin their digest to the numerics id.
pub fn output_sample<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<Vec<u8>> {
    sample_output(make, cases())
}

fn sample_output<B: Backend>(make: impl Fn(Shape) -> Result<B>, cases: Vec<(Case, usize)>) -> Result<Vec<u8>> {
    let mut sample = Vec::new();
    for (case, count) in cases {
        let mut fixture = Fixture::new(make(case.shape.clone())?, &case, capacity(32))?;
        let blocks: Vec<u32> = (0..count.div_ceil(32) as u32).collect();
        let mut step = step(&tokens(&case, count, 1), 0, &blocks, count);
        step.set_states(None, &[StateWrite { tokens: count, slot: 0 }]);
        let logits = fixture.forward(&step)?;
        let mut block = vec![0; fixture.backend.block_bytes(32)];
        fixture.backend.export_block(0, count.min(32), &mut block)?;
        sample.extend(bits(&logits).into_iter().flat_map(u32::to_le_bytes).chain(block).chain(fixture.state(0)?));
    }
    Ok(sample)
}
