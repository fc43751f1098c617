use std::thread;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use skipfill_context::{Assembler, Error, InfillRequest, Layout};
use skipfill_text::{Label, Prompt};

use crate::fixtures::*;

const FRAGMENTS: &[&str] = &[
    "let",
    " ",
    "    ",
    "\t",
    "\n",
    "\n\n",
    ";\n",
    "()",
    "(",
    ")",
    "]",
    "}",
    "\"",
    "'",
    "x",
    "name",
    "=",
    "12",
    "é",
    "ééé",
    "日本語",
    "🦀",
    "<|fim_middle|>",
    "<|endoftext|>",
];

fn text(fragments: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    prop::collection::vec(select(FRAGMENTS), fragments).prop_map(|fragments| fragments.concat())
}

/// The text on each side of the cursor after each edit: a jump or not, some backspaces, and some typing.
fn sessions() -> impl Strategy<Value = Vec<(String, String)>> {
    let edit =
        (prop::option::weighted(0.2, any::<Index>()), 0..3_usize, prop_oneof![9 => text(0..3), 1 => text(0..150)]);
    (prop_oneof![text(0..20), text(500..1500)], any::<bool>(), prop::collection::vec(edit, 1..20)).prop_map(
        |(start, is_one_line, edits)| {
            let (mut before, mut after) = (if is_one_line { start.replace('\n', "") } else { start }, String::new());
            let apply = |(jump, backspaces, typed): (Option<Index>, usize, String)| {
                if let Some(jump) = jump {
                    before += &after;
                    after = before.split_off(before.floor_char_boundary(jump.index(before.len() + 1)));
                }
                (0..backspaces).for_each(|_| _ = before.pop());
                before += &typed;
                (before.clone(), after.clone())
            };
            edits.into_iter().map(apply).collect()
        },
    )
}

fn prompts(assembler: &Assembler, session: &[(String, String)], namespace: &str) -> Vec<Prompt> {
    let prompt = |(before, after): &(String, String)| {
        assembler.assemble(&InfillRequest { namespace, ..request(before, after) }).unwrap().prompt
    };
    session.iter().map(prompt).collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_prompt_is_exactly_the_text_around_the_cursor(
        session in sessions(),
        layout in select(&[Layout::Anchored, Layout::Anchored, Layout::Classic]),
        context in select(&[1040, 1400, 32_768]),
    ) {
        let assembler = Assembler::new(CODER.clone(), context);
        for (before, after) in &session {
            let infill = assembler.assemble(&InfillRequest { layout, ..request(before, after) }).unwrap();
            let [head, prefix, suffix, middle] = parts(&infill.prompt);
            prop_assert!(head.is_empty() && infill.prompt.tokens.len() <= context);
            prop_assert_eq!(infill.prompt.tokens.iter().filter(|&&id| CODER.is_control(id)).count(), 3);

            let seen = CODER.decode(prefix) + &CODER.decode(middle) + &infill.healed;
            prop_assert!(before.ends_with(&seen));
            prop_assert!(seen == *before || prefix.len() + middle.len() >= 768);
            prop_assert!(infill.healed.len() <= CODER.last_piece_length(before).unwrap());
            prop_assert!(middle.len() + CODER.encode_text(&infill.healed).unwrap().len() <= 256);
            prop_assert!(layout == Layout::Anchored || middle.is_empty() && infill.healed.is_empty());

            let rest = after.split('\n').next().unwrap();
            let may_leave = layout == Layout::Anchored && rest.chars().all(|character| ")]}\"' \t".contains(character));
            let is_suffix_of = |text: &str| {
                let shown = CODER.decode(suffix);
                text == shown || text.starts_with(&shown) && suffix.len() >= 254
            };
            prop_assert!(is_suffix_of(after) || may_leave && is_suffix_of(&after[rest.len()..]));
        }
    }

    #[test]
    fn repeats_and_other_namespaces_change_no_prompt(session in sessions(), other in sessions()) {
        let expected = prompts(&assembler(), &session, "mine");
        let assembler = assembler();
        for (index, step) in session.iter().enumerate() {
            prompts(&assembler, &[other[index % other.len()].clone(), session[session.len() - 1].clone()], "theirs");
            let twice = prompts(&assembler, &[step.clone(), step.clone()], "mine");
            prop_assert_eq!(twice, vec![expected[index].clone(); 2]);
        }
    }

    #[test]
    fn a_repeat_gets_the_same_prompt_while_a_window_slides(text in text(20..80), width in 1..120_usize) {
        let assembler = assembler();
        for (cursor, _) in text.char_indices() {
            let sent = &text[text.floor_char_boundary(cursor.saturating_sub(width))..cursor];
            prop_assert_eq!(infill(&assembler, sent, "").prompt, infill(&assembler, sent, "").prompt);
        }
    }

    #[test]
    fn crlf_and_a_byte_order_mark_change_no_token(session in sessions()) {
        let saved = |text: &str| text.replace('\n', "\r\n");
        let windows: Vec<_> =
            session.iter().map(|(before, after)| (format!("\u{FEFF}{}", saved(before)), saved(after))).collect();
        prop_assert_eq!(prompts(&assembler(), &windows, ""), prompts(&assembler(), &session, ""));
    }
}

/// What each keystroke of `typed` costs, when an editor sends the last 256 lines and adds closing brackets.
fn typing_costs(layout: Layout, above: &str, typed: &str) -> Vec<usize> {
    let (assembler, mut earlier, mut text) = (assembler(), Vec::new(), above.to_owned());
    let mut type_one = |character| {
        text.push(character);
        let start = text.rmatch_indices('\n').nth(256).map_or(0, |(at, _)| at + 1);
        let after = ")".repeat(text.matches('(').count() - text.matches(')').count()) + "\n" + &source("below", 64);
        let request = InfillRequest { layout, ..request(&text[start..], &after) };
        computed(&mut earlier, assembler.assemble(&request).unwrap().prompt)
    };
    typed.chars().map(&mut type_one).skip(1).collect()
}

#[test]
fn a_keystroke_costs_a_few_tokens_while_the_window_slides() {
    let typed = "    let a = f(g(1), 2);\n\n    let b = a;\n    h(b);\n";
    for above in [source("above", 400), "    let x = x;\n".repeat(400), String::new()] {
        let costs = typing_costs(Layout::Anchored, &above, typed);
        assert!(costs.iter().all(|&cost| cost <= 3), "{costs:?}");
        assert!(typing_costs(Layout::Classic, &above, typed).iter().filter(|&&cost| cost > 254).count() > 40);
    }
}

#[test]
fn a_short_window_that_slides_gives_up_its_top_to_stay_cached() {
    let (above, typed) = (source("above", 100), source("typed", 25));
    for (width, by_lines) in [(300, false), (900, false), (1200, false), (600, true)] {
        let (assembler, mut earlier, mut misses) = (assembler(), Vec::new(), 0);
        for count in 0..typed.len() {
            let text = [&above, &typed[..count]].concat();
            let sent = &text[text.len() - width..];
            let sent = if by_lines { sent.split_once('\n').unwrap().1 } else { sent };
            let infill = infill(&assembler, sent, "\n");
            let [_, prefix, _, middle] = parts(&infill.prompt);
            let seen = CODER.decode(&[prefix, middle].concat()) + &infill.healed;
            assert!(sent.ends_with(&seen) && 3 * seen.len() >= 2 * sent.len(), "{seen:?} of {sent:?}");
            misses += usize::from(computed(&mut earlier, infill.prompt) > width / 4);
        }
        // The first three, and one each time that the window has slid by an eighth.
        assert!(misses <= 3 + 8 * typed.len() / width, "{misses} of {} at {width}", typed.len());
    }
}

#[test]
fn a_client_that_slides_is_still_known_after_a_jump() {
    let (assembler, mut earlier) = (assembler(), Vec::new());
    let mut misses_in = |text: String| {
        let cost = |end| computed(&mut earlier, infill(&assembler, &text[end - 600..end], "\n").prompt);
        (700..730).map(cost).filter(|&cost| cost > 100).count()
    };
    assert_eq!([source("first", 40), source("second", 40)].map(&mut misses_in), [3, 1]);
}

#[test]
fn a_suffix_that_loses_its_last_line_keeps_the_rest_cached() {
    let (assembler, mut earlier) = (assembler(), Vec::new());
    let mut cost = |typed: &str, lines_below| {
        let (before, after) = (source("above", 10) + typed, format!("\n{}", source("below", lines_below)));
        computed(&mut earlier, infill(&assembler, &before, &after).prompt)
    };
    cost("a;", 10);
    assert!(cost("a;\nb = c", 9) < 10);
}

#[test]
fn a_window_whose_both_ends_move_gives_up_its_last_lines_to_stay_cached() {
    let (assembler, mut earlier, text) = (assembler(), Vec::new(), source("above", 40));
    let mut cost = |typed: usize| {
        let after = format!("\n{}", source("below", 9 + typed % 2));
        let prompt = infill(&assembler, &text[100 + typed..700 + typed], &after).prompt;
        let shown = CODER.decode(parts(&prompt)[2]);
        assert!(after.starts_with(&shown) && 3 * shown.len() >= 2 * after.len(), "{shown:?}");
        assert_eq!(infill(&assembler, &text[100 + typed..700 + typed], &after).prompt, prompt);
        computed(&mut earlier, prompt)
    };
    let costs: Vec<usize> = (0..40).map(&mut cost).collect();
    assert!(costs[5..].iter().all(|&cost| cost <= 3), "{costs:?}");
}

#[test]
fn edits_at_the_top_of_a_short_file_are_not_taken_for_sliding() {
    let (assembler, text) = (assembler(), source("line", 20));
    for top in ["use a;\nuse b;\n", "use b;\n", "use c;\nuse b;\n", "use d;\nuse c;\nuse b;\n", "use b;\n"] {
        let prompt = infill(&assembler, &[top, &text].concat(), "").prompt;
        assert!(CODER.decode(parts(&prompt)[1]).starts_with(top));
    }
}

#[test]
fn a_move_costs_the_suffix_and_a_return_costs_nothing() {
    let (assembler, mut earlier, text) = (assembler(), Vec::new(), source("line", 400));
    let mut cost_at = |line: usize| {
        let (before, after) = text.split_at(text.match_indices('\n').nth(line).unwrap().0);
        computed(&mut earlier, infill(&assembler, before, after).prompt)
    };
    assert!(cost_at(200) > 768 + 254);
    for line in [195, 201, 198] {
        assert!((230..300).contains(&cost_at(line)));
    }
    assert!(cost_at(390) > 768);
    assert_eq!([200, 195, 390].map(cost_at), [0; 3]);
}

#[test]
fn only_closers_leave_the_suffix() {
    for (before, rest, leaves) in [
        ("f(g[", "]) ", true),
        ("f(\"a", "\")", true),
        ("f(", "\"\")", false),
        ("f(\"\\\"\", ", "\"\")", false),
        ("f(", ");", false),
        ("f(", "a)", false),
    ] {
        let prompt = infill(&assembler(), before, &format!("{rest}\nnext")).prompt;
        assert_eq!(CODER.decode(parts(&prompt)[2]), if leaves { "" } else { rest }.to_owned() + "\nnext");
    }
}

#[test]
fn healing_takes_the_last_piece_or_its_last_tokens() {
    for (before, healed) in
        [("a le", " le"), ("f();\n", "();\n"), ("a\n  ", "  "), ("a abcdef", "def"), ("a 日本", "本")]
    {
        assert_eq!(infill(&assembler(), before, "").healed, healed);
    }
    // Tokens spell composed characters.
    assert_eq!(infill(&assembler(), "1e\u{301}", "").healed, "é");
}

#[test]
fn empty_sides_are_still_filled_in() {
    let spelled = |before, after| CODER.decode(&infill(&assembler(), before, after).prompt.tokens);
    assert_eq!(spelled("", ""), "<|fim_prefix|><|fim_suffix|><|fim_middle|>");
    assert_eq!(spelled("", "\u{FEFF}b"), "<|fim_prefix|><|fim_suffix|>b<|fim_middle|>");
    assert_eq!(spelled("a\nb c\r", "\nd"), "<|fim_prefix|>a\n<|fim_suffix|>\nd<|fim_middle|>b");
}

#[test]
fn a_model_without_markers_continues_the_text() {
    let plain = Assembler::new(PLAIN.clone(), 4096);
    assert!(!plain.fills_middle() && assembler().fills_middle());
    for (before, prompt, healed) in [("a = le", "a =", " le"), ("let", "let", ""), ("", "<|endoftext|>", "")] {
        let infill = plain.assemble(&InfillRequest { path: Some("a.rs"), ..request(before, "unseen") }).unwrap();
        assert_eq!((&*PLAIN.decode(&infill.prompt.tokens), &*infill.healed), (prompt, healed));
    }
    let above = source("above", 400);
    let mut earlier = vec![infill(&plain, &above, "").prompt];
    assert_eq!(computed(&mut earlier, infill(&plain, &(above + "x y"), "").prompt), 3);
}

#[test]
fn spans_name_their_files_and_the_window_is_volatile() {
    let others = [("b.rs".to_owned(), "\nb".to_owned())];
    let request = InfillRequest { path: Some("a.rs"), files: &files(&others), ..request("1\n2\n3 x", "\n4") };
    let prompt = assembler().assemble(&InfillRequest { repository: Some("de\nmo"), ..request }).unwrap().prompt;
    let file = |path: &str, first_line| Label::File { path: path.to_owned(), first_line };
    let expected = [
        ("<|repo_name|>de mo\n", Label::Template, false),
        ("<|file_sep|>b.rs\n\n", Label::Template, false),
        ("b\n", file("b.rs", 2), false),
        ("<|file_sep|>a.rs\n", Label::Template, false),
        ("<|fim_prefix|>", Label::Template, true),
        ("1\n2\n", file("a.rs", 1), true),
        ("<|fim_suffix|>", Label::Template, true),
        ("\n4", file("a.rs", 3), true),
        ("<|fim_middle|>", Label::Template, true),
        ("3", file("a.rs", 3), true),
    ];
    let spans =
        prompt.spans.into_iter().map(|span| (CODER.decode(&prompt.tokens[span.tokens]), span.label, span.volatile));
    assert_eq!(Vec::from_iter(spans), expected.map(|(text, label, volatile)| (text.to_owned(), label, volatile)));
}

#[test]
fn a_window_that_does_not_fit_is_refused_with_both_sizes() {
    let text = "1".repeat(100_000);
    let result = |context| Assembler::new(CODER.clone(), context).assemble(&request(&text, &text));
    assert!(matches!(result(1024), Err(Error::TooLong { prompt: 1025, context: 1024 })));
    assert_eq!(result(1025).unwrap().prompt.tokens.len(), 1025);
}

#[test]
fn threads_get_the_prompts_that_they_would_get_alone() {
    let text = source("line", 300);
    let session: Vec<_> = (3000..3400).step_by(20).map(|at| (text[..at].to_owned(), text[at..].to_owned())).collect();
    let (expected, shared) = (prompts(&assembler(), &session, ""), assembler());
    thread::scope(|scope| {
        for namespace in ["a", "b", "c", "d"] {
            scope.spawn(|| assert_eq!(prompts(&shared, &session, namespace), expected));
        }
    });
}
