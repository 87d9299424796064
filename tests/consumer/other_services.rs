//! Connecting to a port on which something other than a DAT consumer listens.

use std::{io::Write, net::TcpListener, thread};

use support::*;

tests![a_port_of_another_service_gives_a_non_peer_rejection];

/// On RoCE, TCP's ports are not the device's, so the request finds no listener.
fn a_port_of_another_service_gives_a_non_peer_rejection() {
    let service = TcpListener::bind((fabric().address(), 0)).unwrap();
    let place = service.local_addr().unwrap();
    thread::spawn(move || {
        let greet = |mut caller: std::net::TcpStream| {
            caller.write_all(b"220 this is some other service\r\n").unwrap();
            caller
        };
        // Each connection stays open, so that only the greeting can end the attempt.
        service.incoming().flatten().map(greet).collect::<Vec<_>>()
    });
    let side = Ia::open().side();
    side.ep.connect(place, place.port().into(), b"hello").ok();
    side.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    assert_eq!(side.ep.state(), DAT_EP_STATE_DISCONNECTED);
}
