//! Completion queues. A thread that sleeps on one does the socket work itself.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::engine::Engine;
use crate::{
    error::Result,
    sync::Mutex,
    sys::EventFd,
    transport::{self, Notifier, Outcome, WaitMode, Wc},
};

#[derive(Clone, Copy)]
pub struct Cqe {
    pub id: u64,
    pub outcome: Outcome,
    pub length: u32,
    pub qp_num: u32,
}

impl Wc for Cqe {
    fn blank() -> Self {
        Self { id: 0, outcome: Outcome::Done, length: 0, qp_num: 0 }
    }

    fn wr_id(&self) -> u64 {
        self.id
    }

    fn is_plain(&self) -> bool {
        self.outcome == Outcome::Done
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }

    fn byte_len(&self) -> u32 {
        self.length
    }

    fn qp_num(&self) -> u32 {
        self.qp_num
    }
}

pub struct Cq {
    engine: Arc<Engine>,
    pub(super) queue: Arc<CqBuffer>,
}

/// The side of a completion queue that connections see.
pub struct CqBuffer {
    state: Mutex<CqState>,
    eventfd: EventFd,
}

#[derive(Default)]
struct CqState {
    entries: VecDeque<Cqe>,
    /// The depths of the work queues that report here.
    reserved: usize,
    caller: Notification,
    descriptor: Notification,
    /// The caller is blocked, or about to be. Otherwise it needs no eventfd to be notified.
    asleep: bool,
    /// Whether the eventfd is set.
    is_readable: bool,
}

#[derive(Default)]
struct Notification {
    /// `Some(true)` if only solicited and failed completions count.
    armed: Option<bool>,
    is_pending: bool,
}

impl Notification {
    #[inline]
    fn trigger(&mut self, urgent: bool) {
        self.is_pending |=
            self.armed.take_if(|solicited_only| urgent || !*solicited_only).is_some();
    }
}

impl CqBuffer {
    #[inline]
    pub fn push(&self, entry: Cqe, solicited: bool) {
        let urgent = solicited || matches!(entry.outcome, Outcome::Failed(_));
        self.change(|state| {
            state.entries.push_back(entry);
            state.caller.trigger(urgent);
            state.descriptor.trigger(urgent);
        });
    }

    /// Makes room for a work queue of `depth`, so that `push` need not allocate.
    pub fn reserve(self: &Arc<Self>, depth: u32) -> Result<Reservation> {
        let reservation = Reservation { queue: self.clone(), depth: AtomicU32::new(0) };
        reservation.extend(depth).map(|()| reservation)
    }

    #[inline]
    fn take(&self, batch: &mut [Cqe]) -> usize {
        let entries = &mut self.state.lock().entries;
        let count = batch.len().min(entries.len());
        if count > 0 {
            batch.iter_mut().zip(entries.drain(..count)).for_each(|(to, entry)| *to = entry);
        }
        count
    }

    /// The eventfd follows the state under its lock, so no wake-up is lost and none is left over.
    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut CqState) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let is_readable = state.descriptor.is_pending || (state.asleep && state.caller.is_pending);
        if is_readable != state.is_readable {
            state.is_readable = is_readable;
            if is_readable { self.eventfd.set() } else { self.eventfd.clear() }
        }
        result
    }
}

/// A work queue's room in a completion queue.
pub struct Reservation {
    pub queue: Arc<CqBuffer>,
    /// Changes only under the queue's lock.
    depth: AtomicU32,
}

impl Reservation {
    pub fn extend(&self, depth: u32) -> Result<()> {
        let mut state = self.queue.state.lock();
        let reserved = state.reserved + depth.saturating_sub(self.depth.load(Relaxed)) as usize;
        let more = reserved.saturating_sub(state.entries.len());
        state.entries.try_reserve(more)?;
        state.reserved = reserved;
        self.depth.fetch_max(depth, Relaxed);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.queue.state.lock().reserved -= *self.depth.get_mut() as usize;
    }
}

impl Cq {
    pub(super) fn new(engine: Arc<Engine>) -> Result<Self> {
        let queue = Arc::new(CqBuffer { state: Mutex::default(), eventfd: EventFd::new()? });
        Ok(Self { engine, queue })
    }

    /// What a connection does when an operation has succeeded.
    #[cfg(loom)]
    pub fn complete(&self, id: u64) {
        self.queue.push(Cqe { id, ..Cqe::blank() }, false);
    }
}

impl transport::Cq for Cq {
    type Entry = Cqe;
    type Sleep = Sleep;

    #[inline]
    fn poll(&self, batch: &mut [Cqe]) -> usize {
        self.queue.take(batch)
    }

    #[inline]
    fn queued(&self) -> usize {
        self.queue.state.lock().entries.len()
    }

    fn arm(&self, solicited_only: bool, mode: WaitMode) -> bool {
        let (was_armed, has_entries) = self.queue.change(|state| {
            let before = match mode {
                WaitMode::Caller => {
                    state.caller = Notification { armed: Some(solicited_only), is_pending: false };
                    true
                }
                WaitMode::Descriptor => {
                    let before = state.descriptor.armed;
                    state.descriptor.armed = Some(solicited_only && before != Some(false));
                    before.is_some()
                }
            };
            (before, !state.entries.is_empty())
        });
        if !was_armed {
            self.engine.expect_no_polls();
        }
        has_entries
    }

    fn begin_sleep(self: Arc<Self>) -> Sleep {
        Sleep { leads: self.engine.begin_sleep(), cq: self }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.eventfd.as_fd()
    }

    fn acknowledge(&self) -> Notifier {
        self.queue.change(|state| state.descriptor.is_pending = false);
        Notifier::Working
    }
}

pub struct Sleep {
    cq: Arc<Cq>,
    /// This thread watches the sockets, in the provider thread's place.
    leads: bool,
}

impl transport::Sleep for Sleep {
    fn is_notified(&mut self) -> bool {
        self.cq.queue.change(|state| {
            let is_pending = std::mem::take(&mut state.caller.is_pending)
                | std::mem::take(&mut state.descriptor.is_pending);
            state.asleep = !is_pending;
            is_pending
        })
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let Cq { queue, engine } = &*self.cq;
        [Some(queue.eventfd.as_fd()), self.leads.then(|| engine.data_set())]
    }

    fn wake(&mut self, [_, sockets]: [bool; 2]) {
        let Cq { queue, engine } = &*self.cq;
        queue.change(|state| state.asleep = false);
        if sockets {
            engine.poll_all();
        }
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.cq.queue.change(|state| state.asleep = false);
        self.cq.engine.end_sleep(self.leads);
    }
}
