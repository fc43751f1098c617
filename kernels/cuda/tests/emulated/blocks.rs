//! Blocks on their way to pinned memory and back.

use skipfill_backend::{
    Device, WeightFormat,
    conformance::{Case, bits},
};
use skipfill_cuda_emulator::HOPPER;

use crate::{fixture, forward, gpu, tokens};

#[test]
fn blocks_come_back_from_pinned_memory_with_the_same_bits_while_steps_run() {
    let case = Case::new(&[WeightFormat::Q8_0], 2, 1, 32, true);
    let (tokens, mut fixture) = (tokens(&case, 50), fixture(&gpu(HOPPER), &case, 5));
    let expected = forward(&mut fixture, &tokens, 0, &[0, 1], 5);
    // The last host slot is in a second slab, and the rest are never pinned.
    let (mut host, last) = (fixture.backend.host_blocks(8193).unwrap().unwrap(), 8192);
    host.bytes(last).unwrap().fill(0xFF);
    host.start_spill(0, 32, 0).unwrap();
    host.start_spill(1, 13, last).unwrap();
    forward(&mut fixture, &tokens[..3], 0, &[4], 1);
    assert!(!host.is_idle(last).unwrap(), "the step waited for the copy");

    let mut exported = vec![1; fixture.backend.block_bytes(32)];
    fixture.backend.export_block(1, 13, &mut exported).unwrap();
    assert_eq!(host.bytes(last).unwrap(), exported);
    // As a block from disk would.
    host.bytes(1).unwrap().copy_from_slice(&exported);
    host.start_restore(0, 3).unwrap();
    host.start_restore(1, 2).unwrap();
    while !host.is_idle(1).unwrap() {}
    assert!(host.is_idle(0).unwrap());
    assert_eq!(bits(&forward(&mut fixture, &tokens[45..], 45, &[3, 2], 5)), bits(&expected));
}

/// A slot ends in padding, which could otherwise carry bytes of another prompt to the disk.
#[test]
fn an_export_holds_nothing_of_what_the_block_held_before() {
    let case = Case::new(&[WeightFormat::Q8_0], 2, 1, 32, true);
    let mut fixture = fixture(&gpu(HOPPER), &case, 1);
    let [first, second] = [1, 2].map(|fill| {
        let mut bytes = vec![fill; fixture.backend.block_bytes(32)];
        fixture.backend.import_block(0, &bytes).unwrap();
        forward(&mut fixture, &[3, 4], 0, &[0], 0);
        fixture.backend.export_block(0, 2, &mut bytes).unwrap();
        bytes
    });
    assert_eq!(first, second);
}

#[test]
fn a_copy_may_outlive_its_backend_on_another_thread() {
    let case = Case::new(&[WeightFormat::Q8_0], 2, 1, 32, true);
    let mut fixture = fixture(&gpu(HOPPER), &case, 1);
    let block = vec![7; fixture.backend.block_bytes(32)];
    fixture.backend.import_block(0, &block).unwrap();
    let mut host = fixture.backend.host_blocks(1).unwrap().unwrap();
    host.start_spill(0, 32, 0).unwrap();
    drop(fixture);
    assert_eq!(std::thread::spawn(move || host.bytes(0).unwrap().to_vec()).join().unwrap(), block);
}
