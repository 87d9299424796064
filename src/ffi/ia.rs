//! Entry points of the IA, and those that take a handle of any kind.
//!
//! Here and in every other query, all fields are filled whatever the mask: programs pass wrong ones.

use std::{
    ffi::{CStr, c_char},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use dat_sys::*;

use super::{
    arguments::{Graceful, Handled, In, Out, offer},
    registry,
};
use crate::{
    dat::{
        evd::Evd,
        ia::{AsyncEvd, Ia},
    },
    error::{Error, Result, ensure},
    handle::Handle,
    logging,
    sys::occupy_standard_descriptors,
    transport::Transport,
};

/// # Safety
/// `name` is null or ends in NUL.
pub unsafe fn open_entry<T: Transport>(
    name: *const c_char,
    thread_safe: bool,
    async_evd: AsyncEvd<T>,
) -> Result<Arc<Ia<T>>> {
    ensure(!name.is_null(), Error::argument(1))?;
    // Libraries open descriptors for us from here on.
    occupy_standard_descriptors();
    logging::configure();
    // SAFETY: the caller's promise.
    let (entry, parameters) = registry::find(unsafe { CStr::from_ptr(name) }, thread_safe)?;
    Ia::open(entry, &parameters, async_evd)
}

fn open<T: Transport>(
    name: *mut c_char,
    thread_safe: bool,
    length: DAT_COUNT,
    async_evd: Out<DAT_EVD_HANDLE>,
    out: Out<DAT_IA_HANDLE>,
) -> Result<()> {
    // SAFETY: this parameter of `dat_ia_open` is in and out.
    let choice = match unsafe { async_evd.get() } {
        DAT_HANDLE_NULL => AsyncEvd::New { length },
        given if given == DAT_EVD_ASYNC_EXISTS => AsyncEvd::Elsewhere,
        given => AsyncEvd::Shared(
            Evd::<T>::find(given).map_err(|_| Error::handle(DAT_INVALID_HANDLE_EVD_ASYNC))?,
        ),
    };
    // SAFETY: libdat2 has matched the name as a string.
    let ia = unsafe { open_entry(name, thread_safe, choice) }?;
    async_evd.set(ia.raw_async_evd())?;
    out.set(ia.handle.raw())
}

entries!(
    fn ia_open(name: *mut c_char, length: i32, evd: Out<DAT_HANDLE>, ia: Out<DAT_HANDLE>) {
        open::<T>(name, false, length, evd, ia)
    }

    fn ia_open_thread_safe(
        name: *mut c_char,
        length: i32,
        evd: Out<DAT_HANDLE>,
        ia: Out<DAT_HANDLE>,
    ) {
        open::<T>(name, true, length, evd, ia)
    }

    /// A structure may be null if its mask is 0.
    fn ia_query(
        ia: Arc<Ia<T>>,
        async_evd: Option<Out<DAT_EVD_HANDLE>>,
        ia_mask: u64,
        ia_attributes: Option<Out<DAT_IA_ATTR>>,
        provider_mask: u64,
        provider_attributes: Option<Out<DAT_PROVIDER_ATTR>>,
    ) {
        ensure(ia_mask == 0 || ia_attributes.is_some(), Error::argument(4))?;
        ensure(provider_mask == 0 || provider_attributes.is_some(), Error::argument(6))?;
        offer(async_evd, ia.raw_async_evd())?;
        offer(ia_attributes, ia.attributes()?)?;
        offer(provider_attributes, ia.provider_attributes()?)
    }

    fn ia_close(ia: Arc<Ia<T>>, graceful: Graceful) {
        ia.close(graceful.0)
    }

    /// No adapter of ours stands in for another.
    fn ia_ha_related(_ia: Arc<Ia<T>>, _other: In<*mut c_char>, answer: Out<DAT_BOOLEAN>) {
        answer.set(DAT_FALSE)
    }

    fn set_consumer_context(handle: Handle, context: DAT_CONTEXT) {
        handle.context().store(super::data_path::word(context), Relaxed);
        Ok(())
    }

    fn get_consumer_context(handle: Handle, context: Out<DAT_CONTEXT>) {
        context.set(DAT_CONTEXT { as_64: handle.context().load(Relaxed) })
    }

    fn get_handle_type(handle: Handle, kind: Out<DAT_HANDLE_TYPE>) {
        kind.set(handle.kind().ok_or(Error::handle(DAT_NO_SUBTYPE))?)
    }
);
