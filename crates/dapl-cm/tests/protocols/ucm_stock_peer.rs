//! One endpoint, against a script of what a stock peer at LID 2 sends.

use std::time::{Duration, Instant};

use dapl_cm::{
    Event, QpAddress, QpType,
    message::Malformed,
    ucm::{Config, Endpoint, Id, Resending},
};

use crate::{
    params, port,
    stock::{self, CONSUMER_REJECT, DREP, DREQ, PROVIDER_REJECT, REP, REQ, RTU},
    ucm_network::CONFIG,
};

const LISTENING: u16 = 7;
const PEER: QpAddress = QpAddress { lid: 2, qpn: 0x22, gid: dapl_cm::Gid::UNSPECIFIED };

struct Bench {
    endpoint: Endpoint,
    now: Instant,
}

impl Bench {
    fn new(config: Config) -> Self {
        let mut endpoint = Endpoint::new(port(1), config, 1);
        assert_eq!(endpoint.listen(LISTENING), Some(LISTENING));
        Self { endpoint, now: Instant::now() }
    }

    fn receive(&mut self, datagram: &[u8]) {
        self.endpoint.on_datagram(datagram, self.now).unwrap();
    }

    fn sent(&mut self) -> Vec<Vec<u8>> {
        let transmits = std::iter::from_fn(|| self.endpoint.poll_transmit());
        transmits.inspect(|it| assert_eq!(it.to, PEER)).map(|it| it.bytes).collect()
    }

    fn sent_ops(&mut self) -> Vec<u16> {
        self.sent().iter().map(|bytes| stock::op(bytes)).collect()
    }

    fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.endpoint.poll_event()).map(|(_, event)| event).collect()
    }

    fn request(&mut self, datagram: &[u8]) -> Id {
        self.receive(datagram);
        let Some((id, Event::Request(_))) = self.endpoint.poll_event() else { panic!("none") };
        id
    }

    fn accept(&mut self, id: Id) {
        self.endpoint.accept(id, params(port(1), QpType::Rc, b"yes"), self.now);
        assert_eq!(self.sent_ops(), [REP]);
    }

    /// Returns the REQ too.
    fn connect(&mut self) -> (Id, Vec<u8>) {
        let id = self.endpoint.allocate().unwrap();
        self.endpoint.connect(id, PEER, 9, params(port(1), QpType::Rc, b"ask"), self.now);
        (id, self.sent().remove(0))
    }

    fn next_timeout(&mut self) {
        self.now = self.endpoint.deadline().unwrap();
        self.endpoint.on_timeout(self.now);
    }
}

/// From the stock connection whose id and port are `id`, to our listener.
fn from_client(op: u16, id: u8, resends: u8) -> Vec<u8> {
    let mut bytes = stock::message(op, b"");
    (bytes[5], bytes[7], bytes[11], bytes[15]) = (id, LISTENING as u8, 0x22, 0x11);
    (bytes[23], bytes[31]) = (id, resends);
    bytes
}

/// From the stock listener that `request` went to. It states the length of the request's data.
fn from_server(op: u16, request: &[u8]) -> Vec<u8> {
    let mut bytes = stock::message(op, b"");
    for (first, second, size) in [(4, 6, 2), (8, 12, 4), (20, 24, 4)] {
        bytes[first..][..size].copy_from_slice(&request[second..][..size]);
        bytes[second..][..size].copy_from_slice(&request[first..][..size]);
    }
    (bytes[17], bytes[23]) = (request[17], 5);
    bytes
}

#[test]
fn a_request_is_resent_with_a_count_in_doubling_intervals_and_then_given_up() {
    let req = Resending { sends: 4, ..CONFIG.req };
    let mut bench = Bench::new(Config { req, ..CONFIG });
    let (start, (_, first)) = (bench.now, bench.connect());
    for (count, latest) in [(1, 800), (2, 1600), (3, 3200)] {
        bench.next_timeout();
        assert!((latest / 2..=latest).contains(&(bench.now - start).as_millis()));
        assert_eq!(bench.sent(), [[&first[..31], &[count], &first[32..]].concat()]);
    }
    bench.next_timeout();
    assert_eq!(bench.now - start, Duration::from_millis(6400));
    assert_eq!(bench.events(), [Event::Unreachable("no REP came in 6.4s, after 4 sends".into())]);
    assert_eq!((bench.endpoint.deadline(), bench.endpoint.connections()), (None, 0));
}

#[test]
fn a_reply_with_a_stale_length_has_the_data_that_arrived() {
    let mut bench = Bench::new(CONFIG);
    let (id, request) = bench.connect();
    bench.receive(&from_server(REP, &request));
    let [Event::Reply(theirs)] = &bench.events()[..] else { panic!() };
    assert_eq!(theirs.private_data, b"");
    bench.endpoint.confirm(id, bench.now);
    let rtu = bench.sent().remove(0);
    assert_eq!((stock::op(&rtu), rtu.len(), &rtu[24..28]), (RTU, 148, &[0, 0, 0, 5][..]));
}

#[test]
fn nobody_listens_is_understood_with_no_ids_and_any_qp_type() {
    let mut bench = Bench::new(CONFIG);
    let (_, request) = bench.connect();
    let mut reject = from_server(PROVIDER_REJECT, &request);
    reject[20..28].fill(0);
    reject[36..64].copy_from_slice(&request[64..92]);
    reject[63] = 0xcc;
    bench.receive(&reject);
    assert_eq!(bench.events(), [Event::Refused]);
}

#[test]
fn our_nobody_listens_has_the_requesters_qp_type_and_id() {
    let mut bench = Bench::new(CONFIG);
    bench.endpoint.stop_listening(LISTENING);
    bench.receive(&from_client(REQ, 3, 0));
    let reject = bench.sent().remove(0);
    assert_eq!(reject[..16], [0, 9, 0, 4, 0, 7, 0, 3, 0, 0, 0, 0x11, 0, 0, 0, 0x22]);
    assert_eq!((reject[27], reject[39], reject[63]), (3, 1, 2));
    assert_eq!((bench.events(), bench.endpoint.connections()), (vec![], 0));
}

#[test]
fn a_lost_reject_is_sent_again_and_raises_no_second_request() {
    let mut bench = Bench::new(CONFIG);
    let id = bench.request(&from_client(REQ, 3, 0));
    bench.endpoint.reject(id, b"no", bench.now);
    let reject = bench.sent();
    assert_eq!((stock::op(&reject[0]), &reject[0][148..]), (CONSUMER_REJECT, &b"no"[..]));
    bench.now += Duration::from_secs(205);
    bench.endpoint.on_timeout(bench.now);
    bench.receive(&from_client(REQ, 3, 9));
    assert_eq!((bench.sent(), bench.events()), (reject, vec![]));
}

#[test]
fn a_client_that_reuses_its_id_gets_a_new_request() {
    let mut bench = Bench::new(CONFIG);
    let first = bench.request(&from_client(REQ, 3, 0));
    bench.accept(first);
    bench.receive(&from_client(RTU, 3, 0));
    bench.receive(&from_client(REQ, 3, 0));
    assert!(matches!(bench.events()[..], [Event::Established, Event::Closed, Event::Request(_)]));

    // Only the resent REQ of the third attempt arrives. It is from another queue pair.
    let mut third = from_client(REQ, 3, 1);
    third[43] = 0x56;
    bench.receive(&third);
    assert!(matches!(bench.events()[..], [Event::Refused, Event::Request(_)]));
}

#[test]
fn data_or_a_dreq_stands_in_for_a_lost_rtu() {
    let mut bench = Bench::new(CONFIG);
    let id = bench.request(&from_client(REQ, 3, 0));
    bench.accept(id);
    bench.endpoint.on_data(id, bench.now);
    bench.receive(&from_client(RTU, 3, 0));
    assert_eq!(bench.events(), [Event::Established]);

    let id = bench.request(&from_client(REQ, 4, 0));
    bench.accept(id);
    bench.receive(&from_client(DREQ, 4, 0));
    assert_eq!(bench.events(), [Event::Established, Event::Closed]);
    assert_eq!(bench.sent_ops(), [DREP]);
}

#[test]
fn a_server_that_missed_the_rtu_gets_it_again_before_the_dreq() {
    let mut bench = Bench::new(CONFIG);
    let (id, request) = bench.connect();
    bench.receive(&from_server(REP, &request));
    bench.endpoint.confirm(id, bench.now);
    bench.endpoint.close(id, bench.now);
    bench.receive(&from_server(REP, &request));
    assert_eq!(bench.sent_ops(), [RTU, DREQ, RTU, DREQ]);
    assert!(bench.endpoint.is_closing());
    bench.receive(&from_server(DREP, &request));
    assert!(!bench.endpoint.is_closing());
}

fn shutting_down_with_one_dreq() -> Bench {
    let mut bench = Bench::new(CONFIG);
    let id = bench.request(&from_client(REQ, 3, 0));
    bench.accept(id);
    bench.endpoint.close(id, bench.now);
    bench.endpoint.begin_shutdown(bench.now);
    bench
}

#[test]
fn a_shutdown_resends_each_dreq_within_its_first_wait() {
    let mut bench = shutting_down_with_one_dreq();
    let start = bench.now;
    while bench.endpoint.is_closing() {
        bench.next_timeout();
    }
    assert_eq!((bench.sent_ops(), bench.now - start), (vec![DREQ; 6], CONFIG.dreq.first_wait));
    assert_eq!(bench.endpoint.shutdown_deadline(), None);
}

#[test]
fn endless_dreps_for_other_connections_do_not_hold_a_shutdown_for_ever() {
    let mut bench = shutting_down_with_one_dreq();
    let start = bench.now;
    while bench.endpoint.shutdown_deadline().is_some() {
        bench.receive(&from_client(DREP, 4, 0));
        bench.next_timeout();
    }
    assert_eq!(bench.now - start, 50 * CONFIG.dreq.first_wait);
}

#[test]
fn a_message_that_differs_in_any_part_of_the_address_leaves_a_connection_alone() {
    let mut bench = Bench::new(CONFIG);
    let id = bench.request(&from_client(REQ, 3, 0));
    bench.accept(id);
    bench.receive(&from_client(RTU, 3, 0));
    assert_eq!(bench.events(), [Event::Established]);
    // Both ports, both QPNs, both ids and the LID.
    for at in [5, 7, 11, 15, 23, 27, 39] {
        let mut dreq = from_client(DREQ, 3, 0);
        dreq[at] ^= 0x40;
        bench.receive(&dreq);
        assert_eq!(bench.events(), [], "byte {at}");
    }
    bench.receive(&from_client(DREQ, 3, 0));
    assert_eq!(bench.events(), [Event::Closed]);
}

#[test]
fn a_request_that_is_cut_short_is_never_reported() {
    let mut bench = Bench::new(CONFIG);
    let mut request = [from_client(REQ, 3, 0), b"ask".to_vec()].concat();
    request[17] = 3;
    for length in 0..request.len() {
        let result = bench.endpoint.on_datagram(&request[..length], bench.now);
        assert_eq!(result, Err(Malformed::Short(length)));
    }
    assert_eq!((bench.events(), bench.sent()), (vec![], vec![]));
}

#[test]
fn a_full_table_gives_up_timewait_first_and_then_refuses() {
    let mut bench = Bench::new(Config { max_connections: 2, ..CONFIG });
    let rejected = bench.request(&from_client(REQ, 3, 0));
    bench.endpoint.reject(rejected, b"", bench.now);
    bench.request(&from_client(REQ, 4, 0));
    let id = bench.endpoint.allocate().unwrap();
    assert_eq!(bench.endpoint.allocate(), None);
    bench.receive(&from_client(REQ, 5, 0));
    assert_eq!(bench.events(), []);
    bench.endpoint.close(id, bench.now);
    bench.request(&from_client(REQ, 5, 1));
}
