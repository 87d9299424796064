//! The descriptors that we open.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags, open},
    stdio::{stderr, stdin, stdout},
};

/// Never 0, 1 or 2. Unlike an `OwnedFd`, it is closed without reaching a cancellation point.
pub struct Descriptor(RawFd);

impl Descriptor {
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        occupy_standard_descriptors();
        open().map(|opened| Self(opened.into_raw_fd()))
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until our `drop`.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl AsRawFd for Descriptor {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours alone.
        unsafe { rustix::io::close(self.0) };
    }
}

/// Opens /dev/null in place of those of descriptors 0 to 2 that the consumer has closed. Otherwise
/// the next socket or device would get that number, and with it our log or the consumer's output.
pub fn occupy_standard_descriptors() {
    let mut set =
        [stdin(), stdout(), stderr()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::empty()));
    // On failure no flag is set.
    let _ = poll(&mut set, Some(&Timespec::default()));
    for _ in set.iter().filter(|fd| fd.revents().contains(PollFlags::NVAL)) {
        // It takes the lowest free number. That is above 2 only if another thread was quicker.
        let opened = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        if let Ok(number @ 3..) = opened.map(IntoRawFd::into_raw_fd) {
            drop(Descriptor(number));
        }
    }
}
