//! The checks for models with recurrent layers, gated attention and partial rope.

use super::{Case, Fixture, bits, capacity, require, step, tokens};
use crate::{Backend, Capacity, DeltaSpec, HeadOrder, Result, Shape, StateWrite, Step, WeightFormat};

fn case(formats: &[WeightFormat], [key_heads, value_heads, head_width]: [usize; 3], value_order: HeadOrder) -> Case {
    Case::hybrid(formats, DeltaSpec { key_heads, value_heads, head_width, value_order })
}

fn small() -> Case {
    case(&[WeightFormat::Q8_0], [2, 6, 32], HeadOrder::Grouped)
}

/// Both orders of heads, heads of each width, mixed formats, and more value heads than a band has rows.
fn cases() -> Vec<(Case, usize)> {
    use WeightFormat::{F16, F32, Q4_K, Q5_0, Q6_K, Q8_0};
    vec![
        (case(&[F32], [2, 6, 32], HeadOrder::Grouped), 150),
        (case(&[F16], [2, 4, 128], HeadOrder::Tiled), 40),
        (case(&[Q6_K, Q4_K, F16, Q5_0, Q8_0], [4, 8, 64], HeadOrder::Tiled), 15),
        (case(&[F16], [3, 3, 96], HeadOrder::Grouped), 15),
        (case(&[F32], [3, 33, 32], HeadOrder::Tiled), 9),
    ]
}

/// Logits are close to the [`Reference`](crate::Reference)'s, at every position.
pub fn matches_the_reference<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    super::compare_with_the_reference(make, cases())
}

/// Logits keep their bits in any chunking, down to single rows, and in company.
pub fn is_exact<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    super::compare_chunkings(make, cases())
}

/// Logits, blocks and states of every case, as bytes. Pin their digest to the numerics id.
pub fn output_sample<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<Vec<u8>> {
    super::sample_output(make, cases())
}

fn write(tokens: usize, slot: u32) -> StateWrite {
    StateWrite { tokens, slot }
}

/// A run over `tokens[position..]` in block 0, all of whose rows are wanted.
fn run(tokens: &[u32], position: usize, read: Option<u32>, writes: &[StateWrite]) -> Step {
    let mut step = step(&tokens[position..], position, &[0], tokens.len() - position);
    step.set_states(read, writes);
    step
}

fn fixture<B: Backend>(make: impl Fn(Shape) -> Result<B>, case: &Case) -> Result<Fixture<B>> {
    Fixture::new(make(case.shape.clone())?, case, Capacity { states: 12, ..capacity(32) })
}

/// A state has the same bytes wherever in a run it was taken. Once exported in pieces and imported, it continues with
/// the same bits, for several runs at once, and is not changed by being read.
pub fn moves_states<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    let case = small();
    let (mut fixture, tokens) = (fixture(make, &case)?, tokens(&case, 32, 1));
    // The first two are shorter than the convolution's window, and one state goes to two slots.
    let writes = [write(1, 0), write(2, 1), write(3, 2), write(17, 3), write(17, 4), write(31, 5), write(32, 6)];
    let expected = fixture.forward(&run(&tokens, 0, None, &writes))?;
    let last = fixture.state(6)?;
    for &StateWrite { tokens: kept, slot } in &writes[..6] {
        fixture.forward(&run(&tokens[..kept], 0, None, &[write(kept, 7)]))?;
        let state = fixture.state(7)?;
        require(state == fixture.state(slot)?, || format!("the state after {kept} tokens depends on the run"))?;

        let mut pieces = vec![1; state.len()];
        for (index, piece) in pieces.chunks_mut(10_001).enumerate() {
            fixture.backend.export_state(slot, index * 10_001, piece)?;
        }
        for (index, piece) in pieces.chunks(7_001).enumerate().rev() {
            fixture.backend.import_state(8, index * 7_001, piece)?;
        }
        fixture.backend.copy_block(0, 1)?;
        let mut both = run(&tokens, kept, Some(8), &[write(32 - kept, 9)]);
        both.push(&tokens[kept..], kept, &[1], 32 - kept);
        both.set_states(Some(8), &[]);
        let same = bits(&fixture.forward(&both)?) == bits(&expected[kept..]).repeat(2);
        require(same && fixture.state(9)? == last, || format!("a moved state of {kept} tokens continues otherwise"))?;
        require(fixture.state(8)? == state, || "a run changed the state that it read".to_owned())?;
    }
    let stale = fixture.forward(&run(&tokens, 3, Some(1), &[]))?;
    require(bits(&stale) != bits(&expected[3..]), || "a state that is a token short went unnoticed".to_owned())
}

/// A replayed state has the bytes of a written one, and replaying leaves the logits alone.
pub fn replays_states<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    let case = small();
    let (mut fixture, tokens) = (fixture(make, &case)?, tokens(&case, 12, 1));
    let writes: Vec<_> = (1..=9).map(|tokens| write(tokens, tokens as u32)).collect();
    fixture.forward(&run(&tokens[..9], 0, None, &writes))?;

    // The first run makes rows and wanted rows differ.
    let mut step = step(&tokens, 0, &[1], 2);
    step.push(&tokens[4..9], 4, &[0], 5);
    step.set_states(Some(4), &[]);
    step.push(&tokens[..4], 0, &[2], 4);
    let expected = fixture.forward(&step)?;
    for (run, position, count) in [(1, 4, 5), (2, 0, 4)] {
        for kept in 1..=count {
            fixture.backend.replay_state(run, kept, 10)?;
            let same = fixture.state(10)? == fixture.state((position + kept) as u32)?;
            require(same, || format!("a replay of {kept} tokens from {position} gives another state"))?;
        }
    }
    require(bits(&fixture.logits(&step)?) == bits(&expected), || "a replay changed the logits".to_owned())
}

/// A state that is not finite is reported for the row that spoils it, and for the rows that read it.
pub fn reports_results<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    let case = small();
    let mut fixture = fixture(make, &case)?;
    for value in [f32::NAN, f32::INFINITY] {
        fixture.poison(&case.shape, 9, value)?;
        let mut both = run(&[4, 5, 9], 0, None, &[write(2, 0), write(3, 1)]);
        both.push(&[1, 2, 3], 0, &[1], 1);
        fixture.forward(&both)?;
        let spared = fixture.backend.stored_finite(0..2) && fixture.backend.stored_finite(3..6);
        require(spared, || format!("{value} spread to other rows"))?;
        require(!fixture.backend.stored_finite(2..3), || format!("{value} was stored unnoticed"))?;

        fixture.forward(&run(&[4, 5, 6], 2, Some(0), &[]))?;
        require(fixture.backend.stored_finite(0..1), || format!("{value} spread to an earlier state"))?;
        fixture.forward(&run(&[4, 5, 6, 7], 3, Some(1), &[]))?;
        let noticed = !fixture.backend.stored_finite(0..1) && fixture.backend.best_token(0)?.is_none();
        require(noticed, || format!("a state with {value} was read unnoticed"))?;
    }
    Ok(())
}
