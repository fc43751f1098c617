//! The driver's resources, each released on drop. Every call first makes its context current, so any thread may call.

use std::{
    ffi::{CStr, c_void},
    slice,
    sync::Arc,
};

use bytemuck::Pod;
use cudarc::driver::{DriverError, result, sys};
use skipfill_backend::{Error, Result};

/// An address in the GPU's memory. Zero is a null pointer.
pub type Address = u64;

/// The driver's words for an error, then its name.
pub fn describe(error: DriverError) -> String {
    let [text, name] = [error.error_string(), error.error_name()].map(|text| text.map(CStr::to_string_lossy));
    format!("{} ({})", text.unwrap_or("unknown error".into()), name.unwrap_or_default())
}

fn failed(error: DriverError) -> Error {
    Error::Device(format!("the CUDA device failed: {}", describe(error)))
}

fn allocation_failed(bytes: usize, purpose: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes, purpose },
        _ => failed(error),
    }
}

/// A handle of the driver's, and how to give it back.
struct Owned<T: Copy> {
    context: Context,
    handle: T,
    release: unsafe fn(T) -> std::result::Result<(), DriverError>,
}

// SAFETY: the driver's handles belong to a context, not to a thread. Graphs alone may not be used from two threads at
// once, and `Stream::replay` borrows them exclusively.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy> Owned<T> {
    fn bind(&self) -> Result<T> {
        self.context.bind().map(|()| self.handle)
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live and is not used again. A failed GPU has already said so, hence no report.
        let _ = self.bind().map(|handle| unsafe { (self.release)(handle) });
    }
}

/// A GPU's primary context, which the process shares with any other CUDA library in it.
#[derive(Clone)]
pub struct Context(Arc<Retained>);

struct Retained {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: a context may be current on several threads.
unsafe impl Send for Retained {}
// SAFETY: as above.
unsafe impl Sync for Retained {}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: this ends the one retention, and every resource holds a `Context`.
        let _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

impl Context {
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = result::device::get(ordinal as i32).map_err(failed)?;
        // SAFETY: the device is the driver's.
        let context = unsafe { result::primary_ctx::retain(device) }.map_err(failed)?;
        Ok(Self(Arc::new(Retained { device, context })))
    }

    fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { result::ctx::set_current(self.0.context) }.map_err(failed)
    }

    fn own<T: Copy>(&self, handle: T, release: unsafe fn(T) -> std::result::Result<(), DriverError>) -> Owned<T> {
        Owned { context: self.clone(), handle, release }
    }

    pub fn free_memory(&self) -> Result<u64> {
        self.bind()?;
        Ok(result::mem_get_info().map_err(failed)?.0 as u64)
    }

    /// Uninitialized memory on the GPU.
    pub fn allocate(&self, bytes: usize, purpose: &'static str) -> Result<Memory> {
        self.bind()?;
        // SAFETY: kernels and copies write before they read. The driver refuses a size of zero.
        let address = unsafe { result::malloc_sync(bytes.max(1)) }.map_err(allocation_failed(bytes, purpose))?;
        Ok(Memory { memory: self.own(address, result::free_sync), bytes })
    }

    /// Zeroed host memory that the GPU can reach while the host does something else.
    pub fn pin(&self, bytes: usize, purpose: &'static str) -> Result<Pinned> {
        self.bind()?;
        // SAFETY: the memory is filled before anything reads it.
        let start = unsafe { result::malloc_host(bytes.max(1), 0) }.map_err(allocation_failed(bytes, purpose))?;
        // SAFETY: it is that long.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(Pinned { memory: self.own(start, result::free_host), bytes })
    }

    pub fn stream(&self) -> Result<Stream> {
        self.bind()?;
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).map_err(failed)?;
        Ok(Stream(self.own(stream, result::stream::destroy)))
    }

    /// `cubin` is NVRTC's output, unchanged.
    pub fn load_module(&self, cubin: &[u8]) -> Result<Module> {
        self.bind()?;
        // SAFETY: a whole cubin gives its own length.
        let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) }.map_err(failed)?;
        Ok(Module(self.own(module, result::module::unload)))
    }
}

pub struct Memory {
    memory: Owned<Address>,
    pub bytes: usize,
}

impl Memory {
    pub fn address(&self) -> Address {
        self.memory.handle
    }

    pub fn belongs_to(&self, context: &Context) -> bool {
        self.memory.context.0.device == context.0.device
    }

    /// The address of `bytes` bytes from `offset`, which must lie within the memory.
    pub fn at(&self, offset: usize, bytes: usize) -> Address {
        assert!(offset + bytes <= self.bytes, "a copy is outside the GPU's memory");
        self.address() + offset as Address
    }
}

pub struct Pinned {
    memory: Owned<*mut c_void>,
    pub bytes: usize,
}

impl Pinned {
    /// Only the part asked for is borrowed, since the GPU may be writing another.
    pub fn get<T: Pod>(&self, offset: usize, bytes: usize) -> &[T] {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: the part is inside, and initialized.
        bytemuck::cast_slice(unsafe { slice::from_raw_parts(self.memory.handle.cast::<u8>().add(offset), bytes) })
    }

    pub fn get_mut(&mut self, offset: usize, bytes: usize) -> &mut [u8] {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: as in `get`.
        unsafe { slice::from_raw_parts_mut(self.memory.handle.cast::<u8>().add(offset), bytes) }
    }
}

pub struct Module(Owned<sys::CUmodule>);

/// A kernel, which lives as long as its [`Module`].
#[derive(Clone, Copy)]
pub struct Function(sys::CUfunction);

// SAFETY: as for `Owned`.
unsafe impl Send for Function {}
// SAFETY: as for `Owned`.
unsafe impl Sync for Function {}

impl Module {
    /// Finds a kernel, and allows it `shared_bytes` of shared memory if that is more than the usual 48 kB.
    pub fn function(&self, name: &CStr, shared_bytes: u32) -> Result<Function> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let limit = shared_bytes.max(48 << 10) as i32;
        // SAFETY: the module is loaded.
        unsafe {
            let function = result::module::get_function(self.0.bind()?, name.to_owned()).map_err(failed)?;
            result::function::set_function_attribute(function, attribute, limit).map_err(failed)?;
            Ok(Function(function))
        }
    }
}

pub struct Graph(Owned<sys::CUgraphExec>);

pub struct Event(Owned<sys::CUevent>);

impl Event {
    pub fn has_happened(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { result::event::query(self.0.bind()?) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
            other => other.map(|()| true).map_err(failed),
        }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { result::event::synchronize(self.0.bind()?) }.map_err(failed)
    }
}

/// Work on the GPU, done in order. It waits for no other stream.
pub struct Stream(Owned<sys::CUstream>);

impl Stream {
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { result::stream::synchronize(self.0.bind()?) }.map_err(failed)
    }

    /// An event that happens when the work queued so far is done.
    pub fn mark(&self) -> Result<Event> {
        let stream = self.0.bind()?;
        let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failed)?;
        let event = Event(self.0.context.own(event, result::event::destroy));
        // SAFETY: both are live, and of one context.
        unsafe { result::event::record(event.0.handle, stream) }.map_err(failed)?;
        Ok(event)
    }

    /// # Safety
    /// Until the stream has been waited for, both memories must live, and `from` must not change.
    pub unsafe fn start_upload(&self, to: &Memory, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: `at` checks the bounds, and the caller promises the rest.
        unsafe { result::memcpy_htod_async(to.at(offset, from.len()), from, self.0.bind()?) }.map_err(failed)
    }

    /// # Safety
    /// Until the stream has been waited for, both memories must live, and `to` must not be used.
    pub unsafe fn start_download(&self, to: &mut [u8], from: &Memory, offset: usize) -> Result<()> {
        let from = from.at(offset, to.len());
        // SAFETY: as in `start_upload`.
        unsafe { result::memcpy_dtoh_async(to, from, self.0.bind()?) }.map_err(failed)
    }

    pub fn upload(&self, to: &Memory, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the borrows last until the wait.
        unsafe { self.start_upload(to, offset, from) }.and(self.wait())
    }

    pub fn download(&self, to: &mut [u8], from: &Memory, offset: usize) -> Result<()> {
        // SAFETY: the borrows last until the wait.
        unsafe { self.start_download(to, from, offset) }.and(self.wait())
    }

    pub fn copy_within(&self, memory: &Memory, from: usize, to: usize, bytes: usize) -> Result<()> {
        let [from, to] = [from, to].map(|offset| memory.at(offset, bytes));
        // SAFETY: the bounds are checked, and the borrow lasts until the wait.
        unsafe { result::memcpy_dtod_async(to, from, bytes, self.0.bind()?) }.map_err(failed).and(self.wait())
    }

    pub fn zero(&self, memory: &Memory) -> Result<()> {
        let stream = self.0.bind()?;
        // SAFETY: the borrow lasts until the wait.
        unsafe { result::memset_d8_async(memory.address(), 0, memory.bytes, stream) }.map_err(failed).and(self.wait())
    }

    /// # Safety
    /// `argument` must be the kernel's one parameter, and all that the kernel reaches through it must be live.
    pub unsafe fn launch(
        &self,
        function: Function,
        [columns, rows]: [u32; 2],
        threads: u32,
        shared_bytes: u32,
        argument: &[u64],
    ) -> Result<()> {
        let (stream, parameters) = (self.0.bind()?, &mut [argument.as_ptr().cast_mut().cast()]);
        // SAFETY: the driver copies the parameter before it returns, and the caller promises the rest.
        unsafe {
            result::launch_kernel(function.0, (columns, rows, 1), (threads, 1, 1), shared_bytes, stream, parameters)
        }
        .map_err(failed)
    }

    /// Records the kernels that `launches` launches, without running them.
    pub fn record(&self, launches: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let stream = self.0.bind()?;
        // SAFETY: the stream is live, and the capture ends whether or not the launches succeed.
        unsafe {
            // In this mode other threads may go on allocating and copying.
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            result::stream::begin_capture(stream, mode).map_err(failed)?;
            let launched = launches();
            let ended = result::stream::end_capture(stream).map_err(failed);
            let description = ended.map(|graph| self.0.context.own(graph, result::graph::destroy));
            let description = launched.and(description)?;
            let graph = result::graph::instantiate(description.handle, sys::CUgraphInstantiate_flags(0));
            Ok(Graph(self.0.context.own(graph.map_err(failed)?, result::graph::exec_destroy)))
        }
    }

    /// # Safety
    /// As for each [`launch`](Self::launch) that was recorded.
    pub unsafe fn replay(&self, graph: &mut Graph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { result::graph::launch(graph.0.handle, self.0.bind()?) }.map_err(failed)
    }
}
