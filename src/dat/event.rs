//! Events, as an EVD keeps them.
#![forbid(unsafe_code)]

use std::ptr;

use enum_map::Enum;

use super::private_data::PrivateData;
use crate::{
    handle::Handle,
    sys::SockAddr,
    transport::{Destination, Outcome, Status},
};

/// A pointer that is only carried to the consumer.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Opaque(usize);

impl Opaque {
    pub const NULL: Self = Self(0);

    pub fn new<P>(pointer: *const P) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get<P>(self) -> *mut P {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

pub enum Event {
    Dto(DtoCompletion),
    Bind {
        rmr: Handle,
        cookie: u64,
        result: Result<(), Status>,
    },
    ConnRequest {
        sp: Handle,
        local_address: Opaque,
        qualifier: u64,
        cr: Handle,
        is_datagram: bool,
    },
    Connection {
        kind: ConnectionEvent,
        ep: Handle,
        private_data: PrivateData,
    },
    /// Boxed, so that it does not make every event larger.
    Resolution(Box<Resolution>),
    Async {
        kind: AsyncEvent,
        object: Handle,
    },
    Software(Opaque),
}

impl Event {
    pub fn is_completion(&self) -> bool {
        matches!(self, Self::Dto(_) | Self::Bind { .. })
    }
}

/// The end of a data transfer operation.
#[derive(Clone, Copy)]
pub struct DtoCompletion {
    pub ep: Handle,
    pub cookie: u64,
    pub opcode: Opcode,
    pub outcome: Outcome,
    /// Bytes transferred: 0 after a failure.
    pub length: u32,
}

/// The end of a UD endpoint's address resolution.
pub struct Resolution {
    pub ep: Handle,
    pub outcome: ResolutionOutcome,
    /// For `dat_ib_ud_cm_free`.
    pub context: u64,
    pub private_data: PrivateData,
}

pub enum ResolutionOutcome {
    Resolved { destination: Destination, peer: SockAddr, is_passive: bool },
    Rejected,
    Failed,
}

/// What was posted. The first four are the common ones, in DAT's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum Opcode {
    Send,
    Write,
    Read,
    Receive,
    WriteImmediate,
    FetchAdd,
    CompareSwap,
    Bind,
    /// Our own signalled request behind the consumer's last. It yields no event.
    Nop,
    /// A UD endpoint's operations are recorded as `Send` and `Receive`, and reported as these.
    SendUd,
    ReceiveUd,
}

impl Opcode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send | Self::SendUd => "send",
            Self::Receive | Self::ReceiveUd => "receive",
            Self::Write => "RDMA write",
            Self::Read => "RDMA read",
            Self::WriteImmediate => "RDMA write with immediate",
            Self::FetchAdd => "fetch-and-add",
            Self::CompareSwap => "compare-and-swap",
            Self::Bind => "RMR bind",
            Self::Nop => "graceful disconnect",
        }
    }

    /// What an endpoint reports for this.
    #[inline(always)]
    pub fn on_endpoint(self, is_datagram: bool) -> Self {
        match self {
            Self::Send if is_datagram => Self::SendUd,
            Self::Receive if is_datagram => Self::ReceiveUd,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionEvent {
    Established,
    PeerRejected,
    NonPeerRejected,
    AcceptCompletionError,
    Disconnected,
    Broken,
    TimedOut,
    Unreachable,
}

impl ConnectionEvent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Established => "DAT_CONNECTION_EVENT_ESTABLISHED",
            Self::PeerRejected => "DAT_CONNECTION_EVENT_PEER_REJECTED",
            Self::NonPeerRejected => "DAT_CONNECTION_EVENT_NON_PEER_REJECTED",
            Self::AcceptCompletionError => "DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR",
            Self::Disconnected => "DAT_CONNECTION_EVENT_DISCONNECTED",
            Self::Broken => "DAT_CONNECTION_EVENT_BROKEN",
            Self::TimedOut => "DAT_CONNECTION_EVENT_TIMED_OUT",
            Self::Unreachable => "DAT_CONNECTION_EVENT_UNREACHABLE",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    IaCatastrophic,
    EvdOverflow,
    /// An endpoint's connection has ended, so it takes no more receives from its SRQ.
    EpLeftSrq,
    EpSoftWatermark,
    SrqLowWatermark,
    SrqFailed,
}
