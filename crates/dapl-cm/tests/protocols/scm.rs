use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddrV4},
    time::{Duration, Instant},
};

use dapl_cm::{
    Event, QpType,
    scm::{Action, Connection, PEER_TIMEOUT},
};

use crate::{params, port, stock};

const LOCAL: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 0x1234);
const RTU: [u8; 4] = [0, 9, 0, 5];
const DISCONNECT: [u8; 4] = [0, 0, 0xde, 0xad];

fn actions(connection: &mut Connection) -> Vec<Action> {
    std::iter::from_fn(|| connection.poll_action()).collect()
}

fn only_send(connection: &mut Connection) -> Vec<u8> {
    match &actions(connection)[..] {
        [Action::Send(bytes)] | [Action::Send(bytes), Action::Close] => bytes.clone(),
        others => panic!("{others:?}"),
    }
}

fn ends_with(event: Event) -> [Action; 2] {
    [Action::Close, Action::Report(event)]
}

fn awaiting_rep(qp_type: QpType) -> (Connection, Vec<u8>) {
    let mut active = Connection::active(params(port(1), qp_type, b"ask"));
    assert_eq!(actions(&mut active), [Action::Dial]);
    active.on_connected(LOCAL);
    let request = only_send(&mut active);
    (active, request)
}

fn pending(request: &[u8], now: Instant) -> Connection {
    let mut passive = Connection::passive(LOCAL, now);
    passive.on_bytes(request);
    assert!(matches!(actions(&mut passive)[..], [Action::Report(Event::Request(_))]));
    passive
}

fn awaiting_rtu(now: Instant) -> Connection {
    let mut passive = pending(&stock::message(stock::REQ, b"ask"), now);
    passive.accept(params(port(1), QpType::Rc, b"yes"), now);
    assert_eq!(stock::op(&only_send(&mut passive)), stock::REP);
    passive
}

#[test]
fn a_request_has_the_stock_layout_and_our_extension_in_the_alternate_blocks() {
    let (_, request) = awaiting_rep(QpType::Rc);
    let gid = port(1).gid.octets();
    let expected = [
        &[0, 9, 0, 1][..],
        &[0; 12],
        &[0, 3, 0, 0],
        &[0; 8],
        &[4, 0, 0, 0, 3, 0, 0, 0],
        &[0, 0, 0, 1, 0, 0, 0, 0x77],
        &gid,
        &[0, 0, 0, 2],
        &2u16.to_ne_bytes(),
        &[0x12, 0x34, 192, 0, 2, 1],
        &[0; 20],
        b"daplrs\x01\x01\x00\x12\x34\x56",
        &gid,
        &[0; 28],
        b"ask",
    ];
    assert_eq!(request, expected.concat());
}

/// One side's actions become the other's input, in pieces of random sizes.
struct Side {
    connection: Connection,
    events: Vec<Event>,
    unread: Vec<u8>,
    is_closed: bool,
}

#[test]
fn any_split_of_the_stream_and_a_close_at_any_time_give_at_most_one_last_event() {
    let (now, mut established) = (Instant::now(), 0);
    for seed in 0..4000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let qp_type = [QpType::Rc, QpType::Ud][seed as usize % 2];
        let mut active = Connection::active(params(port(1), qp_type, &[1; 68]));
        active.on_connected(LOCAL);
        let mut sides = [active, Connection::passive(LOCAL, now)].map(|connection| Side {
            connection,
            events: Vec::new(),
            unread: Vec::new(),
            is_closed: false,
        });
        let mut closed_by_owner = [false; 2];
        for step in 0..400 {
            let index = random.usize(..2);
            let [own, peer] = sides.get_disjoint_mut([index, 1 - index]).unwrap();
            match random.u8(..) {
                choice if choice < 2 || step == 300 => {
                    own.connection.close();
                    closed_by_owner[index] = true;
                }
                2..60 => own.connection.accept(params(port(2), qp_type, &[2; 68]), now),
                60..120 => own.connection.confirm(),
                _ if own.is_closed => {}
                _ if !own.unread.is_empty() => {
                    let piece: Vec<_> =
                        own.unread.drain(..random.usize(1..=own.unread.len())).collect();
                    own.connection.on_bytes(&piece);
                }
                _ if peer.is_closed => own.connection.on_eof(),
                _ => {}
            }
            for action in actions(&mut own.connection) {
                match action {
                    Action::Dial => {}
                    Action::Send(bytes) => peer.unread.extend(bytes),
                    Action::Close => assert!(!std::mem::replace(&mut own.is_closed, true)),
                    Action::Report(event) => own.events.push(event),
                }
            }
        }
        for (side, was_closed) in sides.iter().zip(closed_by_owner) {
            assert!(side.is_closed, "seed {seed}");
            let rest = match &side.events[..] {
                [Event::Request(theirs), rest @ ..] => {
                    assert_eq!(*theirs, params(port(1), qp_type, &[1; 68]));
                    rest
                }
                [Event::Reply(theirs), rest @ ..] => {
                    assert_eq!(*theirs, params(port(2), qp_type, &[2; 68]));
                    rest
                }
                rest => rest,
            };
            match rest {
                [Event::Refused] => {}
                [Event::Established, Event::Closed] => assert_eq!(qp_type, QpType::Rc),
                [Event::Established] => assert!(was_closed || qp_type == QpType::Ud),
                [] => assert!(was_closed || side.events.is_empty()),
                _ => panic!("seed {seed}: {:?}", side.events),
            }
            established += usize::from(rest.first() == Some(&Event::Established));
        }
    }
    assert!(established > 4000, "only {established} of 8000 sides got that far");
}

#[test]
fn a_stock_client_is_accepted_and_its_disconnect_word_is_returned() {
    let mut passive = awaiting_rtu(Instant::now());
    passive.on_bytes(&[RTU, DISCONNECT].concat());
    let [close, closed] = ends_with(Event::Closed);
    let word = Action::Send(DISCONNECT.into());
    assert_eq!(actions(&mut passive), [Action::Report(Event::Established), word, close, closed]);
}

#[test]
fn a_stock_reply_has_no_extension_even_if_it_returns_the_bytes_of_ours() {
    let (mut active, request) = awaiting_rep(QpType::Rc);
    let mut reply = stock::message(stock::REP, b"yes");
    reply[92..148].copy_from_slice(&request[92..148]);
    active.on_bytes(&reply);
    let [Action::Report(Event::Reply(theirs))] = &actions(&mut active)[..] else { panic!() };
    assert_eq!((theirs.extension, theirs.ird, theirs.qp.qpn), (None, Some(8), 0x55));
    active.confirm();
    assert_eq!(
        actions(&mut active),
        [Action::Send(RTU.into()), Action::Report(Event::Established)]
    );
}

#[test]
fn a_client_of_version_7_gets_its_version_and_its_two_filler_bytes_back() {
    let mut request = [stock::message(stock::REQ, b""), b"..ask".to_vec()].concat();
    (request[1], request[17]) = (7, 3);
    let (mut passive, now) = (Connection::passive(LOCAL, Instant::now()), Instant::now());
    passive.on_bytes(&request);
    let [Action::Report(Event::Request(theirs))] = &actions(&mut passive)[..] else { panic!() };
    assert_eq!((&theirs.private_data[..], theirs.mtu), (&b"ask"[..], None));
    passive.accept(params(port(1), QpType::Rc, b"yes"), now);
    let reply = only_send(&mut passive);
    assert_eq!((reply[1], &reply[148..]), (7, &b"\0\0yes"[..]));
}

#[test]
fn the_shifted_request_of_a_stock_clients_second_try_is_refused_and_never_reported() {
    let mut request = stock::message(stock::REQ, b"abcd");
    request.splice(148..148, *b"ab");
    let mut passive = Connection::passive(LOCAL, Instant::now());
    passive.on_bytes(&request);
    assert_eq!(stock::op(&only_send(&mut passive)), stock::PROVIDER_REJECT);
}

#[test]
fn a_malformed_request_closes_the_socket_and_is_never_reported() {
    for (at, value) in [(1, 5), (3, 2), (3, 99), (17, 69), (16, 1), (63, 0)] {
        let mut request = stock::message(stock::REQ, b"");
        request[at] = value;
        let mut passive = Connection::passive(LOCAL, Instant::now());
        passive.on_bytes(&request);
        assert_eq!(actions(&mut passive), [Action::Close], "byte {at}");
    }
}

#[test]
fn each_answer_other_than_a_reply_gives_its_own_event() {
    let broken = Event::Broken("the peer sent a message with 69 bytes of private data".into());
    for (answer, event) in [
        (stock::message(stock::CONSUMER_REJECT, b"no"), Event::Rejected(b"no".into())),
        (stock::message(stock::PROVIDER_REJECT, b""), Event::Refused),
        (stock::message(99, b""), Event::Refused),
        (b"220 another service".to_vec(), Event::Refused),
        (stock::message(stock::REP, &[0; 69]), broken),
    ] {
        let (mut active, _) = awaiting_rep(QpType::Rc);
        active.on_bytes(&answer);
        assert_eq!(actions(&mut active), ends_with(event));
    }
}

#[test]
fn a_refused_or_reset_dial_is_tried_five_times_with_the_same_request() {
    let (mut active, request) = awaiting_rep(QpType::Rc);
    for _ in 0..2 {
        active.on_error(&ErrorKind::ConnectionReset.into());
        active.on_error(&ErrorKind::ConnectionRefused.into());
        assert_eq!(actions(&mut active), [Action::Dial, Action::Dial]);
        active.on_connected(LOCAL);
        assert_eq!(only_send(&mut active), request);
    }
    active.on_error(&ErrorKind::ConnectionReset.into());
    assert_eq!(actions(&mut active), ends_with(Event::Refused));

    let (mut active, _) = awaiting_rep(QpType::Rc);
    active.on_error(&ErrorKind::HostUnreachable.into());
    assert_eq!(actions(&mut active), ends_with(Event::Unreachable("host unreachable".into())));
}

#[test]
fn a_slow_client_is_given_up_at_its_deadline_however_it_trickles() {
    let start = Instant::now();
    let just_before = start + PEER_TIMEOUT - Duration::from_millis(1);
    let mut passive = Connection::passive(LOCAL, start);
    passive.on_bytes(&stock::message(stock::REQ, b"ask")[..150]);
    passive.on_timeout(just_before);
    assert_eq!((actions(&mut passive), passive.deadline()), (vec![], Some(start + PEER_TIMEOUT)));
    passive.on_timeout(start + PEER_TIMEOUT);
    assert_eq!((actions(&mut passive), passive.deadline()), (vec![Action::Close], None));

    let mut passive = awaiting_rtu(start);
    passive.on_bytes(&RTU[..3]);
    passive.on_timeout(just_before);
    assert_eq!(actions(&mut passive), []);
    passive.on_timeout(start + PEER_TIMEOUT);
    let why = "no RTU came within 60 s".into();
    assert_eq!(actions(&mut passive), ends_with(Event::Unreachable(why)));
}

#[test]
fn a_request_that_is_dropped_unanswered_gets_a_provider_reject() {
    let mut passive = pending(&stock::message(stock::REQ, b"ask"), Instant::now());
    passive.close();
    let reject = only_send(&mut passive);
    assert_eq!((stock::op(&reject), reject.len(), reject[17]), (stock::PROVIDER_REJECT, 148, 0));
}
