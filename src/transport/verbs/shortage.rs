//! Failures that mean that something has run out, and what to tell the user about them.
#![forbid(unsafe_code)]

use std::io;

use rustix::process::{self, getrlimit};

use crate::error::{Error, Resource};

pub fn is_shortage(cause: &io::Error) -> bool {
    may_be_locked_memory(cause) || matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn may_be_locked_memory(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN))
}

/// `cause` in words, with the locked-memory limit if that may be behind it. An adapter locks the
/// memory of its queues as well as what is registered.
pub fn describe(cause: &io::Error) -> String {
    match getrlimit(process::Resource::Memlock).current {
        Some(limit) if may_be_locked_memory(cause) => format!(
            "{cause}; the locked-memory limit (ulimit -l) is {} KiB for all registrations and queues",
            limit / 1024
        ),
        _ => cause.to_string(),
    }
}

/// [`Error::lacking`] for a verb that locks memory.
pub fn lacking_locked(resource: Resource, what: &'static str) -> impl Fn(io::Error) -> Error {
    move |cause| {
        log::error!("cannot {what}: {}", describe(&cause));
        Error::out_of_because(resource, &cause)
    }
}
