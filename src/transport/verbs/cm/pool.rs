//! Threads for the calls of a connection manager that can wait for the peer. On iWARP,
//! `rdma_connect` waits for TCP. On RoCE, a verb that is given a path waits for ARP.
//!
//! A peer that does not answer must not hold up the event thread. Up to `MAX_THREADS` calls run at
//! once, and further ones wait for their turn.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use rustix_futex_sync::{Condvar, Mutex, MutexGuard};

use crate::{error::Result, sys::Worker};

const MAX_THREADS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Default)]
pub struct CallPool(Arc<ThreadPool>);

#[derive(Default)]
struct ThreadPool {
    queue: Mutex<JobQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct JobQueue {
    jobs: VecDeque<Job>,
    threads: Vec<Worker>,
    idle_threads: usize,
    is_stopped: bool,
}

impl CallPool {
    /// Starts the first thread. Call it before [`Self::run`], which has no way to report a failure.
    pub fn start(&self) -> Result<()> {
        let mut queue = self.0.queue.lock();
        if queue.threads.is_empty() { self.add_thread(&mut queue) } else { Ok(()) }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut queue = self.0.queue.lock();
        if queue.is_stopped {
            return;
        }
        queue.jobs.push_back(Box::new(job));
        if queue.jobs.len() > queue.idle_threads && queue.threads.len() < MAX_THREADS {
            // Without another thread, the job waits for its turn.
            let _ = self.add_thread(&mut queue);
        }
        self.0.changed.notify_one();
    }

    /// Drops the jobs that have not begun, and waits for the others.
    pub fn stop(&self) {
        let mut queue = self.0.queue.lock();
        queue.is_stopped = true;
        // Dropped last, with no lock held: dropping a thread joins it.
        let _ended = (mem::take(&mut queue.jobs), mem::take(&mut queue.threads));
        drop(queue);
        self.0.changed.notify_all();
    }

    fn add_thread(&self, queue: &mut JobQueue) -> Result<()> {
        let pool = self.0.clone();
        queue.threads.push(Worker::spawn("daplrs-connect", move || work(&pool))?);
        queue.idle_threads += 1;
        Ok(())
    }
}

fn work(pool: &ThreadPool) {
    let mut queue = pool.queue.lock();
    while !queue.is_stopped {
        let Some(job) = queue.jobs.pop_front() else {
            queue = pool.changed.wait(queue);
            continue;
        };
        queue.idle_threads -= 1;
        // A panic is logged by the hook, and other connects still need this thread.
        let _ = MutexGuard::unlocked(&mut queue, || catch_unwind(AssertUnwindSafe(job)));
        queue.idle_threads += 1;
    }
}
