//! The forms of `WHERE` in a dat.conf entry.

use std::net::IpAddr;

use support::*;

tests![
    an_ipv4_address_with_or_without_a_port_or_its_interface,
    an_ipv6_address,
    a_subnet_stands_for_this_nodes_address_in_it,
    a_subnet_in_which_this_node_has_no_address_does_not_open,
    a_verbs_device_and_its_port,
    auto_takes_an_address_of_this_host,
    a_malformed_entry_is_refused_with_a_message,
    entries_of_one_library_are_independent,
];

/// Opens `entry`, which must stand for `address`, and moves a message through it.
#[track_caller]
pub fn assert_works(entry: &str, address: IpAddr) {
    let ia = Ia::open_entry(entry).unwrap_or_else(|status| panic!("{entry:?}: {status:?}"));
    assert_eq!(ia.address().ip().to_canonical(), address, "{entry:?}");
    let (client, server) = (ia.side(), ia.side());
    connect(&client, &server);
    client.tell(&server, entry.as_bytes());
    for side in [client, server] {
        assert_eq!(
            socket_address(side.ep.query().remote_ia_address_ptr).ip().to_canonical(),
            address
        );
    }
}

fn assert_all_work(places: &[&str], address: IpAddr) {
    let entries: Vec<_> = places.iter().map(|place| fabric().at(place)).collect();
    runner::add_entries(&entries);
    entries.iter().for_each(|entry| assert_works(entry, address));
}

fn an_ipv4_address_with_or_without_a_port_or_its_interface() {
    let (address, interface) = (fabric().address(), fabric().pick("lo 0", "roce0 0", "iwarp0 0"));
    assert_all_work(&[&address.to_string(), &format!("{address} 0"), interface], address);
}

fn an_ipv6_address() {
    let address = fabric().pick("::1", "2001:db8:1::1", "2001:db8:2::1");
    assert_all_work(&[address], address.parse().unwrap());
}

fn a_subnet_stands_for_this_nodes_address_in_it() {
    let address = fabric().address();
    let subnet = fabric().pick("127.0.0.0/8", "192.0.2.0/24", "198.51.100.0/24");
    let ipv6 = fabric().pick("::/120", "2001:db8:1::/64", "2001:db8:2::/64");
    let its_ipv6 = fabric().pick("::1", "2001:db8:1::1", "2001:db8:2::1").parse().unwrap();
    let cases = [
        (subnet, address),
        (&format!("{subnet} 0"), address),
        (&format!("{address}/30"), address),
        (ipv6, its_ipv6),
    ];
    let cases = cases.map(|(place, address)| (fabric().at(place), address));
    runner::add_entries(&cases.clone().map(|(entry, _)| entry));
    cases.iter().for_each(|(entry, address)| assert_works(entry, *address));
}

/// The subnet begins just past the node's address.
fn a_subnet_in_which_this_node_has_no_address_does_not_open() {
    let entry = fabric().at(fabric().pick("127.0.0.2/31", "192.0.2.2/31", "198.51.100.2/31"));
    runner::add_entries(std::slice::from_ref(&entry));
    Ia::open_entry(&entry).unwrap_err().is(DAT_INVALID_ADDRESS);
}

fn a_verbs_device_and_its_port() {
    let device = if fabric() == Fabric::Roce { "rxe0" } else { "siw0" };
    let entries = [1, 0, 2].map(|port| fabric().at(&format!("{device} {port}")));
    runner::add_entries(&entries);
    entries[..2].iter().for_each(|entry| assert_works(entry, fabric().address()));
    assert_eq!(Ia::open_entry(&entries[0]).unwrap().named("DAT_IB_DEVICE_NAME"), device);
    Ia::open_entry(&entries[2]).unwrap_err().is(DAT_INVALID_ADDRESS);
}

fn auto_takes_an_address_of_this_host() {
    let entry = fabric().at("auto");
    runner::add_entries(std::slice::from_ref(&entry));
    let ia = Ia::open_entry(&entry).unwrap();
    let address = ia.address();
    assert!(!address.ip().is_unspecified());
    // Only an address of this host can be bound. Nothing is sent.
    std::net::UdpSocket::bind((address.ip().to_canonical(), 0)).unwrap();
    assert_eq!(ia.named("DAT_IB_PORT_STATUS"), "ACTIVE");
    assert_eq!(ia.named("DAPLRS_TRANSPORT"), fabric().pick("tcp", "verbs", "verbs"));
}

fn a_malformed_entry_is_refused_with_a_message() {
    let cases = [
        ("transport=tcp", "first word"),
        ("127.0.0.0/33 0 transport=tcp", "is not a subnet"),
        ("127.0.0.0/8 0 cm=scm", "not a subnet"),
        ("lo x", "`x`"),
        ("lo 0 transport=udp", "verbs or tcp"),
        ("lo 0 speed=max", "`speed`"),
        ("lo 0 crc=on crc=off", "twice"),
        ("lo 0 transport=tcp qp=uc", "always reliable"),
        ("lo 0 transport=tcp cm=ucm", "cm=ucm needs InfiniBand or RoCE"),
        ("lo 0 gid=1", "needs cm=scm or cm=ucm"),
    ];
    runner::add_entries(&cases.map(|(entry, _)| entry.to_owned()));
    for (entry, cause) in cases {
        Ia::open_entry(entry).unwrap_err().is(DAT_INVALID_PARAMETER);
        logged_once(&["error", entry, cause]);
    }
}

fn entries_of_one_library_are_independent() {
    let other = fabric().parameters() + " extensions=off";
    runner::add_entries(std::slice::from_ref(&other));
    let (client, server) = (Ia::open().side(), Ia::open_entry(&other).unwrap().side());
    assert_eq!(text(server.ia.provider().provider_name.as_ptr()), other);
    connect(&client, &server);
    client.tell(&server, b"between entries");
    drop(server);
    client.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
    assert_works(ENTRY, fabric().address());
    assert_works(&other, fabric().address());
}
