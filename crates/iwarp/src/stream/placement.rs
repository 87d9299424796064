//! Checks each incoming frame, and places its payload. Nothing in a frame is trusted.
#![forbid(unsafe_code)]

use std::{collections::TryReserveError, ops::Range};

use rdma_types::{Outcome, QueueCaps, Status, total_length};

use super::{
    End, Step, StreamIo,
    memory::{AccessError, Accessor, Memory, Sink, Source, Writable},
    memory_of,
    ring::WqeRing,
    send_queue::{Response, SendQueue},
};
use crate::{
    frame::{Frame, MAX_HEADER, Message, TaggedAddr},
    terminate::{Cause, Terminate},
};

/// Consumers spin on the end of a buffer, and the kernel copies in any order. So this many bytes at
/// the end of each frame are stored by us, in order, once the whole frame has arrived.
pub const TAIL: usize = 64;

pub struct Placement {
    accessor: Accessor,
    receive_pd: u64,
    /// The ids of the posted receives. The oldest takes the send that is arriving.
    pub receives: WqeRing<u64>,
    /// The first send is the initiator's RTR, which uses up no receive.
    pub expects_rtr_send: bool,
    /// The sequence numbers that come next.
    next_send: u32,
    next_read_request: u32,
    next_atomic_response: u32,
    /// How much has arrived of the current send, read response and write.
    send_offset: usize,
    response_offset: usize,
    write_offset: usize,
    /// The length of the last whole write, which an immediate reports.
    written: usize,
}

impl Placement {
    pub fn new(
        accessor: Accessor,
        receive_pd: u64,
        caps: QueueCaps,
    ) -> Result<Self, TryReserveError> {
        Ok(Self {
            accessor,
            receive_pd,
            receives: WqeRing::new(caps)?,
            expects_rtr_send: false,
            next_send: 1,
            next_read_request: 1,
            next_atomic_response: 1,
            send_offset: 0,
            response_offset: 0,
            write_offset: 0,
            written: 0,
        })
    }

    pub fn fail_receive(&mut self, status: Status, io: &impl StreamIo) {
        self.complete_receive(Outcome::Failed(status), 0, false, io);
    }

    #[inline]
    fn complete_receive(
        &mut self,
        how: Outcome,
        length: usize,
        solicited: bool,
        io: &impl StreamIo,
    ) {
        if let Some(id) = self.receives.pop() {
            io.receive_done(id, how, length as u32, solicited);
        }
        (self.next_send, self.send_offset) = (self.next_send.wrapping_add(1), 0);
    }
}

#[derive(PartialEq, Eq)]
pub enum Admission {
    Admitted,
    /// The frame needs a receive, and none is posted.
    NoReceive,
}

/// All that an arriving frame can affect.
pub struct Inbound<'a, H> {
    pub placement: &'a mut Placement,
    pub send_queue: &'a mut SendQueue,
    pub io: &'a H,
}

impl<'a, H: StreamIo> Inbound<'a, H> {
    /// Checks a frame's header. It may be called again for the same frame.
    #[inline]
    pub fn admit(&mut self, frame: &Frame) -> Step<Admission> {
        let ensure = |holds: bool, cause| if holds { Ok(()) } else { Err(refuse(cause, frame)) };
        let state = &*self.placement;
        match frame.message {
            Message::Write(_) => {}
            Message::Send { msn, offset, invalidate, .. } => {
                ensure(msn == state.next_send, Cause::INVALID_MSN)?;
                ensure(offset as usize == state.send_offset, Cause::INVALID_MO)?;
                if self.is_rtr_send(frame) {
                    return Ok(Admission::Admitted);
                }
                let Some(room) = self.claim_receive() else { return Ok(Admission::NoReceive) };
                if u64::from(offset) + frame.length as u64 > room.min(u32::MAX.into()) {
                    self.placement.fail_receive(Status::LocalLength, self.io);
                    return Err(refuse(Cause::TOO_LONG, frame));
                } else if invalidate.is_some_and(|key| !self.memory(frame).can_invalidate(key)) {
                    self.placement.fail_receive(Status::LocalProtection, self.io);
                    return Err(refuse(Cause::CANNOT_INVALIDATE, frame));
                }
            }
            Message::Immediate { msn, .. } => {
                ensure(msn == state.next_send, Cause::INVALID_MSN)?;
                ensure(state.send_offset == 0, Cause::INVALID_MO)?;
                return Ok(self
                    .claim_receive()
                    .map_or(Admission::NoReceive, |_| Admission::Admitted));
            }
            Message::ReadRequest { msn, .. } | Message::AtomicRequest { msn, .. } => {
                ensure(msn == state.next_read_request, Cause::INVALID_MSN)?;
                ensure(self.send_queue.can_respond(), Cause::NO_BUFFER)?;
            }
            Message::ReadResponse(tag) => self.admit_read_response(tag, frame)?,
            Message::AtomicResponse { msn, id, .. } => {
                ensure(msn == state.next_atomic_response, Cause::INVALID_MSN)?;
                let read = self.send_queue.oldest_read();
                if !read.is_some_and(|read| read.is_atomic && read.msn == id) {
                    return Err(self.bad_response(Cause::UNEXPECTED_OPCODE, frame));
                }
            }
            Message::Terminate => return Ok(Admission::Admitted),
        }
        // All of the frame's range is checked before any of it is placed.
        self.visit(frame, 0..frame.length, |_| {}).map(|()| Admission::Admitted)
    }

    /// Visits the memory that takes the bytes `part` of an admitted frame's payload.
    #[inline]
    pub fn visit(
        &mut self,
        frame: &Frame,
        part: Range<usize>,
        visit: impl FnMut(Writable<'a>),
    ) -> Step {
        let (sink, base) = self.sink(frame);
        let result = self.memory(frame).write(sink, base + part.start..base + part.end, visit);
        result.map_err(|error| self.deny(error, frame))
    }

    /// Stores `bytes` at `offset` of an admitted frame's payload, the last `ordered` after the others.
    #[inline]
    pub fn place(&mut self, frame: &Frame, offset: usize, bytes: &[u8], ordered: usize) -> Step {
        let (sink, base) = self.sink(frame);
        let result = self.memory(frame).place(sink, base + offset, bytes, ordered);
        result.map_err(|error| self.deny(error, frame))
    }

    /// Carries out an admitted frame that has arrived whole. `rest` is the end of its payload, as
    /// far as that is not in place yet.
    #[inline]
    pub fn finish(&mut self, frame: &Frame, rest: &[u8]) -> Step {
        if frame.message == Message::Terminate {
            return Err(Box::new(End::Terminated(Terminate::parse(rest))));
        }
        self.place(frame, frame.length - rest.len(), rest, TAIL)?;
        let (memory, io, is_rtr) = (self.memory(frame), self.io, self.is_rtr_send(frame));
        let state = &mut *self.placement;
        state.expects_rtr_send = false;
        match frame.message {
            Message::Send { .. } if is_rtr => state.next_send += 1,
            Message::Send { .. } if !frame.last => state.send_offset += frame.length,
            Message::Send { solicited, invalidate, .. } => {
                if let Some(stag) = invalidate {
                    memory.invalidate(stag);
                }
                let outcome = invalidate.map_or(Outcome::Done, Outcome::Invalidated);
                state.complete_receive(outcome, state.send_offset + frame.length, solicited, io);
            }
            Message::Immediate { solicited, value, .. } => {
                let written = std::mem::take(&mut state.written);
                state.complete_receive(Outcome::Written(value as u32), written, solicited, io);
            }
            Message::Write(_) => {
                state.write_offset = state.write_offset.wrapping_add(frame.length);
                if frame.last {
                    state.written = std::mem::take(&mut state.write_offset);
                }
            }
            Message::ReadResponse(_) if !frame.last => state.response_offset += frame.length,
            Message::ReadResponse(_) => {
                state.response_offset = 0;
                self.send_queue.complete_read(io);
            }
            Message::AtomicResponse { original, .. } => {
                state.next_atomic_response = state.next_atomic_response.wrapping_add(1);
                self.place(frame, 0, &original.to_ne_bytes(), TAIL)?;
                self.send_queue.complete_read(io);
            }
            Message::ReadRequest { msn, sink, length, source } => {
                let checked = memory.read(Source::Remote(source), 0..length as usize, |_| {});
                checked.map_err(|error| refuse(source_cause(error), frame))?;
                self.queue_response(Response::Read { msn, sink, length, source })?;
            }
            Message::AtomicRequest { id, target, atomic, .. } => {
                let original = memory.apply(target, atomic).map_err(source_cause);
                let original = original.and_then(|aligned| aligned.ok_or(Cause::MALFORMED));
                let original = original.map_err(|cause| refuse(cause, frame))?;
                self.queue_response(Response::Atomic { id, original })?;
            }
            Message::Terminate => {}
        }
        Ok(())
    }

    /// A response must continue the oldest read exactly, so its key opens no memory by itself.
    fn admit_read_response(&mut self, tag: TaggedAddr, frame: &Frame) -> Step {
        let offset = self.placement.response_offset;
        let end = offset + frame.length;
        let cause = match self.send_queue.oldest_read().filter(|read| !read.is_atomic) {
            None => Cause::UNEXPECTED_OPCODE,
            Some(read) if frame.length > 0 && tag.stag != read.msn => Cause::DDP_INVALID_STAG,
            Some(_) if frame.length > 0 && tag.offset != offset as u64 => Cause::DDP_BOUNDS,
            Some(read) if end > read.length || (frame.last && end < read.length) => {
                Cause::DDP_BOUNDS
            }
            Some(_) => return Ok(()),
        };
        Err(self.bad_response(cause, frame))
    }

    fn queue_response(&mut self, response: Response) -> Step {
        self.placement.next_read_request = self.placement.next_read_request.wrapping_add(1);
        self.send_queue.queue_response(response).map_err(|_| End::out_of_memory())
    }

    fn is_rtr_send(&self, frame: &Frame) -> bool {
        self.placement.expects_rtr_send && frame.last && frame.length == 0
    }

    /// The size of the receive that takes the next send.
    #[inline]
    fn claim_receive(&mut self) -> Option<u64> {
        let receives = &mut self.placement.receives;
        if receives.is_empty() {
            self.io.take_from_srq(receives);
        }
        receives.get(0).map(|(_, segments)| total_length(segments))
    }

    /// Where a frame's payload goes, and at what offset.
    #[inline]
    fn sink(&self, frame: &Frame) -> (Sink<'_>, usize) {
        let (segments, offset) = match frame.message {
            Message::Write(tag) => return (Sink::Remote(tag), 0),
            Message::Send { offset, .. } => {
                (self.placement.receives.get(0).map(|(_, segments)| segments), offset as usize)
            }
            Message::ReadResponse(_) | Message::AtomicResponse { .. } => {
                let read = self.send_queue.oldest_read();
                (read.map(|read| read.segments), self.placement.response_offset)
            }
            _ => (None, 0),
        };
        (Sink::Local(segments.unwrap_or_default()), offset)
    }

    fn memory(&self, frame: &Frame) -> Memory<'a> {
        let Placement { accessor, receive_pd, .. } = *self.placement;
        let is_send = matches!(frame.message, Message::Send { .. });
        memory_of(self.io, if is_send { Accessor { pd: receive_pd, ..accessor } } else { accessor })
    }

    #[cold]
    fn deny(&mut self, error: AccessError, frame: &Frame) -> Box<End> {
        match frame.message {
            Message::Write(_) => refuse(sink_cause(error), frame),
            Message::Send { .. } => {
                self.placement.fail_receive(Status::LocalProtection, self.io);
                Box::new(End::Local("a receive's key is wrong, or lacks the range or the right"))
            }
            _ => {
                self.send_queue.fail_read(Status::LocalProtection, self.io);
                Box::new(End::Local("the buffer of an RDMA read or atomic was freed under it"))
            }
        }
    }

    #[cold]
    fn bad_response(&mut self, cause: Cause, frame: &Frame) -> Box<End> {
        self.send_queue.fail_read(Status::BadResponse, self.io);
        refuse(cause, frame)
    }
}

#[cold]
pub fn refuse(cause: Cause, frame: &Frame) -> Box<End> {
    let mut header = [0; MAX_HEADER];
    let size = frame.encode_header(&mut header);
    End::refused(cause, &header[..size])
}

/// Errors in the target of a write are DDP's, but for its access rights.
fn sink_cause(error: AccessError) -> Cause {
    match error {
        AccessError::Key => Cause::DDP_INVALID_STAG,
        AccessError::Foreign => Cause::DDP_STAG_NOT_ASSOCIATED,
        AccessError::Rights => Cause::ACCESS_RIGHTS,
        AccessError::Wrap => Cause::DDP_TO_WRAP,
        AccessError::Bounds => Cause::DDP_BOUNDS,
    }
}

/// Errors in the source of a read or the target of an atomic are RDMAP's.
pub fn source_cause(error: AccessError) -> Cause {
    match error {
        AccessError::Key => Cause::RDMAP_INVALID_STAG,
        AccessError::Foreign => Cause::RDMAP_STAG_NOT_ASSOCIATED,
        AccessError::Rights => Cause::ACCESS_RIGHTS,
        AccessError::Wrap => Cause::RDMAP_TO_WRAP,
        AccessError::Bounds => Cause::RDMAP_BOUNDS,
    }
}
