//! Which host of the list this node is.

use std::net::{IpAddr, ToSocketAddrs};

use rdma_node::Node;

use super::hosts::Hosts;
use crate::failure::{Failure, Result};

/// The index of the host that has this node's name, or else its IA address, or else the address of
/// one of its interfaces. Trying the name first saves looking up every host on every node.
pub fn find(hosts: &Hosts, node: &Node, ia_address: Option<IpAddr>) -> Result<usize> {
    let short_name = node.host_name.split('.').next();
    let has_our_name = |host: &String| *host == node.host_name || Some(host.as_str()) == short_name;
    if let Some(place) = hosts.iter().position(has_our_name) {
        return Ok(place);
    }
    let resolved: Vec<_> = hosts.iter().map(|host| addresses(host)).collect();
    let places_with = |own: &[IpAddr]| -> Vec<usize> {
        (0..hosts.len()).filter(|&n| resolved[n].iter().any(|it| own.contains(it))).collect()
    };
    if let [place] = places_with(ia_address.as_slice())[..] {
        return Ok(place);
    }
    let own: Vec<_> = node.interfaces.iter().flat_map(|it| &it.addresses).copied().collect();
    match places_with(&own)[..] {
        [place] => Ok(place),
        [first, second, ..] => {
            let error = format!("both {} and {} are this node", hosts[first], hosts[second]);
            Err(Failure::new(error).because("a node is listed twice; otherwise give --node"))
        }
        [] => {
            let own: Vec<_> = own.iter().map(IpAddr::to_string).collect();
            let (name, own) = (&node.host_name, own.join(", "));
            Err(Failure::new(format!("no host of the list is this node, {name} ({own})")).because(
                "the list leaves it out, or its name there has another address; --node says which \
                 host it is",
            ))
        }
    }
}

/// The host's addresses. There are none if its name is unknown.
pub fn addresses(host: &str) -> Vec<IpAddr> {
    (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Whether every host is a loopback address, so that all the processes share one machine.
pub fn is_one_machine(hosts: &Hosts) -> bool {
    hosts.iter().all(|host| addresses(host).first().is_some_and(IpAddr::is_loopback))
}

#[cfg(test)]
mod tests {
    use rdma_node::Interface;

    use super::*;

    fn place(hosts: &str, ia_address: Option<&str>) -> std::result::Result<usize, String> {
        let addresses = ["192.0.2.7", "2001:db8::7"].map(|it| it.parse().unwrap()).into();
        let interfaces = vec![Interface { name: "ib0".into(), is_up: true, addresses }];
        let node = Node { host_name: "n7.example".into(), devices: Vec::new(), interfaces };
        let ia_address = ia_address.map(|it| it.parse().unwrap());
        find(&Hosts::parse(hosts).unwrap(), &node, ia_address).map_err(|failure| failure.error)
    }

    #[test]
    fn a_node_is_found_by_its_name_or_any_of_its_addresses() {
        assert_eq!(place("n[5-8]", None), Ok(2));
        assert_eq!(place("192.0.2.[6-9]", None), Ok(1));
        assert_eq!(place("2001:db8::[4-7]", Some("198.51.100.1")), Ok(3));
        assert_eq!(place("127.0.0.[1-3]", Some("127.0.0.3")), Ok(2));
    }

    #[test]
    fn no_match_and_two_matches_are_errors() {
        assert!(place("192.0.2.[1-2]", None).unwrap_err().contains("n7.example (192.0.2.7, "));
        assert!(place("192.0.2.7,2001:db8::7", None).unwrap_err().starts_with("both "));
    }
}
