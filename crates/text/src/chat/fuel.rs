//! What a template may spend. It comes with a download, so its work and its output are bounded.
//!
//! A unit of fuel buys one instruction or 64 bytes of data. minijinja charges for a text only once it is made, and a
//! list that holds another twice, sixty levels deep, is cheap until it is written out. So that is paid for first.

use minijinja::value::ValueKind;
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
    let mut unpaid = vec![(value.clone(), 0)];
    while let Some((value, depth)) = unpaid.pop() {
        if depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "it nests its data too deeply"));
        }
        state.consume_fuel(((value.as_str().map_or(0, str::len) + padding(depth)) / BYTES_PER_FUEL) as u64)?;
        if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
            for item in value.try_iter().into_iter().flatten() {
                state.consume_fuel(1)?;
                let entry = if value.kind() == ValueKind::Map { Some(value.get_item(&item)?) } else { None };
                unpaid.extend(entry.into_iter().chain([item]).map(|part| (part, depth + 1)));
            }
        }
    }
    Ok(())
}

/// Pays for the widths in a pattern of Python's `str.format`, such as `{:>80}`.
pub(super) fn pay_for_widths(state: &State, pattern: &str) -> Result<(), Error> {
    let fields = pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let numbers = fields.flat_map(|field| field.split(|character: char| !character.is_ascii_digit()));
    let mut widths = numbers.filter_map(|digits| digits.parse::<u64>().ok());
    widths.try_for_each(|width| state.consume_fuel(width / BYTES_PER_FUEL as u64))
}
