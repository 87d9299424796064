//! Endpoints by themselves: attributes, status, modification and watermarks.

use support::*;

tests![
    query_gives_what_was_created,
    unsupported_attributes_are_refused,
    completions_are_discarded_where_an_evd_is_null,
    status_and_receive_count_follow_the_posted_work,
    modify_changes_only_the_masked_fields_and_keeps_posted_receives,
    a_refused_modify_changes_nothing,
    a_soft_watermark_warns_once_and_a_hard_one_breaks_the_connection,
    freeing_a_connected_endpoint_disconnects_it,
];

/// `DAPLRS_ASYNC_WATERMARK` of include/daplrs.h.
pub const WATERMARK_EVENT: DAT_EVENT_NUMBER = 0x08006;

fn query_gives_what_was_created() {
    let ia = Ia::open();
    let side = ia.side_with(|it| (it.max_recv_dtos, it.max_request_iov) = (7, 3));
    let it = side.ep.query();
    assert_eq!((it.ia_handle, it.pz_handle, it.srq_handle), (*ia, *ia.pz, DAT_HANDLE_NULL));
    let evds = [it.recv_evd_handle, it.request_evd_handle, it.connect_evd_handle];
    assert_eq!(evds, [*side.receives, *side.requests, *side.connection]);
    assert_eq!((it.ep_attr.max_recv_dtos, it.ep_attr.max_request_iov), (7, 3));
    assert_eq!(it.ep_state, DAT_EP_STATE_UNCONNECTED);
    assert!(is_this_node(socket_address(it.local_ia_address_ptr)));
}

fn unsupported_attributes_are_refused() {
    let side = Ia::open().side();
    let (ia, dto) = (&side.ia, *side.receives);
    type Change = fn(&mut DAT_EP_ATTR);
    let changes: [(Change, DAT_RETURN_TYPE); 3] = [
        (|it| it.recv_completion_flags = DAT_COMPLETION_SUPPRESS_FLAG, DAT_INVALID_PARAMETER),
        (|it| it.request_completion_flags = 0x4000, DAT_INVALID_PARAMETER),
        (|it| it.service_type = 9, DAT_INVALID_PARAMETER),
    ];
    for (change, error) in changes {
        let mut attributes = ep_attributes();
        change(&mut attributes);
        let made = try_get!(dat_ep_create(**ia, *ia.pz, dto, dto, *side.connection, &attributes));
        made.unwrap_err().is(error);
    }
}

fn completions_are_discarded_where_an_evd_is_null() {
    let ia = Ia::open();
    let server = ia.side();
    let client = ia.side_from(|receives, _, connection| {
        get!(dat_ep_create(*ia, *ia.pz, *receives, null_mut(), *connection, null()))
    });
    connect(&client, &server);
    // More than the queue's depth: discarded completions free their places too.
    for id in 0..50 {
        server.ep.recv(server.buffer.at(0..8), id).ok();
        client.ep.send(client.buffer.at(0..8), id).ok();
        server.receives.completes(id, 8);
    }
    client.requests.is_drained();
}

fn status_and_receive_count_follow_the_posted_work() {
    let (client, server) = sides();
    let status = |side: &Side| {
        let (mut state, mut receives_idle) = (0, 7);
        let requests_idle = get!(dat_ep_get_status(*side.ep, &mut state, &mut receives_idle));
        (state, receives_idle, requests_idle)
    };
    let receives = || {
        let mut allocated = -1;
        let span = get!(dat_ep_recv_query(*server.ep, &mut allocated));
        (allocated, span)
    };
    assert_eq!(status(&server), (DAT_EP_STATE_UNCONNECTED, DAT_TRUE, DAT_TRUE));
    assert_eq!(receives(), (0, 0));
    (1..=2).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
    assert_eq!(status(&server), (DAT_EP_STATE_UNCONNECTED, DAT_FALSE, DAT_TRUE));
    assert_eq!(receives(), (2, 2));

    connect(&client, &server);
    for id in 1..=2 {
        client.ep.send(client.buffer.at(0..8), id).ok();
        // Work counts as done once it has completed, dequeued or not.
        eventually(|| receives().0 == 2 - id as i32);
        eventually(|| status(&client) == (DAT_EP_STATE_CONNECTED, DAT_TRUE, DAT_TRUE));
        server.receives.completes(id, 8);
    }
    assert_eq!(status(&server), (DAT_EP_STATE_CONNECTED, DAT_TRUE, DAT_TRUE));
    ok!(dat_ep_get_status(*server.ep, null_mut(), null_mut(), null_mut()));
}

fn modify_changes_only_the_masked_fields_and_keeps_posted_receives() {
    let ia = Ia::open();
    let (client, mut server) = (ia.side(), ia.side_with(|it| it.max_recv_dtos = 1));
    let post = |id| server.ep.recv(server.buffer.at(0..8), id);
    post(1).ok();
    post(2).is(DAT_INSUFFICIENT_RESOURCES);

    let (old, new) = (server.receives, ia.evd(8, DAT_EVD_DTO_FLAG));
    let mask = DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS;
    let change = |it: &mut DAT_EP_PARAM| {
        (it.recv_evd_handle, it.ep_attr.max_recv_dtos) = (*new, 2);
        (it.request_evd_handle, it.ep_attr.max_request_dtos) = (*new, -1);
    };
    server.ep.modify(mask, change).ok();
    post(2).ok();
    let it = server.ep.query();
    assert_eq!((it.request_evd_handle, it.ep_attr.max_request_dtos), (*server.requests, 64));
    server.receives = new;
    ok!(dat_evd_free(*old));

    connect(&client, &server);
    for id in 1..=2 {
        client.ep.send(client.buffer.at(0..8), id).ok();
        new.completes(id, 8);
    }
    server.ep.modify(DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, |_| ()).is(DAT_INVALID_STATE);
}

fn a_refused_modify_changes_nothing() {
    let side = Ia::open().side();
    for fixed in [DAT_EP_FIELD_IA_HANDLE, DAT_EP_FIELD_EP_STATE, DAT_EP_FIELD_REMOTE_PORT_QUAL] {
        side.ep.modify(fixed, |_| ()).is(DAT_INVALID_PARAMETER);
    }
    let mask = DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS;
    let change = |it: &mut DAT_EP_PARAM| {
        (it.recv_evd_handle, it.ep_attr.max_recv_dtos) = (*side.requests, i32::MAX);
    };
    side.ep.modify(mask, change).is(DAT_INVALID_PARAMETER);
    let it = side.ep.query();
    assert_eq!((it.recv_evd_handle, it.ep_attr.max_recv_dtos), (*side.receives, 64));

    side.ep.recv(side.buffer.at(0..8), 1).ok();
    let solicited = |it: &mut DAT_EP_PARAM| {
        it.ep_attr.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
    };
    side.ep.modify(DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, solicited).is(DAT_INVALID_STATE);
}

fn a_soft_watermark_warns_once_and_a_hard_one_breaks_the_connection() {
    let (client, server) = pair();
    let (ep, events) = (server.ep, server.ia.async_evd);
    let post = |id| ep.recv(server.buffer.at(0..8), id).ok();
    let warned = || {
        let event = events.expect(WATERMARK_EVENT).asynch();
        assert_eq!(
            (event.dat_handle, event.reason),
            (*ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT as i32)
        );
    };
    fails!(DAT_INVALID_PARAMETER, dat_ep_set_watermark(*ep, -5, DAT_WATERMARK_INFINITE));
    ok!(dat_ep_set_watermark(*ep, 2, DAT_WATERMARK_INFINITE));
    (1..=2).for_each(post);
    events.is_drained();
    post(3);
    warned();
    post(4);
    events.is_drained();
    ok!(dat_ep_set_watermark(*ep, 3, 4));
    warned();

    post(5);
    server.sees(DAT_CONNECTION_EVENT_BROKEN);
    (1..=5).for_each(|id| _ = server.receives.ends(id, DAT_DTO_ERR_FLUSHED));
    client.sees_the_end();
}

fn freeing_a_connected_endpoint_disconnects_it() {
    let (client, server) = pair();
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    ok!(dat_ep_free(*server.ep));
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.ep.recv(server.buffer.at(0..8), 2).is(DAT_INVALID_HANDLE);
}
