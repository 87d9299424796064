//! pthread_cancel(3), with which MPI libraries end their event threads, and jumps out of a wait.

use support::{CancelType::*, *};

use crate::flow::{Flow, LARGE, exchange};

tests![
    a_thread_in_an_evd_wait_can_be_cancelled,
    a_thread_in_a_cno_wait_can_be_cancelled,
    an_asynchronous_cancel_of_a_busy_waiter_leaves_the_evd_usable,
    a_jump_out_of_a_wait_gives_the_evd_back,
    a_pending_cancel_acts_in_no_call_but_a_wait,
];

/// Frees each object by itself, which fails for one that still counts a waiter.
fn free_gracefully(side: Side) {
    ok!(dat_ep_free(*side.ep));
    [side.receives, side.requests, side.connection].iter().for_each(|it| ok!(dat_evd_free(**it)));
    ok!(dat_lmr_free(*side.buffer.lmr));
    ok!(dat_pz_free(*side.ia.pz));
    side.ia.close(DAT_CLOSE_GRACEFUL_FLAG).ok();
}

fn a_thread_in_an_evd_wait_can_be_cancelled() {
    let baseline = crate::baseline::Baseline::take();
    for cancel_type in [Deferred, Asynchronous] {
        let (client, server) = pair();
        for evd in [server.receives, server.connection, server.ia.async_evd] {
            let waiter = EndlessWaiter::on_evd(evd, cancel_type);
            evd.dequeue().unwrap_err().is(DAT_INVALID_STATE);
            waiter.cancel();
            evd.is_drained();
        }
        // On tcp, the cancelled thread had taken over the watching of the sockets.
        client.ep.write(client.buffer.put(0, &[7]), server.buffer.remote(0..1), 1).ok();
        eventually(|| server.buffer.peek(0) == 7);
        client.requests.completes(1, 1);
        client.tell(&server, b"after the cancel");
        client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        free_gracefully(server);
    }
    baseline.assert_flat();
}

fn a_thread_in_a_cno_wait_can_be_cancelled() {
    for cancel_type in [Deferred, Asynchronous] {
        let (client, server) = pair();
        let cno = server.ia.cno();
        cno.attach(server.receives);
        EndlessWaiter::on_cno(cno, cancel_type).cancel();
        server.ep.recv(server.buffer.at(0..8), 1).ok();
        client.ep.send(client.buffer.at(0..8), 1).ok();
        assert_eq!(cno.wait(TIMEOUT), Some(server.receives));
        server.receives.completes(1, 8);
        Cno(DAT_HANDLE_NULL).attach(server.receives);
        ok!(dat_cno_free(*cno));
        free_gracefully(server);
    }
}

/// The cancel meets the thread anywhere in the call, and not only in its sleep.
fn an_asynchronous_cancel_of_a_busy_waiter_leaves_the_evd_usable() {
    let ia = Ia::open();
    for round in 0..fabric().pick(30, 8, 8) {
        let evd = ia.evd(1000, DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DTO_FLAG);
        let waiter = EndlessWaiter::on_evd(evd, Asynchronous);
        (0..=30 * round).for_each(|value| evd.post(value).ok());
        waiter.cancel();
        evd.post(usize::MAX).ok();
        while evd.posted() != usize::MAX {}
        ok!(dat_evd_free(*evd));
    }
}

/// As a program does that limits a wait with alarm(2).
fn a_jump_out_of_a_wait_gives_the_evd_back() {
    let (client, server) = pair();
    let waiter = EndlessWaiter::on_evd(server.receives, Deferred);
    waiter.jump_out();
    client.tell(&server, b"after the jump");
    // This would run a cleanup handler that the wait had left registered.
    waiter.cancel();
    client.tell(&server, b"after the cancel");
    free_gracefully(server);
}

/// The whole of tests/consumer runs in this way too.
fn a_pending_cancel_acts_in_no_call_but_a_wait() {
    set_variable("DAPL_DBG_TYPE", "0xffff");
    keep_cancels_pending();
    let (near, far) = (Ia::open(), Ia::open());
    let mut flows = Flow::pair(&near, &far, &far.listen(), LARGE);
    exchange(&mut flows, 20);
    let [mut client, server] = flows;
    client.hang_up(DAT_CLOSE_ABRUPT_FLAG);
    // A dequeue, and not a wait, finds the connection's end.
    eventually(|| server.evd.dequeue().is_ok_and(|it| it.event_number != DAT_DTO_COMPLETION_EVENT));
    [near, far].iter().for_each(|ia| ia.close(DAT_CLOSE_ABRUPT_FLAG).ok());
}
