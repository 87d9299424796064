//! Entry points of protection zones, LMRs and RMRs.

use std::sync::Arc;

use dat_sys::*;

use super::{
    arguments::{Array, Handled, In, Out, offer},
    data_path::word,
};
use crate::{
    dat::{
        Object,
        ep::Ep,
        ia::Ia,
        lmr::{Lmr, Memory},
        pz::Pz,
        rmr::{Bind, Rmr},
    },
    error::{Error, Result},
    transport::{Flags, Transport},
};

/// # Safety
/// `region` holds the member that `kind` names.
unsafe fn describe<T: Transport>(
    kind: DAT_MEM_TYPE,
    region: DAT_REGION_DESCRIPTION,
    length: u64,
) -> Result<Memory<T>> {
    let address = |pointer: DAT_PVOID| pointer.expose_provenance() as u64;
    // SAFETY: the caller's promise. An id that is not null has the length of its type.
    unsafe {
        match kind {
            DAT_MEM_TYPE_VIRTUAL => Ok(Memory::Virtual { address: address(region.for_va), length }),
            DAT_MEM_TYPE_LMR => Lmr::find(region.for_lmr_handle).map(Memory::Lmr),
            DAT_MEM_TYPE_SHARED_VIRTUAL => {
                let shared = region.for_shared_memory;
                let id = *shared.shared_memory_id.as_ref().ok_or(Error::argument(3))?;
                Ok(Memory::Shared { address: address(shared.virtual_address), length, id })
            }
            _ => Err(Error::argument(2)),
        }
    }
}

entries!(
    fn pz_create(ia: Arc<Ia<T>>, pz: Out<DAT_HANDLE>) {
        pz.set(Pz::create(&ia)?.raw())
    }

    fn pz_query(pz: Arc<Pz<T>>, _mask: u32, parameters: Out<DAT_PZ_PARAM>) {
        parameters.set(pz.query())
    }

    fn pz_free(pz: Arc<Pz<T>>) {
        pz.free()
    }

    fn lmr_create(
        ia: Arc<Ia<T>>,
        kind: u32,
        region: DAT_REGION_DESCRIPTION,
        length: u64,
        pz: Arc<Pz<T>>,
        privileges: u32,
        addressing: u32,
        lmr: Out<DAT_HANDLE>,
        local_key: Option<Out<DAT_LMR_CONTEXT>>,
        remote_key: Option<Out<DAT_RMR_CONTEXT>>,
        size: Option<Out<DAT_VLEN>>,
        address: Option<Out<DAT_VADDR>>,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let memory = unsafe { describe(kind, region, length) }?;
        let created = Lmr::create(&ia, memory, pz, privileges, addressing)?;
        let parameters = created.query();
        offer(local_key, parameters.lmr_context)?;
        offer(remote_key, parameters.rmr_context)?;
        offer(size, parameters.registered_size)?;
        offer(address, parameters.registered_address)?;
        lmr.set(created.raw())
    }

    fn lmr_query(lmr: Arc<Lmr<T>>, _mask: u32, parameters: Out<DAT_LMR_PARAM>) {
        parameters.set(lmr.query())
    }

    fn lmr_free(lmr: Arc<Lmr<T>>) {
        lmr.free()
    }

    fn lmr_sync_rdma_read(ia: Arc<Ia<T>>, segments: Array<*const DAT_LMR_TRIPLET>, count: u64) {
        Lmr::sync(&ia, segments.first(count, 3)?)
    }

    fn lmr_sync_rdma_write(ia: Arc<Ia<T>>, segments: Array<*const DAT_LMR_TRIPLET>, count: u64) {
        Lmr::sync(&ia, segments.first(count, 3)?)
    }

    fn rmr_create(pz: Arc<Pz<T>>, rmr: Out<DAT_HANDLE>) {
        rmr.set(Rmr::create(pz, DAT_RMR_SCOPE_PZ)?.raw())
    }

    fn rmr_create_for_ep(pz: Arc<Pz<T>>, rmr: Out<DAT_HANDLE>) {
        rmr.set(Rmr::create(pz, DAT_RMR_SCOPE_EP)?.raw())
    }

    fn rmr_query(rmr: Arc<Rmr<T>>, _mask: u32, parameters: Out<DAT_RMR_PARAM>) {
        parameters.set(rmr.query()?)
    }

    fn rmr_bind(
        rmr: Arc<Rmr<T>>,
        lmr: Option<Arc<Lmr<T>>>,
        segment: In<*const DAT_LMR_TRIPLET>,
        privileges: u32,
        addressing: u32,
        ep: Arc<Ep<T>>,
        cookie: DAT_RMR_COOKIE,
        flags: u32,
        key: Out<DAT_RMR_CONTEXT>,
    ) {
        let (segment, cookie, flags) = (*segment, word(cookie), Flags(flags));
        key.set(rmr.bind(&ep, Bind { lmr, segment, privileges, addressing, cookie, flags })?)
    }

    fn rmr_free(rmr: Arc<Rmr<T>>) {
        rmr.destroy();
        Ok(())
    }
);
