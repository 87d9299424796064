//! `conf --add` and `conf --remove`. Our lines end in a mark, and no other line is ever touched.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use dat_conf::{Api, ConfFile, Dialect, Entry, Line, Provider};

use super::file::{read, require_text};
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
    let folder = lock(path.parent().unwrap_or(&path))?;
    let metadata = match fs::metadata(&path) {
        Ok(metadata) if metadata.is_file() => Some(metadata),
        Ok(_) => return Err(Failure::new(format!("{shown} is not a regular file"))),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error).context(format_args!("read {shown}")),
    };
    let old = match metadata {
        Some(_) => read(&path, Dialect::Stock)?,
        None => ConfFile::parse(path.clone(), &[], Dialect::Stock),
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
        if metadata.is_some() {
            let mut backup = path.clone().into_os_string();
            backup.push(".dtest-rs.bak");
            install(backup.as_ref(), &before, metadata.as_ref())?;
            output::line(format_args!("Saved the old file as {}", backup.display()));
        }
        install(&path, &after, metadata.as_ref())?;
        folder.sync_all().context(format_args!("write {shown}"))?;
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

/// Replaces `path` in one step with a file that has the owner and mode of `like`.
fn install(path: &Path, bytes: &[u8], like: Option<&Metadata>) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        new.write_all(bytes)?;
        if let Some(like) = like {
            fchown(&new, Some(like.uid()), Some(like.gid()))?;
        }
        let mode = like.map_or(Permissions::from_mode(0o644), Metadata::permissions);
        new.as_file().set_permissions(mode)?;
        new.as_file().sync_all()?;
        new.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(|error| {
        let failure = Failure::new(format!("cannot write {}: {}", path.display(), error.kind()));
        match error.kind() {
            ErrorKind::PermissionDenied => failure.because(
                "this needs root; or keep a file of your own, and name it in DAT_OVERRIDE",
            ),
            _ => failure,
        }
    })
}
