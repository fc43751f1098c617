//! Zeroed memory on huge pages, committed as it is touched, that threads write side by side.

use std::{
    marker::PhantomData,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};
use skipfill_backend::{COMMIT_AHEAD_BYTES, Error, Result};

use crate::pool::IdleTask;

pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Small buffers share mappings of this size, so that they get huge pages without each wasting most of one.
const SHARED_MAPPING: usize = 64 << 20;

/// No platform of this architecture has larger pages.
#[cfg(target_os = "linux")]
const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// Hands out buffers end to end.
#[derive(Default)]
pub struct Arena {
    mapping: Option<Arc<MmapRaw>>,
    used: usize,
}

impl Arena {
    pub fn buffer<T: Pod>(&mut self, len: usize, purpose: &'static str) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let mapping = match self.mapping.take().filter(|mapping| bytes <= mapping.len() - self.used) {
            Some(mapping) => mapping,
            None => {
                let size = bytes.max(SHARED_MAPPING).saturating_add(HUGE_PAGE) / CACHE_LINE * CACHE_LINE;
                let mapped = MmapOptions::new().len(size).no_reserve_swap().map_anon();
                let mapping = MmapRaw::from(mapped.map_err(|_| Error::OutOfMemory { bytes, purpose })?);
                #[cfg(target_os = "linux")]
                mapping.advise(memmap2::Advice::HugePage).ok();
                self.used = mapping.as_ptr().align_offset(HUGE_PAGE);
                Arc::new(mapping)
            }
        };
        let offset = self.used;
        self.used += bytes.next_multiple_of(CACHE_LINE);
        self.mapping = Some(mapping.clone());
        Ok(Buffer { mapping, offset, len, items: PhantomData })
    }
}

/// Items that start on a cache line.
pub struct Buffer<T> {
    mapping: Arc<MmapRaw>,
    offset: usize,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Where `range` starts, once it is known to lie inside.
    #[inline(always)]
    pub fn pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.mapping.as_mut_ptr().wrapping_add(self.offset).cast::<T>().wrapping_add(range.start)
    }

    #[inline(always)]
    pub fn get(&self, start: usize, len: usize) -> &[T] {
        // SAFETY: the range is inside, any bytes are a `Pod`, and callers of `share` keep clear of readers.
        unsafe { std::slice::from_raw_parts(self.pointer(start..start + len), len) }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, start: usize, len: usize) -> &mut [T] {
        // SAFETY: the whole buffer is borrowed.
        unsafe { self.share(start, len) }
    }

    pub fn move_row(&mut self, width: usize, from: usize, to: usize) {
        self.get_mut(0, (from.max(to) + 1) * width).copy_within(from * width..(from + 1) * width, to * width);
    }

    /// Gives the memory of these items back to the system. They are undefined until they are written again.
    pub fn release(&mut self, start: usize, len: usize) {
        let start = self.pointer(start..start + len).addr() - self.mapping.as_ptr().addr();
        let bytes = len * size_of::<T>();
        // The system would sooner or later fill such small holes in a huge page again.
        #[cfg(target_os = "linux")]
        if bytes < 4 * HUGE_PAGE {
            self.mapping.advise(memmap2::Advice::NoHugePage).ok();
        }
        release(&self.mapping, start..start + bytes);
    }

    /// One task's share of the buffer.
    ///
    /// # Safety
    /// Nothing else may read or write these items while the slice lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "tasks write disjoint parts")]
    pub unsafe fn share(&self, start: usize, len: usize) -> &mut [T] {
        // SAFETY: the range is inside, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start..start + len), len) }
    }
}

/// Commits the memory that a buffer will grow into. In a virtual machine, a huge page's first touch can take
/// milliseconds, during which a step's other threads wait too.
pub struct Prefaulter {
    mapping: Arc<MmapRaw>,
    bytes: Range<usize>,
    /// Offsets in the mapping.
    used: AtomicUsize,
    committed: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Prefaulter {
    pub fn new<T>(buffer: &Buffer<T>) -> Self {
        let bytes = buffer.offset..buffer.offset + buffer.len * size_of::<T>();
        Self {
            mapping: buffer.mapping.clone(),
            used: bytes.start.into(),
            committed: bytes.start.into(),
            bytes,
            is_stopped: false.into(),
        }
    }

    /// Notes that the buffer's first `bytes` are in use.
    pub fn note_use(&self, bytes: usize) {
        self.used.fetch_max(self.bytes.start + bytes, Relaxed);
    }

    /// Commits no more, and gives back what is committed and not yet in use.
    pub fn stop(&self) {
        if !self.is_stopped.swap(true, Relaxed) {
            release(&self.mapping, self.used.load(Relaxed)..self.bytes.end);
        }
    }
}

impl IdleTask for Prefaulter {
    /// Commits one more huge page, whose contents stay as they are.
    fn advance(&self) -> bool {
        if self.is_stopped.load(Relaxed) {
            return false;
        }
        let used = self.used.load(Relaxed);
        let start = self.committed.load(Relaxed).max(used);
        let end = (start + HUGE_PAGE).min(used + COMMIT_AHEAD_BYTES).min(self.bytes.end);
        self.committed.store(end, Relaxed);
        start < end && commit(&self.mapping, start..end)
    }
}

#[cfg(target_os = "linux")]
fn commit(mapping: &MmapRaw, bytes: Range<usize>) -> bool {
    mapping.advise_range(memmap2::Advice::PopulateWrite, bytes.start, bytes.len()).is_ok()
}

/// Frees the whole pages within `bytes`, which nothing may be using.
#[cfg(target_os = "linux")]
fn release(mapping: &MmapRaw, bytes: Range<usize>) {
    let (start, end) = (bytes.start.next_multiple_of(PAGE), bytes.end / PAGE * PAGE);
    if start < end {
        // SAFETY: no slice of these bytes is alive, and they read as zeros afterwards.
        unsafe { mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) }.ok();
    }
}

#[cfg(not(target_os = "linux"))]
fn release(_: &MmapRaw, _: Range<usize>) {}

#[cfg(not(target_os = "linux"))]
fn commit(_: &MmapRaw, _: Range<usize>) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_prefaulter_stays_a_fixed_way_ahead_and_changes_no_byte() {
        let mut buffer = Arena::default().buffer::<u8>(COMMIT_AHEAD_BYTES + 5 * HUGE_PAGE, "a test").unwrap();
        buffer.get_mut(HUGE_PAGE + 9, 1)[0] = 7;
        let prefaulter = Prefaulter::new(&buffer);
        let pages_after = |used| {
            prefaulter.note_use(used * HUGE_PAGE);
            std::iter::repeat_with(|| prefaulter.advance()).take_while(|&grew| grew).count()
        };
        assert_eq!([0, 2, 1, 9].map(pages_after), [COMMIT_AHEAD_BYTES / HUGE_PAGE, 2, 0, 3]);
        assert_eq!(buffer.get(HUGE_PAGE + 8, 2), [0, 7]);
    }

    #[test]
    fn releasing_spares_the_neighbours_and_what_is_in_use() {
        let mut buffer = Arena::default().buffer::<u8>(8 * PAGE, "a test").unwrap();
        buffer.get_mut(0, 8 * PAGE).fill(7);
        buffer.release(PAGE / 2, 3 * PAGE);
        let prefaulter = Prefaulter::new(&buffer);
        prefaulter.note_use(5 * PAGE + 1);
        prefaulter.stop();
        assert_eq!(Vec::from_iter(buffer.get(0, 8 * PAGE).chunks(PAGE).map(|page| page[0])), [7, 0, 0, 7, 7, 7, 0, 0]);
        assert!(!prefaulter.advance());
    }
}
