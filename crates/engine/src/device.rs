//! The choice of what computes.

use std::fmt;
use std::str::FromStr;

use skipfill_backend::{GpuInfo, Unavailable};

/// What computes. It parses from `auto`, `cpu`, `cuda` and `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The first working CUDA GPU if it holds the model, or else the CPU. [`crate::Engine::why_no_gpu`] says why.
    #[default]
    Auto,
    /// The CPU. Nothing of CUDA is loaded.
    Cpu,
    /// The GPU of this number, or the first that works. Without it, building fails.
    Cuda(Option<usize>),
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(None)),
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(ordinal)) => Ok(Self::Cuda(Some(ordinal))),
                _ => Err("choose auto, cpu, cuda, or a GPU by its number, such as cuda:1".to_owned()),
            },
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(None) => formatter.write_str("cuda"),
            Self::Cuda(Some(ordinal)) => write!(formatter, "cuda:{ordinal}"),
        }
    }
}

/// What came of the choice.
#[derive(Default)]
pub(crate) struct Hardware {
    pub gpu: Option<GpuInfo>,
    pub why_no_gpu: Option<Unavailable>,
}
