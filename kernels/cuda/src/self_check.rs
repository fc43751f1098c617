//! What a GPU must get right before it is used: every kernel and every layout of weights, on small models.

use skipfill_backend::{
    Backend, Capacity, Device, Reference, Result, Step, WeightFormat,
    conformance::{Case, Fixture, Noise, bits, relative_error, require},
};

use crate::{Gpu, ranking::KEPT};

/// Enough rows for the kernel that takes many, and for a second span of attention.
const TOKENS: usize = 70;
/// The same tokens again, with the logits wanted of each step: a dropped row, a batch, a few rows, then single ones.
/// The last two replay a graph.
const STEPS: [(usize, usize); 7] = [(33, 1), (26, 26), (3, 3), (5, 5), (1, 1), (1, 1), (1, 1)];
const CAPACITY: Capacity = Capacity { blocks: 10, block_size: 16, states: 0, rows: TOKENS, wanted_rows: TOKENS };
/// Rounding to 16 bits stays well under this, and a wrong lane or scale is far over it.
const BOUND: f32 = 0.02;

/// One case for each attention kernel. The first has every layout, and the second has slices of three chunks.
fn cases() -> [Case; 3] {
    use WeightFormat::{F16, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};
    let mut wide = Case::new(&[Q8_0], 7, 1, 64, true);
    wide.set_feed_forward_width(1120);
    [Case::new(&[Q6_K, Q4_K, F16, Q5_0, Q8_0, Q5_K, Q4_0], 2, 1, 128, false), wide, Case::new(&[F16], 1, 1, 256, true)]
}

pub fn run(gpu: &Gpu) -> Result<()> {
    cases().iter().try_for_each(|case| check(gpu, case))
}

fn check(gpu: &Gpu, case: &Case) -> Result<()> {
    let mut noise = Noise(1);
    let tokens: Vec<_> = (0..TOKENS).map(|_| noise.below(case.shape.vocabulary) as u32).collect();
    let mut reference = Fixture::new(Reference::new(case.shape.clone())?, case, CAPACITY)?;
    let mut fixture = Fixture::new(gpu.backend(case.shape.clone())?, case, CAPACITY)?;
    let expected = forward(&mut reference, &tokens, 0, &[0, 1, 2, 3, 4], TOKENS)?;
    let at_once = forward(&mut fixture, &tokens, 0, &[0, 1, 2, 3, 4], TOKENS)?;
    let close = |(expected, found): (&Vec<f32>, &Vec<f32>)| relative_error(expected, found) <= BOUND;
    require(expected.iter().zip(&at_once).all(close), || "its logits are not the reference's".into())?;

    let mut done = 0;
    for (rows, wanted) in STEPS {
        let found = forward(&mut fixture, &tokens[done..done + rows], done, &[9, 7, 5, 8, 6], wanted)?;
        done += rows;
        require(bits(&found) == bits(&at_once[done - wanted..done]), || {
            "few rows and many rows give different bits".into()
        })?;
    }

    let (logits, device) = (&at_once[TOKENS - 1], &mut fixture.backend);
    let mut ids: Vec<u32> = (0..logits.len() as u32).collect();
    ids.sort_by(|&left, &right| logits[right as usize].total_cmp(&logits[left as usize]));
    let candidates = device.best_candidates(0, KEPT)?.unwrap_or_default();
    let ranked = candidates.iter().map(|candidate| &candidate.id).eq(&ids[..KEPT]);
    require(ranked && device.best_token(0)? == Some(ids[0]), || "it picks the wrong best tokens".into())
}

fn forward<B: Backend>(
    fixture: &mut Fixture<B>,
    tokens: &[u32],
    position: usize,
    blocks: &[u32],
    wanted: usize,
) -> Result<Vec<Vec<f32>>> {
    let mut step = Step::default();
    step.push(tokens, position, blocks, wanted);
    fixture.forward(&step)
}
