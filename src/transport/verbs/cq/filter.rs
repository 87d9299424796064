//! Sees each completion before the caller does, for two purposes.
//!
//! It intercepts the completions of the emulation's work requests. Such a request has an internal
//! `wr_id`: the high half is its handler's [`HandlerId`], whose top bit is set, and the low half is a
//! token that the handler chooses. A receive that is only counted keeps the caller's `wr_id`.
//!
//! And it holds back the completions of a QP that is still connecting: see [`super::hold`].
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use rdma_sys::{ibv_wc, ibv_wc_opcode::IBV_WC_RECV, ibv_wc_status::IBV_WC_SUCCESS};
use rustc_hash::FxHashMap;

use crate::transport::Wc;

const INTERNAL: u32 = 1 << 31;
const BATCH: usize = 16;

pub trait CqeHandler: Send + Sync {
    /// May rewrite `wc` for the caller. It runs under the filter's lock, so it must not use a CQ.
    fn handle(&self, token: u32, wc: &mut ibv_wc) -> Verdict;
}

/// Whether the caller sees a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Deliver,
    Discard,
}

/// Called for each successful receive of one QP. It runs under the filter's lock, so it must not
/// use a CQ.
pub type RecvCounter = Box<dyn Fn() + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(u32);

impl HandlerId {
    pub fn unique() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Relaxed) | INTERNAL)
    }

    pub fn wr_id(self, token: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(token)
    }
}

#[derive(Default)]
pub struct CqeFilter {
    handlers: FxHashMap<HandlerId, Weak<dyn CqeHandler>>,
    /// By QP number.
    recv_counters: FxHashMap<u32, RecvCounter>,
    /// Completions that have passed the filter and await the caller's poll. They are older than all
    /// that the device still has.
    ready: VecDeque<ibv_wc>,
    /// By QP number.
    holds: FxHashMap<u32, HeldCompletions>,
}

struct HeldCompletions {
    completions: Vec<ibv_wc>,
    /// Called for the first successful receive, under the filter's lock.
    on_message: Option<Box<dyn FnOnce() + Send>>,
}

impl CqeFilter {
    pub fn register(&mut self, handler_id: HandlerId, handler: Weak<dyn CqeHandler>) {
        if self.handlers.len() == self.handlers.capacity() {
            self.handlers.retain(|_, handler| handler.strong_count() > 0);
        }
        self.handlers.insert(handler_id, handler);
    }

    pub fn set_recv_counter(&mut self, qp_num: u32, counter: Option<RecvCounter>) {
        match counter {
            Some(counter) => self.recv_counters.insert(qp_num, counter),
            None => self.recv_counters.remove(&qp_num),
        };
    }

    /// Keeps the completions of this QP from the caller until [`Self::release`].
    pub fn hold(&mut self, qp_num: u32, on_message: Box<dyn FnOnce() + Send>) {
        let held = HeldCompletions { completions: Vec::new(), on_message: Some(on_message) };
        self.holds.insert(qp_num, held);
    }

    /// Ends a hold, and returns how many completions it had. The next poll returns them in order.
    pub fn release(&mut self, qp_num: u32) -> usize {
        let completions = self.holds.remove(&qp_num).map_or(Vec::new(), |held| held.completions);
        let count = completions.len();
        self.ready.extend(completions);
        count
    }

    /// Whether a poll that bypasses the filter would give the same result. Once a handler has been
    /// registered, that is never so again.
    pub fn is_idle(&self) -> bool {
        self.handlers.is_empty() && self.holds.is_empty() && self.ready.is_empty()
    }

    /// Fills the front of `batch` with the caller's completions, and returns how many.
    pub fn poll(
        &mut self,
        batch: &mut [ibv_wc],
        poll_device: impl Fn(&mut [ibv_wc]) -> usize,
    ) -> usize {
        let filled = batch.len().min(self.ready.len());
        for (slot, wc) in batch.iter_mut().zip(self.ready.drain(..filled)) {
            *slot = wc;
        }
        filled + self.fill(&mut batch[filled..], &poll_device)
    }

    /// Empties the device's CQ through the filter, and keeps the caller's completions for its next
    /// poll.
    pub fn drain(&mut self, poll_device: impl Fn(&mut [ibv_wc]) -> usize) {
        let mut batch: [ibv_wc; BATCH] = std::array::from_fn(|_| ibv_wc::blank());
        let mut filled = BATCH;
        while filled == BATCH {
            filled = self.fill(&mut batch, &poll_device);
            let taken = batch[..filled].iter_mut().map(|wc| mem::replace(wc, ibv_wc::blank()));
            self.ready.extend(taken);
        }
    }

    /// Passes a completion that we made up through the filter, after those that were drained.
    pub fn append(&mut self, mut wc: ibv_wc) {
        if self.run_handlers(&mut wc) == Verdict::Deliver {
            self.ready.push_back(wc);
        }
    }

    /// Leaves `batch` short only if the device has no more.
    fn fill(
        &mut self,
        batch: &mut [ibv_wc],
        poll_device: &impl Fn(&mut [ibv_wc]) -> usize,
    ) -> usize {
        let mut kept = 0;
        while kept < batch.len() {
            let polled = kept..kept + poll_device(&mut batch[kept..]);
            for index in polled.clone() {
                let wc = &mut batch[index];
                if self.run_handlers(wc) == Verdict::Discard {
                    continue;
                }
                if let Some(held) = self.holds.get_mut(&wc.qp_num) {
                    held.push(mem::replace(wc, ibv_wc::blank()));
                } else {
                    batch.swap(kept, index);
                    kept += 1;
                }
            }
            if polled.end < batch.len() {
                break;
            }
        }
        kept
    }

    fn run_handlers(&self, wc: &mut ibv_wc) -> Verdict {
        if is_successful_recv(wc)
            && let Some(counter) = self.recv_counters.get(&wc.qp_num)
        {
            counter();
        }
        let (handler_id, token) = ((wc.wr_id >> 32) as u32, wc.wr_id as u32);
        if handler_id & INTERNAL == 0 {
            return Verdict::Deliver;
        }
        let handler = self.handlers.get(&HandlerId(handler_id)).and_then(Weak::upgrade);
        handler.map_or(Verdict::Discard, |handler| handler.handle(token, wc))
    }
}

impl HeldCompletions {
    fn push(&mut self, wc: ibv_wc) {
        if let Some(on_message) = self.on_message.take_if(|_| is_successful_recv(&wc)) {
            on_message();
        }
        self.completions.push(wc);
    }
}

fn is_successful_recv(wc: &ibv_wc) -> bool {
    wc.status == IBV_WC_SUCCESS && wc.opcode & IBV_WC_RECV != 0
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, sync::Arc};

    use super::*;

    /// Discards odd tokens, and delivers an even one as the `wr_id`.
    struct Evens;

    impl CqeHandler for Evens {
        fn handle(&self, token: u32, wc: &mut ibv_wc) -> Verdict {
            wc.wr_id = token.into();
            if token.is_multiple_of(2) { Verdict::Deliver } else { Verdict::Discard }
        }
    }

    #[test]
    fn order_is_kept_and_a_short_batch_means_the_end() {
        let (mut filter, handler_id, handler) =
            (CqeFilter::default(), HandlerId::unique(), Arc::new(Evens));
        filter.register(handler_id, Arc::downgrade(&handler) as _);
        let device = RefCell::new(VecDeque::new());
        let poll_device = |batch: &mut [ibv_wc]| {
            let ids = std::iter::from_fn(|| device.borrow_mut().pop_front());
            batch.iter_mut().zip(ids).map(|(wc, id)| wc.wr_id = id).count()
        };
        device.borrow_mut().extend((0..50).map(|token| handler_id.wr_id(token)));
        filter.drain(poll_device);
        let orphan = HandlerId::unique().wr_id(52);
        device
            .borrow_mut()
            .extend([50, orphan].into_iter().chain((51..70).map(|it| handler_id.wr_id(it))));

        let (mut batch, mut seen) = ([(); 4].map(|()| ibv_wc::blank()), Vec::new());
        let mut filled = batch.len();
        while filled == batch.len() {
            filled = filter.poll(&mut batch, poll_device);
            seen.extend(batch[..filled].iter().map(Wc::wr_id));
        }
        assert_eq!(seen, (0..70).step_by(2).collect::<Vec<_>>());
    }

    #[test]
    fn a_hold_delays_only_its_own_qp_and_keeps_the_order() {
        let mut filter = CqeFilter::default();
        let device = RefCell::new(VecDeque::new());
        let poll = |filter: &mut CqeFilter, arrivals: &[(u32, u64)]| {
            device.borrow_mut().extend(arrivals.iter().copied());
            let mut batch = [(); 8].map(|()| ibv_wc::blank());
            let filled = filter.poll(&mut batch, |batch| {
                let arrivals = std::iter::from_fn(|| device.borrow_mut().pop_front());
                batch.iter_mut().zip(arrivals).map(|(wc, it)| (wc.qp_num, wc.wr_id) = it).count()
            });
            batch[..filled].iter().map(Wc::wr_id).collect::<Vec<_>>()
        };
        filter.hold(7, Box::new(|| ()));
        assert_eq!(poll(&mut filter, &[(7, 1), (8, 2), (7, 3)]), [2]);
        assert_eq!(filter.release(7), 2);
        assert!(!filter.is_idle());
        assert_eq!(poll(&mut filter, &[(7, 4)]), [1, 3, 4]);
        assert!(filter.is_idle());
    }
}
