//! Turns messages into frames and writes them.
//!
//! Small frames are staged in a buffer, many to a write. Large ones go straight from the consumer's
//! memory, and if the socket stops inside one, its rest is staged. So between two calls the stream
//! stands at the end of a frame, and nothing points into the consumer's memory. With CRCs every
//! frame is staged, because the bytes must not change once they are summed.
#![forbid(unsafe_code)]

use super::{
    super::wire::frame::{self, MAX_PAYLOAD, MAX_TRAILER, UNTAGGED_HEAD},
    End, Host, MAX_SEGMENTS, Step, Trouble, UNMAPPED,
    buffer::Buffer,
    memory::Readable,
    memory_of,
    requests::{Requests, Transfer},
};

/// Up to this size, copying a payload costs less than gathering it.
const MAX_COPIED: usize = 4096;
/// Staging stops at this many bytes.
const BATCH: usize = 32 << 10;
/// Frames in one direct write.
const GATHERED: usize = 17;
/// Writes in one turn, before other connections get theirs.
const FAIR_SHARE: usize = 16;

#[derive(Default)]
pub struct Output {
    pub crc: bool,
    /// A responder may not speak yet.
    pub held: bool,
    staged: Buffer,
    current: Option<Transfer>,
    state: State,
    /// The `errno` that severed it, until that is taken.
    error: Option<i32>,
}

#[derive(Default, PartialEq, Eq)]
enum State {
    #[default]
    Flowing,
    WantsRoom,
    /// The peer takes no more. What it sent before is still to be read, and tells why.
    Severed,
}

impl Output {
    pub fn wants_room(&self) -> bool {
        self.state == State::WantsRoom
    }

    pub fn is_severed(&self) -> bool {
        self.state == State::Severed
    }

    /// Nothing more is framed or written.
    pub fn sever(&mut self) {
        (self.state, self.current) = (State::Severed, None);
    }

    #[inline]
    pub fn take_error(&mut self) -> Option<i32> {
        self.error.take()
    }

    pub fn postpone(&mut self) {
        if self.state == State::Flowing && !self.held {
            self.state = State::WantsRoom;
        }
    }

    pub fn take_staged(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.staged).bytes().into()
    }

    #[inline]
    pub fn transmit(&mut self, requests: &mut Requests, host: &impl Host) -> Step<usize> {
        if self.held || self.state == State::Severed {
            return Ok(0);
        }
        self.state = State::Flowing;
        let (mut total, mut writes) = (0, 0);
        while self.state == State::Flowing {
            if self.staged.is_empty() {
                self.stage(requests, host)?;
            }
            if !self.staged.is_empty() {
                let count = host.write(&[Readable::of(self.staged.bytes())]);
                let count = self.note(count, self.staged.bytes().len())?;
                self.staged.consume(count);
                total += count;
            } else if let Some(transfer) = self.current {
                total += self.write_directly(transfer, requests, host)?;
            } else if !requests.all_written(host) {
                break;
            }
            if self.staged.is_empty() {
                requests.all_written(host);
                if !requests.has_output() {
                    break;
                }
            }
            writes += 1;
            if writes == FAIR_SHARE && self.state == State::Flowing {
                self.state = State::WantsRoom;
            }
        }
        self.staged.release(host.pool());
        Ok(total)
    }

    /// Stages frames until the batch is full, or the next is one to write directly.
    #[inline]
    fn stage(&mut self, requests: &mut Requests, host: &impl Host) -> Step {
        while self.staged.bytes().len() < BATCH {
            if self.current.is_none() {
                self.current = requests.begin(host)?;
            }
            let Some(transfer) = self.current else { break };
            if !self.crc && transfer.length - transfer.offset > MAX_COPIED {
                break;
            }
            let frame = transfer.message.frame_at(transfer.offset, transfer.length);
            let room = self.staged.room(frame.size(), host.pool());
            let room = room.ok_or_else(End::out_of_memory)?;
            let head = frame.encode_head(room);
            let mut rest = &mut room[head..];
            let part = transfer.offset..transfer.offset + frame.length;
            let copied =
                memory_of(host, requests.owner).read(requests.source(&transfer), part, |piece| {
                    rest = piece.copy_to(std::mem::take(&mut rest));
                });
            copied.map_err(|denial| requests.abandon(&transfer, denial, host))?;
            rest.fill(0);
            if self.crc {
                frame::seal(room);
            }
            self.staged.grow(frame.size());
            self.advance(transfer, frame.length, requests);
        }
        Ok(())
    }

    /// Writes the next frames of `transfer` from where they are.
    fn write_directly(
        &mut self,
        transfer: Transfer,
        requests: &mut Requests,
        host: &impl Host,
    ) -> Step<usize> {
        let offsets = (transfer.offset..transfer.length).step_by(MAX_PAYLOAD).take(GATHERED);
        let frames = offsets.map(|at| (at, transfer.message.frame_at(at, transfer.length)));
        // Only the last frame is padded, and its CRC is zero like the others, so each head has the
        // trailer of the frame before it in front.
        let mut seams = [[0; 4 + UNTAGGED_HEAD]; GATHERED];
        let (mut pieces, mut count) = ([Readable::EMPTY; 2 * GATHERED + MAX_SEGMENTS], 0);
        let mut gather = |piece| {
            pieces[count] = piece;
            count += 1;
        };
        let (memory, source) = (memory_of(host, requests.owner), requests.source(&transfer));
        let (mut size, mut trailer) = (0, 0);
        for ((offset, frame), seam) in frames.clone().zip(&mut seams) {
            let head = frame.encode_head(&mut seam[trailer..]);
            gather(Readable::of(&seam[..trailer + head]));
            if let Err(denial) = memory.read(source, offset..offset + frame.length, &mut gather) {
                return Err(requests.abandon(&transfer, denial, host));
            }
            (size, trailer) = (size + frame.size(), frame.trailer_size());
        }
        gather(Readable::of(&[0; MAX_TRAILER][..trailer]));
        let result = host.write(&pieces[..count]);
        let written = self.note(result, size)?;

        let (mut framed, mut payload) = (0, 0);
        for (_, frame) in frames {
            if framed < written {
                (framed, payload) = (framed + frame.size(), payload + frame.length);
            }
        }
        if framed > written {
            let room = self.staged.room(framed - written, host.pool());
            let (mut rest, mut skip) = (room.ok_or_else(End::out_of_memory)?, written);
            for piece in &pieces[..count] {
                rest = piece.skip(skip).copy_to(rest);
                skip = skip.saturating_sub(piece.len());
            }
            self.staged.grow(framed - written);
        }
        self.advance(transfer, payload, requests);
        Ok(written)
    }

    /// Notes that `length` more bytes of the current transfer are framed.
    #[inline]
    fn advance(&mut self, mut transfer: Transfer, length: usize, requests: &mut Requests) {
        transfer.offset += length;
        let is_whole = transfer.offset == transfer.length;
        self.current = if is_whole { requests.conclude(&transfer) } else { Some(transfer) };
    }

    /// Takes note of how a write of `size` bytes went, and gives the bytes written.
    #[inline]
    fn note(&mut self, result: std::io::Result<usize>, size: usize) -> Step<usize> {
        let (count, state) = match result {
            Ok(count) if count == size => return Ok(count),
            Ok(count) => (count, State::WantsRoom),
            Err(error) => match Trouble::of(error)? {
                Trouble::Wait => (0, State::WantsRoom),
                Trouble::Gone(code) => {
                    self.error = Some(code);
                    (0, State::Severed)
                }
                Trouble::Unmapped => return Err(Box::new(End::Local(UNMAPPED))),
            },
        };
        self.state = state;
        Ok(count)
    }
}
