//! A device, as all the adapters that are open on it share it: librdmacm opens each only once.

use std::{
    io, mem,
    net::SocketAddr,
    os::fd::BorrowedFd,
    sync::{Arc, Weak},
};

use dat_sys::{DAT_RESOURCE_DEVICE, DAT_RESOURCE_TEP};
use rdma_sys::*;
use rustc_hash::FxHashMap;
use rustix_futex_sync::Mutex;

use super::{
    Raw, assist,
    asynchronous::Asynchronous,
    cm::{EventChannel, Id},
    dialer::Dialer,
    probe::name_of,
    service::Route,
    set_nonblocking,
    trials::Trials,
    verbs_result,
};
use crate::{
    error::{Error, Result},
    sys::Clock,
    transport::{Fault, Observer, Operation},
};

const SOFT_IWARP_VENDOR: u32 = 0x62_6d74;
const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
/// hfi1 and qib.
const OMNI_PATH_VENDOR: u32 = 0x1175;

/// rdma-core 44 takes soft-iWARP's mmap offset 0x90000 for invalid, so the queue that lands there
/// cannot be made. A first completion queue of this size covers that offset.
const SOFT_IWARP_SPACER: i32 = 24 * 1024;

/// No adapter comes near this.
const LARGEST_INLINE: u32 = 1 << 16;

pub struct Device {
    pub context: Raw<ibv_context>,
    pub name: String,
    pub stated: ibv_device_attr,
    pub is_iwarp: bool,
    pub is_soft_iwarp: bool,
    /// The driver posts a request with write(2), which is a cancellation point.
    pub posts_by_write: bool,
    pub segments: SegmentLimits,
    pub windows: WindowKinds,
    pub events: Arc<EventChannel>,
    pub asynchronous: Asynchronous,
    pub dialer: Dialer,
    /// Moves held work on.
    pub clock: Clock,
    /// Who gets the events of an identifier, a queue pair or a shared queue, by its key.
    pub routes: Mutex<FxHashMap<usize, Route>>,
    observers: Mutex<Vec<Weak<Observer<Fault>>>>,
    trials: Trials,
    /// Keeps the device open in librdmacm, and hears of its removal. Dropped last.
    pub anchor: Id,
}

/// How many segments the device itself takes.
#[derive(Clone, Copy)]
pub struct SegmentLimits {
    /// Never more than `others`.
    pub reads: u32,
    /// Of the receives of a shared queue.
    pub shared: u32,
    pub others: u32,
}

impl SegmentLimits {
    fn new(stated: &ibv_device_attr, is_iwarp: bool) -> Self {
        let others = stated.max_sge.max(1);
        let reads = match stated.max_sge_rd {
            // An iWARP read names one buffer on the wire.
            _ if is_iwarp => 1,
            // Some drivers leave it unset.
            ..=0 => others,
            reads => reads.min(others),
        };
        let shared = if stated.max_srq_sge > 0 { stated.max_srq_sge } else { others };
        let [reads, shared, others] = [reads, shared, others].map(i32::cast_unsigned);
        Self { reads, shared, others }
    }

    /// Of every operation. Lists up to this long that the device does not take are split or staged.
    pub fn offered(self) -> u32 {
        self.reads.min(self.shared).max(assist::SEGMENTS)
    }

    pub fn need_staging(self) -> bool {
        self.shared.min(self.others) < assist::SEGMENTS
    }

    pub fn of<W>(self, operation: &Operation<'_, W>) -> usize {
        (if matches!(operation, Operation::Read(_)) { self.reads } else { self.others }) as usize
    }
}

#[derive(Clone, Copy)]
pub struct WindowKinds {
    /// Type 1. Not used where windows ignore their bounds, since a registration then does better.
    pub shared: bool,
    /// Type 2.
    pub bound_to_channel: bool,
    /// Soft-RoCE checks an access against the window's region only, and not against its range.
    pub ignore_bounds: bool,
}

impl Device {
    pub fn open(address: SocketAddr) -> Result<Self> {
        Self::try_open(address, Asynchronous::new()?)
            .map_err(Error::lacking(DAT_RESOURCE_DEVICE, "open the RDMA device"))
    }

    fn try_open(address: SocketAddr, asynchronous: Asynchronous) -> io::Result<Self> {
        let events = EventChannel::new()?;
        let anchor = Id::bind(&events, address, ibv_qp_type::IBV_QPT_UD)?;
        let (context, _) = anchor.device().ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the anchor keeps the context open, and zeroes are valid attributes.
        let (stated, has_windows) = unsafe {
            let (mut stated, raw): (ibv_device_attr, _) = (mem::zeroed(), context.get());
            verbs_result(ibv_query_device(raw, &mut stated))?;
            (stated, (*raw).ops.alloc_mw.is_some())
        };
        let has = |flags: ibv_device_cap_flags| {
            has_windows && stated.max_mw > 0 && stated.device_cap_flags & flags.0 != 0
        };
        let is_iwarp = anchor.is_iwarp();
        let is_soft_iwarp = stated.vendor_id == SOFT_IWARP_VENDOR;
        let ignore_bounds = stated.vendor_id == SOFT_ROCE_VENDOR;
        let device = Self {
            context,
            name: name_of(context),
            stated,
            is_iwarp,
            is_soft_iwarp,
            posts_by_write: matches!(
                stated.vendor_id,
                SOFT_IWARP_VENDOR | SOFT_ROCE_VENDOR | OMNI_PATH_VENDOR
            ),
            segments: SegmentLimits::new(&stated, is_iwarp),
            windows: WindowKinds {
                shared: has(ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW) && !ignore_bounds,
                bound_to_channel: has(ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW_TYPE_2A
                    | ibv_device_cap_flags::IBV_DEVICE_MEM_WINDOW_TYPE_2B),
                ignore_bounds,
            },
            events,
            asynchronous,
            dialer: Dialer::default(),
            clock: Clock::default(),
            routes: Mutex::default(),
            observers: Mutex::default(),
            trials: Trials::new(context, if is_soft_iwarp { SOFT_IWARP_SPACER } else { 1 })?,
            anchor,
        };
        set_nonblocking(device.asynchronous_descriptor())?;
        Ok(device)
    }

    pub fn asynchronous_descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context is.
        unsafe { BorrowedFd::borrow_raw((*self.context.get()).async_fd) }
    }

    pub fn route(&self, key: usize, route: Route) {
        let _before = self.routes.lock().insert(key, route);
    }

    /// Comes before the object is destroyed, since another may then get its key.
    pub fn unroute(&self, key: usize) {
        // Dropped outside the lock: it may hold the last reference to an identifier.
        let _route = self.routes.lock().remove(&key);
    }

    pub fn subscribe(&self, observer: &Arc<Observer<Fault>>) {
        let mut observers = self.observers.lock();
        observers.retain(|known| known.strong_count() > 0);
        observers.push(Arc::downgrade(observer));
    }

    /// Tells each adapter once.
    pub fn fail(&self, why: &str) {
        let observers = mem::take(&mut *self.observers.lock());
        let fault = Fault(format!("{}: {why}", self.name));
        observers.iter().filter_map(Weak::upgrade).for_each(|it| it.notify(fault.clone()));
    }

    /// The most of `wanted` that the device takes inline.
    pub fn largest_inline(&self, wanted: u32, qp_type: ibv_qp_type::Type) -> u32 {
        let smallest = ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: wanted.min(LARGEST_INLINE),
        };
        self.trials.fit_inline(smallest, qp_type).unwrap_or(0)
    }

    /// `wanted`, with a smaller inline size if the device cannot combine that with the rest.
    pub fn prove(&self, wanted: ibv_qp_cap, qp_type: ibv_qp_type::Type) -> Result<ibv_qp_cap> {
        let max_inline_data = self.trials.fit_inline(wanted, qp_type).map_err(|cause| {
            log::error!(
                "{} refuses queues of {} requests with {} segments and {} receives with {}: {cause}",
                self.name,
                wanted.max_send_wr,
                wanted.max_send_sge,
                wanted.max_recv_wr,
                wanted.max_recv_sge,
            );
            Error::resources(DAT_RESOURCE_TEP)
        })?;
        Ok(ibv_qp_cap { max_inline_data, ..wanted })
    }
}
