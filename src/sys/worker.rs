//! Provider threads.

use std::{
    ffi::c_void,
    mem, process,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
};

use rustix::thread::{Pid, gettid};

use super::{memory, signals::blocking_signals};
use crate::error::{Error, Resource, Result};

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
        let stack = STACK + stack_overhead();
        memory::ensure_mappable(stack + ROOM_TO_START)?;
        let started = Arc::new(OnceLock::new());
        let its_start = started.clone();
        let run = move || {
            its_start.get_or_init(gettid);
            work();
        };
        let builder = thread::Builder::new().name(name.into()).stack_size(stack);
        let thread = blocking_signals(|| builder.spawn(run))
            .map_err(Error::lacking(Resource::Memory, "start a thread"))?;
        Ok(Self { thread: Some((thread, *started.wait())), process: process::id() })
    }

    /// Leaves the thread to end by itself.
    pub fn detach(mut self) {
        self.thread = None;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((thread, id)) = self.thread.take() else { return };
        if self.process != process::id() {
            // A forked child has no such thread.
            mem::forget(thread);
        } else if id != gettid() {
            // A panic of the thread has been logged already.
            let _ = thread.join();
        }
    }
}

/// What glibc takes out of a new thread's stack. That includes the program's thread-local data, of
/// which a Fortran solver with `threadprivate` arrays can have many megabytes.
fn stack_overhead() -> usize {
    type MinStack = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    // SAFETY: the function has had this type since glibc 2.15, and zeroes are attributes with no guard
    // page. It is looked up because linking to it would tie us to one build of glibc.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
        let min_stack = mem::transmute::<*mut c_void, Option<MinStack>>(symbol);
        min_stack.map_or(0, |min_stack| min_stack(&mem::zeroed()))
    }
}
