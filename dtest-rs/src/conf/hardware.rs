//! Whether this node has the hardware that an entry names, and whether that is ready.

use std::net::IpAddr;

use dat_conf::{Entry, Manager, Provider, Subnet, variables::parse_number};
use rdma_node::{Device, Interface, Node};

use crate::{dat::AdapterInfo, output};

/// Says which device, interface or address `entry` needs and `node` lacks. Asking this is faster
/// than opening the entry, because the stock provider may wait for a name server.
pub fn missing_hardware(entry: &Entry, node: &Node) -> Option<String> {
    let (place, provider) = (entry.place(), entry.provider());
    let is_device = node.device(place).is_some();
    let is_on_network = is_on_network(place, node);
    let (is_here, kinds) = match provider {
        Provider::Other => return None,
        // The parameters are malformed, and the provider's own message says how.
        Provider::Ours if place.is_empty() || place.contains('=') => return None,
        Provider::Ours if Subnet::of(place).is_err() => return None,
        Provider::Ours if entry.manager() != Some(Manager::Cma) && !entry.is_tcp() => {
            let mut ports = node.ib_transport_ports().into_iter();
            (
                ports.any(|(device, _)| place == "auto" || place == device.name),
                "InfiniBand or RoCE device",
            )
        }
        Provider::Ours if is_subnet(place) => (is_on_network, "address in the subnet"),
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

pub fn is_subnet(place: &str) -> bool {
    matches!(Subnet::of(place), Ok(Some(_)))
}

/// Whether `place` is an interface, an address, a subnet or the name of this node.
pub fn is_on_network(place: &str, node: &Node) -> bool {
    // `Node` lists no link-local address, and of the loopback addresses only the first.
    let is_unlisted = |address: IpAddr| match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let short = |name: &str| name.split('.').next().map(str::to_lowercase);
    interface_of(place, node).is_some()
        || address(place).is_some_and(|it| it.is_loopback() || is_unlisted(it))
        || matches!(Subnet::of(place), Ok(Some(subnet)) if is_unlisted(subnet.network()))
        || place == "localhost"
        || short(place) == short(&node.host_name)
}

/// The interface that `place` names, or that has its address or an address in its subnet.
pub fn interface_of<'a>(place: &str, node: &'a Node) -> Option<&'a Interface> {
    let subnet = Subnet::of(place).ok().flatten();
    let fits =
        |own: &IpAddr| address(place) == Some(*own) || subnet.is_some_and(|it| it.contains(*own));
    let found = node.interfaces.iter().filter(|it| it.addresses.iter().any(fits));
    node.interface(place).or(found.min_by_key(|it| (it.is_loopback(), !it.is_up)))
}

/// `place` as an IP address, without the zone of a link-local one.
pub fn address(place: &str) -> Option<IpAddr> {
    place.split('%').next()?.parse().ok()
}

/// The device that `entry` names, and the number of its port unless any port will do.
fn named_port<'a>(entry: &Entry, node: &'a Node) -> Option<(&'a Device, u32)> {
    let takes_device =
        !matches!(entry.provider(), Provider::Other | Provider::Cma) && !entry.is_tcp();
    let device = node.device(entry.place()).filter(|_| takes_device)?;
    let number = parse_number(entry.parameters.split_whitespace().nth(1)?)?;
    (number != 0).then_some((device, number))
}

/// Says so if `node` has the device that `entry` names, and the device lacks the port.
pub fn missing_port(entry: &Entry, node: &Node) -> Option<String> {
    let (Device { name, ports, .. }, number) = named_port(entry, node)?;
    let total = output::count(ports.len(), "port", "ports");
    (ports.iter().all(|port| port.number != number))
        .then(|| format!("{name} has no port {number}; it has {total}"))
}

/// Why the port or interface that `entry` names cannot serve it at present.
pub fn not_ready(entry: &Entry, node: &Node) -> Option<String> {
    if let Some((device, number)) = named_port(entry, node) {
        let port = device.ports.iter().find(|port| port.number == number && !port.is_active())?;
        return Some(format!("{} port {number} is {}", device.name, port.state));
    }
    let interface = interface_of(entry.place(), node)?;
    let name = &interface.name;
    // An alias such as "ib0:1" is on the port of "ib0".
    let is_its = |other: &String| name.split(':').next() == Some(other);
    let has_port = node.ports().any(|(_, port)| port.interfaces.iter().any(is_its));
    let fault = if !has_port && !entry.is_tcp() {
        "has no RDMA port"
    } else if !interface.is_up {
        "is down"
    } else if interface.addresses.is_empty() {
        "has no IP address"
    } else {
        return None;
    };
    (entry.manager() == Some(Manager::Cma)).then(|| format!("the interface {name} {fault}"))
}

/// The name of the interface that has the address of an open adapter, if that interface is down.
pub fn interface_down<'a>(adapter: &AdapterInfo, node: &'a Node) -> Option<&'a str> {
    let interface = interface_of(&adapter.address?.to_canonical().to_string(), node)?;
    (!interface.is_up).then_some(&interface.name)
}
