//! A tool's arguments in whichever order the model gives them. Held to the schema's order, a model that began with a
//! later argument could no longer give an earlier one.

use serde_json::Value;

use super::lark::{self, SPACE, Style, literal};
use crate::schema::{INEXACT, Keywords, alternatives, properties, standalone};

/// A rule's parameter has a bit for each member that has been written.
const MAX_MEMBERS: usize = 64;

/// The term for one argument.
pub(super) enum Member {
    /// A separator or the end comes after it.
    Plain(String),
    /// Text that only its follower ends. One term includes the separator, and the other the end.
    Text { with_separator: String, with_end: String },
}

/// How a format writes the arguments. The fields are Lark's terms.
pub(super) struct Syntax {
    pub start: &'static str,
    pub separator: &'static str,
    pub end: &'static str,
    pub no_arguments: &'static str,
    /// A terminal for all keys.
    pub any_key: &'static str,
    /// A terminal for one key.
    pub key: fn(&str) -> String,
    /// Takes a name to define things under, a key's terminal, the root schema and the value's schema.
    /// Gives the member and its definitions.
    pub member: fn(&str, &str, &Keywords, &Value) -> (Member, String),
}

pub(super) const JSON: Syntax = Syntax {
    start: r#""{""#,
    separator: "COMMA",
    end: "END_OBJECT",
    no_arguments: r#""{" END_OBJECT"#,
    any_key: r#"/"([^"\\\x00-\x1F]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/"#,
    key: |key| literal(&literal(key)),
    member: json_member,
};

/// The terminals that [`JSON`] needs.
pub(super) fn json_terminals() -> String {
    format!("SPACE: /{SPACE}/\nCOMMA: SPACE? \",\"\nEND_OBJECT: SPACE? \"}}\"\n")
}

fn json_member(name: &str, key: &str, root: &Keywords, schema: &Value) -> (Member, String) {
    let (head, value) = (name.to_uppercase(), lark::json(standalone(root, schema.clone()), Style::Free));
    (Member::Plain(format!("{head} {name}")), format!("{head}: SPACE? {key} SPACE? \":\" SPACE?\n{name}: {value}\n"))
}

/// Defines `rule`: each listed argument once at most, and any others that the schema allows.
pub(super) fn arguments(rule: &str, root: &Keywords, syntax: &Syntax) -> String {
    let Syntax { start, separator, end, no_arguments, any_key, key, member } = syntax;
    let shape = plain_shape(root);
    let mut listed = properties(&shape);
    listed.sort_by_key(|(_, _, is_required)| !is_required);
    let (count, required) = (listed.len(), listed.iter().filter(|(_, _, is_required)| *is_required).count());

    let (mut choices, mut definitions) = (Vec::new(), String::new());
    let mut add = |key: &str, schema: &Value, written: &str, condition: &str| {
        let (member, rules) = member(&format!("{rule}_{}", choices.len()), key, root, schema);
        definitions += &rules;
        choices.push(match member {
            Member::Plain(term) => format!("{term} {rule}_rest::{written} {condition}"),
            Member::Text { with_separator, with_end } => {
                format!("{with_separator} {rule}_more::{written} {condition}\n  | {with_end} {condition}")
            }
        });
    };
    let keys: Vec<_> = listed.iter().map(|(name, ..)| key(name)).collect();
    for (bit, (key, (_, schema, _))) in keys.iter().zip(&listed).enumerate() {
        add(key, schema, &format!("set_bit({bit})"), &format!("%if bit_clear({bit})"));
    }
    let other = shape.get("additionalProperties").unwrap_or(&Value::Bool(true));
    let (if_any_left, or_give_up) = if *other != false {
        let not_listed: String = keys.iter().flat_map(|key| [" & ~", key]).collect();
        add(&format!("({any_key}{not_listed})"), other, "_", "");
        (String::new(), String::new())
    } else if count == 0 {
        return format!("{rule}: {no_arguments}\n");
    } else {
        // After text, a separator is known only once it is written, even if no argument is left.
        (format!("%if not(is_ones([0:{count}]))"), format!("| \"\" %if is_ones([0:{count}])"))
    };
    let (or_none, if_complete) = if required == 0 {
        (format!("| {no_arguments}"), String::new())
    } else {
        (String::new(), format!("%if is_ones([0:{required}])"))
    };
    let choices = choices.join("\n  | ");
    format!(
        "{rule}: {start} {rule}_next::0x0 {or_none}\n\
         {rule}_next::_ : {choices}\n\
         {rule}_rest::_ : {end} {if_complete}\n  | {separator} {rule}_next::_ {if_any_left}\n\
         {rule}_more::_ : {rule}_next::_ {if_any_left} {or_give_up}\n\
         {definitions}"
    )
}

/// The one set of properties that `root` describes, or else a schema that allows any.
fn plain_shape(root: &Keywords) -> Keywords {
    let Ok([mut shape]) = <[Keywords; 1]>::try_from(alternatives(root, root)) else { return Keywords::new() };
    if shape.contains_key("patternProperties") {
        shape.shift_remove("additionalProperties");
    }
    if shape.contains_key(INEXACT) || properties(&shape).len() > MAX_MEMBERS { Keywords::new() } else { shape }
}
