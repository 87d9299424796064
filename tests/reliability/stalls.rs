//! A post or a dequeue whose thread stalls while its object is freed and the handle's slot is reused.
//! tests/lab/memcheck runs these under valgrind too.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use support::*;

tests![a_read_that_stalls_on_its_list_survives_a_free, calls_that_stall_anywhere_survive_a_free];

static STALLS: AtomicUsize = AtomicUsize::new(0);
static IS_REUSED: AtomicBool = AtomicBool::new(false);

/// For a signal handler. The free may be waiting for the stalled call, so this gives up after `limit`.
fn stall(limit: Duration) {
    STALLS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while !IS_REUSED.load(SeqCst) && start.elapsed() < limit {
        thread::sleep(Duration::from_micros(200));
    }
}

fn handle(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: the handlers use only atomics and system calls. From now on, freed memory holds junk.
    unsafe {
        libc::signal(signal, handler as usize);
        libc::mallopt(libc::M_PERTURB, 0xa5);
    }
}

/// Runs `call` on a thread of its own. Once that stalls, runs `free` and reuses every freed slot.
fn free_under(
    ia: &Ia,
    call: impl FnOnce() + Send,
    provoke: impl FnOnce(libc::pthread_t),
    free: impl FnOnce(),
) {
    let (stalls, caller) = (STALLS.load(SeqCst), AtomicUsize::new(0));
    IS_REUSED.store(false, SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: it has no preconditions.
            caller.store(unsafe { libc::pthread_self() } as usize, SeqCst);
            call();
        });
        eventually(|| caller.load(SeqCst) != 0);
        provoke(caller.load(SeqCst) as _);
        eventually(|| STALLS.load(SeqCst) > stalls);
        free();
        (0..300).for_each(|_| ok!(dat_rmr_free(get!(dat_rmr_create(*ia.pz)))));
        IS_REUSED.store(true, SeqCst);
    });
}

/// The list lies in a page that is not readable until the fault's handler returns.
fn a_read_that_stalls_on_its_list_survives_a_free() {
    static PAGE: AtomicUsize = AtomicUsize::new(0);
    fn protect(rights: i32) {
        // SAFETY: the page is this test's own.
        assert_eq!(unsafe { libc::mprotect(PAGE.load(SeqCst) as _, 4096, rights) }, 0);
    }
    extern "C" fn on_fault(signal: i32) {
        // SAFETY: a second fault is a real one, and is to end the test.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        stall(Duration::from_secs(1));
        protect(libc::PROT_READ);
    }
    let (client, server) = pair();
    PAGE.store(map_pages(None, 4096) as usize, SeqCst);
    // SAFETY: the page is mapped, aligned and writable.
    unsafe { (PAGE.load(SeqCst) as *mut [DAT_LMR_TRIPLET; 1]).write(client.buffer.at(0..8)) };
    protect(libc::PROT_NONE);
    handle(libc::SIGSEGV, on_fault);
    let read = || {
        let (list, from) = (PAGE.load(SeqCst) as _, server.buffer.remote(0..8));
        let status = dat!(dat_ep_post_rdma_read(*client.ep, 1, list, cookie(1), &from, 0));
        assert!(status.is_ok() || status.kind() == DAT_INVALID_HANDLE, "{status:?}");
    };
    free_under(&client.ia, read, |_| (), || ok!(dat_ep_free(*client.ep)));
}

fn calls_that_stall_anywhere_survive_a_free() {
    // `fabric` allocates, so a handler that has interrupted malloc must not call it.
    static LIMIT: OnceLock<Duration> = OnceLock::new();
    LIMIT.get_or_init(|| Duration::from_millis(fabric().pick(5, 50, 50)));
    extern "C" fn on_signal(_: i32) {
        stall(*LIMIT.wait());
    }
    handle(libc::SIGUSR1, on_signal);
    let ia = Ia::open();
    let until_freed = |call: &(dyn Fn() -> Status + Sync), free: &dyn Fn()| {
        let stalls = STALLS.load(SeqCst);
        let repeat = || {
            while call().kind() != DAT_INVALID_HANDLE {}
            assert!(STALLS.load(SeqCst) > stalls, "{:?} came before the free", call());
        };
        // SAFETY: the thread runs until the free.
        let signal = |thread| assert_eq!(unsafe { libc::pthread_kill(thread, libc::SIGUSR1) }, 0);
        free_under(&ia, repeat, signal, free);
    };
    let buffer = ia.buffer(8);
    for _ in 0..fabric().pick(40, 3, 3) {
        let evd = ia.evd(1, DAT_EVD_SOFTWARE_FLAG);
        until_freed(&|| evd.dequeue().unwrap_err(), &|| ok!(dat_evd_free(*evd)));
        let srq = ia.srq(1);
        let post = || dat!(dat_srq_post_recv(*srq, 1, buffer.at(0..8).as_mut_ptr(), cookie(1)));
        until_freed(&post, &|| ok!(dat_srq_free(*srq)));
        let [sender, receiver] = [(); 2].map(|()| ia.side().ep);
        until_freed(&|| sender.send(buffer.at(0..8), 1), &|| ok!(dat_ep_free(*sender)));
        until_freed(&|| receiver.recv(buffer.at(0..8), 1), &|| ok!(dat_ep_free(*receiver)));
    }
}
