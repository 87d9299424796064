//! What the transport asks of the system about threads.

use std::{mem, num::NonZeroUsize};

pub type ThreadId = NonZeroUsize;

/// The shortest that Linux grants, in nanoseconds.
const SLICE: u64 = 100_000;

/// Unlike the standard library's, this allocates nothing.
#[inline]
pub fn current_thread() -> ThreadId {
    // SAFETY: it has no preconditions.
    ThreadId::new(unsafe { libc::pthread_self() } as usize).unwrap_or(ThreadId::MAX)
}

/// Asks for short time slices for this thread. On Linux 6.12 and later it then displaces a spinning
/// thread when it wakes, and does not wait for the end of that thread's slice. Its share of the
/// processor stays the same, so this needs no privilege. Older kernels ignore it.
pub fn prefer_short_slices() {
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the structure holds only integers, and both calls keep within its size.
    unsafe {
        let mut wanted: libc::sched_attr = mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut wanted, size, 0) == 0
            && wanted.sched_policy == libc::SCHED_OTHER as u32
        {
            wanted.sched_runtime = SLICE;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw mut wanted, 0);
        }
    }
}
