//! `DAPLRS_LOG_FILE`. The file is opened for each line, so it exists only if something was logged, it
//! takes no descriptor meanwhile, and a forked child gets one of its own.

use std::{
    env,
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{self, PathBuf},
    process,
};

use dat_conf::variables::DAPLRS_LOG_FILE;

use crate::sys::{self, GlobalMutex, occupy_standard_descriptors, without_cancellation};

/// What the file's path begins with.
static PREFIX: GlobalMutex<Option<PathBuf>> = GlobalMutex::new(None);

pub fn configure() {
    // SAFETY: it has no preconditions.
    let is_set_user_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    // The user who starts a set-user-ID program must not choose a file for it to write.
    let given = env::var_os(DAPLRS_LOG_FILE).filter(|_| !is_set_user_id);
    *PREFIX.lock() = given.and_then(|prefix| path::absolute(prefix).ok());
}

/// `None` if no file is asked for.
pub fn path() -> Option<PathBuf> {
    let mut path = PREFIX.lock().clone()?.into_os_string();
    let name = if path.as_encoded_bytes().ends_with(b"/") { "daplrs" } else { "" };
    path.push(format!("{name}.{}.{}", sys::host_name(), process::id()));
    Some(path.into())
}

pub fn append(path: &path::Path, line: &str) -> io::Result<()> {
    occupy_standard_descriptors();
    let mut options = OpenOptions::new();
    // The name can be foreseen, so in a shared folder another user may have put a link or a pipe there.
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    without_cancellation(|| options.open(path)?.write_all(line.as_bytes()))
}
