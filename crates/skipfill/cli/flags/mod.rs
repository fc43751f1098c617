//! The flags that commands share, and how they become the library's settings. A flag that is left out leaves the
//! library's default in force.

mod access;
mod answer;
mod cache;
mod cursor;
mod folder;
mod guess;
mod model;
mod repo;
mod shared;

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};
use skipfill::{EngineBuilder, Request, RuntimeBuilder};

pub use self::access::AccessFlags;
pub use self::answer::{AnswerFlags, InstructionFlags};
pub use self::cache::Storage;
pub use self::cursor::CursorFlags;
pub use self::folder::{FolderFlags, Scope};
pub use self::guess::GuessFlags;
pub use self::model::{ComputeFlags, ModelFlags, several_models};
pub use self::repo::{EditorFlags, RepoFlags, in_current_folder, warn_unless_it_fills_middle};

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// Reads an age such as `90m` or `7d`.
pub fn parse_age(text: &str) -> Result<Duration> {
    let parse = || Duration::try_from(text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())?);
    parse().context("give a number and a unit, such as 90m, 12h, 7d or 2w")
}

/// Calls a builder's method only if its flag was given.
trait Set: Sized {
    fn set<T>(self, flag: Option<T>, method: fn(Self, T) -> Self) -> Self {
        flag.into_iter().fold(self, method)
    }
}

impl Set for EngineBuilder {}
impl Set for Request {}
impl Set for RuntimeBuilder {}
