//! Both state machines, with simulated time and no network.

mod scm;
mod stock;
mod ucm_network;
mod ucm_simulation;
mod ucm_stock_peer;

use dapl_cm::{ConnParams, Extension, Gid, Mtu, QpAddress, QpType};

/// What daplrs would state for an endpoint on the port `at`.
fn params(at: QpAddress, qp_type: QpType, private_data: &[u8]) -> ConnParams {
    ConnParams {
        qp: QpAddress { qpn: 0x77, ..at },
        qp_type,
        ird: Some(4),
        mtu: Some(Mtu::at_most(1024)),
        extension: Some(Extension { psn: 0x12_3456, gid: at.gid }),
        private_data: private_data.to_vec(),
    }
}

fn port(lid: u16) -> QpAddress {
    QpAddress { lid, qpn: 0x11, gid: Gid::new(0xfe80, 0, 0, 0, 0, 0, 0, lid) }
}
