//! `qp=uc`: unreliable connected queue pairs.

use support::*;

tests![
    sends_and_writes_arrive,
    reads_and_atomics_are_absent_and_refused,
    a_send_that_finds_no_receive_is_lost_and_the_connection_lives,
    a_disconnect_flushes_and_reaches_the_peer,
    private_data_travels_with_a_connect_an_accept_and_a_reject,
    a_reliable_peer_is_refused_in_either_role,
    other_fabrics_refuse_the_entry_with_a_reason,
];

/// This comes first in a test.
fn entry() -> String {
    let entry = fabric().parameters() + " qp=uc";
    runner::add_entries(std::slice::from_ref(&entry));
    entry
}

fn unreliable_pair() -> (Side, Side) {
    pair_on(&entry(), |_| ())
}

fn qp_type(side: &Side) -> String {
    let attributes = side.ep.query().ep_attr;
    assert_eq!(attributes.ep_transport_specific_count, 1);
    // SAFETY: the provider keeps that one attribute.
    let named = unsafe { *attributes.ep_transport_specific };
    assert_eq!(text(named.name), "DAPLRS_QP_TYPE");
    text(named.value)
}

fn sends_and_writes_arrive() {
    let (client, server) = unreliable_pair();
    assert_eq!([qp_type(&client), qp_type(&server), qp_type(&pair().0)], ["UC", "UC", "RC"]);
    for (from, to) in [(&server, &client), (&client, &server)] {
        let (source, sink) = (from.ia.buffer(MIB), to.ia.buffer(MIB));
        for size in [0, 1, 65, 4097, 65_537] {
            let bytes = pattern(size as u8, size);
            from.ep.write(source.put(0, &bytes), sink.remote(0..size), 1).ok();
            to.ep.recv(sink.at(MIB / 2..MIB), 2).ok();
            from.ep.send(source.at(0..size), 3).ok();
            from.requests.completes(1, size);
            from.requests.completes(3, size);
            to.receives.completes(2, size);
            sink.holds(0, &bytes);
            sink.holds(MIB / 2, &bytes);
        }
    }
}

fn reads_and_atomics_are_absent_and_refused() {
    let (client, server) = unreliable_pair();
    for name in ["DAT_IB_RDMA_READ", "DAT_IB_FETCH_AND_ADD", "DAT_IB_CMP_AND_SWAP"] {
        assert_eq!(client.ia.named(name), "FALSE", "{name}");
    }
    let it = client.ia.attributes();
    assert_eq!((it.max_rdma_read_per_ep_in, it.max_rdma_read_per_ep_out), (0, 0));
    let (local, remote) = (client.buffer.at(0..8), server.buffer.remote(0..8));
    client.ep.read(local, remote, 1).is(DAT_MODEL_NOT_SUPPORTED);
    let add = DAT_IB_FETCH_AND_ADD_OP as i32;
    dat!(dat_extension_op(*client.ep, add, 1u64, local.as_ptr(), 1u64, &remote, 0))
        .is(DAT_MODEL_NOT_SUPPORTED);
    client.tell(&server, b"still connected");
}

fn a_send_that_finds_no_receive_is_lost_and_the_connection_lives() {
    let (client, server) = unreliable_pair();
    client.ep.send(client.buffer.put(0, b"lost"), 1).ok();
    client.ep.write(client.buffer.put(8, &[1]), server.buffer.remote(8000..8001), 2).ok();
    client.requests.completes(1, 4);
    client.requests.completes(2, 1);
    eventually(|| server.buffer.peek(8000) == 1);
    client.tell(&server, b"the next one");
    server.connection.stays_empty();
}

fn a_disconnect_flushes_and_reaches_the_peer() {
    for flags in [DAT_CLOSE_GRACEFUL_FLAG, DAT_CLOSE_ABRUPT_FLAG] {
        let (client, server) = unreliable_pair();
        [&client, &server].iter().for_each(|side| side.ep.recv(side.buffer.at(0..8), 1).ok());
        let write = Dto::Write(server.buffer.remote(8..9));
        client.ep.post(write, client.buffer.put(8, &[1]), 2, DAT_COMPLETION_SUPPRESS_FLAG).ok();
        eventually(|| server.buffer.peek(8) == 1);
        client.ep.disconnect(flags).ok();
        for side in [&client, &server] {
            side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
            side.receives.ends(1, DAT_DTO_ERR_FLUSHED);
        }
    }
}

fn private_data_travels_with_a_connect_an_accept_and_a_reject() {
    let entry = entry();
    let [client, server] = [(); 2].map(|()| Ia::open_entry(&entry).unwrap().side());
    let (listener, bytes) = (server.ia.listen(), pattern(1, 56));
    client.ask(&listener, &[]).reject(b"busy").ok();
    assert!(client.sees(DAT_CONNECTION_EVENT_PEER_REJECTED).private_data().starts_with(b"busy"));
    ok!(dat_ep_reset(*client.ep));
    let request = client.ask(&listener, &bytes);
    assert_eq!(request.private_data(), bytes);
    request.accept(server.ep, b"welcome").ok();
    assert!(client.sees(DAT_CONNECTION_EVENT_ESTABLISHED).private_data().starts_with(b"welcome"));
}

fn a_reliable_peer_is_refused_in_either_role() {
    let (unreliable, reliable) = (Ia::open_entry(&entry()).unwrap(), Ia::open());
    for (near, far) in [(&reliable, &unreliable), (&unreliable, &reliable)] {
        let (client, listener) = (near.side(), far.listen());
        client.ep.connect(listener.address, listener.port, &[]).ok();
        client.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        listener.evd.stays_empty();
        // The listener still serves its own kind.
        let (client, server) = (far.side(), far.side());
        establish(&client, client.ask(&listener, &[]), &server);
        client.tell(&server, b"of one kind");
    }
}

fn other_fabrics_refuse_the_entry_with_a_reason() {
    let refusal = Ia::open_entry(&entry()).unwrap_err();
    refusal.is(if fabric() == Fabric::Tcp {
        DAT_INVALID_PARAMETER
    } else {
        DAT_MODEL_NOT_SUPPORTED
    });
    logged_once(&["error", "qp=uc needs InfiniBand or RoCE"]);
}
