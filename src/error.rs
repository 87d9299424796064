//! The one error type: a DAT return code. Whoever knows the cause logs it in words.
#![forbid(unsafe_code)]

use std::{collections::TryReserveError, fmt, io, num::NonZeroU32};

use dat_sys::*;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A `DAT_RETURN` other than `DAT_SUCCESS`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(NonZeroU32);

impl Error {
    pub const ABORTED: Self = Self::plain(DAT_ABORT);
    pub const INTERNAL: Self = Self::plain(DAT_INTERNAL_ERROR);
    pub const INTERRUPTED: Self = Self::plain(DAT_INTERRUPTED_CALL);
    pub const LENGTH: Self = Self::plain(DAT_LENGTH_ERROR);
    pub const NOT_SUPPORTED: Self = Self::plain(DAT_MODEL_NOT_SUPPORTED);
    pub const OUT_OF_MEMORY: Self = Self::resources(DAT_RESOURCE_MEMORY);
    /// The peer that asked to connect has given up.
    pub const PEER_GONE: Self = Self::address(DAT_INVALID_ADDRESS_UNREACHABLE);
    pub const PORT_TAKEN: Self = Self::plain(DAT_CONN_QUAL_IN_USE);
    pub const TIMED_OUT: Self = Self::plain(DAT_TIMEOUT_EXPIRED);
    /// The memory given to `dat_lmr_create` is not mapped with the rights asked for.
    pub const UNMAPPED: Self = Self::argument(3);
    /// Without the error class bit: consumers compare the result of a poll with the bare constant.
    pub const BARE_QUEUE_EMPTY: Self = Self(NonZeroU32::new(DAT_QUEUE_EMPTY).unwrap());

    pub const fn new(kind: DAT_RETURN_TYPE, subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self(NonZeroU32::new(DAT_CLASS_ERROR | kind | subtype).unwrap())
    }

    pub const fn plain(kind: DAT_RETURN_TYPE) -> Self {
        Self::new(kind, DAT_NO_SUBTYPE)
    }

    /// The call's argument at `position`, counted from 1, is invalid.
    pub const fn argument(position: u32) -> Self {
        let known = position >= 1 && position <= 10;
        let subtype = if known { DAT_INVALID_ARG1 + position - 1 } else { DAT_NO_SUBTYPE };
        Self::new(DAT_INVALID_PARAMETER, subtype)
    }

    pub const fn address(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_ADDRESS, subtype)
    }

    pub const fn handle(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_HANDLE, subtype)
    }

    pub const fn resources(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INSUFFICIENT_RESOURCES, subtype)
    }

    pub const fn state(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_STATE, subtype)
    }

    /// For `map_err`: logs that the system refused to do `what`, and reports a lack of resources.
    pub fn lacking<E: Into<io::Error>>(
        subtype: DAT_RETURN_SUBTYPE,
        what: &'static str,
    ) -> impl Fn(E) -> Self {
        move |cause| {
            log::error!("cannot {what}: {}", cause.into());
            Self::resources(subtype)
        }
    }

    pub const fn code(self) -> DAT_RETURN {
        self.0.get()
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OUT_OF_MEMORY
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.code())
    }
}

/// Fails with `error` unless `condition` holds.
#[inline(always)]
pub fn ensure(condition: bool, error: Error) -> Result<()> {
    if condition { Ok(()) } else { rarely(Err(error)) }
}

/// Tells the compiler to keep the branch that yields `value` off the straight path.
#[cold]
#[inline(always)]
pub fn rarely<V>(value: V) -> V {
    value
}
