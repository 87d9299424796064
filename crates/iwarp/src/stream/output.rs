//! Turns messages into frames and writes them.
//!
//! Small frames are staged in a buffer, many to a write. Large ones go straight from the consumer's
//! memory, and if the socket stops inside one, its rest is staged. So between two calls the stream
//! stands at the end of a frame, and nothing points into the consumer's memory. With CRCs every
//! frame is staged, because the bytes must not change once they are summed.
#![forbid(unsafe_code)]

use super::{
    End, MAX_SEGMENTS, SocketError, Step, StreamIo, UNMAPPED,
    buffer::Buffer,
    memory::Readable,
    memory_of,
    send_queue::{OutgoingMessage, SendQueue},
};
use crate::frame::{self, MAX_PAYLOAD, MAX_TRAILER, UNTAGGED_HEADER};

/// Up to this size, copying a payload costs less than gathering it.
const MAX_COPIED: usize = 4096;
/// Staging stops at this many bytes.
const BATCH: usize = 32 << 10;
/// Frames in one direct write.
const GATHERED: usize = 17;
/// Writes in one turn, before other connections get theirs.
const CALLS_PER_TURN: usize = 16;

#[derive(Default)]
pub struct Output {
    pub crc: bool,
    /// A responder may not send until a frame has come from the initiator.
    pub held: bool,
    staged: Buffer,
    current: Option<OutgoingMessage>,
    state: State,
    /// The `errno` of a failed write, until that is taken.
    error: Option<i32>,
}

#[derive(Default, PartialEq, Eq)]
enum State {
    #[default]
    Flowing,
    WantsWritable,
    /// The peer takes no more. What it sent before is still to be read, and may hold a terminate.
    Closed,
}

impl Output {
    pub fn wants_writable(&self) -> bool {
        self.state == State::WantsWritable
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Nothing more is framed or written.
    pub fn close(&mut self) {
        (self.state, self.current) = (State::Closed, None);
    }

    #[inline]
    pub fn take_error(&mut self) -> Option<i32> {
        self.error.take()
    }

    pub fn take_staged(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.staged).bytes().into()
    }

    #[inline]
    pub fn transmit(&mut self, send_queue: &mut SendQueue, io: &impl StreamIo) -> Step<usize> {
        if self.held || self.state == State::Closed {
            return Ok(0);
        }
        self.state = State::Flowing;
        let (mut total, mut writes) = (0, 0);
        while self.state == State::Flowing {
            if self.staged.is_empty() {
                self.stage(send_queue, io)?;
            }
            if !self.staged.is_empty() {
                let count = io.write(&[Readable::of(self.staged.bytes())]);
                let count = self.note(count, self.staged.bytes().len())?;
                self.staged.consume(count);
                total += count;
            } else if let Some(outgoing) = self.current {
                total += self.write_directly(outgoing, send_queue, io)?;
            } else if send_queue.all_written(io) == 0 {
                break;
            }
            if self.staged.is_empty() {
                send_queue.all_written(io);
                if !send_queue.has_output() {
                    break;
                }
            }
            writes += 1;
            if writes == CALLS_PER_TURN && self.state == State::Flowing {
                self.state = State::WantsWritable;
            }
        }
        self.staged.release(io.pool());
        Ok(total)
    }

    /// Stages frames until the batch is full, or the next is one to write directly.
    #[inline]
    fn stage(&mut self, send_queue: &mut SendQueue, io: &impl StreamIo) -> Step {
        while self.staged.bytes().len() < BATCH {
            if self.current.is_none() {
                self.current = send_queue.begin(io)?;
            }
            let Some(outgoing) = self.current else { break };
            if !self.crc && outgoing.length - outgoing.offset > MAX_COPIED {
                break;
            }
            let frame = outgoing.message.frame_at(outgoing.offset, outgoing.length);
            let room = self.staged.room(frame.size(), io.pool());
            let room = room.ok_or_else(End::out_of_memory)?;
            let header = frame.encode_header(room);
            let mut rest = &mut room[header..];
            let part = outgoing.offset..outgoing.offset + frame.length;
            let copied = memory_of(io, send_queue.accessor).read(
                send_queue.source(&outgoing),
                part,
                |piece| {
                    rest = piece.copy_to(std::mem::take(&mut rest));
                },
            );
            copied.map_err(|error| send_queue.abandon(&outgoing, error, io))?;
            rest.fill(0);
            if self.crc {
                frame::set_crc(room);
            }
            self.staged.grow(frame.size());
            self.advance(outgoing, frame.length, send_queue);
        }
        Ok(())
    }

    /// Writes the next frames of `outgoing` from where they are.
    fn write_directly(
        &mut self,
        outgoing: OutgoingMessage,
        send_queue: &mut SendQueue,
        io: &impl StreamIo,
    ) -> Step<usize> {
        let offsets = (outgoing.offset..outgoing.length).step_by(MAX_PAYLOAD).take(GATHERED);
        let frames = offsets.map(|at| (at, outgoing.message.frame_at(at, outgoing.length)));
        // Only the last frame is padded, and its CRC is zero like the others, so each header has the
        // trailer of the frame before it in front.
        let mut seams = [[0; 4 + UNTAGGED_HEADER]; GATHERED];
        let (mut pieces, mut count) = ([Readable::EMPTY; 2 * GATHERED + MAX_SEGMENTS], 0);
        let mut gather = |piece| {
            pieces[count] = piece;
            count += 1;
        };
        let (memory, source) = (memory_of(io, send_queue.accessor), send_queue.source(&outgoing));
        let (mut size, mut trailer) = (0, 0);
        for ((offset, frame), seam) in frames.clone().zip(&mut seams) {
            let header = frame.encode_header(&mut seam[trailer..]);
            gather(Readable::of(&seam[..trailer + header]));
            if let Err(error) = memory.read(source, offset..offset + frame.length, &mut gather) {
                return Err(send_queue.abandon(&outgoing, error, io));
            }
            (size, trailer) = (size + frame.size(), frame.trailer_size());
        }
        gather(Readable::of(&[0; MAX_TRAILER][..trailer]));
        let result = io.write(&pieces[..count]);
        let written = self.note(result, size)?;

        let (mut framed, mut payload) = (0, 0);
        for (_, frame) in frames {
            if framed < written {
                (framed, payload) = (framed + frame.size(), payload + frame.length);
            }
        }
        if framed > written {
            let room = self.staged.room(framed - written, io.pool());
            let (mut rest, mut skip) = (room.ok_or_else(End::out_of_memory)?, written);
            for piece in &pieces[..count] {
                rest = piece.skip(skip).copy_to(rest);
                skip = skip.saturating_sub(piece.len());
            }
            self.staged.grow(framed - written);
        }
        self.advance(outgoing, payload, send_queue);
        Ok(written)
    }

    /// Notes that `length` more bytes of the current transfer are framed.
    #[inline]
    fn advance(
        &mut self,
        mut outgoing: OutgoingMessage,
        length: usize,
        send_queue: &mut SendQueue,
    ) {
        outgoing.offset += length;
        let is_whole = outgoing.offset == outgoing.length;
        self.current = if is_whole { send_queue.finish_message(&outgoing) } else { Some(outgoing) };
    }

    /// Takes note of how a write of `size` bytes went, and gives the bytes written.
    #[inline]
    fn note(&mut self, result: std::io::Result<usize>, size: usize) -> Step<usize> {
        let (count, state) = match result {
            Ok(count) if count == size => return Ok(count),
            Ok(count) => (count, State::WantsWritable),
            Err(error) => match SocketError::of(error)? {
                SocketError::Wait => (0, State::WantsWritable),
                SocketError::Gone(code) => {
                    self.error = Some(code);
                    (0, State::Closed)
                }
                SocketError::Unmapped => return Err(Box::new(End::Local(UNMAPPED))),
            },
        };
        self.state = state;
        Ok(count)
    }
}
