//! The habits of real adapters, each under the profile of tests/lab/adapters that imitates it. A test's
//! name begins with its profile, or with `any`.

use std::{ffi::CStr, thread};

use support::*;

use crate::{
    extensions::{atomic_word, compare_and_swap, completes, fetch_and_add, word},
    long_lists::{ROOM, post_shared, side_on, spread, total, uneven, widen},
    memory::assert_unreadable,
    transfers::bad_local_key,
    windows::Window,
};

tests![
    any_states_the_inline_size_that_it_keeps,
    any_sends_all_of_a_short_list,
    any_states_limits_that_an_endpoint_can_have,
    any_reports_only_the_windows_that_it_has,
    any_survives_destroys_that_fail,
    any_flushes_no_suppressed_request_that_has_succeeded,
    any_loses_nothing_when_it_refuses_a_post,
    narrow_waits_only_once_for_a_last_receive_event,
    mlx5_names_a_smaller_inline_size_and_the_locked_memory_limit,
    mlx5_takes_no_passing_shortage_for_its_inline_size,
    mlx5_with_few_segments_holds_an_invalidation_a_bind_and_atomics_in_order,
    mlx5_writes_no_message_to_memory_that_was_freed,
    mlx5_opens_more_than_two_gibibytes_through_an_rmr,
    mlx5_errors_of_a_queue_pair_break_its_connection,
    mlx5_errors_of_shared_objects_are_asynchronous_events,
    mlx5_statuses_that_no_soft_device_gives_are_translated,
    bnxt_re_refuses_unreliable_entries_at_the_open,
    bnxt_re_holds_a_burst_from_many_endpoints_on_a_short_evd,
    cxgb4_flushes_work_that_is_posted_after_the_peers_close,
    cxgb4_ends_cleanly_when_a_credit_update_follows_the_peers_close,
    cxgb4_makes_no_call_wait_for_a_silent_peer,
    cxgb4_breaks_the_connection_if_it_refuses_a_held_send,
    cxgb4_fences_a_write,
    cxgb4_takes_our_write_of_no_bytes,
    cxgb4_lets_the_peer_place_everything_before_a_close_with_credits,
    irdma_iwarp_ends_its_wait_when_the_close_has_ended,
    lossy_connects_again_after_a_stale_reject_and_keeps_its_receives,
    lossy_gives_up_after_a_second_stale_reject,
    lossy_takes_a_message_for_the_rtu_that_was_lost,
    lossy_takes_a_disconnect_for_the_rtu_that_was_lost,
    lossy_takes_no_notice_of_a_failover_within_the_device,
];

/// Calls a function of the preload.
pub fn imitate(name: &CStr, argument: u32) {
    // SAFETY: all of its functions return nothing, and take at most one integer.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(u32)>>(function).unwrap()(
            argument,
        );
    }
}

fn log_everything() {
    set_variable("DAPL_DBG_TYPE", "0x3f");
}

fn errors() -> usize {
    times_logged(&["daplrs: error"])
}

fn any_states_the_inline_size_that_it_keeps() {
    set_variable("DAPL_MAX_INLINE", "64");
    let granted = match adapter().as_str() {
        "hns" => 32,
        "hfi1" | "mana" => 0,
        _ => 64,
    };
    crate::variables::assert_inline_limit(granted);
    assert_eq!(times_logged(&["warning", "DAPL_MAX_INLINE=64"]), usize::from(granted < 64));
    let (client, server) = pair();
    (31..=65).for_each(|size| client.tell(&server, &pattern(1, size)));
}

fn any_sends_all_of_a_short_list() {
    let (client, server) = pair();
    let parts = [(0, &b"a header, "[..]), (100, b""), (200, b"and data")];
    let list = parts.map(|(at, bytes)| client.buffer.put(at, bytes)[0]);
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    client.ep.write(list, server.buffer.remote(100..118), 2).ok();
    client.ep.send(list, 3).ok();
    server.receives.completes(1, 18);
    [0, 100].into_iter().for_each(|at| server.buffer.holds(at, b"a header, and data"));
}

fn any_states_limits_that_an_endpoint_can_have() {
    let ia = Ia::open();
    let stated = ia.attributes();
    assert!(stated.max_message_size >= 1 << 30);
    assert!(stated.max_rdma_read_in >= stated.max_rdma_read_per_ep_in);
    // Soft-RoCE's own limit would take a gibibyte.
    ia.side_with(|it| it.max_request_dtos = stated.max_dto_per_ep.min(1 << 15));
    if fabric() == Fabric::Roce {
        assert_eq!(ia.named("DAT_IB_GID"), "0000:0000:0000:0000:0000:ffff:c000:0201");
    }
}

fn any_reports_only_the_windows_that_it_has() {
    let (client, server) = pair();
    let has_type_2 = ["mlx5", "lossy"].contains(&adapter().as_str());
    assert_eq!(server.ia.named("DAPLRS_SEND_WITH_INVALIDATE") == "TRUE", has_type_2);
    let scope = if has_type_2 { DAT_RMR_SCOPE_ANY } else { DAT_RMR_SCOPE_PZ };
    assert_eq!(server.ia.provider().rmr_scope_supported, scope);
    client.tell(&server, b"the client speaks first");
    for window in [Window::in_zone(&server), Window::for_ep(&server)] {
        window.is_read_by(&client, window.bind(8..24, DAT_MEM_PRIV_REMOTE_READ_FLAG));
    }
}

fn any_survives_destroys_that_fail() {
    set_variable("IMITATE_FAILED_DESTROYS", "1");
    log_everything();
    let (client, server) = pair();
    client.tell(&server, b"before the device goes");
    drop((client, server));
    assert!(times_logged(&["cannot destroy", "Input/output error"]) > 4);
    assert_eq!(errors(), 0);
}

fn any_flushes_no_suppressed_request_that_has_succeeded() {
    let (client, server) = pair();
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    client.ep.post(Dto::Send, client.buffer.at(0..8), 2, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    server.receives.completes(1, 8);
    client.requests.stays_empty();
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.requests.is_drained();
}

fn any_loses_nothing_when_it_refuses_a_post() {
    let (client, server) = pair_with(|it| (it.max_recv_dtos, it.max_request_dtos) = (1, 1));
    for (error, kind) in
        [(libc::ENOMEM, DAT_INSUFFICIENT_RESOURCES), (libc::EINVAL, DAT_INVALID_PARAMETER)]
    {
        imitate(c"imitate_refusal", error as u32);
        server.ep.recv(server.buffer.at(0..8), 1).is(kind);
        server.ep.recv(server.buffer.at(0..8), 2).ok();
        imitate(c"imitate_refusal", error as u32);
        client.ep.send(client.buffer.at(0..8), 3).is(kind);
        client.ep.send(client.buffer.at(0..8), 4).ok();
        client.requests.completes(4, 8);
        server.receives.completes(2, 8);
    }
    assert_eq!(times_logged(&["error", "the device refuses a work request"]), 4);
    if server.ia.attributes().max_srqs == 0 {
        return;
    }
    let srq = server.ia.srq(1);
    let (client, server) = (client.ia.side(), side_on(&server.ia, srq));
    connect(&client, &server);
    let [mut segment] = server.buffer.at(0..8);
    imitate(c"imitate_refusal", libc::ENOMEM as u32);
    fails!(DAT_INSUFFICIENT_RESOURCES, dat_srq_post_recv(*srq, 1, &mut segment, cookie(5)));
    post_shared(srq, &[segment], 6);
    client.ep.send(client.buffer.at(0..8), 7).ok();
    server.receives.completes(6, 8);
}

fn narrow_waits_only_once_for_a_last_receive_event() {
    log_everything();
    let ia = Ia::open();
    let srq = ia.srq(8);
    for _ in 0..5 {
        let (client, server) = (ia.side(), side_on(&ia, srq));
        connect(&client, &server);
        server.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        [client, server].iter().for_each(|side| _ = side.sees(DAT_CONNECTION_EVENT_DISCONNECTED));
    }
    logged_once(&["gave up waiting for the last receive"]);
}

fn mlx5_names_a_smaller_inline_size_and_the_locked_memory_limit() {
    set_limit(libc::RLIMIT_MEMLOCK, 64 * MIB as u64);
    let ia = Ia::open();
    let max_request_dtos = ia.attributes().max_dto_per_ep;
    let (client, server) = (ia.side_with(|it| it.max_request_dtos = max_request_dtos), ia.side());
    logged_once(&["warning", "copies only 60 bytes at post time", "not 64"]);
    connect(&client, &server);
    (60..=65).for_each(|size| client.tell(&server, &pattern(1, size)));

    let wide = DAT_EP_ATTR { max_request_dtos, max_request_iov: 30, ..ep_attributes() };
    let made = try_get!(dat_ep_create(*ia, *ia.pz, null_mut(), null_mut(), null_mut(), &wide));
    made.unwrap_err().is(DAT_INSUFFICIENT_RESOURCES);
    logged_once(&["error", "with 30 segments", "(ulimit -l) is 65536 KiB"]);
}

fn mlx5_takes_no_passing_shortage_for_its_inline_size() {
    imitate(c"imitate_passing_shortage", 0);
    Ia::open_entry(ENTRY).unwrap_err().is(DAT_INSUFFICIENT_RESOURCES);
    assert_eq!(Ia::open().named("DAPLRS_MAX_INLINE"), "64");
}

/// The send's list is too long for the device, and its fence keeps it from being copied until the read
/// has completed. The provider holds all that is posted meanwhile.
fn mlx5_with_few_segments_holds_an_invalidation_a_bind_and_atomics_in_order() {
    set_variable("IMITATE_FEW_SEGMENTS", "1");
    let (client, server) = pair_with(widen);
    let (near, far) = (client.ia.buffer(4 * MIB), server.ia.buffer(4 * MIB));
    let (start, bytes, counter) = (4 * MIB - ROOM, pattern(1, total()), atomic_word(&server.ia));
    far.put(start, &spread(&bytes));
    let (servers_window, clients_window) = (Window::for_ep(&server), Window::for_ep(&client));
    let doomed = servers_window.bind(0..8, DAT_MEM_PRIV_REMOTE_READ_FLAG);
    server.ep.recv(server.buffer.at(0..ROOM), 2).ok();

    client.ep.read(near.at(0..4 * MIB), far.remote(0..4 * MIB), 3).ok();
    let (segments, fence) = (uneven(&near, start), DAT_COMPLETION_BARRIER_FENCE_FLAG);
    let ((count, segments), id, key) = (list(&segments), cookie(4), doomed.rmr_context);
    ok!(dat_ep_post_send_with_invalidate(*client.ep, count, segments, id, fence, DAT_TRUE, key));
    let bound = clients_window.post_bind(0..8, DAT_MEM_PRIV_REMOTE_READ_FLAG).unwrap();
    fetch_and_add(&client, counter.remote(0..8), 5).ok();
    compare_and_swap(&client, counter.remote(0..8), 5, 9).ok();

    client.requests.completes(3, 4 * MIB);
    client.requests.completes(4, total());
    clients_window.bind_ends(DAT_DTO_SUCCESS);
    completes(client.requests, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD, 8);
    completes(client.requests, DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP, 8);
    assert_eq!((word(&client.buffer), word(&counter)), (5, 9));
    let received = server.receives.completes(2, total()).dto();
    assert_eq!((received.operation, received.rmr_context), (DAT_DTO_RECEIVE_WITH_INVALIDATE, key));
    server.buffer.holds(0, &bytes);
    clients_window.is_read_by(&server, bound);
    assert_unreadable(&client, doomed);
}

fn mlx5_writes_no_message_to_memory_that_was_freed() {
    let (client, server) = pair();
    let sink = server.ia.register(map_pages(None, 4096), 4096, DAT_MEM_PRIV_ALL_FLAG).unwrap();
    server.ep.recv(sink.at(0..64), 1).ok();
    client.ep.send(client.buffer.put(0, b"short"), 2).ok();
    client.requests.completes(2, 5);
    ok!(dat_lmr_free(*sink.lmr));
    sink.unmap();
    server.receives.completes(1, 5);
}

fn mlx5_opens_more_than_two_gibibytes_through_an_rmr() {
    let (client, server) = pair();
    let length = 2048 * MIB + 4096;
    let memory =
        server.ia.register(map_pages(None, length), length, DAT_MEM_PRIV_ALL_FLAG).unwrap();
    let window = Window::over(&server, get!(dat_rmr_create(*server.ia.pz)), memory);
    let whole = window.bind(0..length, DAT_MEM_PRIV_REMOTE_READ_FLAG);
    let virtual_address = whole.virtual_address + length as u64 - 8;
    memory.put(length - 8, b"the end.");
    let last_word = DAT_RMR_TRIPLET { virtual_address, segment_length: 8, ..whole };
    client.ep.read(client.buffer.at(0..8), last_word, 1).ok();
    client.requests.completes(1, 8);
    client.buffer.holds(0, b"the end.");
}

/// The values of `enum ibv_event_type`.
mod event {
    pub const CQ_ERR: u32 = 0;
    pub const QP_FATAL: u32 = 1;
    pub const QP_REQ_ERR: u32 = 2;
    pub const QP_ACCESS_ERR: u32 = 3;
    pub const DEVICE_FATAL: u32 = 8;
    pub const PORT_ERR: u32 = 10;
    pub const SRQ_ERR: u32 = 14;
}

fn mlx5_errors_of_a_queue_pair_break_its_connection() {
    for (kind, words) in [
        (event::QP_FATAL, "a fatal error"),
        (event::QP_REQ_ERR, "an invalid request"),
        (event::QP_ACCESS_ERR, "a wrong key"),
    ] {
        let (client, server) = pair();
        server.ep.recv(server.buffer.at(0..8), 1).ok();
        imitate(c"imitate_async_event", kind);
        server.sees(DAT_CONNECTION_EVENT_BROKEN);
        server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
        client.sees_the_end();
        logged_once(&["error", "connection with", words]);
    }
}

fn mlx5_errors_of_shared_objects_are_asynchronous_events() {
    for (kind, words) in [(event::CQ_ERR, "queue has failed"), (event::DEVICE_FATAL, "is gone")] {
        let side = Ia::open().side();
        imitate(c"imitate_async_event", kind);
        side.ia.async_evd.expect(DAT_ASYNC_ERROR_IA_CATASTROPHIC);
        logged_once(&["error", words]);
    }
    let (client, server) = pair();
    let srq = server.ia.srq(4);
    imitate(c"imitate_async_event", event::SRQ_ERR);
    let failure = server.ia.async_evd.expect(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);
    assert_eq!(failure.asynch().dat_handle, *srq);
    imitate(c"imitate_async_event", event::PORT_ERR);
    eventually(|| times_logged(&["warning", "port 1 of rxe0 is down"]) == 1);
    client.tell(&server, b"a short loss of the link ends nothing");
    client.ep.send([DAT_LMR_TRIPLET { lmr_context: 0, ..client.buffer.at(0..999)[0] }], 1).ok();
    assert_eq!(client.requests.ends(1, bad_local_key()).dto().transfered_length, 0);
}

fn mlx5_statuses_that_no_soft_device_gives_are_translated() {
    // The values of `enum ibv_wc_status`.
    const MW_BIND_ERR: u32 = 6;
    for (given, reported) in [
        (1, DAT_DTO_ERR_LOCAL_LENGTH),
        (7, DAT_DTO_ERR_BAD_RESPONSE),
        (13, DAT_DTO_ERR_RECEIVER_NOT_READY),
    ] {
        let (client, server) = pair();
        imitate(c"imitate_status", given);
        client.ep.read(client.buffer.at(0..8), server.buffer.remote(0..8), 1).ok();
        client.requests.ends(1, reported);
        client.sees(DAT_CONNECTION_EVENT_BROKEN);
    }
    let (client, _server) = pair();
    let window = Window::for_ep(&client);
    imitate(c"imitate_status", MW_BIND_ERR);
    window.post_bind(0..8, DAT_MEM_PRIV_REMOTE_READ_FLAG).unwrap();
    window.bind_ends(DAT_RMR_OPERATION_FAILED);
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
}

fn bnxt_re_refuses_unreliable_entries_at_the_open() {
    let entry = fabric().parameters() + " qp=uc";
    runner::add_entries(std::slice::from_ref(&entry));
    Ia::open_entry(&entry).unwrap_err().is(DAT_MODEL_NOT_SUPPORTED);
    logged_once(&["error", "qp=uc needs UC queue pairs, and rxe0 refuses them"]);
}

fn bnxt_re_holds_a_burst_from_many_endpoints_on_a_short_evd() {
    let ia = Ia::open();
    let (shared, attributes) = (ia.evd(64, DAT_EVD_DTO_FLAG), ep_attributes());
    let pairs = [(); 4].map(|()| {
        let server = ia.side_from(|_, requests, connection| {
            get!(dat_ep_create(*ia, *ia.pz, *shared, *requests, *connection, &attributes))
        });
        let client = ia.side();
        connect(&client, &server);
        (client, server)
    });
    for (client, server) in &pairs {
        (0..64).for_each(|id| server.ep.recv(server.buffer.at(0..8), id).ok());
        (0..64).for_each(|id| client.ep.send(client.buffer.at(0..8), id).ok());
        (0..64).for_each(|id| _ = client.requests.completes(id, 8));
    }
    (0..4 * 64).for_each(|_| assert_eq!(shared.next().dto().status, DAT_DTO_SUCCESS));
}

/// Returns when the client has closed, and rdma_cm has yet to tell the server.
fn close_unnoticed(client: &Side, server: &Side) {
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    thread::sleep(A_WHILE);
    assert_eq!(server.ep.state(), DAT_EP_STATE_CONNECTED, "the test is too late");
}

fn cxgb4_flushes_work_that_is_posted_after_the_peers_close() {
    set_variable("IMITATE_SLOW_CLOSE", "1");
    let (client, server) = pair();
    client.tell(&server, b"the last message");
    close_unnoticed(&client, &server);
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    server.ep.send(server.buffer.at(0..8), 2).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    server.requests.ends(2, DAT_DTO_ERR_FLUSHED);
    assert_eq!(errors(), 0);
}

fn cxgb4_ends_cleanly_when_a_credit_update_follows_the_peers_close() {
    let entry = crate::credits::entry();
    set_variable("IMITATE_SLOW_CLOSE", "1");
    let (client, server) = pair_on(&entry, |_| ());
    client.tell(&server, b"the last message");
    close_unnoticed(&client, &server);
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    assert_eq!(errors(), 0);
}

fn cxgb4_makes_no_call_wait_for_a_silent_peer() {
    set_variable("IMITATE_SILENT_PEER", "1");
    let (client, server) = pair();
    client.ep.recv(client.buffer.at(0..8), 1).ok();
    client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    client.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    drop((client, server));
    eventually(|| times_logged(&["waits in ibv_destroy_qp"]) > 0);
    logged_once(&["daplrs-close waits in ibv_destroy_qp"]);
}

fn cxgb4_breaks_the_connection_if_it_refuses_a_held_send() {
    let (client, server) = pair_on(&crate::credits::entry(), |_| ());
    client.ep.send(client.buffer.at(0..8), 1).ok();
    imitate(c"imitate_refusal", -libc::ENOMEM as u32);
    server.ep.recv(server.buffer.at(0..8), 2).ok();
    client.sees(DAT_CONNECTION_EVENT_BROKEN);
    client.requests.ends(1, DAT_DTO_ERR_FLUSHED);
    logged_once(&["error", "the device refuses held work"]);
}

fn cxgb4_fences_a_write() {
    let (client, server) = pair();
    let (near, far) = (client.ia.buffer(MIB), server.ia.buffer(2 * MIB));
    for round in 0..10 {
        let bytes = pattern(round, MIB);
        far.put(0, &bytes);
        client.ep.read(near.at(0..MIB), far.remote(0..MIB), 1).ok();
        let (back, fence) =
            (Dto::Write(far.remote(MIB..2 * MIB)), DAT_COMPLETION_BARRIER_FENCE_FLAG);
        client.ep.post(back, near.at(0..MIB), 2, fence).ok();
        (1..=2).for_each(|id| _ = client.requests.completes(id, MIB));
        client.tell(&server, b"it has been placed");
        far.holds(MIB, &bytes);
    }
}

/// With no windows, a bind is a write of no bytes.
fn cxgb4_takes_our_write_of_no_bytes() {
    let (client, server) = pair();
    Window::in_zone(&client).bind(0..8, DAT_MEM_PRIV_REMOTE_READ_FLAG);
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    client.ep.post(Dto::Send, client.buffer.put(0, b"last"), 2, DAT_COMPLETION_SUPPRESS_FLAG).ok();
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    [&client, &server].iter().for_each(|side| _ = side.sees(DAT_CONNECTION_EVENT_DISCONNECTED));
    server.receives.completes(1, 4);
    client.requests.is_drained();
    assert_eq!(errors(), 0);
}

fn cxgb4_lets_the_peer_place_everything_before_a_close_with_credits() {
    let entry = crate::credits::entry();
    set_variable("IMITATE_TRACE", "1");
    let (client, server) = pair_on(&entry, |_| ());
    client.tell(&server, b"the last message");
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    let log = log();
    assert!(
        log.find("cxgb4: RDMA read").expect("no read") < log.find("cxgb4: close").unwrap(),
        "{log}"
    );
}

fn irdma_iwarp_ends_its_wait_when_the_close_has_ended() {
    log_everything();
    let ia = Ia::open();
    for _ in 0..10 {
        let (client, server) = (ia.side(), ia.side());
        connect(&client, &server);
        client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
        [client, server].iter().for_each(|side| _ = side.sees(DAT_CONNECTION_EVENT_DISCONNECTED));
    }
    // On a busy host, a close can really take that long.
    assert!(times_logged(&["gave up waiting for the close"]) < 5);
}

fn lossy_connects_again_after_a_stale_reject_and_keeps_its_receives() {
    set_variable("DAPL_DBG_TYPE", "0x8");
    let (client, server) = sides();
    client.ep.recv(client.buffer.at(0..64), 1).ok();
    let listener = server.ia.listen();
    let request = client.ask(&listener, b"the same data");
    assert!(request.private_data().starts_with(b"the same data"));
    establish(&client, request, &server);
    logged_once(&["still had our queue pair's number on record"]);
    assert_eq!(client.ep.query().local_port_qual, server.ep.query().remote_port_qual);
    server.ep.send(server.buffer.put(0, b"for the early receive"), 2).ok();
    client.receives.completes(1, 21);
    listener.evd.is_drained();
}

fn lossy_gives_up_after_a_second_stale_reject() {
    set_variable("IMITATE_STALE", "1");
    set_variable("DAPL_DBG_TYPE", "0x8");
    let (client, listener) = (Ia::open().side(), Ia::open());
    let place = listener.listen();
    client.ep.connect(place.address, place.port, &[]).ok();
    client.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    logged_once(&["connecting once more"]);
}

/// The client is connected, and the server has posted a receive and still waits for the RTU.
fn with_a_lost_rtu() -> (Side, Side) {
    set_variable("IMITATE_LOST_RTU", "1");
    let (client, server) = sides();
    server.ep.recv(server.buffer.at(0..64), 1).ok();
    client.ask(&server.ia.listen(), &[]).accept(server.ep, &[]).ok();
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    server.connection.stays_empty();
    (client, server)
}

fn lossy_takes_a_disconnect_for_the_rtu_that_was_lost() {
    let (client, server) = with_a_lost_rtu();
    client.ep.disconnect(DAT_CLOSE_GRACEFUL_FLAG).ok();
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    server.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    server.receives.ends(1, DAT_DTO_ERR_FLUSHED);
}

fn lossy_takes_a_message_for_the_rtu_that_was_lost() {
    let (client, server) = with_a_lost_rtu();
    client.ep.send(client.buffer.put(0, b"first"), 2).ok();
    server.receives.completes(1, 5);
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    server.tell(&client, b"and the answer");
}

fn lossy_takes_no_notice_of_a_failover_within_the_device() {
    log_everything();
    let (client, server) = pair();
    imitate(c"imitate_failover", 0);
    eventually(|| times_logged(&["has moved within its device"]) == 2);
    client.tell(&server, b"as before");
    client.ia.async_evd.is_drained();
}
