//! Connects, disconnects and closes that cross one another.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use support::*;

use crate::{
    baseline::Baseline,
    faults::promptly,
    flow::{Flow, SMALL, assert_ended, exchange},
    random::Random,
};

tests![
    both_ends_connect_to_each_other_at_once,
    both_ends_disconnect_at_once_in_every_way,
    a_disconnect_crosses_the_answer_to_its_connect,
    a_listener_is_freed_as_requests_arrive,
    close_releases_threads_that_wait_poll_and_post,
];

fn rounds() -> u64 {
    fabric().pick(90, 18, 18)
}

/// Up to about the time that a message takes, so that two threads meet in a new way each round.
fn dawdle(random: &mut Random) {
    if random.one_in(2) {
        thread::sleep(Duration::from_micros(random.below(fabric().pick(200, 4000, 4000)) as u64));
    }
}

fn both_ends_connect_to_each_other_at_once() {
    let ias = [Ia::open(), Ia::open()];
    let listeners = ias.each_ref().map(Ia::listen);
    in_parallel(2, |me| {
        for _ in 0..rounds() / 2 {
            let mut client = Flow::new(&ias[me], SMALL);
            client.rounds = 5;
            client.connect(listeners[1 - me].place(), DAT_TIMEOUT_INFINITE).ok();
            let mut server = Flow::answer(&ias[me], listeners[me].evd.request());
            thread::scope(|scope| {
                scope.spawn(|| server.run_out(TIMEOUT));
                client.run(5);
                client.hang_up(DAT_CLOSE_GRACEFUL_FLAG);
            });
            assert_eq!(server.received, 5);
            [client, server].into_iter().for_each(Flow::free);
        }
    });
}

fn both_ends_disconnect_at_once_in_every_way() {
    let baseline = Baseline::take();
    let (near, far) = (Ia::open(), Ia::open());
    let listener = far.listen();
    for round in 0..rounds() {
        let mut flows = Flow::pair(&near, &far, &listener, SMALL);
        exchange(&mut flows, round % 5);
        let flows = flows.map(|flow| Mutex::new(Some(flow)));
        in_parallel(2, |me| {
            let mut flow = flows[me].lock().unwrap().take().unwrap();
            dawdle(&mut Random(2 * round + me as u64));
            match [round, round / 3][me] % 3 {
                0 => assert_ended(flow.hang_up(DAT_CLOSE_ABRUPT_FLAG)),
                1 => assert_ended(flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG)),
                _ => {}
            }
            flow.free();
        });
    }
    drop((near, far));
    baseline.assert_flat();
}

fn a_disconnect_crosses_the_answer_to_its_connect() {
    let baseline = Baseline::take();
    let (near, far) = (Ia::open(), Ia::open());
    let listener = far.listen();
    for round in 0..rounds() {
        let mut client = Flow::new(&near, SMALL);
        client.connect(listener.place(), DAT_TIMEOUT_INFINITE).ok();
        let request = listener.evd.request();
        let mut server = (round % 3 > 0).then(|| Flow::new(&far, SMALL));
        thread::scope(|scope| {
            scope.spawn(|| {
                dawdle(&mut Random(!round));
                let Some(server) = &mut server else { return request.reject(&[]).ok() };
                server.accept(request).ok();
                server.run_out(TIMEOUT);
            });
            dawdle(&mut Random(round));
            client.hang_up(DAT_CLOSE_ABRUPT_FLAG);
        });
        server.into_iter().chain([client]).for_each(Flow::free);
    }
    exchange(&mut Flow::pair(&near, &far, &listener, SMALL), 5);
    drop((near, far));
    baseline.assert_flat();
}

fn a_listener_is_freed_as_requests_arrive() {
    let (near, far, mut random) = (Ia::open(), Ia::open(), Random(0));
    for _ in 0..rounds() / 9 {
        let listener = far.listen();
        let mut clients = [(); 4].map(|()| Flow::new(&near, SMALL));
        for client in &mut clients {
            client.connect(listener.place(), DAT_TIMEOUT_INFINITE).ok();
        }
        dawdle(&mut random);
        ok!(dat_psp_free(*listener.psp));
        while let Ok(event) = listener.evd.dequeue() {
            Cr(event.arrival().cr_handle).reject(&[]).ok();
        }
        for mut client in clients {
            client.run_out(TIMEOUT);
            assert!(!client.established);
            client.free();
        }
        listener.evd.is_drained();
    }
}

fn close_releases_threads_that_wait_poll_and_post() {
    let baseline = Baseline::take();
    for round in 0..rounds() / 3 {
        let (near, far) = pair();
        let (cno, idle) = (near.ia.cno(), near.ia.evd(4, DAT_EVD_DTO_FLAG));
        cno.attach(idle);
        let (started, writes) = (AtomicU64::new(0), AtomicU64::new(0));
        let is_closed = |status: Status| matches!(status.kind(), DAT_ABORT | DAT_INVALID_HANDLE);
        let wait_on = |evd: Evd| loop {
            match evd.wait(TIMEOUT, 1).0 {
                Ok(_) => _ = writes.fetch_add(1, Relaxed),
                Err(status) => break assert!(is_closed(status), "{status:?}"),
            }
        };
        promptly(|| {
            in_parallel(6, |thread| {
                started.fetch_add(1, Relaxed);
                match thread {
                    0 => wait_on(near.requests),
                    1 => wait_on(near.connection),
                    2 => match try_get!(dat_cno_wait(*cno, micros(TIMEOUT))) {
                        Ok(evd) => assert!(evd.is_null()),
                        Err(status) => assert!(is_closed(status), "{status:?}"),
                    },
                    3 => {
                        while !near.receives.dequeue().is_err_and(is_closed) {
                            thread::yield_now();
                        }
                    }
                    4 => {
                        let write =
                            || near.ep.write(near.buffer.at(0..512), far.buffer.remote(0..512), 1);
                        while !is_closed(write()) {
                            thread::yield_now();
                        }
                    }
                    _ => {
                        eventually(|| started.load(Relaxed) == 6 && writes.load(Relaxed) > round);
                        near.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
                    }
                }
            });
        });
        far.sees_the_end();
    }
    baseline.assert_flat();
}
