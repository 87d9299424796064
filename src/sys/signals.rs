//! The consumer's signals are the consumer's: we neither take nor raise any.

use std::{mem, ptr};

/// The bytes of a signal set, as system calls take it.
const KERNEL_SET_SIZE: usize = 8;

/// Runs `work` with every signal blocked on this thread. Threads that it starts inherit that.
pub fn blocking_signals<R>(work: impl FnOnce() -> R) -> R {
    with_former_mask(|_| work())
}

fn with_former_mask<R>(work: impl FnOnce(&libc::sigset_t) -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that the kernel gave us.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    // SAFETY: zeroes are a valid signal set, and the calls write only to these two.
    let restore = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        Restore(before)
    };
    work(&restore.0)
}

/// Runs a call in which the kernel may write to a closed pipe or socket, and drops the SIGPIPE.
/// The call is not cancelled, and `errno` stays as it left it.
pub fn without_sigpipe<R>(call: impl FnOnce() -> R) -> R {
    // SAFETY: zeroes are a valid signal set and a timeout of nothing, and `errno` is this thread's.
    with_former_mask(|before| unsafe {
        let (mut pipe, mut pending) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        // One that the consumer has blocked and left pending is its own, and ours merges with it.
        let is_consumers = libc::sigismember(before, libc::SIGPIPE) == 1
            && libc::sigpending(&mut pending) == 0
            && libc::sigismember(&pending, libc::SIGPIPE) == 1;
        let (result, errno) = (super::without_cancellation(call), *libc::__errno_location());
        if !is_consumers {
            // Directly, since libc's wrapper is a point of thread cancellation.
            let no_time: libc::timespec = mem::zeroed();
            libc::syscall(libc::SYS_rt_sigtimedwait, &pipe, 0usize, &no_time, KERNEL_SET_SIZE);
        }
        *libc::__errno_location() = errno;
        result
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raise() {
        // SAFETY: the callers have the signal blocked.
        unsafe { libc::raise(libc::SIGPIPE) };
    }

    fn is_pending() -> bool {
        // SAFETY: zeroes are a valid signal set.
        unsafe {
            let mut pending = mem::zeroed();
            libc::sigpending(&mut pending);
            libc::sigismember(&pending, libc::SIGPIPE) == 1
        }
    }

    #[test]
    fn our_sigpipe_is_dropped_and_the_consumers_is_kept() {
        blocking_signals(|| {
            without_sigpipe(raise);
            assert!(!is_pending());
            raise();
            without_sigpipe(raise);
            assert!(is_pending());
        });
    }
}
