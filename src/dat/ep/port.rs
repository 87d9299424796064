//! One work queue of a live channel: all that a post touches.
#![forbid(unsafe_code)]

use std::sync::Arc;

use dat_sys::*;

use super::setup::KNOWN_FLAGS;
use crate::{
    dat::{
        evd::Stream,
        ring::{HIDDEN, Posted, Ring},
    },
    error::{Error, Result, ensure, rarely},
    transport::{
        Channel, Features, Flags, Operation, QueueShape, Remote, Segment, Transport, Work,
        total_length,
    },
};

/// What every post has.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    pub segments: &'a [Segment],
    pub cookie: u64,
    pub flags: Flags,
}

/// A consumer's operation for the request queue.
#[derive(Clone, Copy)]
pub enum Request<'a> {
    Send,
    SendInvalidate(DAT_RMR_CONTEXT),
    Write(&'a DAT_RMR_TRIPLET),
    WriteImmediate(&'a DAT_RMR_TRIPLET, u32),
    Read(&'a DAT_RMR_TRIPLET),
    FetchAdd(&'a DAT_RMR_TRIPLET, u64),
    CompareSwap { at: &'a DAT_RMR_TRIPLET, expected: u64, new: u64 },
}

impl Request<'_> {
    #[inline(always)]
    fn translate<W>(self) -> (DAT_DTOS, Operation<'static, W>) {
        let remote =
            |at: &DAT_RMR_TRIPLET| Remote { address: at.virtual_address, key: at.rmr_context };
        match self {
            Self::Send => (DAT_DTO_SEND, Operation::Send),
            Self::SendInvalidate(key) => (DAT_DTO_SEND, Operation::SendInvalidate(key)),
            Self::Write(at) => (DAT_DTO_RDMA_WRITE, Operation::Write(remote(at))),
            Self::WriteImmediate(at, value) => {
                (DAT_IB_DTO_RDMA_WRITE_IMMED, Operation::WriteImmediate(remote(at), value))
            }
            Self::Read(at) => (DAT_DTO_RDMA_READ, Operation::Read(remote(at))),
            Self::FetchAdd(at, add) => (DAT_IB_DTO_FETCH_ADD, Operation::FetchAdd(remote(at), add)),
            Self::CompareSwap { at, expected, new } => {
                (DAT_IB_DTO_CMP_SWAP, Operation::CompareSwap { at: remote(at), expected, new })
            }
        }
    }
}

/// Whether a remote buffer has `length` bytes. The stock provider never looks at its length, so
/// programs may leave that 0, and we take 0 as unstated.
#[inline(always)]
pub fn holds(buffer: &DAT_RMR_TRIPLET, length: u64) -> bool {
    length <= buffer.segment_length.into() || rarely(buffer.segment_length == 0)
}

/// What a queue accepts, connected or not.
#[derive(Clone, Copy)]
pub struct Rules {
    segments: u32,
    refused_flags: DAT_COMPLETION_FLAGS,
}

impl Rules {
    /// `configured` are the endpoint's completion flags for the queue.
    pub fn new(shape: QueueShape, configured: DAT_COMPLETION_FLAGS) -> Self {
        let unconfigured = DAT_COMPLETION_UNSIGNALLED_FLAG & !configured;
        Self { segments: shape.segments, refused_flags: !KNOWN_FLAGS | unconfigured }
    }

    /// Comes before any segment is read, because the consumer's count may be absurd.
    #[inline(always)]
    pub fn check_list(self, post: Post<'_>) -> Result<()> {
        // Every queue takes one segment. Saying so spares the common post a load.
        let fits = post.segments.len() <= 1 || post.segments.len() <= self.segments as usize;
        ensure(fits, Error::argument(2))
    }

    #[inline(always)]
    pub fn check(self, post: Post<'_>, flags_position: u32) -> Result<()> {
        self.check_list(post)?;
        ensure(post.flags.0 & self.refused_flags == 0, Error::argument(flags_position))
    }

    #[inline(always)]
    pub fn check_receive(self, post: Post<'_>) -> Result<Posted> {
        self.check(post, 5)?;
        Ok(Posted { cookie: post.cookie, length: 0, operation: DAT_DTO_RECEIVE, flags: post.flags })
    }

    #[inline(always)]
    pub fn check_request(self, request: Request<'_>, post: Post<'_>) -> Result<Posted> {
        let is_send = matches!(request, Request::Send | Request::SendInvalidate(_));
        self.check(post, if is_send { 5 } else { 6 })?;
        let length = u32::try_from(total_length(post.segments)).map_err(|_| Error::LENGTH)?;
        if let Request::Write(at) | Request::WriteImmediate(at, _) = request {
            ensure(holds(at, length.into()), Error::LENGTH)?;
        }
        let (operation, _) = request.translate::<()>();
        Ok(Posted { cookie: post.cookie, length, operation, flags: post.flags })
    }
}

pub struct Port<T: Transport> {
    pub channel: Arc<T::Channel>,
    pub ring: Arc<Ring<T>>,
    pub rules: Rules,
    pub features: Features,
}

impl<T: Transport> Clone for Port<T> {
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone(), ring: self.ring.clone(), ..*self }
    }
}

impl<T: Transport> Port<T> {
    #[inline(always)]
    pub fn receive(&self, post: Post<'_>) -> Result<()> {
        let posted = self.rules.check_receive(post)?;
        let id = self.ring.record(posted)?;
        self.channel.post_receive(id, post.segments).map_err(|error| self.retract(error))
    }

    #[inline(always)]
    pub fn request(&self, request: Request<'_>, post: Post<'_>) -> Result<()> {
        let posted = self.rules.check_request(request, post)?;
        self.submit(posted, request.translate().1, post.segments, post.flags)
    }

    #[inline(always)]
    pub fn submit(
        &self,
        posted: Posted,
        operation: Operation<'_, T::Window>,
        segments: &[Segment],
        flags: Flags,
    ) -> Result<()> {
        let (id, length) = (self.ring.record(posted)?, posted.length);
        let work = Work { id, operation, segments, length, flags };
        self.channel.post(work).map_err(|error| self.retract(error))
    }

    #[cold]
    #[inline(never)]
    fn retract(&self, error: Error) -> Error {
        self.ring.retract();
        // Or the caller keeps the error in a register that every post must then save.
        std::hint::black_box(error)
    }

    /// Makes sure that a completion follows the last request, even if that is a suppressed one.
    pub fn mark_the_end(&self) -> Result<()> {
        if !self.ring.ends_silently() {
            return Ok(());
        }
        let flags = Flags::default();
        let marker = Posted { cookie: 0, length: 0, operation: HIDDEN, flags };
        self.submit(marker, Operation::Nothing, &[], flags)
    }

    /// How many operations the transport has yet to report to `stream`, this queue's.
    pub fn unfinished(&self, stream: &Stream<T>) -> u32 {
        if self.ring.outstanding() > 0 {
            stream.evd.settle();
        }
        self.ring.outstanding()
    }
}
