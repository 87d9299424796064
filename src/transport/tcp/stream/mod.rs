//! One connection's RDMAP stream: work requests in, frames out, and the reverse.
//!
//! It opens no socket and reads no clock. A [`Host`] moves its bytes and takes its completions, so
//! the tests and the fuzzer run the very code that faces the network.

mod buffer;
mod input;
pub mod memory;
mod output;
mod placement;
mod requests;
mod ring;

#[cfg(any(test, fuzzing))]
pub mod rig;
#[cfg(test)]
mod tests;

use std::{collections::TryReserveError, io};

pub use buffer::Pool;
pub use ring::Ring;

use self::{
    input::Input,
    memory::{Grants, Memory, Owner, Readable, Writable},
    output::Output,
    placement::Placement,
    requests::Requests,
};
use super::wire::{
    frame::{Frame, MAX_HEAD},
    handshake::{Ready, Role, Terms},
    terminate::{Cause, Complaint},
};
use crate::transport::{Outcome, Segment, Shape, Status, Work};

/// Of any operation.
pub const MAX_SEGMENTS: usize = 32;

/// What a stream needs from its surroundings. No call blocks.
pub trait Host {
    fn grants(&self) -> &Grants;

    fn pool(&self) -> &Pool;

    /// As `readv`.
    fn read(&self, pieces: &[Writable<'_>]) -> io::Result<usize>;

    /// As `writev`.
    fn write(&self, pieces: &[Readable<'_>]) -> io::Result<usize>;

    /// Moves one receive of a shared queue into the empty `receives`, if there is one.
    fn draw(&self, receives: &mut Ring<u64>);

    /// The last frame of something that the consumer may wait for is about to be placed.
    fn note_message(&self) {}

    fn request_done(&self, id: u64, outcome: Outcome);

    fn receive_done(&self, id: u64, outcome: Outcome, length: u32, solicited: bool);
}

/// Why a stream cannot go on. Boxed where it is returned, to keep the data path's results small.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    /// The peer closed the connection between two frames, or our consumer disconnects.
    Closed,
    /// The connection failed underneath.
    Lost(String),
    /// The peer sent a terminate.
    Terminated(Complaint),
    /// The peer sent what it must not. Holds the start of the frame at fault.
    Refused(Cause, Vec<u8>),
    /// Work of our own consumer failed, or memory ran out.
    Local(&'static str),
}

pub type Step<T = ()> = Result<T, Box<End>>;

impl End {
    #[cold]
    fn refused(cause: Cause, frame: &[u8]) -> Box<Self> {
        Box::new(Self::Refused(cause, frame[..frame.len().min(MAX_HEAD)].into()))
    }

    #[cold]
    pub fn lost(error: io::Error) -> Box<Self> {
        Box::new(Self::Lost(format!("the connection failed: {error}")))
    }

    #[cold]
    fn out_of_memory() -> Box<Self> {
        Box::new(Self::Local("there is no memory for a staging buffer"))
    }

    /// In words for the log, unless the connection was simply closed.
    pub fn describe(&self) -> Option<String> {
        Some(match self {
            Self::Closed => return None,
            Self::Lost(why) => why.clone(),
            Self::Local(why) => (*why).into(),
            Self::Terminated(Complaint { cause, about }) => match about {
                Some(subject) => format!("the peer refused our {subject} for {cause}"),
                None => format!("the peer ended the connection for {cause}"),
            },
            Self::Refused(cause, frame) => {
                let what = Frame::parse(frame).map_or("frame", |frame| frame.message.name());
                format!("refused the peer's {what} for {cause}")
            }
        })
    }
}

pub struct Stream {
    input: Input,
    placement: Placement,
    requests: Requests,
    output: Output,
}

impl Stream {
    /// It takes receives at once, and everything else after `start`. Their memory is in
    /// `receive_zone`, which a shared queue may have of its own.
    pub fn new(
        owner: Owner,
        receive_zone: u64,
        shape: &Shape,
        max_inline: u32,
    ) -> Result<Self, TryReserveError> {
        Ok(Self {
            input: Input::default(),
            placement: Placement::new(owner, receive_zone, shape.receives)?,
            requests: Requests::new(owner, shape.requests, max_inline)?,
            output: Output::default(),
        })
    }

    pub fn start(&mut self, terms: Terms) {
        (self.input.crc, self.output.crc) = (terms.crc, terms.crc);
        self.requests.start(terms);
        match (terms.role, terms.ready) {
            (Role::Initiator, Some(ready)) => self.requests.announce(ready),
            (Role::Initiator, None) => {}
            (Role::Responder, ready) => {
                self.output.held = true;
                self.placement.expects_ready_send = ready == Some(Ready::Send);
            }
        }
    }

    /// Says whether the work fitted its queue.
    ///
    /// # Safety
    /// The segments of work small enough to go inline are readable, whatever their keys.
    pub unsafe fn post<W>(&mut self, work: &Work<'_, W>) -> bool {
        // SAFETY: passed on to the caller.
        unsafe { self.requests.post(work) }
    }

    /// Says whether the receive fitted its queue.
    pub fn post_receive(&mut self, id: u64, segments: &[Segment]) -> bool {
        self.placement.receives.push(id, segments).is_some()
    }

    /// Reads and places what has arrived, up to a fair share, and says how many bytes that was.
    #[inline]
    pub fn receive(&mut self, host: &impl Host) -> Step<usize> {
        let received = self.input.receive(&mut self.placement, &mut self.requests, host);
        self.output.held &= !self.input.has_heard();
        received
    }

    /// Places the frames that waited for a receive, as far as there are receives now.
    pub fn resume(&mut self, host: &impl Host) -> Step {
        self.input.resume(&mut self.placement, &mut self.requests, host)
    }

    /// Writes what it can, up to a fair share, and says how many bytes that was.
    #[inline]
    pub fn transmit(&mut self, host: &impl Host) -> Step<usize> {
        let sent = self.output.transmit(&mut self.requests, host);
        if let Some(code) = self.output.take_error() {
            self.input.note_error(code);
        }
        sent
    }

    /// The peer has closed or reset the connection. All that the socket still holds is to be read,
    /// whether or not there are receives for it.
    pub fn note_hang_up(&mut self) {
        self.input.note_hang_up();
    }

    /// The connection has failed with this `errno`, which ends the stream behind what has arrived.
    pub fn note_error(&mut self, code: i32) {
        self.input.note_error(code);
    }

    /// While frames wait for a receive, the stream outlives its connection. This flushes the
    /// requests that can no longer complete, since the consumer may wait for them before it posts
    /// the next receive.
    #[inline]
    pub fn flush_stranded_requests(&mut self, host: &impl Host) {
        if self.has_read_all() && (self.output.is_severed() || self.requests.awaits_answer()) {
            self.output.sever();
            self.requests.flush(usize::MAX, host);
        }
    }

    /// Queues one more ready-to-receive, unless other work is about to do its job.
    pub fn repeat_ready(&mut self) {
        if !self.requests.has_output() {
            self.requests.announce(Ready::Write);
        }
    }

    /// Acts as if the socket were full, until the next `transmit`.
    pub fn postpone(&mut self) {
        self.output.postpone();
    }

    /// Lets a responder speak although the initiator has not.
    pub fn release_output(&mut self) {
        self.output.held = false;
    }

    /// Whether a frame has arrived yet.
    pub fn has_heard(&self) -> bool {
        self.input.has_heard()
    }

    pub fn wants_input(&self) -> bool {
        self.input.wants_more()
    }

    /// Whether the peer's close has been read, behind frames that wait for a receive.
    pub fn has_read_all(&self) -> bool {
        self.input.has_read_all()
    }

    /// Whether frames wait for a receive.
    pub fn is_starved(&self) -> bool {
        self.input.is_starved()
    }

    /// Whether `transmit` should be called when the socket has room, and not before.
    pub fn wants_room(&self) -> bool {
        self.output.wants_room()
    }

    /// Whether `transmit` may find something to do.
    pub fn has_output(&self) -> bool {
        self.requests.has_output()
    }

    /// Ends the stream, fails the request that `end` blames, and gives the bytes that the peer is
    /// still owed: the rest of a frame, and a terminate.
    pub fn end(&mut self, end: &End, host: &impl Host) -> Vec<u8> {
        if matches!(end, End::Refused(..)) && !self.wants_room() {
            // Reads that came before the fault are still answered. A second fault adds nothing.
            self.requests.answer_only();
            let _ = self.transmit(host);
        }
        let mut farewell = self.output.take_staged();
        match end {
            // The peer saw these sends complete, so a plain close would hide their loss from it.
            End::Closed if self.is_starved() => {
                farewell.extend(Cause::NO_BUFFER.encode(self.input.held(), self.output.crc));
            }
            End::Closed | End::Lost(_) => {}
            End::Terminated(complaint) => self.requests.blame(*complaint, host),
            End::Refused(cause, frame) => farewell.extend(cause.encode(frame, self.output.crc)),
            End::Local(_) => farewell.extend(Cause::LOCAL.encode(&[], self.output.crc)),
        }
        self.input.discard();
        farewell
    }

    /// After `end`, or before `start`: reports all unfinished work as flushed.
    pub fn flush(&mut self, host: &impl Host) {
        self.requests.flush(usize::MAX, host);
        while !self.placement.receives.is_empty() {
            self.placement.fail_receive(Status::Flushed, host);
        }
    }
}

fn memory_of(host: &impl Host, owner: Owner) -> Memory<'_> {
    Memory { grants: host.grants(), owner }
}

/// What an error of the socket means for the stream.
#[derive(PartialEq, Eq)]
enum Trouble {
    /// Try again when the socket is ready.
    Wait,
    /// The connection is gone, with this `errno`. What arrived before can still be read.
    Gone(i32),
    /// The consumer has unmapped registered memory.
    Unmapped,
}

impl Trouble {
    #[inline]
    fn of(error: io::Error) -> Step<Self> {
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::EINTR) => Ok(Self::Wait),
            Some(
                code @ (libc::EPIPE
                | libc::ECONNRESET
                | libc::ETIMEDOUT
                | libc::EHOSTUNREACH
                | libc::ENETUNREACH),
            ) => Ok(Self::Gone(code)),
            Some(libc::EFAULT) => Ok(Self::Unmapped),
            _ => Err(End::lost(error)),
        }
    }
}

const UNMAPPED: &str = "registered memory is no longer mapped";
