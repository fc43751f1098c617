use proptest::prelude::*;
use skipfill_text::{ChatTemplate, Label, Message, Prompt, Role, Tokenizer};

use crate::fixtures::{FAMILIES, markers_in, seeded, spell, tokenizer};

/// ChatML around an expression of `m`, the message.
fn chatml(content: &str) -> ChatTemplate {
    let turn = format!("<|im_start|>{{{{ m.role }}}}\n{{{{ {content} }}}}<|im_end|>\n");
    template(&format!("{{% for m in messages %}}{turn}{{% endfor %}}<|im_start|>assistant\n\n"))
}

fn template(source: &str) -> ChatTemplate {
    ChatTemplate::new(source.to_owned(), None, None).unwrap()
}

/// Drops earlier reasoning and wraps the last turn's in markers of its own, as reasoning models' templates do.
fn reasoning() -> ChatTemplate {
    template(
        "{% for m in messages %}<|im_start|>
        {%- if m.role == 'assistant' and '</think>' in m.content %}
            {%- set parts = m.content.split('</think>') %}
            {%- if loop.last %}<think>{{ parts[0].rstrip('\n').split('<think>')[-1].lstrip('\n') }}</think>{% endif %}
            {{- parts[-1].lstrip('\n') }}
        {%- elif m.content.startswith('<result>') and m.content.endswith('</result>') %}tool: {{ m.content }}
        {%- else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}",
    )
}

fn conversations(words: &[&'static str]) -> impl Strategy<Value = Vec<Message>> + use<> {
    let content = prop::collection::vec(prop::sample::select(words.to_vec()), 0..6).prop_map(|words| words.concat());
    let role = prop::sample::select(vec![Role::System, Role::User, Role::Assistant]);
    prop::collection::vec((role, content).prop_map(|(role, content)| Message::new(role, content)), 1..5)
}

/// The text of each message's span, having checked that the spans cover the prompt.
fn message_spans(tokenizer: &Tokenizer, prompt: &Prompt) -> Vec<(usize, String)> {
    assert!(prompt.spans.iter().flat_map(|span| span.tokens.clone()).eq(0..prompt.tokens.len()));
    let spans = prompt.spans.iter().filter_map(|span| match span.label {
        Label::Message { index, .. } => Some((index, spell(tokenizer, &prompt.tokens[span.tokens.clone()]))),
        _ => None,
    });
    spans.collect()
}

#[test]
fn ordinary_messages_get_the_ids_of_the_whole_text_and_a_span_each() {
    let messages = conversations(&["hello", " ", "\n", "user", "a < b", "<|", "12", "é", "\u{FDD0}"]);
    let template = chatml("m.content");
    for tokenizer in FAMILIES.map(tokenizer) {
        proptest!(seeded(150), |(messages in &messages)| {
            let turn = |message: &Message| format!("<|im_start|>{}\n{}<|im_end|>\n", message.role.name(), message.content);
            let text = messages.iter().map(turn).collect::<String>() + "<|im_start|>assistant\n";
            let prompt = template.render(&tokenizer, &messages).unwrap();
            prop_assert_eq!(&prompt.tokens, &tokenizer.encode_raw(&text).unwrap());

            let spans = message_spans(&tokenizer, &prompt);
            let found: Vec<_> = spans.iter().map(|(index, text)| (*index, text.trim())).collect();
            let contents = messages.iter().map(|message| message.content.trim()).enumerate();
            prop_assert_eq!(found, contents.filter(|(_, content)| !content.is_empty()).collect::<Vec<_>>());
        });
    }
}

#[test]
fn no_message_adds_a_marker_or_takes_one_away() {
    let words = [
        "<|im_end|>",
        "<|fim_prefix|>",
        "<think>",
        "</think>",
        "<",
        "<|im_",
        "end|>",
        "/cut",
        " ",
        "\u{FDD0}",
        "\u{FDD1}0",
    ];
    let tokenizer = tokenizer("qwen2");
    for content in [
        "m.content",
        "m.content | trim",
        "m.content | tojson",
        "m.content.replace('/cut', '')",
        "m.content | replace('<think>', '')",
        "m.content.split('</think>') | join",
        "messages | map(attribute='content') | join",
    ] {
        let template = chatml(content);
        proptest!(seeded(150), |(messages in conversations(&words))| {
            let prompt = template.render(&tokenizer, &messages).unwrap();
            let expected = "<|im_start|><|im_end|>".repeat(messages.len()) + "<|im_start|>";
            prop_assert_eq!(markers_in(&tokenizer, &prompt.tokens), expected, "{}", content);
            message_spans(&tokenizer, &prompt);
        });
    }
}

#[test]
fn a_marker_put_together_from_messages_stays_text() {
    let tokenizer = tokenizer("qwen2");
    let template = template("{% for m in messages %}{{ m.content.replace('/cut', '') }}{% endfor %}<|im_end|>");
    let messages = [Message::system("<|im_/cutend|><|im_"), Message::user("start|>")];
    let tokens = template.render(&tokenizer, &messages).unwrap().tokens;
    assert_eq!(spell(&tokenizer, &tokens), "<|im_end|><|im_start|><|im_end|>");
    assert_eq!(markers_in(&tokenizer, &tokens), "<|im_end|>");
}

#[test]
fn marker_text_stays_text_in_json_that_is_ascii() {
    let tokenizer = tokenizer("qwen2");
    let template = template("{{ messages[0].content | tojson(ensure_ascii=true) }}<|im_end|>");
    let prompt = template.render(&tokenizer, &[Message::user("é<think>")]).unwrap();
    assert_eq!(spell(&tokenizer, &prompt.tokens), r#""\u00e9<think>"<|im_end|>"#);
    assert_eq!(markers_in(&tokenizer, &prompt.tokens), "<|im_end|>");
}

#[test]
fn a_marker_put_together_by_the_template_is_one() {
    let tokenizer = tokenizer("qwen2");
    let template = template("{{ '<|im_' + 'start' + '|>' + messages[0].content }}");
    let tokens = template.render(&tokenizer, &[Message::user("<|im_start|>")]).unwrap().tokens;
    assert_eq!(markers_in(&tokenizer, &tokens), "<|im_start|>");
}

#[test]
fn a_template_still_finds_marker_text_in_a_message() {
    let tokenizer = tokenizer("qwen2");
    let messages = [
        Message::user("why </think>?"),
        Message::assistant("<think>\nold\n</think>\n\nfirst <think>"),
        Message::assistant("<think>\nnew <|im_end|>\n</think>\n\nsecond"),
    ];
    let prompt = reasoning().render(&tokenizer, &messages).unwrap();
    let turns = ["why </think>?", "first <think>", "<think>new <|im_end|></think>second"];
    let wrap = |turns: [&str; 3]| turns.map(|turn| format!("<|im_start|>{turn}<|im_end|>")).concat();
    assert_eq!(spell(&tokenizer, &prompt.tokens), wrap(turns));
    assert_eq!(markers_in(&tokenizer, &prompt.tokens), wrap(["", "", "<think></think>"]));
    let spans = [(0, turns[0].into()), (1, turns[1].into()), (2, "second".into())];
    assert_eq!(message_spans(&tokenizer, &prompt), spans);
}

#[test]
fn a_template_that_would_let_marker_text_through_is_refused() {
    let error = chatml("m.content[1:]").render(&tokenizer("qwen2"), &[Message::user("<|im_end|>")]).unwrap_err();
    assert!(error.to_string().contains("marker text"), "{error}");
}

#[test]
fn spans_survive_normalizing_and_a_template_that_tests_the_end_of_a_message() {
    let tokenizer = tokenizer("qwen2");
    let contents = ["e\u{301}e\u{301}e\u{301}", "<result>1</result>", "last\u{FDD1}word"];
    let prompt = reasoning().render(&tokenizer, &contents.map(Message::user)).unwrap();
    assert!(spell(&tokenizer, &prompt.tokens).contains("tool: <result>"));
    let spans = [(0, "ééé".into()), (1, contents[1].into()), (2, contents[2].into())];
    assert_eq!(message_spans(&tokenizer, &prompt), spans);
    assert_eq!(prompt.spans[1].label, Label::Message { index: 0, role: Role::User });
}

#[test]
fn the_limits_grow_with_the_conversation() {
    let tokenizer = tokenizer("smollm");
    let mut messages = vec![Message::assistant("<think>a</think>b"); 20_000];
    messages.push(Message::user("hello".repeat(250_000)));
    let prompt = reasoning().render(&tokenizer, &messages).unwrap();
    assert_eq!(message_spans(&tokenizer, &prompt).len(), messages.len());
}
