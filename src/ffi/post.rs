//! Entry points that post. They are not traced, and count no references.
//!
//! Each of the hottest tries the common case first, which is inlined whole: one segment, and a gate
//! that is open. Any other call goes on to the general case. Thread-safe entries have instances of
//! their own, which lock the gate.

use std::slice;

use dat_abi::*;

use super::{
    arguments::{self, remote_buffer, word},
    attempt,
    code::Signature,
    guarded,
};
use crate::{
    dat::{
        ep::{Dto, Ep, Post, RemoteBuffer, WorkQueue},
        srq::Srq,
    },
    error::{Error, Param, Result, rarely},
    handle::{GateGuard, Handle},
    sync::Entry,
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
    unsafe fn common_receive<'a, T: Transport>(
        self,
        entry: Entry,
    ) -> Option<(Entered<T>, Post<&'a [Sge]>)> {
        // SAFETY: the caller's promise.
        let (segments, queue) = unsafe {
            (single(self.count, self.segments)?, Ep::enter_receives(Handle::trust(self.ep), entry)?)
        };
        Some((queue, self.with(segments)))
    }

    #[inline(always)]
    unsafe fn receive<T: Transport>(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let ep = Handle::trust(self.ep);
            let post = self.with(arguments::segments(self.segments, self.count)?);
            match either(|entry| Ep::<T>::enter_receives(ep, entry)) {
                Some(queue) => queue.post_recv(post),
                None => Ep::<T>::post_recv(ep, post),
            }
        }
    }

    /// The same for a request. It must also be one that needs no further checks.
    #[inline(always)]
    unsafe fn common_request<'a, T: Transport>(
        self,
        entry: Entry,
        dto: impl FnOnce() -> Option<Dto>,
    ) -> Option<(Entered<T>, DtoPost<'a>)> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        let (segments, queue) = unsafe {
            (
                Sgl::new(single(self.count, self.segments)?),
                Ep::enter_requests(Handle::trust(self.ep), entry)?,
            )
        };
        let dto = dto()?;
        queue.takes_directly(dto, &segments).then(|| (queue, (dto, self.with(segments))))
    }

    /// An error in `dto` is reported after any in the list of segments.
    #[inline(always)]
    pub unsafe fn request<T: Transport>(self, dto: Result<Dto>) -> Result<()> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        unsafe {
            let ep = Handle::trust(self.ep);
            let post = self.with(Sgl::new(arguments::segments(self.segments, self.count)?));
            let dto = dto?;
            match self.enter::<T>().filter(|queue| queue.takes_directly(dto, &post.segments)) {
                Some(queue) => queue.post_dto(dto, post),
                None => Ep::<T>::post(ep, dto, post),
            }
        }
    }

    /// The request queue, if its gate is open.
    #[inline(always)]
    pub unsafe fn enter<T: Transport>(self) -> Option<Entered<T>> {
        // SAFETY: the caller's promise.
        either(|entry| unsafe { Ep::enter_requests(Handle::trust(self.ep), entry) })
    }

    /// Like [`Self::request`], with the common case inlined and the rest not.
    #[inline(always)]
    pub unsafe fn extended_request<T: Transport>(self, dto: Result<Dto>) -> Result<()> {
        #[inline(never)]
        unsafe fn general<T: Transport>(post: RawPost, dto: Result<Dto>) -> Result<()> {
            // SAFETY: the caller's promise.
            unsafe { post.request::<T>(dto) }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.common_request::<T>(Entry::Unlocked, || dto.ok()) {
                Some((queue, (dto, post))) => queue.post_dto(dto, post),
                None => general::<T>(self, dto),
            }
        }
    }

    /// Posts to a queue whose gate is open.
    #[inline(always)]
    pub unsafe fn request_in<T: Transport>(self, queue: &WorkQueue<T>, dto: Dto) -> Result<()> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        unsafe {
            match single(self.count, self.segments) {
                Some(segment) => queue.post_dto(dto, self.with(Sgl::new(segment))),
                None => {
                    let segments = arguments::segments(self.segments, self.count)?;
                    queue.post_dto(dto, self.with(Sgl::new(segments)))
                }
            }
        }
    }

    #[inline(always)]
    fn with<S>(self, segments: S) -> Post<S> {
        Post { segments, cookie: word(self.cookie), flags: CompletionFlags(self.flags) }
    }
}

/// The list, if it has one segment.
///
/// # Safety
/// `segments` is null or points to `count` triplets.
#[inline(always)]
unsafe fn single<'a>(count: DAT_COUNT, segments: *mut DAT_LMR_TRIPLET) -> Option<&'a [Sge]> {
    if count != 1 || segments.is_null() {
        return rarely(None);
    }
    // SAFETY: the caller's promise. `layout` checks that a triplet is an `Sge`.
    Some(unsafe { slice::from_raw_parts(segments.cast(), 1) })
}

/// Enters a gate in whichever way it is open.
#[inline(always)]
fn either<Q>(enter: impl Fn(Entry) -> Option<Q>) -> Option<Q> {
    enter(Entry::Unlocked).or_else(|| enter(Entry::Locked))
}

/// The remote buffer of an RDMA operation with `count` segments. With none, it may be null.
///
/// # Safety
/// `triplet` is null or valid.
#[inline(always)]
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
        $name:ident($($target:ident)?), $signature:ident, $raw:ident, $entry:ident,
        common: $common:expr => |$queue:ident, $arguments:pat_param| $post:expr,
        general: $general:expr,
    ) => {
        pub unsafe extern "C" fn $name<T: Transport, const THREAD_SAFE: bool>(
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
            let $entry = if THREAD_SAFE { Entry::Locked } else { Entry::Unlocked };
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
    ep_post_recv(), POST, raw, entry,
    common: raw.common_receive::<T>(entry) => |queue, post| queue.post_recv(post),
    general: raw.receive::<T>(),
}

post! {
    ep_post_send(), POST, raw, entry,
    common: raw.common_request::<T>(entry, || Some(Dto::Send)) => |queue, (dto, post)| queue.post_dto(dto, post),
    general: raw.request::<T>(Ok(Dto::Send)),
}

post! {
    ep_post_rdma_write(at), RDMA_POST, raw, entry,
    common: raw.common_request::<T>(entry, || at.as_ref().map(remote_buffer).map(Dto::Write))
        => |queue, (dto, post)| queue.post_dto(dto, post),
    general: raw.request::<T>(remote(at, raw.count).map(Dto::Write)),
}

post! {
    ep_post_rdma_read(at), RDMA_POST, raw, entry,
    common: raw.common_request::<T>(entry, || at.as_ref().map(remote_buffer).map(Dto::Read))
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
        RawPost { ep, count, segments, cookie, flags }.extended_request::<T>(Ok(dto))
    })
}

pub unsafe extern "C" fn srq_post_recv<T: Transport>(
    srq: DAT_SRQ_HANDLE,
    count: DAT_COUNT,
    segments: *mut DAT_LMR_TRIPLET,
    cookie: DAT_DTO_COOKIE,
) -> DAT_RETURN {
    #[inline(never)]
    unsafe extern "C" fn general<T: Transport>(
        srq: DAT_SRQ_HANDLE,
        count: DAT_COUNT,
        segments: *mut DAT_LMR_TRIPLET,
        cookie: DAT_DTO_COOKIE,
    ) -> DAT_RETURN {
        // SAFETY: the caller's promise.
        guarded(POST, || unsafe {
            Srq::<T>::post(Handle::trust(srq), arguments::segments(segments, count)?, word(cookie))
        })
    }

    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table.
    unsafe {
        let common = attempt(
            POST,
            #[inline(always)]
            || Srq::<T>::try_post(Handle::trust(srq), single(count, segments)?, word(cookie)),
        );
        common.unwrap_or_else(|| general::<T>(srq, count, segments, cookie))
    }
}
