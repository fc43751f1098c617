//! A value that is not finite must reach the logits, where it fails its request. Maximums, masks and rounding to
//! integers can all lose one.

use super::{
    Case, Fixture,
    loader::{FaultInjector, TensorFault},
    require,
};
use crate::{Backend, Capacity, Device, Reference, Result, Shape, Step};

/// The last is a NaN with every bit set, as in a recycled block.
const VALUES: [f32; 4] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::from_bits(u32::MAX)];

/// Puts such a value into each tensor of `case` in turn, and runs `rows` tokens. No row may have a best token, and a
/// row that the reference does not store as finite must be reported. Returns all the logits.
pub fn keeps_values_that_are_not_finite<B: Backend>(
    make: impl Fn(Shape) -> Result<B>,
    case: &Case,
    rows: usize,
) -> Result<Vec<Vec<f32>>> {
    let capacity = Capacity { blocks: 1, block_size: rows.next_multiple_of(16), states: 0, rows, wanted_rows: rows };
    let mut step = Step::default();
    step.push(&(1..=rows as u32).collect::<Vec<_>>(), 0, &[0], rows);
    let reference =
        |fault| Fixture::load(FaultInjector::new(Reference::new(case.shape.clone())?, fault), case, capacity);
    let mut logits = Vec::new();
    for tensor in 0..reference(None)?.1 {
        // Whether a row is stored as finite does not depend on the value.
        let mut expected = reference(Some(TensorFault { tensor, value: f32::NAN }))?.0;
        expected.forward(&step)?;
        for fault in VALUES.map(|value| TensorFault { tensor, value }) {
            let mut found =
                Fixture::load(FaultInjector::new(make(case.shape.clone())?, Some(fault)), case, capacity)?.0;
            logits.extend(found.forward(&step)?);
            for row in 0..rows {
                let failure = |what| format!("{fault:?} {what} in row {row}, for {:?}", case.formats);
                require(found.backend.best_token(row)?.is_none(), || failure("gave finite logits"))?;
                let reported = !found.backend.stored_finite(row..row + 1);
                require(reported || expected.backend.stored_finite(row..row + 1), || failure("was stored unnoticed"))?;
            }
        }
    }
    Ok(logits)
}
