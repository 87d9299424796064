//! A child that opens an adapter of its own, whatever its parent's other threads were doing.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use support::*;

tests![
    a_child_opens_its_own_adapter_while_its_parent_makes_objects,
    a_child_connects_while_its_parents_threads_contend
];

/// Forks `children` times while `threads` others repeat `busy`.
fn fork_beside(threads: usize, busy: impl Fn() + Sync, children: usize, child: impl Fn()) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    busy();
                }
            });
        }
        for _ in 0..children {
            // SAFETY: the child takes no lock that `busy` takes, but the provider's.
            let pid = unsafe { libc::fork() };
            if pid == 0 {
                // SAFETY: neither has preconditions.
                unsafe {
                    libc::alarm(TIMEOUT.as_secs() as u32);
                    child();
                    libc::_exit(0);
                }
            }
            let status = runner::wait_for(pid).1;
            assert!(status.success(), "a child ended with {status}");
        }
        is_over.store(true, Relaxed);
    });
}

fn a_child_opens_its_own_adapter_while_its_parent_makes_objects() {
    let ia = Ia::open();
    let busy = || ok!(dat_rmr_free(get!(dat_rmr_create(*ia.pz))));
    busy();
    fork_beside(1, busy, fabric().pick(400, 25, 25), || drop(Ia::open().side()));
}

/// The parent's threads sleep on one another's locks, and the child's do so on its own.
fn a_child_connects_while_its_parents_threads_contend() {
    let contend = |ia: &Ia| ok!(dat_rmr_free(get!(dat_rmr_create(*ia.pz))));
    let (client, server) = pair();
    client.tell(&server, b"before");
    contend(&client.ia);
    let child = || {
        let (client, server) = pair();
        in_parallel(12, |_| (0..200).for_each(|_| contend(&client.ia)));
        client.tell(&server, b"in the child");
    };
    fork_beside(6, || contend(&client.ia), fabric().pick(60, 3, 3), child);
    client.tell(&server, b"after");
}
