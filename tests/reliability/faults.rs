//! The peer's process dies or stops in mid-transfer.

use std::time::{Duration, Instant};

use support::*;

use crate::{
    flow::{Flow, LARGE, SMALL, assert_ended},
    peer::{Nursery, shorten_retries},
};

tests![
    a_killed_peer_ends_all_work_and_its_successor_serves,
    a_peer_killed_before_it_answers_ends_the_connect,
    a_stopped_peer_loses_nothing_when_it_goes_on,
    disconnect_and_close_do_not_wait_for_a_stopped_peer,
    a_connect_to_a_stopped_peer_times_out_and_close_returns,
];

/// Asserts that `call` does not wait for something that will never happen.
#[track_caller]
pub fn promptly<R>(call: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = call();
    assert!(start.elapsed() < TIMEOUT / 2, "this took {:?}", start.elapsed());
    result
}

fn a_killed_peer_ends_all_work_and_its_successor_serves() {
    shorten_retries();
    let mut nursery = Nursery::new();
    let ia = Ia::open();
    for messages in [0, 1, 7, 30] {
        let peer = nursery.peer();
        let mut flow = Flow::to(&ia, peer.place, LARGE);
        flow.run(messages);
        peer.kill();
        assert_ended(flow.run_out_alone());
        flow.free();
    }
    nursery.peer();
}

fn a_peer_killed_before_it_answers_ends_the_connect() {
    shorten_retries();
    let peer = Nursery::new().peer();
    let ia = Ia::open();
    let mut flow = Flow::new(&ia, SMALL);
    peer.stop();
    flow.connect(peer.place, DAT_TIMEOUT_INFINITE).ok();
    assert!(!flow.step(4 * A_WHILE));
    peer.kill();
    let refusals = [DAT_CONNECTION_EVENT_NON_PEER_REJECTED, DAT_CONNECTION_EVENT_UNREACHABLE];
    assert!(refusals.contains(&flow.run_out(TIMEOUT)), "{:x?}", flow.end);
    flow.free();
}

fn a_stopped_peer_loses_nothing_when_it_goes_on() {
    let mut nursery = Nursery::new();
    let (peer, ia) = (nursery.peer(), Ia::open());
    let mut flow = Flow::to(&ia, peer.place, LARGE);
    for _ in 0..3 {
        flow.run(11);
        peer.stop();
        while flow.step(5 * A_WHILE) {}
        peer.resume();
    }
    flow.run(11);
    flow.settle();
    assert_eq!(flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG), DAT_CONNECTION_EVENT_DISCONNECTED);
    nursery.dismiss(peer);
}

fn disconnect_and_close_do_not_wait_for_a_stopped_peer() {
    let mut nursery = Nursery::new();
    let (peer, ia) = (nursery.peer(), Ia::open());
    let mut flow = Flow::to(&ia, peer.place, LARGE);
    flow.run(11);
    peer.stop();
    while flow.step(A_WHILE) {}
    promptly(|| {
        flow.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        assert_eq!(flow.hang_up(DAT_CLOSE_ABRUPT_FLAG), DAT_CONNECTION_EVENT_DISCONNECTED);
        flow.free();
        drop(ia);
    });
    // It serves one client at a time, so it must have seen the end too.
    peer.resume();
    Flow::to(&Ia::open(), peer.place, SMALL).run(11);
    nursery.dismiss(peer);
}

fn a_connect_to_a_stopped_peer_times_out_and_close_returns() {
    let mut nursery = Nursery::new();
    let peer = nursery.peer();
    let ia = Ia::open();
    let mut flow = Flow::new(&ia, SMALL);
    peer.stop();
    flow.connect(peer.place, micros(Duration::from_millis(300))).ok();
    assert_eq!(flow.run_out(TIMEOUT), DAT_CONNECTION_EVENT_TIMED_OUT);
    promptly(|| flow.free());
    // An iWARP driver does not let go of an unanswered connect. Soft-iWARP gives it 10 seconds.
    let start = Instant::now();
    drop(ia);
    assert!(start.elapsed() < fabric().pick(TIMEOUT / 2, TIMEOUT / 2, TIMEOUT));
    peer.resume();
    Flow::to(&Ia::open(), peer.place, SMALL).run(11);
    nursery.dismiss(peer);
}
