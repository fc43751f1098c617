//! The checks for mixtures of experts.

use super::{Case, Routing};
use crate::{Backend, ExpertSpec, Result, Shape, WeightFormat};

fn case(formats: &[WeightFormat], [count, used, width]: [usize; 3], shared: Option<usize>, routing: Routing) -> Case {
    Case::new(formats, 4, 2, 64, false).with_experts(ExpertSpec { count, used, width, shared_width: shared }, routing)
}

/// Rounding can change a close choice of experts, and the logits with it. So these cases either round next to nothing
/// before the router, or leave it no close choice.
fn steady_cases() -> Vec<(Case, usize)> {
    use WeightFormat::{BF16, F16, F32, Q4_0, Q4_K, Q5_0, Q6_K, Q8_0};
    let mut one_layer = case(&[F32, F32, F32, F32, F32, Q4_0, Q8_0, Q5_0], [6, 2, 96], None, Routing::Noise);
    one_layer.shape.layers.truncate(1);
    vec![
        // With few rows for each expert, some get none and some one.
        (case(&[F32], [40, 3, 64], Some(96), Routing::Noise), 15),
        (case(&[F32], [9, 3, 32], None, Routing::TiedPairs), 40),
        (one_layer, 40),
        // The first experts get every row, and the others none.
        (case(&[Q8_0], [5, 2, 288], Some(32), Routing::AllTied), 40),
        (case(&[Q6_K, Q4_K, BF16, Q8_0, F16], [3, 3, 256], Some(512), Routing::Noise), 15),
    ]
}

/// These add long steps, in which an expert has more rows than a backend takes at once.
fn cases() -> Vec<(Case, usize)> {
    use WeightFormat::{Q4_0, Q8_0};
    let mut cases = steady_cases();
    cases.push((case(&[Q4_0], [8, 3, 320], Some(64), Routing::Noise), super::LONG));
    cases.push((case(&[Q8_0, Q4_0], [70, ExpertSpec::MAX_USED, 32], None, Routing::TiedPairs), 60));
    cases
}

/// Logits are close to the [`Reference`](crate::Reference)'s, at every position.
pub fn matches_the_reference<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    super::compare_with_the_reference(make, steady_cases())
}

/// Logits keep their bits in any chunking, down to single rows, and in company.
pub fn is_exact<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    super::compare_chunkings(make, cases())
}

/// A value that is not finite reaches the logits from any tensor, the router and the shared expert's gate included.
pub fn keeps_values_that_are_not_finite<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<()> {
    // The value is put into the first expert, so every row has to choose that one.
    let mut case = case(&[WeightFormat::Q8_0], [3, 2, 32], Some(32), Routing::AllTied);
    case.shape.layers.truncate(1);
    super::keeps_values_that_are_not_finite(make, &case, 2).map(drop)
}

/// Logits and blocks of every case, as bytes. Pin their digest to the numerics id.
pub fn output_sample<B: Backend>(make: impl Fn(Shape) -> Result<B>) -> Result<Vec<u8>> {
    super::sample_output(make, cases())
}
