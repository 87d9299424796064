//! pthread_cancel(3) must never act inside Rust code: glibc ends the thread by a forced unwind,
//! which `catch_unwind` answers with an abort.
//!
//! Control calls disable cancellation throughout. That takes two locked instructions, so the data
//! path instead makes its system calls directly, and disables it only around a library call that
//! may reach a cancellation point. The sleep of a wait is one, and is in C: see `ffi/wait.c`.

use std::ffi::c_int;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// A cancel that is or becomes pending stays pending. `errno` stays as `work` left it.
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the state is the one that glibc gave us.
            unsafe { pthread_setcancelstate(self.0, &mut 0) };
        }
    }
    let mut restore = Restore(0);
    // SAFETY: the call writes one integer.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut restore.0) };
    work()
}
