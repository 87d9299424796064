//! Numbers, handles and cookies.

use std::ffi::{c_char, c_int, c_ulonglong, c_void};

pub type DAT_UINT32 = u32;
pub type DAT_UINT64 = u64;
pub type DAT_UVERYLONG = c_ulonglong;
pub type DAT_PVOID = *mut c_void;
pub type DAT_COUNT = c_int;
pub type DAT_FD = c_int;
pub type DAT_PADDR = DAT_UINT64;
pub type DAT_NAME_PTR = *mut c_char;

/// The size of a name's array, with its final NUL.
pub const DAT_NAME_MAX_LENGTH: usize = 256;
/// What a query gives for a count that the provider does not know.
pub const DAT_VALUE_UNKNOWN: DAT_COUNT = -2;

/// In microseconds.
pub type DAT_TIMEOUT = DAT_UINT32;
pub const DAT_TIMEOUT_INFINITE: DAT_TIMEOUT = 0xffff_ffff_u32;

pub type DAT_BOOLEAN = u32;
pub const DAT_FALSE: DAT_BOOLEAN = 0;
pub const DAT_TRUE: DAT_BOOLEAN = 1;

/// An IA's handle is a small number from the registry. Any other points at its provider's object.
pub type DAT_HANDLE = DAT_PVOID;
pub type DAT_CNO_HANDLE = DAT_HANDLE;
pub type DAT_CR_HANDLE = DAT_HANDLE;
pub type DAT_CSP_HANDLE = DAT_HANDLE;
pub type DAT_EP_HANDLE = DAT_HANDLE;
pub type DAT_EVD_HANDLE = DAT_HANDLE;
pub type DAT_IA_HANDLE = DAT_HANDLE;
pub type DAT_LMR_HANDLE = DAT_HANDLE;
pub type DAT_PSP_HANDLE = DAT_HANDLE;
pub type DAT_PZ_HANDLE = DAT_HANDLE;
pub type DAT_RMR_HANDLE = DAT_HANDLE;
pub type DAT_RSP_HANDLE = DAT_HANDLE;
pub type DAT_SRQ_HANDLE = DAT_HANDLE;

pub type DAT_HANDLE_TYPE = u32;
pub const DAT_HANDLE_TYPE_CR: DAT_HANDLE_TYPE = 0;
pub const DAT_HANDLE_TYPE_EP: DAT_HANDLE_TYPE = 1;
pub const DAT_HANDLE_TYPE_EVD: DAT_HANDLE_TYPE = 2;
pub const DAT_HANDLE_TYPE_IA: DAT_HANDLE_TYPE = 3;
pub const DAT_HANDLE_TYPE_LMR: DAT_HANDLE_TYPE = 4;
pub const DAT_HANDLE_TYPE_PSP: DAT_HANDLE_TYPE = 5;
pub const DAT_HANDLE_TYPE_PZ: DAT_HANDLE_TYPE = 6;
pub const DAT_HANDLE_TYPE_RMR: DAT_HANDLE_TYPE = 7;
pub const DAT_HANDLE_TYPE_RSP: DAT_HANDLE_TYPE = 8;
pub const DAT_HANDLE_TYPE_CNO: DAT_HANDLE_TYPE = 9;
pub const DAT_HANDLE_TYPE_SRQ: DAT_HANDLE_TYPE = 10;
pub const DAT_HANDLE_TYPE_CSP: DAT_HANDLE_TYPE = 11;
pub const DAT_HANDLE_TYPE_EXTENSION_BASE: DAT_HANDLE_TYPE = 12;

/// A word of the consumer's, which the provider only carries.
#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_CONTEXT {
    pub as_ptr: DAT_PVOID,
    pub as_64: DAT_UINT64,
    pub as_index: DAT_UVERYLONG,
}

pub type DAT_DTO_COOKIE = DAT_CONTEXT;
pub type DAT_RMR_COOKIE = DAT_CONTEXT;

/// An attribute that DAT itself does not define.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_NAMED_ATTR {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// An operation of `dat_extension_op`.
pub type DAT_EXTENDED_OP = c_int;
/// An operation with this bit opens the entry that its first argument names.
pub const DAT_OPEN_EXTENSION_BASE: DAT_EXTENDED_OP = 0x1000;
/// An operation with this bit closes what such an operation has opened.
pub const DAT_CLOSE_EXTENSION_BASE: DAT_EXTENDED_OP = 0x2000;
