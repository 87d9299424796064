//! Memory windows.

use std::{
    ops::Range,
    ptr,
    sync::{Arc, Weak},
};

use rdma_sys::*;
use rustix_futex_sync::Mutex;

use super::{
    Raw, destroy,
    mr::{Mr, access_flags},
    qp::Qp,
};
use crate::{
    error::{Error, Resource, Result},
    transport::{Access, Keys},
};

/// The longest range that mlx5 binds a window to.
const MAX_BIND_LENGTH: u64 = 1 << 31;

#[derive(Clone)]
pub enum Mw {
    Device(Arc<DeviceMw>),
    /// An MR over the window's range, for a device that lacks a suitable type of window. It needs
    /// no bind.
    Mr(Arc<Mr>),
}

pub struct DeviceMw {
    /// `None` once the QP of a type 2 window is gone.
    raw: Mutex<Option<Raw<ibv_mw>>>,
    rkey: u32,
    is_type_2: bool,
    range: Range<u64>,
    access: Access,
    mr: Arc<Mr>,
}

/// The type 2 windows of one QP. A device refuses to destroy a QP while one is bound to it.
#[derive(Default)]
pub struct BoundMws(Mutex<Vec<Weak<DeviceMw>>>);

impl BoundMws {
    pub fn dealloc_all(&self) {
        for mw in self.0.lock().drain(..).filter_map(|mw| mw.upgrade()) {
            mw.dealloc();
        }
    }
}

impl Mw {
    /// With `bound_mws`, the window is for that QP alone, if the device has such windows.
    pub fn new(
        mr: &Arc<Mr>,
        range: Range<u64>,
        access: Access,
        bound_mws: Option<&BoundMws>,
    ) -> Result<Self> {
        let (pd, types) = (&mr.pd, mr.pd.device.mw_types);
        let subrange = mr.subrange(range.clone())?;
        let register = |access| Mr::new(pd, &subrange, access).map(Arc::new);
        let bound_mws = bound_mws.filter(|_| types.type_2);
        let mw_type = match bound_mws {
            _ if range.end - range.start > MAX_BIND_LENGTH => {
                return register(access).map(Self::Mr);
            }
            Some(_) if mr.allows_mw_bind => ibv_mw_type::IBV_MW_TYPE_2,
            None if mr.allows_mw_bind && types.type_1 => ibv_mw_type::IBV_MW_TYPE_1,
            _ => return register(access).map(Self::Mr),
        };
        // A separate MR alone would enforce the bounds, but the peer can invalidate only a window.
        // So the window is bound to an MR of exactly its range.
        let mr = if pd.device.quirks.mw_ignores_bounds {
            register(Access { local_write: true, ..Access::default() })?
        } else {
            mr.clone()
        };
        // SAFETY: the PD is alive.
        let raw = unsafe { ibv_alloc_mw(pd.raw.get(), mw_type) }.unwrap_or(ptr::null_mut());
        let raw = Raw::new(raw).map_err(Error::lacking(Resource::Mr, "create a memory window"))?;
        // SAFETY: the window is new and ours.
        let first_rkey = unsafe { (*raw.get()).rkey };
        let mw = Arc::new(DeviceMw {
            raw: Mutex::new(Some(raw)),
            // A bind increments the key's low byte. We choose that for type 2, and `ibv_bind_mw`
            // does for type 1.
            rkey: first_rkey & !0xff | first_rkey.wrapping_add(1) & 0xff,
            is_type_2: bound_mws.is_some(),
            range,
            access: Access { local_write: false, ..access },
            mr,
        });
        if let Some(BoundMws(bound_mws)) = bound_mws {
            let mut bound_mws = bound_mws.lock();
            bound_mws.retain(|known| known.strong_count() > 0);
            bound_mws.push(Arc::downgrade(&mw));
        }
        Ok(Self::Device(mw))
    }
}

impl DeviceMw {
    /// Posts the bind, and returns the verb's result.
    pub fn bind(&self, qp: &Qp, wr_id: u64, send_flags: u32) -> i32 {
        let raw = self.raw.lock();
        let is_same_device = Arc::ptr_eq(qp.device(), &self.mr.pd.device);
        let Some(mw) = raw.map(Raw::get).filter(|_| is_same_device) else { return libc::EINVAL };
        let qp = qp.raw().get();
        let bind_info = ibv_mw_bind_info {
            mr: self.mr.raw.get(),
            addr: self.range.start,
            length: self.range.end - self.range.start,
            mw_access_flags: access_flags(self.access),
        };
        // SAFETY: the QP, the window and its MR are alive and of one device. Zeroes are a valid
        // request.
        unsafe {
            if !self.is_type_2 {
                return ibv_bind_mw(qp, mw, &mut ibv_mw_bind { wr_id, send_flags, bind_info });
            }
            let opcode = ibv_wr_opcode::IBV_WR_BIND_MW;
            let mut wr = ibv_send_wr { wr_id, opcode, send_flags, ..std::mem::zeroed() };
            wr.bind_mw_tso_union.bind_mw = bind_mw_t { mw, rkey: self.rkey, bind_info };
            ibv_post_send(qp, &mut wr, &mut ptr::null_mut())
        }
    }

    fn dealloc(&self) {
        if let Some(raw) = self.raw.lock().take() {
            // SAFETY: the window was alive until now. A bind that names it later just fails.
            destroy("a memory window", || unsafe { ibv_dealloc_mw(raw.get()) });
        }
    }
}

impl Drop for DeviceMw {
    fn drop(&mut self) {
        self.dealloc();
    }
}

impl Keys for Mw {
    fn lkey(&self) -> u32 {
        match self {
            Self::Device(mw) => mw.mr.lkey(),
            Self::Mr(mr) => mr.lkey(),
        }
    }

    fn rkey(&self) -> u32 {
        match self {
            Self::Device(mw) => mw.rkey,
            Self::Mr(mr) => mr.rkey(),
        }
    }
}
