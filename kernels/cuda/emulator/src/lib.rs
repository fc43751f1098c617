//! For tests: a stand-in for NVIDIA's driver and NVRTC, which runs the real `.cu` sources on the host.
//!
//! It is a shared library with the driver's name, so the backend and cudarc run unchanged. `g++` builds it on first
//! use, beside the test programs. Call [`install`] before opening a GPU, or give a child process [`folder`] as its
//! `LD_LIBRARY_PATH`. `SKIPFILL_NVRTC` must be unset.

#![allow(unsafe_code, reason = "the emulator is a C library")]

mod build;

use std::{path::Path, sync::LazyLock};

use libloading::Library;

/// A GPU of compute capability 9.0, with 256 MiB like all the others.
pub const HOPPER: usize = 0;
/// A GPU of compute capability 7.5, which has other instructions and less shared memory.
pub const TURING: usize = 1;
/// A GPU of compute capability 7.0.
pub const TOO_OLD: usize = 2;
/// A GPU whose tensor cores round one column differently, so that a row's bits depend on its index in a step.
pub const INEXACT: usize = 3;
/// A GPU like [`HOPPER`], for [`set_failing`]. Only one test in a process may use it.
pub const FRAGILE: usize = 4;

/// The folder with the emulator's `libcuda.so` and `libnvrtc.so.13`.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<Box<Path>> = LazyLock::new(|| build::build().expect("the emulator is built").into());
    &FOLDER
}

/// The loader matches a name against the libraries already loaded first, so these hide any real ones.
static LIBRARIES: LazyLock<[Library; 3]> = LazyLock::new(|| {
    let names = [build::DRIVER, build::NVRTC, build::BUILTINS];
    // SAFETY: they are the emulator's own.
    names.map(|name| unsafe { Library::new(folder().join(name)) }.expect("the emulator loads"))
});

/// Makes the emulator this process's driver and NVRTC.
pub fn install() {
    LazyLock::force(&LIBRARIES);
}

fn call(name: &str, argument: u32) -> u32 {
    // SAFETY: every function that is named here has this signature.
    unsafe { LIBRARIES[0].get::<unsafe extern "C" fn(u32) -> u32>(name).expect("the emulator has it")(argument) }
}

/// While set, every kernel on [`FRAGILE`] fails. As on a real GPU, a stream that has failed stays so.
pub fn set_failing(failing: bool) {
    call("emulator_set_failing", failing.into());
}

/// What the driver tells this thread that it supports, such as 12040 for CUDA 12.4. 0 makes it a toolkit's stub.
pub fn set_driver_version(version: u32) {
    call("emulator_set_driver_version", version);
}

/// Shows this thread only the first `count` GPUs.
pub fn set_visible_gpus(count: usize) {
    call("emulator_set_visible_gpus", count as u32);
}

/// What one thread has asked of the driver so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calls {
    /// Kernels launched, or recorded in a graph.
    pub launches: u32,
    /// Graphs made.
    pub graphs: u32,
    /// Graphs launched.
    pub replays: u32,
    /// Memory, streams, events, graphs and modules made, less those released.
    pub resources: i32,
}

/// This thread's calls.
pub fn calls() -> Calls {
    let [launches, graphs, replays, resources] = [0, 1, 2, 3].map(|index| call("emulator_count", index));
    Calls { launches, graphs, replays, resources: resources.cast_signed() }
}
