//! Entry points of the IA, and those that take a handle of any kind.
//!
//! Here and in every other query, all fields are filled whatever the mask: programs pass wrong ones.

use std::{
    ffi::{CStr, c_char},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use dat_abi::*;

use super::{
    arguments::{In, Out, set_if_present, word},
    handles::{Handled, handle_type},
    ia_query::{ia_attributes, provider_attributes},
    registry::{self, Variant},
    version::Version,
};
use crate::{
    dat::{
        CloseMode, Object,
        evd::Evd,
        ia::{AsyncEvd, Ia},
    },
    error::{Error, Param, Result, Role, ensure},
    handle::Handle,
    logging,
    sys::occupy_standard_descriptors,
    transport::Transport,
};

/// # Safety
/// `name` is null or ends in NUL.
pub unsafe fn open_entry<T: Transport>(
    name: *const c_char,
    variant: Variant,
    async_evd: AsyncEvd<T>,
) -> Result<Arc<Ia<T>>> {
    ensure(!name.is_null(), Error::Invalid(Param::Name))?;
    // Libraries open descriptors for us from here on.
    occupy_standard_descriptors();
    logging::configure();
    // SAFETY: the caller's promise.
    let (entry, parameters) = registry::find(unsafe { CStr::from_ptr(name) }, variant)?;
    // The events of a shared EVD must not give a program the handles of another version's table.
    if let AsyncEvd::Shared(evd) = &async_evd {
        let is_same_version = evd.header().ia.entry.is_dat_1() == variant.is_dat_1;
        ensure(is_same_version, Error::InvalidHandle(Role::AsyncEvd))?;
    }
    Ia::open(entry, &parameters, async_evd)
}

fn open<T: Transport>(
    name: *mut c_char,
    variant: Variant,
    length: DAT_COUNT,
    async_evd: Out<DAT_EVD_HANDLE>,
    out: Out<DAT_IA_HANDLE>,
) -> Result<()> {
    // SAFETY: this parameter of `dat_ia_open` is in and out.
    let choice = match unsafe { async_evd.get() } {
        DAT_HANDLE_NULL => AsyncEvd::New { length },
        given if given == DAT_EVD_ASYNC_EXISTS => AsyncEvd::Elsewhere,
        given => AsyncEvd::Shared(
            Evd::<T>::find(given).map_err(|_| Error::InvalidHandle(Role::AsyncEvd))?,
        ),
    };
    // SAFETY: libdat2 has matched the name as a string.
    let ia = unsafe { open_entry(name, variant, choice) }?;
    async_evd.set(raw_async_evd(&ia))?;
    out.set(ia.handle.raw())
}

fn raw_async_evd<T: Transport>(ia: &Ia<T>) -> DAT_EVD_HANDLE {
    let missing = if ia.async_elsewhere { DAT_EVD_OUT_OF_SCOPE } else { DAT_HANDLE_NULL };
    ia.async_evd().map_or(missing, |evd| evd.raw())
}

/// The open function for the table of an entry.
pub const fn open_slot<T: Transport, V: Version>(thread_safe: bool) -> DAT_IA_OPEN_FUNC {
    unsafe extern "C" fn slot<T: Transport, V: Version, const THREAD_SAFE: bool>(
        name: *mut c_char,
        length: DAT_COUNT,
        evd: *mut DAT_EVD_HANDLE,
        ia: *mut DAT_IA_HANDLE,
    ) -> DAT_RETURN {
        let variant = Variant { is_dat_1: V::IS_DAT_1, thread_safe: THREAD_SAFE };
        // SAFETY: DAT's contract with the consumer.
        V::status(unsafe { ia_open::<T>(name, length, evd, ia, variant) })
    }
    Some(if thread_safe { slot::<T, V, true> } else { slot::<T, V, false> })
}

entries!(
    /// Through a table's slot it is reached by way of [`open_slot`], which adds the variant.
    fn ia_open(
        #[is(Name)] name: *mut c_char,
        #[is(Length)] length: i32,
        evd: Out<DAT_HANDLE>,
        ia: Out<DAT_HANDLE>,
        variant: Variant,
    ) {
        open::<T>(name, variant, length, evd, ia)
    }

    /// A structure may be null if its mask is 0.
    fn ia_query(
        ia: Arc<Ia<T>>,
        async_evd: Option<Out<DAT_EVD_HANDLE>>,
        ia_mask: u64,
        #[is(Attributes)] of_ia: Option<Out<DAT_IA_ATTR>>,
        provider_mask: u64,
        #[is(ProviderAttributes)] of_provider: Option<Out<DAT_PROVIDER_ATTR>>,
    ) {
        ensure(ia_mask == 0 || of_ia.is_some(), Error::Invalid(Param::Attributes))?;
        ensure(
            provider_mask == 0 || of_provider.is_some(),
            Error::Invalid(Param::ProviderAttributes),
        )?;
        set_if_present(async_evd, raw_async_evd(&ia))?;
        set_if_present(of_ia, ia_attributes(&ia)?)?;
        set_if_present(of_provider, provider_attributes(&ia)?)
    }

    fn ia_close(ia: Arc<Ia<T>>, mode: CloseMode) {
        ia.close(mode)
    }

    /// No adapter of ours stands in for another.
    fn ia_ha_related(_ia: Arc<Ia<T>>, _other: In<*mut c_char>, answer: Out<DAT_BOOLEAN>) {
        answer.set(DAT_FALSE)
    }

    fn set_consumer_context(handle: Handle, context: DAT_CONTEXT) {
        handle.context().store(word(context), Relaxed);
        Ok(())
    }

    fn get_consumer_context(handle: Handle, context: Out<DAT_CONTEXT>) {
        context.set(DAT_CONTEXT { as_64: handle.context().load(Relaxed) })
    }

    fn get_handle_type(handle: Handle, kind: Out<DAT_HANDLE_TYPE>) {
        kind.set(handle_type(handle.kind().ok_or(Error::FREED)?))
    }
);
