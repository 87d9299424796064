//! Making, refusing and ending connections.

use std::time::Instant;

use support::*;

tests![
    both_sides_learn_the_addresses_and_pass_through_the_states,
    private_data_goes_both_ways_up_to_its_limit,
    a_rejection_carries_its_private_data,
    a_port_with_no_listener_gives_non_peer_rejected,
    connect_checks_its_arguments,
    an_unanswered_connect_times_out_for_good,
    a_timeout_does_not_touch_an_established_connection,
    disconnect_aborts_a_pending_connect,
    a_graceful_disconnect_first_delivers_what_was_posted,
    an_abrupt_disconnect_flushes_all_work_once_and_in_order,
    reset_makes_an_endpoint_usable_again_in_either_role,
    dup_connect_reaches_the_same_listener,
    a_killed_peer_ends_the_connection,
];

/// rdma_cm's messages on InfiniBand and RoCE have a fixed size, so their private data arrives padded.
#[track_caller]
pub fn assert_carries(received: &[u8], sent: &[u8]) {
    let (data, padding) = received.split_at(sent.len());
    assert_eq!(data, sent);
    assert!(
        padding.is_empty()
            || (fabric(), manager()) == (Fabric::Roce, Manager::Cma)
                && padding.iter().all(|&it| it == 0)
    );
}

fn both_sides_learn_the_addresses_and_pass_through_the_states() {
    let (client, server) = sides();
    let listener = server.ia.listen();
    client.ep.connect(listener.address, listener.port, &[]).ok();
    assert_eq!(client.ep.state(), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
    let arrival = listener.evd.expect(DAT_CONNECTION_REQUEST_EVENT).arrival();
    // SAFETY: every member is a handle.
    assert_eq!(unsafe { arrival.sp_handle.psp_handle }, *listener.psp);
    assert_eq!((arrival.conn_qual, arrival.truncate_flag), (listener.port, DAT_FALSE));
    assert_eq!(socket_address(arrival.local_ia_address_ptr), server.ia.address());
    let request = Cr(arrival.cr_handle).query();
    assert_eq!(socket_address(request.remote_ia_address_ptr), client.ia.address());
    assert_eq!(request.local_ep_handle, DAT_HANDLE_NULL);

    establish(&client, Cr(arrival.cr_handle), &server);
    let (near, far) = (client.ep.query(), server.ep.query());
    assert_eq!((near.ep_state, far.ep_state), (DAT_EP_STATE_CONNECTED, DAT_EP_STATE_CONNECTED));
    assert_ne!(near.local_port_qual, 0);
    assert_eq!([request.remote_port_qual, far.remote_port_qual], [near.local_port_qual; 2]);
    assert_eq!([near.remote_port_qual, far.local_port_qual], [listener.port; 2]);
    assert_eq!(socket_address(near.remote_ia_address_ptr), server.ia.address());
    assert_eq!(socket_address(far.remote_ia_address_ptr), client.ia.address());
    Cr(arrival.cr_handle).reject(&[]).is(DAT_INVALID_HANDLE);
    client.ep.connect(listener.address, listener.port, &[]).is(DAT_INVALID_STATE);
}

fn private_data_goes_both_ways_up_to_its_limit() {
    let (connect_limit, accept_limit) =
        fabric().pick((255, 255), manager().pick((56, 196), (68, 68), (68, 68)), (251, 251));
    let ia = Ia::open();
    let listener = ia.listen();
    for (asked, answered) in [(0, 0), (1, 3), (connect_limit, accept_limit)] {
        let (client, server) = (ia.side(), ia.side());
        let (question, answer) = (pattern(1, asked), pattern(2, answered));
        let too_long = pattern(3, connect_limit + 1);
        client.ep.connect(listener.address, listener.port, &too_long).is(DAT_INVALID_PARAMETER);
        let request = client.ask(&listener, &question);
        assert_carries(&request.private_data(), &question);
        request.accept(server.ep, &pattern(3, accept_limit + 1)).is(DAT_INVALID_PARAMETER);
        request.accept(server.ep, &answer).ok();
        let established = client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        // The data stays valid until the endpoint is reset or freed.
        client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        assert_carries(&established.private_data(), &answer);
    }
}

fn a_rejection_carries_its_private_data() {
    let limit = fabric().pick(251, manager().pick(144, 68, 68), 247);
    let ia = Ia::open();
    let listener = ia.listen();
    for reason in [0, 5, limit].map(|size| pattern(4, size)) {
        let client = ia.side();
        client.ep.recv(client.buffer.at(0..8), 1).ok();
        let request = client.ask(&listener, &[]);
        request.reject(&pattern(4, limit + 1)).is(DAT_INVALID_PARAMETER);
        request.reject(&reason).ok();
        assert_carries(&client.sees(DAT_CONNECTION_EVENT_PEER_REJECTED).private_data(), &reason);
        assert_eq!(client.ep.state(), DAT_EP_STATE_DISCONNECTED);
        client.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    }
}

fn a_port_with_no_listener_gives_non_peer_rejected() {
    let client = Ia::open().side();
    client.ep.connect(client.ia.address(), unused_port(), &[]).ok();
    let event = client.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    assert_eq!(event.connection().private_data_size, 0);
    assert_eq!(client.ep.state(), DAT_EP_STATE_DISCONNECTED);
}

fn connect_checks_its_arguments() {
    let client = Ia::open().side();
    let (ep, listener) = (*client.ep, client.ia.listen());
    let (address, port, none) = (Address::new(listener.address, 0), listener.port, null_mut());
    let to = address.as_ptr();
    let mut unix = libc::sockaddr { sa_family: libc::AF_UNIX as _, sa_data: [0; 14] };
    let multipath = DAT_CONNECT_MULTIPATH_REQUIRED_FLAG;
    fails!(DAT_INVALID_PARAMETER, dat_ep_connect(ep, to, port, 0, 0, none, 0, 0));
    fails!(DAT_INVALID_PARAMETER, dat_ep_connect(ep, to, 0, 1000, 0, none, 0, 0));
    fails!(DAT_INVALID_ADDRESS, dat_ep_connect(ep, &mut unix, port, 1000, 0, none, 0, 0));
    fails!(DAT_INVALID_ADDRESS, dat_ep_connect(ep, null_mut(), port, 1000, 0, none, 0, 0));
    fails!(
        DAT_MODEL_NOT_SUPPORTED,
        dat_ep_connect(ep, to, port, 1000, 0, none, DAT_QOS_PREMIUM, 0)
    );
    fails!(DAT_MODEL_NOT_SUPPORTED, dat_ep_connect(ep, to, port, 1000, 0, none, 0, multipath));
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).is(DAT_INVALID_STATE);
    client.ep.send(client.buffer.at(0..8), 1).is(DAT_INVALID_STATE);
    assert_eq!(client.ep.state(), DAT_EP_STATE_UNCONNECTED);
    client.connection.is_drained();
    listener.evd.stays_empty();
}

/// The client has gone. A device may learn that before or after its accept succeeds.
fn accept_too_late(request: Cr, server: &Side) {
    request.accept(server.ep, &[]).ok();
    match server.connection.next().event_number {
        DAT_CONNECTION_EVENT_ESTABLISHED => server.sees_the_end(),
        other => assert_eq!(other, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR),
    }
    assert_eq!(server.ep.state(), DAT_EP_STATE_DISCONNECTED);
}

fn an_unanswered_connect_times_out_for_good() {
    let (client, server) = sides();
    let (listener, timeout, start) = (server.ia.listen(), 25 * A_WHILE, Instant::now());
    client.ep.connect_within(micros(timeout), listener.address, listener.port, &[]).ok();
    let request = listener.evd.request();
    client.sees(DAT_CONNECTION_EVENT_TIMED_OUT);
    assert!(start.elapsed() >= timeout);
    accept_too_late(request, &server);
    client.connection.stays_empty();
    assert_eq!(client.ep.state(), DAT_EP_STATE_DISCONNECTED);
}

fn a_timeout_does_not_touch_an_established_connection() {
    let (client, server) = sides();
    let (listener, timeout) = (server.ia.listen(), 25 * A_WHILE);
    client.ep.connect_within(micros(timeout), listener.address, listener.port, &[]).ok();
    establish(&client, listener.evd.request(), &server);
    client.connection.wait(timeout, 1).0.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
    client.tell(&server, b"still here");
}

fn disconnect_aborts_a_pending_connect() {
    let (client, server) = sides();
    client.ep.recv(client.buffer.at(0..8), 1).ok();
    let request = client.ask(&server.ia.listen(), &[]);
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    accept_too_late(request, &server);
    client.connection.is_drained();
}

fn a_graceful_disconnect_first_delivers_what_was_posted() {
    let (client, server) = pair();
    let (source, sink, bytes) = (client.ia.buffer(MIB), server.ia.buffer(4 * MIB), pattern(5, MIB));
    source.put(0, &bytes);
    (0..4).for_each(|part| server.ep.recv(sink.at(part * MIB..(part + 1) * MIB), part as u64).ok());
    (0..3).for_each(|id| client.ep.send(source.at(0..MIB), id).ok());
    client.ep.post(Dto::Send, source.at(0..MIB), 3, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    client.ep.disconnect(2).is(DAT_INVALID_PARAMETER);
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();

    // Nobody polls for the sends, yet the disconnect goes ahead.
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    (0..3).for_each(|id| _ = client.requests.completes(id, MIB));
    client.requests.is_drained();
    for part in 0..4 {
        server.receives.completes(part as u64, MIB);
        sink.holds(part * MIB, &bytes);
    }
}

fn an_abrupt_disconnect_flushes_all_work_once_and_in_order() {
    let (client, server) = pair();
    let (source, sink) = (client.ia.buffer(MIB), server.ia.buffer(MIB));
    for side in [&client, &server] {
        (0..5).for_each(|id| side.ep.recv(side.buffer.at(0..8), id).ok());
    }
    (0..20).for_each(|id| client.ep.read(source.at(0..MIB), sink.remote(0..MIB), id).ok());
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.sees_the_end();

    let mut statuses = vec![];
    for id in 0..20 {
        let event = client.requests.dequeue().unwrap();
        assert_eq!(event.cookie(), id);
        statuses.push(event.dto().status);
    }
    let succeeded = statuses.iter().take_while(|&&status| status == DAT_DTO_SUCCESS).count();
    assert!(statuses[succeeded..].iter().all(|&it| it == DAT_DTO_ERR_FLUSHED), "{statuses:?}");
    for side in [&client, &server] {
        // Work posted now is flushed at once, suppressed or not.
        side.ep.recv(side.buffer.at(0..8), 5).ok();
        side.ep.post(Dto::Send, side.buffer.at(0..8), 20, DAT_COMPLETION_SUPPRESS_FLAG).ok();
        (0..=5).for_each(|id| _ = side.receives.ends(id, DAT_DTO_ERR_FLUSHED));
        side.requests.ends(20, DAT_DTO_ERR_FLUSHED);
        side.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        [side.receives, side.requests, side.connection].into_iter().for_each(Evd::is_drained);
    }
}

fn reset_makes_an_endpoint_usable_again_in_either_role() {
    let (mut client, mut server) = sides();
    client.ep.recv(client.buffer.at(0..8), 1).ok();
    ok!(dat_ep_reset(*client.ep));
    client.receives.is_drained();
    for round in 0..3 {
        connect(&client, &server);
        fails!(DAT_INVALID_STATE, dat_ep_reset(*client.ep));
        client.tell(&server, &[round; 9]);
        client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        for side in [&client, &server] {
            side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
            ok!(dat_ep_reset(*side.ep));
            assert_eq!(side.ep.state(), DAT_EP_STATE_UNCONNECTED);
        }
        if round == 0 {
            client.receives.ends(1, DAT_DTO_ERR_FLUSHED);
        }
        (client, server) = (server, client);
    }
}

fn dup_connect_reaches_the_same_listener() {
    let (first, server) = sides();
    let (second, listener) = (first.ia.side(), server.ia.listen());
    let (size, bytes) = data(b"again");
    let duplicate = || dat!(dat_ep_dup_connect(*second.ep, *first.ep, !0, size, bytes, 0));
    duplicate().is(DAT_INVALID_STATE);
    establish(&first, first.ask(&listener, &[]), &server);
    duplicate().ok();
    let (request, other_server) = (listener.evd.request(), server.ia.side());
    assert_carries(&request.private_data(), b"again");
    request.accept(server.ep, &[]).is(DAT_INVALID_STATE);
    establish(&second, request, &other_server);
    second.tell(&other_server, b"on the duplicate");
}

fn a_killed_peer_ends_the_connection() {
    let port = unused_port();
    let (mut ready, listening) = std::io::pipe().unwrap();
    let peer = runner::fork(|| {
        let server = Ia::open().side();
        let requests = server.ia.evd(1, DAT_EVD_CR_FLAG);
        get!(dat_psp_create(*server.ia, port, *requests, DAT_PSP_CONSUMER_FLAG));
        drop(listening);
        requests.request().accept(server.ep, &[]).ok();
        server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        server.sees_the_end();
    });
    std::io::copy(&mut ready, &mut std::io::sink()).unwrap();
    let client = Ia::open().side();
    client.ep.recv(client.buffer.at(0..8), 1).ok();
    client.ep.connect(client.ia.address(), port, &[]).ok();
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    // SAFETY: the process is our child.
    assert_eq!(unsafe { libc::kill(peer, libc::SIGKILL) }, 0);
    client.sees_the_end();
    client.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    client.connection.stays_empty();
}
