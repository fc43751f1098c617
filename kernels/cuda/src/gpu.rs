//! A GPU that is ready for use.

use std::{path::Path, sync::Arc};

use bytesize::ByteSize;
use skipfill_backend::{Result, Shape};

use crate::{
    Cuda, GpuInfo, Nvrtc, Unavailable, Version,
    driver::Context,
    kernel::Kernels,
    kernel_cache,
    nvrtc::architecture,
    probe::{Driver, check_capability},
    self_check,
};

/// Changes with any change to the arithmetic or the block layout. A test pins a digest of the output to it.
const NUMERICS_ID: &str = "cuda-2";

/// A GPU with its kernels loaded, which has passed the self-check. Clones share the GPU.
#[derive(Clone)]
pub struct Gpu {
    info: GpuInfo,
    compiler: Version,
    pub(crate) context: Context,
    pub(crate) kernels: Arc<Kernels>,
}

impl Gpu {
    /// Opens GPU `ordinal`, or with `None` the first that works.
    ///
    /// The kernels are compiled and checked on the GPU, unless `cache` is a folder where an earlier call has done so.
    pub fn open(ordinal: Option<usize>, cache: Option<&Path>) -> std::result::Result<Self, Unavailable> {
        let driver = Driver::start()?;
        let open = |ordinal| {
            let info = driver.gpu(ordinal)?;
            check_capability(&info)?;
            let nvrtc = Nvrtc::find(driver.version, info.capability)?;
            let gpu = Self::load(info, &nvrtc, cache)?;
            let (build, uuid) = (nvrtc.build_id(gpu.info.capability), gpu.info.uuid);
            let checked = format!("{build} {uuid:?} {} {}", driver.version, env!("CARGO_PKG_VERSION"));
            let name = format!("{}.passed", blake3::hash(checked.as_bytes()));
            kernel_cache::get_or_make(cache, &name, || gpu.self_check().map(|()| Vec::new()))?;
            Ok(gpu)
        };
        match ordinal {
            Some(ordinal) => open(ordinal),
            None => open(0).or_else(|problem| (1..driver.gpus).find_map(|ordinal| open(ordinal).ok()).ok_or(problem)),
        }
    }

    /// The GPU has yet to be checked.
    pub(crate) fn load(info: GpuInfo, nvrtc: &Nvrtc, cache: Option<&Path>) -> std::result::Result<Self, Unavailable> {
        let context = Context::new(info.ordinal).map_err(Unavailable::faulty)?;
        let name = format!("{}.cubin", nvrtc.build_id(info.capability));
        let cubin = kernel_cache::get_or_make(cache, &name, || {
            tracing::info!("compiling the kernels for {}", info.name);
            nvrtc.compile(info.capability)
        })?;
        let kernels = Kernels::load(&context, &cubin, info.capability).map_err(|error| {
            let reason = format!("the kernels from NVRTC {} did not load: {error}", nvrtc.version);
            Unavailable::new(reason, "update the NVIDIA driver, or stop other programs if the GPU is full")
        })?;
        Ok(Self { info, compiler: nvrtc.version, context, kernels: Arc::new(kernels) })
    }

    pub(crate) fn self_check(&self) -> std::result::Result<(), Unavailable> {
        self_check::run(self).map_err(|error| {
            let reason = format!("{} failed its self-check: {error}", self.info.name);
            Unavailable::new(reason, "use the CPU, and report this with the output of `skipfill doctor`")
        })
    }

    /// What the driver says of it.
    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    /// The bytes that no process has taken yet.
    pub fn free_memory(&self) -> Result<u64> {
        self.context.free_memory()
    }

    /// Says so if `bytes` are not free.
    pub fn require_memory(&self, bytes: u64) -> std::result::Result<(), Unavailable> {
        let free = self.free_memory().map_err(Unavailable::faulty)?;
        if bytes <= free {
            return Ok(());
        }
        let [needed, free] = [bytes, free].map(|bytes| ByteSize(bytes).display().si());
        let reason = format!("the model needs {needed}, and {} has {free} free", self.info.name);
        Err(Unavailable::new(reason, "use a smaller model or weight format, or stop other programs on the GPU"))
    }

    /// A backend for models of this shape.
    pub fn backend(&self, shape: Shape) -> Result<Cuda> {
        Cuda::new(self.clone(), shape)
    }

    pub(crate) fn numerics_id(&self) -> String {
        format!("{NUMERICS_ID} sm_{} nvrtc-{}", architecture(self.info.capability), self.compiler)
    }
}
