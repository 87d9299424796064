//! A stream with byte queues for a socket, for the tests and the fuzzer.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    ops::Range,
    slice,
};

use rdma_types::{
    Access, CompletionFlags, Operation, Outcome, QpCaps, QueueCaps, Remote, SendWr, Sge, Sgl,
    total_length,
};

use super::{
    BufferPool, End, MAX_SEGMENTS, Step, Stream, StreamIo, WqeRing,
    memory::{Accessor, Readable, Registration, Registrations, Writable},
};
use crate::{
    frame::{self, Frame, Message},
    mpa::{MAX_READS, Negotiated, Role},
};

pub const OWNER: Accessor = Accessor { pd: 1, qp_num: 1 };
pub const ALL: Access =
    Access { local_write: true, remote_read: true, remote_write: true, remote_atomic: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    Request(u64, Outcome),
    Receive(u64, Outcome, u32, bool),
}

#[derive(Default)]
pub struct MockIo {
    pub registrations: Registrations,
    pool: BufferPool,
    pub incoming: RefCell<VecDeque<u8>>,
    pub closed: Cell<bool>,
    pub outgoing: RefCell<VecDeque<u8>>,
    /// How many bytes the outgoing holds at most.
    pub window: Cell<usize>,
    pub done: RefCell<Vec<Done>>,
}

/// Memory that a stream may change behind a shared reference.
pub struct Arena(Vec<Cell<u64>>);

impl Arena {
    /// Each word differs from its neighbours.
    pub fn new(size: usize, seed: u64) -> Self {
        let arena = Self(vec![Cell::new(0); size.div_ceil(8)]);
        arena.reset(seed);
        arena
    }

    pub fn reset(&self, seed: u64) {
        for (word, index) in self.0.iter().zip(1u64..) {
            word.set((index ^ seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        }
    }

    pub fn address(&self, offset: usize) -> u64 {
        (self.0.as_ptr().expose_provenance() + offset) as u64
    }

    pub fn segment(&self, key: u32, part: Range<usize>) -> Sge {
        let (addr, length) = (self.address(part.start), part.len() as u32);
        Sge { addr, length, lkey: key }
    }

    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: the words are initialised, and no cell changes during the copy.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), 8 * self.0.len()) }.to_vec()
    }

    /// The caller keeps the arena for as long as it uses the registration.
    pub fn registration(
        &self,
        pd: u64,
        qp_num: Option<u32>,
        part: Range<usize>,
        it: Access,
    ) -> Registration {
        assert!(part.end <= 8 * self.0.len());
        // SAFETY: the range lies in cells, which may change behind a reference.
        unsafe {
            Registration::new(pd, qp_num, self.address(part.start)..self.address(part.end), it)
        }
    }
}

pub fn open_stream(crc: bool, reads: u16) -> Stream {
    let queue = QueueCaps { depth: 64, segments: MAX_SEGMENTS as u32 };
    let caps = QpCaps { requests: queue, receives: queue, ird: 0, ord: 0 };
    let mut stream = Stream::new(OWNER, OWNER.pd, &caps, 64).unwrap();
    let role = Role::Initiator;
    stream.start(Negotiated { role, crc, ird: reads, ord: reads, rtr: None });
    stream
}

/// `segments` lie in an arena.
pub fn post(stream: &mut Stream, id: u64, operation: Operation<'_, ()>, segments: &[Sge]) {
    let length = total_length(segments) as u32;
    // SAFETY: an arena is readable.
    let segments = unsafe { Sgl::new(segments) };
    stream
        .post_send(&SendWr { id, operation, segments, length, flags: CompletionFlags::NONE })
        .unwrap();
}

impl MockIo {
    /// Lets `stream` read all that is in the incoming, or as much as it wants.
    pub fn feed(&self, stream: &mut Stream) -> Step {
        while stream.receive(self)? > 0 {}
        Ok(())
    }
}

impl StreamIo for MockIo {
    fn registrations(&self) -> &Registrations {
        &self.registrations
    }

    fn pool(&self) -> &BufferPool {
        &self.pool
    }

    fn read(&self, pieces: &[Writable<'_>]) -> io::Result<usize> {
        let incoming = &mut *self.incoming.borrow_mut();
        if incoming.is_empty() && !self.closed.get() {
            return Err(io::Error::from_raw_os_error(libc::EAGAIN));
        }
        let all = incoming.make_contiguous();
        let left = pieces.iter().fold(&*all, |bytes, piece| piece.fill(bytes, 0)).len();
        Ok(incoming.drain(..incoming.len() - left).len())
    }

    fn write(&self, pieces: &[Readable<'_>]) -> io::Result<usize> {
        let outgoing = &mut *self.outgoing.borrow_mut();
        let room = self.window.get().saturating_sub(outgoing.len());
        let mut taken = vec![0; room.min(pieces.iter().map(Readable::len).sum())];
        pieces.iter().fold(&mut taken[..], |rest, piece| piece.copy_to(rest));
        outgoing.extend(&taken);
        if room == 0 { Err(io::Error::from_raw_os_error(libc::EAGAIN)) } else { Ok(taken.len()) }
    }

    fn take_from_srq(&self, _: &mut WqeRing<u64>) {}

    fn request_done(&self, id: u64, outcome: Outcome) {
        self.done.borrow_mut().push(Done::Request(id, outcome));
    }

    fn receive_done(&self, id: u64, outcome: Outcome, length: u32, solicited: bool) {
        self.done.borrow_mut().push(Done::Receive(id, outcome, length, solicited));
    }
}

/// The memory in [`check_any_input`] is eight such blocks. Block `n`, less a guard at each end, has key `n`.
pub const BLOCK: usize = 1024;
const GUARD: usize = 64;
/// Keys 1 to 3: open to the peer, a window that it may invalidate, and our own buffers.
const CHANGEABLE: Range<usize> = 1..4;

/// All that a peer's bytes have brought about.
#[derive(Debug, PartialEq, Eq)]
pub struct Effects {
    pub end: End,
    pub done: Vec<Done>,
    pub memory: Vec<u8>,
    pub sent: Vec<u8>,
}

/// Gives `bytes` to a stream, once whole and once in parts of the sizes `splits`. Panics unless both
/// have the same effect, only memory that the peer may write changes, and each piece of work ends exactly once.
///
/// Tagged offsets count from the start of the stream's memory, and a CRC of zero is filled in.
pub fn check_any_input(bytes: &[u8], splits: &[usize], crc: bool) -> Effects {
    let arena = Arena::new(8 * BLOCK, 0);
    let (bytes, mut expected) = (relocate(bytes, arena.address(0)), arena.bytes());
    let whole = run(&arena, &bytes, &[usize::MAX], crc);
    arena.reset(0);
    assert_eq!(whole, run(&arena, &bytes, splits, crc));
    for block in CHANGEABLE {
        let inside = block * BLOCK + GUARD..(block + 1) * BLOCK - GUARD;
        expected[inside.clone()].copy_from_slice(&whole.memory[inside]);
    }
    assert!(whole.memory == expected, "memory that the peer may not write has changed");
    let ids = |wanted: bool| {
        let ids = whole.done.iter().filter_map(move |done| match *done {
            Done::Request(id, _) => (!wanted).then_some(id),
            Done::Receive(id, ..) => wanted.then_some(id),
        });
        ids.collect::<Vec<_>>()
    };
    assert_eq!((ids(false), ids(true)), (vec![0, 1, 2], vec![0, 1, 2, 3]));
    whole
}

fn run(arena: &Arena, mut bytes: &[u8], splits: &[usize], crc: bool) -> Effects {
    let mut io = MockIo { window: Cell::new(usize::MAX), ..MockIo::default() };
    let local = Access { local_write: true, ..Access::default() };
    let readable = Access { remote_read: true, ..Access::default() };
    let registrations = [(1, None, ALL), (1, Some(1), ALL), (1, None, local), (1, None, readable)];
    let foreign = [(2, None, ALL), (1, Some(2), ALL)];
    for (key, (pd, qp_num, access)) in (1..).zip(registrations.into_iter().chain(foreign)) {
        let part = key * BLOCK + GUARD..(key + 1) * BLOCK - GUARD;
        io.registrations.insert(key as u32, arena.registration(pd, qp_num, part, access));
    }
    let own = |start, end| arena.segment(3, 3 * BLOCK + start..3 * BLOCK + end);
    let (mut stream, there) = (open_stream(crc, MAX_READS), Remote { address: 0, key: 9 });
    stream.post_recv(0, &[own(64, 164), own(164, 164), own(860, 960)]).unwrap();
    stream.post_recv(1, &[own(200, 210)]).unwrap();
    post(&mut stream, 0, Operation::Read(there), &[own(300, 400), own(500, 600)]);
    post(&mut stream, 1, Operation::FetchAdd(there, 1), &[own(400, 408)]);
    post(&mut stream, 2, Operation::Send, &[own(600, 700)]);
    stream.transmit(&io).unwrap();
    io.outgoing.take();

    let mut outcome = Ok(());
    for &split in splits.iter().cycle() {
        if bytes.is_empty() || outcome.is_err() {
            break;
        }
        let (part, rest) = bytes.split_at(split.clamp(1, bytes.len()));
        io.incoming.borrow_mut().extend(part);
        (outcome, bytes) = (io.feed(&mut stream), rest);
    }
    stream.post_recv(2, &[own(700, 850)]).unwrap();
    stream.post_recv(3, &[]).unwrap();
    io.closed.set(true);
    let outcome = outcome.and_then(|()| stream.resume(&io));
    let outcome = outcome.and_then(|()| stream.transmit(&io)).and_then(|_| io.feed(&mut stream));
    let end = outcome.err().map_or(End::Closed, |end| *end);
    let final_bytes = stream.end(&end, &io);
    stream.flush(&io);
    let sent = io.outgoing.take().into_iter().chain(final_bytes).collect();
    Effects { end, done: io.done.take(), memory: arena.bytes(), sent }
}

fn relocate(bytes: &[u8], base: u64) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let mut rest = &mut bytes[..];
    while let Some(size) = frame::announced_size(rest).filter(|&size| size <= rest.len()) {
        let (whole, later) = rest.split_at_mut(size);
        if let Ok(mut frame) = Frame::parse(whole)
            && let Message::Write(tag)
            | Message::ReadRequest { source: tag, .. }
            | Message::AtomicRequest { target: tag, .. } = &mut frame.message
            && tag.offset < 1 << 32
        {
            tag.offset += base;
            frame.encode_header(whole);
        }
        if whole.ends_with(&[0; 4]) {
            frame::set_crc(whole);
        }
        rest = later;
    }
    bytes
}
