//! Any bytes from the peer, in any pieces, on either side of an scm connection.
#![no_main]

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    time::Instant,
};

use dapl_cm::{
    ConnParams, Event, Gid, MAX_PRIVATE_DATA, QpAddress, QpType,
    scm::{Action, Connection},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choices, piece, stream @ ..] = input else { return };
    let (local, now) = (SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1), Instant::now());
    let own = ConnParams {
        qp: QpAddress { lid: 1, qpn: 2, gid: Gid::UNSPECIFIED },
        qp_type: if choices & 1 == 0 { QpType::Rc } else { QpType::Ud },
        ird: None,
        mtu: None,
        extension: None,
        private_data: Vec::new(),
    };
    let mut connection = match choices & 2 {
        0 => Connection::active(own.clone()),
        _ => Connection::passive(local, now),
    };
    connection.on_connected(local);
    let (mut reports, mut closes) = (0, 0);
    for piece in stream.chunks(usize::from(*piece) + 1).map(Some).chain([None]) {
        match piece {
            Some(bytes) => connection.on_bytes(bytes),
            None => connection.on_eof(),
        }
        while let Some(action) = connection.poll_action() {
            match &action {
                Action::Report(Event::Request(theirs) | Event::Reply(theirs)) => {
                    assert!(reports == 0 && theirs.private_data.len() <= MAX_PRIVATE_DATA);
                    connection.accept(own.clone(), now);
                    connection.confirm();
                }
                Action::Dial | Action::Send(_) => assert_eq!(closes, 0),
                Action::Close => closes += 1,
                Action::Report(_) => {}
            }
            reports += usize::from(matches!(action, Action::Report(_)));
        }
    }
    assert!(closes == 1 && reports <= 3);
});
