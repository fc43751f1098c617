//! What a GPU must get right before it is used: every kernel and every layout of weights, on small models.

use skipfill_backend::{
    AttentionSpec, Capacity, DeltaSpec, Device, ExpertSpec, HeadOrder, Mixer, Reference, Result, StateWrite, Step,
    WeightFormat,
    conformance::{Case, Fixture, Noise, Routing, bits, relative_error, require},
};

use crate::{Gpu, ranking::KEPT};

/// Enough rows for the kernel that takes many, and for a second span of attention.
const TOKENS: usize = 70;
/// The same tokens again, with the logits wanted of each step: a dropped row, a batch, a few rows, then single ones.
/// The last two replay a graph.
const STEPS: [(usize, usize); 7] = [(33, 1), (26, 26), (3, 3), (5, 5), (1, 1), (1, 1), (1, 1)];
const CAPACITY: Capacity = Capacity { blocks: 10, block_size: 16, states: 5, rows: TOKENS, wanted_rows: TOKENS };
/// The step of all tokens takes these states. Each is then replayed from the one of the [`STEPS`] that reaches it.
const SNAPSHOTS: [StateWrite; 2] = [StateWrite { tokens: 64, slot: 2 }, StateWrite { tokens: TOKENS, slot: 3 }];
const REPLAY_SLOT: u32 = 4;
/// Rounding to 16 bits stays well under this, and a wrong lane or scale is far over it.
const BOUND: f32 = 0.02;

/// One case for each attention kernel. The first has every layout, the second has slices of three chunks, and the third
/// is a hybrid. A fourth has experts.
fn cases() -> [Case; 4] {
    use WeightFormat::{F16, IQ4_XS, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};
    let mut wide = Case::new(&[Q8_0], 7, 1, 64, true);
    wide.set_feed_forward_width(1120);
    [Case::new(&[Q6_K, Q4_K, F16, Q5_0, Q8_0, Q5_K, Q4_0, IQ4_XS], 2, 1, 128, false), wide, hybrid(), experts()]
}

/// A delta layer and gated attention, with heads as wide as Qwen3.5's.
fn hybrid() -> Case {
    let delta = DeltaSpec { key_heads: 1, value_heads: 2, head_width: 128, value_order: HeadOrder::Tiled };
    let mut case = Case::hybrid(&[WeightFormat::F16], delta);
    case.shape.layers.truncate(2);
    let attention = AttentionSpec { heads: 1, head_width: 256, ..case.shape.attention().clone() };
    case.shape.layers[1].mixer = Mixer::Attention(attention);
    case
}

/// Every row uses all the experts, since a GPU's rounding could rightly change a close choice among them.
fn experts() -> Case {
    let spec = ExpertSpec { count: 2, used: 2, width: 32, shared_width: Some(32) };
    let mut case = Case::new(&[WeightFormat::Q8_0], 1, 1, 32, false).with_experts(spec, Routing::Noise);
    case.shape.layers.truncate(1);
    case
}

pub fn run(gpu: &Gpu) -> Result<()> {
    cases().iter().try_for_each(|case| check(gpu, case))
}

fn check(gpu: &Gpu, case: &Case) -> Result<()> {
    let mut noise = Noise(1);
    let tokens: Vec<_> = (0..TOKENS).map(|_| noise.below(case.shape.vocabulary) as u32).collect();
    let mut reference = Fixture::new(Reference::new(case.shape.clone())?, case, CAPACITY)?;
    let mut fixture = Fixture::new(gpu.backend(case.shape.clone())?, case, CAPACITY)?;
    let mut step = Step::default();
    step.push(&tokens, 0, &[0, 1, 2, 3, 4], TOKENS);
    step.set_states(None, &SNAPSHOTS);
    let (expected, at_once) = (reference.forward(&step)?, fixture.forward(&step)?);
    let close = |(expected, found): (&Vec<f32>, &Vec<f32>)| relative_error(expected, found) <= BOUND;
    require(expected.iter().zip(&at_once).all(close), || "its logits are not the reference's".into())?;

    let (mut done, mut read) = (0, None);
    for ((rows, wanted), slot) in STEPS.into_iter().zip([0, 1].into_iter().cycle()) {
        step.clear();
        step.push(&tokens[done..done + rows], done, &[9, 7, 5, 8, 6], wanted);
        step.set_states(read.replace(slot), &[StateWrite { tokens: rows, slot }]);
        let found = fixture.forward(&step)?;
        require(bits(&found) == bits(&at_once[done + rows - wanted..][..wanted]), || {
            "few rows and many rows give different bits".into()
        })?;
        for snapshot in SNAPSHOTS.iter().filter(|snapshot| (done + 1..=done + rows).contains(&snapshot.tokens)) {
            fixture.backend.replay_state(0, snapshot.tokens - done, REPLAY_SLOT)?;
            let same = fixture.state(REPLAY_SLOT)? == fixture.state(snapshot.slot)?;
            require(same, || "a replayed recurrent state has different bits".into())?;
        }
        done += rows;
    }

    let (logits, device) = (&at_once[TOKENS - 1], &mut fixture.backend);
    let mut ids: Vec<u32> = (0..logits.len() as u32).collect();
    ids.sort_by(|&left, &right| logits[right as usize].total_cmp(&logits[left as usize]));
    let candidates = device.best_candidates(0, KEPT)?.unwrap_or_default();
    let ranked = candidates.iter().map(|candidate| &candidate.id).eq(&ids[..KEPT]);
    require(ranked && device.best_token(0)? == Some(ids[0]), || "it picks the wrong best tokens".into())
}
