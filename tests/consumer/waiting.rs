//! `dat_evd_wait`: no lost wake-up, no spinning, one deadline.

use std::{
    process,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use support::*;

tests![
    ten_thousand_blocking_round_trips_lose_no_wake_up,
    a_blocked_wait_uses_no_cpu,
    a_timeout_is_never_early,
    arrivals_below_the_threshold_do_not_extend_the_timeout,
    a_threshold_holds_the_waiter_until_it_is_met,
    a_waiter_owns_its_evd_until_a_software_event_wakes_it,
    unwaitable_wakes_the_waiter_and_still_lets_events_through,
    a_signal_interrupts_only_a_wait_for_completions_and_loses_nothing,
    a_solicited_message_wakes_a_solicited_wait,
    only_a_solicited_message_wakes_a_solicited_wait,
    an_unsignalled_completion_is_queued_but_wakes_nobody,
];

/// An EVD that sleeps on a device, and one that does not.
const BOTH_KINDS: [DAT_EVD_FLAGS; 2] =
    [DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DTO_FLAG, DAT_EVD_SOFTWARE_FLAG];

fn ten_thousand_blocking_round_trips_lose_no_wake_up() {
    const ROUNDS: u64 = 10_000;
    let (client, server) = pair();
    let sides = [&client, &server];
    sides.iter().for_each(|side| side.ep.recv(side.buffer.at(0..8), 0).ok());
    in_parallel(2, |index| {
        let side = sides[index];
        let send = |round: u64| {
            let flags = if round % 16 == 15 { 0 } else { DAT_COMPLETION_SUPPRESS_FLAG };
            side.ep.post(Dto::Send, side.buffer.put(8, &round.to_le_bytes()), round, flags).ok();
            if flags == 0 {
                side.requests.completes(round, 8);
            }
        };
        for round in 0..ROUNDS {
            if index == 0 {
                send(round);
            }
            // A wait that missed its wake-up would still find the event at its timeout.
            let start = Instant::now();
            side.receives.completes(round, 8);
            assert!(start.elapsed() < TIMEOUT, "round {round} was not woken");
            side.buffer.holds(0, &round.to_le_bytes());
            side.ep.recv(side.buffer.at(0..8), round + 1).ok();
            if index == 1 {
                send(round);
            }
        }
    });
}

fn a_blocked_wait_uses_no_cpu() {
    let (client, server) = pair();
    // Earlier traffic must leave no notification behind to spin on.
    (0..20).for_each(|_| client.tell(&server, b"warm"));
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    let wait_for_the_end = || client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    while_blocked(wait_for_the_end, |_| {
        let wake = |sleeper: &Sleeper| {
            sleeper.sleeps_on();
            assert_idle(process::id());
            client.ep.send(client.buffer.at(0..8), 1).ok();
        };
        while_blocked(|| server.receives.completes(1, 8), wake);
        server.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    });
}

fn a_timeout_is_never_early() {
    let ia = Ia::open();
    for flags in BOTH_KINDS {
        let evd = ia.evd(4, flags);
        for timeout in [0, 1, 900, 1500, 20_000].map(Duration::from_micros) {
            let start = Instant::now();
            let (event, more) = evd.wait(timeout, 1);
            assert!(start.elapsed() >= timeout);
            event.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
            assert_eq!(more, 0);
        }
    }
}

/// If each arrival began the timeout anew, the wait would last until the threshold is met.
fn arrivals_below_the_threshold_do_not_extend_the_timeout() {
    let (client, server) = pair();
    let done = AtomicBool::new(false);
    (0..64).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    let wait = || {
        let outcome = server.receives.wait(10 * A_WHILE, 64);
        done.store(true, SeqCst);
        outcome
    };
    let (event, _) = while_blocked(wait, |_| {
        for id in (0..64).take_while(|_| !done.load(SeqCst)) {
            client.ep.send(client.buffer.at(0..8), id).ok();
            thread::sleep(A_WHILE);
        }
    });
    event.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
}

fn a_threshold_holds_the_waiter_until_it_is_met() {
    let (client, server) = pair();
    let evd = server.receives;
    let send = |id| client.ep.send(client.buffer.at(0..8), id).ok();
    (0..3).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    send(0);
    evd.fills_to(1);
    let (event, more) = while_blocked(
        || evd.wait(TIMEOUT, 3),
        |sleeper| {
            send(1);
            sleeper.sleeps_on();
            send(2);
        },
    );
    assert_eq!((event.unwrap().cookie(), more), (0, 2));
    for threshold in [0, evd.query().evd_qlen + 1] {
        evd.wait(TIMEOUT, threshold).0.unwrap_err().is(DAT_INVALID_PARAMETER);
    }
    evd.completes(1, 8);
}

fn a_waiter_owns_its_evd_until_a_software_event_wakes_it() {
    let ia = Ia::open();
    for flags in BOTH_KINDS {
        let evd = ia.evd(4, flags);
        let meanwhile = |_: &_| {
            evd.wait(Duration::ZERO, 1).0.unwrap_err().is(DAT_INVALID_STATE);
            evd.dequeue().unwrap_err().is(DAT_INVALID_STATE);
            fails!(DAT_INVALID_STATE | DAT_INVALID_STATE_EVD_WAITER, dat_evd_free(*evd));
            evd.post(7).ok();
        };
        assert_eq!(while_blocked(|| evd.posted(), meanwhile), 7);
        ok!(dat_evd_free(*evd));
    }
}

fn unwaitable_wakes_the_waiter_and_still_lets_events_through() {
    let ia = Ia::open();
    for flags in BOTH_KINDS {
        let evd = ia.evd(4, flags);
        let wait = || evd.wait(TIMEOUT, 1).0;
        while_blocked(wait, |_| ok!(dat_evd_set_unwaitable(*evd)))
            .unwrap_err()
            .is(DAT_INVALID_STATE);
        evd.post(1).ok();
        evd.post(2).ok();
        wait().unwrap_err().is(DAT_INVALID_STATE);
        assert_eq!(evd.dequeue().unwrap().software().pointer as usize, 1);
        ok!(dat_evd_clear_unwaitable(*evd));
        assert_eq!(evd.posted(), 2);

        // The waiter is released even if it only runs after the state has been cleared again.
        let pulse = |_: &_| {
            ok!(dat_evd_set_unwaitable(*evd));
            ok!(dat_evd_clear_unwaitable(*evd));
        };
        while_blocked(wait, pulse).unwrap_err().is(DAT_INVALID_STATE);
        evd.stays_empty();
    }
}

fn a_signal_interrupts_only_a_wait_for_completions_and_loses_nothing() {
    let (client, server) = pair();
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    let interrupt = |sleeper: &Sleeper| {
        sleeper.sleeps_on();
        sleeper.interrupt();
    };
    let (event, more) = while_blocked(|| server.receives.wait(TIMEOUT, 1), interrupt);
    event.unwrap_err().is(DAT_INTERRUPTED_CALL);
    assert_eq!(more, 0);
    client.ep.send(client.buffer.at(0..8), 1).ok();
    server.receives.completes(1, 8);

    while_blocked(
        || server.sees(DAT_CONNECTION_EVENT_DISCONNECTED),
        |sleeper| {
            interrupt(sleeper);
            sleeper.sleeps_on();
            client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        },
    );
}

fn a_solicited_message_wakes_a_solicited_wait() {
    let (client, server) =
        pair_with(|it| it.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG);
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    let solicit = |_: &_| {
        client
            .ep
            .post(Dto::Send, client.buffer.at(0..8), 1, DAT_COMPLETION_SOLICITED_WAIT_FLAG)
            .ok()
    };
    while_blocked(|| server.receives.completes(1, 8), solicit);
}

fn only_a_solicited_message_wakes_a_solicited_wait() {
    let (client, server) =
        pair_with(|it| it.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG);
    let send = |id, flags| client.ep.post(Dto::Send, client.buffer.at(0..8), id, flags).ok();
    (1..=2).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    server.receives.wait(TIMEOUT, 2).0.unwrap_err().is(DAT_INVALID_STATE);
    while_blocked(
        || server.receives.completes(1, 8),
        |sleeper| {
            send(1, 0);
            client.requests.completes(1, 8);
            sleeper.sleeps_on();
            send(2, DAT_COMPLETION_SOLICITED_WAIT_FLAG);
        },
    );
    server.receives.completes(2, 8);
}

fn an_unsignalled_completion_is_queued_but_wakes_nobody() {
    const UNSIGNALLED: DAT_COMPLETION_FLAGS = DAT_COMPLETION_UNSIGNALLED_FLAG;
    let (client, server) = pair_with(|it| it.request_completion_flags = UNSIGNALLED);
    let write = |id: u64, flags| {
        let to = Dto::Write(server.buffer.remote(0..1));
        client.ep.post(to, client.buffer.put(0, &[id as u8]), id, flags).ok();
        eventually(|| server.buffer.peek(0) == id as u8);
    };
    client.requests.wait(TIMEOUT, 2).0.unwrap_err().is(DAT_INVALID_STATE);
    while_blocked(
        || client.requests.completes(1, 1),
        |sleeper| {
            write(1, UNSIGNALLED);
            sleeper.sleeps_on();
            write(2, 0);
        },
    );
    client.requests.completes(2, 1);
    // The endpoint's receives were not configured for it.
    client.ep.post(Dto::Recv, client.buffer.at(0..8), 3, UNSIGNALLED).is(DAT_INVALID_PARAMETER);
}
