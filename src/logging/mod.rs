//! `DAPL_DBG_TYPE` and `DAPL_DBG_DEST` mapped onto `log`. Nothing goes to standard output.
//!
//! Errors and warnings have a mask bit each. A debug line names its topic as its target:
//! `debug!(target: CONNECTION, ...)`. With `info!` in place of `debug!`, a line of that topic is a
//! connection event, which is kept for `dtest-rs stat` whatever the mask.

mod file;
mod history;
mod output;

use std::{
    fmt, panic, process,
    sync::{
        Once,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::SystemTime,
};

use log::{Level, LevelFilter, Log, Metadata, Record};

use self::{
    history::History,
    output::{Destination, emit},
};
use crate::{
    config::variables::{DAPL_DBG_DEST, DAPL_DBG_LEVEL, DAPL_DBG_TYPE},
    sys::{self, NoFork},
};

/// Event dispatchers.
pub const EVD: &str = "evd";
/// Listening, connecting and disconnecting.
pub const CONNECTION: &str = "cm";
/// Endpoints and their queues.
pub const ENDPOINT: &str = "ep";
/// Opening an adapter, and why that failed.
pub const ADAPTER: &str = "ia";
/// Control calls and their results.
pub const API: &str = "api";

const ERRORS: u32 = 0x1;
const WARNINGS: u32 = 0x2;
const TOPICS: [(&str, u32); 5] =
    [(EVD, 0x4), (CONNECTION, 0x8), (ENDPOINT, 0x10), (ADAPTER, 0x20), (API, 0x100)];

const TO_STDERR: u32 = 1;
const TO_SYSLOG: u32 = 2;

static MASK: AtomicU32 = AtomicU32::new(ERRORS | WARNINGS);
static DESTINATIONS: AtomicU32 = AtomicU32::new(TO_STDERR);

/// Warnings too.
pub static ERRORS_SO_FAR: History = History::new();
pub static CONNECTION_EVENTS: History = History::new();

/// Applies the environment. Called at each open.
pub fn configure() {
    static INSTALL: Once = Once::new();
    let _no_fork = NoFork::enter();
    INSTALL.call_once(|| {
        // A shared library has its own copy of `log` and of the panic hook, so neither call
        // touches those of a consumer written in Rust.
        if log::set_logger(&Logger).is_ok() {
            log::set_max_level(LevelFilter::Info);
            panic::set_hook(Box::new(|panic| log::error!("internal error: {panic}")));
        }
    });
    file::configure();
    DESTINATIONS.store(DAPL_DBG_DEST.read(), Relaxed);
    let mask = DAPL_DBG_TYPE.read() | DAPL_DBG_LEVEL.read();
    MASK.store(mask, Relaxed);
    let quiet = mask & !(ERRORS | WARNINGS) == 0;
    log::set_max_level(if quiet { LevelFilter::Info } else { LevelFilter::Debug });
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, line: &Metadata) -> bool {
        let bit = match line.level() {
            Level::Error => ERRORS,
            Level::Warn => WARNINGS,
            // Output that the consumer asked for, such as counters.
            Level::Info if line.target() != CONNECTION => return true,
            _ => TOPICS.iter().find(|(topic, _)| *topic == line.target()).map_or(0, |t| t.1),
        };
        MASK.load(Relaxed) & bit != 0
    }

    fn log(&self, record: &Record) {
        let (label, priority) = match record.level() {
            Level::Error => ("error: ", libc::LOG_ERR),
            Level::Warn => ("warning: ", libc::LOG_WARNING),
            Level::Info => ("", libc::LOG_INFO),
            _ => ("", libc::LOG_DEBUG),
        };
        if record.level() <= Level::Warn {
            ERRORS_SO_FAR.add(format_args!("{label}{}", record.args()));
        } else if record.level() == Level::Info && record.target() == CONNECTION {
            CONNECTION_EVENTS.add(*record.args());
        }
        if !self.enabled(record.metadata()) {
            return;
        }
        let (line, destinations) = (format_line(label, *record.args()), DESTINATIONS.load(Relaxed));
        if destinations & TO_STDERR != 0 && !has_gone_to_file(&line) {
            emit(Destination::Stderr, &line);
        }
        if destinations & TO_SYSLOG != 0 {
            emit(Destination::Syslog(priority), &line);
        }
    }

    fn flush(&self) {}
}

fn has_gone_to_file(line: &str) -> bool {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let Some(path) = file::path() else { return false };
    let Err(cause) = file::append(&path, line) else { return true };
    if !HAS_WARNED.swap(true, Relaxed) {
        let path = path.display();
        let warning = format_line("warning: ", format_args!("cannot log to {path}: {cause}"));
        emit(Destination::Stderr, &warning);
    }
    false
}

fn format_line(label: &str, text: fmt::Arguments<'_>) -> String {
    let time = time_stamp(SystemTime::now());
    format!("daplrs: {label}{text} [{time}] [{}:{}]\n", sys::host_name(), process::id())
}

fn time_stamp(time: SystemTime) -> impl fmt::Display {
    // humantime panics at an earlier time.
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH))
}
