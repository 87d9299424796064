//! `flow=credits`, which keeps a send on iWARP from arriving before its receive is posted.
//!
//! Each end has a mailbox: one word of registered memory, whose address the peer learns from the
//! trailer on the private data. An update is an RDMA write of our count of receives into the peer's
//! mailbox. This module holds that memory and says what to post; [`state`] does the counting.
#![forbid(unsafe_code)]

mod state;

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Release},
};

use self::state::{CreditState, Role};
pub use self::state::{Due, Recheck, RecvCounts};
use super::{buffer::RegisteredBuffer, pd::Pd};
use crate::{
    error::Result,
    transport::{Access, Remote, Sge, trailer::Trailer},
};

/// Entries of the send queue that only updates use, so that a full queue cannot hold one back.
pub const UPDATE_SLOTS: u32 = 16;
/// One update in this many is signalled, and its completion frees the slots of them all.
const UPDATES_PER_SIGNAL: u32 = UPDATE_SLOTS / 2;
const WORD: u32 = 8;

/// The words of [`Credits::buffer`]: our mailbox, a source for each update slot, and a sink for
/// [`Credits::mailbox_read`].
const MAILBOX: u32 = 0;
const FIRST_SOURCE: u32 = 1;
const READ_SINK: u32 = FIRST_SOURCE + UPDATE_SLOTS;

/// Where a QP's receives are posted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecvQueue {
    Own,
    /// An SRQ. Its receives cannot be promised to one peer, so they are not counted.
    Shared,
}

/// One end of a connection with credits.
pub struct Credits {
    pub state: CreditState,
    buffer: RegisteredBuffer,
    /// Known once the peer's trailer has arrived.
    peer_mailbox: Option<Remote>,
    recv_queue: RecvQueue,
    is_established: bool,
    updates: u32,
    free_slots: u32,
}

/// An RDMA write of our count, from our buffer to the peer's mailbox.
pub struct Update {
    pub local: Sge,
    pub remote: Remote,
    pub is_signalled: bool,
}

impl Credits {
    /// The passive end has the peer's `offer`.
    pub fn new(pd: &Arc<Pd>, recv_queue: RecvQueue, offer: Option<Trailer>) -> Result<Self> {
        let access = Access {
            local_write: true,
            remote_read: true,
            remote_write: true,
            ..Access::default()
        };
        let mut credits = Self {
            state: CreditState::new(if offer.is_some() { Role::Passive } else { Role::Active }),
            buffer: RegisteredBuffer::new(pd, ((READ_SINK + 1) * WORD) as usize, access)?,
            peer_mailbox: None,
            recv_queue,
            is_established: false,
            updates: 0,
            free_slots: UPDATE_SLOTS,
        };
        if let Some(offer) = offer {
            credits.on_peer_trailer(offer);
        }
        Ok(credits)
    }

    /// `None` if our receives are not counted.
    pub fn recv_counts(&self) -> Option<Arc<RecvCounts>> {
        (self.recv_queue == RecvQueue::Own).then(|| self.state.receives.clone())
    }

    /// Our trailer, which advertises the receives that have been posted so far.
    pub fn trailer(&mut self) -> Trailer {
        let receives = (self.recv_queue == RecvQueue::Own).then_some(self.state.advertise());
        Trailer { mailbox: self.buffer.remote(), receives }
    }

    pub fn on_peer_trailer(&mut self, trailer: Trailer) {
        self.peer_mailbox = Some(trailer.mailbox);
        self.state.set_initial_limit(trailer.receives);
    }

    pub fn has_peer_agreed(&self) -> bool {
        self.peer_mailbox.is_some()
    }

    /// Updates may be sent from now on, if the peer has agreed.
    pub fn on_established(&mut self) {
        self.is_established = self.has_peer_agreed();
    }

    pub fn read_mailbox(&mut self) {
        self.state.on_update(u64::from_be(self.buffer.words()[MAILBOX as usize].load(Acquire)));
    }

    pub fn awaits_first_update(&self) -> bool {
        self.is_established && !self.state.may_transmit()
    }

    pub fn due(&self) -> Due {
        if self.is_established { self.state.due() } else { Due::Never }
    }

    pub fn is_out_of_slots(&self) -> bool {
        self.free_slots == 0
    }

    pub fn on_update_completed(&mut self) {
        self.free_slots += UPDATES_PER_SIGNAL;
    }

    /// The write that advertises our count, if a slot is free. The caller must post it.
    pub fn next_update(&mut self) -> Option<Update> {
        let remote = self.peer_mailbox.filter(|_| !self.is_out_of_slots())?;
        (self.updates, self.free_slots) = (self.updates.wrapping_add(1), self.free_slots - 1);
        let source = FIRST_SOURCE + self.updates % UPDATE_SLOTS;
        self.buffer.words()[source as usize].store(self.state.next_update().to_be(), Release);
        let is_signalled = self.updates.is_multiple_of(UPDATES_PER_SIGNAL);
        Some(Update { local: self.word(source), remote, is_signalled })
    }

    /// The sink and the source for an RDMA read of the peer's mailbox. That read's completion shows
    /// that the peer has placed all earlier data.
    pub fn mailbox_read(&self) -> Option<(Sge, Remote)> {
        Some((self.word(READ_SINK), self.peer_mailbox?))
    }

    fn word(&self, index: u32) -> Sge {
        self.buffer.segment((index * WORD) as usize, WORD)
    }
}
