//! The calls that the stock libdat2 declares but does not export. Ours and the provider export them.

use std::{
    ffi::{CString, c_void},
    mem, ptr,
};

use dat_abi::*;

/// libdat2 loads a provider into the global scope.
fn exported(name: &str) -> *mut c_void {
    let symbol = CString::new(name).unwrap();
    // SAFETY: the name ends in NUL.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) };
    assert!(!address.is_null(), "the provider does not export {name}");
    address
}

macro_rules! exported {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As for the C function.
        pub unsafe fn $name($($argument: $type),*) -> DAT_RETURN {
            type Function = unsafe extern "C" fn($($type),*) -> DAT_RETURN;
            // This compiles only if the prototype is the header's.
            let _ = || -> Function { crate::libdat::$name };
            // SAFETY: the symbol has that prototype.
            unsafe {
                mem::transmute::<*mut c_void, Function>(exported(stringify!($name)))($($argument),*)
            }
        }
    )*};
}

exported! {
    dat_cno_fd_create(ia: DAT_HANDLE, fd: *mut DAT_FD, cno: *mut DAT_HANDLE);
    dat_cno_trigger(cno: DAT_HANDLE, evd: *mut DAT_HANDLE);
    dat_csp_create(ia: DAT_HANDLE, comm: *mut DAT_COMM, address: DAT_IA_ADDRESS_PTR,
        evd: DAT_HANDLE, csp: *mut DAT_HANDLE);
    dat_csp_query(csp: DAT_HANDLE, mask: DAT_CSP_PARAM_MASK, parameters: *mut DAT_CSP_PARAM);
    dat_csp_free(csp: DAT_HANDLE);
    dat_ep_common_connect(ep: DAT_HANDLE, address: DAT_IA_ADDRESS_PTR, timeout: DAT_TIMEOUT,
        size: DAT_COUNT, data: DAT_PVOID);
    dat_rmr_create_for_ep(pz: DAT_HANDLE, rmr: *mut DAT_HANDLE);
    dat_ep_post_send_with_invalidate(ep: DAT_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET,
        cookie: DAT_CONTEXT, flags: DAT_COMPLETION_FLAGS, invalidate: DAT_BOOLEAN,
        key: DAT_RMR_CONTEXT);
    dat_ep_post_rdma_read_to_rmr(ep: DAT_HANDLE, local: *const DAT_RMR_TRIPLET, cookie: DAT_CONTEXT,
        remote: *const DAT_RMR_TRIPLET, flags: DAT_COMPLETION_FLAGS);
}

/// This entry has no function in any header, so it is called through the provider's table.
///
/// # Safety
/// `ia` is open.
pub unsafe fn dat_ia_ha_related(
    ia: DAT_HANDLE,
    name: DAT_NAME_PTR,
    related: *mut DAT_BOOLEAN,
) -> DAT_RETURN {
    let mut object = ptr::null_mut();
    // SAFETY: the first word of every object points at its provider's table.
    unsafe {
        assert_eq!(crate::dats_get_ia_handle(ia, &mut object), DAT_SUCCESS);
        let table = *object.cast::<*const DAT_PROVIDER>();
        (*table).ia_ha_related_func.unwrap()(object, name, related)
    }
}
