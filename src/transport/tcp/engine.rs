//! What an adapter's connections share: two epoll sets, and the provider thread that serves them.
//!
//! The *data* set holds established connections, and any thread may serve it: see [`super::duty`].
//! The *control* set is the provider thread's alone. It holds listeners, handshakes, lingering
//! sockets and the bell, and the data set while that thread is on duty.
//!
//! Lock order: a source's own lock, then `grants`, then any one of the rest.
#![forbid(unsafe_code)]

use std::{
    mem::{self, MaybeUninit},
    os::fd::{AsFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use dat_sys::DAT_RESOURCE_DEVICE;
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix_futex_sync::{Mutex, RwLock};

use super::{
    duty::{BYTES_PER_POLL, Duty, LEADER_TERM, TICK},
    limits::LINGER_AT_CLOSE,
    scheduling::{ThreadId, current_thread, prefer_short_slices},
    stay::Stays,
    stream::{Pool, memory::Grants},
    timers::Timers,
};
use crate::{
    error::{Error, Result},
    sys::{Bell, Descriptor, ready_in, sleep_on},
    transport::{Fault, Observer},
};

/// Tokens that name no source.
pub const NOBODY: u32 = 0;
const BELL: u32 = 1;
/// Its timer is the next check on the leader.
const DATA: u32 = 2;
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

type Errand = Box<dyn FnOnce() + Send>;

pub struct Engine {
    pub grants: RwLock<Grants>,
    pub pool: Pool,
    pub stays: Stays,
    control: Descriptor,
    data: Descriptor,
    bell: Bell,
    sources: RwLock<FxHashMap<u32, Arc<dyn Source>>>,
    last_token: AtomicU32,
    timers: Mutex<Timers>,
    /// `None` once the provider thread has ended.
    errands: Mutex<Option<Vec<Errand>>>,
    closing: AtomicBool,
    duty: Mutex<Duty>,
    /// A copy of `Duty::leader`, or 0.
    leader: AtomicUsize,
    /// A copy of `Duty::threshold`, and the counts for `Duty::tick`. They only steer a heuristic,
    /// so a poll updates them with plain stores, and a lost update does no harm.
    threshold: AtomicU32,
    attention: AtomicU32,
    arrivals: AtomicU32,
}

/// What one pass over the sockets came to.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub bytes: usize,
    /// The last source that moved any.
    pub token: u32,
}

impl Engine {
    pub fn new() -> Result<Self> {
        let lacking = Error::lacking(DAT_RESOURCE_DEVICE, "create an epoll set");
        let set = || Descriptor::open(|| epoll::create(CreateFlags::CLOEXEC)).map_err(&lacking);
        let (control, data, bell) = (set()?, set()?, Bell::new()?);
        for (fd, token) in [(bell.as_fd(), BELL), (data.as_fd(), DATA)] {
            epoll::add(&control, fd, EventData::new_u64(token.into()), EventFlags::IN)
                .map_err(&lacking)?;
        }
        Ok(Self {
            grants: RwLock::default(),
            pool: Pool::default(),
            stays: Stays::default(),
            control,
            data,
            bell,
            sources: RwLock::default(),
            last_token: AtomicU32::new(DATA),
            timers: Mutex::default(),
            errands: Mutex::new(Some(Vec::new())),
            closing: AtomicBool::new(false),
            duty: Mutex::default(),
            leader: AtomicUsize::new(0),
            threshold: AtomicU32::new(Duty::default().threshold()),
            attention: AtomicU32::new(0),
            arrivals: AtomicU32::new(0),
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
        let is_first = self.timers.lock().set(token, due);
        if is_first {
            self.bell.ring();
        }
    }

    /// Has the provider thread run `errand`, in order and with no lock held.
    pub fn defer(&self, errand: impl FnOnce() + Send + 'static) {
        let mut guard = self.errands.lock();
        let Some(errands) = guard.as_mut() else { return };
        errands.push(Box::new(errand));
        let is_first = errands.len() == 1;
        drop(guard);
        if is_first {
            self.bell.ring();
        }
    }

    pub fn notify<E: Send + 'static>(&self, observer: &Observer<E>, event: E) {
        let observer = observer.clone();
        self.defer(move || observer.notify(event));
    }

    /// Serves one connection without asking whether it is ready.
    #[inline]
    pub fn serve(&self, token: u32, events: EventFlags) -> Progress {
        Progress { bytes: self.source(token).map_or(0, |source| source.ready(events)), token }
    }

    /// Serves the connections that are ready.
    pub fn serve_ready(&self) -> Progress {
        let mut progress = Progress::default();
        wait(&self.data, Some(Duration::ZERO), |token, events| {
            let bytes = self.serve(token, events).bytes;
            if bytes > 0 {
                progress = Progress { bytes: progress.bytes + bytes, token };
            }
        });
        progress
    }

    /// Notes that a caller has looked at the sockets.
    #[inline]
    pub fn attend(&self, progress: Progress) {
        let leader = self.leader.load(Relaxed);
        if leader != 0 && leader == current_thread().get() {
            self.schedule_leader_check(self.change_duty(Duty::renew_leader));
        }
        if progress.bytes > 0 {
            add(&self.arrivals, 1);
        }
        if add(&self.attention, 1 + progress.bytes / BYTES_PER_POLL) >= self.threshold.load(Relaxed)
        {
            self.change_duty(Duty::lease);
            self.arrivals.store(0, Relaxed);
            // The provider thread must start to tick.
            self.bell.ring();
        }
    }

    /// Someone is about to sleep on a descriptor that only the provider thread can make readable.
    pub fn expect_no_polls(&self) {
        self.attention.store(0, Relaxed);
        self.change_duty(Duty::revoke);
    }

    /// Runs `sleep`, and tells it whether it is to watch the data set.
    pub fn as_sleeper<R>(&self, sleep: impl FnOnce(bool) -> R) -> R {
        struct Asleep<'a>(&'a Engine, bool);
        impl Drop for Asleep<'_> {
            fn drop(&mut self) {
                self.0.end_sleep(self.1);
            }
        }
        let asleep = Asleep(self, self.begin_sleep());
        sleep(asleep.1)
    }

    /// Registers a thread that is about to sleep. Says whether it is to watch the data set.
    pub fn begin_sleep(&self) -> bool {
        let (leads, needs_check) = self.change_duty(|duty| {
            let leads = duty.begin_sleep(current_thread());
            (leads, leads && duty.renew_leader())
        });
        self.schedule_leader_check(needs_check);
        leads
    }

    /// `led` is what [`Self::begin_sleep`] returned.
    pub fn end_sleep(&self, led: bool) {
        self.change_duty(|duty| duty.end_sleep(led));
    }

    fn schedule_leader_check(&self, is_needed: bool) {
        if is_needed {
            self.schedule(DATA, Some(Instant::now() + LEADER_TERM));
        }
    }

    fn change_duty<R>(&self, change: impl FnOnce(&mut Duty) -> R) -> R {
        let mut duty = self.duty.lock();
        let watched = duty.provider_watches();
        let result = change(&mut duty);
        self.threshold.store(duty.threshold(), Relaxed);
        self.leader.store(duty.leader().map_or(0, ThreadId::get), Relaxed);
        if duty.provider_watches() != watched {
            let interest = if watched { EventFlags::empty() } else { EventFlags::IN };
            // Changing an entry takes no memory, and cannot fail.
            let _ =
                epoll::modify(&self.control, &self.data, EventData::new_u64(DATA.into()), interest);
        }
        result
    }

    /// Tells the provider thread to end.
    pub fn close(&self) {
        self.closing.store(true, Relaxed);
        self.bell.ring();
    }

    /// The provider thread.
    pub fn run(&self, observer: &Observer<Fault>) {
        prefer_short_slices();
        let mut next_tick = None;
        while !self.closing.load(Relaxed) {
            if catch_unwind(AssertUnwindSafe(|| self.turn(&mut next_tick, None))).is_err() {
                observer.notify(Fault("the provider thread met an internal error".into()));
                // Whatever caused it may still be ready.
                thread::sleep(Duration::from_millis(100));
            }
        }
        self.finish_deliveries(&mut next_tick);
        let (errands, sources) =
            (self.errands.lock().take(), mem::take(&mut *self.sources.write()));
        drop((errands, sources));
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
        let first_timer = self.timers.lock().first();
        let due = [first_timer, *next_tick, limit].into_iter().flatten().min();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        wait(&self.control, timeout, |token, events| match token {
            BELL => self.bell.silence(),
            DATA => self.stays.observe(|| _ = self.serve_ready()),
            _ => drop(self.serve(token, events)),
        });
        let now = Instant::now();
        while let Some(token) = { self.timers.lock().take_due(now) } {
            if token == DATA {
                // This thread reads the timers before it sleeps, so it need not wake itself.
                let again = self.change_duty(Duty::check_leader);
                if again {
                    self.timers.lock().set(DATA, Some(now + LEADER_TERM));
                }
            } else if let Some(source) = self.source(token) {
                source.expire(now);
            }
        }
        let errands = self.errands.lock().as_mut().map(mem::take);
        errands.into_iter().flatten().for_each(|errand| errand());
        *next_tick = self.tick(*next_tick, now);
    }

    /// Looks after the lease, and gives the time of the next look.
    fn tick(&self, due: Option<Instant>, now: Instant) -> Option<Instant> {
        self.change_duty(|duty| {
            if !duty.is_leased() {
                return None;
            } else if due.is_some_and(|due| now < due) {
                return due;
            }
            let attention = self.attention.swap(0, Relaxed);
            if due.is_some() {
                let input_waits = || sleep_on([self.data_set()], Some(now)) == Ok([true]);
                duty.tick(attention, self.arrivals.load(Relaxed), input_waits);
            }
            duty.is_leased().then(|| Instant::now() + TICK)
        })
    }
}

/// Gives the sum, which stays below `u32::MAX`.
#[inline]
fn add(counter: &AtomicU32, amount: usize) -> u32 {
    let sum = counter.load(Relaxed).saturating_add(amount as u32).min(u32::MAX - 1);
    counter.store(sum, Relaxed);
    sum
}

#[inline]
fn wait(set: &Descriptor, timeout: Option<Duration>, mut each: impl FnMut(u32, EventFlags)) {
    let mut events = [MaybeUninit::uninit(); BATCH];
    let events = ready_in(set, &mut events, timeout);
    events.iter().for_each(|event| each({ event.data }.u64() as u32, event.flags));
}
