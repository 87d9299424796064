//! Lets Intel MPI's own threads serve the sockets while they wait.
//!
//! It waits by spinning on memory and calling sched_yield(2), with no DAT call. preload/intel-mpi.c
//! takes those yields, and calls the function that we pass to its `daplrs_set_yield_hook`.

use std::{
    mem,
    panic::catch_unwind,
    sync::{Arc, Weak},
};

use super::engine::Engine;
use crate::{
    error::{Error, Result, ensure},
    sys::GlobalMutex,
    transport::Progress,
};

struct Adapters {
    engines: Vec<Weak<Engine>>,
    has_fork_handler: bool,
}

static ADAPTERS: GlobalMutex<Adapters> =
    GlobalMutex::new(Adapters { engines: Vec::new(), has_fork_handler: false });

type SetHook = extern "C" fn(extern "C" fn() -> bool) -> bool;

/// Does nothing in a process that lacks the preload or an MPI library.
pub fn register(engine: &Arc<Engine>) -> Result<()> {
    // SAFETY: the name ends in NUL.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"daplrs_set_yield_hook".as_ptr()) };
    // SAFETY: it is null, or the preload's function of that type.
    let set_hook = unsafe { mem::transmute::<*mut libc::c_void, Option<SetHook>>(symbol) };
    let mut adapters = ADAPTERS.lock();
    if !set_hook.is_some_and(|set_hook| set_hook(poll_all)) {
        return Ok(());
    }
    if !adapters.has_fork_handler {
        // SAFETY: the lock that the handler takes is free in a child, and the library is never unloaded.
        let code = unsafe { libc::pthread_atfork(None, None, Some(forget_inherited)) };
        ensure(code == 0, Error::OUT_OF_MEMORY)?;
        adapters.has_fork_handler = true;
    }
    adapters.engines.retain(|engine| engine.strong_count() > 0);
    adapters.engines.try_reserve(1)?;
    adapters.engines.push(Arc::downgrade(engine));
    engine.expect_intel_mpi();
    Ok(())
}

/// A forked child must not read its parent's sockets.
extern "C" fn forget_inherited() {
    ADAPTERS.lock().engines.clear();
}

/// Says whether any bytes have moved.
extern "C" fn poll_all() -> bool {
    let poll = || {
        let (mut index, mut has_moved) = (0, false);
        loop {
            let adapters = ADAPTERS.lock();
            let engine = adapters.engines.get(index).and_then(Weak::upgrade);
            let is_last = index + 1 >= adapters.engines.len();
            drop(adapters);
            has_moved |= engine.is_some_and(|engine| engine.poll());
            if is_last {
                return has_moved;
            }
            index += 1;
        }
    };
    // The panic hook has logged a panic.
    catch_unwind(poll).unwrap_or(false)
}
