//! Waiting on an epoll set.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd},
    slice,
    time::Duration,
};

use rustix::event::epoll::Event;

/// The members of `set` that are ready. Only a signal can make the wait fail, and then none is.
///
/// rustix leaves this call's last argument unset, which valgrind reports in the consumer's program.
#[inline]
pub fn ready_in(
    set: impl AsFd,
    room: &mut [MaybeUninit<Event>],
    timeout: Option<Duration>,
) -> &[Event] {
    let milliseconds = timeout.map_or(-1, |timeout| {
        let rounded_up = timeout.saturating_add(Duration::from_nanos(999_999));
        rounded_up.as_millis().min(i32::MAX as u128) as i64
    });
    let (set, events) = (i64::from(set.as_fd().as_raw_fd()), room.as_mut_ptr());
    // SAFETY: `Event` is the kernel's structure, and the kernel fills as many as it says.
    unsafe {
        let count = libc::syscall(
            libc::SYS_epoll_pwait,
            set,
            events,
            room.len(),
            milliseconds,
            0usize,
            0usize,
        );
        slice::from_raw_parts(events.cast(), count.try_into().unwrap_or(0))
    }
}
