use std::sync::LazyLock;

use rand::{Rng, SeedableRng, rngs::StdRng};

use skipfill_models::synthetic::Spec;

use super::*;
use crate::tests::{Tiny, capacity};

const PLAIN: Sampling = Sampling { temperature: 1.0, seed: Some(7), ..Sampling::greedy() };

fn sampler(settings: Sampling) -> Sampler {
    static PROMPTS: LazyLock<Arc<Prompts>> =
        LazyLock::new(|| Arc::new(Tiny::new(&Spec::tiny()).prompts(capacity(1, 16))));
    Sampler::new(settings, 0, Vec::new(), None, PROMPTS.clone())
}

/// Coarse values, so that many tie.
fn random_logits(random: &mut StdRng, count: usize, spread: f32) -> Vec<f32> {
    (0..count).map(|_| (random.random_range(-1.0..1.0f32).powi(9) * spread * 4.0).round() / 4.0).collect()
}

fn ranked(logits: &[f32]) -> Vec<usize> {
    let mut ids: Vec<usize> = (0..logits.len()).collect();
    ids.sort_by(|&left, &right| logits[right].partial_cmp(&logits[left]).unwrap());
    ids
}

/// Each token's probability by the textbook: a full sort, in f64.
fn exact_probabilities(logits: &[f32], settings: &Sampling) -> Vec<f64> {
    let mut ids = ranked(logits);
    let top = logits[ids[0]];
    let weight = |id: usize, temperature: f32| (f64::from(logits[id] - top) / f64::from(temperature)).exp();
    if settings.top_k > 0 {
        ids.truncate(settings.top_k);
    }
    let total: f64 = ids.iter().map(|&id| weight(id, 1.0)).sum();
    let mut before = 0.0;
    ids.retain(|&id| {
        let in_nucleus = before == 0.0 || settings.top_p == 1.0 || before < total * f64::from(settings.top_p);
        before += weight(id, 1.0);
        in_nucleus && weight(id, 1.0) >= settings.min_p.into()
    });
    let total: f64 = ids.iter().map(|&id| weight(id, settings.temperature)).sum();
    let mut probabilities = vec![0.0; logits.len()];
    ids.iter().for_each(|&id| probabilities[id] = weight(id, settings.temperature) / total);
    probabilities
}

#[test]
fn draws_follow_the_exact_probabilities() {
    const DRAWS: usize = 4000;
    // The likely tokens lie in several of the segments that a draw walks.
    let mut logits = vec![-30.0; 530];
    for (id, logit) in [(3, 2.0), (40, 1.0), (41, 1.0), (300, -1.0), (511, 1.7), (512, 0.2), (529, 2.4)] {
        logits[id] = logit;
    }
    let all_settings = [
        PLAIN,
        Sampling { temperature: 0.4, ..PLAIN },
        Sampling { top_k: 4, temperature: 2.0, ..PLAIN },
        Sampling { top_p: 0.7, ..PLAIN },
        Sampling { min_p: 0.1, ..PLAIN },
        Sampling { seed: Some(7), ..Sampling::default() },
    ];
    let history = [0; DRAWS];
    for settings in all_settings {
        let sampler = sampler(settings);
        let mut counts = vec![0.0; logits.len()];
        (0..DRAWS).for_each(|position| counts[sampler.choose(&logits, &history[..position], None) as usize] += 1.0);
        for (id, probability) in exact_probabilities(&logits, &settings).into_iter().enumerate() {
            let expected = probability * DRAWS as f64;
            let deviation = (expected * (1.0 - probability)).sqrt();
            assert!((counts[id] - expected).abs() <= 4.0 * deviation, "{id} drawn {} times: {settings:?}", counts[id]);
        }
    }
}

#[test]
fn filters_keep_what_a_full_sort_keeps() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let (count, spread) = (random.random_range(1..1500), random.random_range(0.5..12.0));
        // Small scales crowd unequal scores into one of the nucleus's buckets.
        let scale = [1.0, 1.0, 0.01][random.random_range(0..3)];
        let logits: Vec<f32> = random_logits(&mut random, count, spread).iter().map(|logit| logit * scale).collect();
        let settings = Sampling {
            top_k: [0, 0, 1, 40, 700, usize::MAX][random.random_range(0..6)],
            top_p: [0.0, 0.3137, 0.9137, 1.0][random.random_range(0..4)],
            min_p: [0.0, 0.0, 0.05, 1.0][random.random_range(0..4)],
            ..PLAIN
        };
        let mut scores = logits.clone();
        if let Some(count) = sampler(settings).finalists(None, scores.len()) {
            ranking::drop_after(&mut scores, ranking::best(&logits, count)[count - 1]);
        }
        settings.filter(&mut scores, logits[ranked(&logits)[0]]);
        let kept: Vec<bool> = scores.iter().map(|score| score.is_finite()).collect();
        let expected: Vec<bool> = exact_probabilities(&logits, &settings).iter().map(|&share| share > 0.0).collect();
        assert!(kept == expected, "{settings:?}");
    }
}

#[test]
fn logprobs_are_those_of_the_raw_logits() {
    let logits = random_logits(&mut StdRng::seed_from_u64(2), 3000, 9.0);
    let (ids, exact) = (ranked(&logits), exact_probabilities(&logits, &PLAIN));
    for count in [0, 1, 50, usize::MAX] {
        let Logprobs { chosen, top } = logprobs(&logits, ids[0] as u32, 5, count);
        assert!(top.iter().map(|&(id, _)| id as usize).eq(ids.iter().copied().take(count)));
        for (id, logprob) in top.into_iter().chain([(5, chosen)]) {
            assert!((f64::from(logprob) - exact[id as usize].ln()).abs() < 5e-6);
        }
    }
}

#[test]
fn exp_is_accurate_and_ends_in_zero() {
    for x in (0..85_000).map(|step| step as f32 / -1000.0) {
        assert!((f64::from(softmax::exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
    }
    assert_eq!([0.0, -90.0, f32::MIN, f32::NEG_INFINITY].map(softmax::exp), [1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn penalties_count_the_window_only() {
    let settings =
        Sampling { repeat_penalty: 2.0, presence_penalty: 0.5, frequency_penalty: 0.25, penalty_window: 3, ..PLAIN };
    let mut scores = [4.0, 4.0, -4.0, 4.0];
    settings.penalize(&mut scores, |id| Some(id as usize), &[0, 1, 2, 1]);
    assert_eq!(scores, [4.0, 1.0, -8.75, 4.0]);
    assert_eq!(sampler(Sampling { temperature: 0.0, ..settings }).choose(&[1.0, 5.0, 3.0, 3.0], &[1], None), 2);
}

#[test]
fn a_draw_depends_on_seed_choice_and_position() {
    let draw = |seed, choice, position| Sampler { seed, choice, ..sampler(PLAIN) }.draw(position);
    let mut draws = [draw(1, 2, 3), draw(2, 1, 3), draw(1, 3, 2), draw(1, 2, 4), draw(1 + (1 << 40), 2, 3)];
    assert_eq!(draws[0], draw(1, 2, 3));
    draws.sort_by(f64::total_cmp);
    assert!(draws.is_sorted_by(|left, right| left < right));
}

#[test]
fn extreme_settings_never_choose_a_banned_token() {
    let logits = [9.0, f32::MIN, 3.0, 0.0, 9.0];
    for extreme in [f32::from_bits(1), f32::MAX] {
        let all_settings = [
            Sampling { temperature: extreme, ..PLAIN },
            Sampling { temperature: extreme, top_k: 4, top_p: 0.0, min_p: 1.0, ..PLAIN },
            Sampling { repeat_penalty: extreme, frequency_penalty: -extreme, top_p: 0.5, ..PLAIN },
            Sampling { repeat_penalty: extreme, presence_penalty: extreme, ..PLAIN },
        ];
        for settings in all_settings {
            settings.check().unwrap();
            let sampler = Sampler { banned: vec![0, 4], ..sampler(settings) };
            let history = [1, 2, 3, 2].repeat(10);
            assert!(
                (0..40).all(|end| (1..4).contains(&sampler.choose(&logits, &history[..end], None))),
                "{settings:?}"
            );
        }
    }
}

#[test]
fn settings_out_of_range_are_refused_by_name() {
    let cases = [
        ("temperature", Sampling { temperature: -0.1, ..PLAIN }),
        ("temperature", Sampling { temperature: f32::INFINITY, ..PLAIN }),
        ("top_p", Sampling { top_p: 1.5, ..PLAIN }),
        ("min_p", Sampling { min_p: f32::NAN, ..PLAIN }),
        ("repeat_penalty", Sampling { repeat_penalty: 0.0, ..PLAIN }),
        ("presence_penalty", Sampling { presence_penalty: f32::NAN, ..PLAIN }),
        ("frequency_penalty", Sampling { frequency_penalty: f32::NEG_INFINITY, ..PLAIN }),
    ];
    for (name, settings) in cases {
        let error = settings.check().unwrap_err();
        assert!(error.is_bad_request() && error.to_string().starts_with(name), "{error}");
    }
}

/// The tokens that the infill sampler ever draws, of a vocabulary in which only these have a chance.
fn infill_draws(probabilities: &[(u32, f32)], banned: &[u32]) -> Vec<u32> {
    let mut logits = vec![-60.0; 272];
    probabilities.iter().for_each(|&(id, probability)| logits[id as usize] = probability.ln());
    let sampler = Sampler { banned: banned.to_vec(), ..sampler(Sampling { infill: true, min_p: 1e-6, ..PLAIN }) };
    let mut drawn: Vec<u32> = (0..200).map(|length| sampler.choose(&logits, &vec![0; length], None)).collect();
    drawn.sort_unstable();
    drawn.dedup();
    drawn
}

#[test]
fn the_infill_sampler_follows_llama_cpp() {
    // 32, 256 and 257 are one, two and four spaces; 260 and 262 end a reply, and 263 is a marker.
    let unsure: Vec<(u32, f32)> = (65..71).map(|id| (id, 1.0 / 6.0)).collect();
    assert_eq!(infill_draws(&unsure, &[]), [260], "no token is likely");
    assert_eq!(infill_draws(&unsure, &[260, 262]), [65, 66, 67, 68, 69, 70], "the reply may not end");
    assert_eq!(infill_draws(&[(65, 0.85), (262, 0.15)], &[]), [262], "3 * 0.15 * 2 is over 0.85");
    assert_eq!(infill_draws(&[(65, 0.85), (263, 0.15)], &[]), [263]);
    assert_eq!(infill_draws(&[(65, 0.87), (262, 0.13)], &[]), [65, 262], "an end stays in the draw");
    assert_eq!(infill_draws(&[(65, 0.45), (66, 0.4), (67, 0.15)], &[]), [65, 66]);
    assert_eq!(infill_draws(&[(65, 0.7), (66, 0.3)], &[]), [65], "0.3 is under a third");
    let spaces = [(256, 0.19), (32, 0.15), (257, 0.12), (65, 0.18), (66, 0.18), (67, 0.18)];
    assert_eq!(infill_draws(&spaces, &[]), [256], "tokens that start alike pool their shares in the likeliest");
}

#[test]
fn a_devices_best_candidates_give_the_same_token_or_none() {
    let (mut random, mut decided) = (StdRng::seed_from_u64(5), 0);
    for _ in 0..1500 {
        let logits = random_logits(&mut random, 272, 6.0);
        let ids: Vec<u32> = ranked(&logits).into_iter().map(|id| id as u32).collect();
        let mut likely = |count| Vec::from_iter((0..count).map(|_| ids[random.random_range(0..80)]));
        let (history, banned, biased) = (likely(40), likely(3), likely(2));
        let settings = Sampling {
            temperature: [0.0, 0.8, 5.0][random.random_range(0..3)],
            top_k: [0, 1, 5, 40, 64][random.random_range(0..5)],
            top_p: [0.9, 1.0][random.random_range(0..2)],
            min_p: [0.0, 0.05][random.random_range(0..2)],
            repeat_penalty: [1.0, 1.0, 1.5, 0.2][random.random_range(0..4)],
            presence_penalty: [0.0, 0.0, 4.0, -6.0][random.random_range(0..4)],
            infill: random.random(),
            seed: Some(random.random()),
            ..PLAIN
        };
        let biases = biased.into_iter().map(|id| (id, random.random_range(-20.0..4.0))).collect();
        let sampler = Sampler { banned, biases, ..sampler(settings) };
        let mask = Mask::from_slice(&Vec::from_iter((0..272).map(|_| random.random_ratio(3, 4))));
        let mask = random.random_bool(0.3).then_some(&mask);
        let candidate = |&id: &u32| skipfill_backend::Candidate { id, logit: logits[id as usize] };
        let best = |count| Ok(Some(ids[..count].iter().map(candidate).collect()));
        if let Some(token) = sampler.choose_from_best(best, &history, mask).unwrap() {
            assert_eq!(token, sampler.choose(&logits, &history, mask), "{settings:?}");
            decided += 1;
        }
    }
    assert!(decided > 300, "{decided}");
}

#[test]
fn a_mask_outranks_biases_and_bans() {
    let mask = Mask::from_slice(&[false, true, true, false]);
    let choose = |biases: &[(u32, f32)], banned: &[u32]| {
        let sampler = Sampler { biases: biases.to_vec(), banned: banned.to_vec(), ..sampler(Sampling::greedy()) };
        sampler.choose(&[9.0, 2.0, 1.0, 0.0], &[], Some(&mask))
    };
    assert_eq!([choose(&[], &[]), choose(&[(2, 1.5), (3, f32::MAX)], &[]), choose(&[], &[1])], [1, 2, 2]);
    assert_eq!(choose(&[], &[1, 2, 1]), 1);
}
