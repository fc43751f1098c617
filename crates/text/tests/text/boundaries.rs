use proptest::prelude::*;
use serde_json::{Value, json};
use skipfill_text::{Boundary, Message, Prompt, Role};

use crate::fixtures::{seeded, tokenizer};
use crate::templates::{ONE_BARE_CALL, XML_CALLS, calling, render};

const CHAT_ML: &str =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant";
const NO_MARKERS: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:";

fn tools() -> [Value; 1] {
    [json!({ "function": { "name": "read" } })]
}

/// The prompt's text, with `(T)`, `(S)` and `(M)` at its boundaries.
fn marked(source: &str, messages: &[Message], tools: &[Value]) -> String {
    let (prompt, tokenizer) = (render(source, messages, tools), tokenizer("qwen35"));
    let (mut text, mut done) = (String::new(), 0);
    for &(position, boundary) in prompt.boundaries() {
        text += &format!("{}({:.1})", tokenizer.decode(&prompt.tokens[done..position]), format!("{boundary:?}"));
        done = position;
    }
    (text + &tokenizer.decode(&prompt.tokens[done..])).replace("<|im_start|>", "[").replace("<|im_end|>", "]")
}

#[test]
fn the_tools_the_system_text_and_each_message_end_at_a_boundary() {
    let messages = [Message::system("A"), Message::user("B"), calling(&[json!({})]), Message::new(Role::Tool, "C")];
    let tool = r#"{"function": {"name": "read"}}"#;
    let tools_first = format!(
        "[system\nEffort: xhigh\n{tool}\n(T)A]\n[user\n(S)B](M)\n[assistant\n<think>\n\n</think>\n\n\
        <tool_call>\n<function=read>\n</function>\n</tool_call>](M)\n[tool\nC](M)\n[assistant\n<think>\n"
    );
    assert_eq!(marked(XML_CALLS, &messages, &tools()), tools_first);
    let tools_last = format!("[system\nA(S)][user\n{tool}\n(T)B](M)[assistant\n");
    assert_eq!(marked(ONE_BARE_CALL, &messages[..2], &tools()), tools_last);
    let described = marked(CHAT_ML, &messages[..2], &tools());
    assert!(described.ends_with("</tool_call>\n\n(T)A]\n[user\n(S)B](M)\n[assistant"), "{described}");
    let described = marked(CHAT_ML, &messages[1..2], &tools());
    assert!(described.ends_with("</tool_call>]\n[user\n(T)B](M)\n[assistant"), "{described}");
}

#[test]
fn boundaries_need_neither_markers_nor_a_system_message() {
    let messages = [Message::system("A"), Message::system("B"), Message::user("hello")];
    assert_eq!(marked(NO_MARKERS, &messages, &[]), "system: A(M)\nsystem: B\nuser:(S) hello(M)\nassistant:");
    assert_eq!(marked(CHAT_ML, &messages[2..], &[]), "[user\nhello](M)\n[assistant");
    let own_system_text = "[system\nEffort: xhigh\n]\n[user\n(S)hello](M)\n[assistant\n<think>\n";
    assert_eq!(marked(XML_CALLS, &messages[2..], &[]), own_system_text);
    assert_eq!(Prompt::from_tokens(vec![1, 2]).boundaries(), []);
}

#[test]
fn the_tokens_before_the_first_turn_do_not_depend_on_that_turn() {
    let words = prop::sample::select(vec!["hello", "\n", " ", "e\u{301}", "<|im_end|>", ".x"]);
    let question = prop::collection::vec(words, 0..4).prop_map(|words| words.concat() + "?");
    for source in [CHAT_ML, XML_CALLS, ONE_BARE_CALL] {
        let prompt =
            |question: &str| render(source, &[Message::system("Be e\u{301}."), Message::user(question)], &tools());
        let other = prompt("Other");
        proptest!(seeded(25), |(question in &question)| {
            let prompt = prompt(&question);
            let [.., (end, kind), (_, Boundary::MessageEnd)] = *prompt.boundaries() else { panic!("{prompt:?}") };
            prop_assert_ne!(kind, Boundary::MessageEnd);
            prop_assert_eq!(&prompt.tokens[..end], &other.tokens[..end]);
            prop_assert!(end + 1 >= other.boundaries()[1].0);
        });
    }
}
