//! Tests that change the system they run on: its interfaces, names and logger. They run only in the
//! guest, one at a time.

use std::{
    fs,
    net::{IpAddr, SocketAddr, SocketAddrV6, TcpListener},
    os::unix::net::UnixDatagram,
    process::Command,
    time::{Duration, Instant},
};

use support::*;

use crate::places::assert_works;

tests![
    bonds_vlans_and_interfaces_named_like_devices_open,
    an_interface_opens_once_it_has_its_address,
    the_hosts_own_name_opens,
    connecting_to_an_address_that_nobody_has_ends_in_time,
    an_abrupt_disconnect_does_not_wait_for_a_cut_link,
    unconnected_endpoints_hold_no_port,
    a_connect_avoids_the_ports_of_other_programs,
    an_address_that_moves_to_another_device_is_reported_and_opens_again,
    the_log_can_go_to_syslog_instead,
];

fn shell(script: &str) {
    assert!(in_guest());
    output_of(Command::new("busybox").args(["sh", "-ec", script]));
}

/// Runs `ip` commands, one a line.
fn ip(commands: &str) {
    assert!(in_guest());
    let file = runner::scratch("ip");
    fs::write(&file, format!("{commands}\n")).unwrap();
    output_of(Command::new("ip").arg("-batch").arg(file));
}

fn add_rdma_device(interface: &str) {
    if let Some(driver) = fabric().pick(None, Some("rxe"), Some("siw")) {
        let name = format!("{driver}_{interface}");
        output_of(
            Command::new("rdma").args(["link", "add", &name, "type", driver, "netdev", interface]),
        );
    }
}

/// Runs `test` with new interfaces, each cabled to a stub that has no address and so never answers.
fn with_interfaces(names: &[&str], test: impl FnOnce()) {
    let each =
        |command: fn(&str) -> String| names.iter().map(|name| command(name)).collect::<String>();
    ip(&each(|name| {
        format!("link add {name} up type veth peer name {name}-end\nlink set {name}-end up\n")
    }));
    // An RDMA device can go only after the process that used it.
    let (_, status) = runner::wait_for(runner::fork(test));
    ip(&each(|name| format!("link delete {name}\n")));
    assert!(status.success());
}

fn host(number: u8) -> IpAddr {
    [203, 0, 113, number].into()
}

/// Runs `test` with an adapter at `host(1)` on a network of its own.
fn on_own_network(test: impl FnOnce(&str)) {
    let entry = fabric().at(manager().pick("lab0 0", "rxe_lab0 1", "rxe_lab0 1"));
    runner::add_entries(std::slice::from_ref(&entry));
    with_interfaces(&["lab0"], || {
        ip("address add 203.0.113.1/24 dev lab0");
        add_rdma_device("lab0");
        set_variable("DAPL_SCM_NETDEV", "lab0");
        // RoCE learns of an address a moment after the interface does.
        eventually(|| {
            Ia::open_entry(&entry).is_ok_and(|ia| ia.address().ip().to_canonical() == host(1))
        });
        test(&entry);
    });
}

fn bonds_vlans_and_interfaces_named_like_devices_open() {
    let entries = ["bond0 0", "mlx5_ib0 0", "eth0.100 0"].map(|place| fabric().at(place));
    runner::add_entries(&entries);
    with_interfaces(&["bond0", "mlx5_ib0", "eth0"], || {
        ip("link add eth0.100 link eth0 up type vlan id 100\n\
            address add 203.0.113.1/32 dev bond0\n\
            address add 203.0.113.2/32 dev mlx5_ib0\n\
            address add 203.0.113.3/32 dev eth0.100");
        // RoCE serves a VLAN from the device of its parent.
        let vlan = fabric().pick("", "eth0", "eth0.100");
        ["bond0", "mlx5_ib0", vlan].into_iter().for_each(add_rdma_device);
        for (number, entry) in (1..).zip(&entries) {
            eventually(|| Ia::open_entry(entry).is_ok());
            assert_works(entry, host(number));
        }
    });
}

fn an_interface_opens_once_it_has_its_address() {
    let entry = fabric().at("lab0 0");
    runner::add_entries(std::slice::from_ref(&entry));
    with_interfaces(&["lab0"], || {
        fs::write("/proc/sys/net/ipv6/conf/lab0/disable_ipv6", "1").unwrap();
        add_rdma_device("lab0");
        Ia::open_entry(&entry).unwrap_err().is(DAT_INVALID_ADDRESS);
        ip("address add 203.0.113.1/24 dev lab0");
        // RoCE learns of an address a moment after the interface does.
        eventually(|| Ia::open_entry(&entry).is_ok());
        assert_works(&entry, host(1));
    });
}

fn the_hosts_own_name_opens() {
    let entry = fabric().at("node17 0");
    runner::add_entries(std::slice::from_ref(&entry));
    let hosts = runner::scratch("hosts");
    fs::write(&hosts, format!("{} node17\n", fabric().address())).unwrap();
    // SAFETY: it gives this process a host name and mounts of its own.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWUTS | libc::CLONE_NEWNS) }, 0);
    shell(&format!("hostname node17; mount --bind {hosts:?} /etc/hosts"));
    assert_works(&entry, fabric().address());
}

fn connecting_to_an_address_that_nobody_has_ends_in_time() {
    on_own_network(|entry| {
        let nobody = |number| match (host(number), manager()) {
            (IpAddr::V4(ip), Manager::Ucm) => {
                SocketAddrV6::new(ip.to_ipv6_mapped(), 0, 17, 0).into()
            }
            (ip, _) => SocketAddr::new(ip, 0),
        };
        let (client, start) = (Ia::open_entry(entry).unwrap().side(), Instant::now());
        client.ep.connect_within(micros(A_WHILE), nobody(77), 4000, &[]).ok();
        client.sees(DAT_CONNECTION_EVENT_TIMED_OUT);
        assert!(start.elapsed() >= A_WHILE);
        drop(client);

        // By default, resolution would outlast our timeout.
        set_variable("DAPL_CM_ARP_TIMEOUT_MS", "100");
        set_variable("DAPL_CM_ARP_RETRY_COUNT", "3");
        set_variable("DAPL_UCM_REP_TIME", "100");
        set_variable("DAPL_UCM_RETRY", "3");
        fs::write("/proc/sys/net/ipv4/neigh/lab0/retrans_time_ms", "100").unwrap();
        let (client, start) = (Ia::open_entry(entry).unwrap().side(), Instant::now());
        client.ep.connect(nobody(78), 4000, &[]).ok();
        client.sees(DAT_CONNECTION_EVENT_UNREACHABLE);
        assert!(start.elapsed() >= Duration::from_millis(200));
        logged_once(&["203.0.113.78"]);
    });
}

fn an_abrupt_disconnect_does_not_wait_for_a_cut_link() {
    on_own_network(|entry| {
        let (client, server) = pair_on(entry, |_| ());
        client.tell(&server, b"before the cut");
        // Traffic within a host stops only when its address has no route.
        ip("route delete local 203.0.113.1 table local");
        (0..3).for_each(|id| client.ep.recv(client.buffer.at(0..8), id).ok());
        (0..3).for_each(|id| {
            client.ep.read(client.buffer.at(0..8), server.buffer.remote(0..8), id).ok()
        });
        client.requests.stays_empty();

        client.ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        assert_eq!(
            client.connection.dequeue().unwrap().event_number,
            DAT_CONNECTION_EVENT_DISCONNECTED
        );
        for evd in [client.receives, client.requests] {
            for id in 0..3 {
                let event = evd.dequeue().unwrap();
                assert_eq!((event.cookie(), event.dto().status), (id, DAT_DTO_ERR_FLUSHED));
            }
        }
        client.connection.stays_empty();
    });
}

fn with_ephemeral_ports(first_and_last: &str, test: impl FnOnce()) {
    const RANGE: &str = "/proc/sys/net/ipv4/ip_local_port_range";
    let usual = fs::read_to_string(RANGE).unwrap();
    fs::write(RANGE, first_and_last).unwrap();
    let (_, status) = runner::wait_for(runner::fork(test));
    fs::write(RANGE, usual).unwrap();
    assert!(status.success());
}

fn unconnected_endpoints_hold_no_port() {
    with_ephemeral_ports("31000 31015", || {
        let ia = Ia::open();
        let evd = *ia.evd(4, DAT_EVD_DEFAULT_FLAG);
        (0..200).for_each(|_| _ = get!(dat_ep_create(*ia, *ia.pz, evd, evd, evd, null())));
        (31000..=31015).for_each(|port| _ = get!(dat_psp_create(*ia, port, evd, 0)));
    });
}

fn a_connect_avoids_the_ports_of_other_programs() {
    with_ephemeral_ports("62000 62127", || {
        let take = |port| TcpListener::bind((fabric().address(), port)).unwrap();
        let _taken: Vec<_> = (62000..62080).map(take).collect();
        (0..10).for_each(|_| drop(pair()));
    });
}

fn an_address_that_moves_to_another_device_is_reported_and_opens_again() {
    let entry = fabric().at("203.0.113.1");
    runner::add_entries(std::slice::from_ref(&entry));
    let opens_on =
        |device| Ia::open_entry(&entry).is_ok_and(|ia| ia.named("DAT_IB_DEVICE_NAME") == device);
    with_interfaces(&["lab0", "lab1"], || {
        ip("address add 203.0.113.1/24 dev lab0");
        ["lab0", "lab1"].into_iter().for_each(add_rdma_device);
        eventually(|| opens_on("rxe_lab0"));
        let side = Ia::open_entry(&entry).unwrap().side();
        ip("address delete 203.0.113.1/24 dev lab0\naddress add 203.0.113.1/24 dev lab1");
        eventually(|| opens_on("rxe_lab1"));
        crate::adapters::imitate(c"imitate_failover", 0);
        side.ia.async_evd.expect(DAT_ASYNC_ERROR_IA_CATASTROPHIC);
        side.ep.connect(side.ia.address(), 4000, &[]).is(DAT_INVALID_ADDRESS);
        let evd = side.ia.evd(4, DAT_EVD_CR_FLAG);
        try_get!(dat_psp_create(*side.ia, 4000, *evd, 0)).unwrap_err().is(DAT_INVALID_ADDRESS);
        assert_eq!(times_logged(&["error", "203.0.113.1 has moved from rxe_lab0"]), 3);
        assert_works(&entry, host(1));
    });
}

fn the_log_can_go_to_syslog_instead() {
    assert!(in_guest());
    let logger = UnixDatagram::bind("/dev/log").unwrap();
    logger.set_nonblocking(true).unwrap();
    set_variable("DAPL_DBG_DEST", "2");
    set_variable("DAPL_WR_MAX", "lots");
    drop(Ia::open());
    fs::remove_file("/dev/log").unwrap();
    let mut message = [0; 1024];
    let size = logger.recv(&mut message).unwrap();
    let message = String::from_utf8_lossy(&message[..size]);
    // <12> is a warning from a user's program.
    assert!(
        message.starts_with("<12>") && message.contains("daplrs: warning: DAPL_WR_MAX"),
        "{message}"
    );
    assert_eq!(log(), "");
}
