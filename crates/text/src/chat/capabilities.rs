//! Finds out what a template can do by rendering small chats. Its source does not tell: it may name `tools` and show
//! none, or drop a message in silence.

use serde_json::{Map, Value, json};

use super::input::Chat;
use super::jinja::Jinja;
use crate::{Effort, Message, Role};

const TOOL: &str = "look_up_a_word";

/// What a chat template does by itself. [`ChatTemplate`](crate::ChatTemplate) adapts a chat to what it lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// It shows the tools.
    pub tools: bool,
    /// How the model is taught to write a call.
    pub call_format: CallFormat,
    /// A turn with several calls can be sent back.
    pub parallel_calls: bool,
    /// It shows a system message at the start.
    pub system_role: bool,
    /// It shows a system message anywhere else, in its place.
    pub later_system: bool,
    /// It shows the reasoning of a turn that came before the latest user message.
    pub keeps_reasoning: bool,
    /// The values of `reasoning_effort` that it knows, from the lowest.
    pub efforts: Vec<Effort>,
}

/// The syntax of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallFormat {
    /// Qwen2.5's and Qwen3's: `{"name": …, "arguments": …}` inside `<tool_call>` tags.
    TaggedJson,
    /// Llama 3's: the same object with no tags.
    BareJson {
        /// `arguments` or `parameters`.
        arguments_key: &'static str,
    },
    /// Qwen3.5's and Qwen3-Coder's: `<function=NAME>` and a `<parameter=KEY>` for each argument, inside `<tool_call>`.
    Xml,
}

impl Capabilities {
    pub(super) fn of(jinja: &Jinja, source: &str) -> Self {
        let shows = |messages: &[Message], tools: &[Value], words: &[&str]| {
            let text = jinja.render(Chat { messages, tools, variables: None }).unwrap_or_default();
            words.iter().try_fold(text.as_str(), |rest, word| Some(rest.split_once(word)?.1)).is_some()
        };
        let [one, two, three, four] = ["probe_one", "probe_two", "probe_three", "probe_four"];
        let tools = &[tool()];
        let takes_tools = shows(&[Message::user(one)], tools, &[TOOL]);
        let result = Message::new(Role::Tool, four);
        let two_calls = [Message::user(one), calling(&[two, three]), result.clone(), result];
        let later_system = [Message::system(one), Message::user(two), Message::system(three), Message::user(four)];
        let mut reasoned = Message::assistant(three);
        reasoned.details.insert("reasoning_content".to_owned(), two.into());
        Self {
            tools: takes_tools,
            call_format: if takes_tools { call_format(source) } else { CallFormat::TaggedJson },
            parallel_calls: !takes_tools || shows(&two_calls, tools, &[two, three]),
            system_role: shows(&later_system[..2], &[], &[one]),
            later_system: shows(&later_system, &[], &[two, three, four]),
            keeps_reasoning: shows(&[Message::user(one), reasoned, Message::user(four)], &[], &[two]),
            efforts: efforts(jinja, source),
        }
    }

    /// The known effort that is nearest to `wanted`, or the higher of two that are equally near.
    pub fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        self.efforts.iter().rev().copied().min_by_key(|&known| (known as u8).abs_diff(wanted as u8))
    }
}

fn call_format(source: &str) -> CallFormat {
    if source.contains("<function=") && source.contains("<parameter=") {
        CallFormat::Xml
    } else if source.contains("<tool_call>") {
        CallFormat::TaggedJson
    } else {
        CallFormat::BareJson {
            arguments_key: if source.contains("\"parameters\"") { "parameters" } else { "arguments" },
        }
    }
}

fn efforts(jinja: &Jinja, source: &str) -> Vec<Effort> {
    if !source.contains(Effort::VARIABLE) {
        return Vec::new();
    }
    let render = |effort: &str| {
        let variables = [("enable_thinking".to_owned(), true.into()), (Effort::VARIABLE.to_owned(), effort.into())];
        let variables = Some(&Map::from_iter(variables));
        jinja.render(Chat { messages: &[Message::user("Hi")], tools: &[], variables }).ok()
    };
    // Some templates refuse an effort that they do not know, and others take it for their default.
    let unknown = render("no such effort");
    let is_named = |name: &str| source.contains(&format!("'{name}'")) || source.contains(&format!("\"{name}\""));
    let is_known = |effort: &Effort| {
        render(effort.name()).is_some_and(|text| Some(&text) != unknown.as_ref() || is_named(effort.name()))
    };
    Effort::LEVELS.into_iter().filter(is_known).collect()
}

fn tool() -> Value {
    let word = json!({ "type": "string", "description": "A word" });
    let parameters = json!({ "type": "object", "properties": { "word": word }, "required": ["word"] });
    json!({ "type": "function", "function": { "name": TOOL, "description": "Defines a word", "parameters": parameters } })
}

fn calling(words: &[&str]) -> Message {
    // Mistral's templates want ids of nine characters.
    let call = |word| json!({ "id": "123456789", "type": "function", "function": { "name": TOOL, "arguments": { "word": word } } });
    let mut message = Message::assistant("");
    message.details.insert("tool_calls".to_owned(), words.iter().map(call).collect());
    message
}
