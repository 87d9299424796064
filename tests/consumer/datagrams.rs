//! The UD extension, which scm and ucm have.

use support::*;

tests![
    entries_without_the_extension_neither_advertise_nor_create_one,
    both_sides_get_a_handle_and_the_others_private_data,
    an_endpoint_is_never_connected_and_refuses_other_posts,
    one_endpoint_resolves_many_peers_at_once_in_both_roles,
    every_size_up_to_the_mtu_arrives_and_one_byte_more_is_refused,
    polled_completions_keep_their_order_and_suppressed_ones_stay_away,
    a_handle_serves_its_whole_zone_and_no_other,
    freeing_a_context_or_a_copy_of_a_handle_leaves_the_others_working,
    a_failed_resolution_leaves_the_endpoint_working,
    a_request_is_accepted_only_on_its_own_kind_of_endpoint,
    a_datagram_without_a_receive_or_too_long_for_it_harms_nothing,
    a_send_with_a_wrong_key_breaks_the_endpoint,
    endpoints_can_share_a_receive_queue,
    free_flushes_the_receives_and_abandons_the_resolutions,
    datagrams_have_counters_of_their_own,
    resolving_again_and_again_leaks_nothing,
];

fn ud_pair() -> (Side, Side, DAT_IB_ADDR_HANDLE) {
    let (client, server) = (Ia::open().ud_side(), Ia::open().ud_side());
    let (to_server, _) = resolve(&client, &server);
    (client, server, to_server.handle)
}

fn free_context(ep: Ep, context: u64) -> Status {
    dat!(dat_extension_op(*ep, DAT_IB_UD_CM_FREE_OP as i32, context))
}

fn free_handle(ep: Ep, handle: *const DAT_IB_ADDR_HANDLE) -> Status {
    dat!(dat_extension_op(*ep, DAT_IB_UD_AH_FREE_OP as i32, handle))
}

fn try_create(ia: &Ia, attributes: DAT_EP_ATTR) -> Result<DAT_HANDLE, Status> {
    try_get!(dat_ep_create(**ia, *ia.pz, null_mut(), null_mut(), null_mut(), &attributes))
}

fn entries_without_the_extension_neither_advertise_nor_create_one() {
    let entry = fabric().parameters() + manager().pick("", " extensions=off", " extensions=off");
    runner::add_entries(std::slice::from_ref(&entry));
    let ia = Ia::open_entry(&entry).unwrap();
    assert!(ia.named_attributes().iter().all(|(name, _)| name != "DAT_IB_UD"));
    try_create(&ia, ia.ud_attributes()).unwrap_err().is(DAT_MODEL_NOT_SUPPORTED);
    crate::extensions::enable_extension_calls();
    let (connected, idle) = (ia.side(), ia.side());
    connect(&connected, &ia.side());
    for op in [DAT_IB_UD_SEND_OP, DAT_IB_UD_CM_FREE_OP, DAT_IB_UD_AH_FREE_OP] {
        for ep in [connected.ep, idle.ep] {
            fails!(DAT_NOT_IMPLEMENTED, dat_extension_op(*ep, op as i32));
        }
    }
}

fn both_sides_get_a_handle_and_the_others_private_data() {
    let (client, server) = (Ia::open().ud_side(), Ia::open().ud_side());
    assert_eq!(client.ia.named("DAT_IB_UD"), "TRUE");
    client.ep.recv(client.buffer.at(0..64), 1).ok();
    let (mut to_server, mut to_client) = resolve(&client, &server);
    assert_eq!(to_server.private_data, b"the answer");
    assert_eq!(to_client.private_data, b"question");
    for (resolved, peer) in [(&mut to_server, &server), (&mut to_client, &client)] {
        let mut address = socket_address((&raw mut resolved.handle.ia_addr).cast());
        address.set_port(0);
        assert_eq!(address, peer.ia.address());
    }
    server.ep.send_to(&to_client.handle, server.buffer.put(0, b"early"), 2, 0).ok();
    client.receives.completes_datagram(DAT_IB_UD_RECV, 1, GRH + 5);
    server.requests.completes_datagram(DAT_IB_UD_SEND, 2, 5);
    client.buffer.holds(GRH, b"early");
    client.tell_by(&to_server.handle, &server, b"and back");
}

fn an_endpoint_is_never_connected_and_refuses_other_posts() {
    let (client, server, to_server) = ud_pair();
    assert_eq!(client.ep.state(), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
    assert_eq!(server.ep.state(), DAT_EP_STATE_COMPLETION_PENDING);
    let remote = server.buffer.remote(0..8);
    for dto in [Dto::Send, Dto::Write(remote), Dto::Read(remote)] {
        client.ep.post(dto, client.buffer.at(0..8), 1, 0).is(DAT_INVALID_STATE);
        client.ep.post(dto, [], 1, 0).is(DAT_INVALID_STATE);
    }
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    client.tell_by(&to_server, &server, b"after a disconnect");
    [client.connection, server.connection, client.requests].into_iter().for_each(Evd::is_drained);

    let (connected, other) = (client.ia.side(), client.ia.side());
    connect(&connected, &other);
    connected.ep.send_to(&to_server, connected.buffer.at(0..8), 1, 0).is(DAT_INVALID_HANDLE);
    free_context(connected.ep, 1).is(DAT_INVALID_HANDLE);
    free_handle(connected.ep, &to_server).is(DAT_INVALID_HANDLE);
    connected.tell(&other, b"unharmed");
}

fn one_endpoint_resolves_many_peers_at_once_in_both_roles() {
    let (hub, ia) = (Ia::open().ud_side(), Ia::open());
    let (peers, listeners) = ([(); 8].map(|()| ia.ud_side()), [ia.listen(), hub.ia.listen()]);
    for (number, peer) in (0..).zip(&peers) {
        let (from, listener) =
            [(hub.ep, listeners[0]), (peer.ep, listeners[1])][usize::from(number % 2)];
        from.connect(listener.address, listener.port, &[number]).ok();
    }
    for listener in listeners.repeat(4) {
        let request = listener.evd.ud_request();
        let number = request.private_data()[0];
        let ep = if number % 2 == 0 { peers[usize::from(number)].ep } else { hub.ep };
        request.accept(ep, &[number]).ok();
    }
    let mut numbers = Vec::new();
    for _ in &peers {
        let event = hub.sees(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
        let (number, extension) = (event.private_data()[0], event.extension_data());
        let kind = [DAT_IB_UD_REMOTE_AH, DAT_IB_UD_PASSIVE_REMOTE_AH][usize::from(number % 2)];
        assert_eq!(extension.r#type, kind);
        // SAFETY: both members are plain data.
        let handle = unsafe { extension.anonymous.remote_ah };
        hub.tell_by(&handle, &peers[usize::from(number)], &[number; 9]);
        numbers.push(number);
    }
    numbers.sort();
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7]);
}

fn every_size_up_to_the_mtu_arrives_and_one_byte_more_is_refused() {
    let (client, server, to_server) = ud_pair();
    let (ia, mtu) = (&client.ia, client.ia.mtu());
    for size in [0, 1, 64, 65, 200, 201, mtu] {
        client.tell_by(&to_server, &server, &pattern(size as u8, size));
    }
    let halves = [client.buffer.put(0, b"in two ")[0], client.buffer.put(99, b"parts")[0]];
    server.ep.recv([server.buffer.at(0..GRH)[0], server.buffer.at(500..600)[0]], 1).ok();
    client.ep.send_to(&to_server, client.buffer.at(0..mtu + 1), 2, 0).is(DAT_LENGTH_ERROR);
    client.ep.send_to(&to_server, [client.buffer.at(0..mtu)[0]; 2], 2, 0).is(DAT_LENGTH_ERROR);
    client.ep.send_to(&to_server, halves, 3, 0).ok();
    client.requests.completes_datagram(DAT_IB_UD_SEND, 3, 12);
    server.receives.completes_datagram(DAT_IB_UD_RECV, 1, GRH + 12);
    server.buffer.holds(500, b"in two parts");

    let too_large = DAT_EP_ATTR { max_message_size: mtu as u32 + 1, ..ia.ud_attributes() };
    try_create(ia, too_large).unwrap_err().is(DAT_INVALID_PARAMETER);
}

fn polled_completions_keep_their_order_and_suppressed_ones_stay_away() {
    let (client, server, to_server) = ud_pair();
    let poll = |evd: Evd| {
        let mut event = None;
        eventually(|| evd.dequeue().map(|it| event = Some(it)).is_ok());
        let event = event.unwrap();
        assert_eq!((event.event_number, event.dto().status), (DAT_IB_DTO_EVENT, DAT_DTO_SUCCESS));
        (event.cookie(), event.extension().0, event.dto().operation, event.dto().transfered_length)
    };
    // More than the queues hold, so each slot is used again.
    for round in 0..5 {
        let ids = || round * 40..(round + 1) * 40;
        ids().for_each(|id| server.ep.recv(server.buffer.at(0..300), id).ok());
        for id in ids() {
            let flags = if id % 4 == 3 { 0 } else { DAT_COMPLETION_SUPPRESS_FLAG };
            client.ep.send_to(&to_server, client.buffer.at(0..id as usize), id, flags).ok();
        }
        for id in ids() {
            let length = id as u32;
            assert_eq!(
                poll(server.receives),
                (id, DAT_IB_UD_RECV, DAT_IB_DTO_RECV_UD, length + 40)
            );
            if id % 4 == 3 {
                assert_eq!(poll(client.requests), (id, DAT_IB_UD_SEND, DAT_IB_DTO_SEND_UD, length));
            }
        }
    }
    client.ep.send_to(&to_server, client.buffer.at(0..8), 999, 0).ok();
    assert_eq!(poll(client.requests), (999, DAT_IB_UD_SEND, DAT_IB_DTO_SEND_UD, 8));
}

fn a_handle_serves_its_whole_zone_and_no_other() {
    let (client, server, to_server) = ud_pair();
    let sibling = client.ia.ud_side();
    ok!(dat_ep_free(*client.ep));
    sibling.tell_by(&to_server, &server, b"from an endpoint that has resolved nothing");

    let stranger = server.ia.ud_side();
    stranger.ep.send_to(&to_server, stranger.buffer.at(0..8), 1, 0).is(DAT_INVALID_PARAMETER);
    let null = DAT_IB_ADDR_HANDLE { ah: null_mut(), ..to_server };
    sibling.ep.send_to(&null, sibling.buffer.at(0..8), 1, 0).is(DAT_INVALID_PARAMETER);
    [stranger.requests, sibling.requests].into_iter().for_each(Evd::stays_empty);
    sibling.tell_by(&to_server, &server, b"still");
}

fn freeing_a_context_or_a_copy_of_a_handle_leaves_the_others_working() {
    let (client, server) = (Ia::open().ud_side(), Ia::open().ud_side());
    let [(first, _), (second, passive)] = [(); 2].map(|()| resolve(&client, &server));
    assert_ne!(first.context, second.context);
    free_handle(client.ep, &first.handle).ok();
    free_context(client.ep, first.context).ok();
    free_context(server.ep, passive.context).ok();
    for unknown in [0, second.context + 1] {
        free_context(client.ep, unknown).is(DAT_INVALID_PARAMETER);
    }
    free_handle(client.ep, null()).is(DAT_INVALID_PARAMETER);
    client.tell_by(&second.handle, &server, b"by the second");
    client.tell_by(&first.handle, &server, b"by the first");
    server.tell_by(&passive.handle, &client, b"without its context");
}

fn a_failed_resolution_leaves_the_endpoint_working() {
    let (client, server, to_server) = ud_pair();
    let listener = server.ia.listen();
    client.ep.connect(listener.address, listener.port, &[]).ok();
    listener.evd.ud_request().reject(b"not now").ok();
    let event = client.sees(DAT_IB_UD_CONNECTION_REJECT_EVENT);
    assert_eq!(
        (event.extension().0, event.private_data()),
        (DAT_IB_UD_CONNECT_REJECT, b"not now".into())
    );

    client.ep.connect(listener.address, unused_port(), &[]).ok();
    // As with the stock providers.
    let nobody = manager().pick(
        0,
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
        DAT_IB_UD_CONNECTION_REJECT_EVENT,
    );
    client.sees(nobody);

    let leaving = client.ia.ud_side();
    leaving.ep.connect(listener.address, listener.port, &[]).ok();
    let request = listener.evd.ud_request();
    ok!(dat_ep_free(*leaving.ep));
    request.accept(server.ep, &[]).ok();
    assert_eq!(
        server.sees(DAT_IB_UD_CONNECTION_ERROR_EVENT).extension().0,
        DAT_IB_UD_CONNECT_ERROR
    );
    client.tell_by(&to_server, &server, b"after three failures");
}

fn a_request_is_accepted_only_on_its_own_kind_of_endpoint() {
    let ia = Ia::open();
    let (listener, [client, server], [near, far]) =
        (ia.listen(), [(); 2].map(|()| ia.side()), [(); 2].map(|()| ia.ud_side()));
    let request = client.ask(&listener, &[]);
    request.accept(far.ep, &[]).is(DAT_INVALID_HANDLE);
    near.ep.connect(listener.address, listener.port, &[]).ok();
    let ud_request = listener.evd.ud_request();
    ud_request.accept(server.ep, &[]).is(DAT_INVALID_HANDLE);

    establish(&client, request, &server);
    ud_request.accept(far.ep, &[]).ok();
    near.tell_by(&near.resolves(DAT_IB_UD_REMOTE_AH).handle, &far, b"each on its own");
}

fn a_datagram_without_a_receive_or_too_long_for_it_harms_nothing() {
    let (client, server, to_server) = ud_pair();
    let send = |length| {
        client.ep.send_to(&to_server, client.buffer.at(0..length), 1, 0).ok();
        client.requests.completes_datagram(DAT_IB_UD_SEND, 1, length);
    };
    send(8);
    server.receives.stays_empty();
    (0..2).for_each(|id| server.ep.recv(server.buffer.at(0..GRH + 8), id).ok());
    send(9);
    send(7);
    // Soft-RoCE drops the long one and keeps the receive. Adapters fail the receive.
    let mut event = server.receives.expect(DAT_IB_DTO_EVENT);
    if event.dto().status == DAT_DTO_ERR_LOCAL_LENGTH {
        event = server.receives.expect(DAT_IB_DTO_EVENT);
    }
    assert_eq!((event.dto().status, event.dto().transfered_length), (DAT_DTO_SUCCESS, 47));
    server.connection.stays_empty();
}

fn a_send_with_a_wrong_key_breaks_the_endpoint() {
    let (client, server, to_server) = ud_pair();
    let stale = client.ia.buffer(4096);
    ok!(dat_lmr_free(*stale.lmr));
    client.ep.send_to(&to_server, stale.at(0..1000), 1, 0).ok();
    let event = client.requests.expect(DAT_IB_DTO_EVENT);
    assert_eq!(
        (event.dto().status, event.extension_data().status),
        (crate::transfers::bad_local_key(), DAT_IB_OP_ERR)
    );
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
    logged_once(&["error", "UD"]);
    ok!(dat_ep_reset(*client.ep));
    client.tell_by(&to_server, &server, b"from a new queue pair");
}

fn endpoints_can_share_a_receive_queue() {
    let (client, ia) = (Ia::open().ud_side(), Ia::open());
    let (srq, attributes) = (ia.srq(4), ia.ud_attributes());
    let server = ia.side_from(|receives, requests, connection| {
        get!(dat_ep_create_with_srq(
            *ia,
            *ia.pz,
            *receives,
            *requests,
            *connection,
            *srq,
            &attributes
        ))
    });
    let (to_server, _) = resolve(&client, &server);
    ok!(dat_srq_post_recv(*srq, 1, server.buffer.at(0..64).as_mut_ptr(), cookie(7)));
    client.ep.send_to(&to_server.handle, client.buffer.put(0, b"shared"), 1, 0).ok();
    let event = server.receives.completes_datagram(DAT_IB_UD_RECV, 7, GRH + 6);
    assert_eq!(event.dto().ep_handle, *server.ep);
    server.buffer.holds(GRH, b"shared");
}

fn free_flushes_the_receives_and_abandons_the_resolutions() {
    let (client, server, to_server) = ud_pair();
    let listener = server.ia.listen();
    client.ep.connect(listener.address, listener.port, &[]).ok();
    let request = listener.evd.ud_request();
    (0..3).for_each(|id| client.ep.recv(client.buffer.at(0..64), id).ok());
    client.ep.send_to(&to_server, client.buffer.at(0..8), 9, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    client.requests.stays_empty();
    ok!(dat_ep_free(*client.ep));
    for id in 0..3 {
        let event = client.receives.expect(DAT_IB_DTO_EVENT);
        assert_eq!((event.cookie(), event.dto().status), (id, DAT_DTO_ERR_FLUSHED));
        assert_eq!(event.extension().0, DAT_IB_UD_RECV);
    }
    request.reject(&[]).ok();
    [client.connection, client.requests].into_iter().for_each(Evd::stays_empty);
    assert_eq!(log(), "");
}

fn datagrams_have_counters_of_their_own() {
    let (client, server, to_server) = ud_pair();
    for side in [&client, &server] {
        ok!(dat_extension_op(*side.ia, DAT_IB_START_COUNTERS_OP as i32, DCNT_IA_CM));
    }
    client.tell_by(&to_server, &server, b"counted");
    let read = |ep: Ep, counter: u32| {
        let mut value = 0u64;
        ok!(dat_extension_op(*ep, DAT_IB_QUERY_COUNTERS_OP as i32, counter, &raw mut value, 0));
        value
    };
    let sent = [DCNT_EP_POST_SEND_UD, DCNT_EP_POST_SEND_UD_DATA, DCNT_EP_POST_SEND];
    assert_eq!(sent.map(|counter| read(client.ep, counter)), [1, 7, 0]);
    let received = [DCNT_EP_RECV_UD, DCNT_EP_RECV_UD_DATA, DCNT_EP_RECV];
    assert_eq!(received.map(|counter| read(server.ep, counter)), [1, 47, 0]);
}

fn resolving_again_and_again_leaks_nothing() {
    // ucm remembers each resolution for minutes, but no more of them than its table holds.
    set_variable("DAPL_UCM_ARRAY_BITS", "4");
    let (client, server) = (Ia::open().ud_side(), Ia::open().ud_side());
    // An EVD takes a descriptor when a wait first sleeps on it, which otherwise happens in any round.
    [&client, &server].iter().for_each(|side| side.connection.stays_empty());
    assert_no_leak(50, || {
        let (active, passive) = resolve(&client, &server);
        free_context(client.ep, active.context).ok();
        free_context(server.ep, passive.context).ok();
    });
}
