//! Any datagrams for a ucm endpoint that listens and connects, between any calls of its owner.
#![no_main]

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use dapl_cm::{
    ConnParams, Event, Gid, QpAddress, QpType,
    message::Message,
    ucm::{Config, Endpoint, Resending},
};

const SCHEDULE: Resending = Resending { first_wait: Duration::from_secs(1), sends: 3 };
const CONFIG: Config = Config {
    req: SCHEDULE,
    rep: SCHEDULE,
    dreq: SCHEDULE,
    time_wait: Duration::from_secs(9),
    max_connections: 6,
    max_pending: 3,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let address = QpAddress { lid: 1, qpn: 0, gid: Gid::UNSPECIFIED };
    let (mut endpoint, mut now) = (Endpoint::new(address, CONFIG, 0), Instant::now());
    endpoint.listen(1);
    let (mut ids, mut ended, mut sent) = (Vec::new(), HashSet::new(), Vec::<Vec<u8>>::new());
    let mut rest = input;
    while let [call, number, more @ ..] = rest {
        rest = more;
        let number = usize::from(*number);
        let qp_type = if call & 0x80 == 0 { QpType::Rc } else { QpType::Ud };
        let private_data = Vec::new();
        let own = ConnParams {
            qp: address,
            qp_type,
            ird: None,
            mtu: None,
            extension: None,
            private_data,
        };
        match (call % 9, ids.get(number).copied()) {
            (0, _) => {
                let datagram = rest.split_off(..number.min(rest.len())).unwrap_or_default();
                let _ = endpoint.on_datagram(datagram, now);
            }
            // The endpoint is its own peer. It gets a message that it sent, with one byte changed.
            (1, _) => {
                if let (Some(datagram), [at, change, more @ ..]) = (sent.get(number), rest) {
                    let mut datagram = datagram.clone();
                    datagram.get_mut(usize::from(*at)).into_iter().for_each(|byte| *byte ^= change);
                    let _ = endpoint.on_datagram(&datagram, now);
                    rest = more;
                }
            }
            (2, _) => {
                if let Some(id) = endpoint.allocate() {
                    endpoint.connect(id, address, 1, own, now);
                    ids.push(id);
                }
            }
            (3, Some(id)) => endpoint.accept(id, own, now),
            (4, Some(id)) => endpoint.reject(id, b"no", now),
            (5, Some(id)) => endpoint.confirm(id, now),
            (6, Some(id)) => endpoint.on_data(id, now),
            (7, Some(id)) => {
                endpoint.close(id, now);
                ended.insert(id);
            }
            _ => {
                now += Duration::from_millis(100) * number as u32;
                endpoint.on_timeout(now);
            }
        }
        while let Some(transmit) = endpoint.poll_transmit() {
            assert!(Message::decode(&transmit.bytes).is_ok());
            sent.push(transmit.bytes);
        }
        while let Some((id, event)) = endpoint.poll_event() {
            assert!(!ended.contains(&id), "{event:?} after the end");
            match event {
                Event::Request(_) => ids.push(id),
                Event::Reply(_) | Event::Established => {}
                _ => _ = ended.insert(id),
            }
        }
        assert!(endpoint.connections() <= CONFIG.max_connections);
    }
    ids.into_iter().for_each(|id| endpoint.close(id, now));
    while let Some(deadline) = endpoint.deadline() {
        endpoint.on_timeout(deadline);
    }
    assert!(endpoint.connections() == 0 && !endpoint.is_closing());
});
