//! A host that stops answering, and one that only stops reading. Each takes about 40 seconds.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use socket2::{SockFilter, SockRef};
use support::*;

use crate::{
    closes::take_held,
    flow::{fill_the_socket, flood, hear_chunk},
    peer::*,
    victim::Victim,
};

tests![a_dead_peer_is_noticed_and_a_slow_one_is_kept, a_long_pause_loses_no_completed_send];

/// From now on its kernel discards every packet, as if the cable were cut.
fn go_deaf(peer: &Peer) {
    let accept_nothing = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    SockRef::from(&peer.socket).attach_filter(&[accept_nothing]).unwrap();
}

fn a_dead_peer_is_noticed_and_a_slow_one_is_kept() {
    let victim = Victim::new();
    let [idle, busy, not_reading, not_read] = [(); 4].map(|()| victim.admit(false));
    let large = victim.ia.buffer(32 * MIB);
    not_reading.1.ep.send(large.at(0..32 * MIB), 1).ok();
    flood(&not_read.0);
    let closing = Victim::new();
    let (stopped, side) = closing.admit(false);
    let written = closing.ia.buffer(MIB);
    side.ep.send(written.at(0..MIB / 2), 1).ok();
    side.requests.completes(1, MIB / 2);
    closing.ia.close(DAT_CLOSE_ABRUPT_FLAG).ok();

    let start = Instant::now();
    go_deaf(&idle.0);
    go_deaf(&busy.0);
    busy.1.ep.read(large.at(0..8), large.remote(0..8), 2).ok();
    for (_, side) in [&idle, &busy] {
        let event = side.connection.wait(Duration::from_secs(30) + TIMEOUT, 1).0.unwrap();
        assert_eq!(event.event_number, DAT_CONNECTION_EVENT_BROKEN);
        assert!(start.elapsed() > Duration::from_secs(25));
    }
    busy.1.requests.ends(2, DAT_DTO_ERR_FLUSHED);

    // Past the next look at what is unacknowledged.
    not_reading.1.connection.wait(Duration::from_secs(6), 1).0.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
    not_read.1.connection.is_drained();
    while not_reading.0.hear()[0] & 0x40 == 0 {}
    // The kernel still delivers for the adapter that was closed at the start.
    while stopped.hear()[0] & 0x40 == 0 {}
    not_reading.1.requests.completes(1, 32 * MIB);
    victim.is_unharmed();
}

/// The cases share one pause, which outlasts every timer of the transport.
fn a_long_pause_loses_no_completed_send() {
    // A sender exits with neither a disconnect nor a close, and its peer has read nothing.
    let (mut report, mut tell) = io::pipe().unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let place = listener.local_addr().unwrap();
    let sender = runner::fork(|| {
        let side = Ia::open().side();
        side.ep.connect(place, place.port().into(), b"").ok();
        side.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        io::Write::write_all(&mut tell, &fill_the_socket(&side).to_ne_bytes()).unwrap();
        std::process::exit(0);
    });
    let survivor = Peer::new(listener.accept().unwrap().0);
    survivor.mpa_frame();
    survivor.raw(&mpa_frame(REPLY, 0, 1, &[]));
    assert!(runner::wait_for(sender).1.success());
    let mut sent_before_exit = [0; 4];
    io::Read::read_exact(&mut report, &mut sent_before_exit).unwrap();

    // A sender disconnects, and its peer has read nothing.
    let victim = Victim::new();
    let (stopped, side) = victim.admit(false);
    let completed = fill_the_socket(&side);
    side.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();

    // A sender's host dies, and its send has found no receive.
    let (dead, holder) = victim.admit(false);
    dead.say(&send(1, &[1]));
    holder.receives.stays_empty();
    go_deaf(&dead);
    holder.ep.send([], 2).ok();

    thread::sleep(Duration::from_secs(37));
    let sent_before_exit = u32::from_ne_bytes(sent_before_exit);
    (0..sent_before_exit).for_each(|index| hear_chunk(&survivor, index));
    assert_eq!(times_logged(&["has not taken all"]), 0);
    stopped.say(&send(1, b"credit"));
    (0..completed).for_each(|index| hear_chunk(&stopped, index));
    holder.connection.is_drained();
    take_held(&holder, 1);
    holder.sees(DAT_CONNECTION_EVENT_BROKEN);
}
