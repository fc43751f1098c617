//! The simple types that a field may have.

use serde::de::DeserializeOwned;

pub(crate) trait Field: DeserializeOwned {
    /// Ends the sentence "the field must be".
    const EXPECTED: &str;
}

/// A count, for which a negative number stands for "no limit", or a seed.
#[derive(serde::Deserialize)]
#[serde(try_from = "serde_json::Number")]
pub(crate) struct WholeNumber(pub i128);

impl TryFrom<serde_json::Number> for WholeNumber {
    type Error = &'static str;

    fn try_from(number: serde_json::Number) -> Result<Self, Self::Error> {
        // Lua and some Python clients write a whole number as `40.0`.
        let whole = number.as_f64().filter(|value| value.fract() == 0.0).ok_or(Self::EXPECTED)?;
        Ok(Self(number.as_i128().unwrap_or(whole as i128)))
    }
}

impl WholeNumber {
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

impl Field for WholeNumber {
    const EXPECTED: &str = "a whole number";
}

impl Field for String {
    const EXPECTED: &str = "a string";
}

impl Field for Strings {
    const EXPECTED: &str = "a string or a list of strings";
}

impl Field for Vec<String> {
    const EXPECTED: &str = "a list of strings";
}
