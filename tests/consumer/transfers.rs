//! Sends, receives, RDMA writes and RDMA reads.

use support::*;

tests![
    sends_fill_receives,
    writes_land_before_a_later_send,
    reads_fetch_remote_memory,
    the_remote_triplet_bounds_a_write_and_a_read,
    lists_of_one_to_sixteen_uneven_segments_move_the_right_bytes,
    lists_beyond_the_endpoints_limit_and_unknown_flags_are_refused,
    suppressed_work_is_silent_and_a_later_completion_frees_its_places,
    a_fence_holds_a_send_until_earlier_reads_are_done,
    more_reads_than_may_be_in_flight_complete_in_order,
    a_send_waits_for_a_late_receive,
    a_message_too_long_for_its_receive_breaks_the_connection,
    a_bad_local_key_fails_the_work_even_if_suppressed_and_flushes_the_rest,
];

/// Around the inline size, a page, a frame and a socket buffer.
const SIZES: [usize; 10] = [0, 1, 63, 64, 65, 4096, 4097, 65_535, 65_537, MIB + 3];

/// Runs one operation at every size, and checks that it moved those bytes and no others.
fn at_every_size(transfer: impl Fn(&Side, &Side, &Buffer, &Buffer, usize), client_is_source: bool) {
    let (client, server) = pair();
    let (from, to) = if client_is_source { (&client, &server) } else { (&server, &client) };
    let (source, sink) = (from.ia.buffer(MIB + 16), to.ia.buffer(MIB + 16));
    for (seed, size) in SIZES.into_iter().enumerate() {
        let bytes = pattern(seed as u8, size);
        source.put(3, &bytes);
        transfer(&client, &server, &source, &sink, size);
        sink.holds(0, &[&[0], &bytes[..], &[0]].concat());
    }
}

#[track_caller]
fn assert_names(event: Event, side: &Side, operation: DAT_DTOS) {
    assert_eq!((event.dto().ep_handle, event.dto().operation), (*side.ep, operation));
}

fn sends_fill_receives() {
    let send = |client: &Side, server: &Side, source: &Buffer, sink: &Buffer, size| {
        server.ep.recv(sink.at(1..MIB + 16), u64::MAX).ok();
        client.ep.send(source.at(3..3 + size), 1 << 63).ok();
        assert_names(server.receives.completes(u64::MAX, size), server, DAT_DTO_RECEIVE);
        assert_names(client.requests.completes(1 << 63, size), client, DAT_DTO_SEND);
    };
    at_every_size(send, true);
}

fn writes_land_before_a_later_send() {
    let write = |client: &Side, server: &Side, source: &Buffer, sink: &Buffer, size| {
        client.ep.write(source.at(3..3 + size), sink.remote(1..MIB + 16), 1).ok();
        assert_names(client.requests.completes(1, size), client, DAT_DTO_RDMA_WRITE);
        client.tell(server, b"written");
    };
    at_every_size(write, true);
}

fn reads_fetch_remote_memory() {
    let read = |client: &Side, _: &Side, source: &Buffer, sink: &Buffer, size| {
        client.ep.read(sink.at(1..1 + size), source.remote(3..3 + size), 1).ok();
        assert_names(client.requests.completes(1, size), client, DAT_DTO_RDMA_READ);
    };
    at_every_size(read, false);
}

fn the_remote_triplet_bounds_a_write_and_a_read() {
    let (client, server) = pair();
    client.ep.write(client.buffer.at(0..9), server.buffer.remote(0..8), 1).is(DAT_LENGTH_ERROR);
    server.buffer.put(0, b"0123456789");
    client.ep.read(client.buffer.at(0..10), server.buffer.remote(0..4), 2).ok();
    client.requests.completes(2, 4);
    client.ep.read(client.buffer.at(6..8), server.buffer.remote(0..10), 3).ok();
    client.requests.completes(3, 2);
    client.buffer.holds(0, b"0123\x00\x0001\x00");

    // A length of 0 is unstated, and bounds nothing.
    client.ep.write(client.buffer.at(0..4), server.buffer.remote(10..10), 4).ok();
    client.requests.completes(4, 4);
    client.ep.read(client.buffer.at(0..6), server.buffer.remote(8..8), 5).ok();
    client.requests.completes(5, 6);
    client.buffer.holds(0, b"890123");
}

/// `count` segments of uneven sizes, every third empty, with gaps, from high addresses to low.
fn scatter(buffer: &Buffer, count: usize, seed: usize) -> Vec<DAT_LMR_TRIPLET> {
    let segment = |index: usize| {
        let size = if (index + count) % 3 == 2 { 0 } else { 1 + (index * 577 + seed * 131) % 1500 };
        let start = (15 - index) * 2048 + index;
        buffer.at(start..start + size)[0]
    };
    (0..count).map(segment).collect()
}

fn lists_of_one_to_sixteen_uneven_segments_move_the_right_bytes() {
    const ROOM: usize = 16 * 2048;
    let (client, server) = pair_with(|it| {
        (it.max_recv_iov, it.max_request_iov) = (16, 16);
        (it.max_rdma_read_iov, it.max_rdma_write_iov) = (16, 16);
    });
    let it = client.ia.attributes();
    let limits = [it.max_iov_segments_per_rdma_read, it.max_iov_segments_per_rdma_write];
    assert!(it.max_iov_segments_per_dto >= 16 && limits.iter().all(|&limit| limit >= 16));
    let (near, far) = (client.ia.buffer(ROOM), server.ia.buffer(ROOM));
    // All of a buffer as it is once `bytes` are spread over `list`, with the gaps untouched.
    let spread = |buffer: &Buffer, list: &[DAT_LMR_TRIPLET], mut bytes: &[u8]| {
        let mut image = vec![0; ROOM];
        for segment in list {
            let part = bytes.split_off(..bytes.len().min(segment.segment_length as usize)).unwrap();
            let start = (segment.virtual_address - buffer.address) as usize;
            image[start..][..part.len()].copy_from_slice(part);
        }
        image
    };
    let total = |list: &[DAT_LMR_TRIPLET]| list.iter().map(|it| it.segment_length as usize).sum();
    for count in 1..=16 {
        let (list, receive) = (scatter(&near, count, count), scatter(&far, 17 - count, 0));
        let (size, whole) = (total(&list), far.at(0..ROOM));
        let bytes = pattern(count as u8, size);
        let image = spread(&near, &list, &bytes);

        near.put(0, &image);
        far.put(0, &[0; ROOM]);
        client.ep.write(&list, far.remote(0..ROOM), 1).ok();
        client.requests.completes(1, size);
        near.put(0, &[0; ROOM]);
        client.ep.read(&list, far.remote(0..size), 2).ok();
        client.requests.completes(2, size);
        far.holds(0, &spread(&far, &whole, &bytes));
        near.holds(0, &image);

        far.put(0, &[0; ROOM]);
        server.ep.recv(whole, 3).ok();
        client.ep.send(&list, 4).ok();
        server.receives.completes(3, size);
        client.requests.completes(4, size);
        far.holds(0, &spread(&far, &whole, &bytes));

        // A message may end anywhere in a receive's list.
        let size = total(&receive) - count % 2 * total(&receive) / 3;
        let bytes = pattern(count as u8, size);
        far.put(0, &[0; ROOM]);
        server.ep.recv(&receive, 5).ok();
        client.ep.send(near.put(0, &bytes), 6).ok();
        server.receives.completes(5, size);
        client.requests.completes(6, size);
        far.holds(0, &spread(&far, &receive, &bytes));
    }
}

fn lists_beyond_the_endpoints_limit_and_unknown_flags_are_refused() {
    let (client, server) = pair();
    let (list, remote) = ([client.buffer.at(0..1)[0]; 5], server.buffer.remote(0..5));
    for dto in [Dto::Send, Dto::Recv, Dto::Write(remote), Dto::Read(remote)] {
        client.ep.post(dto, list, 1, 0).is(DAT_INVALID_PARAMETER);
        client.ep.post(dto, &list[..1], 1, 0x4000).is(DAT_INVALID_PARAMETER);
        client
            .ep
            .post(dto, &list[..1], 1, DAT_COMPLETION_UNSIGNALLED_FLAG)
            .is(DAT_INVALID_PARAMETER);
    }
    client.tell(&server, b"unharmed");
}

fn suppressed_work_is_silent_and_a_later_completion_frees_its_places() {
    let (client, server) = pair_with(|it| it.max_request_dtos = 4);
    let (local, remote) = (client.buffer.at(0..8), server.buffer.remote(0..8));
    for id in 0..10 {
        server.ep.recv(server.buffer.at(8..16), id).ok();
        for dto in [Dto::Send, Dto::Write(remote), Dto::Read(remote)] {
            client.ep.post(dto, local, 99, DAT_COMPLETION_SUPPRESS_FLAG).ok();
        }
        client.ep.write(local, remote, id).ok();
        client.requests.completes(id, 8);
        server.receives.completes(id, 8);
    }
    // Suppressed work that succeeded is not flushed later.
    server.ep.recv(server.buffer.at(8..16), 10).ok();
    client.ep.post(Dto::Send, local, 99, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    server.receives.completes(10, 8);
    server.tell(&client, b"received");
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.requests.is_drained();
}

fn a_fence_holds_a_send_until_earlier_reads_are_done() {
    let (client, server) = pair();
    let (near, far, bytes) = (client.ia.buffer(MIB), server.ia.buffer(MIB), pattern(6, MIB));
    far.put(0, &bytes);
    server.ep.recv(server.buffer.at(0..4096), 1).ok();
    client.ep.read(near.at(0..MIB), far.remote(0..MIB), 2).ok();
    client.ep.post(Dto::Send, near.at(MIB - 4096..MIB), 3, DAT_COMPLETION_BARRIER_FENCE_FLAG).ok();
    client.requests.completes(2, MIB);
    client.requests.completes(3, 4096);
    server.receives.completes(1, 4096);
    server.buffer.holds(0, &bytes[MIB - 4096..]);
}

fn more_reads_than_may_be_in_flight_complete_in_order() {
    let (client, server) = pair_with(|it| (it.max_rdma_read_in, it.max_rdma_read_out) = (2, 2));
    let bytes = pattern(7, 64 * 128);
    server.buffer.put(0, &bytes);
    for (id, part) in (0..64).map(|id| (id as u64, id * 128..(id + 1) * 128)) {
        client.ep.read(client.buffer.at(part.clone()), server.buffer.remote(part), id).ok();
    }
    (0..64).for_each(|id| _ = client.requests.completes(id, 128));
    client.buffer.holds(0, &bytes);
}

fn a_send_waits_for_a_late_receive() {
    let (client, server) = pair();
    client.ep.send(client.buffer.put(0, &pattern(8, 1000)), 1).ok();
    server.connection.stays_empty();
    server.ep.recv(server.buffer.at(0..1000), 2).ok();
    server.receives.completes(2, 1000);
    client.requests.completes(1, 1000);
    server.buffer.holds(0, &pattern(8, 1000));
}

fn a_message_too_long_for_its_receive_breaks_the_connection() {
    let (client, server) = pair();
    (1..=2).for_each(|id| server.ep.recv(server.buffer.at(0..100), id).ok());
    client.ep.send(client.buffer.put(0, &[7; 101]), 1).ok();
    // Soft-RoCE calls it an error of the queue pair.
    let status =
        status_of(DAT_DTO_ERR_LOCAL_LENGTH, DAT_DTO_ERR_LOCAL_EP, DAT_DTO_ERR_LOCAL_LENGTH);
    server.receives.ends(1, status);
    server.receives.ends(2, DAT_DTO_ERR_FLUSHED);
    server.sees(DAT_CONNECTION_EVENT_BROKEN);
    server.buffer.holds(100, &[0]);
    assert_eq!(client.requests.next().cookie(), 1);
    client.sees_the_end();
}

/// Soft-RoCE flushes the offending work along with the rest, and soft-iWARP blames the queue pair.
pub fn bad_local_key() -> DAT_DTO_COMPLETION_STATUS {
    status_of(DAT_DTO_ERR_LOCAL_PROTECTION, DAT_DTO_ERR_FLUSHED, DAT_DTO_ERR_LOCAL_EP)
}

fn a_bad_local_key_fails_the_work_even_if_suppressed_and_flushes_the_rest() {
    let (client, server) = pair();
    let freed = client.ia.buffer(4096);
    ok!(dat_lmr_free(*freed.lmr));
    server.ep.recv(server.buffer.at(0..4096), 1).ok();
    client.ep.post(Dto::Send, freed.at(0..4096), 1, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    client.ep.send(client.buffer.at(0..8), 2).ok();
    client.requests.ends(1, bad_local_key());
    client.requests.ends(2, DAT_DTO_ERR_FLUSHED);
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
    server.sees_the_end();
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
}
