//! What a scan reports. It never holds the secret's text.

use std::fmt;

use crate::Place;

/// Where a rule fired in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Secret<'rules> {
    /// The offset of the match's first byte.
    pub start: usize,
    /// The rule's name.
    pub rule: &'rules str,
}

/// Where a rule fired in a prompt or its reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretMatch {
    /// The rule's name.
    pub rule: String,
    /// The position of the first token that spells a part of the match.
    pub position: usize,
    /// Where that is in the prompt, or `None` if it is in the reply.
    pub place: Option<Place>,
}

impl fmt::Display for SecretMatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(formatter, "rule {} at {place}", self.rule),
            None => write!(formatter, "rule {} in the reply", self.rule),
        }
    }
}
