//! `flow=credits`: on iWARP, work waits until the peer can take it.

use std::{process, thread, time::Duration};

use support::*;

tests![
    a_stream_reaches_a_receiver_that_keeps_one_receive_posted,
    the_same_stream_breaks_the_connection_without_credits,
    streams_in_both_directions_arrive,
    the_server_may_send_first,
    held_work_keeps_its_order_and_moves_with_no_call,
    every_receive_is_announced_with_no_further_call,
    both_directions_may_be_full,
    the_consumer_sees_nothing_of_ours,
    a_held_inline_send_has_taken_its_data,
    credit_needs_no_inline_data,
    an_abrupt_disconnect_flushes_held_work_in_order,
    the_peers_disconnect_flushes_held_work_in_order,
    a_graceful_disconnect_waits_for_held_work,
    a_graceful_disconnect_loses_nothing_of_a_stream,
    private_data_is_whole_and_its_limit_is_lower,
    a_peer_that_does_not_agree_runs_plain_with_one_warning,
    the_tcp_transport_strips_an_offer,
    a_shared_queue_is_not_waited_for,
    connections_leave_nothing_behind,
    other_fabrics_are_unchanged,
];

const STREAM: u64 = 10_000;
const DEPTH: u64 = 64;
const SUPPRESS: u32 = DAT_COMPLETION_SUPPRESS_FLAG;

/// The entry with `flow=credits`. This comes first in a test.
pub fn entry() -> String {
    let entry = fabric().parameters() + " flow=credits";
    runner::add_entries(&[entry.clone(), over_tcp()]);
    entry
}

fn over_tcp() -> String {
    format!("{} transport=tcp", fabric().address())
}

fn paced_pair() -> (Side, Side) {
    pair_on(&entry(), |_| ())
}

/// Sends the numbers below `count` as fast as the queue takes them. False if one fails.
fn send_stream(side: &Side, count: u64) -> bool {
    let succeeds = |number| {
        let event = side.requests.next();
        assert_eq!(event.cookie(), number);
        event.dto().status == DAT_DTO_SUCCESS
    };
    for number in 0..count {
        if number >= DEPTH && !succeeds(number - DEPTH) {
            return false;
        }
        let place = 1024 + (number % DEPTH) as usize * 100;
        side.ep.send(side.buffer.put(place, &message(number)), number).ok();
    }
    (count.saturating_sub(DEPTH)..count).all(succeeds)
}

/// From 8 to 100 bytes, so that some go inline and some do not.
fn message(number: u64) -> Vec<u8> {
    [&number.to_le_bytes()[..], &pattern(number as u8, (number % 93) as usize)].concat()
}

/// Keeps one receive posted and pauses at random. Says how many messages came, all in order.
fn receive_stream(side: &Side, count: u64) -> u64 {
    let mut random = 0x9e37_79b9_7f4a_7c15_u64;
    let arrives = |&number: &u64| {
        side.ep.recv(side.buffer.at(0..128), number).ok();
        let (event, expected) = (side.receives.next(), message(number));
        if event.dto().status != DAT_DTO_SUCCESS {
            return false;
        }
        let length = event.dto().transfered_length as usize;
        assert_eq!((event.cookie(), length), (number, expected.len()));
        side.buffer.holds(0, &expected);
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        if random >> 58 == 0 {
            thread::sleep(Duration::from_micros((random >> 32) % 4000));
        }
        true
    };
    (0..count).take_while(arrives).count() as u64
}

fn stream(from: &Side, to: &Side, count: u64) -> (bool, u64) {
    thread::scope(|scope| {
        let received = scope.spawn(|| receive_stream(to, count));
        (send_stream(from, count), received.join().unwrap())
    })
}

fn a_stream_reaches_a_receiver_that_keeps_one_receive_posted() {
    let (client, server) = paced_pair();
    assert_eq!(stream(&client, &server, STREAM), (true, STREAM));
}

fn the_same_stream_breaks_the_connection_without_credits() {
    let (client, server) = pair();
    let (all_sent, received) = stream(&client, &server, STREAM);
    assert!(!all_sent && received < STREAM);
    client.sees_the_end();
    server.sees_the_end();
}

fn streams_in_both_directions_arrive() {
    let sides = <[Side; 2]>::from(paced_pair());
    in_parallel(2, |it| assert_eq!(stream(&sides[it], &sides[1 - it], STREAM), (true, STREAM)));
}

fn the_server_may_send_first() {
    let entry = entry();
    let [near, far] = [(); 2].map(|()| Ia::open_entry(&entry).unwrap());
    let (listener, client, server) = (far.listen(), near.side(), far.side());
    for round in 0..50 {
        client.ep.recv(client.buffer.at(0..8), round).ok();
        client.ask(&listener, &[]).accept(server.ep, &[]).ok();
        server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        server.ep.write(server.buffer.at(0..8), client.buffer.remote(8..16), 1).ok();
        server.ep.send(server.buffer.put(0, &round.to_le_bytes()), 2).ok();
        client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        client.receives.completes(round, 8);
        client.buffer.holds(0, &round.to_le_bytes());
        server.requests.completes(1, 8);
        server.requests.completes(2, 8);
        part(&client, &server);
    }
}

/// Disconnects, and makes both endpoints ready to connect again.
fn part(client: &Side, server: &Side) {
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    for side in [client, server] {
        side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        ok!(dat_ep_reset(*side.ep));
    }
}

fn held_work_keeps_its_order_and_moves_with_no_call() {
    let (client, server) = paced_pair();
    server.buffer.put(200, b"old");
    client.ep.send(client.buffer.put(0, b"one"), 1).ok();
    client.ep.write(client.buffer.put(10, b"new"), server.buffer.remote(200..203), 2).ok();
    client.ep.read(client.buffer.at(20..23), server.buffer.remote(200..203), 3).ok();
    client.requests.stays_empty();
    server.buffer.holds(200, b"old");

    server.ep.recv(server.buffer.at(0..8), 4).ok();
    eventually(|| client.buffer.peek(22) == b'w');
    client.buffer.holds(20, b"new");
    server.buffer.holds(0, b"one");
    (1..=3).for_each(|id| _ = client.requests.completes(id, 3));
    server.receives.completes(4, 3);
    assert_idle(process::id());
}

/// Neither consumer polls, so nothing but the providers can free the entries that credits use.
fn every_receive_is_announced_with_no_further_call() {
    let (client, server) = pair_on(&entry(), |it| {
        (it.max_recv_dtos, it.max_request_dtos) = (100, 100);
    });
    let send = |id: usize| client.ep.send(client.buffer.put(id, &[1]), id as u64).ok();
    let receive = |id: usize| server.ep.recv(server.buffer.at(id..id + 1), id as u64).ok();
    (0..100).for_each(send);
    for id in 0..60 {
        receive(id);
        eventually(|| server.buffer.peek(id) == 1);
    }
    (60..100).for_each(receive);
    eventually(|| server.buffer.peek(99) == 1);
    for id in 0..100 {
        client.requests.completes(id, 1);
        server.receives.completes(id, 1);
    }
    server.requests.is_drained();
}

fn both_directions_may_be_full() {
    let sides = <[Side; 2]>::from(paced_pair());
    for side in &sides {
        (0..DEPTH).for_each(|id| side.ep.send(side.buffer.at(1000..2000), id).ok());
        side.ep.send(side.buffer.at(0..1), DEPTH).is(DAT_INSUFFICIENT_RESOURCES);
    }
    for id in 0..DEPTH {
        sides.iter().for_each(|side| side.ep.recv(side.buffer.at(0..1000), id).ok());
        sides.iter().for_each(|side| _ = side.receives.completes(id, 1000));
    }
    for side in &sides {
        (0..DEPTH).for_each(|id| _ = side.requests.completes(id, 1000));
    }
}

fn the_consumer_sees_nothing_of_ours() {
    let (client, server) = paced_pair();
    assert_eq!(client.ia.named("DAPLRS_FLOW"), "credits");
    for _ in 0..40 {
        client.tell(&server, b"there");
        server.tell(&client, b"back");
    }
    for side in [&client, &server] {
        (0..5).for_each(|id| side.ep.recv(side.buffer.at(0..8), id).ok());
    }
    for side in [&client, &server] {
        [side.requests, side.receives, side.connection].into_iter().for_each(Evd::stays_empty);
        assert_eq!(get!(dat_ep_recv_query(*side.ep, null_mut())), 5);
    }
    assert_idle(process::id());
    assert_eq!(log(), "");
}

fn a_held_inline_send_has_taken_its_data() {
    let (client, server) = paced_pair();
    let size = client.ia.named("DAPLRS_MAX_INLINE").parse().unwrap();
    let bytes = pattern(1, size);
    client.ep.send(client.buffer.put(0, &bytes), 1).ok();
    client.ep.send([], 2).ok();
    client.buffer.put(0, &vec![0; size]);
    for (id, size) in [(1, size), (2, 0)] {
        server.ep.recv(server.buffer.at(0..4096), id).ok();
        server.receives.completes(id, size);
    }
    server.buffer.holds(0, &bytes);
}

fn credit_needs_no_inline_data() {
    set_variable("DAPL_MAX_INLINE", "0");
    let (client, server) = paced_pair();
    assert_eq!(client.ia.named("DAPLRS_MAX_INLINE"), "0");
    assert_eq!(stream(&client, &server, 200), (true, 200));
}

/// Of six requests, the first two go out, and `end` finds the rest held.
fn held_work_is_flushed(end: impl FnOnce(&Side, &Side)) {
    let (client, server) = paced_pair();
    (0..2).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    for (id, flags) in [(1, 0), (2, SUPPRESS), (3, SUPPRESS), (4, 0), (5, SUPPRESS)] {
        client.ep.post(Dto::Send, client.buffer.at(0..8), id, flags).ok();
    }
    let write = Dto::Write(server.buffer.remote(100..104));
    client.ep.post(write, client.buffer.put(8, b"late"), 6, SUPPRESS).ok();
    (0..2).for_each(|id| _ = server.receives.completes(id, 8));
    end(&client, &server);
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.requests.completes(1, 8);
    (3..=6).for_each(|id| _ = client.requests.ends(id, DAT_DTO_ERR_FLUSHED));
    client.requests.is_drained();
    server.buffer.holds(100, &[0; 4]);
    assert_idle(process::id());
}

fn an_abrupt_disconnect_flushes_held_work_in_order() {
    held_work_is_flushed(|client, _| client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok());
}

fn the_peers_disconnect_flushes_held_work_in_order() {
    held_work_is_flushed(|_, server| server.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok());
}

fn a_graceful_disconnect_waits_for_held_work() {
    let (client, server) = paced_pair();
    (0..3).for_each(|id| client.ep.post(Dto::Send, client.buffer.at(0..8), id, SUPPRESS).ok());
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    for id in 0..3 {
        client.connection.stays_empty();
        server.ep.recv(server.buffer.at(0..8), id).ok();
        server.receives.completes(id, 8);
    }
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.requests.is_drained();
}

/// The receiver goes on granting credit while the sender closes.
fn a_graceful_disconnect_loses_nothing_of_a_stream() {
    let (client, server) = paced_pair();
    let (source, sink) = (client.ia.buffer(MIB), server.ia.buffer(MIB));
    for _ in 0..10 {
        (0..4).for_each(|id| server.ep.recv(sink.at(0..MIB), id).ok());
        (0..12).for_each(|id| client.ep.post(Dto::Send, source.at(0..MIB), id, SUPPRESS).ok());
        client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        for id in 0..12 {
            server.receives.completes(id, MIB);
            server.ep.recv(sink.at(0..MIB), id + 4).ok();
        }
        (12..16).for_each(|id| _ = server.receives.ends(id, DAT_DTO_ERR_FLUSHED));
        for side in [&client, &server] {
            side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
            ok!(dat_ep_reset(*side.ep));
        }
        connect(&client, &server);
    }
}

/// Connects with `size` bytes of private data each way, and checks what each end is given.
fn connect_with_data(client: &Side, server: &Side, size: usize) {
    let (question, answer) = (pattern(1, size), pattern(2, size));
    let request = client.ask(&server.ia.listen(), &question);
    assert_eq!(request.private_data(), question);
    request.accept(server.ep, &answer).ok();
    assert_eq!(client.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data(), answer);
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
}

fn private_data_is_whole_and_its_limit_is_lower() {
    let entry = entry();
    let [client, server] = [(); 2].map(|()| Ia::open_entry(&entry).unwrap().side());
    assert_eq!(client.ia.provider().max_private_data_size, 223);
    let listener = server.ia.listen();
    client.ep.connect(listener.address, listener.port, &[1; 224]).is(DAT_INVALID_PARAMETER);
    let request = client.ask(&listener, &[]);
    request.accept(server.ep, &[1; 224]).is(DAT_INVALID_PARAMETER);
    request.reject(&[2; 247]).ok();
    assert_eq!(client.sees(DAT_CONNECTION_EVENT_PEER_REJECTED).private_data(), [2; 247]);
    ok!(dat_ep_reset(*client.ep));
    for size in [0, 1, 223] {
        connect_with_data(&client, &server, size);
        part(&client, &server);
    }
}

fn a_peer_that_does_not_agree_runs_plain_with_one_warning() {
    let entry = entry();
    set_variable("DAPL_DBG_TYPE", "3");
    let (paced, plain) = (Ia::open_entry(&entry).unwrap().side(), Ia::open().side());
    for (client, server) in [(&paced, &plain), (&plain, &paced), (&paced, &plain)] {
        connect_with_data(client, server, 100);
        client.tell(server, b"there");
        server.tell(client, b"back");
        logged_once(&["warning", "flow=credits", &fabric().address().to_string()]);
        // Nothing holds this send, so it ends the connection.
        paced.ep.send([], 1).ok();
        assert_eq!(paced.requests.next().cookie(), 1);
        for side in [client, server] {
            side.sees_the_end();
            ok!(dat_ep_reset(*side.ep));
        }
    }
}

fn the_tcp_transport_strips_an_offer() {
    let client = Ia::open_entry(&entry()).unwrap().side();
    let server = Ia::open_entry(&over_tcp()).unwrap().side();
    connect_with_data(&client, &server, 223);
    client.tell(&server, b"plain");
}

fn a_shared_queue_is_not_waited_for() {
    let entry = entry();
    let (client, ia) = (Ia::open_entry(&entry).unwrap().side(), Ia::open_entry(&entry).unwrap());
    let srq = ia.srq(8);
    let server = crate::long_lists::side_on(&ia, srq);
    connect(&client, &server);
    // Its own sends wait as any do.
    server.ep.send(server.buffer.at(0..8), 1).ok();
    server.requests.stays_empty();
    client.ep.recv(client.buffer.at(0..8), 2).ok();
    client.receives.completes(2, 8);
    for id in 0..20 {
        crate::long_lists::post_shared(srq, &server.buffer.at(0..8), id);
        client.ep.send(client.buffer.at(0..8), id).ok();
        server.receives.completes(id, 8);
    }
}

fn connections_leave_nothing_behind() {
    let entry = entry();
    let round = || {
        let (client, server) =
            pair_on(&entry, |it| (it.max_recv_iov, it.max_request_iov) = (16, 16));
        let list = |side: &Side| [side.buffer.at(0..100)[0]; 16];
        server.ep.recv(list(&server), 1).ok();
        (0..3).for_each(|id| client.ep.send(list(&client), id).ok());
        client.requests.completes(0, 1600);
        client.ep.recv(list(&client), 2).ok();
        let buffers = [client.buffer, server.buffer];
        drop((client, server));
        buffers.into_iter().for_each(Buffer::unmap);
    };
    assert_no_leak(8, round);
}

fn other_fabrics_are_unchanged() {
    let (client, server) = (Ia::open_entry(&entry()).unwrap().side(), Ia::open().side());
    assert_eq!(client.ia.named("DAPLRS_FLOW"), "off");
    let limit = client.ia.provider().max_private_data_size;
    assert_eq!(limit, server.ia.provider().max_private_data_size);
    let bytes = pattern(1, limit as usize);
    let request = client.ask(&server.ia.listen(), &bytes);
    assert_eq!(request.private_data(), bytes);
    establish(&client, request, &server);
    client.tell(&server, b"as ever");
    assert_eq!(log(), "");
}
