//! Polls an EVD's CQ, and turns its completions into events: each once, in the order of its queue.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::queue::Backlog;
use crate::{
    dat::{
        ep::Ep,
        event::{DtoCompletion, Event, Opcode},
        object::Object,
        ring::{PostedWork, WorkRing},
        srq::Srq,
    },
    error::{Error, Resource, Result, ensure},
    handle::Handle,
    transport::{CompletionFlags, Cq, Flush, Outcome, Remote, Status, Transport, Wc},
};

const BATCH: usize = 32;

// A work request's id is its ring's index (23 bits), that index's generation (8 bits) and the
// operation's number (32 bits). Index 0 means a receive of an SRQ, and the number is the SRQ's slot.
const INDEX_SHIFT: u32 = 40;
const GENERATION_SHIFT: u32 = 32;
const MAX_RINGS: usize = (1 << 23) - 1;

/// A high half that no id has.
const NO_PREFIX: u32 = !0;
/// Set in the [`RingEntry::prefix`] of a UD endpoint's ring, so that the comparison for a connected
/// endpoint's completion fails for it at no further cost.
const DATAGRAM: u32 = 1 << 31;

pub struct CqPoller<T: Transport> {
    /// `None` for an EVD that takes no completions.
    cq: Option<Arc<T::Cq>>,
    /// `batch[next..filled]` have been polled, and not yet turned into events.
    next: usize,
    filled: usize,
    batch: [<T::Cq as Cq>::Entry; BATCH],
    rings: Vec<RingEntry<T>>,
    free_indices: Vec<usize>,
    /// The endpoints that receive from an SRQ, by QP number.
    pub srq_users: FxHashMap<u32, SrqUser<T>>,
}

pub struct SrqUser<T: Transport> {
    pub srq: Arc<Srq<T>>,
    /// The endpoint removes its entry when its QP goes.
    pub ep: Arc<Ep<T>>,
}

/// The two ends of an RDMA write with immediate.
#[derive(Clone, Copy)]
pub enum ImmediateEnd {
    Write,
    Receive,
}

struct RingEntry<T: Transport> {
    ring: Option<Arc<WorkRing<T>>>,
    /// The high half of the ring's ids, or `NO_PREFIX` once an operation has failed. So one
    /// comparison shows that a completion is of this ring and that nothing before it has failed.
    prefix: u32,
    generation: u8,
}

impl<T: Transport> RingEntry<T> {
    const FREE: Self = Self { ring: None, prefix: NO_PREFIX, generation: 0 };
}

fn index(id: u64) -> usize {
    (id >> INDEX_SHIFT) as usize
}

fn high_half(id: u64) -> u32 {
    (id >> GENERATION_SHIFT) as u32
}

impl<T: Transport> CqPoller<T> {
    pub fn new(cq: Option<T::Cq>) -> Self {
        Self {
            cq: cq.map(Arc::new),
            next: 0,
            filled: 0,
            batch: std::array::from_fn(|_| Wc::blank()),
            rings: vec![RingEntry::FREE],
            free_indices: Vec::new(),
            srq_users: FxHashMap::default(),
        }
    }

    pub fn cq(&self) -> Option<&Arc<T::Cq>> {
        self.cq.as_ref()
    }

    /// How many completions have been polled, and not yet turned into events.
    pub fn unread(&self) -> usize {
        self.filled - self.next
    }

    /// Adds the ring that `make` builds from a new id prefix.
    pub fn add_ring(
        &mut self,
        make: impl FnOnce(u64) -> Result<WorkRing<T>>,
    ) -> Result<Arc<WorkRing<T>>> {
        if self.free_indices.is_empty() {
            ensure(self.rings.len() < MAX_RINGS, Error::out_of(Resource::Cq))?;
            self.rings.try_reserve(1)?;
            self.free_indices.try_reserve(self.rings.len() + 1)?;
            self.free_indices.push(self.rings.len());
            self.rings.push(RingEntry::FREE);
        }
        let index = self.free_indices[self.free_indices.len() - 1];
        let entry = &mut self.rings[index];
        entry.generation = entry.generation.wrapping_add(1);
        let prefix =
            (index as u64) << INDEX_SHIFT | u64::from(entry.generation) << GENERATION_SHIFT;
        let ring = Arc::new(make(prefix)?);
        let kind = if ring.is_datagram { DATAGRAM } else { 0 };
        (entry.ring, entry.prefix) = (Some(ring.clone()), high_half(prefix) | kind);
        self.free_indices.pop();
        Ok(ring)
    }

    /// Late completions of the ring are ignored from now on.
    pub fn remove_ring(&mut self, ring: &WorkRing<T>) {
        if let Some(entry) = self.rings.get_mut(index(ring.id_prefix)) {
            (entry.ring, entry.prefix) = (None, NO_PREFIX);
            self.free_indices.push(index(ring.id_prefix));
        }
    }

    /// The index in the batch of the next completion.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.next
    }

    pub fn batch_len(&self) -> usize {
        self.filled
    }

    /// Refills the batch, which must be used up, and returns its length.
    #[inline(always)]
    pub fn poll(&mut self) -> usize {
        let filled = self.cq.as_ref().map_or(0, |cq| cq.poll(&mut self.batch));
        (self.next, self.filled) = (0, filled);
        filled
    }

    /// Takes the batch's next completion if it is the plain success of a send, receive, write or read,
    /// and its endpoint is a UD one or not, as `is_datagram` says. The flags are those of its post.
    #[inline(always)]
    pub fn take_plain(&mut self, is_datagram: bool) -> Option<(DtoCompletion, CompletionFlags)> {
        let next = self.next;
        let wc = &self.batch[next % BATCH];
        let (id, received) = (wc.wr_id(), wc.byte_len());
        if !wc.is_plain() {
            return None;
        }
        let entry = self.rings.get(index(id))?;
        let prefix = high_half(id) | if is_datagram { DATAGRAM } else { 0 };
        let ring = entry.ring.as_ref().filter(|_| entry.prefix == prefix)?;
        let PostedWork { cookie, length, opcode, flags } = ring.get_plain(id as u32)?;
        let length = if opcode == Opcode::Receive { received } else { length };
        let (ep, opcode) = (ring.ep_handle, opcode.on_endpoint(is_datagram));
        ring.finish(id as u32);
        self.next = next + 1;
        Some((DtoCompletion { ep, cookie, opcode, outcome: Outcome::Done, length }, flags))
    }

    /// Takes the batch's next completion if it is the success of that end of an RDMA write with
    /// immediate, and is not from an SRQ.
    #[inline(always)]
    pub fn take_immediate(&mut self, end: ImmediateEnd) -> Option<DtoCompletion> {
        let wc = &self.batch[self.next % BATCH];
        let (opcode, outcome) = match end {
            ImmediateEnd::Receive => (Opcode::Receive, Outcome::Written(wc.written_immediate()?)),
            ImmediateEnd::Write if wc.has_succeeded() => (Opcode::WriteImmediate, Outcome::Done),
            ImmediateEnd::Write => return None,
        };
        let (id, entry) = (wc.wr_id(), self.rings.get(index(wc.wr_id()))?);
        let ring = entry.ring.as_ref().filter(|_| entry.prefix == high_half(id))?;
        let PostedWork { cookie, length, .. } = ring.get_if(id as u32, opcode)?;
        let length = if opcode == Opcode::Receive { wc.byte_len() } else { length };
        ring.finish(id as u32);
        self.next += 1;
        Some(DtoCompletion { ep: ring.ep_handle, cookie, opcode, outcome, length })
    }

    /// Whether the batch's next completion is a receive from an SRQ.
    #[inline(always)]
    pub fn is_from_srq(&self) -> bool {
        index(self.batch[self.next % BATCH].wr_id()) == 0
    }

    /// Takes the completion of which [`Self::is_from_srq`] holds, if it is a plain success on a
    /// connected endpoint with no watermarks, and the SRQ's lock is free. It cannot panic.
    #[inline(always)]
    pub fn take_from_srq(&mut self) -> Option<DtoCompletion> {
        let wc = &self.batch[self.next % BATCH];
        if !wc.is_plain() {
            return None;
        }
        let SrqUser { srq, ep } = self.srq_users.get(&wc.qp_num())?;
        if ep.is_datagram() || ep.has_watermarks() {
            return None;
        }
        let (cookie, length) = (srq.try_finish(wc.wr_id() as u32)?, wc.byte_len());
        self.next += 1;
        let (opcode, outcome) = (Opcode::Receive, Outcome::Done);
        Some(DtoCompletion { ep: ep.handle(), cookie, opcode, outcome, length })
    }

    /// Turns every completion that has arrived into an event.
    pub fn drain(&mut self, backlog: &mut Backlog, counting: bool) {
        let mut may_have_more = true;
        loop {
            while self.next < self.filled {
                if !counting && let Some((completion, flags)) = self.take_plain(false) {
                    let notifies = !flags.has(CompletionFlags::UNSIGNALLED);
                    backlog.push(Event::Dto(completion), notifies, None);
                    continue;
                }
                self.next += 1;
                let wc = &self.batch[self.next - 1];
                let result =
                    WorkResult { outcome: wc.outcome(), received: wc.byte_len(), counting };
                match wc.wr_id() {
                    id if index(id) == 0 => {
                        self.complete_from_srq(wc.qp_num(), id as u32, result, backlog);
                    }
                    id => self.complete(id, result, backlog),
                }
            }
            if !may_have_more {
                return;
            }
            may_have_more = self.poll() == BATCH;
        }
    }

    /// Ends all that is outstanding on a ring whose QP is gone. An unsignalled request with no
    /// completion has succeeded only if the transport's own `flush` is known to be complete.
    pub fn flush(&mut self, ring: &WorkRing<T>, flush: Flush, backlog: &mut Backlog) {
        if let Some(entry) = self.rings.get_mut(index(ring.id_prefix)) {
            if flush != Flush::Done {
                entry.prefix = NO_PREFIX;
            }
            let end = ring.oldest().wrapping_add(ring.outstanding());
            finish_before(ring, end, &mut entry.prefix, backlog);
        }
    }

    fn complete(&mut self, id: u64, mut result: WorkResult, backlog: &mut Backlog) {
        let Some(RingEntry { ring: Some(ring), prefix, .. }) = self.rings.get_mut(index(id)) else {
            return;
        };
        let number = id as u32;
        if high_half(ring.id_prefix) != high_half(id) || !ring.is_outstanding(number) {
            return;
        }
        finish_before(ring, number, prefix, backlog);
        match result.outcome {
            Outcome::Failed(status)
                if is_fatal(ring.get(number).opcode.on_endpoint(ring.is_datagram), status) =>
            {
                *prefix = NO_PREFIX
            }
            _ if *prefix == NO_PREFIX => result = WorkResult::FLUSHED,
            _ => {}
        }
        finish_oldest(ring, result, backlog);
    }

    fn complete_from_srq(&self, qp_num: u32, slot: u32, result: WorkResult, backlog: &mut Backlog) {
        let Some(user) = self.srq_users.get(&qp_num) else { return };
        let (Some(cookie), ep) = (user.srq.finish(slot), &user.ep) else { return };
        let work = PostedWork::receive(cookie, CompletionFlags::NONE);
        let completion = result.of(ep.handle(), ep.is_datagram(), work);
        ep.note_srq_receive();
        result.notify(|| Some(ep.clone()), &completion, None);
        backlog.push(Event::Dto(completion), true, Some(user.srq.handle()));
    }
}

/// Ends the operations before `end`, for which there was no completion. Unsignalled ones have
/// succeeded, up to the first signalled one or an earlier failure. The rest are flushed.
fn finish_before<T: Transport>(
    ring: &WorkRing<T>,
    end: u32,
    prefix: &mut u32,
    backlog: &mut Backlog,
) {
    while ring.oldest() != end {
        if *prefix != NO_PREFIX && !ring.is_signalled(ring.oldest()) {
            ring.finish(ring.oldest());
        } else {
            *prefix = NO_PREFIX;
            finish_oldest(ring, WorkResult::FLUSHED, backlog);
        }
    }
}

/// Ends the ring's oldest operation, and queues its event unless that is suppressed.
fn finish_oldest<T: Transport>(ring: &WorkRing<T>, result: WorkResult, backlog: &mut Backlog) {
    let (work, remote) = (ring.get(ring.oldest()), ring.remote(ring.oldest()));
    ring.finish(ring.oldest());
    let completion = result.of(ring.ep_handle, ring.is_datagram, work);
    result.notify(|| ring.ep.upgrade(), &completion, remote.map(|remote| (remote, work.length)));
    let status = match result.outcome {
        Outcome::Failed(status) => Err(status),
        _ => Ok(()),
    };
    let event = match work.opcode {
        Opcode::Nop => return,
        Opcode::Bind => match ring.binds.lock().pop_front() {
            Some(bind) => Event::Bind { rmr: bind.rmr, cookie: work.cookie, result: status },
            None => return,
        },
        _ => Event::Dto(completion),
    };
    if status.is_err() || work.flags.signalled() || work.opcode == Opcode::Receive {
        let notifies = status.is_err() || !work.flags.has(CompletionFlags::UNSIGNALLED);
        backlog.push(event, notifies, None);
    }
}

/// Whether a failure stops the QP. Anyone may send a UD endpoint a datagram that is too long for its
/// receive, and that fails the receive alone. With an SRQ, the status then blames the sender.
fn is_fatal(opcode: Opcode, status: Status) -> bool {
    !matches!((opcode, status), (Opcode::ReceiveUd, Status::LocalLength | Status::RemoteOperation))
}

/// How one operation ended.
#[derive(Clone, Copy)]
struct WorkResult {
    outcome: Outcome,
    /// The length, if it is a receive that succeeded.
    received: u32,
    /// Whether the IA's counters are running.
    counting: bool,
}

impl WorkResult {
    const FLUSHED: Self =
        Self { outcome: Outcome::Failed(Status::Flushed), received: 0, counting: false };

    fn of(
        self,
        ep: Handle,
        is_datagram: bool,
        PostedWork { cookie, length, opcode, .. }: PostedWork,
    ) -> DtoCompletion {
        let (outcome, length) = match self.outcome {
            Outcome::Failed(_) => (self.outcome, 0),
            // A datagram's flags may look like an invalidation, and mean a checksum.
            _ if opcode == Opcode::Receive && is_datagram => (Outcome::Done, self.received),
            _ if opcode == Opcode::Receive => (self.outcome, self.received),
            _ => (Outcome::Done, length),
        };
        DtoCompletion { ep, cookie, opcode: opcode.on_endpoint(is_datagram), outcome, length }
    }

    /// Tells the endpoint of a failure, and of a success while it counts them. `access` is the
    /// place in the peer's memory that the operation named, with its length.
    fn notify<T: Transport>(
        self,
        ep: impl FnOnce() -> Option<Arc<Ep<T>>>,
        completion: &DtoCompletion,
        access: Option<(Remote, u32)>,
    ) {
        if (self.counting || matches!(self.outcome, Outcome::Failed(_)))
            && let Some(ep) = ep()
        {
            match self.outcome {
                Outcome::Failed(Status::Flushed) => ep.note_flush(),
                Outcome::Failed(status) if is_fatal(completion.opcode, status) => {
                    ep.note_failure(completion.opcode, status, access);
                }
                _ => ep.count_receive(completion),
            }
        }
    }
}
