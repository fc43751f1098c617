//! A GGUF's keys and values.

use std::collections::HashMap;

/// A value in a header. Writers differ in the integer types that they choose, so those are one kind here.
pub(super) enum Value {
    /// `None` if it is negative or over 32 bits, as no size or id is.
    Integer(Option<u32>),
    Float(f32),
    Bool(bool),
    String(String),
    Array(Vec<Value>),
}

pub(super) struct Metadata(pub HashMap<String, Value>);

impl Metadata {
    /// Takes the value out, since a vocabulary is too large to copy.
    pub fn optional<T: FromValue>(&mut self, key: &str) -> Result<Option<T>, String> {
        let value = self.0.remove(key).map(T::from_value);
        value.map(|value| value.ok_or_else(|| format!("the value of {key} has the wrong type or range"))).transpose()
    }

    pub fn required<T: FromValue>(&mut self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("the key {key} is missing"))
    }
}

pub(super) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

impl FromValue for u32 {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Integer(number) = value { number } else { None }
    }
}

/// At most 32 bits, so that the product of two sizes cannot overflow.
impl FromValue for usize {
    fn from_value(value: Value) -> Option<Self> {
        u32::from_value(value).map(|size| size as usize)
    }
}

impl FromValue for i32 {
    fn from_value(value: Value) -> Option<Self> {
        u32::from_value(value)?.try_into().ok()
    }
}

impl FromValue for f32 {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Float(number) = value { Some(number) } else { None }
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Bool(flag) = value { Some(flag) } else { None }
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::String(text) = value { Some(text) } else { None }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Array(items) = value { items.into_iter().map(T::from_value).collect() } else { None }
    }
}

/// A value that may be given once, or as a list with an entry for each layer.
pub(super) struct OneOrMany<T>(pub Vec<T>);

impl<T: FromValue> FromValue for OneOrMany<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Array(_) => Vec::from_value(value).map(Self),
            one => T::from_value(one).map(|one| Self(vec![one])),
        }
    }
}
