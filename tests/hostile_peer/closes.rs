//! What becomes of completed sends when their connection ends before they are received.

use std::{
    net::Shutdown,
    process, thread,
    time::{Duration, Instant},
};

use support::*;

use crate::{
    flow::{CHUNK, fill_the_socket, flood, hear_chunk},
    peer::*,
    victim::Victim,
};

tests![
    held_sends_outlive_a_close_and_a_reset,
    a_reset_between_frames_is_no_disconnect,
    requests_to_a_closed_peer_end_and_its_sends_are_still_delivered,
    a_disconnect_that_discards_sends_tells_the_peer,
    a_peer_that_discards_our_sends_still_has_its_own_delivered,
    a_closing_adapter_waits_for_a_slow_peer,
    a_peer_that_answers_a_closed_adapter_still_gets_all,
];

fn reset(peer: Peer) {
    socket2::SockRef::from(&peer.socket).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Posts a receive, which a held send of this one byte fills.
#[track_caller]
pub fn take_held(side: &Side, byte: u8) {
    side.ep.recv(side.buffer.at(0..8), byte.into()).ok();
    side.receives.completes(byte.into(), 1);
    side.buffer.holds(0, &[byte]);
}

fn held_sends_outlive_a_close_and_a_reset() {
    let victim = Victim::new();
    let ((few, closed), (many, was_reset)) = (victim.admit(false), victim.admit(false));
    (1..=3).for_each(|sequence| few.say(&send(sequence, &[sequence as u8])));
    few.socket.shutdown(Shutdown::Write).unwrap();
    flood(&many);
    reset(many);
    thread::sleep(Duration::from_millis(2500));
    assert_idle(process::id());

    for byte in 1..=3 {
        closed.connection.is_drained();
        take_held(&closed, byte);
    }
    closed.sees(DAT_CONNECTION_EVENT_DISCONNECTED);

    // The reset has discarded what the peer's kernel still held. All before that arrives.
    let (buffer, mut arrived) = (victim.ia.buffer(CHUNK), 0);
    loop {
        was_reset.ep.recv(buffer.at(0..CHUNK), 0).ok();
        if was_reset.receives.next().dto().status != DAT_DTO_SUCCESS {
            break;
        }
        arrived += 1;
        buffer.holds(0, &pattern(arrived as u8, CHUNK));
    }
    assert!(arrived > MIB / CHUNK, "only {arrived} arrived");
    was_reset.sees(DAT_CONNECTION_EVENT_BROKEN);
}

/// A reset discards what the peer's kernel had yet to send, and nobody can tell how much that was.
fn a_reset_between_frames_is_no_disconnect() {
    let victim = Victim::new();
    for writes_at_once in [false, true] {
        let (peer, side) = victim.admit(false);
        peer.say(&send(1, &[1]));
        take_held(&side, 1);
        // Polling makes the provider thread step aside, so that the write meets the reset first.
        (0..10_000).for_each(|_| side.receives.is_drained());
        reset(peer);
        if writes_at_once {
            side.ep.send([], 2).ok();
        }
        side.sees(DAT_CONNECTION_EVENT_BROKEN);
    }
}

/// The consumer answers each message, and waits for that request before it posts the next receive.
fn requests_to_a_closed_peer_end_and_its_sends_are_still_delivered() {
    let victim = Victim::new();
    for answers_with_a_read in [false, true] {
        let (peer, side) = victim.admit(false);
        (1..=5).for_each(|sequence| peer.say(&send(sequence, &[sequence as u8])));
        drop(peer);
        let read = Dto::Read(side.buffer.remote(0..8));
        let answer = if answers_with_a_read { read } else { Dto::Send };
        for byte in 1..=4 {
            take_held(&side, byte);
            side.ep.post(answer, side.buffer.at(8..16), 9, 0).ok();
            let status = side.requests.next().dto().status;
            // The kernel takes the first send, since only that tells it that the peer has gone.
            let is_taken = byte == 1 && !answers_with_a_read;
            assert_eq!(status, if is_taken { DAT_DTO_SUCCESS } else { DAT_DTO_ERR_FLUSHED });
            // Over a second passes between the first flush and the last receive.
            thread::sleep(Duration::from_millis(400));
        }
        take_held(&side, 5);
        side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    }
}

fn a_disconnect_that_discards_sends_tells_the_peer() {
    let (client, server) = pair();
    client.ep.send(client.buffer.at(0..8), 1).ok();
    client.requests.completes(1, 8);
    server.receives.stays_empty();
    server.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
    logged_once(&["127.0.0.1", "discarding"]);
}

fn a_peer_that_discards_our_sends_still_has_its_own_delivered() {
    let (client, server) = pair();
    for side in [&client, &server] {
        side.ep.send(side.buffer.put(8, &[7]), 1).ok();
        side.requests.completes(1, 1);
    }
    client.receives.stays_empty();
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    server.connection.stays_empty();
    take_held(&server, 7);
    server.sees(DAT_CONNECTION_EVENT_BROKEN);
}

fn a_closing_adapter_waits_for_a_slow_peer() {
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    // The provider sees progress only when TCP reopens the window, which it does after a share of the
    // receive buffer has been read. Left to itself, that buffer grows to megabytes.
    socket2::SockRef::from(&peer.socket).set_recv_buffer_size(2 * CHUNK).unwrap();
    let completed = fill_the_socket(&side);
    let start = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            for index in 0..completed {
                thread::sleep(Duration::from_secs(4) / completed);
                hear_chunk(&peer, index);
            }
        });
        victim.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
        assert!(start.elapsed() > Duration::from_millis(2500), "the peer was not slow enough");
    });
    assert_eq!(times_logged(&["has not taken all"]), 0);
}

fn a_peer_that_answers_a_closed_adapter_still_gets_all() {
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    let completed = fill_the_socket(&side);
    victim.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();
    peer.say(&send(1, b"credit"));
    thread::sleep(A_WHILE);
    (0..completed).for_each(|index| hear_chunk(&peer, index));
}
