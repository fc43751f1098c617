//! Changes to a template's source, for what minijinja has no hook.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The function that is called with each value that has been given a name.
pub(super) const ON_ASSIGNMENT: &str = "_assigned";
const STRING: &str = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;

static STRINGS: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("(?s){STRING}")).expect("it is sound"));
/// A statement's tag. Comments, raw blocks and expressions match too, so that no text in them is taken for one.
static TAGS: LazyLock<Regex> = LazyLock::new(|| {
    let code = format!(r#"(?:{STRING}|[^"'])*?"#);
    let others = format!(r"\{{#.*?#\}}|\{{%[-+\s]*raw[-+\s]*%\}}.*?\{{%[-+\s]*endraw[-+\s]*%\}}|\{{\{{{code}\}}\}}");
    let statement = format!(r"(?<open>\{{%[-+]?\s*)(?<keyword>[a-z]+)(?<rest>{code})(?<close>[-+]?%\}})");
    Regex::new(&format!("(?s){others}|{statement}")).expect("it is sound")
});

/// It renders the same text, and keeps its lines.
pub(super) fn rewrite(source: &str) -> String {
    let rewritten = TAGS.replace_all(source, |tag: &Captures| {
        let [open, keyword, rest, close] =
            ["open", "keyword", "rest", "close"].map(|name| tag.name(name).map_or("", |part| part.as_str()));
        let names = match keyword {
            // It marks the assistant's text for training, and renders as a plain scope.
            "generation" | "endgeneration" => {
                return [open, &keyword.replace("generation", "with"), rest, close].concat();
            }
            "set" => targets(rest),
            "macro" => parameters(rest),
            _ => None,
        };
        let call = names.map(|names| format!(" %}}{{% do {ON_ASSIGNMENT}({}) ", names.replace('\n', " ")));
        call.map_or_else(|| tag[0].to_owned(), |call| [open, keyword, rest, &call, close].concat())
    });
    rewritten.into_owned()
}

/// `None` for a block, which can only assign text.
fn targets(assignment: &str) -> Option<String> {
    assignment.split_once('=').filter(|(targets, _)| !targets.contains('|')).map(|(targets, _)| targets.to_owned())
}

fn parameters(signature: &str) -> Option<String> {
    let signature = STRINGS.replace_all(signature, "''");
    let names = signature.split_once('(')?.1.split(',').filter_map(|part| part.split(['=', ')']).next()).map(str::trim);
    let is_name =
        |name: &&str| !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    Some(names.filter(is_name).collect::<Vec<_>>().join(", "))
}
