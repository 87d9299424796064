//! The operations of the UD extension.

use std::sync::Arc;

use dat_abi::*;

use super::{
    handles::Handled,
    post::RawPost,
    va_list::{VaList, pointer},
};
use crate::{
    dat::{
        Object,
        ep::{Dto, Ep},
    },
    error::{Error, Param, Result, Role, ensure},
    transport::{Destination, Transport},
};

#[inline(always)]
pub fn send_arguments(
    ep: DAT_EP_HANDLE,
    [count, segments, to, cookie, flags]: [u64; 5],
) -> (RawPost, *const DAT_IB_ADDR_HANDLE) {
    (RawPost::from_words(ep, [count, segments, cookie, flags]), pointer(to))
}

/// # Safety
/// `list` holds the count, the segments, the address handle, the cookie and the flags.
pub unsafe fn post_send<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    datagram_ep::<T>(ep)?;
    // SAFETY: the caller's promise.
    unsafe {
        let (post, to) = send_arguments(ep, list.words());
        post.request::<T>(destination(to).map(Dto::SendTo))
    }
}

fn datagram_ep<T: Transport>(ep: DAT_EP_HANDLE) -> Result<Arc<Ep<T>>> {
    let ep = Ep::<T>::find(ep)?;
    ensure(ep.header().ia.features.datagrams, Error::NotImplemented)?;
    ensure(ep.is_datagram(), Error::InvalidHandle(Role::Ep))?;
    Ok(ep)
}

/// # Safety
/// `list` holds the context.
pub unsafe fn free_context<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { datagram_ep::<T>(ep)?.free_resolution(list.word()) }
}

/// Frees nothing. The events of one peer share a handle, and consumers free one copy and go on
/// using another, so a handle lives as long as its protection zone.
///
/// # Safety
/// `list` holds the address handle.
pub unsafe fn free_handle<T: Transport>(ep: DAT_EP_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        datagram_ep::<T>(ep)?;
        destination(list.pointer()).map(drop)
    }
}

/// # Safety
/// `handle` is null, or a copy of one from an event whose protection zone has not been freed.
#[inline(always)]
pub unsafe fn destination(handle: *const DAT_IB_ADDR_HANDLE) -> Result<Destination> {
    // SAFETY: the caller's promise.
    unsafe {
        let handle = handle.as_ref().filter(|handle| !handle.ah.is_null());
        let handle = handle.ok_or(Error::Invalid(Param::RemoteBuffer))?;
        Ok(Destination::new(handle.ah.cast(), handle.qpn))
    }
}
