//! An open device and its ports. Opening one needs only its name: no rdma_cm, and no IP address.

use std::{
    io, mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dapl_cm::Gid;
use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    async_events::AsyncEvents, context::Context, probe::Probe, quirks::Quirks, sgl::SgeLimits,
    shortage::lacking_locked, verbs_result,
};
use crate::{
    error::{Error, Resource, Result},
    sys::TimerThread,
    transport::{DeviceFault, EventHandler, Fabric},
};

const IBV_LINK_LAYER_ETHERNET: u8 = 2;

/// An open device. The adapters that are open on it may share one.
pub struct Device {
    pub name: String,
    pub attr: ibv_device_attr,
    pub is_iwarp: bool,
    pub quirks: Quirks,
    pub max_sge: SgeLimits,
    pub mw_types: MwTypes,
    pub async_events: AsyncEvents,
    /// Retries the requests that wait in a send backlog.
    pub timer: TimerThread,
    fault_handlers: Mutex<Vec<Weak<EventHandler<DeviceFault>>>>,
    has_failed: AtomicBool,
    pub probe: Probe,
    pub context: Arc<Context>,
}

/// The types of memory window that we use on a device.
#[derive(Clone, Copy)]
pub struct MwTypes {
    /// Serves every QP of its PD. Unused with [`Quirks::mw_ignores_bounds`], where a separate MR
    /// protects the memory better.
    pub type_1: bool,
    /// Serves one QP, whose peer may invalidate it.
    pub type_2: bool,
}

/// A physical port of an open device.
pub struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    /// As it was when the port was opened.
    pub attr: ibv_port_attr,
}

impl Port {
    pub fn open(device: &Arc<Device>, number: u8) -> Result<Self> {
        let attr = device.context.query_port(number);
        let attr = attr.map_err(Error::lacking(Resource::Device, "open the RDMA device"))?;
        Ok(Self { device: device.clone(), number, attr })
    }

    pub fn fabric(&self) -> Fabric {
        match self.attr.link_layer {
            _ if self.device.is_iwarp => Fabric::Iwarp,
            IBV_LINK_LAYER_ETHERNET => Fabric::Roce,
            _ => Fabric::InfiniBand,
        }
    }

    /// In bytes.
    pub fn mtu(&self) -> u32 {
        128 << self.attr.active_mtu.min(ibv_mtu::IBV_MTU_4096)
    }

    /// `None` for an index that has no GID.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        // SAFETY: the context is open, and any bytes are a valid GID.
        let gid = unsafe {
            let mut gid: ibv_gid = mem::zeroed();
            let context = self.device.context.raw();
            verbs_result(ibv_query_gid(context, self.number, index.into(), &mut gid)).ok()?;
            Gid::from(gid.raw)
        };
        (!gid.is_unspecified()).then_some(gid)
    }

    /// The partition keys, by index. An index that has none holds 0.
    pub fn pkeys(&self) -> impl Iterator<Item = u16> {
        (0..self.attr.pkey_tbl_len).map(|index| {
            let mut key = 0;
            // SAFETY: the context is open. On failure the key stays 0.
            unsafe {
                ibv_query_pkey(self.device.context.raw(), self.number, index.into(), &mut key)
            };
            u16::from_be(key)
        })
    }
}

impl Device {
    pub fn open(name: &str) -> Result<Self> {
        Self::try_open(name, AsyncEvents::new()?)
            .map_err(lacking_locked(Resource::Device, "open the RDMA device"))
    }

    fn try_open(name: &str, async_events: AsyncEvents) -> io::Result<Self> {
        let context = Arc::new(Context::open(name)?);
        let (attr, is_iwarp) = (context.query_device()?, context.is_iwarp());
        let quirks = Quirks::of(&attr, is_iwarp);
        let probe = Probe::new(&context, quirks)?;
        let has_mws = |flags: ibv_device_cap_flags, mw_type| {
            let is_claimed = attr.max_mw > 0 && attr.device_cap_flags & flags.0 != 0;
            if is_claimed { probe.has_mws(mw_type) } else { Ok(false) }
        };
        let type_2 = ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A
            | ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
        let mw_types = MwTypes {
            type_1: !quirks.mw_ignores_bounds
                && has_mws(
                    ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW,
                    ibv_mw_type::IBV_MW_TYPE_1,
                )?,
            type_2: has_mws(type_2, ibv_mw_type::IBV_MW_TYPE_2)?,
        };
        Ok(Self {
            name: name.into(),
            attr,
            is_iwarp,
            quirks,
            max_sge: SgeLimits::new(&attr, is_iwarp),
            mw_types,
            async_events,
            timer: TimerThread::default(),
            fault_handlers: Mutex::default(),
            has_failed: AtomicBool::new(false),
            probe,
            context,
        })
    }

    /// The device holds `handler` weakly.
    pub fn add_fault_handler(&self, handler: &Arc<EventHandler<DeviceFault>>) {
        let mut handlers = self.fault_handlers.lock();
        handlers.retain(|known| known.strong_count() > 0);
        handlers.push(Arc::downgrade(handler));
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Notifies each fault handler that has not been notified of an earlier fault.
    pub fn report_fault(&self, why: &str) {
        self.has_failed.store(true, Relaxed);
        let handlers = mem::take(&mut *self.fault_handlers.lock());
        let fault = DeviceFault(format!("{}: {why}", self.name));
        for handler in handlers.iter().filter_map(Weak::upgrade) {
            handler.notify(fault.clone());
        }
    }
}
