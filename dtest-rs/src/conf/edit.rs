//! `conf --add` and `conf --remove`. Our lines end in a mark, and no other line is ever touched.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use dat_conf::{Api, ConfFile, Dialect, Entry, Line, Provider};

use super::{
    file::{read, require_text},
    replace::{create, replace},
    warnings,
};
use crate::{
    failure::{Context, Failure, Result},
    output, sys,
};

const MARK: &str = "# added by dtest-rs conf";
const LOCK_LIMIT: Duration = Duration::from_secs(10);

/// Takes our lines out of the file, and puts `entries` at its top: there every program sees them,
/// even one that lists only 64 entries, and no missing final newline can spoil them. With `api`, our
/// lines for the other version of DAT stay.
pub fn replace_our_lines(path: &Path, api: Option<Api>, entries: &[Entry]) -> Result<()> {
    let path = resolve(path)?;
    let shown = path.display();
    let _lock = lock(path.parent().unwrap_or(&path))?;
    let exists = match fs::metadata(&path) {
        Ok(metadata) if metadata.is_file() => true,
        Ok(_) => return Err(Failure::new(format!("{shown} is not a regular file"))),
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        Err(error) => return Err(error).context(format_args!("read {shown}")),
    };
    let old = match exists {
        true => read(&path, Dialect::Stock)?,
        false => ConfFile::parse(path.clone(), &[], Dialect::Stock),
    };
    require_text(&old)?;

    let is_ours =
        |line: &Line| our_entry(line).is_some_and(|it| api.is_none_or(|api| api == it.api));
    let others: Vec<_> =
        old.lines.iter().filter(|l| !is_ours(l)).flat_map(|l| l.bytes.clone()).collect();
    let theirs = ConfFile::parse(path.clone(), &others, Dialect::Stock);
    let mut added = String::new();
    for entry in entries {
        match theirs.entries().find(|(_, other)| other.is_default && other.key() == entry.key()) {
            Some(_) => output::line(format_args!("Kept your own entry {}", entry.name)),
            None => added += &format!("{entry} {MARK}\n"),
        }
    }
    let (before, after) = (old.bytes(), [added.as_bytes(), &others].concat());
    if before == after {
        output::line(format_args!("{shown} needs no change"));
    } else {
        if exists {
            let backup = replace(&path, &before, &after)?;
            output::line(format_args!("Saved the old file as {}", backup.display()));
        } else {
            create(&path, &after)?;
        }
        if let Some(text) = warnings::about_managed_file(&old) {
            output::warning(text);
        }
        let removed = old.lines.iter().filter(|line| is_ours(line)).count();
        if removed > 0 {
            output::line(format_args!(
                "Removed {} from {shown}",
                output::count(removed, "line", "lines")
            ));
        }
        if !added.is_empty() {
            output::bytes(format!("Added to {shown}:\n{added}").as_bytes());
        }
    }
    let by_hand = theirs.entries().filter(|(_, entry)| entry.provider() == Provider::Ours);
    let by_hand: Vec<_> = by_hand.map(|(line, _)| line).collect();
    if api.is_none() && !by_hand.is_empty() {
        let lines = output::lines(&by_hand);
        output::line(format_args!("Entries that --add did not write still use daplrs: {lines}"));
    }
    Ok(())
}

/// A line that something else ran into is not ours alone, and stays.
fn our_entry(line: &Line) -> Option<&Entry> {
    let is_marked = line.bytes[line.comment..].trim_ascii_end() == MARK.as_bytes();
    line.entry.as_ref()?.as_ref().ok().filter(|_| is_marked)
}

/// Follows symbolic links, so that the file is replaced and the link stays.
fn resolve(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            std::path::absolute(path)
        }
        other => other,
    }
    .context(format_args!("find \"{}\"", path.display()))
}

/// Keeps two of these commands from undoing each other. The lock is on the folder, since the file
/// gets replaced.
fn lock(folder: &Path) -> Result<File> {
    let doing = format!("lock {}", folder.display());
    let (file, start) = (File::open(folder).context(&doing)?, Instant::now());
    loop {
        match sys::try_lock(&file) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && start.elapsed() < LOCK_LIMIT => {
                sys::pause(Duration::from_millis(10))?;
            }
            other => return other.map(|()| file).context(&doing),
        }
    }
}
