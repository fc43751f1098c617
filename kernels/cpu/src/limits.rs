//! The most that this processor can do, for a benchmark to measure the kernels against.
//!
//! A limit that is too low would flatter them. So each rate is the best of several ways to reach it, and those
//! include the kernels' own: their threads, huge pages and prefetching.

use std::{hint::black_box, time::Instant};

use skipfill_backend::Result;

use crate::{
    CpuOptions, KernelSet,
    kernel_set::with_simd,
    memory::{Arena, Buffer, CACHE_LINE},
    pool::Pool,
    simd::{LANES, Simd, prefetch},
};

type Line = [i32; LANES];
type Read = fn(&[Line], usize) -> usize;

/// No processor's caches hold enough of this to matter.
const MOST_BYTES: usize = 2 << 30;
/// Each measurement is split into many tasks, so that a slow core delays little of it.
const TASKS_PER_THREAD: usize = 16;
/// Short tries, so that some of them are undisturbed on a busy machine.
const TRIES: usize = 3;
const DOTS_PER_TASK: usize = 1 << 20;
/// How many bytes ahead of the reads to prefetch. With 0, it is left to the processor.
const PREFETCH_DISTANCES: [usize; 4] = [0, 2 << 10, 8 << 10, 32 << 10];

/// Rates that no kernel of a set can beat.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Multiplications and additions of 8-bit integers, each counted as one.
    pub operations_per_second: f64,
    /// Bytes read from memory.
    pub bytes_per_second: f64,
}

/// Measures [`Limits`], and keeps the best of all its tries.
pub struct Probe {
    kernels: KernelSet,
    pool: Pool,
    memory: Buffer<Line>,
    lines_per_task: usize,
    best: Limits,
    /// The way to read that gave the best rate, and its prefetch distance.
    best_read: (Read, usize),
}

impl Probe {
    /// A probe that reads the same `bytes` again and again, as decoding does its weights. So the processor's caches
    /// help it as much as they help a model of that size.
    pub fn new(options: CpuOptions, bytes: usize) -> Result<Self> {
        let (kernels, mut pool) = (KernelSet::choose(options.kernels)?, Pool::start(options.threads)?);
        let tasks = pool.threads() * TASKS_PER_THREAD;
        let lines_per_task = bytes.clamp(1, MOST_BYTES).div_ceil(CACHE_LINE * tasks);
        let memory = Arena::default().buffer::<Line>(tasks * lines_per_task, "measuring the memory's speed")?;
        // Untouched pages would all be one page of zeros. SAFETY: each task writes its own lines.
        pool.for_each(tasks, |task, _| unsafe { memory.share(task * lines_per_task, lines_per_task) }.fill([1; LANES]));
        let best_read = (with_simd!(kernels, S => read::<S, 1> as Read), 0);
        Ok(Self { kernels, pool, memory, lines_per_task, best: Limits::default(), best_read })
    }

    /// Tries again, for about a second at most. Returns the best rates so far.
    pub fn measure(&mut self) -> Limits {
        (0..TRIES).for_each(|_| with_simd!(self.kernels, S => self.try_each_way::<S>()));
        self.best
    }

    /// Bytes read in a second at this moment, in the way that was fastest so far. A virtual machine's bandwidth
    /// changes with where the host puts its cores.
    pub fn bandwidth_now(&mut self) -> f64 {
        (0..TRIES).map(|_| self.read_rate(self.best_read)).fold(0.0, f64::max)
    }

    fn try_each_way<S: Simd>(&mut self) {
        // Enough sums to hide a dot product's latency and no more than the registers hold, however wide they are.
        for multiply in [multiply::<S, 6>, multiply::<S, 7>, multiply::<S, 14>] {
            self.best.operations_per_second = self.best.operations_per_second.max(rate(&mut self.pool, |_| multiply()));
        }
        for read in [read::<S, 1>, read::<S, 2>, read::<S, 4>, read::<S, 8>] {
            for distance in PREFETCH_DISTANCES {
                let rate = self.read_rate((read, distance));
                if rate > self.best.bytes_per_second {
                    (self.best.bytes_per_second, self.best_read) = (rate, (read, distance));
                }
            }
        }
    }

    fn read_rate(&mut self, (read, distance): (Read, usize)) -> f64 {
        let Self { pool, memory, lines_per_task, .. } = self;
        rate(pool, |task| read(memory.get(task * *lines_per_task, *lines_per_task), distance))
    }
}

/// The work done in a second, when each task returns how much it did, and all do the same.
fn rate(pool: &mut Pool, task: impl Fn(usize) -> usize + Sync) -> f64 {
    let (work, start) = (std::sync::OnceLock::new(), Instant::now());
    let tasks = pool.threads() * TASKS_PER_THREAD;
    pool.for_each(tasks, |index, _| _ = work.set(task(index)));
    work.get().map_or(0.0, |&work| work as f64 * tasks as f64 / start.elapsed().as_secs_f64())
}

/// Runs the set's fastest dot product in registers, and returns the operations done.
fn multiply<S: Simd, const SUMS: usize>() -> usize {
    let rounds = DOTS_PER_TASK / SUMS;
    S::compile(
        #[inline(always)]
        || {
            let (weights, mut sums) = black_box((S::splat_int(1), [S::splat_int(1); SUMS]));
            for _ in 0..rounds {
                for sum in &mut sums {
                    // Each sum is its own input, so that the compiler cannot take the product out of the loop.
                    *sum = S::dot_small_bytes(*sum, weights, *sum);
                }
            }
            black_box(sums);
        },
    );
    rounds * SUMS * 2 * size_of::<Line>()
}

/// Reads `lines` as several streams side by side, and returns the bytes read.
fn read<S: Simd, const STREAMS: usize>(lines: &[Line], distance: usize) -> usize {
    // An odd length, so that the streams use different sets of the caches.
    let length = ((lines.len() / STREAMS + 1) & !1).saturating_sub(1);
    S::compile(
        #[inline(always)]
        || {
            let mut sum = S::splat_int(0);
            for at in 0..length {
                for stream in 0..STREAMS {
                    let line = &lines[stream * length + at];
                    if distance > 0 {
                        prefetch(line.as_ptr().cast::<u8>().wrapping_add(distance));
                    }
                    sum = S::add_ints(sum, S::load_ints(line));
                }
            }
            black_box(sum);
        },
    );
    length * STREAMS * size_of::<Line>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::portable::Portable;

    #[test]
    fn a_read_counts_no_byte_that_it_lacks_and_nearly_all_that_it_has() {
        for count in 0..40 {
            let read = read::<Portable, 4>(&vec![[1; LANES]; count], 64) / CACHE_LINE;
            assert!(read <= count && count - read < 8, "{read} of {count} lines");
        }
    }
}
