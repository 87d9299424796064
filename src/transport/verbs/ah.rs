//! Paths to other ports, and the address handles that stand for them.

use std::{io, mem, sync::Arc};

use dapl_cm::Gid;
use rdma_sys::*;

use super::{Raw, destroy, pd::Pd};
use crate::transport::Destination;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// Our own.
    pub port: u8,
    pub lid: u16,
    pub service_level: u8,
    pub grh: Option<GlobalRoute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GlobalRoute {
    pub gid: Gid,
    pub source_gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl Path {
    pub fn to_attr(self) -> ibv_ah_attr {
        // SAFETY: the structure holds only integers.
        let mut attr: ibv_ah_attr = unsafe { mem::zeroed() };
        (attr.port_num, attr.dlid, attr.sl) = (self.port, self.lid, self.service_level);
        if let Some(GlobalRoute { gid, source_gid_index, hop_limit, traffic_class }) = self.grh {
            attr.is_global = 1;
            (attr.grh.dgid.raw, attr.grh.sgid_index) = (gid.octets(), source_gid_index);
            (attr.grh.hop_limit, attr.grh.traffic_class) = (hop_limit, traffic_class);
        }
        attr
    }
}

/// An address handle that its PD does not keep: see [`Pd::destination`] for those that it does.
pub struct Ah {
    /// Dropped before the PD.
    pub raw: RawAh,
    _pd: Arc<Pd>,
}

/// Destroys the handle when it is dropped.
pub struct RawAh(Raw<ibv_ah>);

impl Ah {
    /// On RoCE this waits up to a second for the peer's MAC address.
    pub fn new(pd: &Arc<Pd>, path: Path) -> io::Result<Self> {
        // SAFETY: the handle is dropped before our reference to the PD.
        Ok(Self { raw: unsafe { RawAh::new(pd, path) }?, _pd: pd.clone() })
    }
}

impl RawAh {
    /// # Safety
    /// The handle is dropped before the PD is.
    unsafe fn new(pd: &Pd, path: Path) -> io::Result<Self> {
        // SAFETY: the PD is alive.
        Raw::new(unsafe { ibv_create_ah(pd.raw.get(), &mut path.to_attr()) }).map(Self)
    }

    pub fn get(&self) -> *mut ibv_ah {
        self.0.get()
    }
}

impl Drop for RawAh {
    fn drop(&mut self) {
        // SAFETY: its owner keeps it until every send that names it has completed.
        destroy("an address handle", || unsafe { ibv_destroy_ah(self.get()) });
    }
}

impl Pd {
    /// Where the UD QPs of this PD send to reach `qpn` by `path`. It is valid for the PD's life,
    /// and all destinations with one path share one handle. It may wait as [`Ah::new`] does.
    pub fn destination(&self, path: Path, qpn: u32) -> io::Result<Destination> {
        let known = self.address_handles.lock().get(&path).map(RawAh::get);
        let ah = match known {
            Some(ah) => ah,
            None => {
                // SAFETY: the PD drops its handles first.
                let made = unsafe { RawAh::new(self, path) }?;
                self.address_handles.lock().entry(path).or_insert(made).get()
            }
        };
        // SAFETY: the handle lives as long as the PD, and so as long as any QP that may use it.
        Ok(unsafe { Destination::new(ah.cast(), qpn) })
    }
}
