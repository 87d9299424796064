//! What an adapter's connections share: two epoll sets, and the provider thread that serves them.
//!
//! The *data* set holds established connections, and any thread may serve it: see [`super::watch`].
//! The *control* set is the provider thread's alone. It holds listeners, handshakes, lingering
//! sockets and the eventfd, and the data set while no other thread serves that.
//!
//! Lock order: a source's own lock, then `registrations`, then any one of the rest.
#![forbid(unsafe_code)]

use std::{
    mem::{self, MaybeUninit},
    os::fd::{AsFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use iwarp::stream::{BufferPool, memory::Registrations};
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix_futex_sync::{Mutex, RwLock};

use super::{
    limits::LINGER_AT_CLOSE, progress::ProgressState, scheduling::prefer_short_slices, watch::TICK,
};
use crate::{
    error::{Error, Resource, Result},
    sys::{Descriptor, EventFd, TimerTable, ready_in},
    transport::{DeviceFault, EventHandler},
};

/// Tokens that name no source.
pub const NOBODY: u32 = 0;
const EVENTFD: u32 = 1;
/// The data set. The timer with this token is the next check on the leader.
pub const DATA: u32 = 2;
/// Events taken from a set at a time.
const BATCH: usize = 64;

/// Something with a socket. Either call may come when there is nothing to do.
pub trait Source: Send + Sync {
    /// Gives the bytes that it moved.
    fn ready(self: Arc<Self>, events: EventFlags) -> usize;

    /// The time given to [`Engine::schedule`] has come.
    fn expire(self: Arc<Self>, _now: Instant) {}

    /// The bytes that were reported as sent, and that closing the adapter now could lose.
    fn undelivered(&self) -> usize {
        0
    }
}

type Task = Box<dyn FnOnce() + Send>;

pub struct Engine {
    pub registrations: RwLock<Registrations>,
    pub pool: BufferPool,
    pub progress: ProgressState,
    control: Descriptor,
    data: Descriptor,
    eventfd: EventFd,
    sources: RwLock<FxHashMap<u32, Arc<dyn Source>>>,
    last_token: AtomicU32,
    timers: Mutex<TimerTable<u32>>,
    /// `None` once the provider thread has ended.
    tasks: Mutex<Option<Vec<Task>>>,
    closing: AtomicBool,
}

/// The result of one pass over the sockets.
#[derive(Clone, Copy, Default)]
pub struct Moved {
    pub bytes: usize,
    /// The last source that moved any.
    pub token: u32,
}

impl Engine {
    pub fn new() -> Result<Self> {
        let lacking = Error::lacking(Resource::Device, "create an epoll set");
        let set = || Descriptor::open(|| epoll::create(CreateFlags::CLOEXEC)).map_err(&lacking);
        let (control, data, eventfd) = (set()?, set()?, EventFd::new()?);
        for (fd, token) in [(eventfd.as_fd(), EVENTFD), (data.as_fd(), DATA)] {
            epoll::add(&control, fd, EventData::new_u64(token.into()), EventFlags::IN)
                .map_err(&lacking)?;
        }
        Ok(Self {
            registrations: RwLock::default(),
            pool: BufferPool::default(),
            control,
            data,
            eventfd,
            sources: RwLock::default(),
            last_token: AtomicU32::new(DATA),
            timers: Mutex::default(),
            tasks: Mutex::new(Some(Vec::new())),
            closing: AtomicBool::new(false),
            progress: ProgressState::default(),
        })
    }

    pub fn control_set(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }

    pub fn data_set(&self) -> BorrowedFd<'_> {
        self.data.as_fd()
    }

    /// A token that no source has.
    pub fn new_token(&self) -> u32 {
        loop {
            let token = self.last_token.fetch_add(1, Relaxed).wrapping_add(1);
            if token > DATA && !self.sources.read().contains_key(&token) {
                return token;
            }
        }
    }

    /// Keeps `source` until `remove`, or until the adapter closes.
    pub fn insert(&self, token: u32, source: Arc<dyn Source>) -> Result<()> {
        let mut sources = self.sources.write();
        if !self.closing.load(Relaxed) {
            sources.try_reserve(1)?;
            sources.insert(token, source);
        }
        Ok(())
    }

    pub fn remove(&self, token: u32) {
        self.schedule(token, None);
        let source = self.sources.write().remove(&token);
        drop(source);
    }

    fn source(&self, token: u32) -> Option<Arc<dyn Source>> {
        self.sources.read().get(&token).cloned()
    }

    /// Sets or clears a source's one timer.
    pub fn schedule(&self, token: u32, due: Option<Instant>) {
        let mut timers = self.timers.lock();
        let Some(due) = due else { return timers.cancel(token) };
        let is_first = timers.next_deadline().is_none_or(|first| due < first);
        timers.set(token, due, ());
        drop(timers);
        if is_first {
            self.eventfd.set();
        }
    }

    /// Has the provider thread run `task`, in order and with no lock held.
    pub fn defer(&self, task: impl FnOnce() + Send + 'static) {
        let mut guard = self.tasks.lock();
        let Some(tasks) = guard.as_mut() else { return };
        tasks.push(Box::new(task));
        let is_first = tasks.len() == 1;
        drop(guard);
        if is_first {
            self.eventfd.set();
        }
    }

    pub fn notify<E: Send + 'static>(&self, handler: &EventHandler<E>, event: E) {
        let handler = handler.clone();
        self.defer(move || handler.notify(event));
    }

    /// Serves one connection without asking whether it is ready.
    #[inline]
    pub fn serve(&self, token: u32, events: EventFlags) -> Moved {
        Moved { bytes: self.source(token).map_or(0, |source| source.ready(events)), token }
    }

    /// Serves the connections that are ready.
    pub fn serve_ready(&self) -> Moved {
        let mut moved = Moved::default();
        wait(&self.data, Some(Duration::ZERO), |token, events| {
            let bytes = self.serve(token, events).bytes;
            if bytes > 0 {
                moved = Moved { bytes: moved.bytes + bytes, token };
            }
        });
        moved
    }

    /// Wakes the provider thread.
    pub fn wake(&self) {
        self.eventfd.set();
    }

    /// Tells the provider thread to end.
    pub fn close(&self) {
        self.closing.store(true, Relaxed);
        self.eventfd.set();
    }

    /// The provider thread.
    pub fn run(&self, handler: &EventHandler<DeviceFault>) {
        prefer_short_slices();
        let mut next_tick = None;
        while !self.closing.load(Relaxed) {
            if catch_unwind(AssertUnwindSafe(|| self.turn(&mut next_tick, None))).is_err() {
                handler.notify(DeviceFault("the provider thread met an internal error".into()));
                // Whatever caused it may still be ready.
                thread::sleep(Duration::from_millis(100));
            }
        }
        self.finish_deliveries(&mut next_tick);
        let (tasks, sources) = (self.tasks.lock().take(), mem::take(&mut *self.sources.write()));
        drop((tasks, sources));
    }

    /// Goes on for as long as peers keep taking what was written to them.
    fn finish_deliveries(&self, next_tick: &mut Option<Instant>) {
        let (mut least, mut deadline) = (usize::MAX, Instant::now());
        while let left @ 1.. = self.undelivered() {
            let now = Instant::now();
            if left < least {
                (least, deadline) = (left, now + LINGER_AT_CLOSE);
            } else if now >= deadline {
                break;
            }
            // An acknowledgement wakes nobody, so look for it once a tick.
            self.turn(next_tick, Some(now + TICK));
        }
    }

    fn undelivered(&self) -> usize {
        let sources: Vec<_> = self.sources.read().values().cloned().collect();
        sources.iter().map(|source| source.undelivered()).sum()
    }

    fn turn(&self, next_tick: &mut Option<Instant>, limit: Option<Instant>) {
        let first_timer = self.timers.lock().next_deadline();
        let due = [first_timer, *next_tick, limit].into_iter().flatten().min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        wait(&self.control, timeout, |token, events| match token {
            EVENTFD => self.eventfd.clear(),
            DATA => _ = self.serve_ready(),
            _ => drop(self.serve(token, events)),
        });
        let now = Instant::now();
        while let Some((token, ())) = { self.timers.lock().pop_expired(now) } {
            if token == DATA {
                // This thread reads the timers before it sleeps, so it need not wake itself.
                if let Some(again) = self.check_leader(now) {
                    self.timers.lock().set(DATA, again, ());
                }
            } else if let Some(source) = self.source(token) {
                source.expire(now);
            }
        }
        let tasks = self.tasks.lock().as_mut().map(mem::take);
        tasks.into_iter().flatten().for_each(|task| task());
        *next_tick = self.tick(*next_tick, now);
    }
}

#[inline]
fn wait(set: &Descriptor, timeout: Option<Duration>, mut each: impl FnMut(u32, EventFlags)) {
    let mut events = [MaybeUninit::uninit(); BATCH];
    let events = ready_in(set, &mut events, timeout);
    events.iter().for_each(|event| each({ event.data }.u64() as u32, event.flags));
}
