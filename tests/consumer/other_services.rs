//! Connecting to a port on which something other than a DAT consumer listens. With rdma_cm on RoCE,
//! TCP's ports are not the device's, so the request finds no listener.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use support::*;

tests![
    a_port_of_another_service_gives_a_non_peer_rejection,
    a_service_that_hangs_up_gives_a_non_peer_rejection,
];

/// What `serve` returns for a connection is kept until the test ends.
fn assert_rejected_by<Kept: Send + 'static>(serve: fn(TcpStream) -> Kept) {
    let service = TcpListener::bind((fabric().address(), 0)).unwrap();
    let place = service.local_addr().unwrap();
    thread::spawn(move || service.incoming().flatten().map(serve).collect::<Vec<_>>());
    let side = Ia::open().side();
    side.ep.connect(place, (place.port() - port_offset()).into(), b"hello").ok();
    side.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    assert_eq!(side.ep.state(), DAT_EP_STATE_DISCONNECTED);
}

fn a_port_of_another_service_gives_a_non_peer_rejection() {
    assert_rejected_by(|mut caller| {
        caller.write_all(b"220 this is some other service\r\n").unwrap();
        // The connection stays open, so that only the greeting can end the attempt.
        caller
    });
}

fn a_service_that_hangs_up_gives_a_non_peer_rejection() {
    assert_rejected_by(|mut caller| assert_ne!(caller.read(&mut [0; 512]).unwrap(), 0));
}
