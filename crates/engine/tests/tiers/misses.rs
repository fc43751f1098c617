//! Each reason is the same from RAM as from the disk.

use std::time::{Duration, SystemTime};

use skipfill_text::Message;

use super::*;

/// Why `second` misses after `first`.
#[track_caller]
fn reason(first: Request, second: Request) -> String {
    let machine = Machine::new();
    let engine = machine.ram_only().build().unwrap();
    run(&engine, exact(first.clone()));
    machine.once(exact(first));
    let miss = run(&engine, exact(second.clone())).cache.miss;
    assert_eq!(machine.once(exact(second)).cache.miss, miss);
    miss.map_or("none".to_owned(), |miss| miss.to_string())
}

#[test]
fn raw_text_is_cold_appended_or_changed() {
    for length in [50, 64] {
        let after = |text: &str| reason(Request::text(lines(length)), Request::text(text));
        assert_eq!(after(&lines(length)), "none");
        assert_eq!(after(&lines(30)), "none");
        assert_eq!(after("other text"), "cold");
        assert_eq!(after(&lines(200)), "appended");
        assert_eq!(after(&lines(200).replace("0004", "0x04")), "changed at the prompt, line 4, column 7");
    }
}

#[test]
fn a_change_in_a_chat_names_its_message_and_a_clock() {
    let chat = |system: &str, user: &str| Request::chat([Message::system(system), Message::user(user)]);
    let first = || chat("Be brief.\nIt is 09:41:07.", "Name a fruit.");
    assert_eq!(
        reason(first(), chat("Be brief.\nIt is 09:43:55.", "Name a fruit.")),
        "changed at message 1 (system), line 2, column 11, in a time or date"
    );
    assert_eq!(
        reason(first(), chat("Be brief.\nIt is 09:41:07.", "Name a nut.")),
        "changed at message 2 (user), line 1, column 8"
    );
    assert_eq!(reason(first(), chat("Be brief.", "Name a fruit.")), "changed at message 1 (system), line 1, column 9");
}

#[test]
fn a_partial_hit_on_a_new_conversation_is_not_cold_nor_changed_unless_it_opens_with_a_clock() {
    let user = |text: &str| Request::chat([Message::user(text)]);
    assert_eq!(reason(user("Name a fruit."), user("Why is that?")), "a new prompt");
    assert_eq!(reason(user("What is a fig?"), user("What are nuts?")), "a new prompt");
    assert_eq!(
        reason(user("Hello"), Request::chat([Message::system("Be brief."), Message::user("Hello")])),
        "a new prompt"
    );
    assert_eq!(reason(Request::text("let a = 1;"), Request::text("let's see")), "a new prompt");
    assert_eq!(reason(user("A\nfig"), user("A\nnut")), "changed at message 1 (user), line 2, column 1");
    assert_eq!(
        reason(user("09:41 Hello"), user("09:52 Hello")),
        "changed at message 1 (user), line 1, column 4, in a time or date"
    );
}

#[test]
fn a_reply_that_comes_back_otherwise_is_named() {
    let next_turn = [Message::user("Hello"), Message::assistant("Not what was said"), Message::user("Go on")];
    assert_eq!(
        reason(Request::chat([Message::user("Hello")]), Request::chat(next_turn)),
        "changed at message 2 (assistant), line 1, column 1"
    );
}

#[test]
fn a_changed_file_is_named() {
    let about = |file: String| Request::chat([Message::user(format!("See:\n{file}Why?"))]).quotes_file("a.rs", file);
    assert_eq!(
        reason(about(lines(200)), about(lines(200).replace("0012", "12"))),
        "changed at a.rs, line 12, column 6"
    );
}

#[test]
fn blocks_that_made_room_in_ram_were_evicted_for_their_own_audience_alone() {
    let machine = Machine::new();
    let block_bytes = machine.ram_only().build().unwrap().stats().block_bytes as u64;
    let engine = machine.ram_only().cache_ram(4 * block_bytes).build().unwrap();
    let miss =
        |first: &str, salt: &str| run(&engine, ask(&format!("{first}{}", lines(110))).cache_salt(salt)).cache.miss;
    assert_eq!(
        [miss("a", ""), miss("b", ""), miss("a", "other")].map(Option::unwrap),
        [Miss::Cold, Miss::Cold, Miss::Cold]
    );
    assert_eq!(miss("a", ""), Some(Miss::Evicted));
}

#[test]
fn a_damaged_block_is_named_and_then_written_again() {
    let machine = Machine::new();
    let cold = machine.once(ask(&lines(100)));
    for path in machine.block_files() {
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&path, bytes).unwrap();
        let reply = machine.once(ask(&lines(100)));
        assert_same(&reply, &cold);
        assert_eq!(reply.cache.miss, Some(Miss::Damaged));
        assert_eq!(machine.once(ask(&lines(100))).cache.disk, 99);
    }
}

#[test]
fn one_request_mends_all_of_its_blocks() {
    let machine = Machine::new();
    machine.once(ask(&lines(200)));
    machine.block_files().iter().for_each(|path| fs::write(path, "").unwrap());
    assert_eq!(machine.once(ask(&lines(200))).cache.miss, Some(Miss::Damaged));
    assert_eq!(machine.once(ask(&lines(200))).cache.disk, 199);
}

#[test]
fn blocks_unused_for_a_month_have_expired() {
    let machine = Machine::new();
    machine.once(ask(&lines(100)));
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 24 * 3600);
    for path in machine.block_files() {
        fs::File::options().write(true).open(path).unwrap().set_modified(long_ago).unwrap();
    }
    assert_eq!(machine.once(ask(&lines(100))).cache.miss, Some(Miss::Expired));
}
