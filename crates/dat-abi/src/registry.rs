//! What passes between the registry and a provider, besides the calls of [`with_calls!`].

use std::ffi::c_char;

use crate::*;

/// A provider's `dat_provider_init`. It gets the entry's key and parameters, and registers a table.
pub type DAT_PROVIDER_INIT_FUNC =
    Option<unsafe extern "C" fn(info: *const DAT_PROVIDER_INFO, parameters: *const c_char)>;

/// A provider's `dat_provider_fini`, called at the entry's last close. It removes the table.
pub type DAT_PROVIDER_FINI_FUNC = Option<unsafe extern "C" fn(info: *const DAT_PROVIDER_INFO)>;

pub type DAT_IA_OPEN_FUNC = Option<
    unsafe extern "C" fn(
        name: DAT_NAME_PTR,
        async_evd_length: DAT_COUNT,
        async_evd: *mut DAT_EVD_HANDLE,
        ia: *mut DAT_IA_HANDLE,
    ) -> DAT_RETURN,
>;

pub type DAT_IA_OPENV_FUNC = Option<
    unsafe extern "C" fn(
        name: DAT_NAME_PTR,
        async_evd_length: DAT_COUNT,
        async_evd: *mut DAT_EVD_HANDLE,
        ia: *mut DAT_IA_HANDLE,
        major: DAT_UINT32,
        minor: DAT_UINT32,
        thread_safe: DAT_BOOLEAN,
    ) -> DAT_RETURN,
>;

pub type DAT_IA_QUERY_FUNC = Option<
    unsafe extern "C" fn(
        ia: DAT_IA_HANDLE,
        async_evd: *mut DAT_EVD_HANDLE,
        ia_mask: DAT_IA_ATTR_MASK,
        ia_attributes: *mut DAT_IA_ATTR,
        provider_mask: DAT_PROVIDER_ATTR_MASK,
        provider_attributes: *mut DAT_PROVIDER_ATTR,
    ) -> DAT_RETURN,
>;

pub type DAT_IA_CLOSE_FUNC =
    Option<unsafe extern "C" fn(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> DAT_RETURN>;

/// Says whether the entry `name` can stand in for this IA's when that fails.
pub type DAT_IA_HA_RELATED_FUNC = Option<
    unsafe extern "C" fn(
        ia: DAT_IA_HANDLE,
        name: DAT_NAME_PTR,
        answer: *mut DAT_BOOLEAN,
    ) -> DAT_RETURN,
>;

pub type DAT_HANDLE_EXTENDEDOP_FUNC = Option<
    unsafe extern "C" fn(
        handle: DAT_HANDLE,
        operation: DAT_EXTENDED_OP,
        arguments: va_list,
    ) -> DAT_RETURN,
>;

/// Whether two entries can stand in for each other.
pub type DAT_HA_RELATIONSHIP = u32;
pub const DAT_HA_FALSE: DAT_HA_RELATIONSHIP = 0;
pub const DAT_HA_TRUE: DAT_HA_RELATIONSHIP = 1;
pub const DAT_HA_UNKNOWN: DAT_HA_RELATIONSHIP = 2;
pub const DAT_HA_CONFLICTING: DAT_HA_RELATIONSHIP = 3;
pub const DAT_HA_EXTENSION_BASE: DAT_HA_RELATIONSHIP = 4;
