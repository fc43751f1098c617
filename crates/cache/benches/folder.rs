//! What the folder's calls cost as it grows. Every block is a real file, written by the store.
//!
//! `cargo bench -p skipfill-cache --bench folder -- FOLDER BLOCKS`. The folder is filled up to that many blocks and
//! kept, so a second run only measures. A million blocks take 5 GB. Delete its `index` to time a rebuild.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use skipfill_cache::disk::{Root, Store};
use skipfill_cache::{Key, SnapshotKind};

const CAP: u64 = 100_000_000_000;
const BLOCK_SIZE: usize = 32;
const PROMPT_BLOCKS: usize = 128;
/// A block of the 0.5B model.
const BLOCK_BYTES: usize = 400_000;
/// A snapshot of Qwen3.5-0.8B.
const SNAPSHOT_BYTES: usize = 20_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [folder, blocks] = &arguments[..] else {
        eprintln!("folder: nothing measured; name a folder and a number of blocks");
        return Ok(());
    };
    let (folder, prompts) = (Path::new(folder), blocks.parse::<usize>()?.div_ceil(PROMPT_BLOCKS));
    let (store, key) = (Store::open(folder, CAP)?, Key::from_bytes([0; 32]));
    let root = Root { key, audience: key, namespace: String::new(), model: "bench".into(), block_size: BLOCK_SIZE };
    let started = Instant::now();
    let held = store.stats(None)?.groups.iter().map(|group| group.amount.blocks as usize).sum::<usize>();
    println!("{:28} once   {:>9.2?}", "mend the index and count", started.elapsed());
    for number in held / PROMPT_BLOCKS..prompts {
        assert!(store.write(&root, &prompt(number), 0, &[[0]; PROMPT_BLOCKS]));
    }

    // Prompts from all over the folder, each ending inside its last block, so that the index is asked too.
    let asked = |round: usize| prompt(round * 7919 % prompts)[..PROMPT_BLOCKS * BLOCK_SIZE - 1].to_vec();
    measure("open", |_| _ = black_box(Store::open(folder, CAP).unwrap()));
    measure("open and find 4,095 tokens", |round| {
        let tokens = asked(round);
        assert_eq!(Store::open(folder, CAP).unwrap().find(&root, &tokens).tokens, tokens.len());
    });
    measure("find nothing", |round| assert_eq!(store.find(&root, &prompt(prompts + round)).tokens, 0));
    measure("touch 128 blocks", |round| store.touch(&root, &asked(round)));

    // Linux alone tells it this way.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!(
        "peak memory so far: {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim()
    );

    // In a folder of their own, so that the large one keeps its size.
    let payloads = vec![vec![1; BLOCK_BYTES]; PROMPT_BLOCKS];
    let scratch = tempfile::tempdir_in(folder.parent().ok_or("the folder has no parent")?)?;
    let store = Store::open(scratch.path(), CAP)?;
    measure("write 128 blocks of 400 kB", |round| assert!(store.write(&root, &prompt(round), 0, &payloads)));
    measure("find and read them", |round| {
        let blocks = store.find(&root, &prompt(round)).blocks;
        let bytes: usize = blocks.iter().map(|block| store.read(&root, block, BLOCK_BYTES).unwrap().len()).sum();
        assert_eq!(bytes, PROMPT_BLOCKS * BLOCK_BYTES);
    });
    let state = vec![1; SNAPSHOT_BYTES];
    measure("write a snapshot of 20 MB", |round| {
        assert!(store.write_snapshot(&root, &prompt(round), SnapshotKind::Shared, &state))
    });
    measure("find and read it", |round| {
        let tokens = prompt(round);
        let positions = store.find_snapshots(&root, &tokens, 0..=tokens.len());
        assert!(store.read_snapshot(&root, &tokens, &positions, SNAPSHOT_BYTES).is_some());
    });
    Ok(())
}

fn prompt(number: usize) -> Vec<u32> {
    (0..PROMPT_BLOCKS * BLOCK_SIZE).map(|position| (number + position * 31) as u32).collect()
}

fn measure(name: &str, mut call: impl FnMut(usize)) {
    let mut times = Vec::from_iter((0..21).map(|round| {
        let started = Instant::now();
        call(round);
        started.elapsed()
    }));
    times.sort();
    println!("{name:28} median {:>9.2?}", times[times.len() / 2]);
}
