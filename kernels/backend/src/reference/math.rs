//! Formulas over plain slices.

pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

pub fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

pub fn multiply(matrix: &[f32], input: &[f32]) -> Vec<f32> {
    matrix.chunks(input.len()).map(|weights| dot(weights, input)).collect()
}

pub fn sigmoid(value: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-value))
}

pub fn silu(value: f32) -> f32 {
    value / (1.0 + libm::expf(-value))
}

pub fn normalize(values: &[f32], weights: &[f32], epsilon: f32) -> Vec<f32> {
    let root_mean_square = (dot(values, values) / values.len() as f32 + epsilon).sqrt();
    values.iter().zip(weights).map(|(value, weight)| value / root_mean_square * weight).collect()
}

/// Rotates as many of the head's channels as `cos_sin` has values.
pub fn rotate(head: &mut [f32], cos_sin: &[f32]) {
    let half = cos_sin.len() / 2;
    for index in 0..half {
        let (first, second, cosine, sine) = (head[index], head[index + half], cos_sin[index], cos_sin[index + half]);
        (head[index], head[index + half]) = (first * cosine - second * sine, second * cosine + first * sine);
    }
}
