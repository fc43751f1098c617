//! Measures the memory bandwidth and arithmetic rate that set the machine's speed limit (its roofline).

use anyhow::Result;
use skipfill_cpu::{CpuOptions, Limits, Probe};
use skipfill_engine::Engine;

pub(super) enum Gauge {
    Processor(Probe),
    /// A GPU's rated bandwidth, in bytes a second. Its arithmetic is not measured, and so counts as free.
    Gpu(u64),
}

impl Gauge {
    pub fn new(engine: &Engine, cpu: CpuOptions, step_bytes: u64) -> Result<Self> {
        Ok(match engine.gpu() {
            Some(gpu) => Self::Gpu(gpu.bandwidth),
            None => Self::Processor(Probe::new(cpu, step_bytes as usize)?),
        })
    }

    /// The best rates so far.
    pub fn measure(&mut self) -> Limits {
        match self {
            Self::Processor(probe) => probe.measure(),
            Self::Gpu(bandwidth) => {
                Limits { operations_per_second: f64::INFINITY, bytes_per_second: *bandwidth as f64 }
            }
        }
    }

    /// The memory's rate at this moment, in bytes a second.
    pub fn bandwidth_now(&mut self) -> f64 {
        match self {
            Self::Processor(probe) => probe.bandwidth_now(),
            Self::Gpu(bandwidth) => *bandwidth as f64,
        }
    }
}
