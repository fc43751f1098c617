//! The fields that say how a token is chosen.

use skipfill_engine::Sampling;

use crate::failure::Failure;
use crate::fields::{Fields, WholeNumber};

/// llama.cpp's seeds have 32 bits, so clients also write its -1 as the largest of those.
const RANDOM_SEEDS: [i128; 2] = [-1, u32::MAX as i128];

/// The engine's samplers in their order, each with the way to turn it off.
const SAMPLERS: [(&str, TurnOff); 6] = [
    ("penalties", |sampling| sampling.penalty_window = 0),
    ("top_k", |sampling| sampling.top_k = 0),
    ("top_p", |sampling| sampling.top_p = 1.0),
    ("min_p", |sampling| sampling.min_p = 0.0),
    ("infill", |sampling| sampling.infill = false),
    ("temperature", |sampling| sampling.temperature = 1.0),
];
type TurnOff = fn(&mut Sampling);
/// The rest of llama.cpp's default chain. With their fields neutral they do nothing, wherever they stand.
const IDLE_SAMPLERS: [&str; 4] = ["dry", "top_n_sigma", "typ_p", "xtc"];

pub(super) fn read(fields: &Fields, context: usize) -> Result<Sampling, Failure> {
    let default = Sampling::default();
    let number = |name, default: f32| Ok::<_, Failure>(fields.get(name)?.unwrap_or(default));
    let count = |name| fields.get::<WholeNumber>(name);
    let names = fields.get::<Vec<String>>("samplers")?;
    let mut sampling = Sampling {
        temperature: number("temperature", default.temperature)?.max(0.0),
        top_k: count("top_k")?.map_or(default.top_k, |count| count.or(0)),
        top_p: number("top_p", default.top_p)?,
        min_p: number("min_p", default.min_p)?,
        repeat_penalty: fields.first(&["repeat_penalty", "repetition_penalty"])?.unwrap_or(default.repeat_penalty),
        presence_penalty: number("presence_penalty", default.presence_penalty)?,
        frequency_penalty: number("frequency_penalty", default.frequency_penalty)?,
        penalty_window: count("repeat_last_n")?.map_or(default.penalty_window, |count| count.or(context)),
        // OpenAI's seeds may be negative.
        seed: count("seed")?.map(|seed| seed.0).filter(|seed| !RANDOM_SEEDS.contains(seed)).map(|seed| seed as u64),
        infill: names.is_some(),
    };
    if let Some(names) = names {
        keep_samplers(&mut sampling, &names)?;
    }
    Ok(sampling)
}

/// `samplers` may leave samplers out, but not reorder them.
fn keep_samplers(sampling: &mut Sampling, names: &[String]) -> Result<(), Failure> {
    let mut wanted = names.iter().filter(|name| !IDLE_SAMPLERS.contains(&name.as_str())).peekable();
    for (name, turn_off) in SAMPLERS {
        if wanted.next_if(|&wanted| wanted == name).is_none() {
            turn_off(sampling);
        }
    }
    match wanted.next() {
        Some(_) => {
            let order = SAMPLERS.map(|(name, _)| name).join(", ");
            Err(Failure::field("samplers", format!("supports only these, in this order: {order}")))
        }
        None => Ok(()),
    }
}
