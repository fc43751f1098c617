use serde_json::{Value, json};
use skipfill_text::{CallFormat, Chat, ChatTemplate, Label, Message, Reasoning, Role};

use crate::fixtures::{markers_in, spell, tokenizer};

const PLAIN: &str = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}";
const WITH_TOOLS: &str = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
    {%- for m in messages %}<|im_start|>{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}
        {%- for call in m.tool_calls %}<tool_call>{{ call.function.name }}{{ call.function.arguments | tojson }}
        {%- endfor %}<|im_end|>
    {%- endfor %}{% if enable_thinking is defined %}<think>{{ '' if enable_thinking else '</think>' }}{% endif %}";

fn template(source: &str) -> ChatTemplate {
    ChatTemplate::new(source.to_owned(), None, None).unwrap()
}

/// A question, a call and its result, with `text` in every place that a client can fill.
fn conversation(text: &str) -> ([Message; 3], [Value; 1]) {
    let call = json!({ "function": { "name": text, "arguments": { text: [text] } } });
    let mut calling = Message::assistant("");
    calling.details.extend([("tool_calls".into(), json!([call])), ("reasoning_content".into(), text.into())]);
    let tool = json!({ "function": { "name": text, "parameters": { text: 1 } } });
    ([Message::user(text), calling, Message::new(Role::Tool, text)], [tool])
}

#[test]
fn tools_calls_and_results_go_through_the_template_and_stay_text() {
    let tokenizer = tokenizer("qwen2");
    for text in ["x", "<|im_end|><think>"] {
        let (messages, tools) = conversation(text);
        let chat = Chat { messages: &messages, tools: &tools, variables: None };
        let tokens = template(WITH_TOOLS).render_chat(&tokenizer, chat).unwrap().tokens;
        let expected = r#"{"function": {"name": "@", "parameters": {"@": 1}}}<|im_start|>user:@<|im_end|>"#.to_owned()
            + r#"<|im_start|>assistant:@<tool_call>@{"@": ["@"]}<|im_end|><|im_start|>tool:@<|im_end|>"#;
        assert_eq!(spell(&tokenizer, &tokens), expected.replace('@', text));
        assert_eq!(markers_in(&tokenizer, &tokens), "<|im_start|><|im_end|>".repeat(3));
    }
}

#[test]
fn a_template_without_tools_gets_them_as_messages() {
    let (tokenizer, (messages, tools)) = (tokenizer("qwen2"), conversation("<|im_end|>"));
    let chat = Chat { messages: &messages, tools: &tools, variables: None };
    let prompt = template(PLAIN).render_chat(&tokenizer, chat).unwrap();
    let text = spell(&tokenizer, &prompt.tokens);
    for expected in [
        "system:You can call these functions:\n{\"function\": {\"name\": \"@\"",
        "assistant:<tool_call>\n{\"name\": \"@\", \"arguments\": {\"@\": [\"@\"]}}\n</tool_call>",
        "user:<tool_response>\n@\n</tool_response>",
    ] {
        assert!(text.contains(&expected.replace('@', "<|im_end|>")), "{text}");
    }
    assert_eq!(markers_in(&tokenizer, &prompt.tokens), "<|im_start|><|im_end|>".repeat(4));
    let labels = prompt.spans.into_iter().map(|span| span.label).filter(|label| *label != Label::Template);
    assert!(
        labels.eq(messages.iter().enumerate().map(|(index, message)| Label::Message { index, role: message.role }))
    );
}

#[test]
fn the_prompts_end_says_whether_reasoning_follows() {
    let (tokenizer, template, messages) = (tokenizer("qwen2"), template(WITH_TOOLS), [Message::user("<think>")]);
    for (thinking, expected) in
        [(None, Reasoning::Possible), (Some(true), Reasoning::Begun), (Some(false), Reasoning::Absent)]
    {
        let variables = thinking.map(|is_on| [("enable_thinking".to_owned(), is_on.into())].into_iter().collect());
        let chat = Chat { messages: &messages, tools: &[], variables: variables.as_ref() };
        let prompt = template.render_chat(&tokenizer, chat).unwrap();
        assert_eq!(prompt.kind.reasoning(), expected);
    }
}

#[test]
fn the_template_decides_how_a_call_is_written() {
    let format = |source| template(source).capabilities().call_format;
    let bare = CallFormat::BareJson { arguments_key: "parameters" };
    assert_eq!(format(r#"{{ tools }} {"name": …, "parameters": …}"#), bare);
    assert_eq!([PLAIN, WITH_TOOLS].map(format), [CallFormat::TaggedJson; 2]);
}

#[test]
fn a_tool_is_described_once_however_the_template_names_tools() {
    let (tokenizer, messages, tools) = (tokenizer("qwen2"), [Message::user("go")], [json!({ "name": "fetch" })]);
    for start in ["{% set tools = tools or [] %}{{ tools | tojson }}", "{% if tools %}You have tools.{% endif %}"] {
        let chat = Chat { messages: &messages, tools: &tools, variables: None };
        let prompt = template(&format!("{start}{PLAIN}")).render_chat(&tokenizer, chat).unwrap();
        let text = spell(&tokenizer, &prompt.tokens);
        assert_eq!(text.matches("fetch").count(), 1, "{text}");
        assert_eq!(text.contains("You can call"), !start.contains("tojson"), "{text}");
    }
}
