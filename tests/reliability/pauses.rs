//! A process that is slow or stopped loses neither data nor its connection.

use std::io::{self, Read, Write};
use std::{thread, time::Duration};

use support::*;

tests![
    a_client_may_be_stopped_while_its_request_is_accepted,
    senders_may_leave_before_a_slow_shared_queue_has_room,
];

fn signal(child: i32, signal: i32) {
    // SAFETY: the process is our child.
    assert_eq!(unsafe { libc::kill(child, signal) }, 0);
}

fn a_client_may_be_stopped_while_its_request_is_accepted() {
    let (mut hear, mut tell) = io::pipe().unwrap();
    let (mut hear_of_send, mut tell_of_send) = io::pipe().unwrap();
    let client = runner::fork(|| {
        let (place, side) = (read_place(&mut hear), Ia::open().side());
        side.ep.connect(place, place.port().into(), b"").ok();
        let outcome = side.connection.wait(3 * TIMEOUT, 1).0.unwrap();
        assert_eq!(outcome.event_number, DAT_CONNECTION_EVENT_ESTABLISHED);
        side.ep.send(side.buffer.put(0, b"awake"), 1).ok();
        side.requests.completes(1, 5);
        tell_of_send.write_all(&[0]).unwrap();
        side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    });
    drop(tell_of_send);
    let server = Ia::open().side();
    let listener = server.ia.listen();
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    write_place(&mut tell, listener.place());
    let request = listener.evd.request();
    signal(client, libc::SIGSTOP);
    // SAFETY: the process is our child, and no status is asked for.
    assert_eq!(unsafe { libc::waitpid(client, null_mut(), libc::WUNTRACED) }, client);
    request.accept(server.ep, &[]).ok();
    thread::sleep(Duration::from_secs(7));
    signal(client, libc::SIGCONT);
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    server.receives.completes(1, 5);
    server.buffer.holds(0, b"awake");
    // On soft-RoCE a disconnect can overtake the acknowledgement, and the send is then flushed.
    hear_of_send.read_exact(&mut [0]).unwrap();
    server.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    assert!(runner::wait_for(client).1.success());
}

/// Each sender disconnects as soon as its one send has completed. The receiver has one receive.
fn senders_may_leave_before_a_slow_shared_queue_has_room() {
    const SENDERS: u8 = 6;
    let (near, far) = (Ia::open(), Ia::open());
    let (srq, buffer) = (far.srq(1), far.buffer(8));
    let receives = far.evd(16, DAT_EVD_DTO_FLAG);
    let pairs = [(); SENDERS as usize].map(|()| {
        let server = far.side_from(|_, requests, connection| {
            let (pz, attributes) = (*far.pz, &ep_attributes());
            get!(dat_ep_create_with_srq(
                *far,
                pz,
                *receives,
                *requests,
                *connection,
                *srq,
                attributes
            ))
        });
        let client = near.side();
        connect(&client, &server);
        (client, server)
    });
    let mut arrived = Vec::new();
    thread::scope(|scope| {
        for (number, (client, _)) in (0..).zip(&pairs) {
            scope.spawn(move || {
                client.ep.send(client.buffer.put(0, &[number]), 1).ok();
                client.requests.completes(1, 1);
                client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
            });
        }
        for _ in 0..SENDERS {
            thread::sleep(Duration::from_millis(500));
            ok!(dat_srq_post_recv(*srq, 1, buffer.at(0..8).as_mut_ptr(), cookie(2)));
            receives.completes(2, 1);
            arrived.push(buffer.peek(0));
        }
    });
    arrived.sort_unstable();
    assert_eq!(arrived, Vec::from_iter(0..SENDERS));
    pairs.iter().for_each(|(_, server)| _ = server.sees(DAT_CONNECTION_EVENT_DISCONNECTED));
}
