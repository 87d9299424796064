//! Gives a file a new text, with a backup, and keeps all else about it.
//!
//! A new file is renamed over the old one where it can be made like it in every way, for then no
//! reader sees half a text. Otherwise the old file is written in place.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::{ioctl_getflags, ioctl_setflags};
use tempfile::NamedTempFile;
use xattr::FileExt as _;

use crate::failure::{Context, Failure, Result};

const BACKUP_SUFFIX: &str = ".dtest-rs.bak";

/// Makes a file that anyone can read.
pub fn create(path: &Path, text: &[u8]) -> Result<()> {
    let write = || {
        let new = temporary(path, folder(path), text)?;
        new.as_file().set_permissions(Permissions::from_mode(0o644))?;
        rename(new, path)
    };
    write().map_err(|error| refusal(path, &error))
}

/// Gives the path of the backup. If the file stays as it was, so does any earlier backup.
pub fn replace(path: &Path, old_text: &[u8], new_text: &[u8]) -> Result<PathBuf> {
    let old = File::open(path).context(format_args!("read {}", path.display()))?;
    // A container's /etc is often read-only, while a file that is mounted into it is not.
    let backup = temporary(path, folder(path), old_text)
        .or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                temporary(path, &env::temp_dir(), old_text)
            }
            _ => Err(error),
        })
        .map_err(|error| refusal(path, &error))?;
    // Where that fails, the backup stays readable by its owner alone.
    make_like(backup.as_file(), &old).ok();

    if rename_over(path, &old, new_text).is_err() {
        let file = File::options().write(true).open(path).map_err(|error| refusal(path, &error))?;
        if let Err(error) = overwrite(&file, new_text) {
            let failure = refusal(path, &error);
            if overwrite(&file, old_text).is_ok() {
                return Err(failure);
            }
            let kept = keep(backup, path)?;
            return Err(Failure::new(format!("{failure}. Its old text is in {}", kept.display())));
        }
    }
    keep(backup, path)
}

/// Fails, and changes nothing, on a mount point and on a file that has other hard links.
fn rename_over(path: &Path, old: &File, text: &[u8]) -> io::Result<()> {
    if old.metadata()?.nlink() > 1 {
        return Err(ErrorKind::TooManyLinks.into());
    }
    let new = temporary(path, folder(path), text)?;
    make_like(new.as_file(), old)?;
    copy_inode_flags(new.as_file(), old)?;
    rename(new, path)
}

fn overwrite(file: &File, text: &[u8]) -> io::Result<()> {
    file.write_all_at(text, 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

/// Copies the owner, the mode and the extended attributes, which hold ACLs and SELinux labels.
fn make_like(new: &File, old: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    let (wanted, inherited) = (extended_attributes(old)?, extended_attributes(new)?);
    for name in inherited.keys().filter(|name| !wanted.contains_key(*name)) {
        new.remove_xattr(name)?;
    }
    for (name, value) in wanted.iter().filter(|(name, it)| inherited.get(*name) != Some(it)) {
        new.set_xattr(name, value)?;
    }
    new.set_permissions(metadata.permissions())
}

fn extended_attributes(file: &File) -> io::Result<BTreeMap<OsString, Vec<u8>>> {
    let names = match file.list_xattr() {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(BTreeMap::new()),
        names => names?,
    };
    // These two are the kernel's checksums of the old text.
    let names = names.filter(|name| name != "security.ima" && name != "security.evm");
    names.map(|name| Ok((name.clone(), file.get_xattr(&name)?.unwrap_or_default()))).collect()
}

/// Copies the flags of chattr(1), on a file system that has them.
fn copy_inode_flags(new: &File, old: &File) -> io::Result<()> {
    use rustix::fs::IFlags;
    match (ioctl_getflags(old), ioctl_getflags(new)) {
        // A copy with one of these could be neither renamed nor deleted.
        (Ok(wanted), _) if wanted.intersects(IFlags::IMMUTABLE | IFlags::APPEND) => {
            Err(ErrorKind::PermissionDenied.into())
        }
        (Ok(wanted), Ok(present)) if wanted != present => Ok(ioctl_setflags(new, wanted)?),
        _ => Ok(()),
    }
}

/// A file in `folder` that holds `text`, with a name that begins with that of `path`.
fn temporary(path: &Path, folder: &Path, text: &[u8]) -> io::Result<NamedTempFile> {
    let mut prefix = path.file_name().unwrap_or_default().to_owned();
    prefix.push(".dtest-rs.");
    let mut file = tempfile::Builder::new().prefix(&prefix).tempfile_in(folder)?;
    file.write_all(text)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn rename(new: NamedTempFile, path: &Path) -> io::Result<()> {
    new.persist(path)?;
    File::open(folder(path))?.sync_all()
}

/// Gives the backup its place beside `path`, or else leaves it where it is.
fn keep(backup: NamedTempFile, path: &Path) -> Result<PathBuf> {
    let mut usual = path.as_os_str().to_owned();
    usual.push(BACKUP_SUFFIX);
    match backup.persist(&usual) {
        Ok(_) => Ok(usual.into()),
        Err(failed) => {
            failed.file.keep().map(|(_, at)| at).map_err(|it| it.error).context("keep the backup")
        }
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn refusal(path: &Path, error: &io::Error) -> Failure {
    let failure = Failure::new(format!("cannot write {}: {}", path.display(), error.kind()));
    let cause = match error.kind() {
        ErrorKind::PermissionDenied if rustix::process::geteuid().is_root() => {
            "not even root may change it, as after `chattr +i`; lift that"
        }
        ErrorKind::PermissionDenied => "this needs root",
        ErrorKind::ReadOnlyFilesystem => "it is mounted read-only; edit it where it comes from",
        _ => return failure,
    };
    failure.because(format!("{cause}; or keep a file of your own, and name it in DAT_OVERRIDE"))
}
