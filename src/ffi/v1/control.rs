//! Calls whose arguments differ, but for queries and posts.

use std::{ptr, slice};

use dat_abi::{self as v2, v1::*};

use crate::{
    dat::{Object, rmr::Rmr},
    error::{Error, Param, Result},
    ffi::{connection, controlled, ep, evd, handles::Handled, memory},
    transport::Transport,
};

/// Gives `call` the 2.0 form of the structure at `given`, or null for null, and translates its return
/// code. If there is no such form, `argument` is the invalid one.
///
/// # Safety
/// `given` is null or valid.
unsafe fn with_converted<Old, New>(
    (given, argument): (*const Old, DAT_RETURN_SUBTYPE),
    convert: impl FnOnce(Old) -> Option<New>,
    call: impl FnOnce(*const New) -> v2::DAT_RETURN,
) -> DAT_RETURN {
    if given.is_null() {
        return status_from_2_0(call(ptr::null()));
    }
    // SAFETY: the caller's promise.
    match convert(unsafe { given.read() }) {
        Some(converted) => status_from_2_0(call(&converted)),
        None => DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | argument,
    }
}

/// `None` if a length does not fit in 32 bits.
fn narrow<Old: TryInto<New>, New>(given: Old) -> Option<New> {
    given.try_into().ok()
}

/// A subtype names an argument by its position. This corrects that for the 2.0 arguments in `added`,
/// which the 1.2 call does not have.
fn renumber(status: v2::DAT_RETURN, added: &[v2::DAT_RETURN_SUBTYPE]) -> v2::DAT_RETURN {
    let subtype = DAT_GET_SUBTYPE(status);
    let before = added.iter().filter(|&&it| (it + 1..=v2::DAT_INVALID_ARG10).contains(&subtype));
    status - before.count() as u32
}

pub unsafe extern "C" fn cr_reject<T: Transport>(cr: DAT_CR_HANDLE) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer.
    status_from_2_0(unsafe { connection::cr_reject::<T>(cr, 0, ptr::null_mut()) })
}

/// Declares the 1.2 entry point of the same name as a 2.0 one that creates an endpoint.
macro_rules! ep_create {
    ($name:ident($($handle:ident),*), attributes: $argument:ident) => {
        pub unsafe extern "C" fn $name<T: Transport>(
            $($handle: DAT_HANDLE,)*
            attributes: *const DAT_EP_ATTR,
            out: *mut DAT_EP_HANDLE,
        ) -> DAT_RETURN {
            // SAFETY: DAT's contract with the consumer.
            unsafe {
                with_converted((attributes, $argument), narrow, |it| ep::$name::<T>($($handle,)* it, out))
            }
        }
    };
}

ep_create!(ep_create(ia, pz, receives, requests, connections), attributes: DAT_INVALID_ARG6);
ep_create!(
    ep_create_with_srq(ia, pz, receives, requests, connections, srq),
    attributes: DAT_INVALID_ARG7
);

pub unsafe extern "C" fn ep_modify<T: Transport>(
    ep: DAT_EP_HANDLE,
    mask: DAT_EP_PARAM_MASK,
    given: *const DAT_EP_PARAM,
) -> DAT_RETURN {
    // A length that the mask leaves out may hold anything.
    let convert = |mut given: DAT_EP_PARAM| {
        if mask & DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE == 0 {
            given.ep_attr.max_message_size = 0;
        }
        if mask & DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE == 0 {
            given.ep_attr.max_rdma_size = 0;
        }
        narrow(given)
    };
    // SAFETY: DAT's contract with the consumer.
    unsafe {
        let modify = |given| ep::ep_modify::<T>(ep, ep_mask_to_2_0(mask), given);
        with_converted((given, DAT_INVALID_ARG3), convert, modify)
    }
}

pub unsafe extern "C" fn evd_post_se<T: Transport>(
    evd: DAT_EVD_HANDLE,
    event: *const DAT_EVENT,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer.
    unsafe {
        let convert = |event: DAT_EVENT| event.to_2_0().ok();
        with_converted((event, DAT_INVALID_ARG2), convert, |it| evd::evd_post_se::<T>(evd, it))
    }
}

pub unsafe extern "C" fn lmr_create<T: Transport>(
    ia: DAT_IA_HANDLE,
    kind: DAT_MEM_TYPE,
    region: DAT_REGION_DESCRIPTION,
    length: DAT_VLEN,
    pz: DAT_PZ_HANDLE,
    privileges: DAT_MEM_PRIV_FLAGS,
    lmr: *mut DAT_LMR_HANDLE,
    lkey: *mut DAT_LMR_CONTEXT,
    rkey: *mut DAT_RMR_CONTEXT,
    size: *mut DAT_VLEN,
    address: *mut DAT_VADDR,
) -> DAT_RETURN {
    let (create, va) = (memory::lmr_create::<T>, v2::DAT_VA_TYPE_VA);
    // SAFETY: DAT's contract with the consumer.
    let status = unsafe {
        create(ia, kind, region, length, pz, privileges, va, lmr, lkey, rkey, size, address)
    };
    status_from_2_0(renumber(status, &[v2::DAT_INVALID_ARG7]))
}

/// Both sync calls. The list may be of any length, so it is passed on a segment at a time.
pub unsafe extern "C" fn lmr_sync<T: Transport>(
    ia: DAT_IA_HANDLE,
    segments: *const DAT_LMR_TRIPLET,
    count: DAT_VLEN,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer.
    unsafe {
        if segments.is_null() || !(1..=DAT_COUNT::MAX as u64).contains(&count) {
            return status_from_2_0(memory::lmr_sync::<T>(ia, ptr::null(), count));
        }
        let sync = |segment: &DAT_LMR_TRIPLET| {
            with_converted((segment, DAT_INVALID_ARG2), narrow, |it| {
                memory::lmr_sync::<T>(ia, it, 1)
            })
        };
        let mut results = slice::from_raw_parts(segments, count as usize).iter().map(sync);
        results.find(|&status| status != DAT_SUCCESS).unwrap_or(DAT_SUCCESS)
    }
}

/// In 1.2, only the key in a bind's segment names the LMR. An unbind needs none.
fn lmr_of<T: Transport>(rmr: DAT_RMR_HANDLE, segment: &v2::DAT_LMR_TRIPLET) -> Result<DAT_HANDLE> {
    if segment.segment_length == 0 {
        return Ok(DAT_HANDLE_NULL);
    }
    let lmr = Rmr::<T>::find(rmr)?.find_lmr(segment.lmr_context);
    lmr.map(|lmr| lmr.raw()).ok_or(Error::Invalid(Param::Segments))
}

pub unsafe extern "C" fn rmr_bind<T: Transport>(
    rmr: DAT_RMR_HANDLE,
    segment: *const DAT_LMR_TRIPLET,
    privileges: DAT_MEM_PRIV_FLAGS,
    ep: DAT_EP_HANDLE,
    cookie: DAT_RMR_COOKIE,
    flags: DAT_COMPLETION_FLAGS,
    key: *mut DAT_RMR_CONTEXT,
) -> DAT_RETURN {
    // SAFETY: DAT's contract with the consumer.
    let bind = |segment: *const v2::DAT_LMR_TRIPLET| unsafe {
        let mut lmr = DAT_HANDLE_NULL;
        let find = || segment.as_ref().map_or(Ok(()), |it| lmr_of::<T>(rmr, it).map(|it| lmr = it));
        let found = controlled(&[Param::Unnamed, Param::Segments], find);
        if found != DAT_SUCCESS {
            return found;
        }
        let va = v2::DAT_VA_TYPE_VA;
        let status =
            memory::rmr_bind::<T>(rmr, lmr, segment, privileges, va, ep, cookie, flags, key);
        renumber(status, &[v2::DAT_INVALID_ARG2, v2::DAT_INVALID_ARG5])
    };
    // SAFETY: DAT's contract with the consumer.
    unsafe { with_converted((segment, DAT_INVALID_ARG2), narrow, bind) }
}
