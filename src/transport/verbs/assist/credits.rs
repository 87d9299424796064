//! One end of `flow=credits`: the ledger, and the memory through which the counts travel.
#![forbid(unsafe_code)]

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Release},
};

use super::{
    ledger::{Due, Ledger, Role},
    pinned::Pinned,
    queue::{Charge, SendQueue},
};
use crate::{
    error::Result,
    transport::{Flags, Operation, Remote, Work, trailer::Trailer, verbs::memory::Zone},
};

/// Entries of the send queue that only our writes use, so that a full queue cannot keep one back.
pub const SLOTS: u32 = 16;
/// One write in so many is signalled, and its completion frees their entries.
const WRITES_PER_SIGNAL: u32 = SLOTS / 2;
const WORD: u32 = 8;

pub struct Credits {
    pub ledger: Ledger,
    /// Word 0 is our mailbox. Each slot's write has one of the following words as its source.
    /// The word after those is where a probe reads to.
    page: Pinned,
    peer: Option<Remote>,
    is_counted: bool,
    is_established: bool,
    writes: u32,
    free_slots: u32,
}

impl Credits {
    /// `is_counted`: the channel has a receive queue of its own. `offer` makes it the passive end.
    pub fn new(zone: &Arc<Zone>, is_counted: bool, offer: Option<Trailer>) -> Result<Self> {
        let mut credits = Self {
            ledger: Ledger::new(if offer.is_some() { Role::Passive } else { Role::Active }),
            page: Pinned::new(zone, ((2 + SLOTS) * WORD) as usize, true)?,
            peer: None,
            is_counted,
            is_established: false,
            writes: 0,
            free_slots: SLOTS,
        };
        offer.inspect(|&offer| credits.agree(offer));
        Ok(credits)
    }

    pub fn trailer(&mut self) -> Trailer {
        let receives = self.is_counted.then_some(self.ledger.open());
        Trailer { mailbox: self.page.remote(), receives }
    }

    pub fn agree(&mut self, peer: Trailer) {
        self.peer = Some(peer.mailbox);
        self.ledger.agree(peer.receives);
    }

    /// Says whether the peer has agreed.
    pub fn establish(&mut self) -> bool {
        self.is_established = self.peer.is_some();
        self.is_established
    }

    pub fn listen(&mut self) {
        self.ledger.hear(u64::from_be(self.page.words()[0].load(Acquire)));
    }

    pub fn awaits_greeting(&self) -> bool {
        self.is_established && self.ledger.is_muted()
    }

    pub fn due(&self) -> Due {
        if self.is_established { self.ledger.due() } else { Due::Never }
    }

    pub fn is_out_of_slots(&self) -> bool {
        self.free_slots == 0
    }

    pub fn note_completion(&mut self) {
        self.free_slots += WRITES_PER_SIGNAL;
    }

    /// Reads the peer's mailbox, as [`SendQueue::pass`] does.
    pub fn probe(&self, queue: &mut SendQueue, barrier: &mut Option<u32>) -> Result<bool> {
        let Some(peer) = self.peer else { return Ok(true) };
        let segments = &[self.page.segment(((1 + SLOTS) * WORD) as usize, WORD)];
        let operation = Operation::Read(peer);
        queue.pass(barrier, Work { operation, segments, length: WORD, ..Work::nothing(0) })
    }

    /// Writes our count to the peer's mailbox, if a slot is free.
    pub fn tell(&mut self, queue: &mut SendQueue) -> Result<()> {
        let Some(peer) = self.peer.filter(|_| !self.is_out_of_slots()) else { return Ok(()) };
        (self.writes, self.free_slots) = (self.writes.wrapping_add(1), self.free_slots - 1);
        let source = 1 + (self.writes % SLOTS) as usize;
        self.page.words()[source].store(self.ledger.speak().to_be(), Release);
        let is_signalled = self.writes.is_multiple_of(WRITES_PER_SIGNAL);
        let work = Work {
            id: queue.track(is_signalled.then_some(Charge::Credits)),
            operation: Operation::Write(peer),
            segments: &[self.page.segment(source * WORD as usize, WORD)],
            length: WORD,
            flags: Flags::default().signalled_if(is_signalled),
        };
        queue.hidden.post(work)
    }
}
