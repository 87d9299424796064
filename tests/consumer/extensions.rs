//! `dat_extension_op`: immediates, atomics, open-query and counters.

use std::ffi::CString;

use support::*;

tests![
    a_write_with_immediate_uses_up_a_receive,
    a_write_with_immediate_takes_a_long_list,
    atomics_return_the_old_value,
    additions_from_several_connections_are_atomic,
    absent_extensions_are_hidden_and_refused,
    open_query_describes_an_adapter_and_leaves_nothing_open,
    collectives_are_not_offered,
    counters_count_while_they_are_started,
];

fn write_with_immediate(
    side: &Side,
    local: impl Segments,
    to: *const DAT_RMR_TRIPLET,
    value: u32,
) -> Status {
    let ((count, local), op) = (list(local.as_ref()), DAT_IB_RDMA_WRITE_IMMED_OP as i32);
    dat!(dat_extension_op(*side.ep, op, count, local, 1u64, to, value, 0))
}

/// The old value goes to the first word of the side's buffer.
pub fn fetch_and_add(side: &Side, target: DAT_RMR_TRIPLET, addend: u64) -> Status {
    let (local, op) = (side.buffer.at(0..8), DAT_IB_FETCH_AND_ADD_OP as i32);
    dat!(dat_extension_op(*side.ep, op, addend, local.as_ptr(), 1u64, &target, 0))
}

pub fn compare_and_swap(side: &Side, target: DAT_RMR_TRIPLET, old: u64, new: u64) -> Status {
    let (local, op) = (side.buffer.at(0..8), DAT_IB_CMP_AND_SWAP_OP as i32);
    dat!(dat_extension_op(*side.ep, op, old, new, local.as_ptr(), 1u64, &target, 0))
}

#[track_caller]
pub fn completes(evd: Evd, kind: DAT_IB_EXT_TYPE, operation: DAT_DTOS, length: usize) -> Event {
    let event = evd.expect(DAT_IB_DTO_EVENT);
    let (dto, cookie) = (event.dto(), event.cookie());
    assert_eq!((dto.status, dto.transfered_length as usize, cookie), (DAT_DTO_SUCCESS, length, 1));
    assert_eq!((event.extension().0, dto.operation), (kind, operation));
    event
}

fn a_write_with_immediate_uses_up_a_receive() {
    let (client, server) = pair();
    for size in [5000, 1, 0] {
        let (bytes, remote) = (pattern(size as u8, size), server.buffer.remote(100..100 + size));
        let local = client.buffer.put(0, &bytes);
        server.ep.recv(server.buffer.at(0..8), 1).ok();
        let (local, remote) =
            if size == 0 { (&local[..0], null()) } else { (&local[..], &raw const remote) };
        write_with_immediate(&client, local, remote, 0x8102_0304).ok();
        completes(client.requests, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_DTO_RDMA_WRITE_IMMED, size);
        let event =
            completes(server.receives, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, size);
        assert_eq!(event.extension().1, 0x8102_0304);
        server.buffer.holds(100, &bytes);
        server.buffer.holds(0, &[0; 8]);
    }
}

/// Where the list is split, the receive must still report the whole length.
fn a_write_with_immediate_takes_a_long_list() {
    let (client, server) = pair_with(|it| (it.max_request_iov, it.max_rdma_write_iov) = (16, 16));
    let bytes = pattern(1, 16 * 100);
    let pieces = bytes.chunks(100).enumerate();
    let list: Vec<_> = pieces.map(|(index, it)| client.buffer.put(index * 200, it)[0]).collect();
    server.ep.recv(server.buffer.at(0..8), 1).ok();
    let size = bytes.len();
    write_with_immediate(&client, &list, &server.buffer.remote(100..100 + size), 7).ok();
    completes(client.requests, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_DTO_RDMA_WRITE_IMMED, size);
    let event =
        completes(server.receives, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, size);
    assert_eq!(event.extension().1, 7);
    server.buffer.holds(100, &bytes);
}

pub fn atomic_word(ia: &Ia) -> Buffer {
    ia.buffer_with(8, DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)
}

pub fn word(buffer: &Buffer) -> u64 {
    u64::from_ne_bytes(buffer.get(0..8).try_into().unwrap())
}

fn atomics_return_the_old_value() {
    const LARGE: u64 = 0x0102_0304_FFFF_FFFF;
    let (client, server) = pair();
    let target = atomic_word(&server.ia);
    target.put(0, &LARGE.to_ne_bytes());
    fetch_and_add(&client, target.remote(0..8), 1).ok();
    completes(client.requests, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD, 8);
    assert_eq!((word(&client.buffer), word(&target)), (LARGE, LARGE + 1));
    for (guess, result) in [(LARGE, LARGE + 1), (LARGE + 1, u64::MAX)] {
        compare_and_swap(&client, target.remote(0..8), guess, u64::MAX).ok();
        completes(client.requests, DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP, 8);
        assert_eq!((word(&client.buffer), word(&target)), (LARGE + 1, result));
    }

    // Without the privilege for atomics, nothing changes.
    fetch_and_add(&client, server.buffer.remote(0..8), 1).ok();
    assert_eq!(client.requests.next().dto().status, DAT_DTO_ERR_REMOTE_ACCESS);
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
    assert_eq!(word(&server.buffer), 0);
}

fn additions_from_several_connections_are_atomic() {
    let server = Ia::open().side();
    let target = atomic_word(&server.ia);
    let clients = [(); 3].map(|()| crate::memory::another_client(&server));
    in_parallel(3, |index| {
        for _ in 0..100 {
            fetch_and_add(&clients[index], target.remote(0..8), 1).ok();
            completes(clients[index].requests, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD, 8);
        }
    });
    assert_eq!(word(&target), 300);
}

fn absent_extensions_are_hidden_and_refused() {
    // iWARP lacks them even when they are not turned off.
    let entry = fabric().parameters() + fabric().pick(" extensions=off", " extensions=off", "");
    runner::add_entries(std::slice::from_ref(&entry));
    let (client, server) = pair_on(&entry, |_| ());
    assert_eq!(client.ia.attributes().extension_supported, DAT_EXTENSION_NONE);
    for name in ["DAT_IB_FETCH_AND_ADD", "DAT_IB_CMP_AND_SWAP", "DAT_IB_IMMED_DATA"] {
        assert_eq!(client.ia.named(name), "FALSE");
    }
    enable_extension_calls();
    let remote = server.buffer.remote(0..8);
    fetch_and_add(&client, remote, 1).is(DAT_MODEL_NOT_SUPPORTED);
    compare_and_swap(&client, remote, 0, 1).is(DAT_MODEL_NOT_SUPPORTED);
    write_with_immediate(&client, client.buffer.at(0..8), &remote, 1).is(DAT_MODEL_NOT_SUPPORTED);
    client.tell(&server, b"unharmed");
}

/// Queries the entry without opening it for use; gives the address and the provider's name.
fn open_query() -> (std::net::SocketAddr, String) {
    let (name, mut ia) = (CString::new(ENTRY).unwrap(), DAT_HANDLE_NULL);
    let (mut adapter, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
    let (open, close) = (DAT_IB_OPEN_QUERY_OP as i32, DAT_IB_CLOSE_QUERY_OP as i32);
    let (name, all) = (name.as_ptr(), DAT_PROVIDER_FIELD_ALL);
    ok!(dat_extension_op(
        null_mut(),
        open,
        name,
        &mut ia,
        DAT_IA_FIELD_ALL,
        &mut adapter,
        all,
        &mut provider
    ));
    let found = (socket_address(adapter.ia_address_ptr), text(provider.provider_name.as_ptr()));
    ok!(dat_extension_op(ia, close));
    found
}

/// libdat2 refuses extension calls until an adapter has advertised some, or an open-query has run.
pub fn enable_extension_calls() {
    open_query();
}

fn open_query_describes_an_adapter_and_leaves_nothing_open() {
    let (address, name) = open_query();
    assert!(is_this_node(address) && address.port() == 0 && name == ENTRY, "{address} {name}");
    let before = Footprint::now();
    (0..3).for_each(|_| _ = open_query());
    // Handles are reused late, so each of these still holds a little memory.
    before.assert_flat(3 * 4096);
}

fn collectives_are_not_offered() {
    let side = Ia::open().side();
    enable_extension_calls();
    let names = side.ia.named_attributes();
    assert!(names.iter().all(|(name, _)| !name.starts_with("DAT_COLL")));
    for op in [DAT_IB_COLLECTIVE_BARRIER_OP, 999] {
        fails!(DAT_NOT_IMPLEMENTED, dat_extension_op(*side.ep, op as i32));
    }
}

fn counters_count_while_they_are_started() {
    let (client, server) = pair();
    enable_extension_calls();
    let ia = *client.ia;
    assert_eq!(client.ia.named("DAT_COUNTERS"), "TRUE");
    let query = |handle, counter: u32, values: *mut u64, reset: i32| {
        dat!(dat_extension_op(handle, DAT_IB_QUERY_COUNTERS_OP as i32, counter, values, reset))
    };
    let count =
        |handle, counter| call::with_output(|value| query(handle, counter, value, 0)).unwrap();
    let switch = |op: u32, kind: u32| dat!(dat_extension_op(ia, op as i32, kind));
    assert_eq!((count(ia, DCNT_IA_EP_CREATE), count(ia, DCNT_IA_EVD_CREATE) >= 3), (1, true));

    client.tell(&server, b"before");
    switch(DAT_IB_START_COUNTERS_OP, DCNT_IA_LNK).is(DAT_MODEL_NOT_SUPPORTED);
    switch(DAT_IB_START_COUNTERS_OP, DCNT_IA_CM).ok();
    client.tell(&server, b"12345");
    client.tell(&server, b"678");
    server.tell(&client, b"back");
    switch(DAT_IB_STOP_COUNTERS_OP, DCNT_IA_CM).ok();
    client.tell(&server, b"after");
    assert_eq!(count(*client.requests, DCNT_EVD_WAIT), 2);

    ok!(dat_extension_op(*client.ep, DAT_IB_PRINT_COUNTERS_OP as i32, DCNT_EP_POST_SEND_DATA, 0));
    logged_once(&["POST_SEND_DATA", "8"]);
    let mut all = [u64::MAX; DCNT_EP_ALL_COUNTERS as usize + 1];
    query(*client.ep, DCNT_EP_ALL_COUNTERS, all.as_mut_ptr(), 1).ok();
    let wanted = [DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_DATA, DCNT_EP_RECV, DCNT_EP_RECV_DATA];
    assert_eq!(wanted.map(|counter| all[counter as usize]), [2, 8, 1, 4]);
    assert_eq!(all[DCNT_EP_ALL_COUNTERS as usize], u64::MAX);
    assert_eq!(count(*client.ep, DCNT_EP_POST_SEND), 0);

    query(*client.ep, DCNT_EP_ALL_COUNTERS + 1, all.as_mut_ptr(), 0).is(DAT_INVALID_PARAMETER);
    query(*client.ep, DCNT_EP_RECV, null_mut(), 0).is(DAT_INVALID_PARAMETER);
    query(*client.ia.pz, 0, all.as_mut_ptr(), 0).is(DAT_INVALID_HANDLE);
}
