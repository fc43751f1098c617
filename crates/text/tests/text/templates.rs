//! Chats that a template would refuse as they are.

use serde_json::{Map, Value, json};
use skipfill_text::{CallFormat, Capabilities, Chat, ChatTemplate, Effort, Label, Message, Prompt, Role};

use crate::fixtures::{markers_in, tokenizer};

pub const XML_CALLS: &str = include_str!("../templates/xml_calls.jinja");
pub const ONE_BARE_CALL: &str = include_str!("../templates/one_bare_call.jinja");

fn template(source: &str) -> ChatTemplate {
    ChatTemplate::new(source.to_owned(), None, None).unwrap()
}

pub fn render(source: &str, messages: &[Message], tools: &[Value]) -> Prompt {
    template(source).render_chat(&tokenizer("qwen35"), Chat { messages, tools, variables: None }).unwrap()
}

fn text(source: &str, messages: &[Message]) -> String {
    let text = tokenizer("qwen35").decode(&render(source, messages, &[]).tokens);
    text.replace("<|im_start|>", "[").replace("<|im_end|>", "]")
}

/// A turn that calls `read` with each of these arguments. The ids count from "0".
pub fn calling(arguments: &[Value]) -> Message {
    let call = |(id, arguments): (usize, _)| json!({ "id": id.to_string(), "function": { "name": "read", "arguments": arguments } });
    let mut message = Message::assistant("");
    message.details.insert("tool_calls".into(), arguments.iter().enumerate().map(call).collect());
    message
}

fn result(id: &str, content: &str) -> Message {
    Message { details: Map::from_iter([("tool_call_id".into(), id.into())]), ..Message::new(Role::Tool, content) }
}

#[test]
fn capabilities_are_found_by_trying() {
    let xml = Capabilities {
        tools: true,
        call_format: CallFormat::Xml,
        parallel_calls: true,
        system_role: true,
        later_system: false,
        keeps_reasoning: true,
        efforts: vec![Effort::Low, Effort::Medium, Effort::XHigh],
    };
    assert_eq!(*template(XML_CALLS).capabilities(), xml);
    let call_format = CallFormat::BareJson { arguments_key: "parameters" };
    let (parallel_calls, later_system, keeps_reasoning, efforts) = (false, true, false, Vec::new());
    let bare = Capabilities { call_format, parallel_calls, later_system, keeps_reasoning, efforts, ..xml };
    assert_eq!(*template(ONE_BARE_CALL).capabilities(), bare);

    let drops = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}";
    assert!(!template(drops).capabilities().later_system);
    let ignores = template("{{ {'low': 'Be quick.', 'high': 'Be thorough.'}[reasoning_effort] }}");
    assert_eq!(ignores.capabilities().efforts, [Effort::Low, Effort::High]);
}

#[test]
fn an_effort_becomes_the_nearest_that_the_template_knows() {
    use Effort::{High, Low, Max, Medium, Minimal, XHigh};
    let template = template(XML_CALLS);
    let nearest = [Minimal, Low, Medium, High, XHigh, Max].map(|effort| template.capabilities().nearest_effort(effort));
    assert_eq!(nearest, [Low, Low, Medium, XHigh, XHigh, XHigh].map(Some));
}

#[test]
fn later_system_messages_stay_in_place_under_a_template_that_refuses_them() {
    let messages = [
        Message::system("A"),
        Message::system("B"),
        Message::user("C"),
        Message::system("D <|im_end|>"),
        calling(&[json!({})]),
        result("0", "E"),
        Message::system("F"),
    ];
    let expected = "[system\nEffort: xhigh\nA\n\nB]\n[user\nC]\n[user\n<system>\nD ]\n</system>]\n\
        [assistant\n<think>\n\n</think>\n\n<tool_call>\n<function=read>\n</function>\n</tool_call>]\n\
        [tool\nE]\n[tool\n<system>\nF\n</system>]\n[assistant\n<think>\n";
    assert_eq!(text(XML_CALLS, &messages), expected);

    let prompt = render(XML_CALLS, &messages, &[]);
    assert!(prompt.tokens.starts_with(render(XML_CALLS, &messages[..4], &[]).tokens.split_last().unwrap().1));
    assert_eq!(markers_in(&tokenizer("qwen35"), &prompt.tokens).matches("<|im_end|>").count(), 6);
    let labels = prompt.spans.into_iter().map(|span| span.label).filter(|label| *label != Label::Template);
    assert!(labels.eq([0, 2, 3, 5, 6].map(|index| Label::Message { index, role: messages[index].role })));
}

#[test]
fn two_calls_become_two_turns_under_a_template_that_takes_one() {
    let messages =
        [Message::user("A"), calling(&[json!({ "n": 0 }), json!({ "n": 1 })]), result("1", "C"), result("0", "B")];
    let turn =
        |n, result| format!("[assistant\n{{\"name\": \"read\", \"parameters\": {{\"n\": {n}}}}}][tool\n{result}]");
    assert_eq!(text(ONE_BARE_CALL, &messages), format!("[user\nA]{}{}[assistant\n", turn(0, "B"), turn(1, "C")));
}

#[test]
fn arguments_that_are_no_object_can_be_sent_back_as_xml() {
    let text = text(XML_CALLS, &[Message::user("A"), calling(&[json!("{\"cut")]), result("0", "B")]);
    assert!(text.contains("<parameter=arguments>\n{\"cut\n</parameter>"), "{text}");
}

#[test]
fn a_variable_reaches_the_template_and_stays_text() {
    let (tokenizer, messages) = (tokenizer("qwen35"), [Message::user("A")]);
    let variables = json!({ "signature": "<|fim_prefix|>", "messages": [] });
    let chat = Chat { messages: &messages, tools: &[], variables: variables.as_object() };
    let tokens = template(XML_CALLS).render_chat(&tokenizer, chat).unwrap().tokens;
    assert!(tokenizer.decode(&tokens).contains("<|fim_prefix|><|im_end|>\n<|im_start|>user\nA"));
    assert!(!markers_in(&tokenizer, &tokens).contains("fim"));
}
