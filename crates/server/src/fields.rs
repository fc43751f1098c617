//! A request's body: a JSON object whose fields are parsed when they are asked for, so that an error names its field
//! and routes share the code for the fields that they share.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use skipfill_text::JsonNesting;

use crate::failure::Failure;

/// Templates and schemas are walked by recursion.
const MAX_DEPTH: usize = 64;
/// In one field. A few bytes of JSON may become hundreds once they are parsed.
const MAX_VALUES: usize = 1 << 18;
/// A parser's error may quote any amount of the request.
const MAX_PROBLEM_BYTES: usize = 300;

pub(crate) struct Fields<'body>(HashMap<String, &'body RawValue>);

/// A type that a field may have.
pub(crate) trait Field: DeserializeOwned {
    /// Ends the sentence "the field must be".
    const EXPECTED: &str;
}

impl<'body> Fields<'body> {
    /// Takes no notice of `Content-Type`, which `curl -d` and several editors leave wrong.
    pub fn parse(body: &'body [u8]) -> Result<Self, Failure> {
        // The byte order mark of a body that was saved as a file on Windows.
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(body).map_err(|error| {
            Failure::Invalid(if error.is_data() {
                "the body must be a JSON object".to_owned()
            } else {
                format!("the body is not valid JSON in UTF-8: {error}")
            })
        })?;
        match fields.iter().find(|(_, value)| too_deep(value.get())) {
            Some((name, _)) => Err(Failure::Invalid(format!("\"{name:.40}\" is nested more than {MAX_DEPTH} deep"))),
            None => Ok(Self(fields)),
        }
    }

    /// The field's JSON. A null counts as absent.
    pub fn raw(&self, name: &str) -> Option<&'body RawValue> {
        self.0.get(name).copied().filter(|value| value.get() != "null")
    }

    pub fn get<T: Field>(&self, name: &'static str) -> Result<Option<T>, Failure> {
        let value = self.bounded(name)?.map(serde_json::from_str).transpose();
        value.map_err(|_| Failure::field(name, format!("must be {}", T::EXPECTED)))
    }

    /// The first that is present of a field's names.
    pub fn first<T: Field>(&self, names: &[&'static str]) -> Result<Option<T>, Failure> {
        names.iter().find(|name| self.raw(name).is_some()).map_or(Ok(None), |name| self.get(name))
    }

    /// A field with an inner structure, whose errors say what is wrong inside it.
    pub fn structure<T: DeserializeOwned>(&self, name: &'static str) -> Result<Option<T>, Failure> {
        let parse = |json| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
        self.bounded(name)?.map(parse).transpose().map_err(|error| {
            // The parser's line and column count from the start of the field, and so would mislead.
            let problem = error.to_string();
            let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(problem, _)| problem);
            Failure::field(name, format!("is invalid: {}", &problem[..problem.floor_char_boundary(MAX_PROBLEM_BYTES)]))
        })
    }

    /// A list of up to `most` entries.
    pub fn list<T: DeserializeOwned>(&self, name: &'static str, most: usize) -> Result<Option<Vec<T>>, Failure> {
        // Lua cannot tell an empty list from an empty object.
        if self.raw(name).is_some_and(|value| value.get() == "{}") {
            return Ok(Some(Vec::new()));
        }
        match self.structure::<Vec<T>>(name)? {
            Some(list) if list.len() > most => Err(Failure::field(name, format!("may have {most} entries at most"))),
            list => Ok(list),
        }
    }

    pub fn flag(&self, name: &'static str) -> Result<bool, Failure> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// The field's JSON, if it is safe to build in memory.
    fn bounded(&self, name: &'static str) -> Result<Option<&'body str>, Failure> {
        let json = self.raw(name).map(RawValue::get);
        limit_values(name, json.into_iter()).map(|()| json)
    }
}

/// Refuses a field whose JSON `texts` hold too many values together.
pub(crate) fn limit_values<'a>(name: &'static str, texts: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
    // With commas as opening brackets and no closing ones, the depth at the end counts the values.
    let flatten = |byte| match byte {
        b',' => b'[',
        b']' | b'}' => b' ',
        byte => byte,
    };
    let count = |json: &str| {
        // Marks in strings make this count too high, but it is many times faster and nearly always settles it.
        let (marks, mut nesting) = (memchr::memchr3_iter(b',', b'[', b'{', json.as_bytes()), JsonNesting::default());
        match marks.count() {
            marks if marks <= MAX_VALUES => marks,
            _ => json.bytes().fold(0, |_, byte| nesting.push(flatten(byte))),
        }
    };
    if texts.map(count).sum::<usize>() > MAX_VALUES {
        return Err(Failure::field(name, format!("holds more than {MAX_VALUES} JSON values")));
    }
    Ok(())
}

pub(crate) fn too_deep(json: &str) -> bool {
    // Counting brackets is many times faster than following them, and nearly always settles it.
    let brackets = || memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(MAX_DEPTH);
    let mut nesting = JsonNesting::default();
    !json.starts_with('"') && brackets().is_some() && json.bytes().any(|byte| nesting.push(byte) > MAX_DEPTH)
}

/// A count, for which a negative number stands for "no limit", or a seed.
#[derive(serde::Deserialize)]
#[serde(try_from = "serde_json::Number")]
pub(crate) struct Whole(pub i128);

impl TryFrom<serde_json::Number> for Whole {
    type Error = &'static str;

    fn try_from(number: serde_json::Number) -> Result<Self, Self::Error> {
        // Lua and some Python clients write a whole number as `40.0`.
        let whole = number.as_f64().filter(|value| value.fract() == 0.0).ok_or(Self::EXPECTED)?;
        Ok(Self(number.as_i128().unwrap_or(whole as i128)))
    }
}

impl Whole {
    /// The count, or `otherwise` for a negative one.
    pub fn or(self, otherwise: usize) -> usize {
        if self.0 < 0 { otherwise } else { self.0.try_into().unwrap_or(usize::MAX) }
    }
}

/// A list of strings, where one string may stand alone.
#[derive(serde::Deserialize)]
#[serde(untagged)]
pub(crate) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl From<Strings> for Vec<String> {
    fn from(strings: Strings) -> Self {
        match strings {
            Strings::One(string) => vec![string],
            Strings::Many(strings) => strings,
        }
    }
}

impl Field for bool {
    const EXPECTED: &str = "true or false";
}

impl Field for f32 {
    const EXPECTED: &str = "a number";
}

impl Field for Whole {
    const EXPECTED: &str = "a whole number";
}

impl Field for String {
    const EXPECTED: &str = "a string of valid Unicode";
}

impl Field for Strings {
    const EXPECTED: &str = "a string or a list of strings";
}

impl Field for Vec<String> {
    const EXPECTED: &str = "a list of strings";
}
