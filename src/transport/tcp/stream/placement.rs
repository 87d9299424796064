//! What an incoming frame may do, and the doing of it. Nothing in a frame is trusted.
#![forbid(unsafe_code)]

use std::{collections::TryReserveError, ops::Range};

use super::{
    super::wire::{
        frame::{Frame, MAX_HEAD, Message, Tag},
        terminate::{Cause, Complaint},
    },
    End, Host, Step,
    memory::{Denial, Memory, Owner, Sink, Source, Writable},
    memory_of,
    requests::{Answer, Requests},
    ring::Ring,
};
use crate::transport::{Outcome, QueueShape, Status, total_length};

/// Consumers spin on the end of a buffer, and the kernel copies in any order. So this many bytes at
/// the end of each frame are stored by us, in order, once the whole frame has arrived.
pub const TAIL: usize = 64;

pub struct Placement {
    owner: Owner,
    receive_zone: u64,
    /// Their ids. The oldest takes the send that is arriving.
    pub receives: Ring<u64>,
    /// The first send is the initiator's ready-to-receive, which uses up no receive.
    pub expects_ready_send: bool,
    /// The sequence numbers that come next.
    next_send: u32,
    next_question: u32,
    next_atomic_answer: u32,
    /// How much has arrived of the current send, read response and write.
    send_offset: usize,
    response_offset: usize,
    write_offset: usize,
    /// The length of the last whole write, which an immediate reports.
    written: usize,
}

impl Placement {
    pub fn new(
        owner: Owner,
        receive_zone: u64,
        shape: QueueShape,
    ) -> Result<Self, TryReserveError> {
        Ok(Self {
            owner,
            receive_zone,
            receives: Ring::new(shape)?,
            expects_ready_send: false,
            next_send: 1,
            next_question: 1,
            next_atomic_answer: 1,
            send_offset: 0,
            response_offset: 0,
            write_offset: 0,
            written: 0,
        })
    }

    pub fn fail_receive(&mut self, status: Status, host: &impl Host) {
        self.complete_receive(Outcome::Failed(status), 0, false, host);
    }

    #[inline]
    fn complete_receive(&mut self, how: Outcome, length: usize, solicited: bool, host: &impl Host) {
        if let Some(id) = self.receives.pop() {
            host.receive_done(id, how, length as u32, solicited);
        }
        (self.next_send, self.send_offset) = (self.next_send.wrapping_add(1), 0);
    }
}

/// All that an arriving frame can affect.
pub struct Arrival<'a, H> {
    pub placement: &'a mut Placement,
    pub requests: &'a mut Requests,
    pub host: &'a H,
}

impl<'a, H: Host> Arrival<'a, H> {
    /// Checks a frame's head. Says no if it needs a receive and there is none. May be repeated.
    #[inline]
    pub fn admit(&mut self, frame: &Frame) -> Step<bool> {
        let ensure = |holds: bool, cause| if holds { Ok(()) } else { Err(refuse(cause, frame)) };
        let state = &*self.placement;
        match frame.message {
            Message::Write(_) => {}
            Message::Send { sequence, offset, invalidate, .. } => {
                ensure(sequence == state.next_send, Cause::BAD_SEQUENCE)?;
                ensure(offset as usize == state.send_offset, Cause::BAD_OFFSET)?;
                if self.is_ready_send(frame) {
                    return Ok(true);
                }
                let Some(room) = self.claim_receive() else { return Ok(false) };
                if u64::from(offset) + frame.length as u64 > room.min(u32::MAX.into()) {
                    self.placement.fail_receive(Status::LocalLength, self.host);
                    return Err(refuse(Cause::TOO_LONG, frame));
                } else if invalidate.is_some_and(|key| !self.memory(frame).can_invalidate(key)) {
                    self.placement.fail_receive(Status::LocalProtection, self.host);
                    return Err(refuse(Cause::CANNOT_INVALIDATE, frame));
                }
            }
            Message::Immediate { sequence, .. } => {
                ensure(sequence == state.next_send, Cause::BAD_SEQUENCE)?;
                ensure(state.send_offset == 0, Cause::BAD_OFFSET)?;
                return Ok(self.claim_receive().is_some());
            }
            Message::ReadRequest { sequence, .. } | Message::AtomicRequest { sequence, .. } => {
                ensure(sequence == state.next_question, Cause::BAD_SEQUENCE)?;
                ensure(self.requests.can_answer(), Cause::NO_BUFFER)?;
            }
            Message::ReadResponse(tag) => self.admit_read_response(tag, frame)?,
            Message::AtomicResponse { sequence, id, .. } => {
                ensure(sequence == state.next_atomic_answer, Cause::BAD_SEQUENCE)?;
                let asked = self.requests.oldest_question();
                if !asked.is_some_and(|asked| asked.is_atomic && asked.sequence == id) {
                    return Err(self.bad_response(Cause::UNEXPECTED_OPCODE, frame));
                }
            }
            Message::Terminate => return Ok(true),
        }
        // All of the frame's range is checked before any of it is placed.
        self.visit(frame, 0..frame.length, |_| {}).map(|()| true)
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
        result.map_err(|denial| self.deny(denial, frame))
    }

    /// Stores `bytes` at `offset` of an admitted frame's payload, with the last `ordered` last.
    #[inline]
    pub fn place(&mut self, frame: &Frame, offset: usize, bytes: &[u8], ordered: usize) -> Step {
        let (sink, base) = self.sink(frame);
        let result = self.memory(frame).place(sink, base + offset, bytes, ordered);
        result.map_err(|denial| self.deny(denial, frame))
    }

    /// Carries out an admitted frame that has arrived whole. `rest` is the end of its payload, as
    /// far as that is not in place yet.
    #[inline]
    pub fn finish(&mut self, frame: &Frame, rest: &[u8]) -> Step {
        if frame.message == Message::Terminate {
            return Err(Box::new(End::Terminated(Complaint::parse(rest))));
        }
        if frame.last && !matches!(frame.message, Message::ReadRequest { .. }) {
            self.host.note_message();
        }
        self.place(frame, frame.length - rest.len(), rest, TAIL)?;
        let (memory, host, is_ready) = (self.memory(frame), self.host, self.is_ready_send(frame));
        let state = &mut *self.placement;
        state.expects_ready_send = false;
        match frame.message {
            Message::Send { .. } if is_ready => state.next_send += 1,
            Message::Send { .. } if !frame.last => state.send_offset += frame.length,
            Message::Send { solicited, invalidate, .. } => {
                invalidate.into_iter().for_each(|key| memory.invalidate(key));
                let outcome = invalidate.map_or(Outcome::Done, Outcome::Invalidated);
                state.complete_receive(outcome, state.send_offset + frame.length, solicited, host);
            }
            Message::Immediate { solicited, value, .. } => {
                let written = std::mem::take(&mut state.written);
                state.complete_receive(Outcome::Written(value as u32), written, solicited, host);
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
                self.requests.answered(host);
            }
            Message::AtomicResponse { original, .. } => {
                state.next_atomic_answer = state.next_atomic_answer.wrapping_add(1);
                self.place(frame, 0, &original.to_ne_bytes(), TAIL)?;
                self.requests.answered(host);
            }
            Message::ReadRequest { sequence, sink, length, source } => {
                let checked = memory.read(Source::Remote(source), 0..length as usize, |_| {});
                checked.map_err(|denial| refuse(source_cause(denial), frame))?;
                self.owe(Answer::Read { sequence, sink, length, source })?;
            }
            Message::AtomicRequest { id, target, atomic, .. } => {
                let original = memory.apply(target, atomic).map_err(source_cause);
                let original = original.and_then(|aligned| aligned.ok_or(Cause::MALFORMED));
                let original = original.map_err(|cause| refuse(cause, frame))?;
                self.owe(Answer::Atomic { id, original })?;
            }
            Message::Terminate => {}
        }
        Ok(())
    }

    /// A response must continue the oldest read exactly, so its key opens no memory by itself.
    fn admit_read_response(&mut self, tag: Tag, frame: &Frame) -> Step {
        let offset = self.placement.response_offset;
        let end = offset + frame.length;
        let cause = match self.requests.oldest_question().filter(|asked| !asked.is_atomic) {
            None => Cause::UNEXPECTED_OPCODE,
            Some(asked) if frame.length > 0 && tag.key != asked.sequence => Cause::SINK_KEY,
            Some(_) if frame.length > 0 && tag.offset != offset as u64 => Cause::SINK_BOUNDS,
            Some(asked) if end > asked.length || (frame.last && end < asked.length) => {
                Cause::SINK_BOUNDS
            }
            Some(_) => return Ok(()),
        };
        Err(self.bad_response(cause, frame))
    }

    fn owe(&mut self, answer: Answer) -> Step {
        self.placement.next_question = self.placement.next_question.wrapping_add(1);
        self.requests.owe(answer).ok_or_else(End::out_of_memory)
    }

    fn is_ready_send(&self, frame: &Frame) -> bool {
        self.placement.expects_ready_send && frame.last && frame.length == 0
    }

    /// The size of the receive that takes the next send.
    #[inline]
    fn claim_receive(&mut self) -> Option<u64> {
        let receives = &mut self.placement.receives;
        if receives.is_empty() {
            self.host.draw(receives);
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
                let asked = self.requests.oldest_question();
                (asked.map(|asked| asked.segments), self.placement.response_offset)
            }
            _ => (None, 0),
        };
        (Sink::Local(segments.unwrap_or_default()), offset)
    }

    fn memory(&self, frame: &Frame) -> Memory<'a> {
        let Placement { owner, receive_zone, .. } = *self.placement;
        let is_send = matches!(frame.message, Message::Send { .. });
        memory_of(self.host, if is_send { Owner { zone: receive_zone, ..owner } } else { owner })
    }

    #[cold]
    fn deny(&mut self, denial: Denial, frame: &Frame) -> Box<End> {
        match frame.message {
            Message::Write(_) => refuse(sink_cause(denial), frame),
            Message::Send { .. } => {
                self.placement.fail_receive(Status::LocalProtection, self.host);
                Box::new(End::Local("a receive's key is wrong, or lacks the range or the right"))
            }
            _ => {
                self.requests.fail_question(Status::LocalProtection, self.host);
                Box::new(End::Local("the buffer of an RDMA read or atomic was freed under it"))
            }
        }
    }

    #[cold]
    fn bad_response(&mut self, cause: Cause, frame: &Frame) -> Box<End> {
        self.requests.fail_question(Status::BadResponse, self.host);
        refuse(cause, frame)
    }
}

#[cold]
pub fn refuse(cause: Cause, frame: &Frame) -> Box<End> {
    let mut head = [0; MAX_HEAD];
    let size = frame.encode_head(&mut head);
    End::refused(cause, &head[..size])
}

/// DDP judges the target of a write, all but its rights.
fn sink_cause(denial: Denial) -> Cause {
    match denial {
        Denial::Key => Cause::SINK_KEY,
        Denial::Foreign => Cause::SINK_FOREIGN,
        Denial::Rights => Cause::RIGHTS,
        Denial::Wrap => Cause::SINK_WRAP,
        Denial::Bounds => Cause::SINK_BOUNDS,
    }
}

/// RDMAP judges the source of a read and the target of an atomic.
pub fn source_cause(denial: Denial) -> Cause {
    match denial {
        Denial::Key => Cause::SOURCE_KEY,
        Denial::Foreign => Cause::SOURCE_FOREIGN,
        Denial::Rights => Cause::RIGHTS,
        Denial::Wrap => Cause::SOURCE_WRAP,
        Denial::Bounds => Cause::SOURCE_BOUNDS,
    }
}
