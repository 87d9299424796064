//! The consumer's signals are the consumer's: we neither take nor raise any.

use std::{mem, ptr};

use rustix::io::{Errno, write};

/// Runs `work` with every signal blocked on this thread. Threads that it starts inherit that.
pub fn blocking_signals<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that the kernel gave us.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    // SAFETY: zeroes are a valid signal set, and the calls write only to these two.
    let _restore = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        Restore(before)
    };
    work()
}

/// Writes in one call, so that lines of many processes do not mix. A closed pipe raises no SIGPIPE.
pub fn write_to_stderr(text: &[u8]) {
    blocking_signals(|| {
        if write(rustix::stdio::stderr(), text) == Err(Errno::PIPE) {
            // SAFETY: zeroes are a valid signal set and a timeout of nothing. The call takes the
            // signal that our write left pending.
            unsafe {
                let mut pipe = mem::zeroed();
                libc::sigaddset(&mut pipe, libc::SIGPIPE);
                libc::sigtimedwait(&pipe, ptr::null_mut(), &mem::zeroed());
            }
        }
    });
}
