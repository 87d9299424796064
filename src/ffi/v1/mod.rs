//! The provider table of DAT 1.2. It has no rules of its own: each entry point translates its
//! arguments, runs the code of the DAT 2.0 one, and translates the results.
//!
//! An object's handle begins with the table of the entry that its IA was opened through. So all that
//! a 1.2 program sees, in events too, leads back here, even if the program goes round the registry.

mod control;
mod event;
mod post;
mod query;

use std::{ffi::c_char, mem};

use dat_abi::v1::*;

use self::event::V1;
use super::{data_path, ia, wait};
use crate::transport::Transport;

/// A 1.2 table, with null in each slot that only 2.0 has. A 2.0 call that is given a 1.2 handle by
/// mistake then finds no function there.
#[repr(C)]
pub struct PaddedTable(DAT_PROVIDER, [usize; LATER_SLOTS]);

const LATER_SLOTS: usize =
    (size_of::<dat_abi::DAT_PROVIDER>() - size_of::<DAT_PROVIDER>()) / size_of::<usize>();

/// The waits have one entry point for both versions, which finds its steps through `extension`.
type EvdWait<Event> =
    unsafe extern "C" fn(DAT_HANDLE, u32, DAT_COUNT, *mut Event, *mut DAT_COUNT) -> DAT_RETURN;

/// The function for one slot. Any that is not named here differs from 2.0's only in its return code.
macro_rules! function {
    (cno_query_func $_:tt) => { query::cno_query::<T> };
    (cr_query_func $_:tt) => { query::cr_query::<T> };
    (ep_query_func $_:tt) => { query::ep_query::<T> };
    (lmr_query_func $_:tt) => { query::lmr_query::<T> };
    (rmr_query_func $_:tt) => { query::rmr_query::<T> };
    (srq_query_func $_:tt) => { query::srq_query::<T> };
    (cr_reject_func $_:tt) => { control::cr_reject::<T> };
    (ep_create_func $_:tt) => { control::ep_create::<T> };
    (ep_create_with_srq_func $_:tt) => { control::ep_create_with_srq::<T> };
    (ep_modify_func $_:tt) => { control::ep_modify::<T> };
    (evd_post_se_func $_:tt) => { control::evd_post_se::<T> };
    (lmr_create_func $_:tt) => { control::lmr_create::<T> };
    (lmr_sync_rdma_read_func $_:tt) => { control::lmr_sync::<T> };
    (lmr_sync_rdma_write_func $_:tt) => { control::lmr_sync::<T> };
    (rmr_bind_func $_:tt) => { control::rmr_bind::<T> };
    (ep_post_recv_func $_:tt) => { post::ep_post_recv::<T> };
    (ep_post_send_func $_:tt) => { post::ep_post_send::<T> };
    (ep_post_rdma_read_func $_:tt) => { post::ep_post_rdma_read::<T> };
    (ep_post_rdma_write_func $_:tt) => { post::ep_post_rdma_write::<T> };
    (srq_post_recv_func $_:tt) => { post::srq_post_recv::<T> };
    (evd_dequeue_func $_:tt) => { data_path::evd_dequeue::<T, V1> };
    (cno_wait_func $_:tt) => { wait::daplrs_cno_wait };
    (evd_wait_func $_:tt) => {
        // SAFETY: it only passes the event's address on to the first step, which is 1.2's.
        unsafe {
            mem::transmute::<EvdWait<dat_abi::DAT_EVENT>, EvdWait<DAT_EVENT>>(wait::daplrs_evd_wait)
        }
    };
    ($slot:ident($($parameter:ident: $type:ty),*)) => {{
        unsafe extern "C" fn call<T: Transport>($($parameter: $type),*) -> DAT_RETURN {
            let in_2_0 = const { super::table::for_transport::<T>(false).$slot.unwrap() };
            // SAFETY: DAT's contract with the consumer, which is the same for this call in both versions.
            status_from_2_0(unsafe { in_2_0($($parameter),*) })
        }
        call::<T>
    }};
}

macro_rules! table {
    ($($(#[$doc:meta])* $slot:ident: $name:ident $parameters:tt;)*) => {
        pub fn table<T: Transport>(device_name: *const c_char, thread_safe: bool) -> PaddedTable {
            let table = DAT_PROVIDER {
                device_name,
                extension: wait::first_steps::<T, V1>(),
                ia_open_func: ia::open_slot::<T, V1>(thread_safe),
                ia_query_func: Some(query::ia_query::<T>),
                ia_close_func: Some(function!(ia_close_func(ia: DAT_HANDLE, flags: DAT_CLOSE_FLAGS))),
                $($slot: Some(function!($slot $parameters)),)*
            };
            PaddedTable(table, [0; LATER_SLOTS])
        }
    };
}

with_calls!(table);
