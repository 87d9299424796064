//! Joins a wire to the listeners and the QPs that use it.
//!
//! One lock covers the wire and the tables. Any thread takes it, for calls that do not block. Events
//! wait in the wire until the event thread delivers them, with the lock released.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use dapl_cm::Event;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::{
    event::epoll,
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};
use rustix_futex_sync::Mutex;

use super::{
    attempt::Attempt,
    local_port::LocalPort,
    request::DirectRequest,
    wire::{TIMER_TOKEN, Token, Wire},
};
use crate::{
    error::{Error, Resource, Result},
    sys::{Descriptor, sleep_on, without_cancellation},
    transport::{
        CmEvent, EventHandler,
        verbs::{cm::pool::CallPool, device::Device, event_thread::EventSource},
    },
};

pub struct Dispatcher {
    pub device: Arc<Device>,
    pub local: LocalPort,
    pub pool: CallPool,
    /// Holds the timer and the wire's descriptors.
    epoll: Arc<Descriptor>,
    timer: Descriptor,
    state: Mutex<State>,
}

pub struct State {
    pub wire: Box<dyn Wire>,
    /// By port.
    pub listeners: FxHashMap<u16, EventHandler<DirectRequest>>,
    /// Requests that have been reported, and are neither answered nor withdrawn.
    pub pending: FxHashSet<Token>,
    /// From connect or accept until the owner disconnects.
    pub attempts: FxHashMap<Token, Attempt>,
    /// Attempts that have failed on our side, and have been closed on the wire.
    pub failures: VecDeque<(Token, CmEvent)>,
    /// When the timer expires.
    armed: Option<Instant>,
}

/// An event with its handler, for delivery once the lock is released.
enum Delivery {
    Request(EventHandler<DirectRequest>, DirectRequest),
    Event(EventHandler<CmEvent>, CmEvent),
}

impl Dispatcher {
    /// `open_wire` gets the epoll set for its descriptors.
    pub fn new(
        device: &Arc<Device>,
        local: LocalPort,
        open_wire: impl FnOnce(&Arc<Descriptor>, &CallPool) -> Result<Box<dyn Wire>>,
    ) -> Result<Self> {
        let descriptors = || -> io::Result<_> {
            let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
            let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
            let timer = Descriptor::open(|| timerfd_create(TimerfdClockId::Monotonic, flags))?;
            let data = epoll::EventData::new_u64(TIMER_TOKEN.into());
            epoll::add(&epoll, &timer, data, epoll::EventFlags::IN)?;
            Ok((Arc::new(epoll), timer))
        };
        let (epoll, timer) =
            descriptors().map_err(Error::lacking(Resource::Device, "create an epoll set"))?;
        let pool = CallPool::default();
        let state = Mutex::new(State {
            wire: open_wire(&epoll, &pool)?,
            listeners: FxHashMap::default(),
            pending: FxHashSet::default(),
            attempts: FxHashMap::default(),
            failures: VecDeque::new(),
            armed: None,
        });
        Ok(Self { device: device.clone(), local, pool, epoll, timer, state })
    }

    /// Runs `work` under the lock, and then wakes the event thread for whatever that has left to do.
    /// A post or a poll may come here, by dropping a QP, so cancellation is disabled.
    pub fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        without_cancellation(|| {
            let state = &mut *self.state.lock();
            let result = work(state);
            let failed = (!state.failures.is_empty()).then(Instant::now);
            let due = failed.or_else(|| state.wire.deadline());
            if due.is_some_and(|due| state.armed.is_none_or(|armed| due < armed)) {
                self.arm(state, due);
            }
            result
        })
    }

    /// For the last adapter's close, when the event thread has ended: gives the wire the time that
    /// it asks for, so that peers learn of the disconnects.
    pub fn send_last_messages(&self) {
        self.with_state(|state| state.wire.begin_shutdown());
        while let Some(end) = self.with_state(|state| state.wire.shutdown_deadline()) {
            // A signal only makes the loop go round once more.
            let _ = sleep_on([self.epoll.as_fd()], Some(end));
            self.with_state(|state| {
                self.progress(state);
                while let Some((token, _)) = state.wire.poll_event() {
                    state.wire.close(token);
                }
            });
        }
    }

    fn progress(&self, state: &mut State) {
        // Setting the timer also makes it unreadable.
        if state.armed.is_some_and(|armed| armed <= Instant::now()) {
            self.arm(state, None);
        }
        state.wire.progress();
    }

    fn arm(&self, state: &mut State, due: Option<Instant>) {
        // A time of zero would stop the timer.
        let left =
            due.map(|due| due.saturating_duration_since(Instant::now()) + Duration::new(0, 1));
        let it_value = left.and_then(|left| left.try_into().ok()).unwrap_or_default();
        let value = Itimerspec { it_interval: Timespec::default(), it_value };
        // It fails only for a wrong argument.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &value);
        state.armed = due;
    }

    /// Handles the wire's events until one needs a handler.
    fn next_delivery(self: &Arc<Self>, state: &mut State) -> Option<Delivery> {
        while let Some((token, event)) = state.failures.pop_front() {
            if let Some(attempt) = state.attempts.get(&token) {
                return Some(Delivery::Event(attempt.handler.clone(), event));
            }
        }
        while let Some((token, event)) = state.wire.poll_event() {
            if let Event::Request(theirs) = event {
                let Some(ends) = state.wire.ends(token) else { continue };
                let Some(handler) = state.listeners.get(&ends.local_port) else {
                    state.wire.close(token);
                    continue;
                };
                state.pending.insert(token);
                let request = DirectRequest::new(self, token, ends, theirs);
                return Some(Delivery::Request(handler.clone(), request));
            }
            // The one event that a pending request can have is its withdrawal.
            state.pending.remove(&token);
            if let Some(attempt) = state.attempts.get_mut(&token)
                && let Some(event) = attempt.on_event(self, token, event)
            {
                return Some(Delivery::Event(attempt.handler.clone(), event));
            }
        }
        None
    }
}

impl EventSource for Dispatcher {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn dispatch(self: Arc<Self>) {
        let mut next = self.with_state(|state| {
            self.progress(state);
            self.next_delivery(state)
        });
        while let Some(delivery) = next {
            match delivery {
                Delivery::Request(handler, request) => handler.notify(request),
                Delivery::Event(handler, event) => {
                    // If a QP error caused the disconnect, its own event must be reported first.
                    if event == CmEvent::Closed {
                        self.device.async_events.dispatch(&self.device);
                    }
                    handler.notify(event);
                }
            }
            next = self.with_state(|state| self.next_delivery(state));
        }
    }
}
