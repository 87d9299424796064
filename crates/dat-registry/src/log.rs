//! The registry's messages, as `DAT_DBG_TYPE` and `DAT_DBG_DEST` choose them.

use std::{
    fmt,
    io::Write,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::{NAME, config::variable};

/// Bits of `DAT_DBG_TYPE`. Errors are mistakes in dat.conf.
pub const ERROR: u32 = 1;
/// Which file is read, which library is loaded, and why an open fails.
pub const INFO: u32 = 2;

/// Bits of `DAT_DBG_DEST`. Standard output is the program's, so we write to standard error.
const STDERR: u32 = 1;
const SYSLOG: u32 = 2;

/// A longer message is cut.
const MAX_LINE: usize = 1024;

static TYPES: AtomicU32 = AtomicU32::new(ERROR);
static DESTINATIONS: AtomicU32 = AtomicU32::new(STDERR);

pub fn configure() {
    for (name, mask) in [("DAT_DBG_TYPE", &TYPES), ("DAT_DBG_DEST", &DESTINATIONS)] {
        let Some(value) = variable(name) else { continue };
        match value.to_str().and_then(dat_conf::variables::parse_number) {
            Some(number) => mask.store(number, Relaxed),
            None => write(ERROR, format_args!("ignored {name}={value:?}, which is not a number")),
        }
    }
}

pub fn write(kind: u32, message: fmt::Arguments<'_>) {
    if TYPES.load(Relaxed) & kind == 0 {
        return;
    }
    let mut line = [0; MAX_LINE];
    let mut room = &mut line[..MAX_LINE - 1];
    let _ = write!(room, "{NAME}: {message}");
    let length = MAX_LINE - 1 - room.len();
    // A message may quote a line of dat.conf, which must not control the terminal.
    line[..length].iter_mut().filter(|byte| byte.is_ascii_control()).for_each(|byte| *byte = b'?');
    line[length] = b'\n';
    let destinations = DESTINATIONS.load(Relaxed);
    // SAFETY: both calls read only the first `length + 1` bytes of the line.
    unsafe {
        if destinations & STDERR != 0 {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), length + 1);
        }
        if destinations & SYSLOG != 0 {
            let priority = if kind == ERROR { libc::LOG_ERR } else { libc::LOG_INFO };
            libc::syslog(libc::LOG_USER | priority, c"%.*s".as_ptr(), length as i32, line.as_ptr());
        }
    }
}
