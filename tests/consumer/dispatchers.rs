//! Event dispatchers as queues. Blocking on them is in `waiting`.

use std::time::Duration;

use support::*;

tests![
    query_gives_what_was_created,
    every_mix_of_streams_can_be_created,
    one_evd_carries_every_stream_in_order,
    software_events_keep_their_order_until_the_queue_is_full,
    resize_keeps_queued_completions_and_live_connections,
    a_short_evd_loses_no_completion_of_many_endpoints,
    overflow_is_reported_once_and_loses_nothing,
    an_evd_in_use_cannot_be_freed,
    an_endpoint_with_three_evds_takes_two_descriptors_until_a_wait,
    waits_and_dequeues_may_alternate_and_each_wait_counts_what_is_left,
];

fn an_endpoint_with_three_evds_takes_two_descriptors_until_a_wait() {
    let ia = Ia::open();
    let _first = ia.side();
    let before = Footprint::now().descriptors;
    let _sides = [(); 10].map(|()| ia.side());
    assert!(Footprint::now().descriptors <= before + 2 * 10);
}

/// The provider polls 32 completions at a time.
fn waits_and_dequeues_may_alternate_and_each_wait_counts_what_is_left() {
    const COUNT: u64 = 50;
    let (client, server) = pair_with(|it| (it.max_recv_dtos, it.max_request_dtos) = (64, 64));
    let bytes = client.buffer.at(0..8);
    for dequeued in [0, 1, 31, 33] {
        for id in 0..COUNT {
            server.ep.recv(server.buffer.at(0..8), id).ok();
            client.ep.post(Dto::Send, bytes, id, DAT_COMPLETION_SUPPRESS_FLAG).ok();
        }
        // The read is answered after every send has been received.
        client.ep.post(Dto::Read(server.buffer.remote(8..16)), client.buffer.at(8..16), 0, 0).ok();
        client.requests.completes(0, 8);
        for id in 0..COUNT {
            if id < dequeued || id % 7 == 6 {
                assert_eq!(server.receives.dequeue().unwrap().cookie(), id);
                continue;
            }
            let (event, left) = server.receives.wait(TIMEOUT, 1);
            assert_eq!((event.unwrap().cookie(), left as u64), (id, COUNT - 1 - id));
        }
        server.receives.is_drained();
    }
}

fn query_gives_what_was_created() {
    let ia = Ia::open();
    let (cno, flags) = (ia.cno(), DAT_EVD_DTO_FLAG | DAT_EVD_SOFTWARE_FLAG);
    let evd = Evd(get!(dat_evd_create(*ia, 10, *cno, flags)));
    let it = evd.query();
    assert_eq!((it.ia_handle, it.cno_handle, it.evd_flags), (*ia, *cno, flags));
    assert!(it.evd_qlen >= 10);
    assert_eq!(it.evd_state & 0xF, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);
    ok!(dat_evd_disable(*evd));
    ok!(dat_evd_set_unwaitable(*evd));
    assert_eq!(evd.query().evd_state & 0xF, DAT_EVD_STATE_DISABLED | DAT_EVD_STATE_UNWAITABLE);

    for (length, flags) in [(0, DAT_EVD_DTO_FLAG), (4, 0x8000)] {
        try_get!(dat_evd_create(*ia, length, null_mut(), flags))
            .unwrap_err()
            .is(DAT_INVALID_PARAMETER);
    }
}

fn every_mix_of_streams_can_be_created() {
    let ia = Ia::open();
    for mix in 1..64 {
        let flags = (mix & 1) | (mix >> 1 << 4);
        let evd = ia.evd(4, flags);
        assert_eq!(evd.query().evd_flags, flags);
        // Programs compare the result of polling for completions with the bare constant.
        let polls_a_device = flags & (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG) != 0;
        let class = if polls_a_device { 0 } else { DAT_CLASS_ERROR };
        assert_eq!(evd.dequeue().unwrap_err(), Status(class | DAT_QUEUE_EMPTY));
        ok!(dat_evd_free(*evd));
    }
}

fn one_evd_carries_every_stream_in_order() {
    let (client, ia) = (Ia::open().side(), Ia::open());
    let evd = ia.evd(16, DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG);
    let ep = Ep(get!(dat_ep_create(*ia, *ia.pz, *evd, *evd, *evd, null())));
    let buffer = ia.buffer(64);
    (1..=3).for_each(|id| ep.recv(buffer.at(0..64), id).ok());
    client.ask(&ia.listen_with(evd, DAT_PSP_CONSUMER_FLAG), &[]).accept(ep, &[]).ok();
    evd.expect(DAT_CONNECTION_EVENT_ESTABLISHED);
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    evd.post(9).ok();
    assert_eq!(evd.posted(), 9);

    (1..=2).for_each(|id| client.ep.send(client.buffer.at(0..8), id).ok());
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    eventually(|| ep.state() == DAT_EP_STATE_DISCONNECTED);
    evd.completes(1, 8);
    evd.completes(2, 8);
    evd.ends(3, DAT_DTO_ERR_FLUSHED);
    evd.expect(DAT_CONNECTION_EVENT_DISCONNECTED);
    evd.is_drained();
}

fn software_events_keep_their_order_until_the_queue_is_full() {
    let ia = Ia::open();
    let evd = ia.evd(4, DAT_EVD_SOFTWARE_FLAG);
    let length = evd.query().evd_qlen as usize;
    (0..length).for_each(|value| evd.post(value).ok());
    evd.post(99).is(DAT_QUEUE_FULL);
    for value in 0..length {
        let event = evd.dequeue().unwrap();
        assert_eq!((event.event_number, event.evd_handle), (DAT_SOFTWARE_EVENT, *evd));
        assert_eq!(event.software().pointer as usize, value);
    }
    evd.is_drained();
    ia.async_evd.is_drained();

    let forged = DAT_EVENT { event_number: DAT_DTO_COMPLETION_EVENT, ..Default::default() };
    fails!(DAT_INVALID_PARAMETER, dat_evd_post_se(*evd, &forged));
    assert!(!ia.evd(4, DAT_EVD_DTO_FLAG).post(1).is_ok());
}

fn resize_keeps_queued_completions_and_live_connections() {
    let (client, server) = pair();
    let burst = |ids: std::ops::Range<u64>| {
        for id in ids {
            server.ep.recv(server.buffer.at(0..8), id).ok();
            client.ep.send(client.buffer.at(0..8), id).ok();
            client.requests.completes(id, 8);
        }
    };
    burst(0..10);
    server.receives.fills_to(10);
    fails!(DAT_INVALID_STATE, dat_evd_resize(*server.receives, 9));
    fails!(DAT_INVALID_PARAMETER, dat_evd_resize(*server.receives, 0));
    ok!(dat_evd_resize(*server.receives, 10));
    ok!(dat_evd_resize(*server.receives, 1000));
    assert!(server.receives.query().evd_qlen >= 1000);
    burst(10..40);
    (0..40).for_each(|id| _ = server.receives.completes(id, 8));
    server.receives.is_drained();
    server.ia.async_evd.is_drained();
}

/// dtestcm gives a thousand endpoints an EVD of length 1.
fn a_short_evd_loses_no_completion_of_many_endpoints() {
    let ia = Ia::open();
    let (evd, connection) = (ia.evd(1, DAT_EVD_DTO_FLAG), ia.evd(8, DAT_EVD_CONNECTION_FLAG));
    let (buffer, listener) = (ia.buffer(8), ia.listen());
    for round in 0..4 {
        let client = ia.side();
        let ep = Ep(get!(dat_ep_create(*ia, *ia.pz, *evd, *evd, *connection, &ep_attributes())));
        (0..50).for_each(|id| ep.recv(buffer.at(0..8), round * 50 + id).ok());
        client.ask(&listener, &[]).accept(ep, &[]).ok();
        connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED);
        client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        (0..50).for_each(|id| client.ep.send(buffer.at(0..8), id).ok());
        (0..50).for_each(|id| _ = client.requests.completes(id, 8));
    }
    let mut next = [0, 50, 100, 150];
    for _ in 0..200 {
        let event = evd.expect(DAT_DTO_COMPLETION_EVENT);
        let expected = &mut next[event.cookie() as usize / 50];
        assert_eq!((event.cookie(), event.dto().status), (*expected, DAT_DTO_SUCCESS));
        *expected += 1;
    }
    evd.is_drained();
}

fn overflow_is_reported_once_and_loses_nothing() {
    let ia = Ia::open();
    let (evd, port) = (ia.evd(1, DAT_EVD_CONNECTION_FLAG), unused_port());
    let connect_and_give_up = |_| {
        let ep = Ep(get!(dat_ep_create(*ia, *ia.pz, null_mut(), null_mut(), *evd, null())));
        ep.connect(ia.address(), port, &[]).ok();
        ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        eventually(|| ep.state() == DAT_EP_STATE_DISCONNECTED);
        ep
    };
    let eps: Vec<_> = (0..evd.query().evd_qlen + 3).map(connect_and_give_up).collect();
    let overflow = ia.async_evd.expect(DAT_ASYNC_ERROR_EVD_OVERFLOW).asynch();
    assert_eq!((overflow.dat_handle, overflow.reason), (*evd, DAT_EVD_OVERFLOW_ERROR as i32));
    ia.async_evd.is_drained();
    for ep in eps {
        assert_eq!(evd.next().connection().ep_handle, *ep);
    }
    evd.wait(Duration::ZERO, 1).0.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
}

fn an_evd_in_use_cannot_be_freed() {
    let ia = Ia::open();
    let (side, listener) = (ia.side(), ia.listen());
    let evds = [side.receives, side.requests, side.connection, listener.evd];
    for evd in evds {
        fails!(DAT_INVALID_STATE | DAT_INVALID_STATE_EVD_IN_USE, dat_evd_free(*evd));
    }
    fails!(DAT_INVALID_STATE, dat_evd_free(*ia.async_evd));
    ok!(dat_ep_free(*side.ep));
    ok!(dat_psp_free(*listener.psp));
    for evd in evds {
        ok!(dat_evd_free(*evd));
        evd.dequeue().unwrap_err().is(DAT_INVALID_HANDLE);
    }
}
