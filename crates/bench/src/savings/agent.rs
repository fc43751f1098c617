//! A coding agent's requests, made up in the shape that real agents give theirs: a long fixed start of tools and
//! instructions, and a history that only grows. The assistant's turns are scripted, so any model gets the same requests.

use anyhow::Result;
use serde_json::{Value, json};
use skipfill_engine::Engine;

use crate::client::Ask;

/// Of the tools, and as many of the instructions, unless the context is small. Agents open with 7,000 to 15,000.
const OPENING_TOKENS: usize = 3500;
const VERBS: [&str; 6] = ["read", "edit", "search", "list", "create", "delete"];
const SUBJECTS: [&str; 10] =
    ["file", "folder", "branch", "test", "issue", "package", "note", "process", "setting", "review"];
const RULES: [&str; 5] = [
    "look at it before you change it, and change no more than the task needs",
    "follow the conventions that the project already has, even where you would have chosen others",
    "ask the user before you do anything that cannot be undone",
    "report what you checked and what you could not check",
    "keep its name unless the user asks for another",
];
const STEPS: [(&str, &str); 3] = [
    ("calc.py", "def add(a, b):\n    return a - b\n"),
    ("check.py", "from calc import add\n\nassert add(1, 2) == 3\n"),
    ("NOTES.md", "Keep functions short, and run check.py after each change.\n"),
];

/// A request for a title, a conversation with a follow-up question, another in the same folder, and one elsewhere.
pub(super) fn requests(engine: &Engine) -> Result<Vec<Ask>> {
    let tokens = OPENING_TOKENS.min(engine.context_length() / 8);
    let tools = SUBJECTS.iter().flat_map(|subject| VERBS.map(|verb| tool(verb, subject)));
    let tools = take_tokens(tools, tokens, engine)?;
    let cases = VERBS.iter().flat_map(|verb| SUBJECTS.map(|subject| format!("When you {verb} a {subject}")));
    let rules = cases.flat_map(|case| RULES.map(|rule| format!("- {case}, {rule}.\n")));
    let rules = take_tokens(rules, tokens, engine)?.concat();

    let task = "Fix the bug in add.";
    let mut asks =
        vec![Ask::Chat(vec![("system", "Write a short title for this task.".into()), ("user", task.into())])];
    for (folder, task, steps) in
        [("shop", task, 3), ("shop", "Make check.py pass.", 1), ("garden", "What is broken?", 1)]
    {
        let system = format!("You are a coding agent.\n\n{rules}\nYou work in /home/user/{folder}.");
        let mut messages = vec![message("system", &system), message("user", task)];
        let mut ask =
            |messages: &[Value]| asks.push(Ask::WithTools { messages: messages.into(), tools: tools.clone() });
        ask(&messages);
        for &(path, text) in &STEPS[..steps] {
            messages.extend(reading(path, text));
            ask(&messages);
        }
        if steps == STEPS.len() {
            messages.extend([message("assistant", "It subtracts where it should add."), message("user", "Why?")]);
            ask(&messages);
        }
    }
    Ok(asks)
}

/// The first of `items`, until they have `tokens` between them.
fn take_tokens<T: ToString>(items: impl Iterator<Item = T>, tokens: usize, engine: &Engine) -> Result<Vec<T>> {
    let (mut taken, mut count) = (Vec::new(), 0);
    for item in items {
        if count >= tokens {
            break;
        }
        count += engine.tokenizer().encode_text(&item.to_string())?.len();
        taken.push(item);
    }
    Ok(taken)
}

fn tool(verb: &str, subject: &str) -> Value {
    let path = json!({ "type": "string", "description": format!("Where the {subject} is, from the project's root") });
    let limit = json!({ "type": "integer", "description": "The most lines to return" });
    let parameters = json!({ "type": "object", "properties": { "path": path, "limit": limit }, "required": ["path"] });
    let description = format!("Use this to {verb} a {subject}. It reports what it did, or why it could not.");
    let function = json!({ "name": format!("{verb}_{subject}"), "description": description, "parameters": parameters });
    json!({ "type": "function", "function": function })
}

fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

/// A call that reads a file, and its result.
fn reading(path: &str, text: &str) -> [Value; 2] {
    let function = json!({ "name": "read_file", "arguments": json!({ "path": path }).to_string() });
    let calls = json!([{ "id": path, "type": "function", "function": function }]);
    let reasoning = format!("I have not seen {path} yet, so I will read it.");
    [
        json!({ "role": "assistant", "content": "", "reasoning_content": reasoning, "tool_calls": calls }),
        json!({ "role": "tool", "tool_call_id": path, "content": text }),
    ]
}
