//! Entry points of protection zones, LMRs and RMRs.

use std::sync::Arc;

use dat_abi::*;

use super::{
    arguments::{self, In, Out, VirtualAddressing, set_if_present, word},
    handles::{Handled, raw_ia_of},
};
use crate::{
    dat::{
        Object,
        ep::Ep,
        event::Opaque,
        ia::Ia,
        lmr::{Lmr, LmrInfo, Memory, Origin, Privileges},
        pz::Pz,
        rmr::{Bind, Rmr, RmrScope},
    },
    error::{Error, Param, Result, ensure},
    transport::{CompletionFlags, ConsumerRange, Sge, Transport},
};

/// # Safety
/// The arguments are those of a consumer's `dat_lmr_create`.
unsafe fn memory_from_c<T: Transport>(
    kind: DAT_MEM_TYPE,
    region: DAT_REGION_DESCRIPTION,
    length: u64,
) -> Result<Memory<T>> {
    let range = |pointer: DAT_PVOID| {
        let start = pointer.expose_provenance() as u64;
        ensure(length != 0, Error::Length)?;
        ensure(start != 0, Error::Invalid(Param::Memory))?;
        let end = start.checked_add(length).ok_or(Error::Invalid(Param::Length))?;
        // SAFETY: the consumer registers its own memory, for us to read and write.
        Ok(unsafe { ConsumerRange::new(start..end) })
    };
    // SAFETY: `region` holds the member that `kind` names. An id has the length of its type.
    unsafe {
        match kind {
            DAT_MEM_TYPE_VIRTUAL => range(region.for_va).map(Memory::Virtual),
            DAT_MEM_TYPE_LMR => Lmr::find(region.for_lmr_handle).map(Memory::Lmr),
            DAT_MEM_TYPE_SHARED_VIRTUAL => {
                let shared = region.for_shared_memory;
                let id = *shared.shared_memory_id.as_ref().ok_or(Error::Invalid(Param::Memory))?;
                Ok(Memory::Shared(range(shared.virtual_address)?, id))
            }
            _ => Err(Error::Invalid(Param::MemoryType)),
        }
    }
}

fn lmr_parameters<T: Transport>(lmr: &Lmr<T>) -> DAT_LMR_PARAM {
    let LmrInfo { origin, range, pz, privileges, lkey, rkey } = lmr.query();
    let address = std::ptr::with_exposed_provenance_mut(range.start as usize);
    let mut region_desc = DAT_REGION_DESCRIPTION::default();
    let mem_type = match origin {
        Origin::Virtual => {
            region_desc.for_va = address;
            DAT_MEM_TYPE_VIRTUAL
        }
        Origin::Lmr(other) => {
            region_desc.for_lmr_handle = other.raw();
            DAT_MEM_TYPE_LMR
        }
        Origin::Shared(id) => {
            let shared_memory_id = Opaque::new(id.as_ptr()).get();
            region_desc.for_shared_memory =
                DAT_SHARED_MEMORY { virtual_address: address, shared_memory_id };
            DAT_MEM_TYPE_SHARED_VIRTUAL
        }
    };
    DAT_LMR_PARAM {
        ia_handle: raw_ia_of(lmr),
        mem_type,
        region_desc,
        length: range.end - range.start,
        pz_handle: pz.raw(),
        mem_priv: privileges.bits(),
        va_type: DAT_VA_TYPE_VA,
        lmr_context: lkey,
        rmr_context: rkey.unwrap_or(0),
        registered_size: range.end - range.start,
        registered_address: range.start,
    }
}

entries!(
    fn pz_create(ia: Arc<Ia<T>>, pz: Out<DAT_HANDLE>) {
        pz.set(Pz::create(&ia)?.raw())
    }

    fn pz_query(pz: Arc<Pz<T>>, _mask: u32, parameters: Out<DAT_PZ_PARAM>) {
        parameters.set(DAT_PZ_PARAM { ia_handle: raw_ia_of(&*pz) })
    }

    fn pz_free(pz: Arc<Pz<T>>) {
        pz.free()
    }

    fn lmr_create(
        ia: Arc<Ia<T>>,
        #[is(MemoryType)] kind: u32,
        #[is(Memory)] region: DAT_REGION_DESCRIPTION,
        #[is(Length)] length: u64,
        pz: Arc<Pz<T>>,
        privileges: Privileges,
        _addressing: VirtualAddressing,
        lmr: Out<DAT_HANDLE>,
        lkey: Option<Out<DAT_LMR_CONTEXT>>,
        rkey: Option<Out<DAT_RMR_CONTEXT>>,
        size: Option<Out<DAT_VLEN>>,
        address: Option<Out<DAT_VADDR>>,
    ) {
        // SAFETY: DAT's contract with the consumer.
        let memory = unsafe { memory_from_c(kind, region, length) }?;
        let created = Lmr::create(&ia, memory, pz, privileges)?;
        let parameters = lmr_parameters(&created);
        set_if_present(lkey, parameters.lmr_context)?;
        set_if_present(rkey, parameters.rmr_context)?;
        set_if_present(size, parameters.registered_size)?;
        set_if_present(address, parameters.registered_address)?;
        lmr.set(created.raw())
    }

    fn lmr_query(lmr: Arc<Lmr<T>>, _mask: u32, parameters: Out<DAT_LMR_PARAM>) {
        parameters.set(lmr_parameters(&lmr))
    }

    fn lmr_free(lmr: Arc<Lmr<T>>) {
        lmr.free()
    }

    /// Both `dat_lmr_sync_rdma_read` and `dat_lmr_sync_rdma_write`.
    fn lmr_sync(
        ia: Arc<Ia<T>>,
        #[is(Segments)] segments: *const DAT_LMR_TRIPLET,
        #[is(SegmentCount)] count: u64,
    ) {
        let count = count.try_into().map_err(|_| Error::Invalid(Param::SegmentCount))?;
        // SAFETY: DAT's contract with the consumer.
        Lmr::sync(&ia, unsafe { arguments::segments(segments, count) }?)
    }

    fn rmr_create(pz: Arc<Pz<T>>, rmr: Out<DAT_HANDLE>) {
        rmr.set(Rmr::create(pz, RmrScope::Pz)?.raw())
    }

    fn rmr_create_for_ep(pz: Arc<Pz<T>>, rmr: Out<DAT_HANDLE>) {
        rmr.set(Rmr::create(pz, RmrScope::Ep)?.raw())
    }

    fn rmr_query(rmr: Arc<Rmr<T>>, _mask: u32, parameters: Out<DAT_RMR_PARAM>) {
        let info = rmr.query()?;
        parameters.set(DAT_RMR_PARAM {
            ia_handle: raw_ia_of(&*rmr),
            pz_handle: info.pz.raw(),
            lmr_triplet: DAT_LMR_TRIPLET {
                virtual_address: info.segment.addr,
                segment_length: info.segment.length,
                lmr_context: info.segment.lkey,
            },
            mem_priv: info.privileges.bits(),
            rmr_context: info.rkey,
            rmr_scope: if info.scope == RmrScope::Ep { DAT_RMR_SCOPE_EP } else { DAT_RMR_SCOPE_PZ },
            va_type: DAT_VA_TYPE_VA,
        })
    }

    fn rmr_bind(
        rmr: Arc<Rmr<T>>,
        lmr: Option<Arc<Lmr<T>>>,
        #[is(Segments)] triplet: In<*const DAT_LMR_TRIPLET>,
        privileges: Privileges,
        _addressing: VirtualAddressing,
        ep: Arc<Ep<T>>,
        cookie: DAT_RMR_COOKIE,
        #[is(Flags)] flags: u32,
        key: Out<DAT_RMR_CONTEXT>,
    ) {
        let segment = Sge {
            addr: triplet.virtual_address,
            length: triplet.segment_length,
            lkey: triplet.lmr_context,
        };
        let (cookie, flags) = (word(cookie), CompletionFlags(flags));
        key.set(rmr.bind(&ep, Bind { lmr, segment, privileges, cookie, flags })?)
    }

    fn rmr_free(rmr: Arc<Rmr<T>>) {
        rmr.destroy();
        Ok(())
    }
);
