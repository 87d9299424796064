//! Finds and reads dat.conf.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use dat_conf::ConfFile;

use crate::{
    failure::{Context, Failure, Result},
    probe,
};

/// `chosen`, or else the file that libdat2 reads.
pub fn path(chosen: Option<&Path>) -> PathBuf {
    if let Some(path) = chosen.map(PathBuf::from).or(env::var_os("DAT_OVERRIDE").map(PathBuf::from))
    {
        return path;
    }
    // Distributions build libdat2 with different paths, and all fall back on this one.
    probe::registry_file().unwrap_or_else(|| "/etc/dat.conf".into())
}

/// Reads `chosen`, or else the file that libdat2 reads.
pub fn read(chosen: Option<&Path>) -> Result<ConfFile> {
    let path = path(chosen);
    let bytes = match path.as_os_str().is_empty() {
        true => fs::read(&path).context("read dat.conf, for DAT_OVERRIDE is set but empty"),
        false => fs::read(&path).context(format_args!("read {}", path.display())),
    };
    Ok(ConfFile::parse(path, &bytes?))
}

pub fn require_text(file: &ConfFile) -> Result<()> {
    if file.is_text() {
        return Ok(());
    }
    Err(Failure::new(format!("{} is not plain text", file.path.display()))
        .because("it was saved as UTF-16; `dtest-rs doctor` shows its lines"))
}
