//! A request's body: a JSON object whose fields are parsed when they are asked for, so that an error names its field
//! and routes share the code for the fields that they share.

mod kinds;
mod path;
mod size;

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use skipfill_text::JsonNesting;

use crate::failure::Failure;
use kinds::Field;
pub(crate) use kinds::{Strings, WholeNumber};
pub(crate) use path::{MAX_FILES, SentPath};
pub(crate) use size::limit_values;

/// A parser's error may quote any amount of the request.
const MAX_PROBLEM_BYTES: usize = 300;

pub(crate) struct Fields<'body>(HashMap<String, &'body RawValue>);

/// A body that was saved as a file on Windows starts with one.
pub(crate) fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

impl<'body> Fields<'body> {
    /// Takes no notice of `Content-Type`, which `curl -d` and several editors leave wrong.
    pub fn parse(body: &'body [u8]) -> Result<Self, Failure> {
        let body = without_byte_order_mark(body);
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(body).map_err(|error| {
            Failure::Invalid(if error.is_data() {
                "the body must be a JSON object".to_owned()
            } else {
                format!("the body is not valid JSON in UTF-8: {error}")
            })
        })?;
        match fields.iter().find(|(_, value)| JsonNesting::is_too_deep(value.get())) {
            Some((name, _)) => {
                Err(Failure::Invalid(format!("\"{name:.40}\" is nested more than {} deep", JsonNesting::MAX_DEPTH)))
            }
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
