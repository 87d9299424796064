//! Entry points that post. They are not traced, and count no references.
//!
//! Each tries a *direct post* first, which is inlined whole: the gate is open, every check passes, and
//! the transport hands the request to its device as it is. That path builds no error and cannot panic.
//! Any other call goes on to the general case, which checks everything again. Only the ABI of the
//! functions in between is C's, which cannot unwind and so allows tail calls.
#![allow(improper_ctypes_definitions)]

use std::slice;

use dat_abi::*;

use super::{
    arguments::{self, remote_buffer, word},
    code::Signature,
    guarded,
    va_list::pointer,
};
use crate::{
    dat::{
        ep::{Dto, Ep, Post, RemoteBuffer, WorkQueue},
        srq::Srq,
    },
    error::{Error, Param, Result, rarely},
    handle::{GateGuard, Handle},
    sync::Entry,
    transport::{CompletionFlags, DirectPost, Refusal, Sge, Sgl, Transport},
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

/// The arguments that every post has.
#[derive(Clone, Copy)]
pub struct RawPost {
    pub ep: DAT_EP_HANDLE,
    pub count: DAT_COUNT,
    pub segments: *mut DAT_LMR_TRIPLET,
    pub cookie: DAT_DTO_COOKIE,
    pub flags: DAT_COMPLETION_FLAGS,
}

impl RawPost {
    /// From the arguments of an extension, in the order of the fields.
    #[inline(always)]
    pub fn from_words(ep: DAT_EP_HANDLE, [count, segments, cookie, flags]: [u64; 4]) -> Self {
        let (segments, cookie) = (pointer(segments), DAT_CONTEXT { as_64: cookie });
        Self { ep, count: count as DAT_COUNT, segments, cookie, flags: flags as u32 }
    }
}

/// Every method requires that the fields are the consumer's arguments, and that libdat2 came here by
/// the handle's table. DAT forbids overlapping posts to one queue, unless the entry is thread-safe.
#[allow(clippy::missing_safety_doc)]
impl RawPost {
    /// `None` leaves the receive to [`Self::receive`].
    #[inline(always)]
    unsafe fn direct_receive<T: Transport>(self, entry: Entry) -> Option<DAT_RETURN> {
        // SAFETY: the caller's promise.
        let (segments, queue) =
            unsafe { (self.list()?, Ep::<T>::enter_receives(Handle::trust(self.ep), entry)?) };
        Some(conclude(queue.try_post_recv(self.with(segments))?, queue))
    }

    /// `None` leaves the request to [`Self::request`]. `dto` is called once the gate is entered.
    #[inline(always)]
    unsafe fn direct_request<T: Transport>(
        self,
        entry: Entry,
        dto: impl FnOnce(&WorkQueue<T>) -> Option<Dto>,
    ) -> Option<DAT_RETURN> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        let (segments, entered) = unsafe {
            (Sgl::new(self.list()?), Ep::<T>::enter_requests(Handle::trust(self.ep), entry)?)
        };
        let queue = &*entered;
        Some(conclude(queue.try_post_dto(dto(queue)?, self.with(segments))?, entered))
    }

    /// [`Self::direct_request`], compiled for one segment alone.
    #[inline(always)]
    pub unsafe fn direct_single<T: Transport>(
        self,
        entry: Entry,
        dto: impl FnOnce(&WorkQueue<T>) -> Option<Dto>,
    ) -> Option<DAT_RETURN> {
        if self.count != 1 {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { Self { count: 1, ..self }.direct_request(entry, dto) }
    }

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

    /// An error in `dto` is reported after any in the list of segments.
    pub unsafe fn request<T: Transport>(self, dto: Result<Dto>) -> Result<()> {
        // SAFETY: the caller's promise. The consumer's segments name its own memory.
        unsafe {
            let ep = Handle::trust(self.ep);
            let post = self.with(Sgl::new(arguments::segments(self.segments, self.count)?));
            let dto = dto?;
            let queue = either(|entry| Ep::<T>::enter_requests(ep, entry));
            match queue.filter(|queue| queue.checks_enough(dto, &post.segments)) {
                Some(queue) => queue.post_dto(dto, post),
                None => Ep::<T>::post(ep, dto, post),
            }
        }
    }

    /// The list, unless it is empty or wrong.
    #[inline(always)]
    unsafe fn list<'a>(self) -> Option<&'a [Sge]> {
        if self.count < 1 || self.segments.is_null() {
            return rarely(None);
        }
        // SAFETY: the caller's promise. `layout` checks that a triplet is an `Sge`.
        Some(unsafe { slice::from_raw_parts(self.segments.cast(), self.count as usize) })
    }

    #[inline(always)]
    fn with<S>(self, segments: S) -> Post<S> {
        Post { segments, cookie: word(self.cookie), flags: CompletionFlags(self.flags) }
    }
}

/// The return code of a direct post.
#[inline(always)]
fn conclude<T: Transport>(posted: DirectPost, queue: Entered<T>) -> DAT_RETURN {
    #[cold]
    #[inline(never)]
    extern "C" fn refused<T: Transport>(refusal: Refusal, queue: Entered<T>) -> DAT_RETURN {
        guarded(POST, || queue.handle_refusal(refusal))
    }
    match posted {
        Ok(()) => DAT_SUCCESS,
        Err(refusal) => refused(refusal, queue),
    }
}

/// Enters a gate in whichever way it is open.
fn either<Q>(enter: impl Fn(Entry) -> Option<Q>) -> Option<Q> {
    enter(Entry::Unlocked).or_else(|| enter(Entry::Locked))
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

/// Declares a function with a post's parameters, which rests on DAT's contract with the consumer.
macro_rules! step {
    ($(#[$meta:meta])* $name:ident($raw:ident $(, $target:ident)?) $body:expr) => {
        $(#[$meta])*
        pub unsafe extern "C" fn $name<T: Transport, const THREAD_SAFE: bool>(
            ep: DAT_EP_HANDLE,
            count: DAT_COUNT,
            segments: *mut DAT_LMR_TRIPLET,
            cookie: DAT_DTO_COOKIE,
            $($target: *const DAT_RMR_TRIPLET,)?
            flags: DAT_COMPLETION_FLAGS,
        ) -> DAT_RETURN {
            let $raw = RawPost { ep, count, segments, cookie, flags };
            // SAFETY: DAT's contract with the consumer.
            unsafe { $body }
        }
    };
}

/// Calls a function that `step` has declared.
macro_rules! go_on {
    ($name:ident($raw:ident $(, $target:ident)?)) => {
        $name::<T, THREAD_SAFE>($raw.ep, $raw.count, $raw.segments, $raw.cookie, $($target,)? $raw.flags)
    };
}

/// Declares a post's entry point. Its direct post is compiled twice: for one segment, and for a list.
macro_rules! post {
    (
        $name:ident($raw:ident $(, $target:ident)?), $signature:ident,
        direct: |$entry:ident| $direct:expr,
        general: $general:expr,
    ) => {
        step!($name($raw $(, $target)?) {
            step!(#[inline(never)] list($raw $(, $target)?) {
                let $entry = Entry::of(THREAD_SAFE);
                $direct.unwrap_or_else(|| go_on!(general($raw $(, $target)?)))
            });
            step!(#[inline(never)] general($raw $(, $target)?) guarded($signature, || $general));

            if $raw.count != 1 {
                return go_on!(list($raw $(, $target)?));
            }
            let ($entry, $raw) = (Entry::of(THREAD_SAFE), RawPost { count: 1, ..$raw });
            $direct.unwrap_or_else(|| go_on!(general($raw $(, $target)?)))
        });
    };
}

post! {
    ep_post_recv(raw), POST,
    direct: |entry| raw.direct_receive::<T>(entry),
    general: raw.receive::<T>(),
}

post! {
    ep_post_send(raw), POST,
    direct: |entry| raw.direct_request::<T>(entry, |_| Some(Dto::Send)),
    general: raw.request::<T>(Ok(Dto::Send)),
}

post! {
    ep_post_rdma_write(raw, at), RDMA_POST,
    direct: |entry| raw.direct_request::<T>(entry, |_| at.as_ref().map(remote_buffer).map(Dto::Write)),
    general: raw.request::<T>(remote(at, raw.count).map(Dto::Write)),
}

post! {
    ep_post_rdma_read(raw, at), RDMA_POST,
    direct: |entry| raw.direct_request::<T>(entry, |_| at.as_ref().map(remote_buffer).map(Dto::Read)),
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
    #[cold]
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

    #[cold]
    #[inline(never)]
    extern "C" fn refused<T: Transport>(srq: Handle, refusal: Refusal, id: u32) -> DAT_RETURN {
        guarded(POST, || Err(refusal.into_error()).inspect_err(|_| Srq::<T>::retract(srq, id)))
    }

    // SAFETY: DAT's contract with the consumer. libdat2 came here by the handle's table, and `layout`
    // checks that a triplet is an `Sge`.
    unsafe {
        let only = if count == 1 { segments.cast::<Sge>().as_ref() } else { None };
        match only.and_then(|only| Srq::<T>::try_post(Handle::trust(srq), only, word(cookie))) {
            Some(Ok(())) => DAT_SUCCESS,
            Some(Err((refusal, id))) => refused::<T>(Handle::trust(srq), refusal, id),
            None => general::<T>(srq, count, segments, cookie),
        }
    }
}
