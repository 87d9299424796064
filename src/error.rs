//! The one error type. `ffi::code` turns it into a DAT return code.
#![forbid(unsafe_code)]

use std::{collections::TryReserveError, io, num::NonZeroU16};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Small enough for a post to return it in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The object was freed while the call waited on it.
    Aborted,
    /// A bug of ours.
    Internal,
    /// By a signal.
    Interrupted,
    TimedOut,
    /// A length does not suit the operation or its buffer.
    Length,
    /// This adapter lacks the feature.
    NotSupported,
    /// No adapter of ours has the feature.
    NotImplemented,
    /// No dat.conf entry of ours has the name.
    NoSuchEntry,
    /// Something else listens at the connection qualifier.
    QualifierInUse,
    /// No connection qualifier is free.
    NoQualifier,
    /// Something else listens at a common service point's port.
    PortInUse,
    /// A common service point was asked for another protocol than the adapter's.
    ProtocolNotSupported,
    /// The peer that asked to connect has given up.
    PeerGone,
    QueueFull,
    /// An EVD that takes no completions has no event.
    QueueEmpty,
    /// An EVD that takes completions, or a CNO, has no event.
    NothingPolled,
    /// Two objects are of different protection zones.
    ProtectionViolation,
    Unprivileged(Privilege),
    Invalid(Param),
    InvalidAddress(AddressFault),
    InvalidHandle(Role),
    InvalidState(Conflict),
    /// With `errno`, where a system call or a verb has failed.
    Exhausted(Resource, Option<NonZeroU16>),
}

const _: () = assert!(size_of::<Result<()>>() == 4);

/// The right that memory lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Read,
    Write,
    RdmaWrite,
}

/// The parameter that is invalid. Each entry point knows the positions of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// The error names no parameter.
    Unnamed,

    Attributes,
    Counter,
    Depth,
    Endpoint,
    Evd,
    Event,
    Flags,
    HardWatermark,
    Length,
    Mask,
    /// The memory to be registered is at address 0, or is not mapped with the rights asked for.
    Memory,
    MemoryType,
    Name,
    /// Where a result goes.
    Output,
    PrivateData,
    PrivateDataSize,
    ProviderAttributes,
    Pz,
    Qualifier,
    RemoteBuffer,
    SegmentCount,
    Segments,
    Threshold,
    Timeout,
    Watermark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressFault {
    Malformed,
    Unreachable,
    Unsupported,
}

/// What a call wanted a handle for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Any,
    Ia,
    Pz,
    Lmr,
    Rmr,
    Cno,
    Ep,
    Cr,
    Srq,
    Psp,
    Rsp,
    Csp,
    AsyncEvd,
    ConnectionEvd,
    CrEvd,
    ReceiveEvd,
    RequestEvd,
}

/// The state that does not allow a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    Ep(EpState),
    /// The endpoint's request EVD does not take bind completions.
    EpRequestEvd,
    EpNotReady,
    EpHasNoPz,
    EvdInUse,
    /// It is the adapter's asynchronous EVD.
    EvdIsAsync,
    EvdHasWaiter,
    EvdUnwaitable,
    /// A threshold above 1, on an EVD whose posters choose which completions notify.
    EvdNotifies,
    /// A threshold above 1, on an EVD that wakes only for solicited messages.
    EvdSolicited,
    CnoInUse,
    IaInUse,
    LmrInUse,
    PzInUse,
    SrqInUse,
    SrqFailed,
}

/// An endpoint's state, in DAT's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpState {
    Unconnected,
    Reserved,
    PassiveConnectionPending,
    TentativeConnectionPending,
    ActiveConnectionPending,
    CompletionPending,
    Connected,
    DisconnectPending,
    Disconnected,
}

impl EpState {
    /// DAT's name, without `DAT_EP_STATE_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unconnected => "UNCONNECTED",
            Self::Reserved => "RESERVED",
            Self::PassiveConnectionPending => "PASSIVE_CONNECTION_PENDING",
            Self::TentativeConnectionPending => "TENTATIVE_CONNECTION_PENDING",
            Self::ActiveConnectionPending => "ACTIVE_CONNECTION_PENDING",
            Self::CompletionPending => "COMPLETION_PENDING",
            Self::Connected => "CONNECTED",
            Self::DisconnectPending => "DISCONNECT_PENDING",
            Self::Disconnected => "DISCONNECTED",
        }
    }
}

/// What has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    /// Descriptors, or the device itself.
    Device,
    Qp,
    Cq,
    Pd,
    Mr,
    Srq,
}

impl Error {
    pub const OUT_OF_MEMORY: Self = Self::out_of(Resource::Memory);
    /// For a call that lost a race with the freeing of an object that it names.
    pub const FREED: Self = Self::InvalidHandle(Role::Any);

    pub const fn out_of(resource: Resource) -> Self {
        Self::Exhausted(resource, None)
    }

    pub fn out_of_because(resource: Resource, cause: &io::Error) -> Self {
        Self::Exhausted(resource, cause.raw_os_error().and_then(|it| NonZeroU16::new(it as u16)))
    }

    /// For `map_err`: logs that the system refused to do `what`, and reports a lack of `resource`.
    pub fn lacking<E: Into<io::Error>>(
        resource: Resource,
        what: &'static str,
    ) -> impl Fn(E) -> Self {
        move |cause| {
            let cause = cause.into();
            log::error!("cannot {what}: {cause}");
            Self::out_of_because(resource, &cause)
        }
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OUT_OF_MEMORY
    }
}

/// Fails with `error` unless `condition` holds.
#[inline(always)]
pub fn ensure(condition: bool, error: Error) -> Result<()> {
    if condition { Ok(()) } else { rarely(Err(error)) }
}

/// Marks the branch that yields `value` as unlikely.
#[cold]
#[inline(always)]
pub fn rarely<V>(value: V) -> V {
    value
}
