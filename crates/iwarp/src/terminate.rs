//! The message that ends a connection and says why.
//!
//! ```text
//! layer, type | code | M D R 0.. (2) | [the offending frame's length, DDP header, [read request]]
//! ```
#![forbid(unsafe_code)]

use std::fmt;

use super::{
    Fields,
    frame::{Frame, Message, TAGGED, TAGGED_HEADER, UNTAGGED_HEADER, content, queue},
};

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_RDMAP_HEADER: u8 = 0x20;
const ALL_FLAGS: u8 = HAS_LENGTH | HAS_DDP_HEADER | HAS_RDMAP_HEADER;

/// A layer and an error type together, as in the high byte of a [`Cause`].
const REMOTE_PROTECTION: u8 = 0x01;
const REMOTE_OPERATION: u8 = 0x02;
const TAGGED_BUFFER: u8 = 0x11;
const UNTAGGED_BUFFER: u8 = 0x12;

/// Layer, error type and error code, as they stand on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cause(pub u16);

macro_rules! causes {
    ($($name:ident = $value:literal, $words:literal;)*) => {
        impl Cause {
            $(pub const $name: Self = Self($value);)*

            fn is_known(self) -> bool {
                matches!(self.0, $($value)|*)
            }
        }

        impl fmt::Display for Cause {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let words = match *self {
                    $(Self::$name => $words,)*
                    _ => "an error",
                };
                write!(f, "{words} (iWARP code {:#06x})", self.0)
            }
        }
    };
}

causes! {
    LOCAL = 0x0000, "a local failure";
    RDMAP_INVALID_STAG = 0x0100, "an unknown key";
    RDMAP_BOUNDS = 0x0101, "a range outside the key's memory";
    ACCESS_RIGHTS = 0x0102, "a key that lacks the right";
    RDMAP_STAG_NOT_ASSOCIATED = 0x0103, "a key of another zone or endpoint";
    RDMAP_TO_WRAP = 0x0104, "a range that wraps";
    CANNOT_INVALIDATE = 0x0109, "a key that cannot be invalidated";
    RDMAP_VERSION = 0x0205, "an unknown RDMAP version";
    UNEXPECTED_OPCODE = 0x0206, "an unexpected opcode";
    MALFORMED = 0x0207, "a malformed message";
    DDP_INVALID_STAG = 0x1100, "an unknown key";
    DDP_BOUNDS = 0x1101, "a range outside the key's memory";
    DDP_STAG_NOT_ASSOCIATED = 0x1102, "a key of another zone or endpoint";
    DDP_TO_WRAP = 0x1103, "a range that wraps";
    TAGGED_VERSION = 0x1104, "an unknown DDP version";
    INVALID_QN = 0x1201, "a wrong queue number";
    NO_BUFFER = 0x1202, "more messages than there are buffers for";
    INVALID_MSN = 0x1203, "a wrong sequence number";
    INVALID_MO = 0x1204, "a wrong message offset";
    TOO_LONG = 0x1205, "a message too long for its buffer";
    UNTAGGED_VERSION = 0x1206, "an unknown DDP version";
    TRUNCATED = 0x2001, "a stream that ends inside a frame";
    BAD_CRC = 0x2002, "a wrong CRC";
    INVALID_MPA_FRAME = 0x2004, "a demand for MPA markers";
    INSUFFICIENT_IRD = 0x2006, "a demand for too many RDMA reads in flight";
    NO_MATCHING_RTR = 0x2007, "no ready-to-receive message in common";
}

impl Cause {
    /// Whether a key, a range or a right was wrong.
    pub fn is_protection(self) -> bool {
        matches!(self.layer_and_type(), REMOTE_PROTECTION | TAGGED_BUFFER)
            && self != Self::TAGGED_VERSION
    }

    fn layer_and_type(self) -> u8 {
        self.0.to_be_bytes()[0]
    }

    /// The terminate frame. `offender` is the start of the frame at fault, or empty.
    pub fn encode(self, offender: &[u8], crc: bool) -> Vec<u8> {
        let (flags, quoted) = self.quote(offender).unwrap_or((0, &[]));
        let payload = [&self.0.to_be_bytes()[..], &[flags, 0], quoted].concat();
        Frame { message: Message::Terminate, last: true, length: payload.len() }
            .encode(&payload, crc)
    }

    /// The headers that figure 10 of RFC 5040 has a terminate include, and the flags for them.
    fn quote(self, offender: &[u8]) -> Option<(u8, &[u8])> {
        let flags = HAS_LENGTH | HAS_DDP_HEADER;
        let message = Frame::parse(offender).map(|frame| frame.message);
        let (flags, size) = match (self.layer_and_type(), message) {
            (REMOTE_PROTECTION, Ok(read @ Message::ReadRequest { .. })) => {
                (ALL_FLAGS, read.header_size())
            }
            (REMOTE_PROTECTION | REMOTE_OPERATION | TAGGED_BUFFER | UNTAGGED_BUFFER, _) => (
                flags,
                if offender.get(2)? & TAGGED != 0 { TAGGED_HEADER } else { UNTAGGED_HEADER },
            ),
            _ => return None,
        };
        Some((flags, content(offender).get(..size)?))
    }
}

/// What a peer's terminate says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminate {
    pub cause: Cause,
    pub quoted: Option<Quoted>,
}

/// The message of ours that a terminate quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoted {
    Tagged { stag: u32 },
    Untagged { queue: u32, msn: u32 },
}

impl Terminate {
    /// Also reads the terminates of soft-iWARP, which packs its bit fields from the low bit up: the
    /// layer and the type change places, and the three flags are the lowest bits of their byte.
    pub fn parse(payload: &[u8]) -> Self {
        let mut fields = Fields(payload);
        let Some([layer_and_type, code, flags, _]) = fields.take() else {
            return Self { cause: Cause::MALFORMED, quoted: None };
        };
        let [standard, swapped] = [layer_and_type, layer_and_type.rotate_left(4)]
            .map(|high| Cause(u16::from_be_bytes([high, code])));
        let is_soft_iwarp = match flags {
            0 => swapped.is_known() && !standard.is_known(),
            _ => flags & ALL_FLAGS == 0 && flags.reverse_bits() & HAS_DDP_HEADER != 0,
        };
        let (cause, flags) =
            if is_soft_iwarp { (swapped, flags.reverse_bits()) } else { (standard, flags) };
        let mut quoted = || {
            let [_, _, ddp, _] = fields.take().filter(|_| flags & HAS_DDP_HEADER != 0)?;
            let stag = fields.u32()?;
            if ddp & TAGGED != 0 {
                return Some(Quoted::Tagged { stag });
            }
            let (queue, mut msn, _offset) = (fields.u32()?, fields.u32()?, fields.u32()?);
            if is_soft_iwarp && queue == queue::READ_REQUESTS && flags & HAS_RDMAP_HEADER != 0 {
                // It quotes a read's length in place of the sequence number. The sink's STag is
                // right, and in our reads that equals the sequence number.
                msn = fields.u32()?;
            }
            Some(Quoted::Untagged { queue, msn })
        };
        Self { cause, quoted: quoted() }
    }

    pub fn is_about_a_missing_receive(self) -> bool {
        self.cause == Cause::NO_BUFFER
            && matches!(self.quoted, Some(Quoted::Untagged { queue: queue::SENDS, .. }))
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tagged { stag } => write!(f, "RDMA write with key {stag:#x}"),
            Self::Untagged { queue: queue::SENDS, .. } => f.write_str("send"),
            Self::Untagged { queue: queue::READ_REQUESTS, .. } => {
                f.write_str("RDMA read or atomic")
            }
            Self::Untagged { .. } => f.write_str("response"),
        }
    }
}
