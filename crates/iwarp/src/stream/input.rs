//! Cuts the incoming bytes into frames.
//!
//! Small frames are read many at a time into a buffer and copied out. Once the header of an unfinished
//! frame has been checked, the rest of its payload is read straight into place, all but the tail.
//! With CRCs, every frame is buffered whole and checked before a byte of it is placed.
#![forbid(unsafe_code)]

use std::io;

use super::{
    End, MAX_SEGMENTS, SocketError, Step, StreamIo, UNMAPPED,
    buffer::{Buffer, HeldFrames},
    memory::Writable,
    placement::{Admission, Inbound, Placement, TAIL},
    send_queue::SendQueue,
};
use crate::{
    frame::{self, Frame, MAX_FRAME, MAX_HEADER, Message},
    terminate::{Cause, Terminate},
};

/// With this much waiting for receives we stop reading, and TCP pushes back.
pub const MAX_BACKLOG: usize = 1 << 20;
/// One read into the buffer. Copying more than this costs more than a second system call.
const READ_SIZE: usize = 16 << 10;
/// How far a read goes beyond a large payload: far enough for the next header.
const LOOK_AHEAD: usize = 256;
/// Reads in one turn, before other connections get theirs.
const CALLS_PER_TURN: usize = 20;

#[derive(Default)]
pub struct Input {
    pub crc: bool,
    buffer: Buffer,
    partial: Option<Partial>,
    backlog: HeldFrames,
    has_received: bool,
    /// Some of an RDMA write has been placed, and its end has not.
    is_inside_write: bool,
    /// The peer sends no more, so the socket's buffer bounds what is left to read.
    hung_up: bool,
    read_all: bool,
    /// The `errno` with which the connection failed. The peer may have had more to deliver.
    error: Option<i32>,
}

/// A frame that has been admitted, and whose first `placed` bytes of payload are in place.
#[derive(Clone, Copy)]
struct Partial {
    frame: Frame,
    placed: usize,
}

#[derive(PartialEq, Eq)]
enum Taken {
    Frame,
    NeedsMore,
}

impl Partial {
    /// What may still be placed before the whole frame is here.
    fn bulk(&self) -> usize {
        self.frame.length - TAIL - self.placed
    }
}

impl Input {
    pub fn has_received(&self) -> bool {
        self.has_received
    }

    pub fn is_inside_write(&self) -> bool {
        self.is_inside_write
    }

    pub fn has_read_all(&self) -> bool {
        self.read_all
    }

    pub fn awaits_receive(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn wants_more(&self) -> bool {
        !self.read_all && (self.backlog.bytes().len() < MAX_BACKLOG || self.hung_up)
    }

    /// The frames that wait for a receive.
    pub fn held(&self) -> &[u8] {
        self.backlog.bytes()
    }

    pub fn note_hang_up(&mut self) {
        self.hung_up = true;
    }

    /// An error behind the peer's close loses no input. Linux reports a reset there as `EPIPE`.
    #[cold]
    pub fn note_error(&mut self, code: i32) {
        if !self.read_all && code != libc::EPIPE {
            self.error.get_or_insert(code);
        }
    }

    pub fn discard(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub fn receive(
        &mut self,
        placement: &mut Placement,
        send_queue: &mut SendQueue,
        io: &impl StreamIo,
    ) -> Step<usize> {
        let (mut inbound, mut total) = (Inbound { placement, send_queue, io }, 0);
        for _ in 0..CALLS_PER_TURN {
            if !self.wants_more() {
                break;
            }
            let (count, drained) = self.read(&mut inbound)?;
            if count > 0 {
                total += count;
                while self.take_frame(&mut inbound)? == Taken::Frame {}
            }
            if drained {
                break;
            }
        }
        self.buffer.release(io.pool());
        self.check_close().map(|()| total)
    }

    pub fn resume(
        &mut self,
        placement: &mut Placement,
        send_queue: &mut SendQueue,
        io: &impl StreamIo,
    ) -> Step {
        let mut inbound = Inbound { placement, send_queue, io };
        while !self.backlog.is_empty() {
            let bytes = self.backlog.bytes();
            let frame = parse(bytes)?;
            if inbound.admit(&frame)? == Admission::NoReceive {
                break;
            }
            inbound.finish(&frame, &bytes[frame.message.header_size()..][..frame.length])?;
            self.backlog.consume(frame.size());
            if is_write(&frame) {
                self.is_inside_write = !frame.last;
            }
        }
        self.check_close()
    }

    /// A close or a failure takes effect in its turn, behind the frames that wait for a receive.
    fn check_close(&self) -> Step {
        if !self.read_all || self.awaits_receive() {
            Ok(())
        } else if let Some(code) = self.error {
            Err(End::lost(io::Error::from_raw_os_error(code)))
        } else if self.partial.is_none() && self.buffer.is_empty() {
            Err(Box::new(End::Closed))
        } else {
            Err(End::refused(Cause::TRUNCATED, &[]))
        }
    }

    /// One system call. Gives the bytes read, and whether the socket has no more.
    #[inline]
    fn read(&mut self, inbound: &mut Inbound<'_, impl StreamIo>) -> Step<(usize, bool)> {
        let io = inbound.io;
        let (direct, buffered) = match &self.partial {
            Some(partial) if partial.frame.length > READ_SIZE => (partial.bulk(), LOOK_AHEAD),
            Some(partial) => (partial.bulk(), READ_SIZE),
            None if self.buffer.is_empty() => (0, READ_SIZE),
            None => (0, MAX_FRAME),
        };
        let room = self.buffer.room(buffered, io.pool()).ok_or_else(End::out_of_memory)?;
        let result = match &self.partial {
            Some(Partial { frame, placed }) if direct > 0 => {
                let (mut pieces, mut count) = ([Writable::EMPTY; MAX_SEGMENTS + 1], 0);
                inbound.visit(frame, *placed..placed + direct, |piece| {
                    pieces[count] = piece;
                    count += 1;
                })?;
                pieces[count] = Writable::of(room);
                io.read(&pieces[..=count])
            }
            _ => io.read(&[Writable::of(room)]),
        };
        let count = match result {
            Ok(count) => count,
            Err(error) => match SocketError::of(error)? {
                SocketError::Wait => return Ok((0, true)),
                SocketError::Gone(code) => {
                    self.note_error(code);
                    0
                }
                SocketError::Unmapped => return Err(Box::new(End::Local(UNMAPPED))),
            },
        };
        self.read_all = count == 0;
        if let Some(partial) = &mut self.partial {
            partial.placed += count.min(direct);
        }
        self.buffer.grow(count.saturating_sub(direct));
        Ok((count, count < direct + buffered))
    }

    /// Places or holds the frame at the front of the buffer, as far as it has arrived.
    #[inline]
    fn take_frame(&mut self, inbound: &mut Inbound<'_, impl StreamIo>) -> Step<Taken> {
        let bytes = self.buffer.bytes();
        if let Some(partial @ Partial { frame, .. }) = self.partial {
            let size = TAIL + frame.trailer_size();
            if partial.bulk() > 0 || bytes.len() < size {
                return Ok(Taken::NeedsMore);
            }
            inbound.finish(&frame, &bytes[..TAIL])?;
            self.is_inside_write &= !(is_write(&frame) && frame.last);
            self.partial = None;
            self.buffer.consume(size);
            return Ok(Taken::Frame);
        }
        let Some(size) = frame::announced_size(bytes) else { return Ok(Taken::NeedsMore) };
        let whole = bytes.get(..size);
        match whole {
            Some(whole) if self.crc && !frame::crc_matches(whole) => {
                return Err(End::refused(Cause::BAD_CRC, whole));
            }
            None if self.crc || bytes.len() < MAX_HEADER => return Ok(Taken::NeedsMore),
            _ => self.has_received = true,
        }
        let frame = parse(bytes)?;
        let payload = &bytes[frame.message.header_size()..];
        let in_turn = self.backlog.is_empty() || passes_held_frames(&frame, payload);
        let admitted = in_turn && inbound.admit(&frame)? == Admission::Admitted;
        match whole {
            Some(_) if admitted => {
                inbound.finish(&frame, &payload[..frame.length])?;
                if is_write(&frame) {
                    self.is_inside_write = !frame.last;
                }
            }
            Some(whole) => self.backlog.push(whole).map_err(|_| End::out_of_memory())?,
            None if admitted && frame.length > TAIL && frame.message != Message::Terminate => {
                let placed = payload.len().min(frame.length - TAIL);
                inbound.place(&frame, 0, &payload[..placed], 0)?;
                self.partial = Some(Partial { frame, placed });
                self.is_inside_write |= is_write(&frame);
                self.buffer.consume(frame.message.header_size() + placed);
                return Ok(Taken::NeedsMore);
            }
            None => return Ok(Taken::NeedsMore),
        }
        self.buffer.consume(size);
        Ok(Taken::Frame)
    }
}

fn is_write(frame: &Frame) -> bool {
    matches!(frame.message, Message::Write(_))
}

/// Responses pass the frames that wait for a receive, as they do on InfiniBand. So does a terminate,
/// unless it only says that the peer had no receive for a send of ours: a peer that disconnects
/// sends that one, and its own sends are still to be delivered.
fn passes_held_frames(frame: &Frame, payload: &[u8]) -> bool {
    match frame.message {
        Message::ReadResponse(_) | Message::AtomicResponse { .. } => true,
        Message::Terminate => {
            let payload = payload.get(..frame.length).unwrap_or(payload);
            !Terminate::parse(payload).is_about_a_missing_receive()
        }
        _ => false,
    }
}

#[inline]
fn parse(bytes: &[u8]) -> Step<Frame> {
    Frame::parse(bytes).map_err(|cause| {
        let size = frame::announced_size(bytes).unwrap_or(0);
        End::refused(cause, &bytes[..size.min(bytes.len())])
    })
}
