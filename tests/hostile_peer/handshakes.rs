//! Every form of the MPA exchange, in both roles, and peers that spoil or stall it.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use support::*;

use crate::{peer::*, victim::Victim};

tests![
    a_handshake_may_pause_at_any_step,
    stalled_handshakes_are_limited_in_number,
    stalled_handshakes_give_way_when_descriptors_run_out,
    an_initiator_that_was_stopped_and_dropped_dials_again,
    a_responder_takes_each_kind_of_ready_to_receive,
    without_peer_to_peer_a_responder_waits_before_it_speaks,
    a_request_may_come_a_byte_at_a_time,
    markers_and_long_private_data_are_refused,
    malformed_requests_are_dropped,
    a_rejection_carries_its_private_data,
    the_listener_binds_only_its_own_address,
    an_initiator_sends_the_ready_to_receive_that_was_chosen,
    an_initiator_falls_back_to_revision_1,
    an_initiator_keeps_to_the_responders_read_limit,
    impossible_replies_are_refused,
    crc_on_asks_for_crcs_in_both_roles,
];

fn pick_up(listener: &TcpListener) -> (Peer, Vec<u8>) {
    let peer = Peer::new(listener.accept().unwrap().0);
    let request = peer.mpa_frame();
    (peer, request)
}

fn a_handshake_may_pause_at_any_step() {
    let victim = Victim::new();
    let request = mpa_frame(REQUEST, ENHANCED, 2, &counts(PEER_TO_PEER, BY_WRITE));
    let (not_ready, side, _) = victim.answer(&request);
    side.ep.send(side.buffer.put(0, b"first"), 1).ok();
    let paused = [0, 10].map(|sent| (Peer::dial(&victim.listener), request.split_at(sent)));
    paused.iter().for_each(|(peer, (front, _))| peer.raw(front));
    std::thread::sleep(Duration::from_secs(6));
    for (peer, (_, rest)) in paused {
        peer.hears_nothing();
        peer.raw(rest);
        victim.listener.evd.request().reject(&[]).ok();
    }
    not_ready.say(&tagged(WRITE, 0, 0, &[]));
    assert_eq!(not_ready.hear(), send(1, b"first"));
    side.connection.is_drained();
}

fn stalled_handshakes_are_limited_in_number() {
    const LIMIT: usize = 256;
    let victim = Victim::new();
    let request = mpa_frame(REQUEST, ENHANCED, 2, &counts(PEER_TO_PEER, BY_WRITE));
    let before = Footprint::now().descriptors;
    let stalled: Vec<_> = (0..LIMIT + 50).map(|_| Peer::dial(&victim.listener)).collect();
    stalled.iter().enumerate().for_each(|(index, peer)| peer.raw(&request[..index % 24]));
    let held = || Footprint::now().descriptors - before - stalled.len();
    eventually(|| held() >= LIMIT);
    victim.is_unharmed();

    // The oldest give way to the rest and to a good peer.
    let good = Peer::dial(&victim.listener);
    good.raw(&request);
    victim.listener.evd.request().reject(&[]).ok();
    drop(good);
    stalled[0].is_hung_up_on();
    stalled[LIMIT - 1].hears_nothing();
    assert!(held() <= LIMIT);
    victim.listener.evd.is_drained();
    victim.is_unharmed();
}

fn stalled_handshakes_give_way_when_descriptors_run_out() {
    let victim = Victim::new();
    let before = Footprint::now().descriptors;
    let stalled = [(); 2].map(|()| Peer::dial(&victim.listener));
    eventually(|| Footprint::now().descriptors == before + 4);
    set_limit(libc::RLIMIT_NOFILE, 256);
    let good = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let _all_the_rest: Vec<_> = std::iter::from_fn(|| good.try_clone().ok()).collect();
    let place = SocketAddr::new(victim.listener.address.ip(), victim.listener.port as u16);
    good.connect(&place.into()).unwrap();
    let good = Peer::new(good.into());
    good.raw(&mpa_frame(REQUEST, 0, 1, b"good"));
    assert_eq!(victim.listener.evd.request().private_data(), b"good");
    stalled[0].is_hung_up_on();
    stalled[1].hears_nothing();
}

/// A full listener drops a connection that has been silent for a second.
fn an_initiator_that_was_stopped_and_dropped_dials_again() {
    // While this listener's queue is full, its kernel ignores the initiator's SYN.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).listen(0).unwrap();
    let place = listener.local_addr().unwrap();
    let _filler = TcpStream::connect(place).unwrap();
    let initiator = runner::fork(|| {
        let side = Ia::open().side();
        side.ep.connect(place, place.port().into(), b"").ok();
        // SAFETY: it has no preconditions.
        unsafe { libc::raise(libc::SIGSTOP) };
        side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    });
    // SAFETY: the process is our child, and no status is asked for.
    assert_eq!(unsafe { libc::waitpid(initiator, null_mut(), libc::WUNTRACED) }, initiator);
    (0..2).for_each(|_| drop(listener.accept().unwrap()));
    // SAFETY: the process is our child.
    unsafe { libc::kill(initiator, libc::SIGCONT) };
    let (peer, request) = pick_up(&listener);
    assert_eq!(request[16..18], [ENHANCED, 2], "it took the drop for a refusal of revision 2");
    peer.raw(&mpa_frame(REPLY, ENHANCED, 2, &counts(4, 4)));
    assert!(runner::wait_for(initiator).1.success());
}

fn a_responder_takes_each_kind_of_ready_to_receive() {
    let victim = Victim::new();
    for (offered, chosen, ready) in [
        ((BY_SEND, BY_WRITE | BY_READ), (0, BY_WRITE), tagged(WRITE, 1, 0, &[])),
        ((BY_SEND, BY_READ), (0, BY_READ), read_request(1, 1, 0, 0)),
        ((BY_SEND, 0), (BY_SEND, 0), send(1, &[])),
    ] {
        let asked = counts(PEER_TO_PEER | offered.0 | 1000, offered.1 | 3);
        let (peer, side, reply) = victim.answer(&mpa_frame(REQUEST, ENHANCED, 2, &asked));
        let granted = counts(PEER_TO_PEER | chosen.0 | 3, chosen.1 | 128);
        assert_eq!(reply, mpa_frame(REPLY, ENHANCED, 2, &[&granted[..], b"yes"].concat()));
        side.ep.recv(side.buffer.at(0..8), 1).ok();
        side.ep.send(side.buffer.put(8, b"first"), 2).ok();
        peer.hears_nothing();
        peer.say(&ready);
        if chosen.1 == BY_READ {
            assert_eq!(peer.hear(), tagged(READ_RESPONSE, 0x5111c, 0, &[]));
        }
        assert_eq!(peer.hear(), send(1, b"first"));
        peer.say(&send(1 + u32::from(chosen.0 == BY_SEND), b"second"));
        side.receives.completes(1, 6);
    }
}

fn without_peer_to_peer_a_responder_waits_before_it_speaks() {
    let victim = Victim::new();
    for (flags, revision, body) in [(0, 1, vec![]), (0, 2, vec![]), (ENHANCED, 2, counts(2, 2))] {
        let start = Instant::now();
        let (peer, side, reply) = victim.answer(&mpa_frame(REQUEST, flags, revision, &body));
        assert_eq!(reply, mpa_frame(REPLY, flags, revision, &[&body[..], b"yes"].concat()));
        side.ep.send(side.buffer.put(0, b"first"), 1).ok();
        assert_eq!(peer.hear(), send(1, b"first"));
        assert!(start.elapsed() >= Duration::from_millis(200));
    }
}

fn a_request_may_come_a_byte_at_a_time() {
    let victim = Victim::new();
    let peer = Peer::dial(&victim.listener);
    for byte in mpa_frame(REQUEST, ENHANCED, 2, &[&counts(1, 1)[..], b"slowly"].concat()) {
        std::thread::sleep(Duration::from_millis(2));
        peer.raw(&[byte]);
    }
    assert_eq!(victim.listener.evd.request().private_data(), b"slowly");
}

fn markers_and_long_private_data_are_refused() {
    let victim = Victim::new();
    for request in [mpa_frame(REQUEST, MARKERS, 1, b"x"), mpa_frame(REQUEST, 0, 1, &[0; 256])] {
        let peer = Peer::dial(&victim.listener);
        peer.raw(&request);
        assert_eq!(peer.mpa_frame(), mpa_frame(REPLY, REJECTED, 1, &[]));
        peer.is_hung_up_on();
    }
    logged_once(&["markers"]);
    victim.listener.evd.stays_empty();
}

fn malformed_requests_are_dropped() {
    let victim = Victim::new();
    for request in [
        b"GET / HTTP/1.0\r\n".to_vec(),
        mpa_frame(REPLY, 0, 1, &[]),
        mpa_frame(REQUEST, 0, 0, &[]),
        mpa_frame(REQUEST, 0, 3, &[]),
        mpa_frame(REQUEST, 0, 1, &[0; 513]),
        mpa_frame(REQUEST, ENHANCED, 2, &[0; 3]),
    ] {
        let peer = Peer::dial(&victim.listener);
        peer.raw(&request);
        peer.is_hung_up_on();
    }
    victim.listener.evd.stays_empty();
    victim.admit(false);
    victim.is_unharmed();
}

fn a_rejection_carries_its_private_data() {
    let victim = Victim::new();
    let peer = Peer::dial(&victim.listener);
    peer.raw(&mpa_frame(REQUEST, ENHANCED, 2, &counts(1, 1)));
    victim.listener.evd.request().reject(b"no").ok();
    let body = [&counts(0, 0)[..], &[2, 0, 2, 0], b"no"].concat();
    assert_eq!(peer.mpa_frame(), mpa_frame(REPLY, ENHANCED | REJECTED, 2, &body));
    peer.is_hung_up_on();
}

fn the_listener_binds_only_its_own_address() {
    let victim = Victim::new();
    let refused = TcpStream::connect(("127.0.0.2", victim.listener.port as u16)).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
}

fn an_initiator_sends_the_ready_to_receive_that_was_chosen() {
    let victim = Victim::new();
    let asked = [&counts(PEER_TO_PEER | 4, BY_WRITE | BY_READ | 4)[..], b"hello"].concat();
    for (chosen, opcode) in [(BY_WRITE, WRITE), (BY_READ, READ_REQUEST)] {
        let (listener, side) = victim.call();
        side.ep.recv(side.buffer.at(0..8), 1).ok();
        let (mut peer, request) = pick_up(&listener);
        assert_eq!(request, mpa_frame(REQUEST, ENHANCED, 2, &asked));
        peer.crc = true;
        // A frame right behind the reply is against the rules, but soft-iWARP may send one.
        let body = [&counts(PEER_TO_PEER | 4, chosen | 4)[..], b"yes"].concat();
        peer.raw(
            &[mpa_frame(REPLY, ENHANCED | CRC, 2, &body), peer.frame(&send(1, b"x"))].concat(),
        );
        assert_eq!(side.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data(), b"yes");
        assert_eq!(peer.hear()[1] & 0xf, opcode);
        side.receives.completes(1, 1);
        drop(peer);
        side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        side.requests.is_drained();
    }
}

fn an_initiator_falls_back_to_revision_1() {
    let victim = Victim::new();
    for hangs_up_first in [false, true] {
        let (listener, side) = victim.call();
        let (mut peer, _) = pick_up(&listener);
        if hangs_up_first {
            drop(peer);
            let request;
            (peer, request) = pick_up(&listener);
            assert_eq!(request, mpa_frame(REQUEST, 0, 1, b"hello"));
        }
        peer.raw(&mpa_frame(REPLY, 0, 1, b"yes"));
        assert_eq!(side.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data(), b"yes");
        side.ep.send(side.buffer.put(0, b"first"), 1).ok();
        assert_eq!(peer.hear(), send(1, b"first"));
    }
}

fn an_initiator_keeps_to_the_responders_read_limit() {
    let victim = Victim::new();
    let (listener, side) = victim.call();
    let (peer, _) = pick_up(&listener);
    peer.raw(&mpa_frame(REPLY, ENHANCED, 2, &counts(1, 0)));
    side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    for cookie in [1, 2] {
        side.ep.read(side.buffer.at(0..1), side.buffer.remote(0..1), cookie).ok();
    }
    for cookie in [1, 2] {
        let request = peer.hear();
        peer.hears_nothing();
        peer.say(&[&[0xc1, 0x40 | READ_RESPONSE], &request[18..30], b"x"].concat());
        side.requests.completes(cookie, 1);
    }
}

fn impossible_replies_are_refused() {
    let victim = Victim::new();
    for (reply, code) in [
        (mpa_frame(REPLY, MARKERS, 1, &[]), Some(0x2004)),
        (mpa_frame(REPLY, ENHANCED, 2, &counts(4, 129)), Some(0x2006)),
        (mpa_frame(REPLY, ENHANCED, 2, &counts(PEER_TO_PEER | BY_SEND, 0)), Some(0x2007)),
        (mpa_frame(REPLY, 0, 1, &[0; 256]), None),
        (b"220 ready\r\n".to_vec(), None),
    ] {
        let (listener, side) = victim.call();
        let (peer, _) = pick_up(&listener);
        peer.raw(&reply);
        side.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        match code {
            Some(code) => peer.is_terminated_with(code),
            None => peer.is_hung_up_on(),
        }
    }
    victim.is_unharmed();
}

fn crc_on_asks_for_crcs_in_both_roles() {
    let entry = fabric().parameters() + " crc=on";
    runner::add_entries(std::slice::from_ref(&entry));
    let mut victim = Victim::new();
    victim.ia = Ia::open_entry(&entry).unwrap();
    victim.listener = victim.ia.listen();
    assert_eq!(victim.answer(&mpa_frame(REQUEST, 0, 1, &[])).2, mpa_frame(REPLY, CRC, 1, b"yes"));
    assert_eq!(pick_up(&victim.call().0).1[16], ENHANCED | CRC);
}
