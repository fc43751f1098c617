//! What this machine has of CUDA, for people.

use std::{fmt, path::Path};

use bytesize::ByteSize;

use crate::{
    Gpu, Nvrtc, Unavailable,
    probe::{Driver, check_capability},
};

/// What [`doctor`] found. It displays as a line for each finding.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// A label such as `driver` or `GPU 0`, and what was found.
    pub findings: Vec<(String, String)>,
    /// The GPUs that passed the self-check.
    pub working: Vec<usize>,
}

/// Looks at the driver and every GPU. The self-check always runs; `cache` only saves compiling.
pub fn doctor(cache: Option<&Path>) -> Report {
    let mut report = Report::default();
    match Driver::start() {
        Err(problem) => report.add("driver", problem),
        Ok(driver) => {
            report.add("driver", format!("supports CUDA {}", driver.version));
            for ordinal in 0..driver.gpus {
                match report.examine(&driver, ordinal, cache) {
                    Ok(()) => report.working.push(ordinal),
                    Err(problem) => report.add(&format!("GPU {ordinal} is not usable"), problem),
                }
            }
        }
    }
    report
}

impl Report {
    fn add(&mut self, label: &str, finding: impl fmt::Display) {
        self.findings.push((label.to_owned(), finding.to_string()));
    }

    fn examine(&mut self, driver: &Driver, ordinal: usize, cache: Option<&Path>) -> Result<(), Unavailable> {
        let info = driver.gpu(ordinal)?;
        self.add(&format!("GPU {ordinal}"), &info);
        check_capability(&info)?;
        let nvrtc = Nvrtc::find(driver.version, info.capability)?;
        self.add(&format!("GPU {ordinal} NVRTC"), &nvrtc);
        let gpu = Gpu::load(info, &nvrtc, cache)?;
        let free = gpu.free_memory().map_err(Unavailable::faulty)?;
        self.add(&format!("GPU {ordinal} free memory"), ByteSize(free).display().si());
        gpu.self_check()?;
        self.add(&format!("GPU {ordinal} self-check"), format!("passed, with numerics id {}", gpu.numerics_id()));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|(label, finding)| writeln!(formatter, "{label}: {finding}"))
    }
}
