use proptest::prelude::*;
use skipfill_context::{Assembler, File, InfillRequest};
use skipfill_text::{Label, Prompt};

use crate::fixtures::*;

/// A chunk for each letter, named by it.
fn chunks(letters: &str) -> Vec<(String, String)> {
    letters.chars().map(|letter| (letter.to_string(), source(&letter.to_string(), 8))).collect()
}

fn prompt(assembler: &Assembler, chunks: &[(String, String)], base: InfillRequest) -> Prompt {
    let chunk_times = &Vec::from_iter(chunks.iter().map(|(name, _)| name.as_str()));
    assembler.assemble(&InfillRequest { chunks: &files(chunks), chunk_times, ..base }).unwrap().prompt
}

/// The names in the headings of the other files.
fn names(prompt: &Prompt) -> String {
    let text = CODER.decode(&prompt.tokens);
    let names: Vec<&str> = text.split("<|file_sep|>").skip(1).filter_map(|file| file.lines().next()).collect();
    names.split_last().map_or(String::new(), |(_current, others)| others.concat())
}

fn shown(assembler: &Assembler, chunks: &[(String, String)]) -> String {
    names(&prompt(assembler, chunks, request("", "")))
}

#[track_caller]
fn assert_shows(steps: &[(&str, &str)]) {
    let assembler = assembler();
    for (sent, expected) in steps {
        assert_eq!(shown(&assembler, &chunks(sent)), *expected, "for {sent}");
    }
}

#[test]
fn dropped_chunks_stay_until_they_outweigh_the_rest() {
    assert_shows(&[("abc", "abc"), ("bcd", "abcd"), ("cde", "abcde"), ("def", "abcdef"), ("efg", "efg")]);
    assert_shows(&[("abcd", "abcd"), ("abde", "abcde"), ("", ""), ("abde", "abcde")]);
}

#[test]
fn a_dropped_chunk_with_nothing_cached_after_it_goes() {
    assert_shows(&[("abcd", "abcd"), ("abc", "abc")]);
    assert_shows(&[("abcd", "abcd"), ("abce", "abce")]);
}

#[test]
fn the_order_first_seen_is_kept() {
    assert_shows(&[("abcd", "abcd"), ("bcda", "abcd"), ("ebcda", "abcde")]);
}

#[test]
fn only_more_than_half_in_order_continues_a_ring() {
    assert_shows(&[("abcd", "abcd"), ("cdef", "cdef")]);
    assert_shows(&[("abcd", "abcd"), ("dcbe", "dcbe")]);
    // Retained chunks are no part of the last request.
    assert_shows(&[("abcde", "abcde"), ("cdefg", "abcdefg"), ("abcdx", "abcdx")]);
}

#[test]
fn two_editors_with_a_licence_in_common_keep_apart() {
    assert_shows(&[("abL", "abL"), ("L", "L"), ("Lx", "Lx"), ("Lxy", "Lxy"), ("bLc", "abLc"), ("xyz", "Lxyz")]);
    assert_shows(&[("aL", "aL"), ("L", "L"), ("Lx", "Lx")]);

    let assembler = assembler();
    let headers = ["1", "2", "3"].map(|path| (path.to_owned(), source("licence", 8)));
    shown(&assembler, &[&chunks("a")[..], &headers].concat());
    assert_eq!(shown(&assembler, &[&headers, &chunks("x")[..]].concat()), "123x");
}

#[test]
fn only_the_model_sees_a_chunk_that_the_request_did_not_send() {
    let [turned, fresh] = [assembler(), assembler()];
    shown(&turned, &chunks("xabc"));
    let ring = chunks("abcy");
    let infill =
        turned.assemble(&InfillRequest { chunks: &files(&ring), chunk_times: &["a"], ..request("", "") }).unwrap();
    assert_eq!((names(&infill.prompt), infill.own_prompt()), ("xabcy".into(), prompt(&fresh, &ring, request("", ""))));
    assert!(!infill.prompt.spans.iter().any(|span| matches!(&span.label, Label::File { path, .. } if path == "x")));
}

#[test]
fn two_editors_with_most_chunks_in_common_keep_a_ring_each() {
    let (ours, theirs) = (source("ours", 8), source("theirs", 8));
    let timed: [(&[&str], &str); 2] = [(&["1", "2"], &ours), (&["3", "4"], &ours)];
    for editors in [timed, [(&[], &ours), (&[], &theirs)], [timed[0], (&[], &ours)]] {
        let assembler = assembler();
        let steps =
            [(0, "xabc", "xabc"), (1, "abcy", "abcy"), (0, "abcz", "xabcz"), (1, "abcz", "abcz"), (1, "bczw", "abczw")];
        for (typed, (editor, sent, expected)) in steps.into_iter().enumerate() {
            let ((chunk_times, text), ring) = (editors[editor], chunks(sent));
            let before = format!("{text}{typed} + 1");
            let infill =
                assembler.assemble(&InfillRequest { chunks: &files(&ring), chunk_times, ..request(&before, "") });
            assert_eq!(names(&infill.unwrap().prompt), expected, "for {sent} with {chunk_times:?}");
        }
    }
}

#[test]
fn a_ring_stays_in_its_namespace() {
    let assembler = assembler();
    shown(&assembler, &chunks("abc"));
    assert_eq!(
        names(&prompt(&assembler, &chunks("bcd"), InfillRequest { namespace: "other", ..request("", "") })),
        "bcd"
    );
    assert_eq!(shown(&assembler, &chunks("bcd")), "abcd");
}

#[test]
fn an_outdated_chunk_does_not_linger() {
    let edited = source("b", 8).replace("b_3", "renamed");
    let (newer, assembler) = ([("B".to_owned(), edited.clone())], assembler());
    shown(&assembler, &chunks("abcdefg"));
    assert_eq!(shown(&assembler, &chunks("acefg")), "abcdefg");
    assert_eq!(shown(&assembler, &[&chunks("acefg")[..], &newer].concat()), "acefgB");

    let assembler = crate::fixtures::assembler();
    shown(&assembler, &chunks("bcd"));
    assert_eq!(shown(&assembler, &chunks("cde")), "bcde");
    assert_eq!(names(&prompt(&assembler, &chunks("cde"), request(&edited, ""))), "cde");
    assert_eq!(shown(&assembler, &chunks("cde")), "cde");
}

#[test]
fn a_refused_request_leaves_the_ring_alone() {
    let assembler = Assembler::new(CODER.clone(), 2000);
    shown(&assembler, &chunks("abcd"));
    let huge = [&chunks("abc")[..], &[("x".to_owned(), source("x", 200))]].concat();
    assert!(assembler.assemble(&InfillRequest { chunks: &files(&huge), ..request("", "") }).is_err());
    assert_eq!(shown(&assembler, &chunks("bcde")), "abcde");
}

#[test]
fn a_change_costs_under_three_chunks_and_the_window() {
    let (assembler, mut earlier, text) = (assembler(), Vec::new(), source("line", 200));
    let all = chunks("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    let (before, after) = text.split_at(3000);
    let window = infill(&assembler, before, after).prompt.tokens.len();
    let mut cost = |ring| computed(&mut earlier, prompt(&assembler, ring, request(before, after)));
    let costs: Vec<usize> = all.windows(16).map(&mut cost).skip(1).collect();
    let chunk = CODER.encode_text(&all[0].1).unwrap().len();
    assert!(costs.iter().sum::<usize>() / costs.len() < 3 * chunk + window, "{costs:?}");
}

/// The prompt for the file `current` of a repository, whose chosen files are named by capitals.
fn in_repository(assembler: &Assembler, sent: &str, chosen: &str, current: &str) -> Prompt {
    let (chosen, text) = (chunks(chosen), source(current, 20));
    let base = InfillRequest { files: &files(&chosen), path: Some(current), ..request(&text, "") };
    prompt(assembler, &chunks(sent), InfillRequest { repository: Some("demo"), ..base })
}

#[test]
fn chosen_files_and_chunks_leave_each_other_cached() {
    let assembler = assembler();
    assert_eq!(shown(&assembler, &chunks("abcde")), "abcde");
    for (sent, chosen, current, expected) in [
        ("abcde", "XY", "1", "abcdeXY"),
        ("abcde", "ZY", "2", "abcdeZY"),
        ("abcde", "XY", "1", "abcdeXY"),
        ("bcdef", "XY", "1", "abcdeXYf"),
        ("bcdef", "ZY", "2", "abcdeXYfZ"),
        ("bcdef", "XY", "1", "abcdeXYf"),
        // A file is not its own context.
        ("bcdef", "Z", "Y", "abcdefZ"),
        ("cdefg", "Z", "Y", "abcdefZg"),
    ] {
        for _repeat in 0..2 {
            assert_eq!(names(&in_repository(&assembler, sent, chosen, current)), expected, "for {sent} and {chosen}");
        }
    }
    // No file of the repository stays for another project's text.
    assert_eq!(shown(&assembler, &chunks("cdefg")), "abcdefg");
}

#[test]
fn a_file_does_not_evict_another_that_resembles_it() {
    let (assembler, text, window) = (assembler(), source("alike", 8), source("current", 20));
    let shown = |sent: &str, path: &str| {
        let text = format!("{text}// {path}\n");
        let base =
            InfillRequest { files: &[File { path, text: &text }], repository: Some("demo"), ..request(&window, "") };
        names(&prompt(&assembler, &chunks(sent), InfillRequest { path: Some("1"), ..base }))
    };
    let steps = [("abcde", "X"), ("abcdef", "X"), ("abcdef", "Y"), ("abcdefg", "Y")];
    assert_eq!(steps.map(|(sent, path)| shown(sent, path)), ["abcdeX", "abcdeXf", "abcdeXfY", "abcdeXfYg"]);
}

#[test]
fn with_a_warmed_ring_a_repository_costs_its_files_once_each() {
    let total = |has_repository: bool| {
        let (assembler, mut earlier) = (assembler(), Vec::new());
        let warm_up = computed(&mut earlier, prompt(&assembler, &chunks("abcde"), request("", "")));
        let visits = [("1", "VW"), ("2", "XY"), ("1", "VW"), ("3", "Z"), ("2", "XY")].map(|(current, chosen)| {
            let chosen = if has_repository { chosen } else { "" };
            computed(&mut earlier, in_repository(&assembler, "abcde", chosen, current))
        });
        assert!(visits.iter().all(|&visit| visit < warm_up), "{visits:?}");
        visits.iter().sum::<usize>()
    };
    let added: usize = files(&chunks("VWXYZ")).into_iter().map(|file| assembler().count(file)).sum();
    assert!(total(true) <= total(false) + added);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn retained_text_is_bounded_and_a_repeat_changes_nothing(
        changes in prop::collection::vec((prop::collection::vec(0..6_usize, 0..3), 1..12_usize), 1..25),
        context in prop::sample::select(&[2400, 32_768]),
    ) {
        let [once, twice] = [(); 2].map(|()| Assembler::new(CODER.clone(), context));
        let (mut ring, current) = (Vec::new(), source("current", 50));
        for (name, (drops, lines)) in ('a'..).map(String::from).zip(changes) {
            for index in drops.into_iter().chain([5]) {
                if index < ring.len() && ring.len() > 3 {
                    ring.remove(index);
                }
            }
            ring.push((name.clone(), source(&name, lines)));
            let [expected, first, second] =
                [&once, &twice, &twice].map(|assembler| prompt(assembler, &ring, request(&current, "")));
            prop_assert!(expected == first && expected == second);

            let alone = prompt(&Assembler::new(CODER.clone(), context), &ring, request(&current, ""));
            let [head, own_head] = [&expected, &alone].map(|prompt| parts(prompt)[0].len());
            prop_assert!(ring.iter().all(|(name, _)| names(&expected).contains(name)));
            prop_assert!(head <= 2 * own_head);
            prop_assert!(head == own_head || expected.tokens.len() + 256 <= context);
        }
    }
}
