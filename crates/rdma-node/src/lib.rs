//! This node's RDMA devices and network interfaces, as the kernel shows them in sysfs, and the
//! dat.conf entries that suit them.
#![forbid(unsafe_code)]

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use dat_conf::Entry;

pub const IWARP: &str = "iWARP";

#[derive(Default)]
pub struct Node {
    pub host_name: String,
    pub devices: Vec<Device>,
    pub interfaces: Vec<Interface>,
}

pub struct Device {
    pub name: String,
    pub is_soft_iwarp: bool,
    pub ports: Vec<Port>,
}

pub struct Port {
    pub number: u32,
    /// "InfiniBand", "RoCE" or "iWARP".
    pub fabric: &'static str,
    /// Such as "ACTIVE" or "DOWN".
    pub state: String,
    pub interfaces: Vec<String>,
}

pub struct Interface {
    pub name: String,
    /// Link-local ones are left out: every interface has one, and it proves nothing.
    pub addresses: Vec<IpAddr>,
    /// It has been set up, and its link has a carrier.
    pub is_up: bool,
}

impl Node {
    /// What cannot be read counts as absent.
    pub fn discover() -> Self {
        let assigned = if_addrs::get_if_addrs().unwrap_or_default();
        let mut names: Vec<_> = children("/sys/class/net").iter().map(|path| name(path)).collect();
        // An alias such as "eth0:1" has an address but no folder.
        names.extend(assigned.iter().map(|a| a.name.clone()));
        names.sort();
        names.dedup();
        let interface = |name: String| {
            let own = || assigned.iter().filter(|a| a.name == name);
            // sysfs comes second, since it may have been mounted in another network namespace.
            let is_up = own().next().map(|a| a.is_oper_up()).unwrap_or_else(|| {
                !read(format!("/sys/class/net/{name}/operstate")).ends_with("down")
            });
            let addresses = own().filter(|a| !a.is_link_local()).map(|a| a.ip()).collect();
            Interface { name, addresses, is_up }
        };
        Self {
            host_name: read("/proc/sys/kernel/hostname"),
            devices: children("/sys/class/infiniband").iter().map(|path| device(path)).collect(),
            interfaces: names.into_iter().map(interface).collect(),
        }
    }

    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.name == name)
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    pub fn ports(&self) -> impl Iterator<Item = (&Device, &Port)> {
        self.devices.iter().flat_map(|device| device.ports.iter().map(move |port| (device, port)))
    }

    /// The port's interfaces that have an address.
    pub fn addressed<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Interface> {
        let interfaces = port.interfaces.iter().filter_map(|name| self.interface(name));
        interfaces.filter(|interface| !interface.addresses.is_empty())
    }

    /// The ports on which scm and ucm work: those of InfiniBand and RoCE, the active ones first.
    pub fn ib_transport_ports(&self) -> Vec<(&Device, &Port)> {
        let mut ports = self.active_ports_first();
        ports.retain(|(_, port)| port.fabric != IWARP);
        ports
    }

    fn active_ports_first(&self) -> Vec<(&Device, &Port)> {
        let mut ports: Vec<_> = self.ports().collect();
        ports.sort_by_key(|(_, port)| !port.is_active());
        ports
    }

    /// A cma entry for each interface that has an address and an RDMA port. Then a ucm entry, which
    /// needs no address and has UD, for each InfiniBand or RoCE port. In both groups the active
    /// ports come first.
    pub fn entries(&self, library: &str) -> Vec<Entry> {
        self.described_entries(library).into_iter().map(|(_, entry)| entry).collect()
    }

    /// The same, each after a description of its port.
    pub fn described_entries(&self, library: &str) -> Vec<(String, Entry)> {
        let mut entries: Vec<(String, Entry)> = Vec::new();
        for (device, port) in self.active_ports_first() {
            for interface in self.addressed(port) {
                let (name, address) = (&interface.name, interface.addresses[0]);
                let flow = if port.fabric == IWARP { " flow=credits" } else { "" };
                let entry =
                    Entry::ours(&format!("daplrs-{name}"), library, &format!("{name} 0{flow}"));
                let (number, fabric, state) = (port.number, port.fabric, &port.state);
                // The members of a bond share one interface.
                if entries.iter().all(|(_, other)| other.name != entry.name) {
                    let about =
                        format!("{} port {number}: {fabric}, {state}, {address}", device.name);
                    entries.push((about, entry));
                }
            }
        }
        for (Device { name, .. }, Port { number, fabric, state, .. }) in self.ib_transport_ports() {
            let about = format!(
                "{name} port {number}: {fabric}, {state}; ucm has UD and needs no IP address"
            );
            let parameters = format!("{name} {number} cm=ucm");
            entries.push((
                about,
                Entry::ours(&format!("daplrs-{name}-{number}u"), library, &parameters),
            ));
        }
        entries
    }
}

impl Interface {
    pub fn is_loopback(&self) -> bool {
        self.addresses.iter().any(IpAddr::is_loopback)
    }
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }
}

fn device(path: &Path) -> Device {
    let is_iwarp = read(path.join("node_type")).ends_with("RNIC");
    let port = |port: &PathBuf| {
        let number = name(port).parse().ok()?;
        let fabric = match read(port.join("link_layer")).as_str() {
            _ if is_iwarp => IWARP,
            "Ethernet" => "RoCE",
            _ => "InfiniBand",
        };
        // On Ethernet the GID table names the interfaces, VLANs and bonds included. IPoIB
        // interfaces hang from the PCI function, and count its ports from 0.
        let gids = children(port.join("gid_attrs/ndevs"));
        let mut interfaces: Vec<_> = gids.iter().map(read).filter(|n| !n.is_empty()).collect();
        if interfaces.is_empty() {
            let own = |net: &&PathBuf| read(net.join("dev_port")).parse() == Ok(number - 1);
            let all = children(path.join("device/net"));
            interfaces = all.iter().filter(|net| number > 0 && own(net)).map(|n| name(n)).collect();
        }
        interfaces.sort();
        interfaces.dedup();
        let state = read(port.join("state")).rsplit(' ').next().unwrap_or_default().to_owned();
        Some(Port { number, fabric, state, interfaces })
    };
    Device {
        name: name(path),
        is_soft_iwarp: read(path.join("node_desc")).starts_with("Software iWARP"),
        ports: children(path.join("ports")).iter().filter_map(port).collect(),
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The soft devices are all on Ethernet, so an InfiniBand adapter's folder is laid out here.
    #[test]
    fn ipoib_interfaces_belong_to_their_own_port() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("node_type", "1: CA"),
            ("ports/1/link_layer", "InfiniBand"),
            ("ports/1/state", "4: ACTIVE"),
            ("ports/2/link_layer", "InfiniBand"),
            ("ports/2/state", "2: INIT"),
            ("device/net/ib0/dev_port", "0"),
            ("device/net/ib0.8001/dev_port", "0"),
            ("device/net/ib1/dev_port", "1"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let ports = device(root.path()).ports;
        let found: Vec<_> =
            ports.iter().map(|p| (p.fabric, p.is_active(), p.interfaces.join(" "))).collect();
        let wanted =
            [("InfiniBand", true, "ib0 ib0.8001".into()), ("InfiniBand", false, "ib1".into())];
        assert_eq!(found, wanted);
    }
}
