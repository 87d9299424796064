//! Entry points that post and dequeue. They are not traced, and count no references.
//!
//! Each of the hottest tries the common case first, which is inlined whole: one segment, and a gate
//! that is open. Any other call goes on to the general case.

use std::{mem::MaybeUninit, slice};

use dat_abi::*;

use super::{
    arguments::{self, Argument, Out, remote_buffer, word},
    attempt,
    code::Signature,
    guarded,
    version::Version,
};
use crate::{
    dat::{
        ep::{Dto, Ep, Post, RemoteBuffer, WorkQueue},
        evd::{DirectDequeue, Evd, Polled},
        srq::Srq,
    },
    error::{Error, Param, Result, rarely},
    handle::{GateGuard, Handle},
    transport::{CompletionFlags, Sge, Sgl, Transport},
};

const POST: Signature = {
    use Param::*;
    &[Endpoint, SegmentCount, Segments, Unnamed, Flags]
};

pub const RDMA_POST: Signature = {
    use Param::*;
    &[Endpoint, SegmentCount, Segments, Unnamed, RemoteBuffer, Flags]
};

type Entered<T> = GateGuard<WorkQueue<T>>;
type DtoPost<'a> = (Dto, Post<Sgl<'a>>);

/// The arguments that every post has.
#[derive(Clone, Copy)]
pub struct RawPost {
    pub ep: DAT_EP_HANDLE,
    pub count: DAT_COUNT,
    pub segments: *mut DAT_LMR_TRIPLET,
    pub cookie: DAT_DTO_COOKIE,
    pub flags: DAT_COMPLETION_FLAGS,
}

/// Every method requires that the fields are the consumer's arguments, and that libdat2 came here by
/// the handle's table. DAT forbids overlapping posts to one queue, unless the entry is thread-safe.
#[allow(clippy::missing_safety_doc)]
impl RawPost {
    /// The queue and the post, for a receive of one segment that finds its gate open.
    #[inline(always)]
    unsafe fn common_receive<'a, T: Transport>(self) -> Option<(Entered<T>, Post<&'a [Sge]>)> {
        // SAFETY: the caller's promise.
        let (segments, queue) =
            unsafe { (self.single()?, Ep::enter_receives(Handle::trust(self.ep))?) };
        Some((queue, self.with(segments)))
    }

    unsafe fn receive<T: Transport>(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let ep = Handle::trust(self.ep);
            let post = self.with(arguments::segments(self.segments, self.count)?);
            match Ep::<T>::enter_receives(ep) {
                Some(queue) => queue.post_recv(post),
                None => Ep::<T>::post_recv(ep, post),
            }
        }
    }

    /// The same for a request. It must also be one that needs no further checks.
    #[inline(always)]
    unsafe fn common_request<'a, T: Transport>(
        self,
        dto: impl FnOnce() -> Option<Dto>,
    ) -> Option<(Entered<T>, DtoPost<'a>)> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        let (segments, queue) =
            unsafe { (Sgl::new(self.single()?), Ep::enter_requests(Handle::trust(self.ep))?) };
        let dto = dto()?;
        queue.takes_directly(dto, &segments).then(|| (queue, (dto, self.with(segments))))
    }

    /// An error in `dto` is reported after any in the list of segments.
    pub unsafe fn request<T: Transport>(self, dto: Result<Dto>) -> Result<()> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        unsafe {
            let ep = Handle::trust(self.ep);
            let post = self.with(Sgl::new(arguments::segments(self.segments, self.count)?));
            let dto = dto?;
            match Ep::<T>::enter_requests(ep)
                .filter(|queue| queue.takes_directly(dto, &post.segments))
            {
                Some(queue) => queue.post_dto(dto, post),
                None => Ep::<T>::post(ep, dto, post),
            }
        }
    }

    /// Posts to a queue whose gate is open.
    #[inline(always)]
    pub unsafe fn request_in<T: Transport>(self, queue: &WorkQueue<T>, dto: Dto) -> Result<()> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        unsafe {
            match self.single() {
                Some(segment) => queue.post_dto(dto, self.with(Sgl::new(segment))),
                None => {
                    let segments = arguments::segments(self.segments, self.count)?;
                    queue.post_dto(dto, self.with(Sgl::new(segments)))
                }
            }
        }
    }

    /// The list, if it has one segment.
    #[inline(always)]
    unsafe fn single<'a>(self) -> Option<&'a [Sge]> {
        if self.count != 1 || self.segments.is_null() {
            return rarely(None);
        }
        // SAFETY: the caller's promise. `layout` checks that a triplet is an `Sge`.
        Some(unsafe { slice::from_raw_parts(self.segments.cast(), 1) })
    }

    #[inline(always)]
    fn with<S>(self, segments: S) -> Post<S> {
        Post { segments, cookie: word(self.cookie), flags: CompletionFlags(self.flags) }
    }
}

/// The remote buffer of an RDMA operation with `count` segments. With none, it may be null.
///
/// # Safety
/// `triplet` is null or valid.
pub unsafe fn remote(triplet: *const DAT_RMR_TRIPLET, count: DAT_COUNT) -> Result<RemoteBuffer> {
    // SAFETY: the caller's promise.
    (unsafe { triplet.as_ref() }.map(remote_buffer))
        .or((count == 0).then(RemoteBuffer::default))
        .ok_or(Error::Invalid(Param::RemoteBuffer))
}

/// Declares a post's entry point. `$common` finds the queue and the arguments of the common case,
/// `$post` posts those, and `$general` is the general case. All rest on DAT's contract.
macro_rules! post {
    (
        $name:ident($($target:ident)?), $signature:ident, $raw:ident,
        common: $common:expr => |$queue:ident, $arguments:pat_param| $post:expr,
        general: $general:expr,
    ) => {
        pub unsafe extern "C" fn $name<T: Transport>(
            ep: DAT_EP_HANDLE,
            count: DAT_COUNT,
            segments: *mut DAT_LMR_TRIPLET,
            cookie: DAT_DTO_COOKIE,
            $($target: *const DAT_RMR_TRIPLET,)?
            flags: DAT_COMPLETION_FLAGS,
        ) -> DAT_RETURN {
            #[inline(never)]
            unsafe extern "C" fn general<T: Transport>(
                ep: DAT_EP_HANDLE,
                count: DAT_COUNT,
                segments: *mut DAT_LMR_TRIPLET,
                cookie: DAT_DTO_COOKIE,
                $($target: *const DAT_RMR_TRIPLET,)?
                flags: DAT_COMPLETION_FLAGS,
            ) -> DAT_RETURN {
                let $raw = RawPost { ep, count, segments, cookie, flags };
                // SAFETY: DAT's contract with the consumer.
                guarded($signature, || unsafe { $general })
            }

            let $raw = RawPost { ep, count, segments, cookie, flags };
            // SAFETY: DAT's contract with the consumer.
            unsafe {
                match $common {
                    Some(($queue, $arguments)) => guarded($signature, #[inline(always)] || $post),
                    None => general::<T>(ep, count, segments, cookie, $($target,)? flags),
                }
            }
        }
    };
}

post! {
    ep_post_recv(), POST, raw,
    common: raw.common_receive::<T>() => |queue, post| queue.post_recv(post),
    general: raw.receive::<T>(),
}

post! {
    ep_post_send(), POST, raw,
    common: raw.common_request::<T>(|| Some(Dto::Send)) => |queue, (dto, post)| queue.post_dto(dto, post),
    general: raw.request::<T>(Ok(Dto::Send)),
}

post! {
    ep_post_rdma_write(at), RDMA_POST, raw,
    common: raw.common_request::<T>(|| at.as_ref().map(remote_buffer).map(Dto::Write))
        => |queue, (dto, post)| queue.post_dto(dto, post),
    general: raw.request::<T>(remote(at, raw.count).map(Dto::Write)),
}

post! {
    ep_post_rdma_read(at), RDMA_POST, raw,
    common: raw.common_request::<T>(|| at.as_ref().map(remote_buffer).map(Dto::Read))
        => |queue, (dto, post)| queue.post_dto(dto, post),
    general: raw.request::<T>(remote(at, raw.count).map(Dto::Read)),
}

pub unsafe extern "C" fn ep_post_send_with_invalidate<T: Transport>(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    segments: *mut DAT_LMR_TRIPLET,
    cookie: DAT_DTO_COOKIE,
    flags: DAT_COMPLETION_FLAGS,
    invalidate: DAT_BOOLEAN,
    key: DAT_RMR_CONTEXT,
) -> DAT_RETURN {
    let dto = if invalidate == DAT_FALSE { Dto::Send } else { Dto::SendInvalidate(key) };
    // SAFETY: DAT's contract with the consumer.
    guarded(POST, || unsafe {
        RawPost { ep, count, segments, cookie, flags }.request::<T>(Ok(dto))
    })
}

pub unsafe extern "C" fn srq_post_recv<T: Transport>(
    srq: DAT_SRQ_HANDLE,
    count: DAT_COUNT,
    segments: *mut DAT_LMR_TRIPLET,
    cookie: DAT_DTO_COOKIE,
) -> DAT_RETURN {
    guarded(POST, || {
        // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
        let (srq, segments) =
            unsafe { (Handle::trust(srq), arguments::segments(segments, count)?) };
        Srq::<T>::post(srq, segments, word(cookie))
    })
}

/// Takes a completion that an earlier poll has left. This much calls nothing, so it cannot panic and
/// needs no stack frame.
pub unsafe extern "C" fn evd_dequeue<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    event: *mut V::Event,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
    unsafe {
        if let Some(out) = event.cast::<MaybeUninit<V::Event>>().as_mut()
            && let Some(mut direct) = Evd::<T>::direct(Handle::trust(evd))
        {
            if !direct.has_polled() {
                return poll_and_dequeue::<T, V>(evd, out, direct);
            }
            if let Some(completion) = direct.take() {
                V::write_plain(completion, evd, out);
                return DAT_SUCCESS;
            }
        }
        dequeue_anything::<T, V>(evd, event)
    }
}

/// # Safety
/// As for `evd_dequeue`. Only its ABI is C's, which cannot unwind and so allows the tail call.
#[inline(never)]
#[allow(improper_ctypes_definitions)]
unsafe extern "C" fn poll_and_dequeue<T: Transport, V: Version>(
    evd: DAT_EVD_HANDLE,
    out: &mut MaybeUninit<V::Event>,
    direct: DirectDequeue<T>,
) -> DAT_RETURN {
    let event = out.as_mut_ptr();
    let plain = attempt(
        &[],
        #[inline(always)]
        move || {
            let mut direct = direct;
            match direct.poll() {
                Polled::Completion => direct.take().map(|it| V::write_plain(it, evd, out)).map(Ok),
                Polled::Nothing => Some(Err(Error::NothingPolled)),
                Polled::NotDirect => None,
            }
        },
    );
    // SAFETY: the caller's promise.
    plain.map_or_else(|| unsafe { dequeue_anything::<T, V>(evd, event) }, V::status)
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
        if let Some(mut direct) = Evd::<T>::direct(handle).filter(DirectDequeue::has_polled)
            && let Some(completion) = direct.take_datagram()
        {
            V::write_datagram(completion, evd, out.as_uninit());
            return Ok(());
        }
        Evd::<T>::dequeue(handle).map(|event| V::write(event, evd, out.as_uninit()))
    }))
}
