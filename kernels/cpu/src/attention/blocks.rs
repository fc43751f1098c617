//! The KV cache, as 16-bit integers with a scale for each token and head.
//!
//! A block holds, for each layer and head, its *pages* of 16 tokens. A page is made of 64-byte lines:
//!
//! | lines | each has |
//! | --- | --- |
//! | `head_width / 2` | two neighbouring channels of K, with a lane for each token |
//! | `head_width / 2` | 16 channels of V for two neighbouring tokens, with a lane for each channel |
//! | 2 | the f32 scales of K, and those of V as powers of two, with a lane for each token |

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use skipfill_backend::{BLOCK_SIZE_MULTIPLE, Capacity, Result, Shape};

use crate::{
    memory::{Arena, Buffer, Prefaulter},
    simd::LANES,
};

/// Tokens in a page.
pub const PAGE: usize = LANES;
const _: () = assert!(BLOCK_SIZE_MULTIPLE.is_multiple_of(PAGE));

pub type Line = [i32; LANES];

/// A head's values for one token, and its entry in a line of scales.
pub struct QuantizedHead<'a> {
    pub integers: &'a [i16],
    pub scale: f32,
}

pub struct Blocks {
    lines: Buffer<Line>,
    pub prefaulter: Arc<Prefaulter>,
    head_width: usize,
    kv_heads: usize,
    pages_in_block: usize,
    block_lines: usize,
}

/// One head of one sequence in one layer.
#[derive(Clone, Copy)]
pub struct HeadCache<'a> {
    pub table: &'a [u32],
    pub layer: usize,
    pub kv_head: usize,
}

fn block_lines(shape: &Shape, block_size: usize) -> usize {
    let attention = shape.attention();
    (shape.attention_layers() * attention.kv_heads * (attention.head_width + 2)).saturating_mul(block_size / PAGE)
}

impl Blocks {
    pub fn block_bytes(shape: &Shape, block_size: usize) -> usize {
        block_lines(shape, block_size).saturating_mul(size_of::<Line>())
    }

    pub fn new(shape: &Shape, capacity: &Capacity) -> Result<Self> {
        let block_lines = block_lines(shape, capacity.block_size);
        let lines = Arena::default().buffer(block_lines.saturating_mul(capacity.blocks), "the cache")?;
        Ok(Self {
            prefaulter: Arc::new(Prefaulter::new(&lines)),
            lines,
            head_width: shape.attention().head_width,
            kv_heads: shape.attention().kv_heads,
            pages_in_block: capacity.block_size / PAGE,
            block_lines,
        })
    }

    /// Blocks are first handed out in order, so those past the highest of a step's `tables` come next.
    pub fn note_use(&self, tables: &[u32]) {
        let count = tables.iter().max().map_or(0, |&highest| highest as usize + 1);
        self.prefaulter.note_use(count * self.block_lines * size_of::<Line>());
    }

    #[inline(always)]
    fn page_lines(&self) -> usize {
        self.head_width + 2
    }

    #[inline(always)]
    fn page_start(&self, cache: HeadCache<'_>, page: usize) -> usize {
        let first_page = (cache.layer * self.kv_heads + cache.kv_head) * self.pages_in_block;
        cache.table[page / self.pages_in_block] as usize * self.block_lines
            + (first_page + page % self.pages_in_block) * self.page_lines()
    }

    #[inline(always)]
    pub fn page(&self, cache: HeadCache<'_>, page: usize) -> &[Line] {
        self.lines.get(self.page_start(cache, page), self.page_lines())
    }

    /// # Safety
    /// Nothing may be reading the blocks, and no other task may write this slot.
    #[inline(always)]
    pub unsafe fn store(
        &self,
        cache: HeadCache<'_>,
        position: usize,
        key: QuantizedHead<'_>,
        value: QuantizedHead<'_>,
    ) {
        let start = self.page_start(cache, position / PAGE);
        // SAFETY: the page is inside the buffer, and the caller promises the rest.
        unsafe { write_slot(self.lines.pointer(start..start + self.page_lines()), position % PAGE, key, value) };
    }

    pub fn release(&mut self, block: u32) {
        self.lines.release(block as usize * self.block_lines, self.block_lines);
    }

    pub fn copy(&mut self, from: u32, to: u32) {
        self.note_use(&[to]);
        let [from, to] = [from, to].map(|block| block as usize * self.block_lines);
        let [from, to] = [from, to].map(|start| self.lines.pointer(start..start + self.block_lines));
        // SAFETY: both blocks are inside the buffer, which is borrowed whole.
        unsafe { to.copy_from(from, self.block_lines) };
    }

    pub fn export(&self, block: u32, tokens: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(cast_slice(self.lines.get(block as usize * self.block_lines, self.block_lines)));
        let zeros = vec![0; self.head_width];
        let nothing = || QuantizedHead { integers: &zeros, scale: 0.0 };
        for (index, page) in bytes.chunks_exact_mut(self.page_lines() * size_of::<Line>()).enumerate() {
            for slot in tokens.saturating_sub(index % self.pages_in_block * PAGE)..PAGE {
                // SAFETY: the bytes are a whole page, and are borrowed.
                unsafe { write_slot(page.as_mut_ptr().cast(), slot, nothing(), nothing()) };
            }
        }
    }

    pub fn import(&mut self, block: u32, bytes: &[u8]) {
        self.note_use(&[block]);
        cast_slice_mut(self.lines.get_mut(block as usize * self.block_lines, self.block_lines)).copy_from_slice(bytes);
    }
}

/// Writes through a pointer, since other tasks write the page's other slots.
///
/// # Safety
/// `page` must be a page for heads of this width. It need not be aligned.
#[inline(always)]
unsafe fn write_slot(page: *mut Line, slot: usize, key: QuantizedHead<'_>, value: QuantizedHead<'_>) {
    let width = key.integers.len();
    // SAFETY: every address is within the layout at the top of this file.
    unsafe {
        for (line, &pair) in key.integers.as_chunks::<2>().0.iter().enumerate() {
            page.add(line).cast::<[i16; 2]>().add(slot).write_unaligned(pair);
        }
        let values = page.add(width / 2 + slot / 2 * (width / LANES)).cast::<i16>();
        for (channel, &integer) in value.integers[..width].iter().enumerate() {
            values.add(2 * channel + slot % 2).write_unaligned(integer);
        }
        page.add(width).cast::<f32>().add(slot).write_unaligned(key.scale);
        page.add(width + 1).cast::<f32>().add(slot).write_unaligned(value.scale);
    }
}
