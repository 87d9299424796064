//! One connection's RDMAP stream: work requests in, frames out, and the reverse.
//!
//! It opens no socket and reads no clock. A [`StreamIo`] moves its bytes and takes its completions, so
//! the tests and the fuzzer run the very code that faces the network.

mod buffer;
mod input;
pub mod memory;
mod output;
mod placement;
mod ring;
mod send_queue;

mod mock;
#[cfg(test)]
mod tests;

use std::{collections::TryReserveError, io};

pub use buffer::BufferPool;
pub use mock::check_any_input;
use rdma_types::{Outcome, QpCaps, SendWr, Sge, Status};
pub use ring::{QueueFull, WqeRing};

use self::{
    input::Input,
    memory::{Accessor, Memory, Readable, Registrations, Writable},
    output::Output,
    placement::Placement,
    send_queue::SendQueue,
};
use crate::{
    frame::{Frame, MAX_HEADER},
    mpa::{Negotiated, Role, Rtr},
    terminate::{Cause, Terminate},
};

/// The most segments in one work request.
pub const MAX_SEGMENTS: usize = 32;

/// The socket, the registered memory and the CQs of a stream. No call blocks.
pub trait StreamIo {
    fn registrations(&self) -> &Registrations;

    fn pool(&self) -> &BufferPool;

    /// As `readv`.
    fn read(&self, pieces: &[Writable<'_>]) -> io::Result<usize>;

    /// As `writev`.
    fn write(&self, pieces: &[Readable<'_>]) -> io::Result<usize>;

    /// Moves one receive of the SRQ into the empty `receives`, if there is one.
    fn take_from_srq(&self, receives: &mut WqeRing<u64>);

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
    Terminated(Terminate),
    /// The peer sent what it must not. Holds the start of the frame at fault.
    Refused(Cause, Vec<u8>),
    /// Work of our own consumer failed, or memory ran out.
    Local(&'static str),
}

pub type Step<T = ()> = Result<T, Box<End>>;

impl End {
    #[cold]
    fn refused(cause: Cause, frame: &[u8]) -> Box<Self> {
        Box::new(Self::Refused(cause, frame[..frame.len().min(MAX_HEADER)].into()))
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
            Self::Terminated(Terminate { cause, quoted }) => match quoted {
                Some(quoted) => format!("the peer refused our {quoted} for {cause}"),
                None => format!("the peer ended the connection for {cause}"),
            },
            Self::Refused(cause, frame) => {
                let frame = Frame::parse(frame).ok();
                let what = frame.map_or("frame", |frame| frame.message.name());
                let access = frame.and_then(|frame| frame.access());
                let access = access.map_or(String::new(), |(at, length)| {
                    format!(" (key {:#x}, address {:#x}, {length} bytes)", at.stag, at.offset)
                });
                format!("refused the peer's {what} for {cause}{access}")
            }
        })
    }
}

pub struct Stream {
    input: Input,
    placement: Placement,
    send_queue: SendQueue,
    output: Output,
}

impl Stream {
    /// It takes receives at once, and everything else after `start`. Their memory is in
    /// `receive_pd`, which an SRQ may have of its own.
    pub fn new(
        accessor: Accessor,
        receive_pd: u64,
        caps: &QpCaps,
        max_inline: u32,
    ) -> Result<Self, TryReserveError> {
        Ok(Self {
            input: Input::default(),
            placement: Placement::new(accessor, receive_pd, caps.receives)?,
            send_queue: SendQueue::new(accessor, caps.requests, max_inline)?,
            output: Output::default(),
        })
    }

    pub fn start(&mut self, negotiated: Negotiated) {
        (self.input.crc, self.output.crc) = (negotiated.crc, negotiated.crc);
        self.send_queue.start(negotiated);
        match (negotiated.role, negotiated.rtr) {
            (Role::Initiator, Some(rtr)) => self.send_queue.queue_rtr(rtr),
            (Role::Initiator, None) => {}
            (Role::Responder, rtr) => {
                self.output.held = true;
                self.placement.expects_rtr_send = rtr == Some(Rtr::Send);
            }
        }
    }

    pub fn post_send<W>(&mut self, work: &SendWr<'_, W>) -> Result<(), QueueFull> {
        self.send_queue.post(work)
    }

    pub fn post_recv(&mut self, id: u64, segments: &[Sge]) -> Result<(), QueueFull> {
        self.placement.receives.push(id, segments).map(drop)
    }

    /// Reads and places what has arrived, and returns how many bytes that was. It stops after a
    /// few system calls, so that other connections get their turn.
    #[inline]
    pub fn receive(&mut self, io: &impl StreamIo) -> Step<usize> {
        let received = self.input.receive(&mut self.placement, &mut self.send_queue, io);
        self.output.held &= !self.input.has_received();
        received
    }

    /// Places the frames that waited for a receive, as far as there are receives now.
    pub fn resume(&mut self, io: &impl StreamIo) -> Step {
        self.input.resume(&mut self.placement, &mut self.send_queue, io)
    }

    /// Writes what it can, and returns how many bytes that was. It stops after a
    /// few system calls, so that other connections get their turn.
    #[inline]
    pub fn transmit(&mut self, io: &impl StreamIo) -> Step<usize> {
        let sent = self.output.transmit(&mut self.send_queue, io);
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
    pub fn flush_requests_if_closed(&mut self, io: &impl StreamIo) {
        if self.has_read_all() && (self.output.is_closed() || self.send_queue.has_reads_in_flight())
        {
            self.output.close();
            self.send_queue.flush(usize::MAX, io);
        }
    }

    /// Queues one more RTR, unless another message is about to go out.
    pub fn repeat_rtr(&mut self) {
        if !self.send_queue.has_output() {
            self.send_queue.queue_rtr(Rtr::Write);
        }
    }

    /// Lets a responder send although no frame has come from the initiator.
    pub fn release_output(&mut self) {
        self.output.held = false;
    }

    /// Whether a frame has arrived yet.
    pub fn has_received(&self) -> bool {
        self.input.has_received()
    }

    /// Whether some of an RDMA write has been placed, and its end has not.
    pub fn is_inside_write(&self) -> bool {
        self.input.is_inside_write()
    }

    pub fn wants_input(&self) -> bool {
        self.input.wants_more()
    }

    /// Whether the peer's close has been read, behind frames that wait for a receive.
    pub fn has_read_all(&self) -> bool {
        self.input.has_read_all()
    }

    /// Whether frames wait for a receive.
    pub fn awaits_receive(&self) -> bool {
        self.input.awaits_receive()
    }

    /// Whether `transmit` should be called when the socket has room, and not before.
    pub fn wants_writable(&self) -> bool {
        self.output.wants_writable()
    }

    /// Whether there are requests or responses left to frame.
    pub fn has_output(&self) -> bool {
        self.send_queue.has_output()
    }

    /// Ends the stream, and fails the request that a peer's terminate quotes. Returns the bytes that
    /// are still to be written: the rest of a frame, and a terminate.
    pub fn end(&mut self, end: &End, io: &impl StreamIo) -> Vec<u8> {
        if matches!(end, End::Refused(..)) && !self.wants_writable() {
            // Reads that came before the fault are still answered. A second fault adds nothing.
            self.send_queue.respond_only();
            let _ = self.transmit(io);
        }
        let mut final_bytes = self.output.take_staged();
        match end {
            // The peer saw these sends complete, so a plain close would hide their loss from it.
            End::Closed if self.awaits_receive() => {
                final_bytes.extend(Cause::NO_BUFFER.encode(self.input.held(), self.output.crc));
            }
            End::Closed | End::Lost(_) => {}
            End::Terminated(terminate) => self.send_queue.fail_quoted(*terminate, io),
            End::Refused(cause, frame) => final_bytes.extend(cause.encode(frame, self.output.crc)),
            End::Local(_) => final_bytes.extend(Cause::LOCAL.encode(&[], self.output.crc)),
        }
        self.input.discard();
        final_bytes
    }

    /// After `end`, or before `start`: reports all unfinished work as flushed.
    pub fn flush(&mut self, io: &impl StreamIo) {
        self.send_queue.flush(usize::MAX, io);
        while !self.placement.receives.is_empty() {
            self.placement.fail_receive(Status::Flushed, io);
        }
    }
}

fn memory_of(io: &impl StreamIo, accessor: Accessor) -> Memory<'_> {
    Memory { registrations: io.registrations(), accessor }
}

/// What an error of the socket means for the stream.
#[derive(PartialEq, Eq)]
enum SocketError {
    /// Try again when the socket is ready.
    Wait,
    /// The connection is gone, with this `errno`. What arrived before can still be read.
    Gone(i32),
    /// The consumer has unmapped registered memory.
    Unmapped,
}

impl SocketError {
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
