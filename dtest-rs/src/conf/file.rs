//! Finds and reads dat.conf.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use dat_conf::{ConfFile, Dialect, Entry, Fallback, OUR_LIBRARY, PATHS};
use rdma_node::Node;

use crate::{
    failure::{Context, Failure, Result},
    registry,
};

/// `chosen`, or else the file that libdat2 reads.
pub fn path(chosen: Option<&Path>) -> PathBuf {
    // Distributions build libdat2 with different paths, and all fall back on this one.
    named(chosen).or_else(|| registry::in_use().file.clone()).unwrap_or(PATHS[0].into())
}

fn named(chosen: Option<&Path>) -> Option<PathBuf> {
    chosen.map(PathBuf::from).or(env::var_os("DAT_OVERRIDE").map(PathBuf::from))
}

pub fn read(path: &Path, dialect: Dialect) -> Result<ConfFile> {
    let file = ConfFile::read(path, dialect);
    match path.as_os_str().is_empty() {
        true => file.context("read dat.conf, for DAT_OVERRIDE is set but empty"),
        false => file.context(format_args!("read {}", path.display())),
    }
}

/// What the libdat2 in use makes of `chosen`, or else of its own file. Each entry names the
/// library that will serve it.
pub fn as_served(chosen: Option<&Path>, node: &Node) -> Result<ConfFile> {
    let registry = registry::in_use();
    let mut file = match (named(chosen), &registry.file, registry.dialect) {
        (None, None, Dialect::Ours) => {
            let entries =
                node.entries(OUR_LIBRARY).into_iter().map(|it| it.for_api(registry::api()));
            let text: String = entries.map(|entry| format!("{entry}\n")).collect();
            ConfFile::parse("the built-in dat.conf".into(), text.as_bytes(), Dialect::Ours)
        }
        (.., dialect) => read(&path(chosen), dialect)?,
    };
    let Some(ours) = registry.own_provider() else { return Ok(file) };
    let mut loads = HashMap::new();
    for entry in file.lines.iter_mut().filter_map(|line| line.entry.as_mut()?.as_mut().ok()) {
        if entry.api == registry::api()
            && registry.fallback(entry) == Fallback::Daplrs
            && !*loads.entry(entry.library.clone()).or_insert_with_key(|it| registry::can_load(it))
        {
            *entry = entry.clone().moved_to(&ours);
        }
    }
    Ok(file)
}

/// The entries that are for DAT 1.2 when this program uses 2.0, and the reverse.
pub fn for_other_version(file: &ConfFile) -> impl Iterator<Item = (usize, &Entry)> {
    let is_other = |it: &Entry| it.is_default && it.api.is_served() && it.api != registry::api();
    file.entries().filter(move |(_, entry)| is_other(entry))
}

pub fn other_version_advice(entry: &Entry) -> String {
    let version = entry.api.number();
    format!("a {} entry, for DAT {version} programs; try it with --dat {version}", entry.api)
}

pub fn require_text(file: &ConfFile) -> Result<()> {
    if file.is_text() {
        return Ok(());
    }
    Err(Failure::new(format!("{} is not plain text", file.path.display()))
        .because("it was saved as UTF-16; `dtest-rs doctor` shows its lines"))
}
