//! Tests of a long life. tests/lab/soak gives them their full length.

use std::time::Instant;

use support::*;

use crate::{
    baseline::Baseline,
    flow::{Flow, LARGE, SMALL, assert_ended},
    peer::{Nursery, shorten_retries},
    random::Random,
    scale::{amount, record},
};

tests![cycles_of_connect_transfer_and_end_leak_nothing, a_long_stream_arrives_exactly_once];

/// One adapter lives through all cycles. Its peer is killed in one of four.
fn cycles_of_connect_transfer_and_end_leak_nothing() {
    const WARM_UP: u64 = 8;
    shorten_retries();
    let cycles = amount("DAPL_TEST_CYCLES", 200, 12);
    let mut nursery = Nursery::new();
    let (ia, mut peer, mut random) = (Ia::open(), nursery.peer(), Random(cycles));
    let (mut baseline, mut messages, start) = (None, 0, Instant::now());
    for cycle in 0..WARM_UP + cycles {
        if cycle == WARM_UP {
            (baseline, messages) = (Some(Baseline(Baseline::now(&ia))), 0);
        }
        let mut flow = Flow::to(&ia, peer.place, random.pick(&[SMALL, SMALL, SMALL, LARGE]));
        flow.run(random.below(24) as u64);
        match cycle % 4 {
            0 => assert_ended(flow.hang_up(DAT_CLOSE_ABRUPT_FLAG)),
            1 => assert_ended(flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG)),
            2 => {
                peer.kill();
                assert_ended(flow.run_out_alone());
                peer = nursery.peer();
            }
            _ => {
                flow.settle();
                let end = flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG);
                assert_eq!(end, DAT_CONNECTION_EVENT_DISCONNECTED);
            }
        }
        messages += flow.received;
        flow.free();
    }
    let baseline = baseline.unwrap();
    let (before, after) = (baseline.0, baseline.assert_flat_with(&ia));
    let time = start.elapsed();
    nursery.dismiss(peer);
    record(&format!("{cycles} cycles, {messages} rounds, {time:.0?}; {before:?} became {after:?}"));
}

/// A round is two messages, each compared by its receiver.
fn a_long_stream_arrives_exactly_once() {
    let messages = amount("DAPL_TEST_MESSAGES", 100_000, 1000);
    let mut nursery = Nursery::new();
    let (ia, peer, start) = (Ia::open(), nursery.peer(), Instant::now());
    let stream = |rounds| {
        let mut flow = Flow::to(&ia, peer.place, SMALL);
        flow.rounds = rounds;
        flow.run(rounds);
        flow.settle();
        assert_eq!(flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG), DAT_CONNECTION_EVENT_DISCONNECTED);
        assert_eq!(flow.received, rounds);
        flow.free();
    };
    stream(100);
    let baseline = Baseline(Baseline::now(&ia));
    stream(messages / 2);
    let (before, after) = (baseline.0, baseline.assert_flat_with(&ia));
    nursery.dismiss(peer);
    record(&format!("{messages} messages, {:.0?}; {before:?} became {after:?}", start.elapsed()));
}
