//! Raw bindings to the DAT 2.0 headers and to their registry, `libdat2`.
//!
//! C enums are plain integers here, since C may pass any value. The few macros that bindgen
//! cannot translate are written out below.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[allow(clippy::all, unsafe_op_in_unsafe_fn)]
mod generated {
    use libc::{sockaddr, sockaddr_in6};

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use generated::*;

/// No object.
pub const DAT_HANDLE_NULL: DAT_HANDLE = std::ptr::null_mut();
/// Given to `dat_ia_open`: the asynchronous EVD of this adapter exists already.
pub const DAT_EVD_ASYNC_EXISTS: DAT_HANDLE = std::ptr::without_provenance_mut(1);
/// Returned by `dat_ia_open`: the asynchronous EVD exists, but not in this consumer's scope.
pub const DAT_EVD_OUT_OF_SCOPE: DAT_HANDLE = std::ptr::without_provenance_mut(2);

/// The type of a return code, without its class and subtype.
pub const fn DAT_GET_TYPE(status: DAT_RETURN) -> DAT_RETURN_TYPE {
    status & DAT_TYPE_MASK
}

/// The subtype of a return code.
pub const fn DAT_GET_SUBTYPE(status: DAT_RETURN) -> DAT_RETURN_SUBTYPE {
    status & DAT_SUBTYPE_MASK
}

unsafe extern "C" {
    /// Maps a consumer's IA handle (a small index) to the provider's pointer, and back.
    /// libdat2 exports this function, but no installed header declares it.
    pub fn dats_get_ia_handle(handle: DAT_IA_HANDLE, other: *mut DAT_IA_HANDLE) -> DAT_RETURN;
}
