//! Runs another program in the foreground, so that signals and the exit status are as if the user had started it.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow};
use signal_hook::consts::SIGINT;

/// The program has ended with this exit status, and has said why itself.
#[derive(Debug)]
pub struct Failed(pub u8);

impl std::fmt::Display for Failed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "exit status {}", self.0)
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    // The terminal sends Ctrl-C to the child too, which may go on.
    signal_hook::flag::register(SIGINT, Arc::new(AtomicBool::new(false)))?;
    #[cfg(unix)]
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM, signal_hook::consts::SIGHUP])?;
    let mut child =
        command.spawn().map_err(|error| anyhow!("cannot start {}: {error}", command.get_program().display()))?;
    #[cfg(unix)]
    {
        use nix::sys::signal::{Signal, kill};
        let pid = nix::unistd::Pid::from_raw(child.id().try_into()?);
        std::thread::spawn(move || signals.forever().try_for_each(|signal| kill(pid, Signal::try_from(signal)?)));
    }
    match child.wait()?.code() {
        Some(0) => Ok(()),
        code => Err(anyhow!(Failed(code.and_then(|code| code.try_into().ok()).unwrap_or(1)))),
    }
}
