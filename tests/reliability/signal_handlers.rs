//! A signal handler that keeps a waiting thread from its wait.

use std::{
    process,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use support::*;

tests![a_handler_on_a_waiting_thread_stalls_no_other_traffic];

static IS_IN_HANDLER: AtomicBool = AtomicBool::new(false);
static MAY_RETURN: AtomicBool = AtomicBool::new(false);

extern "C" fn block_until_released(_: i32) {
    IS_IN_HANDLER.store(true, SeqCst);
    while !MAY_RETURN.load(SeqCst) {
        thread::sleep(Duration::from_millis(500));
    }
}

/// To the provider, a handler that has not returned looks the same as one that left by `siglongjmp`.
fn a_handler_on_a_waiting_thread_stalls_no_other_traffic() {
    let (client, server) = pair();
    let idle = server.ia.evd(4, DAT_EVD_DTO_FLAG);
    let (tell, waiter) = std::sync::mpsc::channel();
    let wait = || {
        // SAFETY: it has no preconditions.
        tell.send(unsafe { libc::pthread_self() }).unwrap();
        idle.wait(3 * TIMEOUT, 1).0
    };
    let write_and_watch = |value: u8| {
        client.ep.write(client.buffer.put(0, &[value]), server.buffer.remote(5000..5001), 1).ok();
        client.requests.completes(1, 1);
        eventually(|| server.buffer.peek(5000) == value);
    };
    let result = while_blocked(wait, |_| {
        // The waiting thread has just done the adapter's work when the signal comes.
        write_and_watch(1);
        thread::sleep(Duration::from_millis(fabric().pick(2, 50, 50)));
        // SAFETY: the handler is safe in any context, and the thread is inside its wait.
        unsafe {
            libc::signal(libc::SIGUSR1, block_until_released as *const () as usize);
            libc::pthread_kill(waiter.recv().unwrap(), libc::SIGUSR1);
        }
        eventually(|| IS_IN_HANDLER.load(SeqCst));
        write_and_watch(2);
        server.ep.recv(server.buffer.at(0..8), 2).ok();
        let send = |_: &Sleeper| client.ep.send(client.buffer.at(0..8), 3).ok();
        while_blocked(|| server.receives.completes(2, 8), send);
        thread::sleep(A_WHILE);
        assert_idle(process::id());
        MAY_RETURN.store(true, SeqCst);
    });
    result.unwrap_err().is(DAT_INTERRUPTED_CALL);
}
