//! The operations of the UD extension.

use dat_abi::*;

use super::{data_path::RawPost, handles::Handled, va_list::VaList};
use crate::{
    dat::ep::{Dto, Ep},
    error::{Error, Param, Result, Role, ensure},
    transport::{Destination, Transport},
};

/// # Safety
/// `list` holds the count, the segments, the address handle, the cookie and the flags.
#[inline(always)]
pub unsafe fn post_send<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (count, segments, to) = (list.int().cast_signed(), list.pointer(), list.pointer());
        let (cookie, flags) = (DAT_CONTEXT { as_64: list.word() }, list.int());
        RawPost { ep, count, segments, cookie, flags }
            .datagram::<T>(destination(to).map(Dto::SendTo))
    }
}

/// # Safety
/// `list` holds the context.
pub unsafe fn free_context<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { Ep::<T>::find(ep)?.free_resolution(list.word()) }
}

/// Frees nothing. The events of one peer share a handle, and consumers free one copy and go on
/// using another, so a handle lives as long as its protection zone.
///
/// # Safety
/// `list` holds the address handle.
pub unsafe fn free_handle<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        ensure(Ep::<T>::find(ep)?.is_datagram(), Error::InvalidHandle(Role::Ep))?;
        destination(list.pointer()).map(drop)
    }
}

/// # Safety
/// `handle` is null, or a copy of one from an event whose protection zone has not been freed.
#[inline(always)]
unsafe fn destination(handle: *const DAT_IB_ADDR_HANDLE) -> Result<Destination> {
    // SAFETY: the caller's promise.
    unsafe {
        let handle = handle.as_ref().filter(|handle| !handle.ah.is_null());
        let handle = handle.ok_or(Error::Invalid(Param::RemoteBuffer))?;
        Ok(Destination::new(handle.ah.cast(), handle.qpn))
    }
}
