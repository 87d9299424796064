//! Protection zones and local memory regions.

use support::*;

tests![
    a_zone_in_use_cannot_be_freed,
    a_zone_keeps_its_memory_from_other_zones_endpoints,
    query_gives_what_was_registered,
    bad_registrations_are_refused,
    remote_access_needs_its_privilege_and_stays_in_bounds,
    freeing_an_lmr_revokes_its_key,
    an_lmr_over_another_has_privileges_and_a_life_of_its_own,
    shared_memory_is_seen_through_each_mapping,
    sync_accepts_registered_ranges_and_no_others,
];

/// The connection ends because the peer refused an access. Soft-iWARP may report a plain close.
#[track_caller]
fn sees_refusal(client: &Side) {
    if fabric() == Fabric::Iwarp {
        client.sees_the_end();
    } else {
        client.sees(DAT_CONNECTION_EVENT_BROKEN);
    }
}

/// Asserts that the peer refuses a read of `remote` by `client`, which ends their connection.
#[track_caller]
pub fn assert_unreadable(client: &Side, remote: DAT_RMR_TRIPLET) {
    let size = remote.segment_length as usize;
    client.ep.read(client.buffer.put(0, &vec![0xEE; size]), remote, 66).ok();
    let event = client.requests.expect(DAT_DTO_COMPLETION_EVENT);
    // Soft-iWARP does not say why the read failed.
    let status =
        status_of(DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_FLUSHED);
    assert_eq!((event.cookie(), event.dto().status), (66, status));
    sees_refusal(client);
    client.buffer.holds(0, &vec![0xEE; size]);
}

/// A new connection to the adapter of `server`; gives its client.
pub fn another_client(server: &Side) -> Side {
    let client = server.ia.side();
    connect(&client, &server.ia.side());
    client
}

fn a_zone_in_use_cannot_be_freed() {
    let ia = Ia::open();
    assert_eq!(get!(dat_pz_query(*ia.pz, DAT_PZ_FIELD_ALL)).ia_handle, *ia);
    let in_use = || fails!(DAT_INVALID_STATE, dat_pz_free(*ia.pz));
    let side = ia.side();
    ok!(dat_lmr_free(*side.buffer.lmr));
    in_use();
    ok!(dat_ep_free(*side.ep));
    let buffer = ia.buffer(8);
    in_use();
    ok!(dat_lmr_free(*buffer.lmr));
    let rmr = get!(dat_rmr_create(*ia.pz));
    in_use();
    ok!(dat_rmr_free(rmr));
    let srq = ia.srq(4);
    in_use();
    ok!(dat_srq_free(*srq));
    ok!(dat_pz_free(*ia.pz));
    try_get!(dat_rmr_create(*ia.pz)).unwrap_err().is(DAT_INVALID_HANDLE);
}

fn a_zone_keeps_its_memory_from_other_zones_endpoints() {
    let (client, server) = pair();
    let mut other = server.ia.clone();
    other.pz = Handle(get!(dat_pz_create(*other)));
    assert_unreadable(&client, other.buffer(8).remote(0..8));
}

fn query_gives_what_was_registered() {
    let (ia, address) = (Ia::open(), map_pages(None, 8192) + 5);
    let buffer = ia.register(address, 5000, DAT_MEM_PRIV_ALL_FLAG).unwrap();
    let it = get!(dat_lmr_query(*buffer.lmr, DAT_LMR_FIELD_ALL));
    assert_eq!((it.ia_handle, it.pz_handle), (*ia, *ia.pz));
    assert_eq!((it.mem_type, it.mem_priv), (DAT_MEM_TYPE_VIRTUAL, DAT_MEM_PRIV_ALL_FLAG));
    assert_eq!((it.lmr_context, it.rmr_context, it.va_type), (buffer.lkey, buffer.rkey, 0));
    assert_eq!((it.registered_address, it.registered_size, it.length), (address, 5000, 5000));
    assert_eq!((buffer.address, buffer.length), (address, 5000));
    assert_eq!(ia.buffer_with(8, DAT_MEM_PRIV_LOCAL_WRITE_FLAG).rkey, 0);
    // SAFETY: the type says which member is set.
    assert_eq!(unsafe { it.region_desc.for_va } as u64, address);
}

fn bad_registrations_are_refused() {
    let (ia, address) = (Ia::open(), map_pages(None, 3 * 4096));
    let (all, region) = (DAT_MEM_PRIV_ALL_FLAG, DAT_REGION_DESCRIPTION { for_va: address as _ });
    ia.register(0, 0, all).unwrap_err().is(DAT_LENGTH_ERROR);
    ia.register(address, usize::MAX, all).unwrap_err().is(DAT_INVALID_PARAMETER);
    ia.register(address, 8, 0x4000).unwrap_err().is(DAT_INVALID_PARAMETER);
    ia.create_lmr(9, region, 8, all).unwrap_err().is(DAT_INVALID_PARAMETER);
    let (mut lmr, (a, b, c, d)) = (null_mut(), (null_mut(), null_mut(), null_mut(), null_mut()));
    let zero_based =
        dat!(dat_lmr_create(*ia, 0, region, 8, *ia.pz, all, DAT_VA_TYPE_ZB, &mut lmr, a, b, c, d));
    zero_based.is(DAT_MODEL_NOT_SUPPORTED);

    // SAFETY: the pages are ours, and nothing refers to them.
    unsafe {
        assert_eq!(libc::mprotect(address as _, 4096, libc::PROT_READ), 0);
        assert_eq!(libc::mprotect((address + 8192) as _, 4096, libc::PROT_NONE), 0);
    }
    ia.register(address, 4096, all).unwrap_err().is(DAT_INVALID_PARAMETER);
    ia.register(address + 4096, 8192, DAT_MEM_PRIV_LOCAL_READ_FLAG)
        .unwrap_err()
        .is(DAT_INVALID_PARAMETER);
    ia.register(address, 8192, DAT_MEM_PRIV_LOCAL_READ_FLAG).unwrap();
}

fn remote_access_needs_its_privilege_and_stays_in_bounds() {
    let (client, server) = pair();
    let local = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    let write_only = server.ia.buffer_with(8, local | DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    assert_unreadable(&client, write_only.remote(0..8));
    assert_unreadable(&another_client(&server), server.ia.buffer(100).remote(96..101));

    let read_only = server.ia.buffer_with(8, local | DAT_MEM_PRIV_REMOTE_READ_FLAG);
    let client = another_client(&server);
    client.ep.write(client.buffer.put(0, b"intruder"), read_only.remote(0..8), 1).ok();
    assert_eq!(client.requests.next().cookie(), 1);
    sees_refusal(&client);
    read_only.holds(0, &[0; 8]);
}

fn freeing_an_lmr_revokes_its_key() {
    let (client, server) = pair();
    ok!(dat_lmr_free(*server.buffer.lmr));
    assert_unreadable(&client, server.buffer.remote(0..8));
}

fn an_lmr_over_another_has_privileges_and_a_life_of_its_own() {
    let (client, server) = pair();
    let base = server.ia.buffer_with(100, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    let region = DAT_REGION_DESCRIPTION { for_lmr_handle: *base.lmr };
    let over =
        |length| server.ia.create_lmr(DAT_MEM_TYPE_LMR, region, length, DAT_MEM_PRIV_ALL_FLAG);
    let derived = over(0).unwrap();
    assert_eq!((derived.address, derived.length), (base.address, 100));
    ok!(dat_lmr_free(*base.lmr));
    over(100).unwrap_err().is(DAT_INVALID_HANDLE);
    client.ep.write(client.buffer.put(0, b"derived"), derived.remote(93..100), 1).ok();
    client.requests.completes(1, 7);
    client.tell(&server, b"written");
    base.holds(93, b"derived");
}

fn shared_memory_is_seen_through_each_mapping() {
    let (client, server) = pair();
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping is made, and then a second view of it.
    let views = unsafe {
        let first = libc::mmap(null_mut(), 4096, rights, flags, -1, 0);
        [first, libc::mremap(first, 0, 4096, libc::MREMAP_MAYMOVE)]
    };
    let mut identifier = [7; DAT_LMR_COOKIE_SIZE];
    let [first, second] = views.map(|virtual_address| {
        let for_shared_memory =
            DAT_SHARED_MEMORY { virtual_address, shared_memory_id: &mut identifier };
        let region = DAT_REGION_DESCRIPTION { for_shared_memory };
        server
            .ia
            .create_lmr(DAT_MEM_TYPE_SHARED_VIRTUAL, region, 4096, DAT_MEM_PRIV_ALL_FLAG)
            .unwrap()
    });
    client.ep.write(client.buffer.put(0, b"shared"), first.remote(0..6), 1).ok();
    client.ep.read(client.buffer.at(100..106), second.remote(0..6), 2).ok();
    (1..=2).for_each(|id| _ = client.requests.completes(id, 6));
    client.buffer.holds(100, b"shared");
}

fn sync_accepts_registered_ranges_and_no_others() {
    let (client, server) = pair();
    let (ia, other) = (&server.ia, server.ia.buffer(100));
    let ranges = [server.buffer.put(0, b"synced")[0], other.at(0..100)[0]];
    ok!(dat_lmr_sync_rdma_read(**ia, ranges.as_ptr(), 2));
    client.ep.read(client.buffer.at(0..6), server.buffer.remote(0..6), 1).ok();
    client.requests.completes(1, 6);
    client.ep.write(client.buffer.at(0..6), other.remote(0..6), 2).ok();
    client.requests.completes(2, 6);
    client.tell(&server, b"written");
    ok!(dat_lmr_sync_rdma_write(**ia, ranges.as_ptr(), 2));
    other.holds(0, b"synced");

    let refused = |range: [DAT_LMR_TRIPLET; 1]| {
        fails!(DAT_INVALID_PARAMETER, dat_lmr_sync_rdma_read(**ia, range.as_ptr(), 1));
        fails!(DAT_INVALID_PARAMETER, dat_lmr_sync_rdma_write(**ia, range.as_ptr(), 1));
    };
    refused(other.at(1..101));
    ok!(dat_lmr_free(*other.lmr));
    refused(other.at(0..100));
}
