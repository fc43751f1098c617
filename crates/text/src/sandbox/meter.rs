//! Checks each value of a running template: its size with shared parts counted each time, its depth, and the clock.
//!
//! A list or a map is *frozen* when it first passes: copied into one that knows its size. So checking it again costs
//! nothing, and a lazy view, such as a slice, cannot hide a chain of other values behind it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use minijinja::value::{DynObject, Kwargs, Object, ObjectRepr, Rest, ValueOrKwargs, merge_maps};
use minijinja::{Error, ErrorKind, State, Value};

use super::frozen::{BYTES_PER_PART, Frozen, Items, Size};
use super::refusal;

/// The variable that holds the [`Meter`].
pub(super) const METER: &str = "_sandbox_meter";
/// The filter through which all others are called.
pub(super) const APPLY_FILTER: &str = "_sandbox_filter";
/// minijinja's rate.
pub(crate) const BYTES_PER_FUEL: usize = 64;
/// Reading the clock costs more than an operation on a small value, so only one in so many of those reads it.
const SMALL_VALUES_PER_READING: usize = 32;
const SMALL_VALUE_BYTES: usize = 4096;
/// Deeper than any JSON that serde_json reads.
const MAX_DEPTH: usize = 150;
/// These use each argument once, or pay fuel for each use in advance.
const LINEAR_CALLS: [&str; 11] =
    ["chain", "d", "default", "endswith", "find", "get", "join", "replace", "rfind", "split", "startswith"];

/// minijinja's types of plain maps. Its other objects with keys are namespaces, loops and macros.
static MAP_TYPES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let map = || Value::from_pairs([("key", 0)]);
    let maps = [map(), merge_maps([map(), map()]), Kwargs::from_iter([("key", Value::from(0))]).into()];
    maps.iter().filter_map(Value::as_object).map(DynObject::type_name).collect()
});

/// The limits of one rendering. A template passes it a value as a subscript, and gets the value back or an error.
#[derive(Debug)]
pub(super) struct Meter {
    max_value_bytes: usize,
    /// The most that one call may process, and also the most that all frozen copies may take.
    max_work_bytes: usize,
    frozen_bytes: AtomicUsize,
    values_seen: AtomicUsize,
    started: Instant,
    time_limit: Duration,
}

impl Object for Meter {
    fn get_value(self: &Arc<Self>, value: &Value) -> Option<Value> {
        Some(self.measure(value).map_or_else(Value::from, |(frozen, _)| frozen))
    }
}

impl Meter {
    pub fn new(max_value_bytes: usize, max_work_bytes: usize, time_limit: Duration) -> Self {
        let (frozen_bytes, values_seen) = Default::default();
        Self { max_value_bytes, max_work_bytes, frozen_bytes, values_seen, started: Instant::now(), time_limit }
    }

    /// An equal value that is quick to measure again, and its size.
    pub fn measure(&self, value: &Value) -> Result<(Value, Size), Error> {
        let (frozen, size) = self.freeze(value.clone(), 0)?;
        let is_due = self.values_seen.fetch_add(1, Ordering::Relaxed).is_multiple_of(SMALL_VALUES_PER_READING);
        if (is_due || size.bytes() > SMALL_VALUE_BYTES) && self.started.elapsed() >= self.time_limit {
            return Err(refusal(format!("it takes over {:.0?}", self.time_limit)));
        }
        Ok((frozen, size))
    }

    fn freeze(&self, value: Value, level: usize) -> Result<(Value, Size), Error> {
        let Some(object) = value.as_object() else {
            let size = Size { text_bytes: value.as_str().map_or(0, str::len), ..Size::default() };
            return self.check(size, level).map(|()| (value, size));
        };
        if let Some(&Frozen { size, .. }) = object.downcast_ref() {
            return self.check(size, level).map(|()| (value, size));
        }
        let is_map = object.repr() == ObjectRepr::Map;
        let is_data = if is_map { MAP_TYPES.contains(&object.type_name()) } else { object.repr() != ObjectRepr::Plain };
        // These can change or hold hidden values, so storing them could make a cycle or an endless chain.
        if !is_data && level > 0 {
            return Err(refusal("it stores a namespace, a loop or a macro inside another value"));
        }

        let mut size = Size::default();
        self.check(size, level)?;
        let mut add = |part: Value| {
            let (part, inner) = self.freeze(part, level + 1)?;
            size.parts += 1 + inner.parts;
            size.text_bytes += inner.text_bytes;
            size.depth = size.depth.max(1 + inner.depth);
            self.check(size, level).map(|()| part)
        };
        let (parts, items) = if is_map {
            let pairs = object.try_iter_pairs().into_iter().flatten().map(|(key, item)| Ok((add(key)?, add(item)?)));
            let pairs: Vec<_> = pairs.collect::<Result<_, Error>>()?;
            (2 * pairs.len(), Items::map(pairs))
        } else {
            let items: Vec<_> = object.try_iter().into_iter().flatten().map(add).collect::<Result<_, _>>()?;
            (items.len(), Items::List(items))
        };
        let bytes = BYTES_PER_PART * (2 + parts);
        if self.frozen_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > self.max_work_bytes {
            return Err(ErrorKind::OutOfFuel.into());
        }
        // A copy would not print as a tuple, or have the attributes of one of `groupby`'s. Neither hides anything.
        let is_tuple = value.is_tuple() || (!is_map && object.get_value_by_str("grouper").is_some());
        Ok((if is_data && !is_tuple { Value::from_object(Frozen { items, size }) } else { value }, size))
    }

    fn check(&self, size: Size, level: usize) -> Result<(), Error> {
        if level + size.depth > MAX_DEPTH {
            return Err(refusal("it nests its data too deeply"));
        }
        if size.bytes() > self.max_value_bytes { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
    }

    /// A filter or a method may use its arguments once for each part of its input, as `select('in', list)` does.
    fn check_call(&self, name: &str, input: &Value, arguments: &[Value]) -> Result<(), Error> {
        let (_, size) = self.measure(input)?;
        let pattern = input.as_str().filter(|_| name == "format");
        let mut work = pattern.map_or(0, field_widths);
        if !arguments.is_empty() {
            let (_, given) = self.measure(&arguments.to_vec().into())?;
            let uses = match pattern {
                Some(pattern) => pattern.matches(['{', '%']).count(),
                None if LINEAR_CALLS.contains(&name) => 0,
                // `map` hands its arguments on to a filter, which may use them for each character.
                None if name == "map" || input.as_str().is_some() => size.parts + size.text_bytes,
                None => size.parts,
            };
            // And that filter may reserve as many items as a number says.
            let counts = arguments.iter().filter_map(Value::as_usize).filter(|_| name == "map");
            let each = counts.fold(given.parts + given.text_bytes, usize::saturating_add);
            work = work.saturating_add(uses.saturating_mul(each));
        }
        if work > self.max_work_bytes { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
    }
}

/// The sum of the widths and precisions in a pattern of Python's `str.format`, such as `{:>80}`.
fn field_widths(pattern: &str) -> usize {
    let closed = pattern.rsplit('}').skip(1);
    let specifications = closed.filter_map(|field| field.rsplit(['{', ':']).next());
    let numbers = specifications.flat_map(|field| field.split(|character: char| !character.is_ascii_digit()));
    numbers.filter_map(|digits| digits.parse().ok()).fold(0, usize::saturating_add)
}

fn meter_of(state: &State) -> Arc<Meter> {
    state.lookup(METER).and_then(|meter| meter.downcast_object()).expect("every rendering has one")
}

/// Refuses a call of a method whose work would be out of bounds.
pub(crate) fn check_call(state: &State, name: &str, input: &Value, arguments: &[Value]) -> Result<(), Error> {
    meter_of(state).check_call(name, input, arguments)
}

pub(super) fn apply_filter(state: &mut State, all: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let (meter, mut values) = (meter_of(state), all.into_values());
    let name = if values.len() > 1 { values.remove(1) } else { Value::UNDEFINED };
    let name = name.as_str().filter(|&name| name != APPLY_FILTER).ok_or(ErrorKind::UnknownFilter)?;
    meter.check_call(name, &values[0], &values[1..])?;
    let result = state.apply_filter(name, &values).map_err(|error| match (error.kind(), error.detail()) {
        (kind @ ErrorKind::UnknownFilter, None) => Error::new(kind, format!("filter {name} is unknown")),
        _ => error,
    })?;
    Ok(meter.measure(&result)?.0)
}
