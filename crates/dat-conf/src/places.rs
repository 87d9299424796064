//! Where our registries look for their files.

use std::path::{Path, PathBuf};

use crate::{Api, OUR_LIBRARY};

/// The first of these that exists is dat.conf.
pub const PATHS: [&str; 2] = ["/etc/dat.conf", "/etc/rdma/dat.conf"];

/// The same for the registry of `api`. RHEL keeps its DAT 1.2 entries in a file of their own.
pub fn paths(api: Api) -> impl Iterator<Item = &'static str> {
    (api == Api::DAT_1_2).then_some("/etc/rdma/compat-dapl/dat.conf").into_iter().chain(PATHS)
}

/// The daplrs provider that goes with the libdat2 at `registry`. It is one folder up: in `LIBDIR`
/// for `LIBDIR/daplrs`, and in `target/release` for `target/release/registry`.
pub fn provider_of_registry(registry: &Path) -> Option<PathBuf> {
    let registry = registry.canonicalize().ok()?;
    let folder = registry.parent()?.parent()?;
    [OUR_LIBRARY, "libdaplrs.so"].map(|name| folder.join(name)).into_iter().find(|it| it.is_file())
}
