//! Weights, packed so that a matmul reads them front to back and each lane of a vector is one output.
//!
//! A *strip* is 32 outputs, or two vectors, and is made of 64-byte lines. Each [`Layout`]'s module gives their order.

use std::{ops::Range, sync::Mutex};

use skipfill_backend::{BAND_ROWS, Error, Result, WeightFormat, WeightSource};

use super::{GROUP, Layout, STRIP, floats, grouped, rotated, with_format};
use crate::{
    memory::{Arena, Buffer},
    pool::Pool,
    simd::Simd,
};

const _: () = assert!(STRIP == BAND_ROWS);

/// Packed weights.
pub struct Matrix {
    pub(crate) format: WeightFormat,
    pub(crate) layout: Layout,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
    bytes: Buffer<u8>,
}

impl Matrix {
    pub(crate) fn pack<S: Simd>(
        source: &dyn WeightSource,
        layout: Layout,
        arena: &mut Arena,
        pool: &mut Pool,
    ) -> Result<Self> {
        let (format, outputs, inputs) = (source.format(), source.rows(), source.columns());
        if inputs == 0 || !inputs.is_multiple_of(GROUP.max(format.block_values())) {
            return Err(Error::Unsupported(format!("rows of {inputs} weights do not fit the {format} format")));
        }
        let (strip_bytes, row_bytes) = (strip_bytes(layout, format, inputs), format.row_bytes(inputs));
        let bytes = arena.buffer(source.bands() * strip_bytes, "the weights")?;
        let bands: Vec<_> = (0..pool.threads()).map(|_| Mutex::new(Vec::new())).collect();
        let failure = Mutex::new(None);
        pool.for_each(source.bands(), |strip, thread| {
            let mut band = bands[thread].lock().expect("only this thread locks it");
            band.resize(source.band_rows(strip).len() * row_bytes, 0);
            if let Err(error) = source.read_band(strip, &mut band) {
                return *failure.lock().expect("nothing panics under this lock") = Some(error);
            }
            // SAFETY: each task has a strip of its own.
            let packed = unsafe { bytes.share(strip * strip_bytes, strip_bytes) };
            match layout {
                Layout::Floats => floats::pack(format, &band, inputs, packed),
                Layout::Rotated => rotated::pack::<S>(&band, inputs, packed),
                Layout::Grouped => with_format!(format, FORMAT => grouped::pack::<FORMAT>(&band, inputs, packed)),
            }
        });
        match failure.into_inner().expect("nothing panics under this lock") {
            Some(error) => Err(error.into()),
            None => Ok(Self { format, layout, outputs, inputs, bytes }),
        }
    }

    pub(crate) fn strips(&self) -> usize {
        self.outputs.div_ceil(STRIP)
    }

    /// A strip's weights for some `inputs`, which start on a wide group.
    #[inline(always)]
    pub(crate) fn strip(&self, strip: usize, inputs: &Range<usize>) -> &[u8] {
        // Not an array's `map`, which the compiler leaves as a call on every strip of a decode step.
        let (layout, format) = (self.layout, self.format);
        let (start, end) = (strip_bytes(layout, format, inputs.start), strip_bytes(layout, format, inputs.end));
        let len = strip_bytes(layout, format, self.inputs);
        self.bytes.get(strip * len + start, end - start)
    }

    /// One output's weights. Reading embeddings from here spares a model with a tied head a second copy of them.
    pub(crate) fn read_row(&self, row: usize, values: &mut [f32]) {
        assert_eq!(values.len(), self.inputs);
        let (format, strip, output) = (self.format, self.strip(row / STRIP, &(0..self.inputs)), row % STRIP);
        match self.layout {
            Layout::Floats => floats::unpack_row(format, strip, output, values),
            Layout::Rotated => unreachable!("an embedding is not rotated"),
            Layout::Grouped => {
                with_format!(format, FORMAT => grouped::unpack_row::<FORMAT>(strip, output, values))
            }
        }
    }
}

#[inline(always)]
fn strip_bytes(layout: Layout, format: WeightFormat, inputs: usize) -> usize {
    match layout {
        Layout::Floats => format.row_bytes(inputs) * STRIP,
        Layout::Rotated => rotated::strip_bytes(inputs),
        Layout::Grouped => grouped::strip_bytes(format, inputs),
    }
}
