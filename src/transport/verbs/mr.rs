//! Memory regions.

use std::{io, ops::Range, ptr, sync::Arc};

use rdma_sys::*;

use super::{Raw, destroy, pd::Pd, shortage};
use crate::{
    error::{Error, Param, Resource, Result, ensure},
    sys::without_cancellation,
    transport::{Access, ConsumerRange, Keys},
};

pub struct Mr {
    pub(super) raw: Raw<ibv_mr>,
    range: Range<u64>,
    pub(super) allows_mw_bind: bool,
    pub(super) pd: Arc<Pd>,
}

pub fn access_flags(access: Access) -> u32 {
    let rights = [
        (access.local_write, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE),
        (access.remote_read, ibv_access_flags::IBV_ACCESS_REMOTE_READ),
        (access.remote_write, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE),
        (access.remote_atomic, ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC),
    ];
    rights.iter().filter(|(given, _)| *given).map(|(_, flag)| flag.0).sum()
}

impl Mr {
    /// Registers memory of the consumer's.
    pub fn new(pd: &Arc<Pd>, range: &ConsumerRange, access: Access) -> Result<Self> {
        // SAFETY: a `ConsumerRange` may be read and written while it is registered, and the kernel
        // refuses write access to read-only pages. Our `drop` removes the key from the table.
        unsafe {
            let mr = Self::internal(pd, range.range(), access)?;
            if pd.device.max_sge.needs_bounce_buffers() {
                pd.mrs.write().insert(mr.local_key(), range.range(), access);
            }
            Ok(mr)
        }
    }

    /// A part of the range of an MR that [`Self::new`] has made.
    pub(super) fn subrange(&self, range: Range<u64>) -> Result<ConsumerRange> {
        ensure(self.range.start <= range.start && range.end <= self.range.end, Error::Internal)?;
        // SAFETY: what the consumer allows for the whole range holds for each part of it.
        Ok(unsafe { ConsumerRange::new(range) })
    }

    fn local_key(&self) -> u32 {
        // SAFETY: the MR is alive, and its keys never change.
        unsafe { (*self.raw.get()).lkey }
    }

    /// Registers memory of our own. It stays out of the PD's table, so we never copy from or to it
    /// for a segment of the consumer's.
    ///
    /// # Safety
    /// Until the MR is dropped, `range` may be read, and written if `access` allows that, at any time.
    pub(super) unsafe fn internal(pd: &Arc<Pd>, range: Range<u64>, access: Access) -> Result<Self> {
        let types = pd.device.mw_types;
        // The kernel counts the right to bind as write access, which read-only memory cannot give.
        let allows_mw_bind = access.local_write && (types.type_1 || types.type_2);
        let flags = access_flags(access)
            | if allows_mw_bind { ibv_access_flags::IBV_ACCESS_MW_BIND.0 } else { 0 };
        let start = ptr::with_exposed_provenance_mut(range.start as usize);
        let length = (range.end - range.start) as usize;
        // SAFETY: the PD is alive, and the kernel checks the range.
        let register = || unsafe { ibv_reg_mr(pd.raw.get(), start, length, flags.cast_signed()) };
        // A post may register a bounce buffer, and must reach no cancellation point.
        let raw = Raw::new(without_cancellation(register));
        let raw = raw.map_err(|cause| registration_error(&range, &cause))?;
        Ok(Self { raw, range, allows_mw_bind, pd: pd.clone() })
    }
}

fn registration_error(range: &Range<u64>, cause: &io::Error) -> Error {
    let what = format!("cannot register {} bytes at {:#x}", range.end - range.start, range.start);
    if cause.raw_os_error() == Some(libc::EFAULT) {
        log::error!("{what}: they are not all mapped with the rights asked for");
        return Error::Invalid(Param::Memory);
    }
    log::error!("{what}: {}", shortage::describe(cause));
    Error::out_of(Resource::Mr)
}

impl Keys for Arc<Mr> {
    fn lkey(&self) -> u32 {
        self.local_key()
    }

    fn rkey(&self) -> u32 {
        // SAFETY: the MR is alive, and its keys never change.
        unsafe { (*self.raw.get()).rkey }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.pd.mrs.write().remove(self.local_key());
        // SAFETY: each window holds its MR.
        destroy("a memory region", || unsafe { ibv_dereg_mr(self.raw.get()) });
    }
}
