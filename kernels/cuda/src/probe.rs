//! Finding the driver and its GPUs, on machines that may have neither.

use std::ffi::c_int;

use cudarc::driver::{DriverError, result, sys};
use skipfill_backend::{Capability, GpuInfo, Unavailable, Version};

use crate::driver::describe;

/// The first drivers of CUDA 12, whose cubins every later driver loads.
const OLDEST_DRIVER: Version = Version { major: 12, minor: 0 };
/// Turing, the first with `ldmatrix` and the 16 x 8 tensor-core shapes.
const OLDEST_GPU: Capability = Capability { major: 7, minor: 5 };

fn read_info(ordinal: usize) -> Result<GpuInfo, DriverError> {
    use sys::CUdevice_attribute as Attribute;
    let device = result::device::get(ordinal as c_int)?;
    // SAFETY: the device is the driver's.
    let attribute = |name| unsafe { result::device::get_attribute(device, name) }.map(|value| value as u32);
    let kilohertz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
    let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
    Ok(GpuInfo {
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

pub(crate) fn check_capability(gpu: &GpuInfo) -> Result<(), Unavailable> {
    if gpu.capability >= OLDEST_GPU {
        return Ok(());
    }
    let reason = format!("{} has compute capability {}", gpu.name, gpu.capability);
    Err(Unavailable::new(reason, format!("use a GPU with {OLDEST_GPU} or later")))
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
        read_info(ordinal)
            .map_err(|error| Unavailable::faulty(format!("GPU {ordinal} does not answer: {}", describe(error))))
    }
}

fn no_gpu() -> Unavailable {
    Unavailable::new("the NVIDIA driver sees no GPU", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
}
