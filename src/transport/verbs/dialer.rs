//! Threads for `rdma_connect` on iWARP, which can block until TCP has connected or given up.
//!
//! A peer that does not answer must not hold up the events of other connections, nor, as far as a
//! few threads can see to it, other connects.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use rustix_futex_sync::{Condvar, Mutex, MutexGuard};

use crate::{error::Result, sys::Worker};

const MOST_THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Dialer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: Vec<Worker>,
    idle: usize,
    stopped: bool,
}

impl Dialer {
    /// Comes before the first job, because it can fail and a job cannot.
    pub fn start(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        if state.threads.is_empty() { self.add_thread(&mut state) } else { Ok(()) }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() > state.idle && state.threads.len() < MOST_THREADS {
            // Without another thread, the job waits for its turn.
            let _ = self.add_thread(&mut state);
        }
        self.0.changed.notify_one();
    }

    /// Drops the jobs that have not begun, and waits for the others.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        state.stopped = true;
        let _ended = (mem::take(&mut state.jobs), mem::take(&mut state.threads));
        drop(state);
        self.0.changed.notify_all();
    }

    fn add_thread(&self, state: &mut State) -> Result<()> {
        let shared = self.0.clone();
        state.threads.push(Worker::spawn("daplrs-dial", move || work(&shared))?);
        state.idle += 1;
        Ok(())
    }
}

fn work(shared: &Shared) {
    let mut state = shared.state.lock();
    while !state.stopped {
        let Some(job) = state.jobs.pop_front() else {
            state = shared.changed.wait(state);
            continue;
        };
        state.idle -= 1;
        // A panic is logged by the hook, and other connects still need this thread.
        let _ = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(job)));
        state.idle += 1;
    }
}
