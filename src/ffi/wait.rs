//! The steps of `dat_evd_wait` and `dat_cno_wait`. wait.c has the entry points, which sleep between
//! the steps.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    os::fd::AsRawFd,
    ptr,
};

use dat_abi::*;
use rustix::{event::Timespec, io::Errno};

use super::{
    arguments::{self, Argument, Out, set_if_present},
    attempt,
    code::{Signature, code},
    controlled, count, guarded,
    handles::Handled,
    trace,
    version::Version,
};
use crate::{
    dat::{
        cno::Cno,
        evd::{Evd, WaitResult, WaitStart},
        event::DtoCompletion,
        wait::{DESCRIPTORS, Wait, Woken},
    },
    error::{Param, Result},
    handle::Handle,
    sys::{sleep_error, time_left, without_cancellation},
    transport::{Outcome, Transport},
};

const EVD_WAIT: Signature = &[Param::Evd, Param::Timeout, Param::Threshold, Param::Output];
const CNO_WAIT: Signature = &[Param::Unnamed, Param::Timeout, Param::Output];

unsafe extern "C" {
    pub fn daplrs_evd_wait(
        evd: DAT_EVD_HANDLE,
        timeout: DAT_TIMEOUT,
        threshold: DAT_COUNT,
        event: *mut DAT_EVENT,
        more: *mut DAT_COUNT,
    ) -> DAT_RETURN;

    pub fn daplrs_cno_wait(
        cno: DAT_CNO_HANDLE,
        timeout: DAT_TIMEOUT,
        evd: *mut DAT_EVD_HANDLE,
    ) -> DAT_RETURN;
}

/// `struct sleep` in wait.c: the arguments of ppoll(2), and how to go on after it.
#[repr(C)]
struct Sleep {
    /// A boxed [`BlockedCall`], or null once that has its result.
    call: *mut c_void,
    resume: Option<unsafe extern "C" fn(&mut Self, c_int) -> DAT_RETURN>,
    abandon: Option<unsafe extern "C" fn(*mut c_void)>,
    set: [libc::pollfd; DESCRIPTORS],
    /// Null, or the address of `time_left`.
    timeout: *const Timespec,
    time_left: Timespec,
}

const _: () = assert!(DESCRIPTORS == 3 && size_of::<Timespec>() == size_of::<libc::timespec>());

/// `struct first_steps` in wait.c, which finds them through the provider table's `extension`.
#[repr(C)]
struct FirstSteps<V: Version> {
    evd_wait: unsafe extern "C" fn(
        DAT_EVD_HANDLE,
        DAT_TIMEOUT,
        DAT_COUNT,
        *mut V::Event,
        *mut DAT_COUNT,
        &mut Sleep,
    ) -> DAT_RETURN,
    cno_wait:
        unsafe extern "C" fn(DAT_HANDLE, DAT_TIMEOUT, *mut DAT_HANDLE, &mut Sleep) -> DAT_RETURN,
}

/// For the provider table's `extension`.
pub const fn first_steps<T: Transport, V: Version>() -> *mut c_void {
    let steps: &'static _ =
        const { &FirstSteps::<V> { evd_wait: evd_wait::<T, V>, cno_wait: cno_wait::<T, V> } };
    ptr::from_ref(steps).cast_mut().cast()
}

unsafe extern "C" fn evd_wait<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    event: *mut V::Event,
    more: *mut DAT_COUNT,
    sleep: &mut Sleep,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
    unsafe {
        let common = attempt(
            &[],
            #[inline(always)]
            || {
                Evd::<T>::progress_for_wait(Handle::trust(evd), threshold);
                let out =
                    event.cast::<MaybeUninit<V::Event>>().as_mut().filter(|_| threshold == 1)?;
                let (completion, remaining) =
                    Evd::<T>::direct(Handle::trust(evd))?.take_for_wait()?;
                V::write_plain(DtoCompletion { outcome: Outcome::Done, ..completion }, evd, out);
                if !more.is_null() {
                    more.write(count(remaining));
                }
                Some(Ok(()))
            },
        );
        common.unwrap_or_else(|| {
            wait_for_anything::<T, V>(evd, timeout, threshold, event, more, sleep)
        })
    }
}

#[inline(never)]
unsafe extern "C" fn wait_for_anything<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    event: *mut V::Event,
    more: *mut DAT_COUNT,
    sleep: &mut Sleep,
) -> DAT_RETURN {
    V::status(guarded(EVD_WAIT, || {
        // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
        let (handle, mut out, more) =
            unsafe { (Handle::trust(evd), Out::from_c(event)?, Argument::from_c(more)?) };
        let report = move |waited: Result<WaitResult>| {
            set_if_present(more, waited.as_ref().map_or(0, |waited| count(waited.remaining)))?;
            waited?.event.map(|event| V::write(event, evd, out.as_uninit()))
        };
        match Evd::<T>::wait(handle, arguments::timeout(timeout), threshold) {
            Ok(WaitStart::Blocked(wait)) => without_cancellation(|| {
                sleep.begin::<V, _, _>(wait, move |waited| report(Ok(waited)))
            }),
            Ok(WaitStart::Over(waited)) => report(Ok(waited)),
            Err(error) => report(Err(error)),
        }
    }))
}

unsafe extern "C" fn cno_wait<T: Transport, V: Version>(
    cno: DAT_CNO_HANDLE,
    timeout: DAT_TIMEOUT,
    evd: *mut DAT_EVD_HANDLE,
    sleep: &mut Sleep,
) -> DAT_RETURN {
    let traced = |result| trace("cno_wait", code(result, CNO_WAIT));
    let begin = || {
        // SAFETY: DAT's contract with the consumer.
        let arguments = Cno::<T>::find(cno).and_then(|cno| Ok((cno, unsafe { Out::from_c(evd) }?)));
        let (cno, evd) = arguments.inspect_err(|&error| traced(Err(error)))?;
        let report = move |outcome: Result<Option<Handle>>| {
            traced(outcome.map(drop));
            evd.set(Handle::raw_or_null(outcome.unwrap_or(None)))?;
            outcome.map(drop)
        };
        match cno.wait(arguments::timeout(timeout)) {
            Ok(wait) => sleep.begin::<V, _, _>(wait, report),
            Err(error) => report(Err(error)),
        }
    };
    V::status(controlled(CNO_WAIT, begin))
}

/// A wait, and what gives its outcome to the consumer.
struct BlockedCall<W, R> {
    wait: W,
    report: R,
}

impl Sleep {
    /// If the wait must sleep, the result means nothing, and a later step gives the call's.
    fn begin<V: Version, W: Wait, R>(&mut self, wait: W, report: R) -> Result<()>
    where
        R: FnOnce(W::Outcome) -> Result<()>,
    {
        self.resume = Some(resume::<V, W, R>);
        self.abandon = Some(abandon::<W, R>);
        self.step(Box::new(BlockedCall { wait, report }), None)
    }

    fn step<W: Wait, R>(
        &mut self,
        mut call: Box<BlockedCall<W, R>>,
        woken: Option<Woken>,
    ) -> Result<()>
    where
        R: FnOnce(W::Outcome) -> Result<()>,
    {
        if let Some(outcome) = call.wait.step(woken) {
            return (call.report)(outcome);
        }
        self.set = call.wait.descriptors().map(|descriptor| libc::pollfd {
            // ppoll skips a negative number.
            fd: descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()),
            events: libc::POLLIN,
            revents: 0,
        });
        self.timeout = time_left(call.wait.deadline()).map_or(ptr::null(), |left| {
            self.time_left = left;
            &raw const self.time_left
        });
        self.call = Box::into_raw(call).cast();
        Ok(())
    }
}

/// `error` is ppoll's `errno`, or 0.
///
/// # Safety
/// `sleep.call` is a `BlockedCall<W, R>` from [`Sleep::step`].
unsafe extern "C" fn resume<V: Version, W: Wait, R>(sleep: &mut Sleep, error: c_int) -> DAT_RETURN
where
    R: FnOnce(W::Outcome) -> Result<()>,
{
    let step = || {
        // SAFETY: the caller's promise.
        let call =
            unsafe { Box::<BlockedCall<W, R>>::from_raw(std::mem::take(&mut sleep.call).cast()) };
        let woken = match error {
            0 => Ok(sleep.set.map(|descriptor| descriptor.revents != 0)),
            _ => Err(sleep_error(Errno::from_raw_os_error(error))),
        };
        sleep.step(call, Some(woken))
    };
    V::status(controlled(&[], step))
}

/// The thread was cancelled in its sleep, or jumped out of it.
///
/// # Safety
/// `call` is a `BlockedCall<W, R>` from [`Sleep::step`], which is not used again.
unsafe extern "C" fn abandon<W, R>(call: *mut c_void) {
    let give_up = || {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::<BlockedCall<W, R>>::from_raw(call.cast()) });
        Ok(())
    };
    controlled(&[], give_up);
}
