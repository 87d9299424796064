//! Where our libdat2 looks for its files.

use std::path::{Path, PathBuf};

use crate::OUR_LIBRARY;

/// The first of these that exists is dat.conf.
pub const PATHS: [&str; 2] = ["/etc/dat.conf", "/etc/rdma/dat.conf"];

/// The daplrs provider that goes with the libdat2 at `registry`. It is one folder up: in `LIBDIR`
/// for `LIBDIR/daplrs`, and in `target/release` for `target/release/registry`.
pub fn provider_of_registry(registry: &Path) -> Option<PathBuf> {
    let registry = registry.canonicalize().ok()?;
    let folder = registry.parent()?.parent()?;
    [OUR_LIBRARY, "libdaplrs.so"].map(|name| folder.join(name)).into_iter().find(|it| it.is_file())
}
