//! The settings of Intel MPI that suit an entry.
//!
//! They are right whatever the shell held before, be that a site's module or this command's output
//! for another entry. A setting of the user's that also works is kept.

use dat_conf::variables::DAPLRS_MPI_IGNORE_MEMLOCK;

use super::{our_registry_in_use, script::Script};
use crate::{
    dat::AdapterInfo,
    failure::{Failure, Result},
    installation,
    intel_mpi::*,
    output, registry, sys,
};

/// On tcp, every RDMA write costs a system call, and a rendezvous several round trips. So the first two
/// make each message up to 256 KiB one write. The third makes a rank that waits yield at once, which is
/// when the preload has it read the sockets.
const TCP_TUNING: [(&str, &str); 3] =
    [(BUFFER_SIZE, "270336"), (DIRECT_COPY_THRESHOLD, "262144"), (SPIN_COUNT, "1")];

pub fn set_up(script: &mut Script, adapter: &AdapterInfo, wants_ud: bool) -> Result<()> {
    let preload = installation::preload().ok_or_else(|| {
        Failure::new(format!("{} was not installed with this program", installation::PRELOAD))
            .because("`cargo install` installs dtest-rs alone; use `make install` or a package")
    })?;
    script.add_preload(&preload)?;
    choose_fabric(script);
    choose_registry(script);
    choose_entry(script, adapter, wants_ud);
    suit_transport(script, adapter);
    if is_on(WAIT_MODE) {
        output::warning(format!("{WAIT_MODE} is on, which {WAIT_MODE_FAULT}"));
    }
    Ok(())
}

fn choose_fabric(script: &mut Script) {
    let own = setting(FABRICS).filter(|fabrics| is_dapl_between_nodes(fabrics));
    script.set(FABRICS, own.as_deref().unwrap_or("shm:dapl"));
    script.set(FALLBACK, "0");
    if setting(FABRICS_LIST).is_some_and(|fabrics| !lists_dapl(&fabrics)) {
        script.unset(FABRICS_LIST);
    }
}

/// Intel MPI is given the registry by its path, so that other programs keep the system's.
fn choose_registry(script: &mut Script) {
    let dat_1 = || registry::in_use().path.clone().filter(|_| registry::is_dat_1());
    let is_fit = |own: &str| api_of_registry(own) == registry::api() && registry::is_registry(own);
    match our_registry_in_use().or_else(dat_1) {
        Some(path) => script.set(DAT_LIBRARY, path),
        None if setting(DAT_LIBRARY).is_some_and(|own| is_fit(&own)) => {}
        None => script.unset(DAT_LIBRARY),
    }
}

fn choose_entry(script: &mut Script, adapter: &AdapterInfo, wants_ud: bool) {
    let name = &adapter.entry;
    script.set(PROVIDER, name);
    script.unset(PROVIDER_LIST);
    if adapter.max_datagram.is_some() {
        script.set(UD_PROVIDER, name);
        if wants_ud {
            script.set(UD, "1");
        }
    } else {
        if is_on(UD) {
            output::warning(format!("{name} has no UD, so {UD} is turned off"));
        }
        script.unset(UD);
        script.unset(UD_PROVIDER);
    }
}

fn suit_transport(script: &mut Script, adapter: &AdapterInfo) {
    if adapter.transport.as_deref() == Some("tcp") {
        for (name, value) in TCP_TUNING {
            script.set(name, setting(name).as_deref().unwrap_or(value));
        }
        script.set(DAPLRS_MPI_IGNORE_MEMLOCK, "1");
        return;
    }
    let was_set_for_tcp = setting(DAPLRS_MPI_IGNORE_MEMLOCK).is_some();
    for (name, value) in TCP_TUNING {
        if was_set_for_tcp && setting(name).as_deref() == Some(value) {
            script.unset(name);
        }
    }
    script.unset(DAPLRS_MPI_IGNORE_MEMLOCK);
    if let Some(text) = refuses_locked_memory(sys::locked_memory_limit()) {
        output::warning(format!("{text}; `dtest-rs doctor` says how to lift it"));
    }
}
