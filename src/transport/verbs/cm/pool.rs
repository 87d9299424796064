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
    time::Duration,
};

use rustix_futex_sync::{Condvar, Mutex, MutexGuard};

use crate::{error::Result, sys::Worker};

const MAX_THREADS: usize = 4;
/// Every thread but the first ends when it has had no job for this long.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(10);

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
    threads: [Option<Worker>; MAX_THREADS],
    idle_threads: usize,
    is_stopped: bool,
}

impl CallPool {
    /// Starts the first thread. Call it before [`Self::run`], which has no way to report a failure.
    pub fn start(&self) -> Result<()> {
        let mut queue = self.0.queue.lock();
        if queue.threads[0].is_none() { self.add_thread(&mut queue) } else { Ok(()) }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut queue = self.0.queue.lock();
        if queue.is_stopped {
            return;
        }
        queue.jobs.push_back(Box::new(job));
        if queue.jobs.len() > queue.idle_threads {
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
        let Some(slot) = queue.threads.iter().position(Option::is_none) else { return Ok(()) };
        let pool = self.0.clone();
        queue.threads[slot] = Some(Worker::spawn("daplrs-connect", move || work(&pool, slot))?);
        queue.idle_threads += 1;
        Ok(())
    }
}

fn work(pool: &ThreadPool, slot: usize) {
    let mut queue = pool.queue.lock();
    while !queue.is_stopped {
        let Some(job) = queue.jobs.pop_front() else {
            if slot == 0 {
                queue = pool.changed.wait(queue);
                continue;
            }
            let waited;
            (queue, waited) = pool.changed.wait_timeout(queue, SPARE_THREAD_LIFE);
            if waited.timed_out() && queue.jobs.is_empty() {
                queue.idle_threads -= 1;
                queue.threads[slot] = None;
                return;
            }
            continue;
        };
        queue.idle_threads -= 1;
        // A panic is logged by the hook, and other connects still need this thread.
        let _ = MutexGuard::unlocked(&mut queue, || catch_unwind(AssertUnwindSafe(job)));
        queue.idle_threads += 1;
    }
}
