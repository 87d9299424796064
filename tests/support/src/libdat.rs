//! libdat2's functions. `LD_LIBRARY_PATH` decides whether that is the stock one or ours.

use std::ffi::c_char;

use dat_abi::*;

macro_rules! declare {
    ($($(#[$doc:meta])* $slot:ident: $name:ident($($parameter:ident: $type:ty),*);)*) => {
        unsafe extern "C" {
            $(pub fn $name($($parameter: $type),*) -> DAT_RETURN;)*
        }
    };
}

with_calls!(declare);

#[link(name = "dat2")]
unsafe extern "C" {
    pub fn dat_ia_openv(
        name: DAT_NAME_PTR,
        async_evd_length: DAT_COUNT,
        async_evd: *mut DAT_EVD_HANDLE,
        ia: *mut DAT_IA_HANDLE,
        major: DAT_UINT32,
        minor: DAT_UINT32,
        thread_safe: DAT_BOOLEAN,
    ) -> DAT_RETURN;
    pub fn dat_ia_query(
        ia: DAT_IA_HANDLE,
        async_evd: *mut DAT_EVD_HANDLE,
        ia_mask: DAT_IA_ATTR_MASK,
        ia_attributes: *mut DAT_IA_ATTR,
        provider_mask: DAT_PROVIDER_ATTR_MASK,
        provider_attributes: *mut DAT_PROVIDER_ATTR,
    ) -> DAT_RETURN;
    pub fn dat_ia_close(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> DAT_RETURN;
    pub fn dat_extension_op(handle: DAT_HANDLE, operation: DAT_EXTENDED_OP, ...) -> DAT_RETURN;
    pub fn dat_registry_list_providers(
        most: DAT_COUNT,
        count: *mut DAT_COUNT,
        list: *mut *mut DAT_PROVIDER_INFO,
    ) -> DAT_RETURN;
    pub fn dat_strerror(
        status: DAT_RETURN,
        kind: *mut *const c_char,
        subtype: *mut *const c_char,
    ) -> DAT_RETURN;
    pub fn dats_get_ia_handle(handle: DAT_IA_HANDLE, other: *mut DAT_IA_HANDLE) -> DAT_RETURN;
}
