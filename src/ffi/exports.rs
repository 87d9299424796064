//! The calls that `<dat2/udat.h>` declares and the stock libdat2 does not export, so that a program linked
//! with `-ldat2 -ldaplrs` has them. Like libdat2's own, they go through the handle's provider
//! table, whichever provider that is.
//!
//! Each asks of its caller what its prototype in the header does.
#![allow(clippy::missing_safety_doc)]

use dat_abi::*;

use super::{code::error_code, libdat::LIBDAT2};
use crate::error::{Error, Role};

/// Calls `slot` of the table that the first argument points at.
macro_rules! forward {
    ($role:expr, $slot:ident($handle:expr $(, $argument:expr)*)) => {{
        let handle: DAT_HANDLE = $handle;
        if handle.is_null() {
            return error_code(Error::InvalidHandle($role), &[]);
        }
        // SAFETY: a handle begins with the address of its table. The rest is the consumer's promise.
        unsafe {
            match (**handle.cast::<*const DAT_PROVIDER>()).$slot {
                Some(function) => function(handle $(, $argument)*),
                None => error_code(Error::NotImplemented, &[]),
            }
        }
    }};
}

/// The provider's own handle for a consumer's IA, which is a small index. Null if there is none.
fn translate(ia: DAT_IA_HANDLE) -> DAT_IA_HANDLE {
    const FIRST_ADDRESS: usize = 0x10000;
    // libdat2 maps both ways, so a provider's handle would come back as an index.
    LIBDAT2
        .other_ia_handle(ia)
        .filter(|other| other.addr() >= FIRST_ADDRESS)
        .unwrap_or(DAT_HANDLE_NULL)
}

/// Creates a CNO with a descriptor for poll(2), which is readable while an attached EVD has an
/// event. Do not read or close it: dequeue from the EVDs, and free the CNO.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_cno_fd_create(
    ia: DAT_IA_HANDLE,
    descriptor: *mut DAT_FD,
    cno: *mut DAT_CNO_HANDLE,
) -> DAT_RETURN {
    forward!(Role::Ia, cno_fd_create_func(translate(ia), descriptor, cno))
}

/// Names an attached EVD that has an event, or `DAT_HANDLE_NULL`. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_cno_trigger(
    cno: DAT_CNO_HANDLE,
    evd: *mut DAT_EVD_HANDLE,
) -> DAT_RETURN {
    forward!(Role::Cno, cno_trigger_func(cno, evd))
}

/// Listens on the port in `address`, or on any free one for port 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_csp_create(
    ia: DAT_IA_HANDLE,
    communicator: *mut DAT_COMM,
    address: DAT_IA_ADDRESS_PTR,
    evd: DAT_EVD_HANDLE,
    csp: *mut DAT_CSP_HANDLE,
) -> DAT_RETURN {
    forward!(Role::Ia, csp_create_func(translate(ia), communicator, address, evd, csp))
}

/// Describes a common service point. Its address holds the port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_csp_query(
    csp: DAT_CSP_HANDLE,
    mask: DAT_CSP_PARAM_MASK,
    parameters: *mut DAT_CSP_PARAM,
) -> DAT_RETURN {
    forward!(Role::Csp, csp_query_func(csp, mask, parameters))
}

/// Stops listening. Connections and requests already reported live on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_csp_free(csp: DAT_CSP_HANDLE) -> DAT_RETURN {
    forward!(Role::Csp, csp_free_func(csp))
}

/// Connects to the port in `address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ep_common_connect(
    ep: DAT_EP_HANDLE,
    address: DAT_IA_ADDRESS_PTR,
    timeout: DAT_TIMEOUT,
    private_data_size: DAT_COUNT,
    private_data: DAT_PVOID,
) -> DAT_RETURN {
    forward!(
        Role::Ep,
        ep_common_connect_func(ep, address, timeout, private_data_size, private_data)
    )
}

/// Creates an RMR for the peer of the endpoint that binds it. That peer may invalidate it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_rmr_create_for_ep(
    pz: DAT_PZ_HANDLE,
    rmr: *mut DAT_RMR_HANDLE,
) -> DAT_RETURN {
    forward!(Role::Pz, rmr_create_for_ep_func(pz, rmr))
}

/// A send that, if `invalidate` is true, also revokes the peer's RMR with this key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ep_post_send_with_invalidate(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    segments: *mut DAT_LMR_TRIPLET,
    cookie: DAT_DTO_COOKIE,
    flags: DAT_COMPLETION_FLAGS,
    invalidate: DAT_BOOLEAN,
    key: DAT_RMR_CONTEXT,
) -> DAT_RETURN {
    forward!(
        Role::Ep,
        ep_post_send_with_invalidate_func(ep, count, segments, cookie, flags, invalidate, key)
    )
}

/// An RDMA read into local memory that is named by its remote key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ep_post_rdma_read_to_rmr(
    ep: DAT_EP_HANDLE,
    sink: *const DAT_RMR_TRIPLET,
    cookie: DAT_DTO_COOKIE,
    source: *const DAT_RMR_TRIPLET,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    forward!(Role::Ep, ep_post_rdma_read_to_rmr_func(ep, sink, cookie, source, flags))
}
