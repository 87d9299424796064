//! Completion queues. A poll or a wait that finds one empty does the socket work itself.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::{engine::Engine, lookout::Lookout};
use crate::{
    error::Result,
    sync::Mutex,
    sys::Bell,
    transport::{self, Completion, Notifier, Outcome, Sleeper},
};

#[derive(Clone, Copy)]
pub struct Entry {
    pub id: u64,
    pub outcome: Outcome,
    pub length: u32,
    pub channel: u32,
}

impl Completion for Entry {
    fn blank() -> Self {
        Self { id: 0, outcome: Outcome::Done, length: 0, channel: 0 }
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn is_plain(&self) -> bool {
        self.outcome == Outcome::Done
    }

    fn outcome(&self) -> Outcome {
        self.outcome
    }

    fn length(&self) -> u32 {
        self.length
    }

    fn channel(&self) -> u32 {
        self.channel
    }
}

pub struct Completions {
    engine: Arc<Engine>,
    pub(super) queue: Arc<Queue>,
    lookout: Lookout,
}

/// The side of a completion queue that connections see.
pub struct Queue {
    state: Mutex<State>,
    bell: Bell,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    /// The depths of the work queues that report here.
    promised: usize,
    caller: Alarm,
    descriptor: Alarm,
    /// The caller is blocked, or about to be. Otherwise it needs no bell to notice its alarm.
    asleep: bool,
    ringing: bool,
}

#[derive(Default)]
struct Alarm {
    /// With whether only solicited and failed completions count.
    armed: Option<bool>,
    raised: bool,
}

impl Alarm {
    #[inline]
    fn trigger(&mut self, urgent: bool) {
        self.raised |= self.armed.take_if(|solicited_only| urgent || !*solicited_only).is_some();
    }
}

impl Queue {
    #[inline]
    pub fn push(&self, entry: Entry, solicited: bool) {
        let urgent = solicited || matches!(entry.outcome, Outcome::Failed(_));
        self.change(|state| {
            state.entries.push_back(entry);
            state.caller.trigger(urgent);
            state.descriptor.trigger(urgent);
        });
    }

    /// Makes room for a work queue of `depth`, so that `push` need not allocate.
    pub fn promise(self: &Arc<Self>, depth: u32) -> Result<Promise> {
        let promise = Promise { queue: self.clone(), depth: AtomicU32::new(0) };
        promise.raise(depth).map(|()| promise)
    }

    #[inline]
    fn take(&self, batch: &mut [Entry]) -> usize {
        let entries = &mut self.state.lock().entries;
        let count = batch.len().min(entries.len());
        if count > 0 {
            batch.iter_mut().zip(entries.drain(..count)).for_each(|(to, entry)| *to = entry);
        }
        count
    }

    /// The bell follows the state under its lock, so no wake-up is lost and none is left over.
    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let ringing = state.descriptor.raised || (state.asleep && state.caller.raised);
        if ringing != state.ringing {
            state.ringing = ringing;
            if ringing { self.bell.ring() } else { self.bell.silence() }
        }
        result
    }
}

/// A work queue's room in a completion queue.
pub struct Promise {
    pub queue: Arc<Queue>,
    /// Changes only under the queue's lock.
    depth: AtomicU32,
}

impl Promise {
    pub fn raise(&self, depth: u32) -> Result<()> {
        let mut state = self.queue.state.lock();
        let promised = state.promised + depth.saturating_sub(self.depth.load(Relaxed)) as usize;
        let more = promised.saturating_sub(state.entries.len());
        state.entries.try_reserve(more)?;
        state.promised = promised;
        self.depth.fetch_max(depth, Relaxed);
        Ok(())
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.queue.state.lock().promised -= *self.depth.get_mut() as usize;
    }
}

impl Completions {
    pub(super) fn new(engine: Arc<Engine>) -> Result<Self> {
        let queue = Arc::new(Queue { state: Mutex::default(), bell: Bell::new()? });
        Ok(Self { engine, queue, lookout: Lookout::default() })
    }

    /// What a connection does when an operation has succeeded.
    #[cfg(loom)]
    pub fn complete(&self, id: u64) {
        self.queue.push(Entry { id, ..Entry::blank() }, false);
    }
}

impl transport::Completions for Completions {
    type Entry = Entry;
    type Sleep = Sleep;

    #[inline]
    fn poll(&self, batch: &mut [Entry]) -> usize {
        let count = self.queue.take(batch);
        if count > 0 {
            return count;
        }
        self.engine.attend(self.lookout.look(&self.engine));
        self.queue.take(batch)
    }

    fn arm(&self, solicited_only: bool, sleeper: Sleeper) -> bool {
        let (was_armed, has_entries) = self.queue.change(|state| {
            let before = match sleeper {
                Sleeper::Caller => {
                    state.caller = Alarm { armed: Some(solicited_only), raised: false };
                    true
                }
                Sleeper::Descriptor => {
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
        Sleep { leads: self.engine.begin_sleep(), completions: self }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.bell.as_fd()
    }

    fn acknowledge(&self) -> Notifier {
        self.queue.change(|state| state.descriptor.raised = false);
        Notifier::Working
    }
}

pub struct Sleep {
    completions: Arc<Completions>,
    /// This thread watches the sockets, in the provider thread's place.
    leads: bool,
}

impl transport::Sleep for Sleep {
    fn is_notified(&mut self) -> bool {
        self.completions.queue.change(|state| {
            let raised = std::mem::take(&mut state.caller.raised)
                | std::mem::take(&mut state.descriptor.raised);
            state.asleep = !raised;
            raised
        })
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let Completions { queue, engine, .. } = &*self.completions;
        [Some(queue.bell.as_fd()), self.leads.then(|| engine.data_set())]
    }

    fn wake(&mut self, [_, sockets]: [bool; 2]) {
        let Completions { queue, engine, lookout } = &*self.completions;
        queue.change(|state| state.asleep = false);
        if sockets {
            engine.attend(lookout.ask_epoll(engine));
        }
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.completions.queue.change(|state| state.asleep = false);
        self.completions.engine.end_sleep(self.leads);
    }
}
