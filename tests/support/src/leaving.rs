//! Leaving a call other than by its return: pthread_cancel(3), and siglongjmp(3).

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    mem,
    ptr::{self, null},
    sync::atomic::{
        AtomicBool, AtomicI32,
        Ordering::{Relaxed, SeqCst},
    },
    time::SystemTime,
};

use dat_abi::DAT_HANDLE;

use crate::{Cno, Evd, Sleeper, TIMEOUT, eventually};

const CANCEL_ENABLE: c_int = 0;
const CANCEL_DISABLE: c_int = 1;
const CANCELED: usize = usize::MAX;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    fn wait_for_ever(waiting: *mut c_void) -> *mut c_void;
}

#[derive(Clone, Copy, Debug)]
pub enum CancelType {
    Deferred = 0,
    Asynchronous = 1,
}

/// `struct waiting` in leaving.c.
#[repr(C)]
struct Waiting {
    handle: DAT_HANDLE,
    is_cno: c_int,
    cancel_type: c_int,
    thread_id: AtomicI32,
    has_jumped: AtomicI32,
}

/// A thread that calls a wait with no timeout, again and again.
pub struct EndlessWaiter {
    thread: libc::pthread_t,
    waiting: Box<Waiting>,
}

impl EndlessWaiter {
    pub fn on_evd(evd: Evd, cancel_type: CancelType) -> Self {
        Self::start(*evd, false, cancel_type)
    }

    pub fn on_cno(cno: Cno, cancel_type: CancelType) -> Self {
        Self::start(*cno, true, cancel_type)
    }

    /// Returns once the thread sleeps.
    fn start(handle: DAT_HANDLE, is_cno: bool, cancel_type: CancelType) -> Self {
        let (is_cno, cancel_type) = (is_cno.into(), cancel_type as c_int);
        let (thread_id, has_jumped) = Default::default();
        let waiting = Box::new(Waiting { handle, is_cno, cancel_type, thread_id, has_jumped });
        let (mut thread, argument) = (0, ptr::from_ref(&*waiting).cast_mut().cast());
        type Start = extern "C" fn(*mut c_void) -> *mut c_void;
        // SAFETY: the function gets the structure that it expects, which outlives the thread.
        unsafe {
            let start = mem::transmute::<unsafe extern "C" fn(_) -> _, Start>(wait_for_ever);
            assert_eq!(libc::pthread_create(&mut thread, null(), start, argument), 0);
        }
        eventually(|| waiting.thread_id.load(SeqCst) != 0);
        Sleeper(waiting.thread_id.load(SeqCst)).sleeps_on();
        Self { thread, waiting }
    }

    /// Sends it a signal whose handler leaves the wait by siglongjmp.
    pub fn jump_out(&self) {
        // SAFETY: the thread has not been joined.
        assert_eq!(unsafe { libc::pthread_kill(self.thread, libc::SIGUSR2) }, 0);
        eventually(|| self.waiting.has_jumped.load(SeqCst) != 0);
    }

    /// Cancels the thread and joins it.
    #[track_caller]
    pub fn cancel(self) {
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap() + TIMEOUT;
        let deadline = libc::timespec { tv_sec: deadline.as_secs() as _, tv_nsec: 0 };
        let mut result = ptr::null_mut();
        // SAFETY: the thread has not been joined.
        let joined = unsafe {
            libc::pthread_cancel(self.thread);
            libc::pthread_timedjoin_np(self.thread, &mut result, &deadline)
        };
        assert_eq!((joined, result.addr()), (0, CANCELED), "the cancel has not taken effect");
    }
}

static CANCELS_ARE_PENDING: AtomicBool = AtomicBool::new(false);

/// From now on, every DAT call but the two waits is made with a deferred cancel pending on its thread.
/// A call that reaches a cancellation point then aborts the test.
pub fn keep_cancels_pending() {
    // Otherwise libdat2 loads it, and the cancel acts in a constructor of libnl.
    crate::load_provider();
    CANCELS_ARE_PENDING.store(true, Relaxed);
}

/// Lasts for one DAT call. Outside such calls, the thread has cancellation disabled.
pub struct PendingCancel {
    is_on: bool,
}

impl PendingCancel {
    #[inline]
    pub fn during(call: &str) -> Self {
        thread_local!(static IS_CANCELLED: Cell<bool> = const { Cell::new(false) });
        let is_wait = matches!(call, "dat_evd_wait" | "dat_cno_wait");
        let this = Self { is_on: !is_wait && CANCELS_ARE_PENDING.load(Relaxed) };
        if this.is_on && !IS_CANCELLED.replace(true) {
            this.hold();
            // SAFETY: cancellation is disabled.
            unsafe { libc::pthread_cancel(libc::pthread_self()) };
        }
        this
    }

    /// Comes before each of the call's arguments is evaluated.
    #[inline]
    pub fn hold(&self) {
        self.set_state(CANCEL_DISABLE);
    }

    /// Comes after each.
    #[inline]
    pub fn allow(&self) {
        self.set_state(CANCEL_ENABLE);
    }

    #[inline]
    fn set_state(&self, state: c_int) {
        if self.is_on {
            // SAFETY: the cancel is deferred, so it does not act in this call.
            unsafe { pthread_setcancelstate(state, &mut 0) };
        }
    }
}

impl Drop for PendingCancel {
    #[inline]
    fn drop(&mut self) {
        self.hold();
    }
}
