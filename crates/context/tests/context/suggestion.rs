use proptest::prelude::*;
use proptest::sample::select;
use skipfill_context::{Ending, Infill, Stops, Suggestion};
use skipfill_text::{Detokenizer, StopRules};

use crate::fixtures::*;

/// The prompt for a cursor at the `|` in `text`.
fn at(text: &str) -> Infill {
    let (before, after) = text.split_once('|').unwrap();
    infill(&assembler(), before, after)
}

fn run(mut suggestion: Suggestion, pieces: impl IntoIterator<Item = String>) -> (String, Option<Ending>) {
    let text: String = pieces.into_iter().map(|piece| suggestion.push(&piece)).collect();
    let ending = suggestion.ending().cloned();
    (text + &suggestion.finish(), ending)
}

/// The text of each token of a reply, as the engine gives it.
fn pieces(infill: &Infill, stops: &Stops, tokens: Vec<u32>) -> Vec<String> {
    let (kind, healed_bytes) = (infill.prompt.kind, infill.healed.len());
    let rules = StopRules { kind, strings: &stops.strings, healed_bytes, ..StopRules::default() };
    let mut detokenizer = Detokenizer::new(CODER.clone(), rules);
    let piece = |(&token, count)| detokenizer.stop().is_none().then(|| detokenizer.push(token, count == tokens.len()));
    tokens.iter().zip(1..).map_while(piece).collect()
}

/// What is suggested when the model spells the healed text and then `written`.
fn suggest(text: &str, written: &str, stops: &Stops) -> (String, Option<Ending>) {
    let infill = at(text);
    let tokens = CODER.encode_raw(&(infill.healed.clone() + written)).unwrap();
    run(infill.suggestion(stops), pieces(&infill, stops, tokens))
}

#[track_caller]
fn assert_suggests(ending: Option<Ending>, cases: &[(&str, &str, &str)]) {
    for &(text, written, expected) in cases {
        assert_eq!(suggest(text, written, &Stops::default()), (expected.to_owned(), ending.clone()), "at {text:?}");
    }
}

#[test]
fn healed_text_is_taken_off_and_no_stop_string_is_sought_in_it() {
    assert_suggests(None, &[("a le|", "t é", "t é"), ("f();\n|", "\nx", "\nx")]);
    let stops = Stops { strings: vec!["\n".to_owned()], indent: None };
    assert_eq!(suggest("f();\n|", "g();\nh();", &stops), ("g();".to_owned(), None));
}

#[test]
fn any_marker_ends_it() {
    for marker in MARKERS {
        assert_suggests(None, &[("a =|", &format!(" 1;\n{marker}more"), " 1;")]);
    }
}

#[test]
fn it_ends_before_a_line_that_is_indented_less() {
    assert_suggests(
        Some(Ending::Indent),
        &[("  a|", "();\n\n    b\n  c\n d", "();\n\n    b\n  c"), ("\ta|", "\nb", "")],
    );
    let with_indent = |indent| suggest("  a|", "\n  b\nc", &Stops { indent: Some(indent), ..Stops::default() }).0;
    assert_eq!([0, 2, 3].map(with_indent), ["\n  b\nc", "\n  b", ""]);
}

#[test]
fn amid_a_line_it_is_one_line_and_before_a_line_it_keeps_that_indented() {
    assert_suggests(Some(Ending::Line), &[("f(|b);", "a, \nmore", "a, ")]);
    assert_suggests(Some(Ending::Indent), &[("  |b();", "a();\n}", "a();\n  ")]);
    assert_suggests(None, &[("  |b();", "a();\n", "a();\n  "), ("|fn b", "pub ", "pub ")]);
}

#[test]
fn it_fits_the_closers() {
    assert_suggests(
        Some(Ending::Closer),
        &[
            ("f(|)\n", "a, g(b));\nnext();", "a, g(b)"),
            ("f(g(|))", "a), b)", "a"),
            ("f(|)", "\")\", ')', &'a x)", "\")\", ')', &'a x"),
            ("f(\"a|\")", " (b\\\"\", c)", " (b\\\""),
            ("S { | }", "a: 1 }", "a: 1"),
            ("  if a {|}", "\n    b();\n  }\n", "\n    b();\n  "),
        ],
    );
    assert_suggests(None, &[("f(|)", "g()", "g()"), ("f(a|", ");", ");")]);
}

#[test]
fn what_repeats_the_text_after_the_cursor_is_trimmed() {
    assert_suggests(
        Some(Ending::Overlap),
        &[
            ("f(|);", "a, b); // c", "a, b"),
            ("val|ue = 1", "ue = 1\n", ""),
            ("a|\n\nb();\nc();\nd();", "();\nb();\nc();\nx", "();"),
            ("if a {|\n}\nrest", "\n  b();\n}\nother", "\n  b();"),
            ("  |b();", "a();\n  b();\n", "a();\n  "),
        ],
    );
    // These are known to be repeats only once the reply has ended.
    assert_suggests(
        None,
        &[
            ("f(|, b);", "a,<|endoftext|>", "a"),
            ("a|\nbeta();", "();\nbe<|endoftext|>", "();"),
            ("|\nb();", "b();<|endoftext|>", ""),
        ],
    );
}

#[test]
fn what_only_looks_like_it_is_kept() {
    assert_suggests(
        None,
        &[
            ("f(|);", "g()", "g()"),
            ("f(|\"a\");", "\"b\"", "\"b\""),
            ("f(|e);", "true", "true"),
            ("f(|abc);", "x + a", "x + a"),
            ("|\n}", "if a {\n  b\n}", "if a {\n  b\n}"),
            ("|\n#[test]\nfn old", "#[test]\nfn new", "#[test]\nfn new"),
            ("se|\nself.b = b", "lf", "lf"),
            ("  a|\nreturn", "\n  return", "\n  return"),
        ],
    );
}

#[test]
fn line_ends_are_the_files_own() {
    assert_suggests(
        None,
        &[("a\r\nb|", "\nc\r\nd", "\r\nc\r\nd"), ("b|\r\n", "\nc", "\r\nc"), ("a\nb|", "\r\nc", "\nc")],
    );
}

#[test]
fn text_comes_as_soon_as_it_is_certain_and_can_end_with_its_line() {
    let mut suggestion = at("|\nnext").suggestion(&Stops::default());
    assert_eq!(["a", " ", "b", "\n", "n", "!"].map(|text| suggestion.push(text)), ["a", "", " b", "", "", "\nn!"]);
    suggestion.end_with_line();
    assert_eq!(run(suggestion, ["c", "\n", "d"].map(String::from)), ("c".to_owned(), Some(Ending::Line)));
}

fn text(fragments: usize) -> impl Strategy<Value = String> {
    let fragment = select(&["a", "let", " ", "    ", "\n", "\n", ";\n", "()", "(", ")", "}", "\"", "\\", "ééé", " ="]);
    prop::collection::vec(fragment, 0..fragments).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn the_text_is_the_same_however_tokens_divide_it_and_with_either_line_end(
        (before, after, new, more) in (text(4), text(6), text(6), text(4)),
        repeated in 0..12_usize,
        strings in prop::collection::vec(text(3), 0..2),
        indent in prop::option::of(0..5_usize),
    ) {
        let written = [&new, &after[..after.floor_char_boundary(repeated)], &more].concat();
        let (text, stops) = (format!("\n{before}|{after}"), Stops { strings, indent });
        let (expected, _) = suggest(&text, &written, &stops);
        prop_assert!(written.starts_with(expected.trim_end()));

        let infill = at(&text);
        let bytes = (infill.healed.clone() + &written).bytes().map(u32::from).collect();
        prop_assert_eq!(&run(infill.suggestion(&stops), pieces(&infill, &stops, bytes)).0, &expected);
        prop_assert_eq!(suggest(&text.replace('\n', "\r\n"), &written, &stops).0, expected.replace('\n', "\r\n"));
    }
}
