//! Whether this node has the hardware that an entry names.

use std::net::IpAddr;

use dat_conf::{Entry, Manager, Provider};
use rdma_node::Node;

/// Says which device, interface or address `entry` needs and `node` lacks. Asking this is faster
/// than opening the entry, because the stock provider may wait for a name server.
pub fn missing_hardware(entry: &Entry, node: &Node) -> Option<String> {
    let (place, provider) = (entry.place(), entry.provider());
    let is_device = node.device(place).is_some();
    let is_address = |address: IpAddr| {
        address.is_loopback()
            || matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
            || node.interfaces.iter().any(|i| i.addresses.contains(&address))
    };
    let short = |name: &str| name.split('.').next().map(str::to_lowercase);
    let is_on_network = node.interface(place).is_some()
        || place.split('%').next().is_some_and(|ip| ip.parse().is_ok_and(is_address))
        || short(place) == short(&node.host_name);
    let (is_here, kinds) = match provider {
        Provider::Other => return None,
        // The parameters are malformed, and the provider's own message says how.
        Provider::Ours if place.is_empty() || place.contains('=') => return None,
        Provider::Ours if entry.manager() != Some(Manager::Cma) && !entry.is_tcp() => {
            let mut ports = node.ib_transport_ports().into_iter();
            (
                ports.any(|(device, _)| place == "auto" || place == device.name),
                "InfiniBand or RoCE device",
            )
        }
        Provider::Ours => {
            (is_on_network || is_device || place == "auto", "interface, address or device")
        }
        Provider::Cma => (is_on_network, "interface or address"),
        Provider::Scm | Provider::Ucm | Provider::Mcm => (is_device, "RDMA device"),
    };
    if node.devices.is_empty() && !(provider == Provider::Ours && entry.is_tcp()) {
        return Some(format!("this host has no RDMA device for \"{place}\""));
    }
    (!is_here).then(|| format!("this host has no {kinds} \"{place}\""))
}
