//! Faults of the network, between the two guests of `rdma-vm --pair`.
//!
//! Both run each test. Node 2 serves until it is told to stop; node 1 is the client, and spoils its
//! own link. So data is lost in one direction, and acknowledgements in the other.

use std::{
    env, fs,
    net::{SocketAddr, TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Instant,
};

use support::*;

use crate::{
    device::run,
    faults::promptly,
    flow::{Flow, LARGE, SMALL, assert_ended},
    scale::record,
};

tests![
    loss_delay_and_reordering_lose_nothing,
    a_short_outage_loses_nothing,
    a_link_that_goes_down_ends_the_connection_and_works_afterwards,
];

/// Which guest of a pair this is.
pub fn node() -> Option<u8> {
    let node = env::var("NODE").ok().filter(|_| env::var_os("DAPL_TEST_PAIR").is_some());
    node.map(|node| node.parse().unwrap())
}

/// The TCP transport shares soft-iWARP's cable.
fn interface() -> &'static str {
    fabric().pick("iwarp0", "roce0", "iwarp0")
}

/// A TCP connection between the nodes, on the cable that soft-RoCE does not use.
pub fn side_channel(test: u16) -> TcpStream {
    let place = SocketAddr::from(([198, 51, 100, 2], manager().pick(7300, 7400, 7500) + test));
    if node() == Some(2) {
        return TcpListener::bind(place).unwrap().accept().unwrap().0;
    }
    let mut channel = None;
    eventually(|| TcpStream::connect(place).map(|it| channel = Some(it)).is_ok());
    channel.unwrap()
}

const LINK_DOWN: u16 = 2;
const HELLO: &[u8] = b"anybody there?";
const GOODBYE: &[u8] = b"goodbye!";

/// Plays this node's part. Each test has a port of its own, so the nodes need not wait for each other.
fn between_nodes(test: u16, client: impl FnOnce(&Ia, SocketAddr)) {
    let entry = fabric().at(&format!("{} 0", manager().pick(interface(), "rxe0", "rxe0")));
    runner::add_entries(std::slice::from_ref(&entry));
    let open = || Ia::open_entry(&entry).unwrap();
    let host = fabric().pick([198, 51, 100, 2], [192, 0, 2, 2], [198, 51, 100, 2]);
    let mut server = SocketAddr::from((host, fabric().pick(7000, 7100, 7200) + test));
    // A ucm address is known only once the adapter is open.
    let channel = (manager() == Manager::Ucm).then(|| side_channel(test));
    if node() == Some(2) {
        let ia = open();
        if let Some(mut channel) = channel {
            write_place(&mut channel, ia.address());
        }
        return serve(&ia, server.port());
    }
    if let Some(mut channel) = channel {
        let port = server.port();
        server = read_place(&mut channel);
        server.set_port(port);
    }
    // Before any connection: Linux refuses packets while it swaps a queue, and to soft-RoCE that is
    // no loss but a fatal error.
    run(&format!("tc qdisc add dev {} root netem", interface()));
    let (_, status) = runner::wait_for(runner::fork(|| {
        let ia = open();
        ask_to_connect(&ia, server, HELLO);
        client(&ia, server);
    }));
    run(&format!("tc qdisc delete dev {} root", interface()));
    // Whatever has failed, the next test gets a link that works.
    run(&format!("ip link set {} up", interface()));
    if test == LINK_DOWN && fabric() == Fabric::Roce {
        run("rdma link delete rxe0");
        run("rdma link add rxe0 type rxe netdev roce0");
    }
    eventually(|| Ia::open_entry(&entry).is_ok());
    let ia = open();
    ask_to_connect(&ia, server, HELLO);
    ask_to_connect(&ia, server, GOODBYE);
    assert!(status.success());
}

/// Connects until the server's own reject shows that it has heard, or it has left as it was told.
fn ask_to_connect(ia: &Ia, server: SocketAddr, words: &[u8]) {
    let side = ia.side();
    eventually(|| {
        ok!(dat_ep_reset(*side.ep));
        side.ep.connect(server, server.port().into(), words).ok();
        match side.connection.next().event_number {
            DAT_CONNECTION_EVENT_NON_PEER_REJECTED => words == GOODBYE,
            number => number == DAT_CONNECTION_EVENT_PEER_REJECTED,
        }
    });
}

fn serve(ia: &Ia, port: u16) {
    let requests = ia.evd(16, DAT_EVD_CR_FLAG);
    get!(dat_psp_create(**ia, port.into(), *requests, DAT_PSP_CONSUMER_FLAG));
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        while !done.load(Relaxed) {
            let request = Cr(requests.wait(5 * TIMEOUT, 1).0.unwrap().arrival().cr_handle);
            let words = request.private_data();
            if words.starts_with(GOODBYE) || words.starts_with(HELLO) {
                request.reject(&[]).ok();
                done.store(words.starts_with(GOODBYE), Relaxed);
                continue;
            }
            let mut flow = Flow::answer(ia, request);
            scope.spawn(move || {
                // An end that only waits to receive may never learn that the link is dead.
                while flow.end.is_none() && !done.load(Relaxed) {
                    flow.step(5 * A_WHILE);
                }
                flow.free();
            });
        }
    });
}

/// Runs `work` under these netem settings, and gives the number of packets that were dropped.
fn spoiled(settings: &str, work: impl FnOnce()) -> u64 {
    run(&format!("tc qdisc change dev {} root netem {settings}", interface()));
    work();
    run(&format!("tc qdisc change dev {} root netem loss 0% delay 0ms", interface()));
    dropped()
}

pub fn dropped() -> u64 {
    let statistics = run(&format!("tc -s qdisc show dev {}", interface()));
    let (_, rest) = statistics.split_once("(dropped ").unwrap();
    rest.split(',').next().unwrap().parse().unwrap()
}

fn end_well(mut flow: Flow) {
    flow.settle();
    assert_eq!(flow.hang_up(DAT_CLOSE_GRACEFUL_FLAG), DAT_CONNECTION_EVENT_DISCONNECTED);
    flow.free();
}

fn loss_delay_and_reordering_lose_nothing() {
    between_nodes(0, |ia, server| {
        let mut flow = Flow::to(ia, server, LARGE / 4);
        // Jitter reorders packets. To RoCE each of those is a loss, and it would hardly move.
        let jitter = fabric().pick(" 1ms", "", " 1ms");
        let lost = spoiled(&format!("loss 2% delay 3ms{jitter}"), || {
            let start = Instant::now();
            while dropped() < 10 {
                assert!(start.elapsed() < 3 * TIMEOUT, "no packets are dropped");
                flow.run(25);
            }
        });
        record(&format!("{} messages while {lost} packets were dropped", flow.received));
        end_well(flow);
    });
}

fn a_short_outage_loses_nothing() {
    between_nodes(1, |ia, server| {
        let mut flow = Flow::to(ia, server, LARGE);
        flow.run(10);
        let lost = spoiled("loss 100%", || while flow.step(5 * A_WHILE) {});
        assert_ne!(lost, 0);
        flow.run(30);
        end_well(flow);
    });
}

fn a_link_that_goes_down_ends_the_connection_and_works_afterwards() {
    between_nodes(LINK_DOWN, |ia, server| {
        // Soft-iWARP gives up when the kernel's TCP does, by default after a quarter of an hour.
        let retries = fabric().pick("15", "15", "3");
        fs::write("/proc/sys/net/ipv4/tcp_retries2", retries).unwrap();
        let [mut patient, mut hasty] = [(); 2].map(|()| Flow::to(ia, server, LARGE));
        [&mut patient, &mut hasty].into_iter().for_each(|flow| flow.run(10));

        run(&format!("ip link set {} down", interface()));
        let start = Instant::now();
        while hasty.step(A_WHILE) && hasty.end.is_none() {}
        promptly(|| assert_ended(hasty.hang_up(DAT_CLOSE_ABRUPT_FLAG)));
        // Had all its requests got through, it would have no way to notice.
        patient.probe();
        assert_ended(patient.run_out(3 * TIMEOUT));
        record(&format!("a connection ended {:.1?} after its link", start.elapsed()));
        [patient, hasty].into_iter().for_each(Flow::free);

        // A soft-RoCE device that was used with its link down sends nothing more, for any process.
        // The goodbye goes through a new one.
        if fabric() == Fabric::Roce {
            return;
        }
        run(&format!("ip link set {} up", interface()));
        ask_to_connect(ia, server, HELLO);
        let mut flow = Flow::to(ia, server, SMALL);
        flow.run(30);
        end_well(flow);
    });
}
