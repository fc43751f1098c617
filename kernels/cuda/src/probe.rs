//! Finding the driver and its GPUs, on machines that may have neither.

use std::{ffi::c_int, fmt};

use bytesize::ByteSize;
use cudarc::driver::{DriverError, result, sys};

use crate::driver::describe;

/// The first drivers of CUDA 12, whose cubins every later driver loads.
const OLDEST_DRIVER: Version = Version { major: 12, minor: 0 };
/// Turing, the first with `ldmatrix` and the 16 x 8 tensor-core shapes.
const OLDEST_GPU: Capability = Capability { major: 7, minor: 5 };

/// Why a GPU cannot be used. It displays as one line with both parts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {remedy}")]
pub struct Unavailable {
    /// What is lacking, such as `no NVIDIA driver was found`.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
}

impl Unavailable {
    pub(crate) fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    pub(crate) fn faulty(reason: impl fmt::Display) -> Self {
        Self::new(reason.to_string(), "check that `nvidia-smi` lists the GPU as healthy and not full")
    }
}

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// A compute capability, such as 9.0.
pub type Capability = Version;

/// What the driver says of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuInfo {
    /// Its number among the GPUs that `CUDA_VISIBLE_DEVICES` leaves.
    pub ordinal: usize,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Its compute capability.
    pub capability: Capability,
    /// All its memory, in bytes.
    pub memory: u64,
    /// Its rated memory bandwidth, in bytes a second.
    pub bandwidth: u64,
    pub(crate) uuid: [u8; 16],
}

impl GpuInfo {
    fn read(ordinal: usize) -> Result<Self, DriverError> {
        use sys::CUdevice_attribute as Attribute;
        let device = result::device::get(ordinal as c_int)?;
        // SAFETY: the device is the driver's.
        let attribute = |name| unsafe { result::device::get_attribute(device, name) }.map(|value| value as u32);
        let kilohertz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        Ok(Self {
            ordinal,
            name: result::device::get_name(device)?,
            capability: Capability {
                major: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                minor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            },
            // SAFETY: as above.
            memory: unsafe { result::device::total_mem(device) }? as u64,
            // Data moves on both edges of the clock.
            bandwidth: 2 * 1000 * u64::from(kilohertz) * u64::from(bus_bits) / 8,
            uuid: result::device::get_uuid(device)?.bytes.map(|byte| byte.to_ne_bytes()[0]),
        })
    }

    pub(crate) fn check_capability(&self) -> Result<(), Unavailable> {
        if self.capability >= OLDEST_GPU {
            return Ok(());
        }
        let reason = format!("{} has compute capability {}", self.name, self.capability);
        Err(Unavailable::new(reason, format!("use a GPU with {OLDEST_GPU} or later")))
    }
}

impl fmt::Display for GpuInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [memory, bandwidth] = [self.memory, self.bandwidth].map(|bytes| ByteSize(bytes).display().si());
        write!(formatter, "{}, compute capability {}, {memory} at {bandwidth}/s", self.name, self.capability)
    }
}

/// A driver that is new enough and has started. cudarc panics on a missing library or symbol, so this comes first.
pub(crate) struct Driver {
    /// The newest CUDA that it supports.
    pub version: Version,
    /// One at least.
    pub gpus: usize,
}

impl Driver {
    pub fn start() -> Result<Self, Unavailable> {
        // Elsewhere the driver may well be found, but never NVRTC, whatever the user installs.
        if !cfg!(target_os = "linux") {
            return Err(Unavailable::new("CUDA is supported on Linux only", "use the CPU, or WSL on Windows"));
        }
        let install = "install NVIDIA's driver, 525 or later (in a container, pass the GPU in with `--gpus all`)";
        // SAFETY: this loads NVIDIA's library by its usual names.
        if !unsafe { sys::is_culib_present() } {
            return Err(Unavailable::new("no NVIDIA driver was found", install));
        }
        let explain = |error: DriverError| match error.0 {
            // cudarc tries `libcuda.so` first, so a stub by that name hides an installed driver's `libcuda.so.1`.
            sys::CUresult::CUDA_ERROR_STUB_LIBRARY => Unavailable::new(
                "a CUDA toolkit's stub was loaded in place of the NVIDIA driver",
                format!("take its `stubs` folder out of LD_LIBRARY_PATH, or {install}"),
            ),
            sys::CUresult::CUDA_ERROR_NO_DEVICE => no_gpu(),
            _ => Unavailable::new(
                format!("the NVIDIA driver did not start: {}", describe(error)),
                "check that `nvidia-smi` works, and restart the machine if the driver was just updated",
            ),
        };
        result::init().map_err(explain)?;
        let mut number = 0;
        // SAFETY: every driver has this function, and it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut number) }.result().map_err(explain)?;
        let version = Version { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 };
        if version < OLDEST_DRIVER {
            return Err(Unavailable::new(format!("the NVIDIA driver supports only CUDA {version}"), install));
        }
        match result::device::get_count().map_err(explain)? {
            0 => Err(no_gpu()),
            gpus => Ok(Self { version, gpus: gpus as usize }),
        }
    }

    pub fn gpu(&self, ordinal: usize) -> Result<GpuInfo, Unavailable> {
        if ordinal >= self.gpus {
            let remedy = format!("choose one from 0 to {}", self.gpus - 1);
            return Err(Unavailable::new(format!("there is no GPU {ordinal}"), remedy));
        }
        GpuInfo::read(ordinal)
            .map_err(|error| Unavailable::faulty(format!("GPU {ordinal} does not answer: {}", describe(error))))
    }
}

fn no_gpu() -> Unavailable {
    Unavailable::new("the NVIDIA driver sees no GPU", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
}
