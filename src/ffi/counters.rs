//! The counter operations of the IB extension.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU64;

use dat_abi::*;
use enum_map::EnumArray;

use super::handles::Handled;
use crate::{
    dat::{
        counters::{Counters, EpCounter, EvdCounter, IaCounter},
        ep::Ep,
        evd::Evd,
        ia::Ia,
    },
    error::{Error, Param, Result, ensure},
    transport::Transport,
};

/// The header's counters for one kind of object.
struct Numbering<C: 'static> {
    /// How many there are. As a counter's number, it asks for all of them.
    all: u32,
    /// Those that we keep, with the header's number and name. The others are always 0.
    kept: &'static [(C, u32, &'static str)],
}

macro_rules! numbering {
    ($all:ident, $type:ident { $($counter:ident = $number:ident,)* }) => {
        Numbering { all: $all, kept: &[$(($type::$counter, $number, stringify!($number))),*] }
    };
}

const IA: Numbering<IaCounter> = numbering! {
    DCNT_IA_ALL_COUNTERS, IaCounter {
        PzCreate = DCNT_IA_PZ_CREATE,
        PzFree = DCNT_IA_PZ_FREE,
        LmrCreate = DCNT_IA_LMR_CREATE,
        LmrFree = DCNT_IA_LMR_FREE,
        RmrCreate = DCNT_IA_RMR_CREATE,
        RmrFree = DCNT_IA_RMR_FREE,
        PspCreate = DCNT_IA_PSP_CREATE,
        PspCreateAny = DCNT_IA_PSP_CREATE_ANY,
        PspFree = DCNT_IA_PSP_FREE,
        RspCreate = DCNT_IA_RSP_CREATE,
        RspFree = DCNT_IA_RSP_FREE,
        EvdCreate = DCNT_IA_EVD_CREATE,
        EvdFree = DCNT_IA_EVD_FREE,
        EpCreate = DCNT_IA_EP_CREATE,
        EpFree = DCNT_IA_EP_FREE,
        SrqCreate = DCNT_IA_SRQ_CREATE,
        SrqFree = DCNT_IA_SRQ_FREE,
        SpCr = DCNT_IA_SP_CR,
        SpCrAccepted = DCNT_IA_SP_CR_ACCEPTED,
        SpCrRejected = DCNT_IA_SP_CR_REJECTED,
        AsyncError = DCNT_IA_ASYNC_ERROR,
        CmListen = DCNT_IA_CM_LISTEN,
        CmReqTx = DCNT_IA_CM_REQ_TX,
        CmActiveEst = DCNT_IA_CM_ACTIVE_EST,
        CmPassiveEst = DCNT_IA_CM_PASSIVE_EST,
        CmErrReqFullq = DCNT_IA_CM_ERR_REQ_FULLQ,
        CmUserRejRx = DCNT_IA_CM_USER_REJ_RX,
        CmErrRefused = DCNT_IA_CM_ERR_REFUSED,
        CmErrTimeout = DCNT_IA_CM_ERR_TIMEOUT,
        CmErr = DCNT_IA_CM_ERR,
    }
};

const EP: Numbering<EpCounter> = numbering! {
    DCNT_EP_ALL_COUNTERS, EpCounter {
        Connect = DCNT_EP_CONNECT,
        Disconnect = DCNT_EP_DISCONNECT,
        PostSend = DCNT_EP_POST_SEND,
        PostSendData = DCNT_EP_POST_SEND_DATA,
        PostRecv = DCNT_EP_POST_RECV,
        PostRecvData = DCNT_EP_POST_RECV_DATA,
        PostSendUd = DCNT_EP_POST_SEND_UD,
        PostSendUdData = DCNT_EP_POST_SEND_UD_DATA,
        PostWrite = DCNT_EP_POST_WRITE,
        PostWriteData = DCNT_EP_POST_WRITE_DATA,
        PostWriteImm = DCNT_EP_POST_WRITE_IMM,
        PostWriteImmData = DCNT_EP_POST_WRITE_IMM_DATA,
        PostRead = DCNT_EP_POST_READ,
        PostReadData = DCNT_EP_POST_READ_DATA,
        PostCmpSwap = DCNT_EP_POST_CMP_SWAP,
        PostFetchAdd = DCNT_EP_POST_FETCH_ADD,
        Recv = DCNT_EP_RECV,
        RecvData = DCNT_EP_RECV_DATA,
        RecvUd = DCNT_EP_RECV_UD,
        RecvUdData = DCNT_EP_RECV_UD_DATA,
        RecvImm = DCNT_EP_RECV_IMM,
        RecvImmData = DCNT_EP_RECV_IMM_DATA,
        RecvRdmaImm = DCNT_EP_RECV_RDMA_IMM,
        RecvRdmaImmData = DCNT_EP_RECV_RDMA_IMM_DATA,
    }
};

const EVD: Numbering<EvdCounter> = numbering! {
    DCNT_EVD_ALL_COUNTERS, EvdCounter {
        Wait = DCNT_EVD_WAIT,
        WaitBlocked = DCNT_EVD_WAIT_BLOCKED,
        WaitNotify = DCNT_EVD_WAIT_NOTIFY,
        Dequeue = DCNT_EVD_DEQUEUE,
        DequeueFound = DCNT_EVD_DEQUEUE_FOUND,
        DequeueNotFound = DCNT_EVD_DEQUEUE_NOT_FOUND,
        DequeuePoll = DCNT_EVD_DEQUEUE_POLL,
        DequeuePollFound = DCNT_EVD_DEQUEUE_POLL_FOUND,
        ConnCallback = DCNT_EVD_CONN_CALLBACK,
        DtoCallback = DCNT_EVD_DTO_CALLBACK,
    }
};

pub struct Reading {
    /// `None` for a counter that we do not keep.
    pub name: Option<&'static str>,
    pub value: u64,
}

impl<C: EnumArray<AtomicU64> + Copy> Numbering<C> {
    fn read(&self, counters: &Counters<C>, number: u32, reset: bool) -> Result<Vec<Reading>> {
        ensure(number <= self.all, Error::Invalid(Param::Counter))?;
        let read = |number| match self.kept.iter().find(|(_, known, _)| *known == number) {
            Some(&(counter, _, name)) => {
                let value = if reset { counters.take(counter) } else { counters.get(counter) };
                Reading { name: Some(name), value }
            }
            None => Reading { name: None, value: 0 },
        };
        Ok(if number == self.all { (0..self.all).map(read).collect() } else { vec![read(number)] })
    }
}

/// One counter, or all in order, of an IA, an endpoint or an EVD.
pub fn read<T: Transport>(handle: DAT_HANDLE, number: u32, reset: bool) -> Result<Vec<Reading>> {
    if let Ok(ia) = Ia::<T>::find(handle) {
        IA.read(&ia.counters, number, reset)
    } else if let Ok(ep) = Ep::<T>::find(handle) {
        EP.read(&ep.counters, number, reset)
    } else {
        EVD.read(&Evd::<T>::find(handle)?.counters, number, reset)
    }
}

/// Prints to the log, since standard output is the consumer's.
pub fn print<T: Transport>(handle: DAT_HANDLE, number: u32, reset: bool) -> Result<()> {
    for Reading { name, value } in read::<T>(handle, number, reset)? {
        if let Some(name) = name {
            log::info!("{name} = {value}");
        }
    }
    Ok(())
}

pub fn set_counting<T: Transport>(
    ia: DAT_HANDLE,
    kind: DAT_IA_COUNTER_TYPE,
    on: bool,
) -> Result<()> {
    let ia = Ia::<T>::find(ia)?;
    // These two are the adapter's own, which perfquery and `rdma statistic` read.
    ensure(!matches!(kind, DCNT_IA_LNK | DCNT_IA_DIAG), Error::NotSupported)?;
    ensure(kind == DCNT_IA_CM, Error::Invalid(Param::Counter))?;
    ia.set_counting(on);
    Ok(())
}
