//! Provider threads.
#![forbid(unsafe_code)]

use std::{
    process,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
};

use dat_sys::DAT_RESOURCE_MEMORY;
use rustix::thread::{Pid, gettid};

use super::{memory, signals::blocking_signals};
use crate::error::{Error, Result};

const STACK: usize = 2 << 20;
/// For the C library, which aborts if a thread that it has started finds no memory.
const ROOM_TO_START: usize = 2 << 20;

/// A thread that takes no signals and is joined on drop. Its owner first tells it to end.
pub struct Worker {
    thread: Option<(JoinHandle<()>, Pid)>,
    process: u32,
}

impl Worker {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        if cfg!(loom) {
            // A model's own threads do the work.
            return Ok(Self { thread: None, process: process::id() });
        }
        memory::ensure_mappable(STACK + ROOM_TO_START)?;
        let started = Arc::new(OnceLock::new());
        let its_start = started.clone();
        let run = move || {
            memory::prepare_thread();
            its_start.get_or_init(gettid);
            work();
        };
        let builder = thread::Builder::new().name(name.into()).stack_size(STACK);
        let thread = blocking_signals(|| builder.spawn(run))
            .map_err(Error::lacking(DAT_RESOURCE_MEMORY, "start a thread"))?;
        Ok(Self { thread: Some((thread, *started.wait())), process: process::id() })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((thread, id)) = self.thread.take() else { return };
        if self.process != process::id() {
            // A forked child has no such thread.
            std::mem::forget(thread);
        } else if id != gettid() {
            // A panic of the thread has been logged already.
            let _ = thread.join();
        }
    }
}
