//! Entry points that post and dequeue. They are not traced, and count no references.
//!
//! Each of the hottest tries the common case first, which is inlined whole: one segment, and a gate
//! that is open. Whatever that does not settle, it passes to the general case with a tail call.

use std::{mem::MaybeUninit, slice};

use dat_sys::*;

use super::{
    arguments::{Argument, Array, Out},
    attempt, guarded,
};
use crate::{
    dat::{
        ep::{Ep, Post, Request},
        evd::{Direct, Evd},
        srq::Srq,
    },
    error::{Error, Result, rarely},
    handle::Handle,
    transport::{Flags, Segment, Transport},
};

#[inline(always)]
pub fn word(context: DAT_CONTEXT) -> u64 {
    // SAFETY: every member is a word of plain bits.
    unsafe { context.as_64 }
}

/// The arguments that every post has.
#[derive(Clone, Copy)]
pub struct RawPost {
    pub ep: DAT_EP_HANDLE,
    pub count: DAT_COUNT,
    pub segments: *mut Segment,
    pub cookie: DAT_DTO_COOKIE,
    pub flags: DAT_COMPLETION_FLAGS,
}

impl RawPost {
    /// The endpoint and the post, if that has one segment.
    ///
    /// # Safety
    /// The fields are the consumer's arguments, and libdat2 came here by the handle's table.
    #[inline(always)]
    unsafe fn single<'a>(self) -> Option<(Handle, Post<'a>)> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.count != 1 {
                return rarely(None);
            }
            Some((Handle::trust(self.ep), self.with(slice::from_ref(self.segments.as_ref()?))))
        }
    }

    /// # Safety
    /// As for [`Self::single`].
    #[inline(always)]
    unsafe fn run(self, go: impl FnOnce(Handle, Post<'_>) -> Result<()>) -> Result<()> {
        // SAFETY: the caller's promise.
        let (ep, segments) = unsafe { (Handle::trust(self.ep), Array::from_c(self.segments, 3)?) };
        go(ep, self.with(segments.first(self.count, 2)?))
    }

    /// Posts any request.
    ///
    /// # Safety
    /// As for [`Self::single`].
    pub unsafe fn request<T: Transport>(self, request: Result<Request<'_>>) -> Result<()> {
        let go = |ep, post: Post<'_>| {
            let request = request?;
            // SAFETY: DAT forbids overlapping posts to one queue, unless the entry is thread-safe.
            unsafe { Ep::<T>::try_post(ep, request, post) }
                .unwrap_or_else(|| Ep::<T>::post(ep, request, post))
        };
        // SAFETY: the caller's promise.
        unsafe { self.run(go) }
    }

    #[inline(always)]
    fn with(self, segments: &[Segment]) -> Post<'_> {
        Post { segments, cookie: word(self.cookie), flags: Flags(self.flags) }
    }
}

/// The remote buffer of an RDMA operation, which one that has no segments need not name.
///
/// # Safety
/// `triplet` is null or valid for `'a`.
pub unsafe fn remote<'a>(
    triplet: *const DAT_RMR_TRIPLET,
    count: DAT_COUNT,
) -> Result<&'a DAT_RMR_TRIPLET> {
    static NOWHERE: DAT_RMR_TRIPLET =
        DAT_RMR_TRIPLET { virtual_address: 0, segment_length: 0, rmr_context: 0 };
    // SAFETY: the caller's promise.
    unsafe { triplet.as_ref() }.or((count == 0).then_some(&NOWHERE)).ok_or(Error::argument(5))
}

/// Declares a post's entry point from its common case and its general one. Both are unsafe code that
/// rests on DAT's contract, which also forbids overlapping posts to one queue unless the entry is
/// thread-safe.
macro_rules! post {
    ($name:ident($($target:ident)?), |$ep:ident, $post:ident| $common:expr, |$raw:ident| $general:expr) => {
        pub unsafe extern "C" fn $name<T: Transport>(
            ep: DAT_EP_HANDLE,
            count: DAT_COUNT,
            segments: *mut Segment,
            cookie: DAT_DTO_COOKIE,
            $($target: *const DAT_RMR_TRIPLET,)?
            flags: DAT_COMPLETION_FLAGS,
        ) -> DAT_RETURN {
            #[inline(never)]
            unsafe extern "C" fn general<T: Transport>(
                ep: DAT_EP_HANDLE,
                count: DAT_COUNT,
                segments: *mut Segment,
                cookie: DAT_DTO_COOKIE,
                $($target: *const DAT_RMR_TRIPLET,)?
                flags: DAT_COMPLETION_FLAGS,
            ) -> DAT_RETURN {
                let $raw = RawPost { ep, count, segments, cookie, flags };
                // SAFETY: DAT's contract with the consumer.
                guarded(|| unsafe { $general })
            }

            let raw = RawPost { ep, count, segments, cookie, flags };
            // SAFETY: DAT's contract with the consumer.
            unsafe {
                let common = attempt(
                    #[inline(always)]
                    || {
                        let ($ep, $post) = raw.single()?;
                        $common
                    },
                );
                match common {
                    Some(code) => code,
                    None => general::<T>(ep, count, segments, cookie, $($target,)? flags),
                }
            }
        }
    };
}

post!(ep_post_recv(), |ep, post| Ep::<T>::try_post_receive(ep, post), |raw| {
    raw.run(|ep, post| {
        Ep::<T>::try_post_receive(ep, post).unwrap_or_else(|| Ep::<T>::post_receive(ep, post))
    })
});

post!(ep_post_send(), |ep, post| Ep::<T>::try_post(ep, Request::Send, post), |raw| {
    raw.request::<T>(Ok(Request::Send))
});

post!(
    ep_post_rdma_write(at),
    |ep, post| Ep::<T>::try_post(ep, Request::Write(at.as_ref()?), post),
    |raw| raw.request::<T>(remote(at, raw.count).map(Request::Write))
);

post!(
    ep_post_rdma_read(at),
    |ep, post| Ep::<T>::try_post(ep, Request::Read(at.as_ref()?), post),
    |raw| raw.request::<T>(remote(at, raw.count).map(Request::Read))
);

pub unsafe extern "C" fn ep_post_send_with_invalidate<T: Transport>(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    segments: *mut Segment,
    cookie: DAT_DTO_COOKIE,
    flags: DAT_COMPLETION_FLAGS,
    invalidate: DAT_BOOLEAN,
    key: DAT_RMR_CONTEXT,
) -> DAT_RETURN {
    let request =
        if invalidate == DAT_FALSE { Request::Send } else { Request::SendInvalidate(key) };
    // SAFETY: DAT's contract with the consumer.
    guarded(|| unsafe { RawPost { ep, count, segments, cookie, flags }.request::<T>(Ok(request)) })
}

pub unsafe extern "C" fn srq_post_recv<T: Transport>(
    srq: DAT_SRQ_HANDLE,
    count: DAT_COUNT,
    segments: *mut Segment,
    cookie: DAT_DTO_COOKIE,
) -> DAT_RETURN {
    guarded(|| {
        // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
        let (srq, segments) = unsafe { (Handle::trust(srq), Array::from_c(segments, 3)?) };
        Srq::<T>::post(srq, segments.first(count, 2)?, word(cookie))
    })
}

/// Takes a completion that an earlier poll has left. This much calls nothing, so it cannot panic and
/// needs no stack frame.
pub unsafe extern "C" fn evd_dequeue<T: Transport>(
    evd: DAT_EVD_HANDLE,
    event: *mut DAT_EVENT,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
    unsafe {
        if let Some(out) = event.cast::<MaybeUninit<DAT_EVENT>>().as_mut()
            && let Some(direct) = Evd::<T>::direct(Handle::trust(evd))
        {
            if !direct.has_polled() {
                return poll_and_dequeue(evd, out, direct);
            }
            if direct.take(evd, out).is_some() {
                return DAT_SUCCESS;
            }
        }
        dequeue_anything::<T>(evd, event)
    }
}

/// # Safety
/// As for `evd_dequeue`. Only its ABI is C's, which cannot unwind and so allows the tail call.
#[inline(never)]
#[allow(improper_ctypes_definitions)]
unsafe extern "C" fn poll_and_dequeue<T: Transport>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<DAT_EVENT>,
    mut direct: Direct<T>,
) -> DAT_RETURN {
    let plain = attempt(
        #[inline(always)]
        || match direct.poll()? {
            true => direct.take(evd, out).map(Ok),
            false => Some(Err(Error::BARE_QUEUE_EMPTY)),
        },
    );
    // SAFETY: the caller's promise.
    plain.unwrap_or_else(|| unsafe { dequeue_anything::<T>(evd, out.as_mut_ptr()) })
}

/// # Safety
/// As for `evd_dequeue`.
#[inline(never)]
unsafe extern "C" fn dequeue_anything<T: Transport>(
    evd: DAT_EVD_HANDLE,
    event: *mut DAT_EVENT,
) -> DAT_RETURN {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (evd, mut event) = unsafe { (Handle::trust(evd), Out::from_c(event, 2)?) };
        Evd::<T>::dequeue(evd, event.room())
    })
}
