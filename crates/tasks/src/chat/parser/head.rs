//! The head of a call: its start, up to where the model has committed itself to one tool.

use skipfill_text::CallFormat;

use super::scan::{one_of, skip};
use super::{group, json, xml};

/// The tool's name and the text after the head, if `text` starts with a call in `format`. Without a tag before it, the
/// head reaches far enough to tell a call from a mention or a description of the tool.
pub(super) fn read(text: &str, format: CallFormat) -> Option<(&str, &str)> {
    let after_tag = one_of(text, group::opening_tags()).ok().map(|(_, rest)| rest);
    match format {
        CallFormat::TaggedJson => json_name(after_tag?),
        CallFormat::BareJson { .. } => {
            let (name, rest) = json_name(after_tag.unwrap_or(text))?;
            Some((name, one_of(skip(rest, ",").ok()?, json::ARGUMENT_KEYS).ok()?.1))
        }
        CallFormat::Xml => {
            let (name, rest) = skip(after_tag.unwrap_or(text), xml::FUNCTION).ok()?.split_once('>')?;
            Some((name, if after_tag.is_some() { rest } else { rest.strip_prefix('\n')? }))
        }
    }
}

fn json_name(text: &str) -> Option<(&str, &str)> {
    ["\"name\"", ":", "\""].into_iter().try_fold(json::open_brace(text).ok()?, skip).ok()?.split_once('"')
}
