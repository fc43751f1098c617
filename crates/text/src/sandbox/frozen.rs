//! Lists and maps that cannot change and know their size.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{DynObject, Enumerator, Object, ObjectRepr};

pub(super) const BYTES_PER_PART: usize = 32;
/// Up to here, comparing each name is faster than hashing one.
const MAX_RECORD_FIELDS: usize = 12;

/// A value as it would be written out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    /// Items, keys and values, at any depth.
    pub parts: usize,
    pub text_bytes: usize,
    pub depth: usize,
}

impl Size {
    pub fn bytes(self) -> usize {
        self.text_bytes + self.parts * BYTES_PER_PART
    }
}

#[derive(Debug)]
pub(super) struct Frozen {
    pub items: Items,
    pub size: Size,
}

#[derive(Debug)]
pub(super) enum Items {
    List(Vec<Value>),
    /// A few fields with names, such as a message.
    Record(Vec<(Value, Value)>),
    Map(DynObject),
}

impl Items {
    /// No key may come twice.
    pub fn map(entries: Vec<(Value, Value)>) -> Self {
        if entries.len() <= MAX_RECORD_FIELDS && entries.iter().all(|(key, _)| key.as_str().is_some()) {
            return Self::Record(entries);
        }
        Self::Map(Value::from_pairs(entries).as_object().expect("a map is an object").clone())
    }
}

impl Object for Frozen {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.items, Items::List(_)) { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match &self.items {
            Items::List(items) => items.get(key.as_usize()?).cloned(),
            Items::Record(_) => self.get_value_by_str(key.as_str()?),
            Items::Map(map) => map.get_value(key),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        match &self.items {
            Items::List(_) => None,
            Items::Record(fields) => Some(fields.iter().find(|(key, _)| key.as_str() == Some(name))?.1.clone()),
            Items::Map(map) => map.get_value_by_str(name),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &self.items {
            Items::List(items) => Enumerator::Seq(items.len()),
            Items::Record(fields) => Enumerator::Values(fields.iter().map(|(key, _)| key.clone()).collect()),
            Items::Map(map) => map.enumerate(),
        }
    }
}
