//! The send queue: the consumer's requests, and the responses to the peer's reads and atomics.
//!
//! Here "read" includes the atomics, which share the read request queue, the IRD and the ORD.
//!
//! ```text
//! queue:  | written, behind a read in flight | framed | waiting |
//!         0                            `written`  `framed`
//! ```

use std::{
    collections::{TryReserveError, VecDeque},
    ptr, slice,
};

use rdma_types::{
    CompletionFlags, Operation, Outcome, QueueCaps, Remote, SendWr, Sge, Status, total_length,
};

use super::{
    End, Step, StreamIo,
    memory::{AccessError, Accessor, Sink, Source},
    memory_of,
    placement::{refuse, source_cause},
    ring::{Arena, QueueFull, WqeRing},
};
use crate::{
    frame::{Atomic, Message, TaggedAddr, queue},
    mpa::{Negotiated, Rtr},
    terminate::{Quoted, Terminate},
};

/// The id of a request of our own, which has no completion.
const HIDDEN: u64 = u64::MAX;
/// Beyond the consumer's depth: the caller's `Nop` and our RTR.
const EXTRA_SLOTS: u32 = 2;
/// The address in an RTR. Some adapters refuse STag 0 even in an empty message.
const NOWHERE: TaggedAddr = TaggedAddr { stag: 1, offset: 0 };

pub struct SendQueue {
    pub accessor: Accessor,
    queue: WqeRing<Wqe>,
    inline: Arena<u8>,
    written: usize,
    framed: usize,
    responses: VecDeque<Response>,
    /// Requests and responses take turns, so that neither starves the other.
    response_is_next: bool,
    respond_only: bool,
    /// Reads and atomics of ours that are framed and have no response yet.
    reads_in_flight: u16,
    ird: u16,
    ord: u16,
    /// The sequence numbers last used.
    sends: u32,
    read_requests: u32,
    atomic_responses: u32,
}

struct Wqe {
    id: u64,
    kind: Kind,
    length: u32,
    flags: CompletionFlags,
    inline: bool,
    /// Its number in its untagged queue, once it is begun.
    msn: u32,
    awaits_response: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Send { invalidate: Option<u32> },
    Write { to: TaggedAddr, immediate: Option<u32> },
    Read(TaggedAddr),
    FetchAdd(TaggedAddr, u64),
    CompareSwap { at: TaggedAddr, compare: u64, swap: u64 },
    Nop,
}

impl Kind {
    fn is_read(self) -> bool {
        matches!(self, Self::Read(_) | Self::FetchAdd(..) | Self::CompareSwap { .. })
    }
}

#[derive(Clone, Copy)]
pub enum Response {
    Read { msn: u32, sink: TaggedAddr, length: u32, source: TaggedAddr },
    Atomic { id: u32, original: u64 },
}

/// A read or an atomic of ours. Its sequence number also serves as its sink's STag or its id.
pub struct PendingRead<'a> {
    pub is_atomic: bool,
    pub msn: u32,
    pub length: usize,
    pub segments: &'a [Sge],
}

/// The message that is going out: of the first waiting request, or of the oldest response.
#[derive(Clone, Copy)]
pub struct OutgoingMessage {
    pub message: Message,
    pub length: usize,
    /// How much of it is framed.
    pub offset: usize,
}

impl OutgoingMessage {
    fn of(message: Message, length: u32) -> Self {
        Self { message, length: length as usize, offset: 0 }
    }

    fn is_response(&self) -> bool {
        matches!(self.message, Message::ReadResponse(_) | Message::AtomicResponse { .. })
    }
}

impl SendQueue {
    pub fn new(
        accessor: Accessor,
        caps: QueueCaps,
        max_inline: u32,
    ) -> Result<Self, TryReserveError> {
        let depth = caps.depth + EXTRA_SLOTS;
        Ok(Self {
            accessor,
            queue: WqeRing::new(QueueCaps { depth, ..caps })?,
            inline: Arena::new(depth, max_inline)?,
            written: 0,
            framed: 0,
            responses: VecDeque::new(),
            response_is_next: true,
            respond_only: false,
            reads_in_flight: 0,
            ird: 0,
            ord: 0,
            sends: 0,
            read_requests: 0,
            atomic_responses: 0,
        })
    }

    pub fn start(&mut self, negotiated: Negotiated) {
        (self.ird, self.ord) = (negotiated.ird, negotiated.ord);
    }

    /// Queues an RTR.
    pub fn queue_rtr(&mut self, ready: Rtr) {
        let kind = match ready {
            Rtr::Send => Kind::Send { invalidate: None },
            Rtr::Write => Kind::Write { to: NOWHERE, immediate: None },
            Rtr::Read => Kind::Read(NOWHERE),
        };
        // One of `EXTRA_SLOTS` is free for it.
        let _ = self.queue.push(Wqe::new(HIDDEN, kind, 0, CompletionFlags::default(), false), &[]);
    }

    #[inline]
    pub fn post<W>(&mut self, work: &SendWr<'_, W>) -> Result<(), QueueFull> {
        let tag = |remote: Remote| TaggedAddr { stag: remote.key, offset: remote.address };
        let kind = match work.operation {
            // A stream has one peer, so a destination can name no other.
            Operation::Send | Operation::SendTo(_) => Kind::Send { invalidate: None },
            Operation::SendInvalidate(key) => Kind::Send { invalidate: Some(key) },
            Operation::Write(to) => Kind::Write { to: tag(to), immediate: None },
            Operation::WriteImmediate(to, value) => {
                Kind::Write { to: tag(to), immediate: Some(value) }
            }
            Operation::Read(from) => Kind::Read(tag(from)),
            Operation::FetchAdd(at, add) => Kind::FetchAdd(tag(at), add),
            Operation::CompareSwap { at, expected, new } => {
                Kind::CompareSwap { at: tag(at), compare: expected, swap: new }
            }
            // A window is in force from the start, since nobody knows its key before the bind.
            Operation::Bind(_) | Operation::Nop => Kind::Nop,
        };
        let inline = work.operation.may_go_inline()
            && work.flags.allow_inline()
            && total_length(&work.segments) <= self.inline.width() as u64;
        let request = Wqe::new(work.id, kind, work.length, work.flags, inline);
        if !inline {
            return self.queue.push(request, &work.segments).map(drop);
        }
        let slot = self.queue.push(request, &[])?;
        let mut offset = 0;
        for segment in work.segments.iter().filter(|segment| segment.length > 0) {
            let start = ptr::with_exposed_provenance(segment.addr as usize);
            // SAFETY: promised to `Sgl::new`, since the request goes inline.
            let bytes = unsafe { slice::from_raw_parts(start, segment.length as usize) };
            self.inline.store(slot, offset, bytes);
            offset += bytes.len();
        }
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        self.framed < self.queue.len() || !self.responses.is_empty()
    }

    pub fn has_reads_in_flight(&self) -> bool {
        self.reads_in_flight > 0
    }

    /// From now on, no request is begun.
    pub fn respond_only(&mut self) {
        self.respond_only = true;
    }

    /// The next message to send. Each is followed by `finish_message` before the next is begun.
    #[inline]
    pub fn begin(&mut self, io: &impl StreamIo) -> Step<Option<OutgoingMessage>> {
        let response = self.responses.front().copied();
        if response.is_none() || !self.response_is_next {
            self.response_is_next = true;
            if let Some(outgoing) = self.begin_request(io)? {
                return Ok(Some(outgoing));
            }
        }
        self.response_is_next = response.is_none();
        Ok(response.map(|response| match response {
            Response::Read { sink, length, .. } => {
                OutgoingMessage::of(Message::ReadResponse(sink), length)
            }
            Response::Atomic { id, original } => {
                let msn = advance(&mut self.atomic_responses);
                OutgoingMessage::of(Message::AtomicResponse { msn, id, original }, 0)
            }
        }))
    }

    #[inline]
    fn begin_request(&mut self, io: &impl StreamIo) -> Step<Option<OutgoingMessage>> {
        while let Some((entry, segments)) = self.queue.get(self.framed) {
            let Wqe { id, kind, length, flags, inline, .. } = entry.work;
            let must_wait = (flags.fenced() && self.reads_in_flight > 0)
                || (kind.is_read() && self.reads_in_flight >= self.ord.max(1));
            if must_wait || self.respond_only {
                break;
            }
            let (memory, all) = (memory_of(io, self.accessor), 0..length as usize);
            let checked = match kind {
                _ if inline => Ok(()),
                Kind::Nop => Ok(()),
                Kind::Send { .. } | Kind::Write { .. } => {
                    memory.read(Source::Local(segments), all, |_| {})
                }
                _ => memory.write(Sink::Local(segments), all, |_| {}),
            };
            let forbidden = kind.is_read() && self.ord == 0 && id != HIDDEN;
            if checked.is_err() || forbidden {
                // It fails in its turn, when all before it have completed.
                return if self.framed > 0 { Ok(None) } else { Err(self.reject(forbidden, io)) };
            }
            match self.number(kind, length, flags) {
                Some(outgoing) => return Ok(Some(outgoing)),
                None => self.framed += 1,
            }
        }
        Ok(None)
    }

    /// Gives the first waiting request its sequence number and its message, if it has one.
    #[inline]
    fn number(
        &mut self,
        kind: Kind,
        length: u32,
        flags: CompletionFlags,
    ) -> Option<OutgoingMessage> {
        let request = self.queue.get_mut(self.framed)?;
        let (target, atomic) = match kind {
            Kind::Nop => return None,
            Kind::Write { to, .. } => return Some(OutgoingMessage::of(Message::Write(to), length)),
            Kind::Send { invalidate } => {
                let (msn, solicited) = (advance(&mut self.sends), flags.solicited());
                request.msn = msn;
                let send = Message::Send { msn, offset: 0, solicited, invalidate };
                return Some(OutgoingMessage::of(send, length));
            }
            Kind::Read(source) => (source, None),
            Kind::FetchAdd(at, add) => (at, Some(Atomic::FetchAdd { add, boundaries: 0 })),
            Kind::CompareSwap { at, compare, swap } => {
                (at, Some(Atomic::CompareSwap { swap, swap_mask: !0, compare, compare_mask: !0 }))
            }
        };
        let msn = advance(&mut self.read_requests);
        (request.msn, request.awaits_response) = (msn, true);
        self.reads_in_flight += 1;
        let sink = TaggedAddr { stag: msn, offset: 0 };
        let message = match atomic {
            None => Message::ReadRequest { msn, sink, length, source: target },
            Some(atomic) => Message::AtomicRequest { msn, id: msn, target, atomic },
        };
        Some(OutgoingMessage::of(message, 0))
    }

    /// Where the payload of `outgoing` is.
    #[inline]
    pub fn source(&self, outgoing: &OutgoingMessage) -> Source<'_> {
        match (outgoing.is_response(), self.responses.front(), self.queue.get(self.framed)) {
            (true, Some(Response::Read { source, .. }), _) => Source::Remote(*source),
            (false, _, Some((entry, _))) if entry.work.inline => {
                Source::Inline(self.inline.get(entry.slot, entry.work.length as usize))
            }
            (false, _, Some((_, segments))) => Source::Local(segments),
            _ => Source::Inline(&[]),
        }
    }

    /// Notes that all of `outgoing` is framed. Gives the message that must follow it, if any.
    #[inline]
    pub fn finish_message(&mut self, outgoing: &OutgoingMessage) -> Option<OutgoingMessage> {
        if outgoing.is_response() {
            self.responses.pop_front();
            return None;
        }
        let request = self.queue.get_mut(self.framed)?;
        if let (Message::Write(_), Kind::Write { immediate: Some(value), .. }) =
            (outgoing.message, request.kind)
        {
            request.msn = advance(&mut self.sends);
            let (msn, solicited) = (request.msn, request.flags.solicited());
            let immediate = Message::Immediate { msn, solicited, value: value.into() };
            return Some(OutgoingMessage::of(immediate, 0));
        }
        self.framed += 1;
        None
    }

    /// Notes that the socket has taken all that is framed, and returns how many requests that completed.
    #[inline]
    pub fn all_written(&mut self, io: &impl StreamIo) -> usize {
        self.written = self.framed;
        self.retire(io)
    }

    #[inline]
    fn retire(&mut self, io: &impl StreamIo) -> usize {
        let done =
            self.queue.iter().take(self.written).take_while(|it| !it.awaits_response).count();
        for _ in 0..done {
            self.pop(Outcome::Done, io);
        }
        done
    }

    #[inline]
    fn pop(&mut self, outcome: Outcome, io: &impl StreamIo) {
        let Some(request) = self.queue.pop() else { return };
        self.written = self.written.saturating_sub(1);
        self.framed = self.framed.saturating_sub(1);
        if request.id != HIDDEN && (request.flags.signalled() || outcome != Outcome::Done) {
            io.request_done(request.id, outcome);
        }
    }

    pub fn can_respond(&self) -> bool {
        self.responses.len() < self.ird.into()
    }

    pub fn queue_response(&mut self, response: Response) -> Result<(), TryReserveError> {
        self.responses.try_reserve(1)?;
        self.responses.push_back(response);
        Ok(())
    }

    fn oldest_read_index(&self) -> Option<usize> {
        self.queue.iter().take(self.framed).position(|request| request.awaits_response)
    }

    pub fn oldest_read(&self) -> Option<PendingRead<'_>> {
        let (entry, segments) = self.queue.get(self.oldest_read_index()?)?;
        let Wqe { kind, msn, length, .. } = entry.work;
        let is_atomic = !matches!(kind, Kind::Read(_));
        Some(PendingRead { is_atomic, msn, length: length as usize, segments })
    }

    /// Notes that the response to the oldest read is in place.
    pub fn complete_read(&mut self, io: &impl StreamIo) {
        if let Some(request) = self.oldest_read_index().and_then(|at| self.queue.get_mut(at)) {
            request.awaits_response = false;
            self.reads_in_flight -= 1;
            self.retire(io);
        }
    }

    /// Reports the first `count` requests as flushed.
    pub fn flush(&mut self, count: usize, io: &impl StreamIo) {
        for _ in 0..count.min(self.queue.len()) {
            self.pop(Outcome::Failed(Status::Flushed), io);
        }
    }

    /// No request succeeds after one has failed.
    fn fail(&mut self, index: usize, status: Status, io: &impl StreamIo) {
        self.flush(index, io);
        self.pop(Outcome::Failed(status), io);
        self.flush(usize::MAX, io);
    }

    pub fn fail_read(&mut self, status: Status, io: &impl StreamIo) {
        if let Some(index) = self.oldest_read_index() {
            self.fail(index, status, io);
        }
    }

    /// Fails the oldest request, which cannot be begun.
    #[cold]
    fn reject(&mut self, forbidden: bool, io: &impl StreamIo) -> Box<End> {
        let (status, why) = match forbidden {
            true => (Status::LocalOperation, "the connection allows no RDMA reads or atomics"),
            false => (Status::LocalProtection, Status::LocalProtection.describe()),
        };
        self.fail(0, status, io);
        Box::new(End::Local(why))
    }

    /// The memory of `outgoing` has gone while it was being sent.
    #[cold]
    pub fn abandon(
        &mut self,
        outgoing: &OutgoingMessage,
        error: AccessError,
        io: &impl StreamIo,
    ) -> Box<End> {
        if let (true, Some(&Response::Read { msn, sink, length, source })) =
            (outgoing.is_response(), self.responses.front())
        {
            // RFC 5040 has the terminate quote the part of the read that is still to do.
            let done = outgoing.offset as u32;
            let skip = |tag: TaggedAddr| TaggedAddr {
                offset: tag.offset.wrapping_add(done.into()),
                ..tag
            };
            let (sink, length, source) = (skip(sink), length - done, skip(source));
            let rest = Message::ReadRequest { msn, sink, length, source };
            return refuse(source_cause(error), &rest.frame_at(0, 0));
        }
        self.fail(self.framed, Status::LocalProtection, io);
        Box::new(End::Local("the buffer of a send or an RDMA write was freed under it"))
    }

    /// Fails the request that the peer's terminate quotes, unless that has completed already.
    pub fn fail_quoted(&mut self, terminate: Terminate, io: &impl StreamIo) {
        let is_culprit = |request: &Wqe| match (terminate.quoted, request.kind) {
            (Some(Quoted::Tagged { stag }), Kind::Write { to, .. }) => to.stag == stag,
            (Some(Quoted::Untagged { queue, msn }), kind) => {
                let own = if kind.is_read() { queue::READ_REQUESTS } else { queue::SENDS };
                queue == own && msn == request.msn
            }
            (None, _) => request.awaits_response && terminate.cause.is_protection(),
            _ => false,
        };
        let culprit = self.queue.iter().take(self.framed + 1).position(is_culprit);
        if let Some(index) = culprit {
            let denied = terminate.cause.is_protection();
            let status = if denied { Status::RemoteAccess } else { Status::RemoteOperation };
            self.fail(index, status, io);
        }
    }
}

impl Wqe {
    fn new(id: u64, kind: Kind, length: u32, flags: CompletionFlags, inline: bool) -> Self {
        Self { id, kind, length, flags, inline, msn: 0, awaits_response: false }
    }
}

fn advance(msn: &mut u32) -> u32 {
    *msn = msn.wrapping_add(1);
    *msn
}
