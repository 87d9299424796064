//! Lists of more segments than soft-iWARP takes, which the provider splits or stages there. The
//! other fabrics take them whole, and must give the same results.

use support::*;

tests![
    a_short_message_fills_only_the_front_of_its_receive,
    a_shared_queue_takes_long_lists,
    full_queues_of_long_lists_complete_in_order,
    long_lists_move_on_with_no_call,
    long_lists_wait_for_credit_with_the_rest,
    large_messages_are_whole,
    a_fenced_send_carries_what_an_earlier_read_fetched,
    both_ends_may_read_and_send_at_once,
    an_inline_send_has_taken_its_data,
    a_bad_segment_anywhere_fails_the_request,
    a_bad_segment_anywhere_fails_the_receive,
    freed_memory_is_not_touched,
    a_freed_endpoints_messages_are_whole_or_flushed,
];

const COUNT: usize = 16;
/// Segments lie this far apart.
const STRIDE: usize = 512;
pub const ROOM: usize = COUNT * STRIDE;
const SUPPRESS: u32 = DAT_COMPLETION_SUPPRESS_FLAG;

type List = Vec<DAT_LMR_TRIPLET>;

pub fn widen(it: &mut DAT_EP_ATTR) {
    (it.max_recv_iov, it.max_request_iov) = (16, 16);
    (it.max_rdma_read_iov, it.max_rdma_write_iov) = (16, 16);
}

/// Sixteen uneven segments, none empty, in the `ROOM` bytes from `start`.
pub fn uneven(buffer: &Buffer, start: usize) -> List {
    let segment =
        |index| buffer.at(start + index * STRIDE..start + index * STRIDE + size(index))[0];
    (0..COUNT).map(segment).collect()
}

fn size(index: usize) -> usize {
    1 + index * 211 % 400
}

pub fn total() -> usize {
    (0..COUNT).map(size).sum()
}

/// The `ROOM` bytes under [`uneven`] when it holds `bytes`.
pub fn spread(mut bytes: &[u8]) -> Vec<u8> {
    let mut image = vec![0; ROOM];
    for (index, place) in image.chunks_mut(STRIDE).enumerate() {
        let part = bytes.split_off(..bytes.len().min(size(index))).unwrap();
        place[..part.len()].copy_from_slice(part);
    }
    image
}

pub fn side_on(ia: &Ia, srq: Handle) -> Side {
    let attributes = ep_attributes();
    ia.side_from(|receives, requests, connection| {
        let (pz, srq) = (*ia.pz, *srq);
        get!(dat_ep_create_with_srq(**ia, pz, *receives, *requests, *connection, srq, &attributes))
    })
}

pub fn post_shared(srq: Handle, segments: &[DAT_LMR_TRIPLET], id: u64) {
    let (count, segments) = list(segments);
    ok!(dat_srq_post_recv(*srq, count, segments, cookie(id)));
}

/// Messages that end in each segment, and at each boundary.
fn fills_the_front(client: &Side, server: &Side, post: impl Fn(&[DAT_LMR_TRIPLET], u64)) {
    let ends = (0..=COUNT).map(|count| (0..count).map(size).sum());
    for length in ends.flat_map(|end: usize| [end.saturating_sub(1), end]) {
        let (bytes, mut receive) = (pattern(length as u8, length), uneven(&server.buffer, 0));
        if length < total() - size(COUNT - 1) {
            // An empty segment's address and key mean nothing.
            receive.pop();
            receive.insert(length % COUNT, DAT_LMR_TRIPLET::default());
        }
        server.buffer.put(0, &[0; ROOM]);
        post(&receive, length as u64);
        client.ep.send(client.buffer.put(0, &bytes), 1).ok();
        client.requests.completes(1, length);
        server.receives.completes(length as u64, length);
        server.buffer.holds(0, &spread(&bytes));
    }
}

fn a_short_message_fills_only_the_front_of_its_receive() {
    let (client, server) = pair_with(widen);
    fills_the_front(&client, &server, |list, id| server.ep.recv(list, id).ok());
}

fn a_shared_queue_takes_long_lists() {
    let ia = Ia::open();
    let mut attributes = DAT_SRQ_ATTR { max_recv_dtos: 4, max_recv_iov: 16, low_watermark: 0 };
    let srq = Handle(get!(dat_srq_create(*ia, *ia.pz, &mut attributes)));
    let pairs = [(); 2].map(|()| (Ia::open().side(), side_on(&ia, srq)));
    for (client, server) in &pairs {
        connect(client, server);
        fills_the_front(client, server, |list, id| post_shared(srq, list, id));
    }
}

fn full_queues_of_long_lists_complete_in_order() {
    const DEPTH: usize = 64;
    let (client, server) = pair_with(widen);
    let (near, far) = (client.ia.buffer(DEPTH * ROOM), server.ia.buffer(DEPTH * ROOM));
    let bytes = |id: usize| pattern(id as u8, total());
    let is_suppressed = |id| id % 5 < 2;
    for id in 0..DEPTH {
        let (start, flags) = (id * ROOM, if is_suppressed(id) { SUPPRESS } else { 0 });
        let remote = far.remote(start..start + total());
        let dto = [Dto::Send, Dto::Write(remote), Dto::Read(remote)][id % 3];
        match dto {
            Dto::Read(_) => far.put(start, &bytes(id)),
            _ => near.put(start, &spread(&bytes(id))),
        };
        if matches!(dto, Dto::Send) {
            server.ep.recv(uneven(&far, start), id as u64).ok();
        }
        client.ep.post(dto, uneven(&near, start), id as u64, flags).ok();
    }
    for id in (0..DEPTH).filter(|&id| !is_suppressed(id)) {
        client.requests.completes(id as u64, total());
    }
    (0..DEPTH).step_by(3).for_each(|id| _ = server.receives.completes(id as u64, total()));
    for id in 0..DEPTH {
        near.holds(id * ROOM, &spread(&bytes(id)));
        far.holds(id * ROOM, &if id % 3 == 0 { spread(&bytes(id)) } else { bytes(id) });
    }
    client.requests.is_drained();
}

/// There are more pieces than the send queue has entries for, and nobody polls.
fn long_lists_move_on_with_no_call() {
    let (client, server) = pair_with(widen);
    let (bytes, remote) = (pattern(1, total()), server.buffer.remote(0..total()));
    server.buffer.put(0, &bytes);
    for id in 0..60 {
        client.ep.post(Dto::Read(remote), uneven(&client.buffer, 0), id, SUPPRESS).ok();
    }
    let flag = client.buffer.put(ROOM - 1, &[1]);
    client.ep.write(flag, server.buffer.remote(ROOM - 1..ROOM), 60).ok();
    eventually(|| server.buffer.peek(ROOM - 1) == 1);
    client.requests.completes(60, 1);
    client.buffer.holds(0, &spread(&bytes)[..ROOM - 1]);
}

fn long_lists_wait_for_credit_with_the_rest() {
    let (client, server) = pair_on(&crate::credits::entry(), widen);
    let bytes = pattern(1, total());
    client.buffer.put(0, &spread(&bytes));
    (0..20).for_each(|id| client.ep.send(uneven(&client.buffer, 0), id).ok());
    for id in 0..20 {
        server.buffer.put(0, &[0; ROOM]);
        server.ep.recv(uneven(&server.buffer, 0), id).ok();
        server.receives.completes(id, total());
        server.buffer.holds(0, &spread(&bytes));
        client.requests.completes(id, total());
    }
}

fn large_messages_are_whole() {
    let (client, server) = pair_with(widen);
    let (near, far) = (client.ia.buffer(4 * MIB), server.ia.buffer(4 * MIB));
    let parts = |buffer: &Buffer| -> List {
        (0..COUNT).rev().map(|it| buffer.at(it * MIB / 4..(it + 1) * MIB / 4)[0]).collect()
    };
    for seed in 0..2 {
        let bytes = pattern(seed, 4 * MIB);
        near.put(0, &bytes);
        server.ep.recv(parts(&far), 1).ok();
        client.ep.send(parts(&near), 2).ok();
        server.receives.completes(1, 4 * MIB);
        client.requests.completes(2, 4 * MIB);
        far.holds(0, &bytes);
    }
}

fn a_fenced_send_carries_what_an_earlier_read_fetched() {
    let (client, server) = pair_with(widen);
    let (near, far) = (client.ia.buffer(4 * MIB), server.ia.buffer(4 * MIB));
    let start = 4 * MIB - ROOM;
    // The second is short enough to go inline.
    for (seed, list, length) in
        [(1, uneven(&near, start), total()), (2, near.at(start..start + 1).to_vec(), 1)]
    {
        let bytes = pattern(seed, length);
        far.put(start, &spread(&bytes));
        server.ep.recv(server.buffer.at(0..ROOM), 1).ok();
        client.ep.read(near.at(0..4 * MIB), far.remote(0..4 * MIB), 2).ok();
        client.ep.post(Dto::Send, list, 3, DAT_COMPLETION_BARRIER_FENCE_FLAG).ok();
        server.receives.completes(1, length);
        server.buffer.holds(0, &bytes);
        client.requests.completes(2, 4 * MIB);
        client.requests.completes(3, length);
    }
}

/// A request that waits behind a read must not keep its end from answering the peer's reads.
fn both_ends_may_read_and_send_at_once() {
    let sides = <[Side; 2]>::from(pair_with(widen));
    sides[0].tell(&sides[1], b"the client is first");
    let memory = sides.each_ref().map(|side| side.ia.buffer(2 * MIB));
    in_parallel(2, |index| {
        let (side, near, far) = (&sides[index], &memory[index], &memory[1 - index]);
        for round in 0..40 {
            let (list, length) = match round % 2 {
                0 => (uneven(near, 0), total()),
                _ => (near.at(0..MIB / 4).to_vec(), MIB / 4),
            };
            side.ep.read(list, far.remote(MIB..MIB + length), 1).ok();
            side.ep.write(side.buffer.at(0..8), far.remote(MIB..MIB + 8), 2).ok();
            side.requests.completes(1, length);
            side.requests.completes(2, 8);
        }
    });
}

fn an_inline_send_has_taken_its_data() {
    let (client, server) = pair_with(widen);
    let bytes = pattern(1, 2 * COUNT);
    let parts = bytes.chunks(2).enumerate();
    let list: List = parts.map(|(index, part)| client.buffer.put(index * 8, part)[0]).collect();
    server.ep.recv(server.buffer.at(0..100), 1).ok();
    client.ep.send(list, 2).ok();
    client.buffer.put(0, &[0; ROOM]);
    server.receives.completes(1, bytes.len());
    server.buffer.holds(0, &bytes);
}

/// Spoils each of a few segments in turn, by its key or its range, on a new connection each time.
fn with_a_bad_segment(test: impl Fn(&Side, &Side, &dyn Fn(&Side) -> List)) {
    let (near, far) = (Ia::open(), Ia::open());
    for (index, is_key) in [(0, true), (7, true), (8, false), (15, false)] {
        let (client, server) = (near.side_with(widen), far.side_with(widen));
        connect(&client, &server);
        test(&client, &server, &|side| {
            let mut list = uneven(&side.buffer, 0);
            match is_key {
                // Nothing is mapped there, so a blind copy would crash.
                true => {
                    list[index] =
                        DAT_LMR_TRIPLET { virtual_address: 64, lmr_context: !0, ..list[index] }
                }
                false => list[index].virtual_address = side.buffer.address + ROOM as u64 - 1,
            }
            list
        });
    }
}

fn a_bad_segment_anywhere_fails_the_request() {
    for is_send in [true, false] {
        with_a_bad_segment(|client, server, spoilt| {
            let dto = if is_send { Dto::Send } else { Dto::Write(server.buffer.remote(0..ROOM)) };
            server.ep.recv(server.buffer.at(0..ROOM), 1).ok();
            client.ep.post(dto, spoilt(client), 2, SUPPRESS).ok();
            client.ep.send(uneven(&client.buffer, 0), 3).ok();
            client.requests.ends(2, crate::transfers::bad_local_key());
            client.requests.ends(3, DAT_DTO_ERR_FLUSHED);
            client.sees(DAT_CONNECTION_EVENT_BROKEN);
            server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
            client.requests.is_drained();
        });
    }
}

/// Devices differ in the status that they give a receive that they cannot fill.
#[track_caller]
fn receive_fails(server: &Side, id: u64) {
    let event = server.receives.next();
    assert!(event.cookie() == id && event.dto().status != DAT_DTO_SUCCESS, "{event:?}");
    server.sees(DAT_CONNECTION_EVENT_BROKEN);
}

fn a_bad_segment_anywhere_fails_the_receive() {
    with_a_bad_segment(|client, server, spoilt| {
        server.ep.recv(spoilt(server), 1).ok();
        server.ep.recv(uneven(&server.buffer, 0), 2).ok();
        client.ep.send(client.buffer.at(0..total()), 3).ok();
        receive_fails(server, 1);
        server.receives.ends(2, DAT_DTO_ERR_FLUSHED);
    });
}

fn freed_memory_is_not_touched() {
    let (client, server) = pair_with(widen);
    let freed = server.ia.buffer(ROOM);
    let mut list = uneven(&server.buffer, 0);
    // Any run that is staged has these.
    list[5..11].copy_from_slice(&uneven(&freed, 0)[5..11]);
    server.ep.recv(list, 1).ok();
    ok!(dat_lmr_free(*freed.lmr));
    client.ep.send(client.buffer.put(0, &pattern(1, total())), 2).ok();
    receive_fails(&server, 1);
    freed.holds(0, &[0; ROOM]);
}

fn a_freed_endpoints_messages_are_whole_or_flushed() {
    let (client, server) = pair_with(widen);
    let (memory, bytes) = (server.ia.buffer(2 * ROOM), pattern(1, total()));
    (0..2).for_each(|id| server.ep.recv(uneven(&memory, id * ROOM), id as u64).ok());
    client.ep.send(client.buffer.put(0, &bytes), 1).ok();
    client.ep.write(client.buffer.at(0..1), server.buffer.remote(0..1), 2).ok();
    eventually(|| server.buffer.peek(0) == bytes[0]);
    ok!(dat_ep_free(*server.ep));
    memory.holds(0, &[spread(&bytes), vec![0; ROOM]].concat());
    memory.put(0, &[0; ROOM]);
    server.receives.completes(0, total());
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    memory.holds(0, &[0; 2 * ROOM]);
}
