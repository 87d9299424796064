//! Standard output, kept for the report alone.
//!
//! libdat2 and the stock provider print their complaints on standard output, where they would
//! spoil JSON or a dat.conf. So descriptor 1 is pointed at standard error, and we write to a copy.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal, Write},
    os::fd::AsFd,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde::Serialize;

use crate::sys;

static STDOUT: OnceLock<File> = OnceLock::new();
static INTACT: AtomicBool = AtomicBool::new(true);
static HAS_READER: AtomicBool = AtomicBool::new(true);

pub fn claim_stdout() {
    if let Ok(copy) = io::stdout().as_fd().try_clone_to_owned() {
        STDOUT.get_or_init(|| copy.into());
        sys::point_stdout_at_stderr();
    }
}

/// Whether all output was written. A reader that left early, as `head` does, is no fault.
pub fn is_intact() -> bool {
    INTACT.load(Relaxed)
}

/// Whether every write so far has succeeded.
pub fn has_reader() -> bool {
    HAS_READER.load(Relaxed)
}

pub fn is_terminal() -> bool {
    STDOUT.get().is_some_and(File::is_terminal)
}

pub fn bytes(bytes: &[u8]) {
    let written = match STDOUT.get() {
        Some(mut file) => file.write_all(bytes),
        None => io::stdout().write_all(bytes),
    };
    HAS_READER.fetch_and(written.is_ok(), Relaxed);
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
        && INTACT.swap(false, Relaxed)
    {
        eprintln!("dtest-rs: cannot write the output: {error}");
    }
}

pub fn line(text: impl std::fmt::Display) {
    bytes(format!("{text}\n").as_bytes());
}

pub fn json(value: &impl Serialize) {
    line(serde_json::to_string_pretty(value).expect("reports have only string keys"));
}

/// A number of bytes, in the largest binary unit that keeps it whole.
pub fn size(bytes: u64) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift)
        .map_or_else(|| format!("{bytes} B"), |(shift, unit)| format!("{} {unit}", bytes >> shift))
}

/// "1 entry", "2 entries".
pub fn count(n: usize, one: &str, many: &str) -> String {
    format!("{n} {}", if n == 1 { one } else { many })
}

/// Rising line numbers as "lines 3, 7-9".
pub fn lines(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| b - a <= 1).map(|run| match run {
        [first, .., last] if first != last => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if numbers.len() == 1 { "line" } else { "lines" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

/// Text from a file or a peer, made safe for a terminal.
pub fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}
