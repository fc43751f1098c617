//! Reads JSON Schemas, as far as tool calls and validators need to.

use regex_syntax::hir::{Hir, HirKind, Look};
use serde_json::{Map, Value, json};

pub(crate) type Keywords = Map<String, Value>;

/// The key of llguidance's own options in a schema.
pub(crate) const OPTIONS: &str = "x-guidance";
/// Stands in an [alternative](alternatives) whose parts could not be joined exactly.
pub(crate) const INEXACT: &str = "conflicting allOf, anyOf or $ref";
/// References may form a cycle, or double at every step.
const MAX_STEPS: usize = 1024;
/// Their values map names, which may be any word, to schemas.
const SCHEMA_MAPS: [&str; 5] = ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas"];
const ANNOTATIONS: [&str; 4] = ["title", "description", "default", "examples"];

/// The kinds of JSON value. An integer is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonType {
    String,
    Number,
    Boolean,
    Null,
    Array,
    Object,
}

impl JsonType {
    const ALL: [Self; 6] = [Self::String, Self::Number, Self::Boolean, Self::Null, Self::Array, Self::Object];

    pub fn name(self) -> &'static str {
        ["string", "number", "boolean", "null", "array", "object"][self as usize]
    }

    /// The types that one of a schema's [`alternatives`] allows.
    pub fn allowed_by(alternative: &Keywords) -> Vec<Self> {
        let named = alternative.get("type").and_then(Value::as_str).map(|name| name.replace("integer", "number"));
        let is_allowed = |kind: &Self| {
            named.as_ref().is_none_or(|name| name == kind.name())
                && listed_values(alternative).is_none_or(|values| values.iter().any(|value| Self::of(value) == *kind))
        };
        Self::ALL.into_iter().filter(is_allowed).collect()
    }

    pub fn of(value: &Value) -> Self {
        match value {
            Value::String(_) => Self::String,
            Value::Number(_) => Self::Number,
            Value::Bool(_) => Self::Boolean,
            Value::Null => Self::Null,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

/// The values of `const` or `enum`.
pub(crate) fn listed_values(schema: &Keywords) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| Some(schema.get("enum")?.as_array()?))
}

/// Rewrites the top level of `schema` as alternatives that have no `$ref`, `allOf`, `anyOf`, `oneOf` or list of types.
/// References lead into `root`.
pub(crate) fn alternatives(root: &Keywords, schema: &Keywords) -> Vec<Keywords> {
    let (mut open, mut found, mut steps) = (vec![schema.clone()], Vec::new(), 0);
    while let Some(mut schema) = open.pop() {
        let mut take = |key| schema.shift_remove(key);
        let choices = if let Some(Value::String(reference)) = take("$ref") {
            vec![vec![resolve(root, &reference).unwrap_or_else(|| json!({ INEXACT: true }))]]
        } else if let Some(Value::Array(parts)) = take("allOf") {
            vec![parts]
        } else if let Some(Value::Array(branches)) = take("anyOf").or_else(|| take("oneOf")) {
            branches.into_iter().map(|branch| vec![branch]).collect()
        } else if let Some(Value::Array(types)) = schema.get("type").cloned() {
            schema.shift_remove("type");
            types.into_iter().map(|name| vec![json!({ "type": name })]).collect()
        } else {
            found.push(schema);
            continue;
        };
        steps += choices.len();
        if steps > MAX_STEPS {
            return vec![Keywords::from_iter([(INEXACT.to_owned(), true.into())])];
        }
        open.extend(choices.into_iter().rev().map(|parts| parts.into_iter().fold(schema.clone(), join)));
    }
    found
}

fn resolve(root: &Keywords, reference: &str) -> Option<Value> {
    let path = reference.strip_prefix("#/")?;
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    root.get(first)?.pointer(rest).cloned()
}

fn join(mut schema: Keywords, part: Value) -> Keywords {
    let Value::Object(part) = part else { return schema };
    for (key, value) in part {
        let conflicts = schema.get(&key).is_some_and(|own| *own != value) && !ANNOTATIONS.contains(&key.as_str());
        schema.extend(conflicts.then(|| (INEXACT.to_owned(), true.into())));
        schema.insert(key, value);
    }
    schema
}

/// The key and the schema of each property that an object may have by name, and whether it is required.
pub(crate) fn properties(shape: &Keywords) -> Vec<(&str, &Value, bool)> {
    let declared = shape.get("properties").and_then(Value::as_object);
    let required: Vec<&str> =
        shape.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect();
    let other = shape.get("additionalProperties").unwrap_or(&Value::Bool(true));
    let undeclared = required.iter().filter(|key| declared.is_none_or(|declared| !declared.contains_key(**key)));
    let declared = declared.into_iter().flatten().map(|(key, schema)| (key.as_str(), schema));
    let allowed = declared.chain(undeclared.map(|&key| (key, other))).filter(|(_, schema)| **schema != false);
    allowed.map(|(key, schema)| (key, schema, required.contains(&key))).collect()
}

/// A part of `root` as a schema of its own, in which references still lead where they did.
pub(crate) fn standalone(root: &Keywords, part: Value) -> Value {
    let mut schema = json!({ "allOf": [part] });
    if schema.to_string().contains("\"$ref\"") {
        let mut root = root.clone();
        root.retain(|key, _| !["$id", "$schema", OPTIONS].contains(&key.as_str()));
        schema["$defs"] = json!({ "tool": root });
        for_each_schema(&mut schema, &|keywords| {
            if let Some(Value::String(reference)) = keywords.get_mut("$ref")
                && let Some(path) = reference.strip_prefix('#')
            {
                *reference = format!("#/$defs/tool{path}");
            }
        });
    }
    if let Some(options) = root.get(OPTIONS) {
        schema[OPTIONS] = options.clone();
    }
    schema
}

/// Calls `visit` for `schema` and each schema inside it.
fn for_each_schema(schema: &mut Value, visit: &impl Fn(&mut Keywords)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| for_each_schema(schema, visit)),
        Value::Object(keywords) => {
            visit(keywords);
            for (key, value) in keywords {
                match value.as_object_mut().filter(|_| SCHEMA_MAPS.contains(&key.as_str())) {
                    Some(named) => named.values_mut().for_each(|schema| for_each_schema(schema, visit)),
                    None if key == "const" || key == "enum" => {}
                    None => for_each_schema(value, visit),
                }
            }
        }
        _ => {}
    }
}

/// The schema without what a grammar cannot enforce, such as `uniqueItems` or a pattern with a look-ahead.
pub(crate) fn as_far_as_enforceable(mut schema: Value) -> Value {
    for_each_schema(&mut schema, &|keywords| {
        if keywords.get("pattern").and_then(Value::as_str).is_some_and(|pattern| !is_enforceable(pattern)) {
            keywords.shift_remove("pattern");
        }
        let by_pattern = keywords.get("patternProperties").and_then(Value::as_object);
        if by_pattern.is_some_and(|patterns| !patterns.keys().all(|pattern| is_enforceable(pattern))) {
            // The keys that the patterns allowed must stay allowed.
            keywords.retain(|key, _| key != "patternProperties" && key != "additionalProperties");
        }
    });
    if let Some(keywords) = schema.as_object_mut() {
        keywords.insert(OPTIONS.to_owned(), json!({ "lenient": true, "coerce_one_of": true }));
    }
    schema
}

/// Removes the keywords under which llguidance refuses valid values. It takes an object's keys in one order only, and
/// only the common forms of a `format`.
pub(crate) fn loosen(schema: &mut Value) {
    const REMOVED: [&str; 5] = ["format", "properties", "required", "additionalProperties", "patternProperties"];
    for_each_schema(schema, &|keywords| {
        let lists_objects = listed_values(keywords).is_some_and(|values| values.iter().any(holds_object));
        keywords.retain(|key, _| match key.as_str() {
            "const" | "enum" => !lists_objects,
            key => !REMOVED.contains(&key),
        });
    });
}

fn holds_object(value: &Value) -> bool {
    value.is_object() || value.as_array().is_some_and(|items| items.iter().any(holds_object))
}

/// llguidance takes no look-around and no back-reference, and anchors only at a pattern's ends.
fn is_enforceable(pattern: &str) -> bool {
    regex_syntax::parse(pattern).is_ok_and(|pattern| has_only_outer_anchors(&pattern, true, true))
}

fn has_only_outer_anchors(part: &Hir, is_first: bool, is_last: bool) -> bool {
    match part.kind() {
        HirKind::Look(look) => (*look == Look::Start && is_first) || (*look == Look::End && is_last),
        HirKind::Capture(group) => has_only_outer_anchors(&group.sub, is_first, is_last),
        HirKind::Alternation(parts) => parts.iter().all(|part| has_only_outer_anchors(part, is_first, is_last)),
        HirKind::Concat(parts) => (1..)
            .zip(parts)
            .all(|(count, part)| has_only_outer_anchors(part, is_first && count == 1, is_last && count == parts.len())),
        _ => part.properties().look_set().is_empty(),
    }
}
