//! What is particular to scm and ucm: their entries, their variables and their wires.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv6Addr, SocketAddr, SocketAddrV6, TcpStream},
    time::Instant,
};

use support::*;

tests![
    an_iwarp_device_or_an_interface_is_refused_with_a_reason,
    on_roce_the_gid_is_routable_unless_the_entry_names_another,
    a_reliable_entry_refuses_a_peer_of_an_unreliable_one,
    on_infiniband_the_stock_defaults_reach_the_queue_pair,
    on_infiniband_the_variables_reach_the_queue_pair_and_the_address_handles,
    on_infiniband_a_partition_key_selects_its_index_and_a_missing_one_fails_the_open,
    scm_takes_its_address_from_the_named_interface,
    scm_serves_a_client_beside_silent_and_malformed_ones,
    ucm_refuses_an_address_that_names_no_queue_pair,
    ucm_on_infiniband_needs_only_the_first_sixteen_bytes_of_an_address,
    ucm_reports_a_silent_peer_after_its_retries,
    ucm_serves_a_client_beside_malformed_datagrams,
    ucm_connects_more_at_once_than_its_queues_hold,
];

fn an_iwarp_device_or_an_interface_is_refused_with_a_reason() {
    let entries = ["siw0 1", "roce0 0"].map(|place| fabric().at(place));
    runner::add_entries(&entries);
    set_variable("DAPL_DBG_TYPE", "0xffff");
    Ia::open_entry(&entries[0]).unwrap_err().is(DAT_MODEL_NOT_SUPPORTED);
    logged_once(&["error", "needs InfiniBand or RoCE", "siw0 is an iWARP device"]);
    Ia::open_entry(&entries[1]).unwrap_err().is(DAT_INVALID_ADDRESS);
    logged_once(&["takes an RDMA device", "rxe0"]);
}

fn on_roce_the_gid_is_routable_unless_the_entry_names_another() {
    let entries = [0, 2, 200].map(|index| format!("{} gid={index}", fabric().parameters()));
    runner::add_entries(&entries);
    let gid_of = |entry: &str| {
        let (client, server) = pair_on(entry, |_| ());
        client.tell(&server, entry.as_bytes());
        client.ia.named("DAT_IB_GID").parse::<Ipv6Addr>().unwrap()
    };
    assert_eq!(gid_of(ENTRY).to_canonical(), fabric().address());
    assert!(gid_of(&entries[0]).is_unicast_link_local());
    assert_eq!(gid_of(&entries[1]).to_string(), "2001:db8:1::1");
    Ia::open_entry(&entries[2]).unwrap_err().is(DAT_INVALID_ADDRESS);
    logged_once(&["error", "no GID at index 200"]);
}

fn a_reliable_entry_refuses_a_peer_of_an_unreliable_one() {
    let entry = fabric().parameters() + " qp=uc";
    runner::add_entries(std::slice::from_ref(&entry));
    let (client, listener) = (Ia::open_entry(&entry).unwrap().side(), Ia::open());
    let place = listener.listen();
    client.ep.connect(place.address, place.port, &[]).ok();
    client.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    logged_once(&["warning", "asks for UC", "has RC"]);
    place.evd.is_drained();
}

/// What the device is asked for while a connection and a UD address are made and used.
fn trace_with(variables: &[(&str, &str)]) -> Vec<String> {
    let file = runner::scratch("trace");
    fs::write(&file, "").unwrap();
    set_variable("IMITATE_TRACE", file.to_str().unwrap());
    variables.iter().for_each(|(name, value)| set_variable(name, value));
    let (client, server) = pair();
    client.tell(&server, b"connected");
    let (near, far) = (client.ia.ud_side(), server.ia.ud_side());
    near.tell_by(&resolve(&near, &far).0.handle, &far, b"datagram");
    fs::read_to_string(file).unwrap().lines().map(String::from).collect()
}

#[track_caller]
fn assert_all(trace: &[String], start: &str, parts: &[&str]) {
    let lines: Vec<_> = trace.iter().filter(|line| line.starts_with(start)).collect();
    let has_parts =
        |line: &&String| parts.iter().all(|part| format!("{line} ").contains(&format!(" {part} ")));
    assert!(lines.len() >= 2 && lines.iter().all(has_parts), "{start} {parts:?} in {trace:#?}");
}

fn on_infiniband_the_stock_defaults_reach_the_queue_pair() {
    let trace = trace_with(&[]);
    let mtu = format!("mtu={}", Ia::open().mtu());
    assert_all(&trace, "RC RTR", &[&mtu, "rnr_timer=12", "dlid=1", "sl=0", "grh=0"]);
    assert_all(&trace, "RC RTS", &["timeout=20", "retry=7", "rnr_retry=7"]);
    assert_all(&trace, "AH", &["dlid=1", "sl=0", "grh=0"]);
    // Between two daplrs ends the PSNs are random.
    let mut receivers = trace.iter().filter(|line| line.starts_with("RC RTR"));
    assert_ne!(receivers.next(), receivers.next());
}

fn on_infiniband_the_variables_reach_the_queue_pair_and_the_address_handles() {
    let trace = trace_with(&[
        ("DAPL_ACK_TIMER", "22"),
        ("DAPL_ACK_RETRY", "5"),
        ("DAPL_RNR_TIMER", "9"),
        ("DAPL_RNR_RETRY", "6"),
        ("DAPL_IB_SL", "3"),
        ("DAPL_IB_MTU", "512"),
    ]);
    assert_all(&trace, "RC RTR", &["mtu=512", "rnr_timer=9", "sl=3", "grh=0"]);
    assert_all(&trace, "RC RTS", &["timeout=22", "retry=5", "rnr_retry=6"]);
    assert_all(&trace, "AH", &["sl=3"]);
    assert_eq!(Ia::open().mtu(), 512);

    let trace =
        trace_with(&[("DAPL_GLOBAL_ROUTING", "1"), ("DAPL_HOP_LIMIT", "9"), ("DAPL_TCLASS", "32")]);
    assert_all(&trace, "RC RTR", &["grh=1", "sgid_index=0", "hop_limit=9", "tclass=32"]);
}

fn on_infiniband_a_partition_key_selects_its_index_and_a_missing_one_fails_the_open() {
    let trace =
        trace_with(&[("IMITATE_PKEYS", "0xffff 0x0007 0x8007"), ("DAPL_IB_PKEY", "0x8007")]);
    assert_all(&trace, "RC INIT", &["pkey_index=2"]);
    // That includes the queue pair of ucm's own messages.
    assert_all(&trace, "UD INIT", &["pkey_index=2"]);
    for (key, words) in [("0x8008", "are 0xffff, 0x0007, 0x8007"), ("blue", "is not a number")] {
        set_variable("DAPL_IB_PKEY", key);
        Ia::open_entry(ENTRY).unwrap_err().is(DAT_INVALID_PARAMETER);
        logged_once(&["error", "DAPL_IB_PKEY", key, words]);
    }
}

fn scm_takes_its_address_from_the_named_interface() {
    set_variable("DAPL_SCM_NETDEV", "iwarp0");
    let (client, server) = pair();
    assert_eq!(client.ia.address().ip(), Fabric::Iwarp.address());
    assert_eq!(client.ia.named("DAT_IB_DEVICE_NAME"), "rxe0");
    client.tell(&server, b"the data stays on the device");
    drop((client, server));
    set_variable("DAPL_SCM_NETDEV", "eth9");
    Ia::open_entry(ENTRY).unwrap_err().is(DAT_INVALID_ADDRESS);
    logged_once(&["error", "DAPL_SCM_NETDEV", "eth9"]);
}

/// A REQ as the stock providers write it, for an RC queue pair at a GID that no host has.
fn stock_request(private_data: &[u8]) -> Vec<u8> {
    let mut header = [0; 148];
    (header[1], header[3], header[17], header[43], header[63]) =
        (9, 1, private_data.len() as u8, 99, 2);
    header[44..60].copy_from_slice(&"ff0e::1".parse::<Ipv6Addr>().unwrap().octets());
    [&header, private_data].concat()
}

fn scm_serves_a_client_beside_silent_and_malformed_ones() {
    let (client, server) = sides();
    let listener = server.ia.listen();
    let call = |bytes: &[u8]| {
        let mut socket =
            TcpStream::connect((listener.address.ip(), listener.port as u16 + 1000)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    };
    let answer_to = |mut socket: TcpStream| {
        let mut answer = Vec::new();
        // A close with unread bytes is a reset.
        let ended = socket.read_to_end(&mut answer).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
        answer.get(3).copied()
    };
    let request = stock_request(b"slow");
    let (_silent, mut slow) = (call(&[]), call(&request[..150]));
    assert_eq!(answer_to(call(b"GET / HTTP/1.0\r\n\r\n")), None);
    assert_eq!(answer_to(call(&stock_request(&[0; 200]))), None);
    assert_eq!(answer_to(call(&[&request[..], b"surplus"].concat())), Some(4));
    establish(&client, client.ask(&listener, &[]), &server);
    assert_idle(std::process::id());

    slow.write_all(&request[150..]).unwrap();
    let late = listener.evd.request();
    assert_eq!(late.private_data(), b"slow");
    late.reject(b"no").ok();
    assert_eq!(answer_to(slow), Some(3));

    // The peer of a pending request hangs up.
    let (socket, gone, other) = (call(&request), listener.evd.request(), server.ia.side());
    drop(socket);
    assert_idle(std::process::id());
    gone.accept(other.ep, &[]).ok();
    other.sees(DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
    client.tell(&server, b"unharmed");
}

fn ucm_address(ia: &Ia) -> SocketAddrV6 {
    let SocketAddr::V6(address) = ia.address() else { panic!("it is an IPv4 address") };
    address
}

fn ucm_refuses_an_address_that_names_no_queue_pair() {
    let client = Ia::open().side();
    let (own, port) = (ucm_address(&client.ia), unused_port());
    let with_qpn = |qpn| SocketAddrV6::new(*own.ip(), 0, qpn, own.scope_id()).into();
    let no_port = SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, own.flowinfo(), 0).into();
    for address in
        [with_qpn(0), with_qpn(1), with_qpn(1 << 24), no_port, (fabric().address(), 0).into()]
    {
        client.ep.connect(address, port, &[]).is(DAT_INVALID_ADDRESS);
    }
    client.ep.connect(own.into(), 65536, &[]).is(DAT_INVALID_PARAMETER);
    assert_eq!(client.ep.state(), DAT_EP_STATE_UNCONNECTED);
}

fn ucm_on_infiniband_needs_only_the_first_sixteen_bytes_of_an_address() {
    let (client, server) = sides();
    let (listener, end) = (server.ia.listen(), map_pages(None, 8192) + 4096);
    let copy = (end - 16) as DAT_IA_ADDRESS_PTR;
    // SAFETY: the pages are ours, and the copy lies at the end of the first.
    unsafe {
        assert_eq!(libc::munmap(end as _, 4096), 0);
        *copy = libc::sockaddr { sa_family: 0, ..*server.ia.attributes().ia_address_ptr };
    }
    ok!(dat_ep_connect(*client.ep, copy, listener.port, !0, 0, null_mut(), 0, 0));
    establish(&client, listener.evd.request(), &server);
}

fn ucm_reports_a_silent_peer_after_its_retries() {
    set_variable("DAPL_UCM_RETRY", "3");
    set_variable("DAPL_UCM_REP_TIME", "50");
    let ia = Ia::open();
    let mut nobody = ucm_address(&ia);
    nobody.set_flowinfo(0xab_cdef);
    for side in [ia.side(), ia.ud_side()] {
        let start = Instant::now();
        side.ep.connect(nobody.into(), 1, &[]).ok();
        side.sees(DAT_CONNECTION_EVENT_UNREACHABLE);
        assert!(start.elapsed().as_millis() >= 200);
    }
    assert_eq!(
        times_logged(&["error", "QPN 0xabcdef", "no REP came in 200.0ms, after 3 sends"]),
        2
    );
}

/// UD endpoints have the Q_Key of ucm's own queue pair, so a consumer can send anything to that.
fn ucm_serves_a_client_beside_malformed_datagrams() {
    let (client, server) = sides();
    let (sender, listener) = (client.ia.ud_side(), server.ia.listen());
    let qpn = ucm_address(&server.ia).flowinfo();
    let to_manager = DAT_IB_ADDR_HANDLE { qpn, ..resolve(&sender, &server.ia.ud_side()).0.handle };
    let mut request = stock_request(b"forged");
    request[6..8].copy_from_slice(&(listener.port as u16).to_be_bytes());
    request[12..16].copy_from_slice(&qpn.to_be_bytes());
    let changed = |at: usize, value| [&request[..at], &[value], &request[at + 1..]].concat();
    let too_long = [&request[..], &[0; 500]].concat();
    let mut datagrams = vec![vec![], request[..150].into(), too_long];
    datagrams
        .extend([(1, 5), (3, 0), (3, 99), (17, 69), (63, 7)].map(|(at, value)| changed(at, value)));
    datagrams.extend((0..50).map(|seed| pattern(seed, 148 + usize::from(seed))));
    for datagram in datagrams {
        sender.ep.send_to(&to_manager, sender.buffer.put(0, &datagram), 1, 0).ok();
        sender.requests.completes_datagram(DAT_IB_UD_SEND, 1, datagram.len());
    }
    let genuine = client.ask(&listener, b"genuine");
    assert_eq!(genuine.private_data(), b"genuine");
    establish(&client, genuine, &server);

    // The unchanged request shows that the others were sent to the right place.
    sender.ep.send_to(&to_manager, sender.buffer.put(0, &request), 1, 0).ok();
    assert_eq!(listener.evd.request().private_data(), b"forged");
    client.tell(&server, b"unharmed");
}

fn ucm_connects_more_at_once_than_its_queues_hold() {
    set_variable("DAPL_UCM_QP_SIZE", "2");
    set_variable("DAPL_UCM_REP_TIME", "100");
    set_variable("DAPL_UCM_RTU_TIME", "100");
    let ia = Ia::open();
    let (listener, clients) = (ia.listen(), [(); 16].map(|()| ia.side()));
    for (number, client) in (0..).zip(&clients) {
        client.ep.connect(listener.address, listener.port, &[number]).ok();
    }
    for request in [(); 16].map(|()| listener.evd.request()) {
        let (client, server) = (&clients[usize::from(request.private_data()[0])], ia.side());
        establish(client, request, &server);
        client.tell(&server, b"through a queue of two");
    }
    listener.evd.stays_empty();
}
