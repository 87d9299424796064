//! `dat_evd_dequeue`. It is not traced, and counts no references.
//!
//! Each function here serves some kinds of event, and passes the call on for the rest. Only their ABI
//! is C's, which cannot unwind and so allows those tail calls.
#![allow(improper_ctypes_definitions)]

use std::{
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
};

use dat_abi::*;

use super::{
    arguments::{Argument, Out},
    attempt, event, guarded, panic_code,
    version::Version,
};
use crate::{
    dat::evd::{DirectDequeue, Evd, ImmediateEnd, Polled},
    error::{Error, Param},
    handle::Handle,
    transport::Transport,
};

/// Takes a plain completion that an earlier poll has left. On verbs this much calls nothing, so it
/// cannot panic and needs no stack frame.
pub unsafe extern "C" fn evd_dequeue<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    event: *mut V::Event,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
    unsafe {
        let Some(out) = event.cast::<MaybeUninit<V::Event>>().as_mut() else {
            return dequeue_anything::<T, V>(evd, event);
        };
        if let Err(panic) =
            catch_unwind(AssertUnwindSafe(|| Evd::<T>::progress_for_dequeue(Handle::trust(evd))))
        {
            return V::status(panic_code(panic));
        }
        let Some(mut direct) = Evd::<T>::direct(Handle::trust(evd)) else {
            return dequeue_anything::<T, V>(evd, event);
        };
        if !direct.has_polled() {
            return poll_and_dequeue::<T, V>(evd, out, direct);
        }
        let Some(completion) = direct.take() else {
            return dequeue_other::<T, V>(evd, out, direct);
        };
        V::write_plain(completion, evd, out);
        DAT_SUCCESS
    }
}

/// # Safety
/// As for `evd_dequeue`.
#[inline(never)]
unsafe extern "C" fn poll_and_dequeue<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    mut direct: DirectDequeue<T>,
) -> DAT_RETURN {
    let mut is_direct = true;
    let plain = attempt(
        &[],
        #[inline(always)]
        || match direct.poll() {
            Polled::Completion => direct.take().map(|it| V::write_plain(it, evd, out)).map(Ok),
            Polled::Nothing => Some(Err(Error::NothingPolled)),
            Polled::NotDirect => {
                is_direct = false;
                None
            }
        },
    );
    // SAFETY: the caller's promise.
    unsafe {
        match plain {
            Some(code) => V::status(code),
            None if is_direct => dequeue_other::<T, V>(evd, out, direct),
            None => give_up_lock::<T, V>(evd, out, direct),
        }
    }
}

/// Chooses between the next two, before either has made its stack frame.
///
/// # Safety
/// As for `evd_dequeue`. A poll has left a completion.
#[inline(never)]
unsafe extern "C" fn dequeue_other<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    direct: DirectDequeue<T>,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    unsafe {
        if direct.is_from_srq() {
            dequeue_from_srq::<T, V>(evd, out, direct)
        } else {
            dequeue_extended::<T, V>(evd, out, direct)
        }
    }
}

/// Takes a success that has extension data, which only DAT 2.0 has.
///
/// # Safety
/// As for `evd_dequeue`. A poll has left a completion that is not from an SRQ.
#[inline(never)]
unsafe extern "C" fn dequeue_extended<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    mut direct: DirectDequeue<T>,
) -> DAT_RETURN {
    if let Some(out) = V::with_extensions(out) {
        // Each write is compiled for its own kind of completion.
        let mut write =
            |taken: Option<_>| taken.map(|it| event::write_extended(it, evd, out)).is_some();
        if write(direct.take_immediate(ImmediateEnd::Receive))
            || write(direct.take_datagram())
            || write(direct.take_immediate(ImmediateEnd::Write))
        {
            return DAT_SUCCESS;
        }
    }
    // SAFETY: the caller's promise.
    unsafe { give_up_lock::<T, V>(evd, out, direct) }
}

/// # Safety
/// As for `evd_dequeue`. A poll has left a receive from an SRQ.
#[inline(never)]
unsafe extern "C" fn dequeue_from_srq<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    mut direct: DirectDequeue<T>,
) -> DAT_RETURN {
    let Some(completion) = direct.take_from_srq() else {
        // SAFETY: the caller's promise.
        return unsafe { give_up_lock::<T, V>(evd, out, direct) };
    };
    V::write_plain(completion, evd, out);
    DAT_SUCCESS
}

/// # Safety
/// As for `evd_dequeue`.
#[inline(always)]
unsafe fn give_up_lock<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    direct: DirectDequeue<T>,
) -> DAT_RETURN {
    drop(direct);
    // SAFETY: the caller's promise.
    unsafe { dequeue_anything::<T, V>(evd, out.as_mut_ptr()) }
}

/// # Safety
/// As for `evd_dequeue`.
#[inline(never)]
unsafe extern "C" fn dequeue_anything<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    event: *mut V::Event,
) -> DAT_RETURN {
    V::status(guarded(&[Param::Evd, Param::Output], || {
        // SAFETY: the caller's promise.
        let (handle, mut out) = unsafe { (Handle::trust(evd), Out::from_c(event)?) };
        Evd::<T>::dequeue(handle).map(|event| V::write(event, evd, out.as_uninit()))
    }))
}
