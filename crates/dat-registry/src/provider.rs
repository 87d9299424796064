//! The calls of dat_registry.h. Their comments go into that header.

use crate::{
    Result,
    abi::*,
    invalid,
    key::Key,
    registrations::{self, Table},
    run,
};

/// Makes `table` the provider for the key in `info`. The table must stay until it is removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_registry_add_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    // SAFETY: the provider's promise.
    run(|| registrations::add(unsafe { key_of(table, info) }?, Table(table)))
}

/// Removes the provider for the key in `info`. It fails while one of its adapters is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dat_registry_remove_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    // SAFETY: the provider's promise.
    run(|| registrations::remove(&unsafe { key_of(table, info) }?))
}

/// # Safety
/// `info` is null or valid.
unsafe fn key_of(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO) -> Result<Key> {
    if table.is_null() {
        return Err(invalid(DAT_INVALID_ARG1));
    }
    // SAFETY: the caller's promise.
    unsafe { info.as_ref() }.and_then(Key::from_info).ok_or(invalid(DAT_INVALID_ARG2))
}
