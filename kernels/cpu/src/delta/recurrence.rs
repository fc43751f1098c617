//! The delta rule, token by token, on one strip of a head's state.
//!
//! A lane is one value channel, and adds its terms in the order of the key channels. Value channels do not depend on
//! each other, so a strip of 32 of them (16 kB) stays in the L1 cache while many tokens pass through it.

use bytemuck::{Pod, Zeroable};
use skipfill_backend::Shape;

use crate::{
    rowwise::Lanes,
    simd::{LANES, Simd, prefetch},
};

pub const MOST_HEAD_VECTORS: usize = Shape::MAX_DELTA_HEAD_WIDTH / LANES;

/// What a strip holds for one key channel. A strip is one of these for each.
pub type StripRow = [Lanes; 2];

/// What one value head needs of a token, and its result.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HeadToken {
    pub query: [Lanes; MOST_HEAD_VECTORS],
    pub key: [Lanes; MOST_HEAD_VECTORS],
    /// The value, which the recurrence replaces with the output.
    pub value: [Lanes; MOST_HEAD_VECTORS],
    pub decay: f32,
    pub strength: f32,
    padding: [f32; LANES - 2],
}

/// Where a strip's state is before some tokens, between them, and after them. The three may be the same memory.
///
/// The last token writes straight to `after`, so a state that is wanted there costs no pass of its own.
#[derive(Clone, Copy)]
pub struct StripPath {
    pub before: *const StripRow,
    pub between: *mut StripRow,
    pub after: *mut StripRow,
}

/// Takes strip number `strip` of a head of `width` channels through `tokens`.
///
/// # Safety
/// Each part of `path` must be `width` rows that no other task writes, and no other task may read the last two.
pub unsafe fn advance<S: Simd>(tokens: &mut [HeadToken], width: usize, strip: usize, path: StripPath) {
    assert!(width <= Shape::MAX_DELTA_HEAD_WIDTH && 2 * strip < width / LANES);
    S::compile(
        #[inline(always)]
        move || {
            // Sets with few registers take the strip's two vectors one after the other.
            for first in (0..2).step_by(S::MATMUL_VECTORS) {
                let mut from = path.before;
                // What the state holds for the next token's key.
                let mut recalled = [S::splat(0.0); 2];
                for (channel, &key) in tokens[0].key.as_flattened()[..width].iter().enumerate() {
                    for (vector, sum) in recalled[..S::MATMUL_VECTORS].iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        let stored = unsafe { S::load(&(*from.add(channel))[first + vector]) };
                        *sum = S::mul_add(stored, S::splat(key), *sum);
                        prefetch(path.after.wrapping_add(channel).cast::<Lanes>().wrapping_add(first + vector).cast());
                    }
                }
                for index in 0..tokens.len() {
                    let is_last = index + 1 == tokens.len();
                    let to = if is_last { path.after } else { path.between };
                    // After the last token, any key will do: what is recalled for it is dropped.
                    let (token, next) = (&tokens[index], &tokens[index + usize::from(!is_last)]);
                    // SAFETY: the caller's promise.
                    let outputs =
                        unsafe { update::<S>(token, next, width, [2 * strip, first], (from, to), &mut recalled) };
                    for (vector, &output) in outputs[..S::MATMUL_VECTORS].iter().enumerate() {
                        tokens[index].value[2 * strip + first + vector] = S::lanes(output);
                    }
                    from = to;
                }
            }
        },
    );
}

/// Adds one token to the state and returns its output. The same pass replaces what is `recalled` for the token's key
/// with what is recalled for the `next` one's, by the very sum that a new run would start with.
#[inline(always)]
unsafe fn update<S: Simd>(
    token: &HeadToken,
    next: &HeadToken,
    width: usize,
    [strip_start, first]: [usize; 2],
    (from, to): (*const StripRow, *mut StripRow),
    recalled: &mut [S::Floats; 2],
) -> [S::Floats; 2] {
    let (decay, zeros) = (S::splat(token.decay), [S::splat(0.0); 2]);
    let (mut changes, mut outputs) = (zeros, zeros);
    for vector in 0..S::MATMUL_VECTORS {
        let error = S::sub(S::load(&token.value[strip_start + first + vector]), S::mul(recalled[vector], decay));
        changes[vector] = S::mul(error, S::splat(token.strength));
    }
    *recalled = zeros;
    let (queries, keys, next_keys) = (token.query.as_flattened(), token.key.as_flattened(), next.key.as_flattened());
    for channel in 0..width {
        let (query, key, next_key) =
            (S::splat(queries[channel]), S::splat(keys[channel]), S::splat(next_keys[channel]));
        for vector in 0..S::MATMUL_VECTORS {
            // SAFETY: the promise of `advance`'s caller.
            let old = unsafe { S::load(&(*from.add(channel))[first + vector]) };
            let new = S::mul_add(key, changes[vector], S::mul(old, decay));
            // SAFETY: as above.
            unsafe { (*to.add(channel))[first + vector] = S::lanes(new) };
            outputs[vector] = S::mul_add(new, query, outputs[vector]);
            recalled[vector] = S::mul_add(new, next_key, recalled[vector]);
        }
    }
    outputs
}
