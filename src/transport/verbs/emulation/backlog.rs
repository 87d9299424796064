//! Requests that wait, in order, for credit or for the completion of an internal work request.
//!
//! Each post and each completion on the QP retries them. So does the device's timer thread, because
//! the consumer may make no further call.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, Instant},
};

use rdma_sys::{ibv_wc, ibv_wc_status::*};
use rustix_futex_sync::Mutex;

use super::{
    PostPath,
    send_queue::{HeldWr, Part, SendQueue, WrContext},
};
use crate::{
    error::{Error, Result},
    sys::TimerHandler,
    transport::{
        CmEvent, EventHandler, Flush, Operation, QpInitAttr, Wc,
        verbs::{
            Verbs,
            cq::{CqeHandler, FilterHandle, HandlerId, Verdict},
            credits::{Credits, Due},
            device::Device,
            mw::Mw,
            qp::Qp,
            wr::WorkRequest,
        },
    },
};

/// The interval between the timer's retries while something waits. It doubles until a request is
/// posted.
const MIN_RETRY_INTERVAL: Duration = Duration::from_micros(20);
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// How long a credit update that is [`Due::Later`] waits.
const UPDATE_DELAY: Duration = Duration::from_millis(10);

/// The CQ's filter calls us with its own lock held, so we never use the CQ while we hold ours.
pub struct SendBacklog {
    this: Weak<Self>,
    device: Arc<Device>,
    cq_filter: FilterHandle,
    handler: EventHandler<CmEvent>,
    /// Credit that posts may spend without our lock, while nothing waits. Only posts touch it, and
    /// they never overlap.
    reserved_credit: AtomicU32,
    /// `None` once the `ConnectedQp` has been dropped.
    state: Mutex<Option<BacklogState>>,
}

struct BacklogState {
    queue: SendQueue,
    credits: Option<Credits>,
    held: VecDeque<HeldWr>,
    /// An internal `wr_id` for each request that was still held when the disconnect began.
    cancelled: Vec<u64>,
    /// The token of the read that [`SendBacklog::poll_delivery`] has posted.
    delivery_barrier: Option<u32>,
    has_posted: bool,
    phase: BacklogPhase,
    /// When the timer thread next calls us.
    wakeup: Option<Instant>,
    retry_interval: Duration,
    /// When a credit update that is [`Due::Later`] is sent.
    update_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BacklogPhase {
    Running,
    /// The device has refused a held request or a credit update, and the handler has not been told
    /// yet.
    Refused,
    /// The QP has failed. Requests are held until the disconnect flushes them.
    Broken,
    /// A disconnect has begun.
    Stopped,
}

impl SendBacklog {
    pub fn new(
        attr: &QpInitAttr<'_, Verbs>,
        qp: &Arc<Qp>,
        credits: Option<Credits>,
        handler: EventHandler<CmEvent>,
    ) -> Result<Arc<Self>> {
        let handler_id = HandlerId::unique();
        let state = BacklogState {
            queue: SendQueue::new(qp, attr.pd, handler_id)?,
            credits,
            held: VecDeque::new(),
            cancelled: Vec::new(),
            delivery_barrier: None,
            has_posted: false,
            phase: BacklogPhase::Running,
            wakeup: None,
            retry_interval: MIN_RETRY_INTERVAL,
            update_at: None,
        };
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            device: qp.device().clone(),
            cq_filter: attr.requests.register_handler(handler_id, this.clone()),
            handler,
            reserved_credit: AtomicU32::new(0),
            state: Mutex::new(Some(state)),
        }))
    }

    /// Whether a request that needs no other emulation may go straight to the device. If it does,
    /// [`Self::spend_reserved_credit`] must follow.
    #[inline]
    pub fn has_reserved_credit(&self) -> bool {
        self.reserved_credit.load(Relaxed) > 0
    }

    #[inline]
    pub fn spend_reserved_credit(&self, operation: &Operation<'_, Mw>) {
        let cost = operation.uses_receive().into();
        self.reserved_credit
            .store(self.reserved_credit.load(Relaxed).saturating_sub(cost), Relaxed);
    }

    /// Posts or holds `wr`, which has no empty segment, and returns the path of the next request.
    pub fn post(&self, wr: WorkRequest<'_>) -> Result<PostPath> {
        // A piece keeps its spare slot until its completion is polled, and the consumer may never
        // poll.
        if self.state.lock().as_ref().is_some_and(|state| state.queue.is_out_of_spare_slots()) {
            self.cq_filter.drain([]);
        }
        let post = |state: &mut BacklogState| {
            let unspent = self.reserved_credit.swap(0, Relaxed);
            if let Some(credits) = &mut state.credits {
                credits.state.unreserve(unspent);
            }
            state.advance();
            let is_next = state.held.is_empty() && state.may_post(&wr.operation);
            if is_next && state.queue.can_post_unchanged(&wr)
                || state.phase == BacklogPhase::Stopped
            {
                state.queue.builder.post_send(wr)?;
                state.on_posted(wr.operation.uses_receive());
            } else {
                state.held.try_reserve(1)?;
                state.held.push_back(state.queue.hold(wr)?);
                state.advance();
            }
            let is_busy = !state.held.is_empty() || state.queue.has_reads_in_flight();
            if let Some(credits) = state.credits.as_mut().filter(|_| !is_busy) {
                self.reserved_credit.store(credits.state.reserve_all(), Relaxed);
            }
            Ok(if is_busy || state.credits.is_some() {
                PostPath::Emulated
            } else {
                PostPath::Direct
            })
        };
        self.with_state(post).unwrap_or(Err(Error::Internal))
    }

    /// Sends a credit update if one is due, and returns the path of the next receive.
    pub fn send_due_update(&self) -> PostPath {
        self.with_credits(|_| PostPath::Emulated).unwrap_or(PostPath::Direct)
    }

    /// Runs `action` if credits are in use, and then posts all that can go.
    pub fn with_credits<R>(&self, action: impl FnOnce(&mut Credits) -> R) -> Option<R> {
        self.with_state(|state| {
            let result = state.credits.as_mut().map(action);
            state.advance();
            result
        })?
    }

    /// Whether the next request is held for lack of credit. `None` while another thread has our lock.
    pub fn lacks_credit(&self) -> Option<bool> {
        Some(self.state.try_lock()?.as_ref().is_some_and(|state| {
            state.held.front().is_some_and(|held| held.operation().uses_receive())
                && state.credits.as_ref().is_some_and(|credits| !credits.state.has_credit())
        }))
    }

    pub fn disable_credits(&self) {
        self.with_state(|state| state.credits = None);
    }

    /// The first step of a disconnect: no held request and no credit update is posted from now on.
    pub fn stop(&self) {
        self.with_state(|state| {
            state.phase = BacklogPhase::Stopped;
            state.cancelled =
                state.held.drain(..).map(|held| state.queue.wr_id_for(held.id)).collect();
        });
    }

    /// Ready once the peer has placed all that we sent, or if that cannot or need not be known. With
    /// credits, an update from the peer may arrive after we have closed, which on some drivers loses
    /// our unsent data. So the first call posts an RDMA read, which the peer answers only when it has
    /// placed everything before it.
    pub fn poll_delivery(&self) -> Poll<()> {
        self.cq_filter.drain([]);
        let poll = |state: &mut BacklogState| {
            let BacklogState { credits, queue, has_posted, delivery_barrier, .. } = state;
            let read =
                credits.as_ref().filter(|_| *has_posted && queue.qp.is_rts())?.mailbox_read()?;
            queue.poll_barrier(delivery_barrier, Some(read)).ok()
        };
        self.with_state(poll).flatten().unwrap_or(Poll::Ready(()))
    }

    /// The last step of a disconnect: reports the requests that [`Self::stop`] cancelled as flushed,
    /// after those that the device flushes.
    pub fn flush_cancelled(&self, flush: Flush) {
        let mut ids = self.with_state(|state| mem::take(&mut state.cancelled)).unwrap_or_default();
        if flush == Flush::Pending {
            // The device is still flushing. A no-op under each id is flushed in its turn.
            ids.retain(|&id| self.post(WorkRequest::nop(id)).is_err());
        }
        let flushed = |wr_id| ibv_wc { wr_id, status: IBV_WC_WR_FLUSH_ERR, ..ibv_wc::blank() };
        self.cq_filter.drain(ids.into_iter().map(flushed));
    }

    /// Releases the QP. Later completions with an internal `wr_id` are discarded.
    pub fn close(&self) {
        self.cq_filter.drain([]);
        let state = self.state.lock().take();
        if let Some(at) = state.and_then(|state| state.wakeup) {
            self.device.timer.cancel(at, self.this.clone());
        }
    }

    /// Runs `action` under the lock, and then sets the timer if it is needed sooner. `None` after
    /// [`Self::close`].
    fn with_state<R>(&self, action: impl FnOnce(&mut BacklogState) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let result = action(state);
        if let Some(at) = state.next_wakeup().filter(|&at| state.wakeup.is_none_or(|set| at < set))
        {
            let timer = &self.device.timer;
            if let Some(old) = state.wakeup.replace(at) {
                timer.cancel(old, self.this.clone());
            }
            timer.schedule(at, self.this.clone());
        }
        Some(result)
    }
}

impl BacklogState {
    fn may_post(&self, operation: &Operation<'_, Mw>) -> bool {
        self.phase == BacklogPhase::Running
            && self.credits.as_ref().is_none_or(|Credits { state, .. }| {
                state.may_transmit() && (state.has_credit() || !operation.uses_receive())
            })
    }

    fn on_posted(&mut self, uses_receive: bool) {
        (self.has_posted, self.retry_interval) = (true, MIN_RETRY_INTERVAL);
        if let Some(credits) = self.credits.as_mut().filter(|_| uses_receive) {
            credits.state.on_send();
        }
    }

    /// Posts all that can go now.
    fn advance(&mut self) {
        if self.phase == BacklogPhase::Running
            && self.exchange_credits(Due::Now).and_then(|()| self.post_held_requests()).is_err()
        {
            self.phase = BacklogPhase::Refused;
        }
    }

    /// Reads our mailbox, and sends a credit update if one is at least as urgent as `least`.
    fn exchange_credits(&mut self, least: Due) -> Result<()> {
        let Some(credits) = &mut self.credits else { return Ok(()) };
        credits.read_mailbox();
        if credits.due() >= least && !credits.is_out_of_slots() {
            self.update_at = None;
            self.queue.post_credit_update(credits)?;
        }
        Ok(())
    }

    fn post_held_requests(&mut self) -> Result<()> {
        while self.held.front().is_some_and(|next| self.may_post(&next.operation())) {
            let next = &mut self.held[0];
            let uses_receive = next.operation().uses_receive();
            if self.queue.post_held(next)?.is_pending() {
                break;
            }
            self.held.pop_front();
            self.on_posted(uses_receive);
        }
        Ok(())
    }

    /// Whether something waits for an entry of the send queue, a read or a barrier.
    fn awaits_completion(&self) -> bool {
        self.held.front().is_some_and(|next| self.may_post(&next.operation()))
            || self
                .credits
                .as_ref()
                .is_some_and(|credits| credits.is_out_of_slots() && credits.due() != Due::Never)
    }

    /// When the timer thread must next call us, if at all.
    fn next_wakeup(&mut self) -> Option<Instant> {
        let waits = !self.held.is_empty()
            || self.awaits_completion()
            || self.credits.as_ref().is_some_and(Credits::awaits_first_update);
        let has_delayed_update =
            self.credits.as_ref().is_some_and(|credits| credits.due() == Due::Later);
        self.update_at = has_delayed_update
            .then(|| self.update_at.unwrap_or_else(|| Instant::now() + UPDATE_DELAY));
        match self.phase {
            BacklogPhase::Running if waits => Some(Instant::now() + self.retry_interval),
            BacklogPhase::Running => self.update_at,
            BacklogPhase::Refused => Some(Instant::now()),
            BacklogPhase::Broken | BacklogPhase::Stopped => None,
        }
    }
}

impl TimerHandler for SendBacklog {
    fn expire(&self) {
        // Only a poll frees the slots of completed work requests, and the consumer may never poll.
        if self.state.lock().as_ref().is_some_and(BacklogState::awaits_completion) {
            self.cq_filter.drain([]);
        }
        let retry = |state: &mut BacklogState| {
            (state.wakeup, state.retry_interval) =
                (None, (state.retry_interval * 2).min(MAX_RETRY_INTERVAL));
            let is_late = state.update_at.is_some_and(|at| at <= Instant::now());
            if state.phase == BacklogPhase::Running
                && is_late
                && state.exchange_credits(Due::Later).is_err()
            {
                state.phase = BacklogPhase::Refused;
            }
            state.advance();
            let was_refused = state.phase == BacklogPhase::Refused;
            if was_refused {
                state.phase = BacklogPhase::Broken;
            }
            was_refused
        };
        if self.with_state(retry) == Some(true) {
            self.handler.notify(CmEvent::Broken("the device refuses held work".into()));
        }
    }
}

impl CqeHandler for SendBacklog {
    fn handle(&self, token: u32, wc: &mut ibv_wc) -> Verdict {
        let handle = |state: &mut BacklogState| {
            let failed = wc.status != IBV_WC_SUCCESS;
            // A split request may advance by only one piece for each completion, so keep the retries
            // frequent while completions come.
            if state.awaits_completion() {
                state.retry_interval = MIN_RETRY_INTERVAL;
            }
            let verdict = match state.queue.complete(token) {
                Some(WrContext::Caller { id, part, .. }) => {
                    wc.wr_id = id;
                    match part {
                        _ if failed => state.queue.on_piece_failed(id),
                        Part::LastSignalled => Verdict::Deliver,
                        Part::Intermediate | Part::LastUnsignalled => Verdict::Discard,
                    }
                }
                Some(WrContext::CreditUpdate) => {
                    if let Some(credits) = &mut state.credits {
                        credits.on_update_completed();
                    }
                    Verdict::Discard
                }
                Some(WrContext::Barrier) | None => Verdict::Discard,
            };
            // The QP is in the error state, where a request that we posted might never complete.
            if failed && state.phase == BacklogPhase::Running {
                state.phase = BacklogPhase::Broken;
            }
            state.advance();
            verdict
        };
        self.with_state(handle).unwrap_or(Verdict::Discard)
    }
}
