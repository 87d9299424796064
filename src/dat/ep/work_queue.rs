//! One work queue of a QP, with all that a post touches.
#![forbid(unsafe_code)]

use std::sync::Arc;

use crate::{
    dat::{
        evd::EventStream,
        event::Opcode,
        ring::{PostedWork, WorkRing},
    },
    error::{Error, Param, Result, Role, ensure, rarely},
    transport::{
        CompletionFlags, ConnectedQp, Destination, Features, Operation, QueueCaps, Remote, SendWr,
        Sge, Sgl, Transport, total_length,
    },
};

/// The arguments that every post has. `S` is the list of segments.
#[derive(Clone, Copy)]
pub struct Post<S> {
    pub segments: S,
    pub cookie: u64,
    pub flags: CompletionFlags,
}

/// Memory that is named by a remote key.
#[derive(Clone, Copy, Default)]
pub struct RemoteBuffer {
    pub addr: u64,
    pub length: u32,
    pub rkey: u32,
}

impl RemoteBuffer {
    /// Whether it has `length` bytes. The stock provider never looks at a remote buffer's length, so
    /// programs may leave that 0, and we take 0 as unstated.
    #[inline(always)]
    pub(super) fn holds(self, length: u64) -> bool {
        length <= self.length.into() || rarely(self.length == 0)
    }

    #[inline(always)]
    fn start(self) -> Remote {
        Remote { address: self.addr, key: self.rkey }
    }
}

/// A data transfer operation for the request queue.
#[derive(Clone, Copy)]
pub enum Dto {
    Send,
    /// A UD endpoint's.
    SendTo(Destination),
    /// With the remote key to invalidate.
    SendInvalidate(u32),
    Write(RemoteBuffer),
    WriteImmediate(RemoteBuffer, u32),
    Read(RemoteBuffer),
    FetchAdd(RemoteBuffer, u64),
    CompareSwap {
        at: RemoteBuffer,
        expected: u64,
        new: u64,
    },
}

impl Dto {
    #[inline(always)]
    fn opcode(self) -> Opcode {
        match self {
            Self::Send | Self::SendTo(_) | Self::SendInvalidate(_) => Opcode::Send,
            Self::Write(_) => Opcode::Write,
            Self::WriteImmediate(..) => Opcode::WriteImmediate,
            Self::Read(_) => Opcode::Read,
            Self::FetchAdd(..) => Opcode::FetchAdd,
            Self::CompareSwap { .. } => Opcode::CompareSwap,
        }
    }

    #[inline(always)]
    fn operation<'a, W>(self) -> Operation<'a, W> {
        match self {
            Self::Send => Operation::Send,
            Self::SendTo(destination) => Operation::SendTo(destination),
            Self::SendInvalidate(rkey) => Operation::SendInvalidate(rkey),
            Self::Write(at) => Operation::Write(at.start()),
            Self::WriteImmediate(at, value) => Operation::WriteImmediate(at.start(), value),
            Self::Read(at) => Operation::Read(at.start()),
            Self::FetchAdd(at, add) => Operation::FetchAdd(at.start(), add),
            Self::CompareSwap { at, expected, new } => {
                Operation::CompareSwap { at: at.start(), expected, new }
            }
        }
    }
}

/// What a queue accepts in a post, whether or not there is a connection.
#[derive(Clone, Copy)]
pub struct PostLimits {
    segments: u32,
    refused_flags: u32,
    /// `None` unless this is the request queue of a UD endpoint.
    max_datagram: Option<u32>,
}

impl PostLimits {
    /// `configured` are the endpoint's completion flags for the queue.
    pub fn new(caps: QueueCaps, configured: CompletionFlags) -> Self {
        let unconfigured = CompletionFlags::UNSIGNALLED.0 & !configured.0;
        let refused_flags = !CompletionFlags::KNOWN.0 | unconfigured;
        Self { segments: caps.segments, refused_flags, max_datagram: None }
    }

    pub fn with_datagrams(self, max_datagram: Option<u32>) -> Self {
        Self { max_datagram, ..self }
    }

    /// Must come before any segment is read, because the consumer's count may be absurd.
    #[inline(always)]
    pub fn check_count(self, segments: &[Sge]) -> Result<()> {
        // Every queue takes at least one segment.
        let fits = segments.len() <= 1 || segments.len() <= self.segments as usize;
        ensure(fits, Error::Invalid(Param::SegmentCount))
    }

    #[inline(always)]
    pub fn check_flags(self, flags: CompletionFlags) -> Result<()> {
        ensure(flags.0 & self.refused_flags == 0, Error::Invalid(Param::Flags))
    }

    #[inline(always)]
    pub fn check_receive(self, post: Post<&[Sge]>) -> Result<PostedWork> {
        self.check_count(post.segments)?;
        self.check_flags(post.flags)?;
        Ok(PostedWork::receive(post.cookie, post.flags))
    }

    #[inline(always)]
    pub fn check_request(self, dto: Dto, post: Post<Sgl<'_>>) -> Result<PostedWork> {
        self.check_count(&post.segments)?;
        self.check_flags(post.flags)?;
        let length = u32::try_from(total_length(&post.segments)).map_err(|_| Error::Length)?;
        if let Dto::Write(at) | Dto::WriteImmediate(at, _) = dto {
            ensure(at.holds(length.into()), Error::Length)?;
        }
        if let Dto::SendTo(_) = dto {
            let most = self.max_datagram.ok_or(Error::InvalidHandle(Role::Ep))?;
            ensure(length <= most, Error::Length)?;
        }
        Ok(PostedWork { cookie: post.cookie, length, opcode: dto.opcode(), flags: post.flags })
    }
}

pub struct WorkQueue<T: Transport> {
    pub qp: Arc<T::ConnectedQp>,
    pub ring: Arc<WorkRing<T>>,
    pub limits: PostLimits,
    pub features: Features,
}

impl<T: Transport> Clone for WorkQueue<T> {
    fn clone(&self) -> Self {
        Self { qp: self.qp.clone(), ring: self.ring.clone(), ..*self }
    }
}

impl<T: Transport> WorkQueue<T> {
    #[inline(always)]
    pub fn post_recv(&self, post: Post<&[Sge]>) -> Result<()> {
        let id = self.ring.record(self.limits.check_receive(post)?)?;
        self.qp.post_recv(id, post.segments).map_err(|error| self.retract(error))
    }

    #[inline(always)]
    pub fn post_dto(&self, dto: Dto, post: Post<Sgl<'_>>) -> Result<()> {
        let work = self.limits.check_request(dto, post)?;
        self.post_send(work, dto.operation(), post.segments, post.flags)
    }

    /// Records `work` for its event, and gives the rest to the transport.
    #[inline(always)]
    pub fn post_send(
        &self,
        work: PostedWork,
        operation: Operation<'_, T::Mw>,
        segments: Sgl<'_>,
        flags: CompletionFlags,
    ) -> Result<()> {
        let id = self.ring.record(work)?;
        if let Some(remote) = operation.remote() {
            self.ring.record_remote(id as u32, remote);
        }
        let wr = SendWr { id, operation, segments, length: work.length, flags };
        self.qp.post_send(wr).map_err(|error| self.retract(error))
    }

    /// Forgets the operation that the transport has just refused with `error`.
    #[cold]
    fn retract(&self, error: Error) -> Error {
        self.ring.retract();
        error
    }

    /// Makes sure that a completion follows the newest request, even if that is unsignalled.
    pub fn signal_newest(&self) -> Result<()> {
        if !self.ring.newest_is_unsignalled() {
            return Ok(());
        }
        let flags = CompletionFlags::NONE;
        let nop = PostedWork { cookie: 0, length: 0, opcode: Opcode::Nop, flags };
        self.post_send(nop, Operation::Nop, Sgl::EMPTY, flags)
    }

    /// Polls the CQ of `stream`, this queue's, and returns how many operations have yet to complete.
    pub fn outstanding(&self, stream: &EventStream<T>) -> u32 {
        if self.ring.outstanding() > 0 {
            stream.evd.drain_cq();
        }
        self.ring.outstanding()
    }

    /// Frees slots of a full queue whose completions the consumer does not poll for.
    pub fn make_room(&self, stream: &EventStream<T>) {
        if self.ring.is_full() && stream.discards() {
            stream.evd.drain_cq();
        }
    }
}
