//! The extension slot: immediates, atomics, datagrams, counters and the open that only queries.

use std::sync::Arc;

use dat_abi::*;

use super::{
    arguments::{Argument, Out, set_if_present},
    code::Signature,
    counters,
    data_path::{RDMA_POST, RawPost, remote},
    datagram, guarded,
    handles::Handled,
    ia::open_entry,
    ia_query::{ia_attributes, provider_attributes},
    registry::Variant,
    va_list::VaList,
};
use crate::{
    dat::{
        CloseMode,
        ep::{Dto, RemoteBuffer},
        ia::{AsyncEvd, Ia},
    },
    error::{Error, Param, Result, ensure},
    sys::without_cancellation,
    transport::Transport,
};

/// The parameters of `dat_extension_op`. A post's are numbered as those of an RDMA write are.
fn signature(operation: u32) -> Signature {
    use Param::*;
    match operation {
        DAT_IB_FETCH_AND_ADD_OP | DAT_IB_CMP_AND_SWAP_OP | DAT_IB_RDMA_WRITE_IMMED_OP => RDMA_POST,
        DAT_IB_UD_SEND_OP => &[Endpoint, SegmentCount, Segments, RemoteBuffer, Unnamed, Flags],
        DAT_IB_UD_AH_FREE_OP => &[Endpoint, RemoteBuffer],
        DAT_IB_OPEN_QUERY_OP => &[Name, Unnamed, Output, Unnamed, Attributes],
        _ => &[Unnamed, Unnamed, Counter, Output],
    }
}

/// `L` is whatever the header's `va_list` becomes as a parameter.
pub unsafe extern "C" fn dispatch<T: Transport>(
    handle: DAT_HANDLE,
    operation: DAT_EXTENDED_OP,
    list: va_list,
) -> DAT_RETURN {
    // SAFETY: the consumer passes the arguments that the header lists for the operation. libdat2
    // came here by the handle's table, or by the entry's name for an open.
    guarded(signature(operation.cast_unsigned()), || unsafe {
        let list = &mut *list.cast::<VaList>();
        match operation.cast_unsigned() {
            DAT_IB_FETCH_AND_ADD_OP => {
                let add = list.word();
                post_atomic::<T>(handle, list, |at| Dto::FetchAdd(at, add))
            }
            DAT_IB_CMP_AND_SWAP_OP => {
                let (expected, new) = (list.word(), list.word());
                post_atomic::<T>(handle, list, |at| Dto::CompareSwap { at, expected, new })
            }
            DAT_IB_RDMA_WRITE_IMMED_OP => {
                let (count, segments) = (list.int().cast_signed(), list.pointer());
                let (cookie, at) = (DAT_CONTEXT { as_64: list.word() }, list.pointer());
                let (immediate, flags) = (list.int(), list.int());
                // With no segments, the stock provider does not look at the remote buffer.
                let at = remote(if count == 0 { std::ptr::null() } else { at }, count);
                let dto = at.map(|at| Dto::WriteImmediate(at, immediate));
                RawPost { ep: handle, count, segments, cookie, flags }.request::<T>(dto)
            }
            DAT_IB_UD_SEND_OP => datagram::post_send::<T>(handle, list),
            DAT_IB_UD_CM_FREE_OP => {
                without_cancellation(|| datagram::free_context::<T>(handle, list))
            }
            DAT_IB_UD_AH_FREE_OP => {
                without_cancellation(|| datagram::free_handle::<T>(handle, list))
            }
            DAT_IB_QUERY_COUNTERS_OP => {
                let (counter, out) = (list.int(), list.pointer::<u64>());
                ensure(!out.is_null(), Error::Invalid(Param::Output))?;
                let readings = counters::read::<T>(handle, counter, list.int() != 0)?;
                readings.iter().enumerate().for_each(|(index, it)| out.add(index).write(it.value));
                Ok(())
            }
            DAT_IB_PRINT_COUNTERS_OP => counters::print::<T>(handle, list.int(), list.int() != 0),
            DAT_IB_START_COUNTERS_OP => counters::set_counting::<T>(handle, list.int(), true),
            DAT_IB_STOP_COUNTERS_OP => counters::set_counting::<T>(handle, list.int(), false),
            DAT_IB_OPEN_QUERY_OP => without_cancellation(|| open_query::<T>(handle, list)),
            DAT_IB_CLOSE_QUERY_OP => {
                without_cancellation(|| Ia::<T>::find(handle)?.close(CloseMode::Abrupt))
            }
            // Collectives, which no attribute advertises.
            _ => Err(Error::NotImplemented),
        }
    })
}

/// # Safety
/// `list` holds the local triplet, the cookie, the remote triplet and the flags.
unsafe fn post_atomic<T: Transport>(
    ep: DAT_EP_HANDLE,
    list: &mut VaList,
    dto: impl FnOnce(RemoteBuffer) -> Dto,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (segments, cookie) = (list.pointer(), DAT_CONTEXT { as_64: list.word() });
        let (at, flags) = (remote(list.pointer(), 1), list.int());
        RawPost { ep, count: 1, segments, cookie, flags }.request::<T>(at.map(dto))
    }
}

/// # Safety
/// `name` ends in NUL. `list` holds where the IA goes, and a mask and a structure for each query.
unsafe fn open_query<T: Transport>(name: DAT_HANDLE, list: &mut VaList) -> Result<()> {
    // SAFETY: the caller's promise.
    let (out, of_ia, of_provider) = unsafe {
        let out = Out::<DAT_IA_HANDLE>::from_c(list.pointer())?;
        let (_mask, of_ia) = (list.word(), Option::from_c(list.pointer())?);
        let (_mask, of_provider) = (list.word(), Option::from_c(list.pointer())?);
        (out, of_ia, of_provider)
    };
    ensure(of_ia.is_some() || of_provider.is_some(), Error::Invalid(Param::Attributes))?;
    // SAFETY: the caller's promise.
    let ia: Arc<Ia<T>> =
        unsafe { open_entry(name.cast(), Variant::DAT_2_0, AsyncEvd::New { length: 0 }) }?;
    set_if_present(of_ia, ia_attributes(&ia)?)?;
    set_if_present(of_provider, provider_attributes(&ia)?)?;
    out.set(ia.handle.raw())
}
