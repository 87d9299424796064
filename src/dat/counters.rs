//! The counters of the IB extension.
#![forbid(unsafe_code)]

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// `N` counters, which take no memory until one of them counts.
#[derive(Default)]
pub struct Counters<const N: usize>(OnceLock<Box<[AtomicU64; N]>>);

impl<const N: usize> Counters<N> {
    pub fn add(&self, counter: u32, amount: u64) {
        let counters = self.0.get_or_init(|| Box::new([const { AtomicU64::new(0) }; N]));
        counters[counter as usize].fetch_add(amount, Relaxed);
    }

    /// Pairs of number and value: of one counter, or of all for the number `N`.
    pub fn read(&self, counter: i32, reset: bool) -> Option<Vec<(usize, u64)>> {
        let counter = usize::try_from(counter).ok().filter(|&counter| counter <= N)?;
        let wanted = if counter == N { 0..N } else { counter..counter + 1 };
        let value = |number: usize| match self.0.get() {
            Some(counters) if reset => counters[number].swap(0, Relaxed),
            Some(counters) => counters[number].load(Relaxed),
            None => 0,
        };
        Some(wanted.map(|number| (number, value(number))).collect())
    }
}

macro_rules! names {
    ($($counter:ident)*) => { &[$((dat_sys::$counter, stringify!($counter))),*] };
}

/// The names of the counters that can be other than zero, by number.
pub type Names = &'static [(u32, &'static str)];

pub const IA_NAMES: Names = names! {
    DCNT_IA_PZ_CREATE DCNT_IA_PZ_FREE DCNT_IA_LMR_CREATE DCNT_IA_LMR_FREE DCNT_IA_RMR_CREATE
    DCNT_IA_RMR_FREE DCNT_IA_PSP_CREATE DCNT_IA_PSP_CREATE_ANY DCNT_IA_PSP_FREE DCNT_IA_RSP_CREATE
    DCNT_IA_RSP_FREE DCNT_IA_EVD_CREATE DCNT_IA_EVD_FREE DCNT_IA_EP_CREATE DCNT_IA_EP_FREE
    DCNT_IA_SRQ_CREATE DCNT_IA_SRQ_FREE DCNT_IA_SP_CR DCNT_IA_SP_CR_ACCEPTED DCNT_IA_SP_CR_REJECTED
    DCNT_IA_ASYNC_ERROR DCNT_IA_CM_LISTEN DCNT_IA_CM_REQ_TX DCNT_IA_CM_ACTIVE_EST
    DCNT_IA_CM_PASSIVE_EST DCNT_IA_CM_ERR_REQ_FULLQ DCNT_IA_CM_USER_REJ_RX DCNT_IA_CM_ERR_REFUSED
    DCNT_IA_CM_ERR_TIMEOUT DCNT_IA_CM_ERR
};

pub const EP_NAMES: Names = names! {
    DCNT_EP_CONNECT DCNT_EP_DISCONNECT DCNT_EP_POST_SEND DCNT_EP_POST_SEND_DATA DCNT_EP_POST_RECV
    DCNT_EP_POST_RECV_DATA DCNT_EP_POST_WRITE DCNT_EP_POST_WRITE_DATA DCNT_EP_POST_WRITE_IMM
    DCNT_EP_POST_WRITE_IMM_DATA DCNT_EP_POST_READ DCNT_EP_POST_READ_DATA DCNT_EP_POST_CMP_SWAP
    DCNT_EP_POST_FETCH_ADD DCNT_EP_RECV DCNT_EP_RECV_DATA DCNT_EP_RECV_IMM DCNT_EP_RECV_IMM_DATA
    DCNT_EP_RECV_RDMA_IMM DCNT_EP_RECV_RDMA_IMM_DATA
};

pub const EVD_NAMES: Names = names! {
    DCNT_EVD_WAIT DCNT_EVD_WAIT_BLOCKED DCNT_EVD_WAIT_NOTIFY DCNT_EVD_DEQUEUE DCNT_EVD_DEQUEUE_FOUND
    DCNT_EVD_DEQUEUE_NOT_FOUND DCNT_EVD_DEQUEUE_POLL DCNT_EVD_DEQUEUE_POLL_FOUND
    DCNT_EVD_CONN_CALLBACK DCNT_EVD_DTO_CALLBACK
};
