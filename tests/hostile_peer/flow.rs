//! Peers that send without being asked, do not read, or go away at a bad moment.

use std::{
    io::Write,
    process, thread,
    time::{Duration, Instant},
};

use support::*;

use crate::{peer::*, victim::Victim};

tests![
    a_flood_of_sends_is_bounded_and_loses_nothing,
    completed_work_outlives_the_adapter,
    a_reset_raises_no_signal,
    a_poll_that_ends_a_connection_is_no_cancellation_point,
    the_end_of_a_burst_goes_out_with_no_further_call,
    two_ends_that_stream_without_polling_both_finish,
];

pub const CHUNK: usize = 60_000;

/// Sends until TCP pushes back. Gives how many went whole, and the rest of the next.
pub fn flood(peer: &Peer) -> (u32, Vec<u8>) {
    peer.socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    for sequence in 1..2000 {
        let frame = peer.frame(&send(sequence, &pattern(sequence as u8, CHUNK)));
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let Ok(count) = (&peer.socket).write(rest) else {
                peer.socket.set_write_timeout(None).unwrap();
                return (sequence - 1, rest.into());
            };
            rest = &rest[count..];
        }
    }
    panic!("the provider takes sends without end");
}

fn a_flood_of_sends_is_bounded_and_loses_nothing() {
    let victim = Victim::new();
    let ((peer, side), buffer) = (victim.admit(false), victim.ia.buffer(CHUNK));
    let before = Footprint::now();
    let (whole, rest) = flood(&peer);
    before.assert_flat(3 * MIB);
    assert_idle(process::id());
    victim.is_unharmed();
    thread::scope(|scope| {
        scope.spawn(|| peer.raw(&rest));
        for sequence in 1..=whole + 1 {
            side.ep.recv(buffer.at(0..CHUNK), sequence.into()).ok();
            side.receives.completes(sequence.into(), CHUNK);
            buffer.holds(0, &pattern(sequence as u8, CHUNK));
        }
    });
}

/// Sends to a peer that does not read, until a send stays incomplete. Gives how many completed.
pub fn fill_the_socket(side: &Side) -> u32 {
    let (buffer, mut completed) = (side.ia.buffer(CHUNK), 0);
    loop {
        side.ep.send(buffer.put(0, &pattern(completed as u8, CHUNK)), 0).ok();
        match side.requests.wait(Duration::from_millis(300), 1).0 {
            Ok(event) => assert_eq!(event.dto().status, DAT_DTO_SUCCESS),
            Err(_) => break,
        }
        completed += 1;
    }
    assert!(completed > 2);
    completed
}

/// The next segment is this send of [`fill_the_socket`], counted from 0.
#[track_caller]
pub fn hear_chunk(peer: &Peer, index: u32) {
    assert!(peer.hear() == send(index + 1, &pattern(index as u8, CHUNK)), "send {index}");
}

/// The peer has read nothing when the adapter closes, and the provider has unread input.
fn completed_work_outlives_the_adapter() {
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    flood(&peer);
    let completed = fill_the_socket(&side);
    let start = Instant::now();
    victim.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    assert!(start.elapsed() < TIMEOUT / 2);
    logged_once(&["has not taken all"]);
    (0..completed).for_each(|index| hear_chunk(&peer, index));
}

fn a_reset_raises_no_signal() {
    // SAFETY: the default action needs no handler. Rust's runtime had set the signal to be ignored.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    // A held send keeps the connection from ending at the close, so the writes meet the reset.
    peer.say(&send(1, b"held"));
    drop(peer);
    for cookie in 0..20 {
        side.ep.send(victim.local.at(0..CHUNK), cookie).ok();
        thread::sleep(Duration::from_millis(1));
    }
    side.ep.recv(side.buffer.at(0..8), 1).ok();
    side.receives.completes(1, 4);
    side.sees_the_end();
    (0..20).for_each(|cookie| assert_eq!(side.requests.next().cookie(), cookie));
    victim.is_unharmed();
}

/// Polling first makes the provider thread step aside, so that a poll finds the close.
fn a_poll_that_ends_a_connection_is_no_cancellation_point() {
    const PTHREAD_CANCEL_DISABLE: i32 = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
    }
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    let poll = || (0..10_000).for_each(|_| side.receives.is_drained());
    let poll_with_a_cancel_pending = || {
        // SAFETY: the cancel is deferred, and this thread's own code reaches no cancellation point
        // before it disables cancellation.
        unsafe {
            libc::pthread_cancel(libc::pthread_self());
            poll();
            peer.socket.shutdown(std::net::Shutdown::Write).unwrap();
            poll();
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut 0);
        }
    };
    thread::scope(|scope| scope.spawn(poll_with_a_cancel_pending).join().unwrap());
    side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
}

/// Polling first makes the provider thread step aside.
fn the_end_of_a_burst_goes_out_with_no_further_call() {
    let victim = Victim::new();
    for polls in [0, 10_000] {
        let (peer, side) = victim.admit(false);
        side.ep.send([], 0).ok();
        side.requests.completes(0, 0);
        assert_eq!(peer.hear(), send(1, &[]));
        (0..polls).for_each(|_| side.receives.is_drained());
        (2..60).for_each(|index| side.ep.send(side.buffer.put(0, &[index]), 0).ok());
        (2..60).for_each(|index| assert_eq!(peer.hear(), send(index.into(), &[index])));
    }
}

fn two_ends_that_stream_without_polling_both_finish() {
    const LENGTH: usize = 48 * MIB;
    let (client, server) = pair();
    let ends = [client, server].map(|side| (side.ia.buffer(2 * LENGTH), side));
    for (index, (buffer, side)) in ends.iter().enumerate() {
        let there = ends[1 - index].0.remote(LENGTH..2 * LENGTH);
        side.ep.write(buffer.put(0, &vec![1; LENGTH]), there, 1).ok();
    }
    for (buffer, _) in &ends {
        eventually(|| buffer.peek(2 * LENGTH - 1) == 1);
        buffer.holds(LENGTH, &vec![1; LENGTH]);
    }
}
