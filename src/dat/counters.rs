//! The counters of the IB extension that can be other than zero.
#![forbid(unsafe_code)]

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use enum_map::{Enum, EnumArray, EnumMap};

/// One object's counters. They take no memory until one of them counts.
pub struct Counters<C: EnumArray<AtomicU64>>(OnceLock<Box<EnumMap<C, AtomicU64>>>);

impl<C: EnumArray<AtomicU64>> Counters<C> {
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn add(&self, counter: C, amount: u64) {
        self.0.get_or_init(Box::default)[counter].fetch_add(amount, Relaxed);
    }

    pub fn get(&self, counter: C) -> u64 {
        self.0.get().map_or(0, |counters| counters[counter].load(Relaxed))
    }

    /// Reads a counter and resets it.
    pub fn take(&self, counter: C) -> u64 {
        self.0.get().map_or(0, |counters| counters[counter].swap(0, Relaxed))
    }
}

#[derive(Clone, Copy, Enum)]
pub enum IaCounter {
    PzCreate,
    PzFree,
    LmrCreate,
    LmrFree,
    RmrCreate,
    RmrFree,
    PspCreate,
    PspCreateAny,
    PspFree,
    RspCreate,
    RspFree,
    EvdCreate,
    EvdFree,
    EpCreate,
    EpFree,
    SrqCreate,
    SrqFree,
    SpCr,
    SpCrAccepted,
    SpCrRejected,
    AsyncError,
    CmListen,
    CmReqTx,
    CmActiveEst,
    CmPassiveEst,
    CmErrReqFullq,
    CmUserRejRx,
    CmErrRefused,
    CmErrTimeout,
    CmErr,
}

#[derive(Clone, Copy, Enum)]
pub enum EpCounter {
    Connect,
    Disconnect,
    PostSend,
    PostSendData,
    PostRecv,
    PostRecvData,
    PostSendUd,
    PostSendUdData,
    PostWrite,
    PostWriteData,
    PostWriteImm,
    PostWriteImmData,
    PostRead,
    PostReadData,
    PostCmpSwap,
    PostFetchAdd,
    Recv,
    RecvData,
    RecvUd,
    RecvUdData,
    RecvImm,
    RecvImmData,
    RecvRdmaImm,
    RecvRdmaImmData,
}

#[derive(Clone, Copy, Enum)]
pub enum EvdCounter {
    Wait,
    WaitBlocked,
    WaitNotify,
    Dequeue,
    DequeueFound,
    DequeueNotFound,
    DequeuePoll,
    DequeuePollFound,
    ConnCallback,
    DtoCallback,
}
