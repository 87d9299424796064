//! Events, as an EVD keeps them.
#![forbid(unsafe_code)]

use std::ptr;

use enum_map::Enum;

use super::private_data::PrivateData;
use crate::{
    handle::Handle,
    transport::{Outcome, Status},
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

#[derive(Clone, Copy)]
pub enum Event {
    Dto(DtoCompletion),
    Bind { rmr: Handle, cookie: u64, result: Result<(), Status> },
    ConnRequest { sp: Handle, local_address: Opaque, qualifier: u64, cr: Handle },
    Connection { kind: ConnectionEvent, ep: Handle, private_data: PrivateData },
    Async { kind: AsyncEvent, object: Handle },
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
