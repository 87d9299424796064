//! Chooses the device, the port, the GID and the partition of an scm or ucm entry.
#![forbid(unsafe_code)]

use std::{fs, sync::Arc};

use dapl_cm::{Gid, Mtu, QpAddress};
use rdma_sys::ibv_port_state::IBV_PORT_ACTIVE;

use crate::{
    config::{
        Manager, Parameters,
        scm_ucm::{self, PathTuning},
    },
    error::{AddressFault, Error, Param, Result},
    transport::{
        Fabric,
        local_addr::unusable,
        verbs::{
            ah::{GlobalRoute, Path},
            context::devices_to_open,
            device::{Device, Port},
        },
    },
};

/// Our end of every path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalPort {
    pub number: u8,
    /// 0 on RoCE.
    pub lid: u16,
    /// The GID in our address blocks, which a stock peer sends to.
    pub block_gid: IndexedGid,
    /// The GID that we offer to a daplrs peer.
    pub preferred_gid: IndexedGid,
    pub pkey_index: u16,
    pub mtu: Mtu,
    pub tuning: PathTuning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexedGid {
    pub index: u8,
    pub gid: Gid,
}

/// Opens the port that an entry names. Port 0 is the device's first active one, and `auto` is the
/// first device that has one.
pub fn open_port(parameters: &Parameters) -> Result<Port> {
    let Parameters { place, port: wanted, manager, .. } = parameters;
    let mut names = devices_to_open(place)?;
    if place != "auto" {
        if !names.contains(place) {
            let (manager, names) = (manager.name(), names.join(", "));
            let reason = format!("cm={manager} takes an RDMA device, and this host has {names}");
            return Err(unusable(place, &reason));
        }
        names = vec![place.clone()];
    }
    let mut reason = "the device has no such port";
    for name in names {
        let device = Arc::new(Device::open(&name)?);
        if device.is_iwarp && place != "auto" {
            log::error!(
                "cm={} needs InfiniBand or RoCE, and {name} is an iWARP device",
                manager.name()
            );
            return Err(Error::NotSupported);
        }
        let numbers =
            (1..=device.attr.phys_port_cnt).filter(|number| [0, *number].contains(wanted));
        for number in numbers {
            let port = Port::open(&device, number)?;
            if port.attr.state == IBV_PORT_ACTIVE && !device.is_iwarp {
                return Ok(port);
            }
            reason = "no InfiniBand or RoCE port of that name is active";
        }
    }
    Err(unusable(place, reason))
}

impl LocalPort {
    pub fn new(port: &Port, parameters: &Parameters) -> Result<Self> {
        let is_roce = port.fabric() == Fabric::Roce;
        let first_gid = gid_at(port, parameters.gid_index.unwrap_or(0))?;
        let may_choose = is_roce && parameters.gid_index.is_none();
        let preferred_gid = may_choose.then(|| routable_gid(port)).flatten().unwrap_or(first_gid);
        let mut tuning = PathTuning::from_environment();
        tuning.global_routing |= is_roce;
        // 0 stands for no timeout, which is longer than any.
        if tuning.ack_timer != 0 {
            tuning.ack_timer = tuning.ack_timer.max(port.device.attr.local_ca_ack_delay).min(31);
        }
        Ok(Self {
            number: port.number,
            lid: if is_roce { 0 } else { port.attr.lid },
            // The stock ucm cannot run on RoCE, so no ucm peer needs GID 0.
            block_gid: if parameters.manager == Manager::Ucm { preferred_gid } else { first_gid },
            preferred_gid,
            pkey_index: pkey_index(port)?,
            mtu: Mtu::at_most(port.mtu().min(tuning.max_mtu.unwrap_or(u32::MAX))),
            tuning,
        })
    }

    pub fn address_of(&self, qpn: u32) -> QpAddress {
        QpAddress { lid: self.lid, qpn, gid: self.block_gid.gid }
    }

    /// The path for a connection's data. `own_gid` is one of our two.
    pub fn path(&self, own_gid: Gid, peer: QpAddress) -> Path {
        let PathTuning { service_level, global_routing, hop_limit, traffic_class, .. } =
            self.tuning;
        let source =
            if own_gid == self.block_gid.gid { self.block_gid } else { self.preferred_gid };
        let grh =
            GlobalRoute { gid: peer.gid, source_gid_index: source.index, hop_limit, traffic_class };
        Path { port: self.number, lid: peer.lid, service_level, grh: global_routing.then_some(grh) }
    }

    /// The path for ucm's own messages. On InfiniBand the peer's GID is not known.
    pub fn message_path(&self, peer: QpAddress) -> Path {
        let path = self.path(self.block_gid.gid, peer);
        if self.lid == 0 { path } else { Path { grh: None, ..path } }
    }

    /// The MTU of a connection with a peer that states `theirs`.
    pub fn agreed_mtu(&self, theirs: Option<Mtu>) -> Mtu {
        let assumed = if self.tuning.max_mtu.is_some() { self.mtu } else { Mtu::ASSUMED };
        self.mtu.min(theirs.unwrap_or(assumed))
    }
}

fn gid_at(port: &Port, index: u8) -> Result<IndexedGid> {
    port.gid(index).map(|gid| IndexedGid { index, gid }).ok_or_else(|| {
        log::error!("port {} of {} has no GID at index {index}", port.number, port.device.name);
        Error::InvalidAddress(AddressFault::Unreachable)
    })
}

/// A RoCE port's first GID is link-local and often RoCE v1, so its packets pass no router.
fn routable_gid(port: &Port) -> Option<IndexedGid> {
    let is_v2 = |index| {
        let (device, port) = (&port.device.name, port.number);
        let file = format!("/sys/class/infiniband/{device}/ports/{port}/gid_attrs/types/{index}");
        fs::read_to_string(file).is_ok_and(|kind| kind.trim() == "RoCE v2")
    };
    let is_routable = |gid: Gid| match gid.to_ipv4_mapped() {
        Some(ip) => !ip.is_link_local(),
        None => !gid.is_unicast_link_local(),
    };
    let indices = (0..=u8::MAX).take(port.attr.gid_tbl_len.try_into().unwrap_or(0));
    let gids = indices.filter_map(|index| Some(IndexedGid { index, gid: port.gid(index)? }));
    let mut first_ipv6 = None;
    for found in gids.filter(|found| is_routable(found.gid) && is_v2(found.index)) {
        if found.gid.to_ipv4_mapped().is_some() {
            return Some(found);
        }
        first_ipv6.get_or_insert(found);
    }
    first_ipv6
}

fn pkey_index(port: &Port) -> Result<u16> {
    let refuse = |reason: String| {
        log::error!("cannot open port {} of {}: {reason}", port.number, port.device.name);
        Error::Invalid(Param::Unnamed)
    };
    let Some(wanted) = scm_ucm::partition_key().map_err(refuse)? else { return Ok(0) };
    let index = port.pkeys().position(|key| key == wanted).ok_or_else(|| {
        // The membership bit alone makes no key.
        let keys = port.pkeys().filter(|key| key & 0x7fff != 0).map(|key| format!("{key:#06x}"));
        let keys = keys.collect::<Vec<_>>().join(", ");
        refuse(format!("DAPL_IB_PKEY is {wanted:#06x}, and the port's partition keys are {keys}"))
    })?;
    Ok(index as u16)
}
