//! Sleeping on descriptors, and waking a sleeper.
#![forbid(unsafe_code)]

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd},
    io::Errno,
};

use super::Descriptor;
use crate::{
    error::{Error, Resource, Result},
    sync::kernel,
};

/// An eventfd: readable from `set` until `clear`.
pub struct EventFd(Descriptor);

impl EventFd {
    pub fn new() -> Result<Self> {
        Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .map_err(Error::lacking(Resource::Device, "create an eventfd"))
    }

    pub fn set(&self) {
        // Fails only when the counter is full, and then it is readable.
        let _ = kernel::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // Fails only when it is not readable.
        let _ = kernel::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until a descriptor is readable or `deadline` passes, and says which are readable.
/// A signal gives [`Error::Interrupted`].
pub fn sleep_on<const N: usize>(
    descriptors: [BorrowedFd<'_>; N],
    deadline: Option<Instant>,
) -> Result<[bool; N]> {
    let mut set = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    kernel::poll(&mut set, time_left(deadline).as_ref()).map_err(sleep_error)?;
    Ok(set.map(|fd| !fd.revents().is_empty()))
}

/// What a failure of poll(2) means to the consumer.
pub fn sleep_error(cause: Errno) -> Error {
    match cause {
        Errno::INTR => Error::Interrupted,
        _ => Error::lacking(Resource::Device, "sleep")(cause),
    }
}

/// The timeout that makes a system call end at `deadline`.
pub fn time_left(deadline: Option<Instant>) -> Option<Timespec> {
    deadline?.saturating_duration_since(Instant::now()).try_into().ok()
}
