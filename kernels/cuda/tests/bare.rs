//! This machine as it is, with no emulator: cudarc panics on a missing driver, and skipfill must not.

use skipfill_cuda::{Gpu, doctor};

#[test]
fn opening_a_gpu_agrees_with_the_doctor() {
    let (opened, report) = (Gpu::open(None, None), doctor(None));
    assert_eq!(opened.as_ref().ok().map(|gpu| gpu.info().ordinal), report.working.first().copied());
    assert!(report.to_string().contains(&opened.map_or_else(|problem| problem.to_string(), |_| "passed".into())));
}
