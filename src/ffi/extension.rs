//! The extension slot: immediates, atomics, counters and the open that only queries.

use std::sync::Arc;

use dat_sys::*;

use super::{
    arguments::{Argument, Handled, Out, offer},
    data_path::{RawPost, remote},
    guarded,
    ia::open_entry,
    va_list::VaList,
};
use crate::{
    dat::{
        counters::{EP_NAMES, EVD_NAMES, IA_NAMES, Names},
        ep::{Ep, Request},
        evd::Evd,
        ia::{AsyncEvd, Ia},
    },
    error::{Error, Result, ensure},
    sys::without_cancellation,
    transport::Transport,
};

/// `L` is whatever the header's `va_list` becomes as a parameter.
pub unsafe extern "C" fn dispatch<T: Transport, L>(
    handle: DAT_HANDLE,
    operation: DAT_EXTENDED_OP,
    mut list: L,
) -> DAT_RETURN {
    // SAFETY: the consumer passes the arguments that the header lists for the operation. libdat2
    // came here by the handle's table, or by the entry's name for an open.
    guarded(|| unsafe {
        let list = VaList::of(&mut list);
        match operation.cast_unsigned() {
            DAT_IB_FETCH_AND_ADD_OP => {
                let add = list.word();
                post_atomic::<T>(handle, list, |at| Request::FetchAdd(at, add))
            }
            DAT_IB_CMP_AND_SWAP_OP => {
                let (expected, new) = (list.word(), list.word());
                post_atomic::<T>(handle, list, |at| Request::CompareSwap { at, expected, new })
            }
            DAT_IB_RDMA_WRITE_IMMED_OP => {
                let (count, segments) = (list.int().cast_signed(), list.pointer());
                let (cookie, at) = (DAT_CONTEXT { as_64: list.word() }, list.pointer());
                let (immediate, flags) = (list.int(), list.int());
                // With no segments, the stock provider does not look at the remote buffer.
                let at = remote(if count == 0 { std::ptr::null() } else { at }, count);
                let request = at.map(|at| Request::WriteImmediate(at, immediate));
                RawPost { ep: handle, count, segments, cookie, flags }.request::<T>(request)
            }
            DAT_IB_QUERY_COUNTERS_OP => {
                let (counter, out) = (list.int(), list.pointer::<u64>());
                ensure(!out.is_null(), Error::argument(4))?;
                let (_, values) = read_counters::<T>(handle, counter, list.int())?;
                values.iter().enumerate().for_each(|(index, it)| out.add(index).write(it.1));
                Ok(())
            }
            DAT_IB_PRINT_COUNTERS_OP => print_counters::<T>(handle, list.int(), list.int()),
            DAT_IB_START_COUNTERS_OP => set_counting::<T>(handle, list.int(), true),
            DAT_IB_STOP_COUNTERS_OP => set_counting::<T>(handle, list.int(), false),
            DAT_IB_OPEN_QUERY_OP => without_cancellation(|| open_query::<T>(handle, list)),
            DAT_IB_CLOSE_QUERY_OP => without_cancellation(|| Ia::<T>::find(handle)?.close(false)),
            // Unreliable datagrams and collectives, which no attribute advertises.
            _ => Err(Error::plain(DAT_NOT_IMPLEMENTED)),
        }
    })
}

/// # Safety
/// `list` holds the local triplet, the cookie, the remote triplet and the flags.
unsafe fn post_atomic<T: Transport>(
    ep: DAT_EP_HANDLE,
    list: &mut VaList,
    request: impl FnOnce(&DAT_RMR_TRIPLET) -> Request<'_>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (segments, cookie) = (list.pointer(), DAT_CONTEXT { as_64: list.word() });
        let (at, flags) = (remote(list.pointer(), 1), list.int());
        RawPost { ep, count: 1, segments, cookie, flags }.request::<T>(at.map(request))
    }
}

/// # Safety
/// `name` ends in NUL. `list` holds where the IA goes, and a mask and a structure for each query.
unsafe fn open_query<T: Transport>(name: DAT_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    let (out, ia_attributes, provider_attributes) = unsafe {
        let out = Out::<DAT_IA_HANDLE>::from_c(list.pointer(), 3)?;
        let (_mask, ia_attributes) = (list.word(), Option::from_c(list.pointer(), 5)?);
        let (_mask, provider_attributes) = (list.word(), Option::from_c(list.pointer(), 7)?);
        (out, ia_attributes, provider_attributes)
    };
    ensure(ia_attributes.is_some() || provider_attributes.is_some(), Error::argument(5))?;
    // SAFETY: the caller's promise.
    let ia: Arc<Ia<T>> = unsafe { open_entry(name.cast(), false, AsyncEvd::New { length: 0 }) }?;
    offer(ia_attributes, ia.attributes()?)?;
    offer(provider_attributes, ia.provider_attributes()?)?;
    out.set(ia.handle.raw())
}

fn read_counters<T: Transport>(
    handle: DAT_HANDLE,
    counter: u32,
    reset: u32,
) -> Result<(Names, Vec<(usize, u64)>)> {
    let (counter, reset) = (counter.cast_signed(), reset != 0);
    let (names, values) = (Ia::<T>::find(handle)
        .map(|ia| (IA_NAMES, ia.counters.read(counter, reset))))
    .or_else(|_| Ep::<T>::find(handle).map(|ep| (EP_NAMES, ep.counters.read(counter, reset))))
    .or_else(|_| {
        Evd::<T>::find(handle).map(|evd| (EVD_NAMES, evd.counters.read(counter, reset)))
    })?;
    Ok((names, values.ok_or(Error::argument(3))?))
}

/// To the log, since standard output is the consumer's.
fn print_counters<T: Transport>(handle: DAT_HANDLE, counter: u32, reset: u32) -> Result<()> {
    let (names, values) = read_counters::<T>(handle, counter, reset)?;
    for (number, value) in values {
        if let Some((_, name)) = names.iter().find(|(known, _)| *known as usize == number) {
            log::info!("{name} = {value}");
        }
    }
    Ok(())
}

fn set_counting<T: Transport>(ia: DAT_HANDLE, kind: DAT_IA_COUNTER_TYPE, on: bool) -> Result<()> {
    let ia = Ia::<T>::find(ia)?;
    // These two are the adapter's own, which perfquery and `rdma statistic` read.
    ensure(!matches!(kind, DCNT_IA_LNK | DCNT_IA_DIAG), Error::NOT_SUPPORTED)?;
    ensure(kind == DCNT_IA_CM, Error::argument(3))?;
    ia.set_counting(on);
    Ok(())
}
