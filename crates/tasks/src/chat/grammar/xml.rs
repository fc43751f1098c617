//! A tool's arguments as `<parameter=KEY>` elements, as a template writes them. llguidance compiles the JSON values.
//! Strings have no quotes and no escapes here, so their keywords become regular expressions.

use std::fmt::Write;

use regex_syntax::hir::Look;
use serde_json::{Value, json};

use super::lark::{self, Style, literal};
use crate::schema::{INEXACT, JsonType, Keywords, alternatives, listed_values, properties, standalone};

pub(super) const SHARED_RULES: &str = r#"any_value[lazy]: /(?s:.*)/ END_VALUE
END_VALUE: "\n</parameter>\n"
ONE_VALUE: ~/(?s:.*)\n<\/parameter>(?s:.*)/ & /(?s:.*)/
"#;
/// Keywords that are not enforced on the object of arguments, or on an argument that is a string.
const UNENFORCED: [&str; 10] = [
    INEXACT,
    "not",
    "if",
    "minProperties",
    "maxProperties",
    "patternProperties",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
];
const DATE: &str = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|\d\d(0[48]|[2468][048]|[13579][26])-02-29";
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
const HOST: &str = r"[a-zA-Z\d]+(-+[a-zA-Z\d]+)*(\.[a-zA-Z\d]+(-+[a-zA-Z\d]+)*)*";
const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";

/// Defines `rule`, which ends with `</function>`. The error is a keyword of a strict schema that cannot be enforced.
pub(super) fn arguments(rule: &str, root: &Keywords, is_strict: bool) -> Result<String, String> {
    let mut writer = RuleWriter { rule, root, is_strict, definitions: String::new(), count: 0 };
    let shapes =
        alternatives(root, root).iter().map(|shape| writer.parameters(shape)).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{rule}: {}\n{}", shapes.join(" | "), writer.definitions))
}

struct RuleWriter<'a> {
    rule: &'a str,
    root: &'a Keywords,
    is_strict: bool,
    definitions: String,
    count: usize,
}

impl RuleWriter<'_> {
    fn parameters(&mut self, shape: &Keywords) -> Result<String, String> {
        self.check(shape, &["const", "enum"])?;
        let mut terms = String::new();
        for (key, schema, is_required) in properties(shape) {
            let term = format!("{} {}", literal(&format!("<parameter={key}>\n")), self.value(schema)?);
            _ = write!(terms, "({term}){} ", if is_required { "" } else { "?" });
        }
        let other = shape.get("additionalProperties").unwrap_or(&Value::Bool(true));
        if !shape.contains_key("properties") && *other != false {
            _ = write!(terms, r"(/<parameter=[^<>\n]+>\n/ {})* ", self.value(other)?);
        }
        Ok(terms + &literal("</function>"))
    }

    /// A term for a value and its closing tag.
    fn value(&mut self, schema: &Value) -> Result<String, String> {
        let Some(keywords) = schema.as_object() else { return Ok("any_value".to_owned()) };
        let (mut choices, mut other_types) = (Vec::new(), Vec::new());
        for alternative in alternatives(self.root, keywords) {
            let types = JsonType::allowed_by(&alternative);
            if types.contains(&JsonType::String) {
                let Some(string) = self.string(&alternative)? else { return Ok("any_value".to_owned()) };
                choices.push(self.define(&format!("({string}) END_VALUE"), true));
            }
            other_types.extend(types.into_iter().filter(|kind| *kind != JsonType::String).map(JsonType::name));
        }
        if choices.is_empty() || !other_types.is_empty() {
            other_types.sort_unstable();
            other_types.dedup();
            let schema =
                if choices.is_empty() { schema.clone() } else { json!({ "allOf": [schema, { "type": other_types }] }) };
            let json = self.define(&lark::json(standalone(self.root, schema), Style::Template), false);
            choices.push(format!("{json} END_VALUE"));
        }
        Ok(format!("({})", choices.join(" | ")))
    }

    /// A terminal for the strings that `schema` allows, or `None` if it allows all.
    fn string(&self, schema: &Keywords) -> Result<Option<String>, String> {
        self.check(schema, &[])?;
        let mut conditions = Vec::new();
        if let Some(values) = listed_values(schema) {
            let strings: Vec<_> = values.iter().filter_map(Value::as_str).map(literal).collect();
            conditions.push(format!("({})", strings.join(" | ")));
        }
        let [least, most] = ["minLength", "maxLength"].map(|key| schema.get(key).and_then(Value::as_u64));
        if least.is_some() || most.is_some() {
            let most = most.map(|most| most.to_string()).unwrap_or_default();
            conditions.push(format!("/(?s:.){{{},{most}}}/", least.unwrap_or(0)));
        }
        if let Some(pattern) = schema.get("pattern").and_then(Value::as_str) {
            conditions.push(containing(pattern).ok_or("pattern")?);
        }
        match schema.get("format").and_then(Value::as_str).map(format_pattern) {
            Some(Some(pattern)) => conditions.push(regex(&pattern)),
            Some(None) if self.is_strict => return Err("format".to_owned()),
            _ => {}
        }
        Ok((!conditions.is_empty()).then(|| conditions.join(" & ") + " & ONE_VALUE"))
    }

    fn check(&self, schema: &Keywords, also_unenforced: &[&str]) -> Result<(), String> {
        let found = UNENFORCED.iter().chain(also_unenforced).find(|keyword| schema.contains_key(**keyword));
        found.filter(|_| self.is_strict).map_or(Ok(()), |keyword| Err((*keyword).to_owned()))
    }

    /// Gives `body` a name of its own. Lark's terminals have names in capitals.
    fn define(&mut self, body: &str, is_terminal: bool) -> String {
        self.count += 1;
        let name = format!("{}_{}", self.rule, self.count);
        let name = if is_terminal { name.to_uppercase() } else { name };
        _ = writeln!(self.definitions, "{name}: {body}");
        name
    }
}

/// A schema's pattern may match anywhere in the string, unless it has anchors.
fn containing(pattern: &str) -> Option<String> {
    let anchors = regex_syntax::parse(pattern).ok()?.properties().look_set();
    let [before, after] = [Look::Start, Look::End].map(|anchor| if anchors.contains(anchor) { "" } else { "(?s:.*)" });
    Some(regex(&format!("{before}(?:{pattern}){after}")))
}

/// As Lark writes a regular expression. In a schema, `\d` and `\w` mean ASCII only.
fn regex(pattern: &str) -> String {
    let (mut written, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character, (character == '\\').then(|| characters.next()).flatten()) {
            (_, Some('d')) => written += "[0-9]",
            (_, Some('w')) => written += "[0-9A-Za-z_]",
            (_, Some(escaped)) => written.extend(['\\', escaped]),
            ('/', _) => written += r"\/",
            ('\n', _) => written += r"\n",
            _ => written.push(character),
        }
    }
    format!("/{written}/")
}

/// Every match is valid in the format, though a few rare forms, such as a leap second, do not match.
fn format_pattern(format: &str) -> Option<String> {
    Some(match format {
        "date" => DATE.to_owned(),
        "time" => TIME.to_owned(),
        "date-time" => format!("({DATE})T{TIME}"),
        "duration" => {
            r"P(\d+W|\d+D|(\d+D)?T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)|\d+M(\d+D)?|\d+Y(\d+M(\d+D)?)?)".to_owned()
        }
        "hostname" => HOST.to_owned(),
        "email" => format!(r"[\w+-]+(\.[\w+-]+)*@{HOST}"),
        "ipv4" => format!(r"({OCTET}\.){{3}}{OCTET}"),
        "ipv6" => r"([\da-f]{1,4}:){7}[\da-f]{1,4}|(([\da-f]{1,4}:){1,4}|:)((:[\da-f]{1,4}){1,3}|:)".to_owned(),
        "uuid" => r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}".to_owned(),
        "uri" => r"[a-z][a-z\d+.-]*:([\w.~:/?@!$&'()*+,;=-]|%[\da-fA-F]{2})*(#[\w.~:/?@-]*)?".to_owned(),
        _ => return None,
    })
}
