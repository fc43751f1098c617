//! Handing tensors to a backend, and hashing them on the way.
//!
//! The hash is of the very bytes that the backend gets. So the fingerprint is right even if the file changes during
//! the load, and no hash need be remembered between runs.

use std::{
    io,
    sync::{Mutex, OnceLock, PoisonError},
};

use skipfill_backend::{
    AttentionSpec, BAND_ROWS, Backend, DeltaSpec, ExpertSpec, HeadOrder, Projection, Shape, WeightFormat, WeightSource,
};

use super::{Checkpoint, convert::convert, tensor::Tensor};
use crate::error::{Error, Result};

/// Bytes between two reports of progress.
const PROGRESS_STEP: u64 = 4_000_000;

/// Loads tensors by their GGUF names, which [`Checkpoint::open`] has checked.
pub(crate) struct Loader<'a, B> {
    checkpoint: &'a Checkpoint,
    backend: B,
    fingerprint: blake3::Hasher,
    progress: LoadProgress<'a>,
}

impl<'a, B: Backend> Loader<'a, B> {
    pub(super) fn new(checkpoint: &'a Checkpoint, backend: B, report: &'a (dyn Fn(u64, u64) + Sync)) -> Self {
        let progress = LoadProgress { done: Mutex::new(0), total: checkpoint.weight_bytes(), report };
        Self { checkpoint, backend, fingerprint: hash_shape(checkpoint.shape()), progress }
    }

    pub fn matrix(&mut self, name: &str) -> Result<B::Matrix> {
        let tensor = &self.checkpoint.tensors[&format!("{name}.weight")];
        let format = self.checkpoint.loaded_format(tensor);
        let digests = vec![OnceLock::new(); tensor.dimensions[0].div_ceil(BAND_ROWS)];
        let source = Bands { tensor, format, digests, progress: &self.progress };
        let matrix = self.backend.load_matrix(&source).map_err(|error| match error {
            skipfill_backend::Error::Read(error) => Error::file(&tensor.file.path, error),
            error => error.into(),
        })?;
        self.fingerprint.update(format!("{name}.weight {format}\n").as_bytes());
        for digest in source.digests {
            self.fingerprint.update(digest.get().expect("a backend reads every band").as_bytes());
        }
        Ok(matrix)
    }

    pub fn norm(&mut self, name: &str) -> Result<B::Vector> {
        self.vector(&format!("{name}.weight"))
    }

    pub fn projection(&mut self, name: &str) -> Result<Projection<B>> {
        let bias = format!("{name}.bias");
        let bias = self.checkpoint.tensors.contains_key(&bias).then(|| self.vector(&bias)).transpose()?;
        Ok(Projection { matrix: self.matrix(name)?, bias })
    }

    /// Loads a matrix or a norm that only some models have.
    pub fn optional<T>(&mut self, name: &str, load: fn(&mut Self, &str) -> Result<T>) -> Result<Option<T>> {
        self.checkpoint.tensors.contains_key(&format!("{name}.weight")).then(|| load(self, name)).transpose()
    }

    /// The backend, and the fingerprint of all that it was given.
    pub fn finish(self) -> (B, [u8; 32]) {
        (self.backend, self.fingerprint.finalize().into())
    }

    pub fn vector(&mut self, name: &str) -> Result<B::Vector> {
        let values = self.checkpoint.tensors[name].read_vector()?;
        self.fingerprint.update(format!("{name}\n").as_bytes()).update(bytemuck::cast_slice(&values));
        self.progress.advance(size_of_val(&values[..]));
        Ok(self.backend.load_vector(&values)?)
    }
}

fn hash_shape(shape: &Shape) -> blake3::Hasher {
    // No `..`: a new field must not be left out of the fingerprint unnoticed.
    let Shape { layers, width, vocabulary, norm_epsilon } = shape;
    // The names and sizes of the tensors tell the kinds of layers apart, and whether attention is gated.
    let AttentionSpec { heads, kv_heads, head_width, rope_frequencies, rope_scale, gated: _ } = shape.attention();
    let sizes = [layers.len(), *width, shape.feed_forward_width(), *heads, *kv_heads, *head_width, *vocabulary];
    let mut hasher = blake3::Hasher::new_derive_key("skipfill model fingerprint 1");
    hasher.update(bytemuck::cast_slice(&sizes.map(|size| size as u64))).update(&norm_epsilon.to_le_bytes());
    hasher.update(bytemuck::cast_slice(rope_frequencies));
    // Stored caches have the fingerprint of a plain rope without its scale.
    if *rope_scale != 1.0 {
        hasher.update(&rope_scale.to_le_bytes());
    }
    if let Some(&DeltaSpec { key_heads, value_heads, head_width, value_order }) = shape.delta() {
        let sizes = [key_heads, value_heads, head_width, usize::from(value_order == HeadOrder::Tiled)];
        hasher.update(bytemuck::cast_slice(&sizes.map(|size| size as u64)));
    }
    if let Some(&ExpertSpec { count, used, width, shared_width }) = shape.experts() {
        hasher.update(bytemuck::cast_slice(&[count, used, width, shared_width.unwrap_or(0)].map(|size| size as u64)));
    }
    hasher
}

/// A matrix in its file, as the backend reads it.
struct Bands<'a> {
    tensor: &'a Tensor,
    format: WeightFormat,
    /// One for each band, since bands are read in any order.
    digests: Vec<OnceLock<blake3::Hash>>,
    progress: &'a LoadProgress<'a>,
}

impl WeightSource for Bands<'_> {
    fn format(&self) -> WeightFormat {
        self.format
    }

    fn rows(&self) -> usize {
        self.tensor.dimensions[0]
    }

    fn columns(&self) -> usize {
        self.tensor.dimensions[1]
    }

    fn read_band(&self, band: usize, bytes: &mut [u8]) -> io::Result<()> {
        let rows = self.band_rows(band);
        if self.tensor.stored == self.format.into() {
            self.tensor.read_rows(rows, bytes)?;
        } else {
            let mut stored = vec![0; rows.len() * self.tensor.stored_bytes(self.columns())];
            self.tensor.read_rows(rows, &mut stored)?;
            convert(self.tensor.stored, &stored, self.format, bytes)?;
        }
        self.digests[band].set(blake3::hash(bytes)).expect("a backend reads each band once");
        self.progress.advance(bytes.len());
        Ok(())
    }
}

struct LoadProgress<'a> {
    /// Held during a report, so that reports from several threads never go backwards.
    done: Mutex<u64>,
    total: u64,
    report: &'a (dyn Fn(u64, u64) + Sync),
}

impl LoadProgress<'_> {
    fn advance(&self, bytes: usize) {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        let steps_before = done.div_ceil(PROGRESS_STEP);
        *done += bytes as u64;
        if done.div_ceil(PROGRESS_STEP) > steps_before || *done == self.total {
            (self.report)(*done, self.total);
        }
    }
}
