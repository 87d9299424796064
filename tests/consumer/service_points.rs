//! Public, reserved and common service points.

use support::*;

use crate::connections::assert_carries;

tests![
    a_psp_holds_its_port_until_it_is_freed,
    the_provider_creates_an_endpoint_when_asked,
    an_rsp_serves_one_request_with_its_own_endpoint,
    a_freed_or_rejecting_rsp_gives_its_endpoint_back,
    handoff_moves_a_request_to_another_service_point,
    a_csp_listens_at_a_socket_address,
    a_pending_passive_endpoint_knows_both_ends,
    a_request_that_was_never_dequeued_does_not_bar_a_graceful_close,
];

fn a_psp_holds_its_port_until_it_is_freed() {
    let (client, server) = sides();
    let (ia, port) = (&server.ia, unused_port());
    let evd = ia.evd(4, DAT_EVD_CR_FLAG);
    let create = |ia: &Ia, port, evd: Evd, flags| try_get!(dat_psp_create(**ia, port, *evd, flags));
    create(ia, 0, evd, 0).unwrap_err().is(DAT_INVALID_PARAMETER);
    create(ia, port, evd, 9).unwrap_err().is(DAT_INVALID_PARAMETER);
    let psp = create(ia, port, evd, 0).unwrap();
    let it = get!(dat_psp_query(psp, DAT_PSP_FIELD_ALL));
    assert_eq!((it.ia_handle, it.conn_qual, it.evd_handle, it.psp_flags), (**ia, port, *evd, 0));
    let elsewhere = client.ia.evd(4, DAT_EVD_CR_FLAG);
    create(&client.ia, port, elsewhere, 0).unwrap_err().is(DAT_CONN_QUAL_IN_USE);

    // A request that has arrived, and its connection, outlive the service point.
    let listener = Listener { psp: Handle(psp), evd, address: ia.address(), port };
    let request = client.ask(&listener, &[]);
    ok!(dat_psp_free(psp));
    establish(&client, request, &server);
    let late = client.ia.side();
    late.ep.connect(ia.address(), port, &[]).ok();
    late.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    client.tell(&server, b"still connected");

    create(ia, port, evd, 0).unwrap();
    let (client, server) = (client.ia.side(), ia.side());
    establish(&client, client.ask(&listener, &[]), &server);
}

fn the_provider_creates_an_endpoint_when_asked() {
    let (client, ia) = (Ia::open().side(), Ia::open());
    let listener = ia.listen_with(ia.evd(4, DAT_EVD_CR_FLAG), DAT_PSP_PROVIDER_FLAG);
    let request = client.ask(&listener, &[]);
    let ep = Ep(request.query().local_ep_handle);
    assert_eq!(ep.state(), DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
    fails!(DAT_INVALID_STATE, dat_ep_free(*ep));
    let server = ia.side_from(|receives, requests, connection| {
        let evds = DAT_EP_FIELD_RECV_EVD_HANDLE
            | DAT_EP_FIELD_REQUEST_EVD_HANDLE
            | DAT_EP_FIELD_CONNECT_EVD_HANDLE;
        let configure = |it: &mut DAT_EP_PARAM| {
            (it.pz_handle, it.connect_evd_handle) = (*ia.pz, *connection);
            (it.recv_evd_handle, it.request_evd_handle) = (*receives, *requests);
        };
        ep.modify(DAT_EP_FIELD_PZ_HANDLE | evds, configure).ok();
        *ep
    });
    request.accept(Ep(DAT_HANDLE_NULL), &[]).ok();
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    client.tell(&server, b"to the provider's endpoint");

    let request = client.ia.side().ask(&listener, &[]);
    let unwanted = request.query().local_ep_handle;
    request.reject(&[]).ok();
    fails!(DAT_INVALID_HANDLE, dat_ep_free(unwanted));
}

fn reserve(server: &Side) -> Listener {
    let (ia, port) = (&server.ia, unused_port());
    let evd = ia.evd(4, DAT_EVD_CR_FLAG);
    let psp = Handle(get!(dat_rsp_create(**ia, port, *server.ep, *evd)));
    assert_eq!(server.ep.state(), DAT_EP_STATE_RESERVED);
    Listener { psp, evd, address: ia.address(), port }
}

fn an_rsp_serves_one_request_with_its_own_endpoint() {
    let (client, server) = sides();
    let Listener { psp: rsp, evd, address, port } = reserve(&server);
    let it = get!(dat_rsp_query(*rsp, DAT_RSP_FIELD_ALL));
    assert_eq!((it.ia_handle, it.conn_qual), (*server.ia, port));
    assert_eq!((it.evd_handle, it.ep_handle), (*evd, *server.ep));
    let again = |port, ep: Ep| try_get!(dat_rsp_create(*server.ia, port, *ep, *evd)).unwrap_err();
    again(unused_port(), server.ep).is(DAT_INVALID_STATE);
    let spare = server.ia.side().ep;
    again(port, spare).is(DAT_CONN_QUAL_IN_USE);
    assert_eq!(spare.state(), DAT_EP_STATE_UNCONNECTED);
    fails!(DAT_INVALID_STATE, dat_ep_free(*server.ep));

    client.ep.connect(address, port, &[]).ok();
    let request = evd.request();
    assert_eq!(server.ep.state(), DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
    let second = client.ia.side();
    second.ep.connect(address, port, &[]).ok();
    second.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    request.accept(Ep(DAT_HANDLE_NULL), &[]).ok();
    server.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    client.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    ok!(dat_rsp_free(*rsp));
    client.tell(&server, b"reserved");
}

fn a_freed_or_rejecting_rsp_gives_its_endpoint_back() {
    let (client, server) = sides();
    ok!(dat_rsp_free(*reserve(&server).psp));
    assert_eq!(server.ep.state(), DAT_EP_STATE_UNCONNECTED);
    client.ask(&reserve(&server), &[]).reject(&[]).ok();
    client.sees(DAT_CONNECTION_EVENT_PEER_REJECTED);
    assert_eq!(server.ep.state(), DAT_EP_STATE_UNCONNECTED);
}

fn a_pending_passive_endpoint_knows_both_ends() {
    let (client, server) = sides();
    let evd = server.ia.evd(4, DAT_EVD_CR_FLAG);
    for listener in [reserve(&server), server.ia.listen_with(evd, DAT_PSP_PROVIDER_FLAG)] {
        let request = client.ia.side().ask(&listener, &[]);
        let (asked, pending) = (request.query(), Ep(request.query().local_ep_handle).query());
        assert_eq!(socket_address(pending.remote_ia_address_ptr), client.ia.address());
        assert_ne!(pending.remote_port_qual, 0);
        assert_eq!(pending.remote_port_qual, asked.remote_port_qual);
        assert_eq!(pending.local_port_qual, listener.port);
        request.reject(&[]).ok();
    }
    let given_back = server.ep.query();
    assert_eq!((given_back.local_port_qual, given_back.remote_port_qual), (0, 0));
}

fn a_request_that_was_never_dequeued_does_not_bar_a_graceful_close() {
    let (near, ia) = (Ia::open(), Ia::open());
    let listener = ia.listen_with(ia.evd(4, DAT_EVD_CR_FLAG), DAT_PSP_PROVIDER_FLAG);
    let (accepted, ignored) = (near.side(), near.side());
    let request = accepted.ask(&listener, &[]);
    let ep = Ep(request.query().local_ep_handle);
    ep.modify(DAT_EP_FIELD_PZ_HANDLE, |it| it.pz_handle = *ia.pz).ok();
    request.accept(Ep(DAT_HANDLE_NULL), &[]).ok();
    accepted.sees(DAT_CONNECTION_EVENT_ESTABLISHED);
    ignored.ep.connect(listener.address, listener.port, &[]).ok();
    listener.evd.fills_to(1);
    ok!(dat_psp_free(*listener.psp));
    ok!(dat_evd_free(*listener.evd));
    ia.close(DAT_CLOSE_GRACEFUL_FLAG).is(DAT_INVALID_STATE);
    ok!(dat_ep_free(*ep));
    ok!(dat_pz_free(*ia.pz));
    ia.close(DAT_CLOSE_GRACEFUL_FLAG).ok();
    ignored.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

fn handoff_moves_a_request_to_another_service_point() {
    let (client, server) = sides();
    let (front, back) = (server.ia.listen(), server.ia.listen());
    let request = client.ask(&front, b"pass me on");
    fails!(DAT_INVALID_PARAMETER, dat_cr_handoff(*request, unused_port()));
    ok!(dat_cr_handoff(*request, back.port));
    request.reject(&[]).is(DAT_INVALID_HANDLE);
    let arrival = back.evd.expect(DAT_CONNECTION_REQUEST_EVENT).arrival();
    assert_eq!(arrival.conn_qual, back.port);
    assert_carries(&Cr(arrival.cr_handle).private_data(), b"pass me on");
    establish(&client, Cr(arrival.cr_handle), &server);
    client.tell(&server, b"handed off");
}

pub fn stream() -> DAT_COMM {
    let domain = manager().pick(libc::AF_INET, libc::AF_INET, libc::AF_INET6);
    DAT_COMM { domain, r#type: libc::SOCK_STREAM, protocol: 0 }
}

pub fn common_service_point(ia: &Ia, evd: Evd, port: u64) -> Result<Handle, Status> {
    let address = Address::of(ia, port);
    try_get!(dat_csp_create(**ia, &mut stream(), address.as_ptr(), *evd)).map(Handle)
}

fn a_csp_listens_at_a_socket_address() {
    let (client, server) = sides();
    let (ia, evd) = (&server.ia, server.ia.evd(4, DAT_EVD_CR_FLAG));
    let csp = common_service_point(ia, evd, 0).unwrap();
    let it = get!(dat_csp_query(*csp, DAT_CSP_FIELD_ALL));
    // SAFETY: the structure lives as long as the service point.
    let comm = unsafe { *it.comm };
    assert_eq!((it.ia_handle, it.evd_handle, comm.r#type), (**ia, *evd, libc::SOCK_STREAM));
    let port = socket_address(it.address_ptr).port().into();
    common_service_point(ia, evd, port).unwrap_err().is(DAT_PORT_IN_USE);
    let mut datagrams = DAT_COMM { r#type: libc::SOCK_DGRAM, ..stream() };
    let refused = try_get!(dat_csp_create(**ia, &mut datagrams, it.address_ptr, *evd));
    refused.unwrap_err().is(DAT_COMM_NOT_SUPPORTED);

    let (size, bytes) = data(b"common");
    ok!(dat_ep_common_connect(*client.ep, it.address_ptr, !0, size, bytes));
    fails!(DAT_INVALID_STATE, dat_ep_common_connect(*client.ep, it.address_ptr, !0, size, bytes));
    let arrival = evd.expect(DAT_CONNECTION_REQUEST_EVENT).arrival();
    // SAFETY: every member is a handle.
    assert_eq!(unsafe { arrival.sp_handle.csp_handle }, *csp);
    assert_carries(&Cr(arrival.cr_handle).private_data(), b"common");
    establish(&client, Cr(arrival.cr_handle), &server);
    ok!(dat_csp_free(*csp));
    client.tell(&server, b"by address");
    common_service_point(ia, evd, port).unwrap();
}
