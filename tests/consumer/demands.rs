//! What MPI libraries and other real consumers rely on. Each test names who does.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use support::*;

use crate::connections::assert_carries;

tests![
    addresses_compare_bytewise_and_their_port_is_ignored,
    qualifiers_above_65535_work_and_a_busy_one_says_so,
    create_any_gives_distinct_qualifiers_below_65536,
    the_passive_side_is_established_with_no_private_data,
    the_first_message_may_be_answered_before_established_is_seen,
    the_first_message_triggers_a_cno_before_established_is_seen,
    a_rejected_endpoint_is_reset_and_accepts_while_it_is_queried,
    rdma_segment_limits_of_zero_allow_one_segment,
    default_attributes_round_trip_and_merged_evds_grow,
    query_reports_the_remote_port,
    a_queue_is_as_deep_as_asked_or_is_not_created,
    data_arrives_while_the_consumer_only_watches_its_last_byte,
    a_long_exchange_of_watched_writes_may_fall_silent_and_resume,
    empty_lists_null_outputs_and_double_registration_work,
    a_full_send_queue_takes_work_again_after_one_completion,
    both_ends_disconnect_abruptly_and_neither_is_broken,
    masks_are_ignored_and_accept_takes_the_requests_own_data,
];

/// MVAPICH2, Open MPI.
fn addresses_compare_bytewise_and_their_port_is_ignored() {
    let (client, server) = sides();
    let SocketAddr::V4(own) = server.ia.address() else { panic!("the fabric is IPv4") };
    let mut expected = [0; 16];
    expected[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
    expected[4..8].copy_from_slice(&own.ip().octets());
    // SAFETY: an IPv4 socket address has 16 bytes.
    let bytes = |address: DAT_IA_ADDRESS_PTR| unsafe { address.cast::<[u8; 16]>().read() };
    assert_eq!(bytes(server.ia.attributes().ia_address_ptr), expected);

    let (listener, decoy) = (server.ia.listen(), server.ia.listen());
    client.ep.connect((*own.ip(), decoy.port as u16).into(), listener.port, &[]).ok();
    let request = listener.evd.request();
    assert_eq!(bytes(request.query().remote_ia_address_ptr)[4..], expected[4..]);
    establish(&client, request, &server);
    decoy.evd.is_drained();
}

/// MVAPICH2, pscom.
fn qualifiers_above_65535_work_and_a_busy_one_says_so() {
    let (client, server) = sides();
    let (ia, evd) = (&server.ia, server.ia.evd(4, DAT_EVD_CR_FLAG));
    let listen = |qualifier| try_get!(dat_psp_create(**ia, qualifier, *evd, 0));
    let in_use = Status(DAT_CLASS_ERROR | DAT_CONN_QUAL_IN_USE);
    // These map to ephemeral ports, so consumers go on until one is free.
    let is_free =
        |&qualifier: &u64| listen(qualifier).inspect_err(|&it| assert_eq!(it, in_use)).is_ok();
    let qualifier = ((1 << 40) + unused_port()..).find(is_free).unwrap();
    assert_eq!(listen(qualifier), Err(in_use));
    // The stock provider's mapping, which a mixed cluster depends on.
    assert_eq!(
        listen(manager().pick(qualifier % 32001 + 33534, qualifier % 65536, qualifier % 65536)),
        Err(in_use)
    );

    client.ep.connect(ia.address(), qualifier, &[]).ok();
    let arrival = evd.expect(DAT_CONNECTION_REQUEST_EVENT).arrival();
    assert_eq!(arrival.conn_qual, qualifier);
    establish(&client, Cr(arrival.cr_handle), &server);
}

/// Open MPI.
fn create_any_gives_distinct_qualifiers_below_65536() {
    let ia = Ia::open();
    let listeners = [(); 8].map(|()| ia.listen());
    for (index, listener) in listeners.iter().enumerate() {
        assert!((1024..65536).contains(&listener.port));
        assert!(listeners[..index].iter().all(|earlier| earlier.port != listener.port));
        assert_eq!(get!(dat_psp_query(*listener.psp, DAT_PSP_FIELD_ALL)).conn_qual, listener.port);
    }
    ia.side().ask(&listeners[7], &[]);
}

/// MVAPICH2.
fn the_passive_side_is_established_with_no_private_data() {
    let (client, server) = sides();
    client.ask(&server.ia.listen(), b"question").accept(server.ep, b"answer").ok();
    assert_eq!(server.sees(DAT_CONNECTION_EVENT_ESTABLISHED).connection().private_data_size, 0);
    assert_carries(&client.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data(), b"answer");
}

/// Any event loop that serves completions and connection events in the order it finds them.
fn the_first_message_may_be_answered_before_established_is_seen() {
    answer_first_messages(|_| None);
}

/// Any such loop that sleeps on a CNO.
fn the_first_message_triggers_a_cno_before_established_is_seen() {
    answer_first_messages(|server| {
        Some(server.ia.cno()).inspect(|cno| cno.attach(server.receives))
    });
}

fn answer_first_messages(cno_of: fn(&Side) -> Option<Cno>) {
    // On one processor, this thread can displace the provider's between the two ends' events.
    keep_to_one_processor();
    let (client, server) = sides();
    let cno = cno_of(&server);
    let listener = server.ia.listen();
    for _ in 0..40 {
        for side in [&client, &server] {
            side.ep.recv(side.buffer.at(0..8), 1).ok();
        }
        client.ask(&listener, &[]).accept(server.ep, &[]).ok();
        client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        client.ep.send(client.buffer.put(8, b"question"), 2).ok();
        if let Some(cno) = cno {
            assert_eq!(cno.wait(TIMEOUT), Some(server.receives));
        }
        server.receives.completes(1, 8);
        server.ep.send(server.buffer.put(8, b"answer"), 2).ok();
        server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
        client.receives.completes(1, 6);
        client.requests.completes(2, 8);
        server.requests.completes(2, 6);

        client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        for side in [&client, &server] {
            side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
            ok!(dat_ep_reset(*side.ep));
        }
    }
}

/// MVAPICH2, when two ranks connect to each other at once.
fn a_rejected_endpoint_is_reset_and_accepts_while_it_is_queried() {
    let (loser, winner) = sides();
    let done = AtomicBool::new(false);
    in_parallel(2, |thread| {
        if thread == 0 {
            while !done.load(SeqCst) {
                assert_eq!(loser.ep.query().pz_handle, *loser.ia.pz);
                std::thread::yield_now();
            }
            return;
        }
        let crossing = winner.ask(&loser.ia.listen(), &[]);
        loser.ask(&winner.ia.listen(), &[]).reject(&[]).ok();
        loser.sees(DAT_CONNECTION_EVENT_PEER_REJECTED);
        ok!(dat_ep_reset(*loser.ep));
        establish(&winner, crossing, &loser);
        winner.tell(&loser, b"one connection");
        done.store(true, SeqCst);
    });
}

/// MVAPICH2; dtest also sets sizes that it then exceeds.
fn rdma_segment_limits_of_zero_allow_one_segment() {
    let (client, server) = pair_with(|it| {
        (it.max_rdma_read_iov, it.max_rdma_write_iov, it.max_request_iov) = (0, 0, 1);
        (it.max_message_size, it.max_rdma_size) = (0, 0);
    });
    client.ep.write(client.buffer.put(0, b"there"), server.buffer.remote(0..5), 1).ok();
    client.ep.read(client.buffer.at(8..13), server.buffer.remote(0..5), 2).ok();
    (1..=2).for_each(|id| _ = client.requests.completes(id, 5));
    client.buffer.holds(8, b"there");
}

/// Open MPI.
fn default_attributes_round_trip_and_merged_evds_grow() {
    let ia = Ia::open();
    let control = ia.evd(4, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    let work = ia.evd(4, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
    let create =
        |attributes| Ep(get!(dat_ep_create(*ia, *ia.pz, *work, *work, *control, attributes)));
    let it = create(null()).query().ep_attr;
    assert_eq!([it.max_recv_dtos, it.max_request_dtos], [16; 2]);
    assert_eq!(
        [it.max_recv_iov, it.max_request_iov, it.max_rdma_read_in, it.max_rdma_read_out],
        [4; 4]
    );
    let (ep, client, buffer) = (create(&it), ia.side(), ia.buffer(8));

    let request = client.ask(&ia.listen_with(control, DAT_PSP_CONSUMER_FLAG), &[]);
    ok!(dat_evd_resize(*control, 64));
    request.accept(ep, &[]).ok();
    control.expect(DAT_CONNECTION_EVENT_ESTABLISHED);
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    ok!(dat_evd_resize(*work, 512));
    assert!(control.query().evd_qlen >= 64 && work.query().evd_qlen >= 512);
    ep.recv(buffer.at(0..8), 1).ok();
    client.ep.send(client.buffer.at(0..8), 2).ok();
    work.completes(1, 8);
}

/// Open MPI.
fn query_reports_the_remote_port() {
    let (client, server) = sides();
    let listener = server.ia.listen();
    establish(&client, client.ask(&listener, &[]), &server);
    assert_eq!(client.ep.query().remote_port_qual, listener.port);
    assert_eq!(server.ep.query().remote_port_qual, client.ep.query().local_port_qual);
}

/// NetPIPE signals once in 50,000 posts.
fn a_queue_is_as_deep_as_asked_or_is_not_created() {
    let (ia, server) = (Ia::open(), Ia::open().side());
    let depth = ia.attributes().max_dto_per_ep.min(50_000);
    if depth < 50_000 {
        let attributes = DAT_EP_ATTR { max_request_dtos: depth + 1, ..ep_attributes() };
        let evd = *ia.evd(4, DAT_EVD_DEFAULT_FLAG);
        try_get!(dat_ep_create(*ia, *ia.pz, evd, evd, evd, &attributes))
            .unwrap_err()
            .is(DAT_INVALID_PARAMETER);
    }
    let client = ia.side_with(|it| it.max_request_dtos = depth);
    connect(&client, &server);
    let write = |flags| {
        client.ep.post(Dto::Write(server.buffer.remote(0..1)), client.buffer.at(0..1), 1, flags)
    };
    (1..depth).for_each(|_| write(DAT_COMPLETION_SUPPRESS_FLAG).ok());
    write(0).ok();
    client.requests.completes(1, 1);
    client.requests.is_drained();
}

/// NetPIPE and MPI libraries.
fn data_arrives_while_the_consumer_only_watches_its_last_byte() {
    let (client, server) = pair();
    let (source, sink) = (client.ia.buffer(MIB), server.ia.buffer(MIB));
    for (seed, size) in [1, 100, 70_000, MIB, 8].into_iter().enumerate() {
        let mut bytes = pattern(seed as u8, size);
        bytes[size - 1] = 1;
        for dto in [Dto::Write(sink.remote(0..size)), Dto::Send] {
            sink.put(0, &vec![0; size]);
            if matches!(dto, Dto::Send) {
                server.ep.recv(sink.at(0..size), 1).ok();
            }
            client.ep.post(dto, source.put(0, &bytes), 1, DAT_COMPLETION_SUPPRESS_FLAG).ok();
            while sink.peek(size - 1) == 0 {
                std::thread::yield_now();
            }
            sink.holds(0, &bytes);
        }
    }
}

/// MPI libraries. What arrives after a silence must land with no further call.
fn a_long_exchange_of_watched_writes_may_fall_silent_and_resume() {
    let (client, server) = pair();
    let sides = [&client, &server];
    let rounds = fabric().pick(2000, 50, 50);
    let play = |index: usize| {
        let (side, peer) = (sides[index], sides[1 - index]);
        let write = |mark| {
            let bytes = side.buffer.put(8, &[mark]);
            side.ep.post(Dto::Write(peer.buffer.remote(0..1)), bytes, 1, 0).ok();
            side.requests.completes(1, 1);
        };
        let watch = |mark| {
            while side.buffer.peek(0) != mark {
                std::thread::yield_now();
            }
        };
        for round in 1..=rounds {
            let mark = (round % 255) as u8 + 1;
            if index == 0 {
                write(mark);
                watch(mark);
            } else {
                watch(mark);
                if round % (rounds / 4) == 0 {
                    std::thread::sleep(A_WHILE);
                }
                write(mark);
            }
        }
    };
    sides.iter().for_each(|side| _ = side.buffer.put(0, &[0]));
    in_parallel(2, play);
    client.tell(&server, b"the connection is none the worse");
}

/// NetPIPE.
fn empty_lists_null_outputs_and_double_registration_work() {
    let (client, server) = pair();
    server.ep.recv([], 1).ok();
    client.ep.send([], 2).ok();
    server.receives.completes(1, 0);
    client.requests.completes(2, 0);

    let (ia, all) = (&server.ia, DAT_MEM_PRIV_ALL_FLAG);
    let region = DAT_REGION_DESCRIPTION { for_va: server.buffer.address as _ };
    let (mut lmr, (a, b, c, d)) = (null_mut(), (null_mut(), null_mut(), null_mut(), null_mut()));
    ok!(dat_lmr_create(**ia, 0, region, 8192, *ia.pz, all, 0, &mut lmr, a, b, c, d));
    let rkey = get!(dat_lmr_query(lmr, DAT_LMR_FIELD_ALL)).rmr_context;
    client
        .ep
        .write(
            client.buffer.put(0, b"twice"),
            Buffer { rkey, ..server.buffer }.remote(5000..5005),
            3,
        )
        .ok();
    let mut event = DAT_EVENT::default();
    ok!(dat_evd_wait(*client.requests, micros(TIMEOUT), 1, &mut event, null_mut()));
    client.tell(&server, b"written");
    ok!(dat_lmr_free(lmr));
    client.tell(&server, b"the first registration lives on");
    server.buffer.holds(5000, b"twice");
}

/// Photon.
fn a_full_send_queue_takes_work_again_after_one_completion() {
    let (client, server) = pair_with(|it| it.max_request_dtos = 3);
    let write = |id| client.ep.write(client.buffer.at(0..8), server.buffer.remote(0..8), id);
    (0..3).for_each(|id| write(id).ok());
    for id in 0..20 {
        write(99).is(DAT_INSUFFICIENT_RESOURCES);
        // A wait may free several entries at once; a dequeue frees one.
        eventually(|| client.requests.dequeue().is_ok_and(|event| event.cookie() == id));
        write(id + 3).ok();
    }
}

/// Photon.
fn both_ends_disconnect_abruptly_and_neither_is_broken() {
    let ia = Ia::open();
    for _ in 0..8 {
        let sides = [ia.side(), ia.side()];
        connect(&sides[0], &sides[1]);
        sides[0].tell(&sides[1], b"last words");
        in_parallel(2, |index| {
            sides[index].ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
            sides[index].sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        });
        sides.iter().for_each(|side| side.connection.is_drained());
    }
}

/// HTX; dtest also changes the data in place.
fn masks_are_ignored_and_accept_takes_the_requests_own_data() {
    let (client, server) = sides();
    let (ia, listener) = (&server.ia, server.ia.listen());
    let request = client.ask(&listener, b"ping");
    // One bit of each mask is set, and a field that it does not cover is read.
    assert_eq!(get!(dat_ep_query(*server.ep, 1)).ep_attr.max_recv_dtos, 64);
    assert_eq!(get!(dat_evd_query(*listener.evd, 1)).evd_flags, DAT_EVD_CR_FLAG);
    assert_eq!(get!(dat_psp_query(*listener.psp, 1)).conn_qual, listener.port);
    assert_eq!(get!(dat_lmr_query(*server.buffer.lmr, 1)).rmr_context, server.buffer.rkey);
    let (mut adapter, full) = (DAT_IA_ATTR::default(), ia.attributes());
    let provider = get!(dat_ia_query(**ia, null_mut(), 1, &mut adapter, 1));
    assert_eq!((adapter.max_eps, provider.dapl_version_major), (full.max_eps, 2));

    let DAT_CR_PARAM { private_data, .. } = get!(dat_cr_query(*request, 1));
    // SAFETY: the request holds at least four bytes.
    unsafe { private_data.cast::<u8>().add(1).write(b'o') };
    ok!(dat_cr_accept(*request, *server.ep, 4, private_data));
    assert_carries(&client.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data(), b"pong");
}
