//! What a template may spend. It comes with a download, so its work and its output are bounded.
//!
//! A unit of fuel buys one instruction or 64 bytes of data. minijinja charges for a text only once it is made, and a
//! list that holds another twice, sixty levels deep, is cheap until it is written out. So that is paid for first.
//! Comparing or joining such a list cannot be charged for, so it is refused while it grows: each time it gets a name.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::Chat;

const BYTES_PER_FUEL: usize = 64;
const BASE_FUEL: usize = 500_000;
const BASE_OUTPUT_BYTES: usize = 1 << 20;
/// Both bounds grow with the conversation's size: its text, and this much for each message.
const MESSAGE_OVERHEAD: usize = 2_000;
const OUTPUT_GROWTH: usize = 8;
/// Deeper than any JSON that serde_json reads.
const MAX_DEPTH: usize = 150;
/// Some templates copy the conversation to a list one message at a time, and so have it looked over as often.
const PARTS_CHECKED_PER_FUEL: u64 = 8;

pub(super) struct Budget {
    pub fuel: u64,
    pub output_bytes: usize,
}

impl Budget {
    pub fn of(Chat { messages, tools, .. }: Chat) -> Self {
        let data = messages.iter().flat_map(|message| message.details.values()).chain(tools);
        let lengths = messages.iter().map(|message| message.content.len());
        let lengths = lengths.chain(data.map(|value| value.to_string().len()));
        let size: usize = lengths.map(|length| length + MESSAGE_OVERHEAD).sum();
        Self { fuel: (BASE_FUEL + size) as u64, output_bytes: BASE_OUTPUT_BYTES + OUTPUT_GROWTH * size }
    }
}

/// Pays for writing out `value`, with `padding(depth)` more bytes for each of its parts.
pub(super) fn pay_for_writing(state: &State, value: &Value, padding: impl Fn(usize) -> usize) -> Result<(), Error> {
    let Cost { parts, text } = affordable_cost(state, value, padding)?;
    state.consume_fuel(parts + text)
}

/// Refuses values that hold themselves, or that could not be written out with the fuel that is left.
pub(super) fn check_assigned(state: &State, values: Rest<Value>) -> Result<(), Error> {
    let mut costs = values.iter().map(|value| affordable_cost(state, value, |_| 0));
    costs.try_for_each(|cost| state.consume_fuel(cost?.parts / PARTS_CHECKED_PER_FUEL))
}

/// The fuel for writing a value out.
#[derive(Default)]
struct Cost {
    parts: u64,
    text: u64,
}

fn affordable_cost(state: &State, value: &Value, padding: impl Fn(usize) -> usize) -> Result<Cost, Error> {
    let fuel_left = state.fuel_levels().map_or(u64::MAX, |(_, left)| left);
    let check = |cost: &Cost| if cost.parts + cost.text > fuel_left { Err(ErrorKind::OutOfFuel) } else { Ok(()) };
    let (mut uncounted, mut cost) = (vec![(value.clone(), 0)], Cost::default());
    while let Some((value, depth)) = uncounted.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "it nests its data too deeply"));
        }
        cost.text += ((value.as_str().map_or(0, str::len) + padding(depth)) / BYTES_PER_FUEL) as u64;
        check(&cost)?;
        if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            for item in value.try_iter().into_iter().flatten() {
                cost.parts += 1;
                check(&cost)?;
                let entry = if value.kind() == ValueKind::Map { Some(value.get_item(&item)?) } else { None };
                uncounted.extend(entry.into_iter().chain([item]).map(|part| (part, depth + 1)));
            }
        }
    }
    Ok(cost)
}

/// Pays for the widths in a pattern of Python's `str.format`, such as `{:>80}`.
pub(super) fn pay_for_widths(state: &State, pattern: &str) -> Result<(), Error> {
    let fields = pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let numbers = fields.flat_map(|field| field.split(|character: char| !character.is_ascii_digit()));
    let mut widths = numbers.filter_map(|digits| digits.parse::<u64>().ok());
    widths.try_for_each(|width| state.consume_fuel(width / BYTES_PER_FUEL as u64))
}
