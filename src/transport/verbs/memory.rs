//! Protection domains, memory regions and memory windows.

use std::{
    io,
    ops::Range,
    ptr,
    sync::{Arc, Weak},
};

use dat_sys::{DAT_RESOURCE_MEMORY_REGION, DAT_RESOURCE_PROTECTION_DOMAIN};
use rdma_sys::*;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use rustix_futex_sync::{Mutex, RwLock, RwLockReadGuard};

use super::{Raw, destroy, device::Device};
use crate::{
    error::{Error, Result},
    sys::without_cancellation,
    transport::{Access, Keys, Segment},
};

pub struct Zone {
    pub(super) raw: Raw<ibv_pd>,
    pub(super) device: Arc<Device>,
    /// Empty unless the device needs staging.
    listed: RwLock<Listed>,
}

/// The consumer's regions by local key, each with its range and whether it may be written. When we
/// copy a segment for the device, we make the device's checks.
#[derive(Default)]
pub struct Listed(FxHashMap<u32, (Range<u64>, bool)>);

impl Listed {
    pub fn allow(&self, segment: &Segment, is_write: bool) -> bool {
        let &Segment { virtual_address: start, segment_length, lmr_context } = segment;
        self.0.get(&lmr_context).is_some_and(|(range, is_writable)| {
            let fits = range.contains(&start) && u64::from(segment_length) <= range.end - start;
            fits && (*is_writable || !is_write)
        })
    }
}

impl Zone {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        // SAFETY: the device keeps its context open.
        let raw = Raw::new(unsafe { ibv_alloc_pd(device.context.get()) }).map_err(
            Error::lacking(DAT_RESOURCE_PROTECTION_DOMAIN, "create a protection domain"),
        )?;
        Ok(Self { raw, device: device.clone(), listed: RwLock::default() })
    }

    /// No region is dropped while this is held.
    pub(super) fn listed(&self) -> RwLockReadGuard<'_, Listed> {
        self.listed.read()
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        // SAFETY: all that is made in a zone holds it.
        destroy("a protection domain", || unsafe { ibv_dealloc_pd(self.raw.get()) });
    }
}

pub struct Region {
    raw: Raw<ibv_mr>,
    /// Whether memory windows may be bound to it.
    binds: bool,
    zone: Arc<Zone>,
}

fn flags(access: Access) -> u32 {
    let rights = [
        (access.local_write, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE),
        (access.remote_read, ibv_access_flags::IBV_ACCESS_REMOTE_READ),
        (access.remote_write, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE),
        (access.remote_atomic, ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC),
    ];
    rights.iter().filter(|(given, _)| *given).map(|(_, flag)| flag.0).sum()
}

impl Region {
    pub fn new(zone: &Arc<Zone>, range: Range<u64>, access: Access) -> Result<Self> {
        let region = Self::unlisted(zone, range.clone(), access)?;
        if zone.device.segments.need_staging() {
            zone.listed.write().0.insert(region.key(), (range, access.local_write));
        }
        Ok(region)
    }

    fn key(&self) -> u32 {
        // SAFETY: the region is alive, and its keys never change.
        unsafe { (*self.raw.get()).lkey }
    }

    /// For memory of our own, which no segment of the consumer's may name.
    pub(super) fn unlisted(zone: &Arc<Zone>, range: Range<u64>, access: Access) -> Result<Self> {
        let kinds = zone.device.windows;
        // The kernel counts the right to bind as write access, which read-only memory cannot give.
        let binds = access.local_write && (kinds.shared || kinds.bound_to_channel);
        let flags = flags(access) | if binds { ibv_access_flags::IBV_ACCESS_MW_BIND.0 } else { 0 };
        let start = ptr::with_exposed_provenance_mut(range.start as usize);
        let length = (range.end - range.start) as usize;
        // SAFETY: the zone is alive, and the kernel checks the range.
        let register = || unsafe { ibv_reg_mr(zone.raw.get(), start, length, flags.cast_signed()) };
        // A post comes here for a staging buffer.
        let raw = Raw::new(without_cancellation(register));
        Ok(Self { raw: raw.map_err(|cause| refusal(&range, &cause))?, binds, zone: zone.clone() })
    }
}

fn refusal(range: &Range<u64>, cause: &io::Error) -> Error {
    let what = format!("cannot register {} bytes at {:#x}", range.end - range.start, range.start);
    match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::EFAULT), _) => {
            log::error!("{what}: they are not all mapped with the rights asked for");
            return Error::UNMAPPED;
        }
        (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit)) => log::error!(
            "{what}: {cause}; the locked-memory limit (ulimit -l) is {} KiB for all registrations",
            limit / 1024
        ),
        _ => log::error!("{what}: {cause}"),
    }
    Error::resources(DAT_RESOURCE_MEMORY_REGION)
}

impl Keys for Arc<Region> {
    fn local_key(&self) -> u32 {
        self.key()
    }

    fn remote_key(&self) -> u32 {
        // SAFETY: the region is alive, and its keys never change.
        unsafe { (*self.raw.get()).rkey }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.zone.listed.write().0.remove(&self.key());
        // SAFETY: each window holds its region.
        destroy("a memory region", || unsafe { ibv_dereg_mr(self.raw.get()) });
    }
}

#[derive(Clone)]
pub enum Window {
    Device(Arc<DeviceWindow>),
    /// A registration of the range, where no memory window can be had that keeps to it. It needs no bind.
    Region(Arc<Region>),
}

pub struct DeviceWindow {
    /// `None` once its queue pair is gone.
    raw: Mutex<Option<Raw<ibv_mw>>>,
    key: u32,
    is_for_channel: bool,
    range: Range<u64>,
    access: Access,
    region: Arc<Region>,
}

/// The windows that are tied to one queue pair. Devices do not destroy it while one is bound.
#[derive(Default)]
pub struct TiedWindows(Mutex<Vec<Weak<DeviceWindow>>>);

impl TiedWindows {
    pub fn close_all(&self) {
        self.0.lock().drain(..).filter_map(|window| window.upgrade()).for_each(|it| it.close());
    }
}

impl Window {
    pub fn new(
        region: &Arc<Region>,
        range: Range<u64>,
        access: Access,
        tied: Option<&TiedWindows>,
    ) -> Result<Self> {
        let (zone, kinds) = (&region.zone, region.zone.device.windows);
        let tied = tied.filter(|_| kinds.bound_to_channel);
        let kind = match tied {
            Some(_) if region.binds => ibv_mw_type::IBV_MW_TYPE_2,
            None if region.binds && kinds.shared => ibv_mw_type::IBV_MW_TYPE_1,
            _ => return Ok(Self::Region(Arc::new(Region::new(zone, range, access)?))),
        };
        // Only a window can be invalidated by the peer, so this one gets a region with its own bounds.
        let region = if kinds.ignore_bounds {
            let local = Access { local_write: true, ..Access::default() };
            Arc::new(Region::new(zone, range.clone(), local)?)
        } else {
            region.clone()
        };
        // SAFETY: the zone is alive.
        let raw = unsafe { ibv_alloc_mw(zone.raw.get(), kind) }.unwrap_or(ptr::null_mut());
        let raw = Raw::new(raw)
            .map_err(Error::lacking(DAT_RESOURCE_MEMORY_REGION, "create a memory window"))?;
        // SAFETY: the window is new and ours.
        let first_key = unsafe { (*raw.get()).rkey };
        let window = Arc::new(DeviceWindow {
            raw: Mutex::new(Some(raw)),
            // A bind takes the next value of the low byte. For type 1, `ibv_bind_mw` does the same.
            key: first_key & !0xff | first_key.wrapping_add(1) & 0xff,
            is_for_channel: tied.is_some(),
            range,
            access: Access { local_write: false, ..access },
            region,
        });
        if let Some(TiedWindows(tied)) = tied {
            let mut tied = tied.lock();
            tied.retain(|known| known.strong_count() > 0);
            tied.push(Arc::downgrade(&window));
        }
        Ok(Self::Device(window))
    }
}

impl DeviceWindow {
    /// Posts the bind, and returns what the verb does.
    ///
    /// # Safety
    /// `queue_pair` is alive and in the window's zone.
    pub unsafe fn bind(&self, queue_pair: *mut ibv_qp, wr_id: u64, send_flags: u32) -> i32 {
        let raw = self.raw.lock();
        let Some(window) = raw.map(Raw::get) else { return libc::EINVAL };
        let bind_info = ibv_mw_bind_info {
            mr: self.region.raw.get(),
            addr: self.range.start,
            length: self.range.end - self.range.start,
            mw_access_flags: flags(self.access),
        };
        // SAFETY: the caller's promise; we hold the window and its region. Zeroes are a valid request.
        unsafe {
            if !self.is_for_channel {
                return ibv_bind_mw(
                    queue_pair,
                    window,
                    &mut ibv_mw_bind { wr_id, send_flags, bind_info },
                );
            }
            let opcode = ibv_wr_opcode::IBV_WR_BIND_MW;
            let mut request = ibv_send_wr { wr_id, opcode, send_flags, ..std::mem::zeroed() };
            request.bind_mw_tso_union.bind_mw = bind_mw_t { mw: window, rkey: self.key, bind_info };
            ibv_post_send(queue_pair, &mut request, &mut ptr::null_mut())
        }
    }

    fn close(&self) {
        if let Some(raw) = self.raw.lock().take() {
            // SAFETY: the window was alive until now. A bind that names it later just fails.
            destroy("a memory window", || unsafe { ibv_dealloc_mw(raw.get()) });
        }
    }
}

impl Drop for DeviceWindow {
    fn drop(&mut self) {
        self.close();
    }
}

impl Keys for Window {
    fn local_key(&self) -> u32 {
        match self {
            Self::Device(window) => window.region.local_key(),
            Self::Region(region) => region.local_key(),
        }
    }

    fn remote_key(&self) -> u32 {
        match self {
            Self::Device(window) => window.key,
            Self::Region(region) => region.remote_key(),
        }
    }
}
