//! How Intel MPI 2018 reads its settings, as its behaviour shows. `env` and `doctor` share this.

use std::{env, path::Path};

use dat_conf::Api;

use crate::output;

pub const FABRICS: &str = "I_MPI_FABRICS";
/// If this is set, Intel MPI refuses a fabric that is not in it.
pub const FABRICS_LIST: &str = "I_MPI_FABRICS_LIST";
pub const FALLBACK: &str = "I_MPI_FALLBACK";
pub const PROVIDER: &str = "I_MPI_DAPL_PROVIDER";
/// It takes the place of [`PROVIDER`], and each entry in it must open.
pub const PROVIDER_LIST: &str = "I_MPI_DAPL_PROVIDER_LIST";
pub const UD: &str = "I_MPI_DAPL_UD";
pub const UD_PROVIDER: &str = "I_MPI_DAPL_UD_PROVIDER";
pub const DAT_LIBRARY: &str = "I_MPI_DAT_LIBRARY";
pub const BUFFER_SIZE: &str = "I_MPI_DAPL_BUFFER_SIZE";
pub const DIRECT_COPY_THRESHOLD: &str = "I_MPI_DAPL_DIRECT_COPY_THRESHOLD";
pub const SPIN_COUNT: &str = "I_MPI_SPIN_COUNT";
pub const WAIT_MODE: &str = "I_MPI_WAIT_MODE";

/// Under a lower soft limit on locked memory, Intel MPI refuses DAPL on any entry.
pub const LEAST_LOCKED: u64 = 32 << 20;

pub const WAIT_MODE_FAULT: &str =
    "breaks large MPI_Accumulate calls over DAPL, on the stock provider too";

/// The value of a variable. An empty one counts as not set.
pub fn setting(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(output::printable(value.as_encoded_bytes()))
}

/// Whether a switch is on. `true` and `y` do not turn one on.
pub fn is_on(name: &str) -> bool {
    let words = ["1", "on", "yes", "enable"];
    setting(name).is_some_and(|value| words.contains(&value.to_lowercase().as_str()))
}

/// Whether a value of [`FABRICS`], which is `[WITHIN_A_NODE:]BETWEEN_NODES`, has nodes use DAPL.
pub fn is_dapl_between_nodes(fabrics: &str) -> bool {
    ["dapl", "shm:dapl", "dapl:dapl"].contains(&fabrics.to_lowercase().as_str())
}

/// Whether a value of [`FABRICS_LIST`] allows DAPL.
pub fn lists_dapl(fabrics: &str) -> bool {
    fabrics.split(',').any(|fabric| fabric.eq_ignore_ascii_case("dapl"))
}

/// The version of DAT that a value of [`DAT_LIBRARY`] stands for, judged by the file's name.
pub fn api_of_registry(library: &str) -> Api {
    let file = Path::new(library).file_name().unwrap_or_default().to_string_lossy();
    if file.starts_with("libdat.so") { Api::DAT_1_2 } else { Api::CURRENT }
}

/// Says so if Intel MPI refuses this soft limit on locked memory.
pub fn refuses_locked_memory(limit: Option<u64>) -> Option<String> {
    let limit = output::size(limit.filter(|&limit| limit < LEAST_LOCKED)?);
    let least = output::size(LEAST_LOCKED);
    Some(format!("Intel MPI refuses DAPL while ulimit -l is below {least}, and it is {limit}"))
}
