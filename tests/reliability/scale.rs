//! How long the tests that can run for ever do run, and where their figures go.

use std::{env, fs::File, io::Write};

use support::*;

/// The number in `variable`; without it, a quick one for tcp or for an emulated device.
pub fn amount(variable: &str, on_tcp: u64, on_a_device: u64) -> u64 {
    let Ok(text) = env::var(variable) else {
        return fabric().pick(on_tcp, on_a_device, on_a_device);
    };
    // The runner's time limit is for quick tests. Each wait still has its own.
    // SAFETY: it only cancels this process's alarm.
    unsafe { libc::alarm(0) };
    text.parse().unwrap_or_else(|_| panic!("{variable} is a number, not {text:?}"))
}

/// Adds a line to the file that `DAPL_TEST_FIGURES` names, if it names one.
pub fn record(figures: &str) {
    if let Some(path) = env::var_os("DAPL_TEST_FIGURES") {
        let mut file = File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{}: {figures}\n", fabric_name()).as_bytes()).unwrap();
    }
}
