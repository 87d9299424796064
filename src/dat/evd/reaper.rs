//! Turns a transport's completions into events, each exactly once and in the order of its queue.
#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use dat_sys::*;
use rustc_hash::FxHashMap;

use super::queue::Backlog;
use crate::{
    dat::{
        ep::Ep,
        event::{Event, Transfer},
        object::Object,
        ring::{HIDDEN, Posted, Ring},
        srq::Srq,
    },
    error::{Error, Result, ensure},
    handle::Handle,
    transport::{Completion, Completions, Flags, Outcome, Status, Transport},
};

const BATCH: usize = 32;

// An id is a member's index (23 bits), its generation (8 bits) and the operation's
// number (32 bits). Index 0 means a receive of an SRQ, and the number is then the SRQ's slot.
const INDEX_SHIFT: u32 = 40;
const GENERATION_SHIFT: u32 = 32;
const MAX_MEMBERS: usize = 1 << 23;

type Entry<T> = <<T as Transport>::Completions as Completions>::Entry;
type Sharer<T> = (Arc<Srq<T>>, Weak<Ep<T>>);

pub struct Reaper<T: Transport> {
    source: Option<Arc<T::Completions>>,
    /// `batch[next..filled]` are polled and not yet looked at.
    next: usize,
    filled: usize,
    batch: [Entry<T>; BATCH],
    members: Vec<Member<T>>,
    vacancies: Vec<usize>,
    /// The endpoints that draw on an SRQ, by channel number.
    pub shared: FxHashMap<u32, Sharer<T>>,
}

struct Member<T: Transport> {
    ring: Option<Arc<Ring<T>>>,
    /// The high half of the ring's ids while all its work has succeeded; otherwise no id's.
    healthy: u32,
    generation: u8,
}

const UNHEALTHY: u32 = !0;

impl<T: Transport> Member<T> {
    const VACANT: Self = Self { ring: None, healthy: UNHEALTHY, generation: 0 };
}

fn index(id: u64) -> usize {
    (id >> INDEX_SHIFT) as usize
}

fn high_half(id: u64) -> u32 {
    (id >> GENERATION_SHIFT) as u32
}

impl<T: Transport> Reaper<T> {
    pub fn new(source: Option<T::Completions>) -> Self {
        Self {
            source: source.map(Arc::new),
            next: 0,
            filled: 0,
            batch: std::array::from_fn(|_| Completion::blank()),
            members: vec![Member::VACANT],
            vacancies: Vec::new(),
            shared: FxHashMap::default(),
        }
    }

    pub fn source(&self) -> Option<&Arc<T::Completions>> {
        self.source.as_ref()
    }

    pub fn admit(&mut self, make: impl FnOnce(u64) -> Result<Ring<T>>) -> Result<Arc<Ring<T>>> {
        if self.vacancies.is_empty() {
            ensure(self.members.len() < MAX_MEMBERS, Error::resources(DAT_RESOURCE_TEVD))?;
            self.members.try_reserve(1)?;
            self.vacancies.try_reserve(self.members.len() + 1)?;
            self.vacancies.push(self.members.len());
            self.members.push(Member::VACANT);
        }
        let index = self.vacancies[self.vacancies.len() - 1];
        let member = &mut self.members[index];
        member.generation = member.generation.wrapping_add(1);
        let tag = (index as u64) << INDEX_SHIFT | u64::from(member.generation) << GENERATION_SHIFT;
        let ring = Arc::new(make(tag)?);
        (member.ring, member.healthy) = (Some(ring.clone()), high_half(tag));
        self.vacancies.pop();
        Ok(ring)
    }

    /// Late completions of the ring are ignored from now on.
    pub fn dismiss(&mut self, ring: &Ring<T>) {
        if let Some(member) = self.members.get_mut(index(ring.tag)) {
            (member.ring, member.healthy) = (None, UNHEALTHY);
            self.vacancies.push(index(ring.tag));
        }
    }

    #[inline(always)]
    pub fn position(&self) -> usize {
        self.next
    }

    pub fn end(&self) -> usize {
        self.filled
    }

    /// Refills the batch, which is used up, and says how far.
    #[inline(always)]
    pub fn poll(&mut self) -> usize {
        let filled = self.source.as_ref().map_or(0, |source| source.poll(&mut self.batch));
        (self.next, self.filled) = (0, filled);
        filled
    }

    /// Takes the batch's next completion if it is the plain success of a send, receive, write or read.
    #[inline(always)]
    pub fn take_plain(&mut self) -> Option<Transfer> {
        let next = self.next;
        let entry = &self.batch[next % BATCH];
        let (id, received) = (entry.id(), entry.length());
        if !entry.is_plain() {
            return None;
        }
        let member = self.members.get(index(id))?;
        let ring = member.ring.as_ref().filter(|_| member.healthy == high_half(id))?;
        let (cookie, length, operation) = ring.get_plain(id as u32)?;
        let length = if operation == DAT_DTO_RECEIVE { received } else { length };
        let ep = ring.ep;
        ring.finish(id as u32);
        self.next = next + 1;
        Some(Transfer { ep, cookie, status: DAT_DTO_SUCCESS, length, operation, value: 0 })
    }

    /// Turns every completion that has arrived into an event.
    pub fn collect(&mut self, backlog: &mut Backlog, counting: bool) {
        let mut more = true;
        loop {
            while self.next < self.filled {
                self.next += 1;
                let entry = &self.batch[self.next - 1];
                let report =
                    Report { outcome: entry.outcome(), received: entry.length(), counting };
                match entry.id() {
                    id if index(id) == 0 => {
                        self.reap_shared(entry.channel(), id as u32, report, backlog);
                    }
                    id => self.reap(id, report, backlog),
                }
            }
            if !more {
                return;
            }
            more = self.poll() == BATCH;
        }
    }

    /// Ends what the transport has not reported, now that it will report nothing more.
    /// Silence means success only if the transport's own flush `is_complete`.
    pub fn flush(&mut self, ring: &Ring<T>, is_complete: bool, backlog: &mut Backlog) {
        if let Some(member) = self.members.get_mut(index(ring.tag)) {
            if !is_complete {
                member.healthy = UNHEALTHY;
            }
            let end = ring.oldest().wrapping_add(ring.outstanding());
            pass_over(ring, end, &mut member.healthy, backlog);
        }
    }

    fn reap(&mut self, id: u64, mut report: Report, backlog: &mut Backlog) {
        let Some(Member { ring: Some(ring), healthy, .. }) = self.members.get_mut(index(id)) else {
            return;
        };
        let number = id as u32;
        if high_half(ring.tag) != high_half(id) || !ring.holds(number) {
            return;
        }
        pass_over(ring, number, healthy, backlog);
        match report.outcome {
            Outcome::Failed(_) => *healthy = UNHEALTHY,
            _ if *healthy == UNHEALTHY => report.outcome = Outcome::Failed(Status::Flushed),
            _ => {}
        }
        end_oldest(ring, report, backlog);
    }

    fn reap_shared(&self, channel: u32, slot: u32, report: Report, backlog: &mut Backlog) {
        let Some((srq, owner)) = self.shared.get(&channel) else { return };
        let (Some(cookie), Some(ep)) = (srq.finish(slot), owner.upgrade()) else { return };
        let flags = Flags::default();
        let posted = Posted { cookie, length: 0, operation: DAT_DTO_RECEIVE, flags };
        let transfer = report.transfer(ep.core().handle, posted);
        ep.note_shared_receive();
        report.tell(owner, &transfer);
        backlog.push(Event::Transfer(transfer), true, Some(srq.core().handle));
    }
}

/// Ends the operations before `end`, of which the transport has said nothing. That is success for
/// those that it does not report, until the first that it should have; the rest are flushed.
fn pass_over<T: Transport>(ring: &Ring<T>, end: u32, healthy: &mut u32, backlog: &mut Backlog) {
    while ring.oldest() != end {
        if *healthy != UNHEALTHY && !ring.is_reported(ring.oldest()) {
            ring.finish(ring.oldest());
        } else {
            *healthy = UNHEALTHY;
            end_oldest(ring, Report::FLUSHED, backlog);
        }
    }
}

fn end_oldest<T: Transport>(ring: &Ring<T>, report: Report, backlog: &mut Backlog) {
    let posted = ring.get(ring.oldest());
    ring.finish(ring.oldest());
    let transfer = report.transfer(ring.ep, posted);
    report.tell(&ring.owner, &transfer);
    let Transfer { cookie, status, .. } = transfer;
    let event = match posted.operation {
        HIDDEN => return,
        DAT_DTO_BIND_MW => match ring.binds.lock().pop_front() {
            Some(bind) => Event::Bind { rmr: bind.rmr, cookie, status },
            None => return,
        },
        _ => Event::Transfer(transfer),
    };
    let failed = status != DAT_DTO_SUCCESS;
    if failed || posted.flags.signalled() || posted.operation == DAT_DTO_RECEIVE {
        let notifies = failed || posted.flags.0 & DAT_COMPLETION_UNSIGNALLED_FLAG == 0;
        backlog.push(event, notifies, None);
    }
}

/// What the transport said of one operation.
#[derive(Clone, Copy)]
struct Report {
    outcome: Outcome,
    received: u32,
    counting: bool,
}

impl Report {
    const FLUSHED: Self =
        Self { outcome: Outcome::Failed(Status::Flushed), received: 0, counting: false };

    fn transfer(self, ep: Handle, posted: Posted) -> Transfer {
        let Posted { cookie, length, operation, .. } = posted;
        let done = Transfer { ep, cookie, status: DAT_DTO_SUCCESS, length, operation, value: 0 };
        let (operation, value) = match self.outcome {
            Outcome::Failed(status) => {
                return Transfer { status: status as u32, length: 0, ..done };
            }
            _ if operation != DAT_DTO_RECEIVE => return done,
            Outcome::Done => (DAT_DTO_RECEIVE, 0),
            Outcome::Written(immediate) => (DAT_IB_DTO_RECV_IMMED, immediate),
            Outcome::Immediate(immediate) => (DAT_IB_DTO_RECV_MSG_IMMED, immediate),
            Outcome::Invalidated(key) => (DAT_DTO_RECEIVE_WITH_INVALIDATE, key),
        };
        Transfer { operation, value, length: self.received, ..done }
    }

    /// Tells the endpoint what it must know: a failure, and receives while it counts them.
    fn tell<T: Transport>(self, owner: &Weak<Ep<T>>, transfer: &Transfer) {
        match self.outcome {
            Outcome::Failed(Status::Flushed) => {
                owner.upgrade().inspect(|ep| ep.note_flush());
            }
            Outcome::Failed(status) => {
                owner.upgrade().inspect(|ep| ep.note_failure(transfer.operation, status));
            }
            _ if self.counting => {
                owner.upgrade().inspect(|ep| ep.count_receive(transfer.operation, transfer.length));
            }
            _ => {}
        }
    }
}
