//! A tool's arguments in whichever order the model gives them. Held to the schema's order, a model that began with a
//! later argument could no longer give an earlier one.

use serde_json::Value;

use super::lark::{self, SPACE, Style, literal};
use crate::schema::{Keywords, alternatives, properties, standalone};

/// A rule's parameter has a bit for each member that has been written.
const MAX_MEMBERS: usize = 64;

/// The term for one argument, and whether it must be given.
pub(super) struct Member {
    pub term: String,
    pub is_required: bool,
}

pub(super) fn can_take(members: usize) -> bool {
    (1..=MAX_MEMBERS).contains(&members)
}

/// Defines `rule`: each of `members` once at most, with `separator` between them, and then `end`.
pub(super) fn rules(rule: &str, mut members: Vec<Member>, separator: &str, end: &str) -> String {
    members.sort_by_key(|member| !member.is_required);
    let (count, required) = (members.len(), members.iter().filter(|member| member.is_required).count());
    let choice = |(bit, Member { term, .. }): (usize, &Member)| {
        format!("{term} {rule}_rest::set_bit({bit}) %if bit_clear({bit})")
    };
    let choices = members.iter().enumerate().map(choice).collect::<Vec<_>>().join("\n  | ");
    let (or_none, if_complete) = if required == 0 {
        (format!("| {end}"), String::new())
    } else {
        (String::new(), format!("%if is_ones([0:{required}])"))
    };
    format!(
        "{rule}: {rule}_next::0x0 {or_none}\n\
         {rule}_next::_ : {choices}\n\
         {rule}_rest::_ : {end} {if_complete}\n  | {separator} {rule}_next::_ %if not(is_ones([0:{count}]))\n"
    )
}

/// Defines `rule` as a JSON object, unless `root` allows more than one plain set of properties.
pub(super) fn json_arguments(rule: &str, root: &Keywords) -> Option<String> {
    let [shape] = &alternatives(root, root)[..] else { return None };
    let is_open = shape.get("additionalProperties").is_some_and(|others| *others != false)
        || shape.contains_key("patternProperties")
        || !shape.contains_key("properties");
    let properties = properties(shape);
    if is_open || !can_take(properties.len()) {
        return None;
    }
    let mut definitions = format!("SPACE: /{SPACE}/\nCOMMA: SPACE? \",\"\nEND_OBJECT: SPACE? \"}}\"\n");
    let mut members = Vec::new();
    for (index, (key, schema, is_required)) in properties.into_iter().enumerate() {
        let key = literal(&Value::from(key).to_string());
        let value = lark::json(standalone(root, schema.clone()), Style::Free);
        definitions += &format!("KEY_{index}: SPACE? {key} SPACE? \":\" SPACE?\n{rule}_{index}: {value}\n");
        members.push(Member { term: format!("KEY_{index} {rule}_{index}"), is_required });
    }
    let members = rules(&format!("{rule}_members"), members, "COMMA", "END_OBJECT");
    Some(format!("{rule}: \"{{\" {rule}_members\n{members}{definitions}"))
}
