//! The parts of a message. The protocols name them differently, but no name has two meanings.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) enum Part {
    Text(String),
    /// An image, a sound or a file, by the name of its type.
    Attachment(String),
}

impl Part {
    pub fn read(mut part: Value) -> Result<Self, String> {
        let kind = part["type"].as_str().ok_or("a part needs a \"type\", and the model reads only text")?.to_owned();
        let pointer = match kind.as_str() {
            "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => "/text",
            "refusal" => "/refusal",
            "document" if part["source"]["type"] == "text" => "/source/data",
            "image" | "image_url" | "input_image" | "input_audio" | "document" | "file" | "input_file" => {
                return Ok(Self::Attachment(kind));
            }
            _ => return Err(unreadable(&kind)),
        };
        match part.pointer_mut(pointer).map(Value::take) {
            Some(Value::String(text)) => Ok(Self::Text(text)),
            _ => Err(format!("a part of type {kind} needs a string under \"{}\"", &pointer[1..])),
        }
    }

    pub fn read_all(content: Value) -> Result<Vec<Self>, String> {
        as_list(content)?.into_iter().map(Self::read).collect()
    }

    /// Joins parts as llama.cpp does. An attachment becomes a note, so that the model knows that something is missing.
    pub fn join(parts: Vec<Self>) -> String {
        let text = |part| match part {
            Self::Text(text) => text,
            Self::Attachment(kind) => format!("[An attachment ({kind}) is left out here: you can read only text.]"),
        };
        parts.into_iter().map(text).collect::<Vec<_>>().join("\n")
    }

    /// The type of the first part that is not text.
    pub fn first_attachment(parts: &[Self]) -> Option<String> {
        parts.iter().find_map(|part| if let Self::Attachment(kind) = part { Some(kind.clone()) } else { None })
    }
}

/// A string becomes a list of one text. Clients switch between the two forms, so both must give the same prompt.
pub(crate) fn as_list(content: Value) -> Result<Vec<Value>, String> {
    match content {
        Value::String(_) => Ok(vec![Value::from_iter([("type", json!("text")), ("text", content)])]),
        Value::Array(parts) => Ok(parts),
        _ => Err("the content must be a string or a list of parts".to_owned()),
    }
}

/// Reads a part or an item whose type is known. An error names the key that is wrong.
pub(crate) fn parse<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

pub(crate) fn unreadable(kind: &str) -> String {
    format!("a part of type \"{kind:.60}\" is not supported, since the model reads only text")
}
