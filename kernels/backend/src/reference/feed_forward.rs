//! The feed-forward networks, for one token.

use super::{
    Reference,
    math::{dot, multiply, silu},
};
use crate::{ExpertSpec, ExpertWeights, Route};

pub fn swiglu([gate, up, down]: [&[f32]; 3], input: &[f32]) -> Vec<f32> {
    let pairs = multiply(gate, input).into_iter().zip(multiply(up, input));
    multiply(down, &Vec::from_iter(pairs.map(|(gate, up)| silu(gate) * up)))
}

pub fn mix_experts(spec: &ExpertSpec, weights: &ExpertWeights<Reference>, input: &[f32]) -> Vec<f32> {
    let (mut routes, mut sums) = (vec![Route::default(); spec.used], vec![0.0; input.len()]);
    ExpertSpec::route(&multiply(&weights.router, input), &mut routes);
    let mut add = |weight: f32, network: [&[f32]; 3]| {
        sums.iter_mut().zip(swiglu(network, input)).for_each(|(sum, value)| *sum += weight * value);
    };
    let size = spec.width * input.len();
    for Route { expert, weight } in routes {
        add(weight, weights.routed.each_ref().map(|matrix| &matrix[expert * size..][..size]));
    }
    if let Some(shared) = &weights.shared {
        add(ExpertSpec::shared_weight(dot(&shared.output_gate, input)), shared.network.each_ref().map(Vec::as_slice));
    }
    sums
}
