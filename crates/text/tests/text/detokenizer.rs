use std::sync::Arc;

use skipfill_text::{Detokenizer, PromptKind, Reasoning, Stop, StopRules};

use crate::fixtures::tokenizer;

const MAY_REASON: PromptKind = PromptKind::Chat(Reasoning::Possible);

/// The text of a reply that would go on to the end of `raw`, and what ended it sooner.
fn reply(rules: StopRules, stop: &[&str], raw: &str) -> (String, Option<Stop>) {
    let tokenizer = Arc::new(tokenizer("qwen2"));
    let (tokens, end_tokens) = (tokenizer.encode_raw(raw).unwrap(), &[tokenizer.marker("<|im_end|>").unwrap()]);
    let strings: &Vec<_> = &stop.iter().map(|&text| text.to_owned()).collect();
    let mut detokenizer = Detokenizer::new(tokenizer, StopRules { end_tokens, strings, ..rules });
    let mut text = String::new();
    for (&token, count) in tokens.iter().zip(1..) {
        text += &detokenizer.push(token, count == tokens.len());
        if detokenizer.stop().is_some() {
            break;
        }
    }
    (text, detokenizer.stop())
}

fn of_kind(kind: PromptKind) -> StopRules<'static> {
    StopRules { kind, ..StopRules::default() }
}

fn stopped(text: &str, stop: &str) -> (String, Option<Stop>) {
    (text.to_owned(), Some(Stop::String(stop.to_owned())))
}

#[test]
fn a_stop_string_applies_to_the_answer_and_not_to_the_reasoning_or_its_tags() {
    for stop in ["\n", "\n\n", "think", "<", "."] {
        let thought = format!("\nOne{stop}two\n</think>\n\n");
        let rest = format!("{thought}Yes{stop}no");
        let begun = reply(of_kind(PromptKind::Chat(Reasoning::Begun)), &[stop], &rest);
        assert_eq!(begun, stopped(&format!("{thought}Yes"), stop));
        let opened = reply(of_kind(MAY_REASON), &[stop], &format!("\n<think>{rest}"));
        assert_eq!(opened, stopped(&format!("\n<think>{thought}Yes"), stop));
        assert_eq!(reply(of_kind(MAY_REASON), &[stop], &format!("Yes{stop}no")), stopped("Yes", stop));
    }
    for kind in [PromptKind::Text, PromptKind::Chat(Reasoning::Absent)] {
        assert_eq!(reply(of_kind(kind), &["."], "<think>One. Two"), stopped("<think>One", "."));
    }
    assert_eq!(reply(of_kind(MAY_REASON), &["."], "<think>One. </thi"), ("<think>One. </thi".into(), None));
}

#[test]
fn a_stop_string_that_spells_a_marker_matches_anywhere() {
    for kind in [PromptKind::Text, MAY_REASON] {
        for stop in ["<|fim_prefix|>", "\n<|fim_prefix|>", "<|fim_prefix|>x", "<|begin|><|begin|>", "</think>"] {
            assert_eq!(reply(of_kind(kind), &[stop, "."], &format!("<think>é{stop}b")), stopped("<think>é", stop));
        }
    }
}

#[test]
fn a_control_token_is_never_shown_and_its_name_matches_no_other_stop_string() {
    let raw = "a\n<|fim_prefix|>b<|begin|>c\n<|fim_prefix|>";
    assert_eq!(reply(StopRules::default(), &["\n<|fim_prefix|>x", "begin", "<|"], "a<|begin|>c"), ("ac".into(), None));
    assert_eq!(reply(StopRules::default(), &["\n<|fim_prefix|>x"], raw), ("a\nbc\n".into(), None));
    assert_eq!(reply(StopRules::default(), &["<|fim_prefix|>x", "fim", "bc"], raw), stopped("a\n", "bc"));
}

#[test]
fn the_kind_of_prompt_decides_which_tokens_end_the_reply() {
    let raw = "a<|fim_prefix|>b<|im_start|>c<|im_end|>d";
    let runs_on = StopRules { ignore_end: true, ..of_kind(MAY_REASON) };
    for (rules, text) in [
        (StopRules::default(), "abc"),
        (of_kind(MAY_REASON), "ab"),
        (runs_on, "abc"),
        (of_kind(PromptKind::Infill), "a"),
    ] {
        assert_eq!(reply(rules, &["abcd"], raw), (text.to_owned(), Some(Stop::EndToken)));
    }
}

#[test]
fn healed_bytes_are_neither_returned_nor_searched() {
    let rules = StopRules { healed_bytes: 3, ..StopRules::default() };
    assert_eq!(reply(rules, &["e"], "\nhello there"), stopped("llo th", "e"));
}
