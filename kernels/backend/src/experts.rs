//! A mixture of experts: its sizes, its weights, and how a token's experts are chosen.

use crate::Backend;

/// Many small SwiGLU networks, of which a router chooses a few for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertSpec {
    /// The experts that the router chooses among.
    pub count: usize,
    /// How many of them each token goes through.
    pub used: usize,
    /// Values between the two halves of each.
    pub width: usize,
    /// The same for the shared expert, which every token goes through, if there is one.
    pub shared_width: Option<usize>,
}

/// One of a token's experts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Route {
    /// Its index.
    pub expert: usize,
    /// What its output is multiplied by.
    pub weight: f32,
}

impl ExpertSpec {
    /// The most experts that backends handle.
    pub const MAX_COUNT: usize = 512;
    /// The most that a token may go through.
    pub const MAX_USED: usize = 16;

    /// Fills `routes` with the experts whose `scores` are highest, best first. The lower index wins a tie.
    ///
    /// The weights are the softmax of the chosen scores, or NaN if any score is not finite.
    pub fn route(scores: &[f32], routes: &mut [Route]) {
        let last = routes.len() - 1;
        routes.fill(Route { expert: 0, weight: f32::NEG_INFINITY });
        if !scores.iter().fold(true, |finite, score| finite & score.is_finite()) {
            return routes.iter_mut().zip(0..).for_each(|(route, expert)| *route = Route { expert, weight: f32::NAN });
        }
        for (expert, &score) in scores.iter().enumerate() {
            if score > routes[last].weight {
                let rank = routes.partition_point(|route| route.weight >= score);
                routes.copy_within(rank..last, rank + 1);
                routes[rank] = Route { expert, weight: score };
            }
        }
        let top = routes[0].weight;
        routes.iter_mut().for_each(|route| route.weight = libm::expf(route.weight - top));
        let total: f32 = routes.iter().map(|route| route.weight).sum();
        routes.iter_mut().for_each(|route| route.weight /= total);
    }

    /// The weight of the shared expert's output: the sigmoid of its `score`, or NaN if that is not finite.
    pub fn shared_weight(score: f32) -> f32 {
        if score.is_finite() { 1.0 / (1.0 + libm::expf(-score)) } else { f32::NAN }
    }

    /// Values between the two halves of all the networks that one token goes through.
    pub fn active_width(&self) -> usize {
        self.used * self.width + self.shared_width.unwrap_or(0)
    }
}

/// The weights of a [mixture of experts](ExpertSpec).
pub struct ExpertWeights<B: Backend> {
    /// Projects to a score for each expert.
    pub router: B::Matrix,
    /// The gate, up and down projections. Each has all of the first expert's rows, then all of the second's, and so on.
    pub routed: [B::Matrix; 3],
    /// If the model has one.
    pub shared: Option<SharedExpert<B>>,
}

/// The expert that every token goes through.
pub struct SharedExpert<B: Backend> {
    /// Its gate, up and down projections.
    pub network: [B::Matrix; 3],
    /// Its dot product with a token's input gives the [weight](ExpertSpec::shared_weight) of the expert's output.
    pub output_gate: B::Vector,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(scores: &[f32]) -> [Route; 3] {
        let mut routes = [Route::default(); 3];
        ExpertSpec::route(scores, &mut routes);
        routes
    }

    #[test]
    fn the_lowest_indexes_win_a_tie() {
        let experts = |scores: &[f32]| route(scores).map(|route| route.expert);
        assert_eq!(experts(&[1.0, 2.0, 1.0, 3.0, 1.0]), [3, 1, 0]);
        assert_eq!(experts(&[-0.0, 0.0, -0.0, 0.0]), [0, 1, 2]);
        assert_eq!(experts(&[f32::MIN; 5]), [0, 1, 2]);
    }

    #[test]
    fn weights_are_the_softmax_of_the_chosen_scores_alone() {
        let routes = route(&[1.0_f32, 2.0, 8.0, 6.0].map(|odds| 100.0 + odds.ln()));
        assert!(routes.iter().zip([0.5, 0.375, 0.125]).all(|(route, weight)| (route.weight - weight).abs() < 1e-4));
    }

    #[test]
    fn a_score_that_is_not_finite_spoils_the_weights_even_if_it_is_not_chosen() {
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(route(&[1.0, 2.0, 3.0, value]).iter().all(|route| route.weight.is_nan() && route.expert < 4));
            assert!(ExpertSpec::shared_weight(value).is_nan());
        }
    }
}
