//! Queries whose structure differs. The 2.0 query fills one of ours, which is then converted.
//!
//! No mask needs translating, since every query fills all fields.

use std::{mem::MaybeUninit, ptr};

use dat_abi::{self as v2, v1::*};

use super::post::MAX_SEGMENTS;
use crate::{
    dat::{ia::Ia, private_data::DAT_1_CONNECT},
    ffi::{connection, controlled, count, ep, evd, handles::Handled, ia, memory, srq},
    transport::Transport,
};

/// Has `query` fill a 2.0 structure, and on success writes its conversion to `out`. If `out` is null,
/// so is the pointer that `query` gets. Gives the return code of `query`.
///
/// # Safety
/// `out` is null or valid, and a `query` that succeeds fills the structure that it is given.
unsafe fn fill<New, Old>(
    out: *mut Old,
    convert: impl FnOnce(New) -> Old,
    query: impl FnOnce(*mut New) -> v2::DAT_RETURN,
) -> v2::DAT_RETURN {
    if out.is_null() {
        return query(ptr::null_mut());
    }
    let mut answer = MaybeUninit::uninit();
    let status = query(answer.as_mut_ptr());
    if status == DAT_SUCCESS {
        // SAFETY: the caller's promise.
        unsafe { out.write(convert(answer.assume_init())) };
    }
    status
}

/// Declares the 1.2 entry point of the same name as a 2.0 one.
macro_rules! queries {
    ($($module:ident::$name:ident($mask:ty, $parameters:ty) = $convert:expr;)*) => {$(
        // Clippy does not see the safety comment in a macro's repetition.
        #[allow(clippy::undocumented_unsafe_blocks)]
        pub unsafe extern "C" fn $name<T: Transport>(
            handle: DAT_HANDLE,
            mask: $mask,
            out: *mut $parameters,
        ) -> DAT_RETURN {
            // SAFETY: DAT's contract with the consumer.
            status_from_2_0(unsafe { fill(out, $convert, |it| $module::$name::<T>(handle, mask, it)) })
        }
    )*};
}

queries! {
    connection::cr_query(DAT_CR_PARAM_MASK, DAT_CR_PARAM) = cr_parameters;
    ep::ep_query(DAT_EP_PARAM_MASK, DAT_EP_PARAM) = DAT_EP_PARAM::from;
    evd::cno_query(DAT_CNO_PARAM_MASK, DAT_CNO_PARAM) = cno_parameters;
    memory::lmr_query(DAT_LMR_PARAM_MASK, DAT_LMR_PARAM) = DAT_LMR_PARAM::from;
    memory::rmr_query(DAT_RMR_PARAM_MASK, DAT_RMR_PARAM) = DAT_RMR_PARAM::from;
    srq::srq_query(DAT_SRQ_PARAM_MASK, DAT_SRQ_PARAM) = srq_parameters;
}

fn cr_parameters(it: DAT_CR_PARAM) -> DAT_CR_PARAM {
    DAT_CR_PARAM { private_data_size: it.private_data_size.min(count(DAT_1_CONNECT)), ..it }
}

fn cno_parameters(it: v2::DAT_CNO_PARAM) -> DAT_CNO_PARAM {
    // SAFETY: the type says that this member is set.
    let agent = (it.proxy_type == v2::DAT_PROXY_TYPE_AGENT).then(|| unsafe { it.proxy.agent });
    DAT_CNO_PARAM { ia_handle: it.ia_handle, agent: agent.unwrap_or_default() }
}

fn srq_parameters(it: DAT_SRQ_PARAM) -> DAT_SRQ_PARAM {
    let works = it.srq_state == v2::DAT_SRQ_STATE_OPERATIONAL;
    DAT_SRQ_PARAM {
        srq_state: if works { DAT_SRQ_STATE_OPERATIONAL } else { DAT_SRQ_STATE_ERROR },
        ..it
    }
}

fn ia_attributes<T: Transport>(ia: DAT_IA_HANDLE, it: v2::DAT_IA_ATTR) -> DAT_IA_ATTR {
    let mut it = DAT_IA_ATTR::from(it);
    // 2.0 has only 32 bits for this limit.
    controlled(&[], || Ia::<T>::find(ia).map(|ia| it.max_lmr_block_size = ia.limits.mr_size));
    for segments in [
        &mut it.max_iov_segments_per_dto,
        &mut it.max_iov_segments_per_rdma_read,
        &mut it.max_iov_segments_per_rdma_write,
    ] {
        *segments = MAX_SEGMENTS.min(*segments);
    }
    it
}

fn provider_attributes(it: v2::DAT_PROVIDER_ATTR) -> DAT_PROVIDER_ATTR {
    DAT_PROVIDER_ATTR {
        provider_version_major: DAT_VERSION_MAJOR,
        provider_version_minor: DAT_VERSION_MINOR,
        ..it.into()
    }
}

pub unsafe extern "C" fn ia_query<T: Transport>(
    ia: DAT_IA_HANDLE,
    async_evd: *mut DAT_EVD_HANDLE,
    ia_mask: DAT_IA_ATTR_MASK,
    of_ia: *mut DAT_IA_ATTR,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    of_provider: *mut DAT_PROVIDER_ATTR,
) -> DAT_RETURN {
    let of_this_ia = |it| ia_attributes::<T>(ia, it);
    // SAFETY: DAT's contract with the consumer.
    status_from_2_0(unsafe {
        fill(of_ia, of_this_ia, |of_ia| {
            fill(of_provider, provider_attributes, |of_provider| {
                ia::ia_query::<T>(ia, async_evd, ia_mask, of_ia, provider_mask, of_provider)
            })
        })
    })
}
