//! Provider threads.
#![forbid(unsafe_code)]

use std::{
    process,
    thread::{self, JoinHandle},
};

use dat_sys::DAT_RESOURCE_MEMORY;

use super::signals::blocking_signals;
use crate::error::{Error, Result};

/// A thread that takes no signals and is joined on drop. Its owner first tells it to end.
pub struct Worker {
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Worker {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = blocking_signals(|| thread::Builder::new().name(name.into()).spawn(work))
            .map_err(Error::lacking(DAT_RESOURCE_MEMORY, "start a thread"))?;
        Ok(Self { thread: Some(thread), process: process::id() })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.process != process::id() {
            // A forked child has no such thread.
            std::mem::forget(thread);
        } else if thread.thread().id() != thread::current().id() {
            // A panic of the thread has been logged already.
            let _ = thread.join();
        }
    }
}
