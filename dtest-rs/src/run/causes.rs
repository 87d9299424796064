//! Likely causes that follow from the circumstances of a failure, and not from its DAT code.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use rdma_node::Node;

use crate::{
    dat::AdapterInfo,
    failure::{Failure, Kind},
};

/// A transfer of up to this many bytes fits the smallest MTU, as our control messages do.
const SMALL: u64 = 256;
/// A connection that ends sooner than this was closed, and did not wait for lost packets.
const STALL: Duration = Duration::from_millis(500);

/// Says that the entry reaches no other node, if its address is a loopback address.
pub fn loopback_limit(info: &AdapterInfo) -> Option<String> {
    let address = info.address.filter(|it| it.is_loopback() && !info.is_scm_or_ucm())?;
    Some(format!(
        "the entry {} has the loopback address {address}, which reaches no other node; give -P one \
         that names a network interface, as `dtest-rs conf --tcp eth0` writes",
        info.entry
    ))
}

/// Blames a loopback entry for a failed connect to another node.
pub fn loopback_client(failure: Failure, info: &AdapterInfo, node: &Node, host: IpAddr) -> Failure {
    let is_this_node =
        host.is_loopback() || node.interfaces.iter().any(|it| it.addresses.contains(&host));
    let is_of_connect =
        failure.step.as_deref() == Some("connect") && failure.kind != Kind::Interrupted;
    match loopback_limit(info) {
        Some(limit) if is_of_connect && !is_this_node => failure.because(limit),
        _ => failure,
    }
}

/// Suggests the MTU for a connection that has carried small messages, and then stalled in its first
/// transfer of `bytes`, which began at `start`.
pub fn mtu(failure: Failure, bytes: u64, start: Instant) -> Failure {
    let has_stalled = match failure.kind {
        Kind::TimedOut => true,
        Kind::Connection => start.elapsed() >= STALL,
        _ => false,
    };
    if bytes <= SMALL || !has_stalled {
        return failure;
    }
    let usual = failure.cause.as_ref().map(|it| format!(". Otherwise, {it}")).unwrap_or_default();
    failure.because(format!(
        "small messages passed and the first large transfer stalled, so check that the two ends and \
         every switch between them have the same MTU{usual}"
    ))
}
