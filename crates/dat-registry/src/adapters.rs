//! Opening and closing an IA: what the registry does around the provider's own call.

use crate::{
    Result,
    abi::*,
    check,
    forward::{NOT_IMPLEMENTED, table_of},
    indexes::{self, OpenIa},
    key::Key,
    log::{self, INFO},
    registrations::{self, Table},
};

/// Loads the provider of `key` if need be, has `open` make an IA with it, and gives that an index.
///
/// # Safety
/// `open` returns an IA of the provider that it is given.
pub unsafe fn open(
    key: &Key,
    open: impl FnOnce(&DAT_PROVIDER) -> Result<DAT_IA_HANDLE>,
) -> Result<DAT_IA_HANDLE> {
    let (registration, Table(table)) = registrations::acquire(key)?;
    // SAFETY: the table stays registered until it is released.
    let indexed = open(unsafe { &*table }).and_then(|ia| {
        // SAFETY: the caller's promise.
        let undo = |_: &_| _ = unsafe { close_ia(ia, DAT_CLOSE_ABRUPT_FLAG) };
        indexes::assign(ia, registration).inspect_err(undo)
    });
    indexed.inspect_err(|status| {
        log::write(INFO, format_args!("entry {key}: its provider fails the open with {status:#x}"));
        registrations::release(registration);
    })
}

/// [`open`] with the provider's ordinary open.
///
/// # Safety
/// The other arguments are valid for `dat_ia_open`.
pub unsafe fn open_by_name(
    key: &Key,
    name: DAT_NAME_PTR,
    async_evd_length: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
) -> Result<DAT_IA_HANDLE> {
    // SAFETY: the caller's promise.
    unsafe {
        open(key, |table| {
            let (open, mut ia) = (table.ia_open_func.ok_or(NOT_IMPLEMENTED)?, DAT_HANDLE_NULL);
            check(open(name, async_evd_length, async_evd, &mut ia)).map(|()| ia)
        })
    }
}

/// Has `close` close the IA, which it gets as the provider's handle. If that fails, the IA stays open.
pub fn close(handle: DAT_IA_HANDLE, close: impl FnOnce(DAT_IA_HANDLE) -> Result<()>) -> Result<()> {
    let open = OpenIa::find(handle)?;
    close(open.ia)?;
    let registration = open.registration;
    open.free();
    registrations::release(registration);
    Ok(())
}

/// # Safety
/// `ia` is a provider's handle.
pub unsafe fn close_ia(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { table_of(ia).ia_close_func.ok_or(NOT_IMPLEMENTED)?(ia, flags) })
}
