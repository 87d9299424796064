//! Resolves an entry's `WHERE` to local addresses. Only this host's own name can reach a name server.

use std::{
    ffi::CString,
    io,
    net::{IpAddr, SocketAddr, SocketAddrV6, ToSocketAddrs},
};

use dat_conf::Subnet;

use crate::{
    error::{AddressFault, Error, Resource, Result},
    logging::ADAPTER,
    sys,
};

/// What `WHERE` turned out to be. Addresses have port 0 and come best first; there is at least one.
pub enum LocalAddr {
    /// An address, a subnet, an interface or this host's name: take the first address that works.
    Addresses(Vec<SocketAddr>),
    /// A device of the transport: take the first of this host's addresses that it serves.
    Device(Vec<SocketAddr>),
    /// `auto`: the transport chooses among this host's addresses.
    Auto(Vec<SocketAddr>),
}

impl LocalAddr {
    pub fn resolve(place: &str, is_device: impl FnOnce(&str) -> bool) -> Result<Self> {
        let local = local_addresses()?;
        let those = |wanted: &dyn Fn(&str, IpAddr) -> bool, or_else: &str| {
            let found = local.iter().filter(|(interface, address)| wanted(interface, address.ip()));
            let found: Vec<_> = found.map(|(_, address)| *address).collect();
            if found.is_empty() { Err(unusable(place, or_else)) } else { Ok(found) }
        };
        let all = || those(&|_, _| true, "this host has no address");
        let (host, zone) = place.split_once('%').map_or((place, None), |(h, z)| (h, Some(z)));
        if let Ok(wanted) = host.parse::<IpAddr>() {
            if wanted.is_loopback() {
                return Ok(Self::Addresses(vec![(wanted, 0).into()]));
            }
            let matches = |name: &str, ip| ip == wanted && zone.is_none_or(|zone| zone == name);
            those(&matches, "no interface of this host has that address").map(Self::Addresses)
        } else if let Ok(Some(subnet)) = Subnet::of(place) {
            those(&|_, ip| subnet.contains(ip), "this host has no address in that subnet")
                .map(Self::Addresses)
        } else if is_interface(place) {
            those(&|name, _| name == place, "the interface has no address").map(Self::Addresses)
        } else if is_device(place) {
            all().map(Self::Device)
        } else if place == "auto" {
            all().map(Self::Auto)
        } else if is_host_name(place) {
            let named = (place, 0).to_socket_addrs().map_or(Vec::new(), Iterator::collect);
            let is_named = |ip| named.iter().any(|address| address.ip() == ip);
            // Debian names the host 127.0.1.1, which no interface lists.
            let loopback = named.iter().find(|address| address.ip().is_loopback());
            match loopback {
                Some(&address) if !local.iter().any(|(_, own)| is_named(own.ip())) => {
                    Ok(Self::Addresses(vec![address]))
                }
                _ => those(&|_, ip| is_named(ip), "the name stands for no address of this host")
                    .map(Self::Addresses),
            }
        } else {
            Err(unusable(place, "not an address, interface or RDMA device, nor this host's name"))
        }
    }
}

/// Logs why `place` cannot be opened. Consumers try entries in turn, so this is no warning.
pub fn unusable(place: &str, reason: &str) -> Error {
    log::debug!(target: ADAPTER, "cannot open \"{place}\": {reason}");
    Error::InvalidAddress(AddressFault::Unreachable)
}

/// With their interfaces' names. IPv4 before IPv6; link-local, then loopback addresses last.
/// Among addresses of one kind, those of interfaces that are up come first.
pub fn local_addresses() -> Result<Vec<(String, SocketAddr)>> {
    let mut interfaces = if_addrs::get_if_addrs()
        .map_err(Error::lacking(Resource::Device, "list the network interfaces"))?;
    interfaces.sort_by_key(|it| {
        (it.is_loopback(), it.is_link_local(), it.ip().is_ipv6(), !it.is_oper_up())
    });
    let scoped = |interface: if_addrs::Interface| {
        let address = match interface.ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, interface.index.unwrap_or(0)).into()
            }
            ip => SocketAddr::new(ip, 0),
        };
        (interface.name, address)
    };
    Ok(interfaces.into_iter().map(scoped).collect())
}

fn is_interface(name: &str) -> bool {
    // SAFETY: the name ends in NUL and outlives the call.
    CString::new(name).is_ok_and(|name| unsafe { libc::if_nametoindex(name.as_ptr()) } != 0)
}

fn is_host_name(name: &str) -> bool {
    let own = sys::host_name();
    let short = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
    name == "localhost" || short(name) == short(&own)
}

/// Whether a failed bind or listen means that the port is in use. One that needs privileges counts
/// as such, so that a consumer that searches goes on.
pub fn is_port_taken(cause: &io::Error) -> bool {
    let code = cause.raw_os_error();
    matches!(code, Some(libc::EADDRINUSE | libc::EADDRNOTAVAIL | libc::EBUSY | libc::EACCES))
}
