//! The kernels through NVIDIA's real compiler, which has to be installed: `pip install nvidia-cuda-nvrtc`.

use skipfill_cuda::{Capability, Nvrtc, Version};

fn compiles_for(major: u32, minor: u32) {
    let capability = Capability { major, minor };
    let nvrtc = Nvrtc::find(Version { major: 13, minor: 0 }, capability).unwrap_or_else(|problem| panic!("{problem}"));
    let cubin = nvrtc.compile(capability).unwrap_or_else(|problem| panic!("{problem}"));
    assert!(cubin.starts_with(b"\x7FELF"));
    // A kernel's code is a section named after it. These are one from each source file.
    for section in [
        ".text.recur",
        ".text.group_routes",
        ".text.project_128",
        ".text.attend_128",
        ".text.find_candidates",
        ".text.rope_and_store",
    ] {
        assert!(cubin.windows(section.len()).any(|bytes| bytes == section.as_bytes()), "{section}");
    }
}

#[test]
fn compiles_for_turing() {
    compiles_for(7, 5);
}

#[test]
fn compiles_for_ampere() {
    compiles_for(8, 0);
}

#[test]
fn compiles_for_ada() {
    compiles_for(8, 9);
}

#[test]
fn compiles_for_hopper() {
    compiles_for(9, 0);
}
