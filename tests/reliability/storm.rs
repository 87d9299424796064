//! A thousand connections at once between the two guests of `rdma-vm --pair`, while each guest drops
//! a tenth of the packets that it sends.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use support::*;

use crate::{
    device::run,
    link::{dropped, node, side_channel},
    scale::record,
};

tests![a_thousand_connections_under_loss_each_establish_and_end_once];

const CONNECTIONS: usize = 1000;
/// A message that is lost seven times in a row is sent again only after a minute.
const PATIENCE: Duration = TIMEOUT.saturating_mul(4);

fn wait_for_the_other(channel: &mut TcpStream) {
    channel.write_all(&[0]).unwrap();
    channel.read_exact(&mut [0]).unwrap();
}

fn a_thousand_connections_under_loss_each_establish_and_end_once() {
    set_limit(libc::RLIMIT_NOFILE, 2 * CONNECTIONS as u64);
    let (is_server, ia, mut channel) = (node() == Some(2), Ia::open(), side_channel(9));
    let events = ia.evd(3 * CONNECTIONS as i32, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG);
    let attributes = DAT_EP_ATTR { max_recv_dtos: 1, max_request_dtos: 1, ..ep_attributes() };
    let create = |number| {
        let ep = get!(dat_ep_create(*ia, *ia.pz, null_mut(), null_mut(), *events, &attributes));
        ok!(dat_set_consumer_context(ep, cookie(number as u64)));
        Ep(ep)
    };
    let eps: Vec<_> = (0..CONNECTIONS).map(create).collect();
    run("tc qdisc add dev roce0 root netem loss 10% limit 10000");
    wait_for_the_other(&mut channel);
    let start = Instant::now();
    if is_server {
        write_place(&mut channel, ia.listen_with(events, DAT_PSP_CONSUMER_FLAG).place());
    } else {
        let server = read_place(&mut channel);
        for (number, ep) in eps.iter().enumerate() {
            ep.connect(server, server.port().into(), &number.to_le_bytes()).ok();
        }
    }

    let mut seen = vec![Vec::new(); CONNECTIONS];
    let mut expected = vec![DAT_CONNECTION_EVENT_ESTABLISHED, DAT_CONNECTION_EVENT_DISCONNECTED];
    if is_server {
        expected.insert(0, DAT_CONNECTION_REQUEST_EVENT);
    }
    for _ in 0..CONNECTIONS * expected.len() {
        let event = events.wait(PATIENCE, 1).0.unwrap();
        let number = if event.event_number == DAT_CONNECTION_REQUEST_EVENT {
            let request = Cr(event.arrival().cr_handle);
            let number = usize::from_le_bytes(request.private_data().try_into().unwrap());
            request.accept(eps[number], &[]).ok();
            number
        } else {
            cookie_value(get!(dat_get_consumer_context(event.connection().ep_handle))) as usize
        };
        seen[number].push(event.event_number);
        assert!(expected.starts_with(&seen[number]), "{number}: {:x?}", seen[number]);
        // A third are ended by the client, a third by the server, and a third by both at once.
        let stays = number % 3 == usize::from(is_server);
        if event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED && !stays {
            eps[number].disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
        }
    }
    let time = start.elapsed();

    // The other guest may still need a message of ours again.
    wait_for_the_other(&mut channel);
    events.wait(25 * A_WHILE, 1).0.unwrap_err().is(DAT_TIMEOUT_EXPIRED);
    let lost = dropped();
    run("tc qdisc delete dev roce0 root");
    assert!(lost > 100, "only {lost} packets were dropped");
    record(&format!(
        "{CONNECTIONS} connections in {time:.1?}, with {lost} of this guest's packets dropped"
    ));
}
