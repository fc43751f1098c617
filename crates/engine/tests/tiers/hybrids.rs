//! A hybrid's snapshots on disk.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::StdRng};
use skipfill_text::Message;

use super::*;

fn machine() -> Machine {
    Machine::with(&Spec::tiny_hybrid())
}

fn snapshot_files(machine: &Machine) -> Vec<PathBuf> {
    let is_snapshot = |path: &PathBuf| path.components().any(|part| part.as_os_str() == "snapshots");
    machine.files().into_iter().filter(is_snapshot).collect()
}

#[test]
fn any_snapshot_from_any_tier_gives_the_logits_of_a_cold_run() {
    let (machine, mut random) = (machine(), StdRng::seed_from_u64(5));
    let oracle = machine.ram_only().build().unwrap();
    let mut computed: Vec<Vec<u32>> = vec![Vec::new()];
    let (mut within_block, mut from_ram, mut without_snapshot) = (0, 0, 0);
    for threads in [1, 2, 3].repeat(5) {
        let engine = machine.builder().threads(threads).build().unwrap();
        for _ in 0..3 {
            let mut tokens = computed.choose(&mut random).unwrap().clone();
            tokens.truncate(random.random_range(0..=3 * tokens.len()));
            tokens.extend((0..*[1, 5, 70].choose(&mut random).unwrap()).map(|_| random.random_range(48..52)));
            let request = exact(Request::tokens(tokens.clone())).max_tokens(*[1, 40].choose(&mut random).unwrap());
            let reply = run(&engine, request.clone());
            assert_same(&reply, &run(&oracle, request.use_cache(false)));
            within_block += usize::from(!reply.cache.disk.is_multiple_of(32));
            from_ram += usize::from(reply.cache.ram > 0);
            without_snapshot += usize::from(reply.cache.without_snapshot > 0);
            computed.push([tokens, reply.tokens].concat());
        }
    }
    assert!(within_block > 5 && from_ram > 2 && without_snapshot > 2, "{within_block} {from_ram} {without_snapshot}");
}

#[test]
fn conversations_share_a_system_text_from_the_second_on_and_after_a_restart() {
    let (machine, system) = (machine(), lines(700));
    let chat = |question: &str| exact(Request::chat([Message::system(&*system), Message::user(question)]));
    let engine = machine.builder().build().unwrap();
    let [_, second] = ["A".repeat(300), "B".repeat(300)].map(|question| run(&engine, chat(&question)).cache);
    drop(engine);
    let third = machine.once(chat(&"C".repeat(300))).cache;
    assert!(second.ram > 700 && third.disk == second.ram && third.without_snapshot == 0, "{second:?} {third:?}");
    assert_eq!(once(machine.builder().namespace("other"), chat("C")).cache.reused, 0);
}

#[test]
fn a_second_question_about_a_file_reuses_all_of_it() {
    let (machine, file) = (machine(), lines(900));
    let about =
        |question| exact(Request::chat([Message::user(format!("{file}{question}"))]).quotes_file("a.txt", &*file));
    let [_, second] = ["What is this?", "Is it sorted?"].map(|question| machine.once(about(question)).cache);
    assert!(second.disk > 900 && second.without_snapshot == 0, "{second:?}");
}

#[test]
fn a_turn_that_drops_the_reasoning_starts_at_the_users_last_message() {
    let (machine, question) = (machine(), lines(800));
    let chat =
        |rest: &[Message]| machine.once(exact(Request::chat([&[Message::user(&*question)], rest].concat()))).cache;
    chat(&[]);
    chat(&[Message::assistant("<think>It takes some thought.</think>Well.")]);
    let cache = chat(&[Message::assistant("Well."), Message::user("And now?")]);
    assert!(cache.disk > 800, "{cache:?}");
}

#[test]
fn a_miss_for_lack_of_a_snapshot_says_so() {
    let machine = machine();
    machine.once(ask(&lines(500)));
    let cache = machine.once(ask(&lines(400))).cache;
    assert_eq!((cache.reused, cache.without_snapshot, cache.miss), (0, 399, Some(Miss::NoSnapshot)));

    let engine = machine.ram_only().build().unwrap();
    run(&engine, ask(&lines(500)));
    let cache = run(&engine, ask(&lines(500).replace("0040", "0099"))).cache;
    assert!(cache.without_snapshot > 0 && matches!(cache.miss, Some(Miss::Changed(_))), "{cache:?}");
}

#[test]
fn no_state_past_a_secret_or_a_cursor_reaches_the_disk() {
    let secret = format!("AKIA{}", "7".repeat(16));
    for barrier in [secret.as_str(), "<|fim_prefix|>"] {
        let (machine, text) = (machine(), format!("{}{barrier}\n{}", lines(600), lines(300)));
        let [first, second] = [(); 2].map(|()| machine.once(ask(&text)));
        assert_same(&first, &second);
        assert!((300..=600).contains(&second.cache.disk) && !machine.holds(barrier), "{:?}", second.cache);
        // So the folder holds no snapshot but the one that was just read.
        assert_eq!(snapshot_files(&machine).len(), 1);
    }
}

#[test]
fn a_damaged_truncated_or_swapped_state_is_a_miss() {
    type Harm = fn(&mut Vec<u8>, &[u8]);
    let harms: [Harm; 3] =
        [|bytes, _| bytes[20_000] ^= 1, |bytes, _| bytes.truncate(20_000), |bytes, other| other.clone_into(bytes)];
    for harm in harms {
        let (machine, texts) = (machine(), [lines(200), lines(200).replace("line", "LINE")]);
        let cold = texts.each_ref().map(|text| machine.once(ask(text)));
        let files = snapshot_files(&machine);
        let mut contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
        let originals = contents.clone();
        for (index, file) in files.iter().enumerate() {
            harm(&mut contents[index], &originals[1 - index]);
            fs::write(file, &contents[index]).unwrap();
        }
        for (text, cold) in texts.iter().zip(&cold) {
            let [damaged, repaired] = [(); 2].map(|()| machine.once(ask(text)));
            assert_same(&damaged, cold);
            assert_same(&repaired, cold);
            assert_eq!((damaged.cache.reused, damaged.cache.miss, repaired.cache.disk), (0, Some(Miss::Damaged), 199));
        }
    }
}
