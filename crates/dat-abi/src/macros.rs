//! What the headers define by hand, because cbindgen cannot: macros, and the system's types.

use std::{ffi::c_void, ptr};

use crate::*;

pub const DAT_VERSION_MAJOR: u32 = 2;
pub const DAT_VERSION_MINOR: u32 = 0;
pub const DAT_OPTIMAL_ALIGNMENT: u32 = 256;

pub type DAT_SOCK_ADDR = libc::sockaddr;
pub type DAT_SOCK_ADDR6 = libc::sockaddr_in6;
/// The address handle of libibverbs.
pub type ibv_ah = c_void;
/// A `va_list` as a parameter. The x86-64 and AArch64 calling conventions both pass its address.
pub type va_list = *mut c_void;

pub const DAT_HANDLE_NULL: DAT_HANDLE = ptr::null_mut();
/// Given to `dat_ia_open`: the asynchronous EVD of this adapter exists already.
pub const DAT_EVD_ASYNC_EXISTS: DAT_HANDLE = ptr::without_provenance_mut(1);
/// Returned by `dat_ia_open`: the asynchronous EVD exists, but not in this consumer's scope.
pub const DAT_EVD_OUT_OF_SCOPE: DAT_HANDLE = ptr::without_provenance_mut(2);

/// The type of a return code, without its class and subtype.
pub const fn DAT_GET_TYPE(status: DAT_RETURN) -> DAT_RETURN_TYPE {
    status & DAT_TYPE_MASK
}

pub const fn DAT_GET_SUBTYPE(status: DAT_RETURN) -> DAT_RETURN_SUBTYPE {
    status & DAT_SUBTYPE_MASK
}
