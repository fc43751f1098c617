//! `skipfill doctor`

use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};
use skipfill::{Device, KernelSet};
use skipfill_models::available_memory;

use crate::flags::FolderFlags;
use crate::progress;
use crate::report::{Shown, size, table};

const EXAMPLES: &str = "\
Examples:
  skipfill doctor
  skipfill doctor --json";

/// Report what this machine has to compute with, and check each CUDA GPU
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    #[command(flatten)]
    folder: FolderFlags,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let store = self.folder.open();
        let cuda = {
            let _spinner = progress::waiting("checking");
            skipfill_cuda::doctor(store.as_ref().ok().and_then(|store| store.kernel_folder()).as_deref())
        };
        let device = cuda.working.first().map_or(Device::Cpu, |&ordinal| Device::Cuda(Some(ordinal))).to_string();
        let kernels: Vec<String> = KernelSet::available().iter().map(ToString::to_string).collect();
        let (version, memory) = (env!("CARGO_PKG_VERSION"), available_memory());
        let folder = store.as_ref().map(|store| store.folder().display().to_string()).map_err(ToString::to_string);

        let own = [
            ("skipfill", version.to_owned()),
            ("CPU kernels", kernels.join(", ")),
            ("available RAM", size(memory)),
            ("cache folder", folder.clone().unwrap_or_else(|problem| format!("not usable: {problem}"))),
        ];
        let findings = cuda.findings.iter().map(|(label, finding)| [format!("CUDA {label}"), finding.clone()]);
        let rows = own.map(|(label, finding)| [label.to_owned(), finding]).into_iter().chain(findings);
        let text = table(rows.chain([["--device auto".to_owned(), device.clone()]]));
        let findings = Map::from_iter(cuda.findings.into_iter().map(|(label, finding)| (label, finding.into())));
        let json = json!({
            "version": version,
            "cpu_kernels": kernels,
            "available_ram_bytes": memory,
            "cache_folder": folder.as_ref().ok(),
            "cache_folder_problem": folder.as_ref().err(),
            "cuda": { "working": cuda.working, "findings": findings },
            "device": device,
        });
        self.folder.print(Shown { json, text })
    }
}
