//! Requests that wait, in order, for credit or for a completion of ours.
//!
//! The channel's posts and completions move them on. So does the device's clock, because a consumer
//! may make no call at all.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rdma_sys::{ibv_wc, ibv_wc_status::*};
use rustix_futex_sync::Mutex;

use super::{
    credits::Credits,
    desk::{Editor, Tag},
    ledger::Due,
    queue::{Charge, Ending, Request, SendQueue},
};
use crate::{
    error::{Error, Result},
    sync::Backoff,
    sys::Sleeper,
    transport::{
        ChannelEvent, ChannelPlan, Completion, Flush, Observer, Operation, Work,
        verbs::{Verbs, completions::Tap, device::Device, memory::Window, queue_pair::QueuePair},
    },
};

/// The pauses between looks while something waits. They double until it moves.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// How long a count that is [`Due::Later`] waits.
const LATER: Duration = Duration::from_millis(10);
/// How long a disconnect waits for the peer to have placed what was sent.
const DELIVERY_PATIENCE: Duration = Duration::from_millis(500);

/// Its lock is taken inside a completion queue's, so it is never held while that is used.
pub struct Outbox {
    this: Weak<Self>,
    device: Arc<Device>,
    completions: Tap,
    observer: Observer<ChannelEvent>,
    /// Credit that is lent to the poster while nothing waits. Only the poster touches it.
    allowance: AtomicU32,
    /// `None` once the channel is gone.
    state: Mutex<Option<State>>,
}

struct State {
    queue: SendQueue,
    credits: Option<Credits>,
    held: VecDeque<Request>,
    has_issued: bool,
    phase: Phase,
    /// When the clock wakes us.
    alarm: Option<Instant>,
    pause: Duration,
    /// When a count that is due later goes out.
    tell_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// The device has refused work whose post had returned. The observer has yet to hear of it.
    Refused,
    /// Work is held until the channel stops.
    Broken,
    Stopped,
}

impl Outbox {
    pub fn new(
        plan: &ChannelPlan<'_, Verbs>,
        queue_pair: &Arc<QueuePair>,
        credits: Option<Credits>,
        observer: Observer<ChannelEvent>,
    ) -> Result<Arc<Self>> {
        let tag = Tag::unique();
        let state = State {
            queue: SendQueue::new(queue_pair, plan.zone, tag)?,
            credits,
            held: VecDeque::new(),
            has_issued: false,
            phase: Phase::Running,
            alarm: None,
            pause: FIRST_PAUSE,
            tell_at: None,
        };
        let outbox = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            device: queue_pair.device().clone(),
            completions: plan.requests.tap(),
            observer,
            allowance: AtomicU32::new(0),
            state: Mutex::new(Some(state)),
        });
        outbox.completions.enrol(tag, outbox.clone());
        Ok(outbox)
    }

    /// Whether work that the device takes as it is may pass us by. [`Self::charge`] follows.
    #[inline]
    pub fn lets_pass(&self) -> bool {
        self.allowance.load(Relaxed) > 0
    }

    /// The device has taken work that passed us by.
    #[inline]
    pub fn charge(&self, operation: &Operation<'_, Window>) {
        let cost = operation.uses_receive().into();
        self.allowance.store(self.allowance.load(Relaxed).saturating_sub(cost), Relaxed);
    }

    /// Says whether the next post must come here too, whatever its list.
    pub fn post(&self, work: Work<'_, Window>) -> Result<bool> {
        // Pieces that have completed keep their entries until a poll, which the consumer need not make.
        if self.state.lock().as_ref().is_some_and(|state| state.queue.is_out_of_spare_slots()) {
            self.completions.drain([]);
        }
        let post = |state: &mut State| {
            let unspent = self.allowance.swap(0, Relaxed);
            state.credits.iter_mut().for_each(|credits| credits.ledger.take_back(unspent));
            state.advance();
            let is_next = state.held.is_empty() && state.may_issue(&work.operation);
            if is_next && state.queue.takes(&work) || state.phase == Phase::Stopped {
                let uses_receive = work.operation.uses_receive();
                state.queue.poster.post(work)?;
                state.note_issue(uses_receive);
            } else {
                state.held.try_reserve(1)?;
                state.held.push_back(state.queue.prepare(work)?);
                state.advance();
            }
            let is_busy = !state.held.is_empty() || state.queue.has_reads_in_flight();
            if let Some(credits) = state.credits.as_mut().filter(|_| !is_busy) {
                self.allowance.store(credits.ledger.lend(), Relaxed);
            }
            Ok(is_busy || state.credits.is_some())
        };
        self.change(post).unwrap_or(Err(Error::INTERNAL))
    }

    /// Does what has become due, and says whether the channel runs on credits.
    pub fn look(&self) -> bool {
        self.with_credits(|_| ()).is_some()
    }

    pub fn with_credits<R>(&self, change: impl FnOnce(&mut Credits) -> R) -> Option<R> {
        self.change(|state| {
            let result = state.credits.as_mut().map(change);
            state.advance();
            result
        })?
    }

    pub fn drop_credits(&self) {
        self.change(|state| state.credits = None);
    }

    /// Ends the connection with `halt`, and reports the held requests after the device's own.
    pub fn stop(&self, halt: impl FnOnce() -> Flush) -> Flush {
        let held = self.change(|state| {
            state.phase = Phase::Stopped;
            state.held.drain(..).map(|it| state.queue.stand_in(it.id)).collect::<Vec<_>>()
        });
        if self.device.is_soft_iwarp {
            self.await_delivery();
        }
        let (mut held, flush) = (held.unwrap_or_default(), halt());
        if flush == Flush::Pending {
            // The device will flush these stand-ins in their turn.
            held.retain(|&id| self.post(Work::nothing(id)).is_err());
        }
        let flushed = |wr_id| ibv_wc { wr_id, status: IBV_WC_WR_FLUSH_ERR, ..ibv_wc::blank() };
        self.completions.drain(held.into_iter().map(flushed));
        flush
    }

    /// Soft-iWARP completes a send once its socket has the data, and closes the socket at once. A
    /// credit that came after that would reset the connection, and the unsent data would be lost. So
    /// we first wait for a read, which the peer answers when it has placed all before it.
    fn await_delivery(&self) {
        let (give_up, mut backoff) = (Instant::now() + DELIVERY_PATIENCE, Backoff::default());
        let mut barrier = None;
        let mut is_under_way = |state: &mut State| {
            let State { credits, queue, has_issued, .. } = state;
            let credits =
                credits.as_ref().filter(|_| *has_issued && queue.queue_pair.is_ready())?;
            credits.probe(queue, &mut barrier).ok().filter(|has_passed| !has_passed)
        };
        while self.change(&mut is_under_way).flatten().is_some() && Instant::now() < give_up {
            backoff.pause();
            self.completions.drain([]);
        }
    }

    /// Lets go of the queue pair. Later completions of ours are dropped.
    pub fn close(&self) {
        self.completions.drain([]);
        let state = self.state.lock().take();
        let alarm = state.and_then(|state| state.alarm);
        alarm.inspect(|&at| self.device.clock.cancel_alarm(at, self.this.clone()));
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let result = change(state);
        if let Some(at) = state.next_look().filter(|&at| state.alarm.is_none_or(|set| at < set)) {
            let clock = &self.device.clock;
            state.alarm.replace(at).inspect(|&old| clock.cancel_alarm(old, self.this.clone()));
            clock.set_alarm(at, self.this.clone());
        }
        Some(result)
    }
}

impl State {
    fn may_issue(&self, operation: &Operation<'_, Window>) -> bool {
        self.phase == Phase::Running
            && self.credits.as_ref().is_none_or(|Credits { ledger, .. }| {
                !ledger.is_muted() && (ledger.has_credit() || !operation.uses_receive())
            })
    }

    fn note_issue(&mut self, uses_receive: bool) {
        (self.has_issued, self.pause) = (true, FIRST_PAUSE);
        self.credits.iter_mut().filter(|_| uses_receive).for_each(|it| it.ledger.note_send());
    }

    /// Posts all that can go now.
    fn advance(&mut self) {
        if self.phase == Phase::Running
            && self.tell(Due::Now).and_then(|()| self.release()).is_err()
        {
            self.phase = Phase::Refused;
        }
    }

    /// Tells the peer our count if that is due now, or as `also`.
    fn tell(&mut self, also: Due) -> Result<()> {
        let Some(credits) = &mut self.credits else { return Ok(()) };
        credits.listen();
        if [Due::Now, also].contains(&credits.due()) && !credits.is_out_of_slots() {
            self.tell_at = None;
            credits.tell(&mut self.queue)?;
        }
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        while self.held.front().is_some_and(|next| self.may_issue(&next.operation())) {
            let next = &mut self.held[0];
            let uses_receive = next.operation().uses_receive();
            if !self.queue.issue(next)? {
                break;
            }
            self.held.pop_front();
            self.note_issue(uses_receive);
        }
        Ok(())
    }

    /// Whether something waits for an entry of the send queue, a read or a barrier.
    fn awaits_completion(&self) -> bool {
        self.held.front().is_some_and(|next| self.may_issue(&next.operation()))
            || self
                .credits
                .as_ref()
                .is_some_and(|it| it.is_out_of_slots() && it.due() != Due::Never)
    }

    fn next_look(&mut self) -> Option<Instant> {
        let waits = !self.held.is_empty()
            || self.awaits_completion()
            || self.credits.as_ref().is_some_and(Credits::awaits_greeting);
        let owes = self.credits.as_ref().is_some_and(|credits| credits.due() == Due::Later);
        self.tell_at = owes.then(|| self.tell_at.unwrap_or_else(|| Instant::now() + LATER));
        match self.phase {
            Phase::Running if waits => Some(Instant::now() + self.pause),
            Phase::Running => self.tell_at,
            Phase::Refused => Some(Instant::now()),
            Phase::Broken | Phase::Stopped => None,
        }
    }
}

impl Sleeper for Outbox {
    fn wake(&self) {
        // The consumer need not poll its requests, and only a poll frees their entries.
        if self.state.lock().as_ref().is_some_and(State::awaits_completion) {
            self.completions.drain([]);
        }
        let look = |state: &mut State| {
            (state.alarm, state.pause) = (None, (state.pause * 2).min(LONGEST_PAUSE));
            let is_late = state.tell_at.is_some_and(|at| at <= Instant::now());
            if state.phase == Phase::Running && is_late && state.tell(Due::Later).is_err() {
                state.phase = Phase::Refused;
            }
            state.advance();
            let is_news = state.phase == Phase::Refused;
            if is_news {
                state.phase = Phase::Broken;
            }
            is_news
        };
        if self.change(look) == Some(true) {
            self.observer.notify(ChannelEvent::Broken("the device refuses held work".into()));
        }
    }
}

impl Editor for Outbox {
    fn edit(&self, token: u32, entry: &mut ibv_wc) -> bool {
        let edit = |state: &mut State| {
            let failed = entry.status != IBV_WC_SUCCESS;
            // What waited for this may move a piece at a time, and is not to be slow about it.
            state.pause = if state.awaits_completion() { FIRST_PAUSE } else { state.pause };
            let is_callers = match state.queue.discharge(token) {
                Some(Charge::Request { id, ending, .. }) => {
                    entry.wr_id = id;
                    if failed {
                        state.queue.is_first_failure(id)
                    } else {
                        ending == Ending::Reported
                    }
                }
                Some(Charge::Credits) => {
                    state.credits.iter_mut().for_each(Credits::note_completion);
                    false
                }
                Some(Charge::Barrier) | None => false,
            };
            // The queue pair is dead: held work is to be flushed, not posted into the void.
            if failed && state.phase == Phase::Running {
                state.phase = Phase::Broken;
            }
            state.advance();
            is_callers
        };
        self.change(edit) == Some(true)
    }
}
