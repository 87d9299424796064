//! Remote memory regions: windows onto a part of an LMR, under a key that can be revoked.

use std::ops::Range;

use support::*;

use crate::memory::{another_client, assert_unreadable};

tests![
    a_bound_window_opens_its_range_to_the_zones_endpoints,
    a_window_ends_before_its_region_does,
    a_write_stays_inside_its_window,
    an_atomic_stays_inside_its_window,
    the_limit_on_rmrs_leaves_a_registration_for_their_lmr,
    rebinding_unbinding_and_freeing_each_revoke_the_key,
    a_window_grants_only_the_rights_asked_for,
    bad_binds_are_refused,
    a_key_sent_right_behind_its_bind_works,
    a_send_can_invalidate_the_peers_window,
    an_invalidated_key_is_dead_at_once,
    invalidation_is_refused_where_the_device_lacks_it,
    a_read_can_land_in_a_window,
];

const REMOTE: DAT_MEM_PRIV_FLAGS = DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
const LOCAL: DAT_MEM_PRIV_FLAGS = DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;

/// An RMR, and memory that has no remote access but through it.
pub struct Window<'a> {
    owner: &'a Side,
    rmr: DAT_RMR_HANDLE,
    memory: Buffer,
}

impl<'a> Window<'a> {
    fn new(owner: &'a Side, rmr: DAT_RMR_HANDLE) -> Self {
        let memory = owner.ia.buffer_with(4096, LOCAL);
        memory.put(0, &pattern(9, 4096));
        Self::over(owner, rmr, memory)
    }

    pub fn over(owner: &'a Side, rmr: DAT_RMR_HANDLE, memory: Buffer) -> Self {
        Self { owner, rmr, memory }
    }

    pub fn in_zone(owner: &'a Side) -> Self {
        Self::new(owner, get!(dat_rmr_create(*owner.ia.pz)))
    }

    pub fn for_ep(owner: &'a Side) -> Self {
        Self::new(owner, get!(dat_rmr_create_for_ep(*owner.ia.pz)))
    }

    pub fn post_bind(&self, range: Range<usize>, rights: u32) -> Result<DAT_RMR_TRIPLET, Status> {
        let (lmr, ep, [part]) = (*self.memory.lmr, *self.owner.ep, self.memory.at(range.clone()));
        let rmr_context =
            try_get!(dat_rmr_bind(self.rmr, lmr, &part, rights, 0, ep, cookie(77), 0))?;
        Ok(DAT_RMR_TRIPLET { rmr_context, ..self.memory.remote(range) })
    }

    #[track_caller]
    pub fn bind_ends(&self, status: DAT_DTO_COMPLETION_STATUS) {
        let event = self.owner.requests.expect(DAT_RMR_BIND_COMPLETION_EVENT).bind();
        let cookie = cookie_value(event.user_cookie);
        assert_eq!((event.rmr_handle, cookie, event.status), (self.rmr, 77, status));
    }

    #[track_caller]
    pub fn bind(&self, range: Range<usize>, rights: DAT_MEM_PRIV_FLAGS) -> DAT_RMR_TRIPLET {
        let remote = self.post_bind(range, rights).unwrap();
        self.bind_ends(DAT_DTO_SUCCESS);
        remote
    }

    #[track_caller]
    pub fn is_read_by(&self, client: &Side, remote: DAT_RMR_TRIPLET) {
        let start = (remote.virtual_address - self.memory.address) as usize;
        let size = remote.segment_length as usize;
        client.ep.read(client.buffer.put(0, &vec![0; size]), remote, 1).ok();
        client.requests.completes(1, size);
        client.buffer.holds(0, &self.memory.get(start..start + size));
    }
}

/// On iWARP nothing may be posted by the server before the client has sent.
fn talking_pair() -> (Side, Side) {
    let (client, server) = pair();
    client.tell(&server, b"hello");
    (client, server)
}

fn a_bound_window_opens_its_range_to_the_zones_endpoints() {
    let (client, server) = talking_pair();
    let window = Window::in_zone(&server);
    let remote = window.bind(100..200, REMOTE);
    let it = get!(dat_rmr_query(window.rmr, DAT_RMR_FIELD_ALL));
    assert_eq!((it.ia_handle, it.pz_handle), (*server.ia, *server.ia.pz));
    assert_eq!((it.rmr_context, it.mem_priv), (remote.rmr_context, REMOTE));
    assert_eq!((it.rmr_scope, it.va_type), (DAT_RMR_SCOPE_PZ, DAT_VA_TYPE_VA));
    let bound = (it.lmr_triplet.virtual_address, it.lmr_triplet.segment_length);
    assert_eq!(bound, (remote.virtual_address, 100));

    client.ep.write(client.buffer.put(1000, b"through"), remote, 2).ok();
    client.requests.completes(2, 7);
    window.is_read_by(&client, remote);
    window.memory.holds(100, b"through");
    window.is_read_by(&another_client(&server), remote);
}

/// Each of `places` is tried with the key of a new window over `BOUNDS`, of either scope. `access`
/// gets the client and the place. The window's memory must be as before.
fn try_outside(places: &[Range<usize>], rights: u32, access: impl Fn(&Side, DAT_RMR_TRIPLET)) {
    let (near, far) = (Ia::open(), Ia::open());
    for place in places {
        for is_for_ep in [false, true] {
            let (client, server) = (near.side(), far.side());
            connect(&client, &server);
            client.tell(&server, b"hello");
            let window = if is_for_ep { Window::for_ep(&server) } else { Window::in_zone(&server) };
            let inside = window.bind(BOUNDS, rights);
            window.is_read_by(&client, inside);
            let rmr_context = inside.rmr_context;
            access(&client, DAT_RMR_TRIPLET { rmr_context, ..window.memory.remote(place.clone()) });
            window.memory.holds(0, &pattern(9, 4096));
        }
    }
}

const BOUNDS: Range<usize> = 104..200;
/// Across each bound by one byte, and wholly beyond each.
const OUTSIDE: [Range<usize>; 4] = [103..111, 193..201, 0..8, 4088..4096];

fn a_window_ends_before_its_region_does() {
    try_outside(&OUTSIDE, REMOTE, assert_unreadable);
}

fn a_write_stays_inside_its_window() {
    try_outside(&OUTSIDE, REMOTE, |client, remote| {
        client.ep.write(client.buffer.put(0, b"intruder"), remote, 1).ok();
        // On iWARP a write completes before the peer has judged it.
        assert_eq!(client.requests.next().cookie(), 1);
        client.sees_the_end();
    });
}

fn an_atomic_stays_inside_its_window() {
    let rights = REMOTE | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
    let add = |client: &Side, word: DAT_RMR_TRIPLET, addend: u64| {
        let (local, op) = (client.buffer.at(0..8), DAT_IB_FETCH_AND_ADD_OP as i32);
        dat!(dat_extension_op(*client.ep, op, addend, local.as_ptr(), 1u64, &word, 0)).ok();
        client.requests.next().dto().status
    };
    try_outside(&[96..104, 200..208], rights, |client, word| {
        // The neighbouring word is the window's first or last.
        let step = if word.virtual_address % 4096 < BOUNDS.start as u64 { 8 } else { -8 };
        let virtual_address = word.virtual_address.wrapping_add_signed(step);
        assert_eq!(add(client, DAT_RMR_TRIPLET { virtual_address, ..word }, 0), DAT_DTO_SUCCESS);
        assert_eq!(add(client, word, 1), DAT_DTO_ERR_REMOTE_ACCESS);
        client.sees(DAT_CONNECTION_EVENT_BROKEN);
    });
}

/// On both soft devices every bound RMR is a registration.
fn the_limit_on_rmrs_leaves_a_registration_for_their_lmr() {
    let limits = Ia::open().attributes();
    assert_eq!(limits.max_rmrs, limits.max_lmrs - 1);
}

fn rebinding_unbinding_and_freeing_each_revoke_the_key() {
    let (client, server) = talking_pair();
    let window = Window::in_zone(&server);
    let first = window.bind(0..64, REMOTE);
    let second = window.bind(0..64, REMOTE);
    assert_unreadable(&another_client(&server), first);
    window.is_read_by(&client, second);
    fails!(DAT_INVALID_STATE, dat_lmr_free(*window.memory.lmr));

    window.bind(0..0, REMOTE);
    assert_unreadable(&another_client(&server), second);

    let third = window.bind(0..64, REMOTE);
    ok!(dat_rmr_free(window.rmr));
    assert_unreadable(&client, third);
    ok!(dat_lmr_free(*window.memory.lmr));
}

fn a_window_grants_only_the_rights_asked_for() {
    let (client, server) = talking_pair();
    let window = Window::in_zone(&server);
    assert_unreadable(&client, window.bind(0..64, DAT_MEM_PRIV_REMOTE_WRITE_FLAG));
}

fn bad_binds_are_refused() {
    let (client, server) = sides();
    let mut window = Window::in_zone(&server);
    window.post_bind(0..8, REMOTE).unwrap_err().is(DAT_INVALID_STATE);
    connect(&client, &server);
    window.post_bind(4090..4097, REMOTE).unwrap_err().is(DAT_INVALID_PARAMETER);

    let mut other_zone = server.ia.clone();
    other_zone.pz = Handle(get!(dat_pz_create(*other_zone)));
    window.memory = other_zone.buffer(8);
    window.post_bind(0..8, REMOTE).unwrap_err().is(DAT_PROTECTION_VIOLATION);
    window.memory = server.ia.buffer_with(8, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    window.post_bind(0..8, REMOTE).unwrap_err().is(DAT_PRIVILEGES_VIOLATION);

    server.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    window.post_bind(0..8, DAT_MEM_PRIV_REMOTE_READ_FLAG).unwrap();
    window.bind_ends(DAT_DTO_ERR_FLUSHED);
    ok!(dat_lmr_free(*window.memory.lmr));
}

fn a_key_sent_right_behind_its_bind_works() {
    let (client, server) = talking_pair();
    let window = Window::for_ep(&server);
    assert_eq!(get!(dat_rmr_query(window.rmr, DAT_RMR_FIELD_ALL)).rmr_scope, DAT_RMR_SCOPE_EP);
    client.ep.recv(client.buffer.at(0..4), 1).ok();
    let remote = window.post_bind(8..72, REMOTE).unwrap();
    server.ep.send(server.buffer.put(0, &remote.rmr_context.to_ne_bytes()), 2).ok();
    client.receives.completes(1, 4);
    let rmr_context = u32::from_ne_bytes(client.buffer.get(0..4).try_into().unwrap());
    window.is_read_by(&client, DAT_RMR_TRIPLET { rmr_context, ..remote });
    window.bind_ends(DAT_DTO_SUCCESS);
    server.requests.completes(2, 4);
}

fn send_with_invalidate(client: &Side, invalidate: DAT_BOOLEAN, key: DAT_RMR_CONTEXT) -> Status {
    let [mut local] = client.buffer.at(0..8);
    dat!(dat_ep_post_send_with_invalidate(*client.ep, 1, &mut local, cookie(5), 0, invalidate, key))
}

fn a_send_can_invalidate_the_peers_window() {
    let (client, server) = talking_pair();
    assert_eq!(client.ia.named("DAPLRS_SEND_WITH_INVALIDATE"), "TRUE");
    let window = Window::for_ep(&server);
    let remote = window.bind(0..64, REMOTE);
    let send = |invalidate| {
        window.is_read_by(&client, remote);
        server.ep.recv(server.buffer.at(0..8), 6).ok();
        send_with_invalidate(&client, invalidate, remote.rmr_context).ok();
        client.requests.completes(5, 8);
        server.receives.completes(6, 8).dto()
    };
    assert_eq!(send(DAT_FALSE).operation, DAT_DTO_RECEIVE);
    let received = send(DAT_TRUE);
    assert_eq!(received.operation, DAT_DTO_RECEIVE_WITH_INVALIDATE);
    assert_eq!(received.rmr_context, remote.rmr_context);

    window.is_read_by(&client, window.bind(0..64, REMOTE));
    assert_unreadable(&client, remote);
}

fn an_invalidated_key_is_dead_at_once() {
    let (client, server) = talking_pair();
    let window = Window::for_ep(&server);
    let remote = window.bind(0..64, REMOTE);
    server.ep.recv(server.buffer.at(0..8), 6).ok();
    send_with_invalidate(&client, DAT_TRUE, remote.rmr_context).ok();
    client.requests.completes(5, 8);
    assert_unreadable(&client, remote);
}

fn invalidation_is_refused_where_the_device_lacks_it() {
    let (client, server) = pair();
    assert_eq!(client.ia.named("DAPLRS_SEND_WITH_INVALIDATE"), "FALSE");
    send_with_invalidate(&client, DAT_TRUE, server.buffer.rkey).is(DAT_MODEL_NOT_SUPPORTED);
    server.ep.recv(server.buffer.at(0..8), 6).ok();
    send_with_invalidate(&client, DAT_FALSE, 0).ok();
    server.receives.completes(6, 8);
}

fn a_read_can_land_in_a_window() {
    let (client, server) = pair();
    let window = Window::in_zone(&client);
    let (local, remote) = (window.bind(100..200, REMOTE), server.buffer.remote(0..100));
    server.buffer.put(0, &pattern(10, 100));
    let read = |to: &DAT_RMR_TRIPLET| {
        dat!(dat_ep_post_rdma_read_to_rmr(*client.ep, to, cookie(1), &remote, 0))
    };
    read(&local).ok();
    assert_eq!(client.requests.completes(1, 100).dto().operation, DAT_DTO_RDMA_READ);
    window.memory.holds(100, &pattern(10, 100));

    let beyond = DAT_RMR_TRIPLET { virtual_address: local.virtual_address + 1, ..local };
    assert!(!read(&beyond).is_ok());
    ok!(dat_rmr_free(window.rmr));
    assert!(!read(&local).is_ok());
    window.memory.holds(200, &pattern(9, 4096)[200..]);
}
