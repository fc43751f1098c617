//! What may be written while a request still runs.

use skipfill_cache::lower::TierRequest;

use super::*;

#[test]
fn an_unfinished_line_waits_for_its_end_or_the_requests() {
    let rig = Rig::with_blocks(8);
    let request = RequestState::new(Request::text("one\nA"), rig.config.clone(), Instant::now()).unwrap();
    let durable = |reply: &str| {
        let tokens: Vec<u32> = format!("one\nA{reply}").bytes().map(u32::from).collect();
        [false, true].map(|has_ended| request.persistable_length(&tokens, has_ended))
    };
    assert_eq!((durable(""), durable("KI"), durable("KI\nx")), ([4, 5], [4, 7], [8, 9]));
    assert_eq!(durable(&format!("KIA{}\nx\n", "7".repeat(16))), [4, 4]);
}
