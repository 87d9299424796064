//! The dat.conf lines that suit this node.

use dat_conf::{Api, Entry};
use rdma_node::{IWARP, Node, Port};

pub struct Offer {
    pub entries: Vec<Entry>,
    /// The entries with their comments.
    pub text: String,
}

/// `tcp` is where the user wants the TCP entry, if they said.
pub fn offer(node: &Node, api: Api, library: &str, tcp: Option<&str>) -> Offer {
    let (mut entries, mut text) = (Vec::new(), String::new());
    for (about, entry) in node.described_entries(library) {
        let entry = entry.for_api(api);
        text += &format!("# {about}\n{entry}\n");
        entries.push(entry);
    }
    let is_left_out = |port: &Port| port.fabric == IWARP && node.addressed(port).next().is_none();
    for (device, port) in node.ports().filter(|(_, port)| is_left_out(port)) {
        let (name, number) = (&device.name, port.number);
        text += &format!("# {name} port {number} has no line, since iWARP needs an IP address\n");
    }
    let place = tcp.unwrap_or("127.0.0.1");
    let entry =
        Entry::ours("daplrs-tcp", library, &format!("{place} 0 transport=tcp")).for_api(api);
    text += match tcp {
        Some(_) => "# iWARP over an ordinary socket; needs no RDMA device\n",
        None => "# Needs no RDMA device. To reach other nodes, name an interface with --tcp\n",
    };
    // Programs take the first entry that opens. On a node that has devices, this one must not be
    // the only line that is put ahead of the site's own.
    if tcp.is_none() && entries.is_empty() && !node.devices.is_empty() {
        text += &format!("#{entry}\n");
    } else {
        text += &format!("{entry}\n");
        entries.push(entry);
    }
    Offer { entries, text }
}

#[cfg(test)]
mod tests {
    use dat_conf::OUR_LIBRARY;
    use rdma_node::{Device, Interface};

    use super::*;

    /// Each port is a device of its own: its fabric, state, interface and address.
    fn node(ports: &[(&'static str, &str, &str, &str)]) -> Node {
        let mut node = Node::default();
        for &(fabric, state, name, address) in ports {
            let port =
                Port { number: 1, fabric, state: state.into(), interfaces: vec![name.into()] };
            node.devices.push(Device {
                name: format!("hca{}", node.devices.len()),
                is_soft_iwarp: false,
                ports: vec![port],
            });
            let addresses = address.parse().into_iter().collect();
            node.interfaces.push(Interface { name: name.into(), addresses });
        }
        node
    }

    fn parameters(node: &Node, tcp: Option<&str>) -> Vec<String> {
        offer(node, Api::CURRENT, OUR_LIBRARY, tcp)
            .entries
            .into_iter()
            .map(|entry| entry.parameters)
            .collect()
    }

    #[test]
    fn cma_and_active_ports_come_first_and_iwarp_gets_credits_but_no_ucm() {
        let node = node(&[
            ("RoCE", "DOWN", "eth0", "192.0.2.1"),
            (IWARP, "ACTIVE", "eth1", "198.51.100.1"),
            ("InfiniBand", "ACTIVE", "ib0", ""),
        ]);
        let wanted = [
            "eth1 0 flow=credits",
            "eth0 0",
            "hca2 1 cm=ucm",
            "hca0 1 cm=ucm",
            "127.0.0.1 0 transport=tcp",
        ];
        assert_eq!(parameters(&node, None), wanted);
    }

    #[test]
    fn a_port_without_an_address_gets_ucm() {
        let node = node(&[("InfiniBand", "ACTIVE", "ib0", "")]);
        assert_eq!(parameters(&node, None), ["hca0 1 cm=ucm", "127.0.0.1 0 transport=tcp"]);
        assert!(
            offer(&node, Api::CURRENT, OUR_LIBRARY, None).text.contains("\ndaplrs-hca0-1u u2.0")
        );
    }

    #[test]
    fn tcp_is_not_put_ahead_of_a_device_without_an_address_unless_asked_for() {
        let node = node(&[(IWARP, "ACTIVE", "eth1", "")]);
        assert!(parameters(&node, None).is_empty());
        assert!(offer(&node, Api::CURRENT, OUR_LIBRARY, None).text.contains("\n#daplrs-tcp u2.0"));
        assert_eq!(parameters(&node, Some("eth0")), ["eth0 0 transport=tcp"]);
    }
}
