//! A cache whose evicted blocks spill to host slots, over a stand-in for memory in which a slot holds its whole history.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skipfill_cache::{Cache, Ending, Key, Lease, Location, Spill, Transfer, shared_start};

const BLOCK_SIZE: usize = 3;

type Block = [Vec<u32>; BLOCK_SIZE];

struct Memory {
    cache: Cache,
    blocks: Vec<Block>,
    slots: Vec<Block>,
}

struct Sequence {
    tokens: Vec<u32>,
    lease: Lease,
    /// The copies that are under way.
    restoring: usize,
}

fn root() -> Key {
    Key::root(&[0; 32], "test", BLOCK_SIZE)
}

impl Memory {
    fn new(blocks: usize, slots: usize) -> Self {
        let cache = Cache::new(blocks, BLOCK_SIZE);
        cache.limit_host_bytes(slots);
        Self { cache, blocks: vec![Block::default(); blocks], slots: vec![Block::default(); slots] }
    }

    fn start(&self, tokens: &[u32]) -> Sequence {
        Sequence { tokens: tokens.to_vec(), lease: self.cache.lease(Some(root())), restoring: 0 }
    }

    fn spill(&mut self) {
        for Transfer { block, slot, tokens } in self.cache.take_spills() {
            self.slots[slot] = Block::default();
            self.slots[slot][..tokens].clone_from_slice(&self.blocks[block as usize][..tokens]);
        }
    }

    /// Ends a restore and starts the next, of two blocks at most. False if there is none.
    fn reuse(&mut self, Sequence { tokens, lease, restoring }: &mut Sequence) -> bool {
        if *restoring > 0 {
            lease.finish_restore(tokens, std::mem::take(restoring));
        }
        let copy = |from: u32, to: u32| {
            self.spill();
            self.blocks[to as usize] = self.blocks[from as usize].clone();
            Ok::<_, ()>(())
        };
        lease.reuse(tokens, copy).unwrap();
        self.spill();
        let Spill::Restore(transfers) = lease.start_restore(tokens, 2) else { return false };
        self.spill();
        transfers.iter().for_each(|copy| self.blocks[copy.block as usize] = self.slots[copy.slot].clone());
        *restoring = transfers.len();
        true
    }

    fn compute(&mut self, Sequence { tokens, lease, restoring }: &mut Sequence, count: usize) {
        let end = tokens.len().min(lease.position() + count);
        if *restoring == 0 && lease.grow(end) {
            self.spill();
            for position in lease.position()..end {
                let block = lease.blocks()[position / BLOCK_SIZE] as usize;
                self.blocks[block][position % BLOCK_SIZE] = tokens[..=position].to_vec();
            }
            lease.commit(&tokens[..end]);
        }
    }

    fn assert_holds(&self, Sequence { tokens, lease, .. }: &Sequence) {
        for position in 0..lease.position() {
            let block = lease.blocks()[position / BLOCK_SIZE] as usize;
            assert_eq!(self.blocks[block][position % BLOCK_SIZE], tokens[..=position]);
        }
    }

    /// Runs a sequence to its end, and returns how many tokens it reused and why no more.
    fn run(&mut self, tokens: &[u32]) -> (usize, Option<Ending>) {
        let mut sequence = self.start(tokens);
        while self.reuse(&mut sequence) {}
        let reused = (sequence.lease.position(), sequence.lease.ending(tokens));
        self.compute(&mut sequence, tokens.len());
        self.assert_holds(&sequence);
        reused
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_lease_holds_its_own_history_and_no_slot_is_lost(
        (blocks, slots) in (1..16usize, 0..12usize),
        actions in vec((0..3usize, 0..3u8, vec(0..2u32, 1..14)), 0..150),
    ) {
        let mut memory = Memory::new(blocks, slots);
        let mut sequences = [(); 3].map(|()| memory.start(&[0]));
        for (which, action, tokens) in actions {
            match action {
                0 => sequences[which] = memory.start(&tokens),
                1 => _ = memory.reuse(&mut sequences[which]),
                _ => memory.compute(&mut sequences[which], tokens.len()),
            }
            sequences.iter().for_each(|sequence| memory.assert_holds(sequence));
            memory.cache.assert_intact();
        }
    }

    #[test]
    fn with_slots_enough_every_token_comes_back(prompts in vec(vec(0..2u32, 1..13), 1..25)) {
        let mut memory = Memory::new(4, 100);
        for (index, prompt) in prompts.iter().enumerate() {
            let longest = prompts[..index].iter().map(|earlier| shared_start(earlier, prompt)).max();
            prop_assert_eq!(memory.run(prompt).0, longest.unwrap_or(0));
        }
    }
}

#[test]
fn full_slots_lose_a_prompts_end_before_its_start() {
    let mut memory = Memory::new(3, 2);
    memory.run(&[1; 9]);
    memory.run(&[2; 9]);
    assert_eq!(memory.run(&[1; 9]), (6, Some(Ending::Evicted)));
}

#[test]
fn a_slot_is_located_only_if_it_holds_nothing_more() {
    let mut memory = Memory::new(2, 3);
    memory.run(&[1; 6]);
    memory.run(&[2; 6]);
    let second = root().child(&[1; BLOCK_SIZE]);
    assert_eq!(memory.cache.locate(root(), &[1; BLOCK_SIZE]), Some(Location::HostSlot(1)));
    assert_eq!(memory.cache.locate(second, &[1; 6 - BLOCK_SIZE]), Some(Location::HostSlot(0)));
    assert_eq!(memory.cache.locate(second, &[1; 5 - BLOCK_SIZE]), None);
    assert_eq!(memory.run(&[1, 1, 1, 3]), (3, Some(Ending::OtherPrompt)));
}
