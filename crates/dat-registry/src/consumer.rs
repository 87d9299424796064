//! The consumer's calls that the registry has a part in. Their comments go into dat.h.

use std::ffi::c_char;

use dat_abi::names;

use crate::{
    INVALID_IA,
    abi::*,
    adapters,
    forward::{NOT_IMPLEMENTED, table_of},
    indexes, invalid,
    key::Key,
    registrations, run,
};

/// Opens the dat.conf entry that has this name, version and thread safety. Programs use the macro
/// `dat_ia_open`. If `*async_evd` is null, the provider creates an EVD for asynchronous errors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ia_openv(
    name: DAT_NAME_PTR,
    async_evd_length: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
    ia: *mut DAT_IA_HANDLE,
    major: DAT_UINT32,
    minor: DAT_UINT32,
    thread_safe: DAT_BOOLEAN,
) -> DAT_RETURN {
    // SAFETY: the consumer's promise.
    run(|| unsafe {
        let key = Key::from_c(name, (major, minor), thread_safe != DAT_FALSE);
        let key = key.ok_or(invalid(DAT_INVALID_ARG1))?;
        if ia.is_null() {
            return Err(INVALID_IA);
        }
        ia.write(adapters::open_by_name(&key, name, async_evd_length, async_evd)?);
        Ok(())
    })
}

/// Describes an adapter and its provider. A structure may be null if its mask is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ia_query(
    ia: DAT_IA_HANDLE,
    async_evd: *mut DAT_EVD_HANDLE,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attributes: *mut DAT_IA_ATTR,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attributes: *mut DAT_PROVIDER_ATTR,
) -> DAT_RETURN {
    let Some(ia) = indexes::to_provider(ia) else { return INVALID_IA };
    // SAFETY: the consumer's promise.
    unsafe {
        let Some(query) = table_of(ia).ia_query_func else { return NOT_IMPLEMENTED };
        query(ia, async_evd, ia_mask, ia_attributes, provider_mask, provider_attributes)
    }
}

/// Closes an adapter. An abrupt close frees its objects, and a graceful one fails if it has any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_ia_close(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> DAT_RETURN {
    // SAFETY: `close` passes the handle of an open IA.
    run(|| adapters::close(ia, |own| unsafe { adapters::close_ia(own, flags) }))
}

/// Fills up to `most` of the structures that `list` points at with the entries of dat.conf, and
/// sets `count`. With `most` 0 it sets `count` to the number of entries, and returns an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_registry_list_providers(
    most: DAT_COUNT,
    count: *mut DAT_COUNT,
    list: *mut *mut DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    run(|| {
        // SAFETY: the consumer's promise.
        let count = unsafe { count.as_mut() }.ok_or(invalid(DAT_INVALID_ARG2))?;
        registrations::with_listed(|keys| {
            if most == 0 {
                *count = keys.count() as DAT_COUNT;
                return Err(invalid(DAT_INVALID_ARG1));
            } else if list.is_null() {
                return Err(invalid(DAT_INVALID_ARG3));
            }
            *count = 0;
            let mut filled = 0;
            for key in keys.take(most.max(0) as usize) {
                // SAFETY: the list has `most` pointers, each null or valid.
                let place = unsafe { list.add(filled).read().as_mut() };
                *place.ok_or(invalid(DAT_INVALID_ARG3))? = key.info();
                filled += 1;
            }
            *count = filled as DAT_COUNT;
            Ok(())
        })
    })
}

/// Gives the names of a return code's type and subtype, as static strings. `subtype` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_strerror(
    status: DAT_RETURN,
    kind: *mut *const c_char,
    subtype: *mut *const c_char,
) -> DAT_RETURN {
    if kind.is_null() {
        return invalid(DAT_INVALID_ARG2);
    }
    #[cfg(dat_1)]
    let status = status_to_2_0(status);
    let (major, minor) = (names::of_type(status), names::of_subtype(status));
    // SAFETY: the consumer's promise.
    unsafe {
        kind.write(major.unwrap_or(c"unknown error").as_ptr());
        if !subtype.is_null() {
            subtype.write(minor.unwrap_or(c"unknown minor error").as_ptr());
        }
    }
    // Without the error class, as from the stock registry.
    let is_known = major.is_some() && (minor.is_some() || subtype.is_null());
    if is_known { DAT_SUCCESS } else { DAT_INVALID_PARAMETER }
}
