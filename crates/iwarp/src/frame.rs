//! An FPDU: one MPA frame, holding one DDP segment of an RDMAP message.
//!
//! ```text
//! length (2) | T L 0000 01 | 01 00 opcode | ...                    | payload | pad | CRC (4)
//!                                   tagged: STag | offset (8)
//!                                 untagged: STag to invalidate | queue | sequence | offset | body
//! ```
//!
//! The *header* is all that precedes the payload. Messages of a fixed size are all header.
#![forbid(unsafe_code)]

use super::{Fields, terminate::Cause};

const LENGTH_FIELD: usize = 2;
const CRC_FIELD: usize = 4;
pub const TAGGED_HEADER: usize = 16;
pub const UNTAGGED_HEADER: usize = 20;
/// An atomic request has the longest header.
pub const MAX_HEADER: usize = UNTAGGED_HEADER + 52;
/// Padding and CRC.
pub const MAX_TRAILER: usize = 3 + CRC_FIELD;
pub const MAX_FRAME: usize = frame_size(LENGTH_FIELD + u16::MAX as usize);
/// The longest ULPDU that RFC 5044 lets us send. We accept any that the length field can express.
const MAX_ULPDU: usize = 64_768;
/// The most that we put in a frame: whole cache lines, and no padding.
pub const MAX_PAYLOAD: usize = (MAX_ULPDU - (UNTAGGED_HEADER - LENGTH_FIELD)) / 64 * 64;

pub const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 1;
const RDMAP_VERSION: u8 = 1;

mod opcode {
    pub const WRITE: u8 = 0;
    pub const READ_REQUEST: u8 = 1;
    pub const READ_RESPONSE: u8 = 2;
    pub const SEND: u8 = 3;
    pub const SEND_INVALIDATE: u8 = 4;
    pub const SEND_SOLICITED: u8 = 5;
    pub const SEND_SOLICITED_INVALIDATE: u8 = 6;
    pub const TERMINATE: u8 = 7;
    pub const IMMEDIATE: u8 = 8;
    pub const IMMEDIATE_SOLICITED: u8 = 9;
    pub const ATOMIC_REQUEST: u8 = 10;
    pub const ATOMIC_RESPONSE: u8 = 11;
}

/// The untagged queues. Each numbers its messages from 1.
pub mod queue {
    pub const SENDS: u32 = 0;
    pub const READ_REQUESTS: u32 = 1;
    pub const TERMINATES: u32 = 2;
    pub const ATOMIC_RESPONSES: u32 = 3;
}

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;

/// An STag and a tagged offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaggedAddr {
    pub stag: u32,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Write(TaggedAddr),
    ReadResponse(TaggedAddr),
    Send { msn: u32, offset: u32, solicited: bool, invalidate: Option<u32> },
    Immediate { msn: u32, solicited: bool, value: u64 },
    ReadRequest { msn: u32, sink: TaggedAddr, length: u32, source: TaggedAddr },
    AtomicRequest { msn: u32, id: u32, target: TaggedAddr, atomic: Atomic },
    AtomicResponse { msn: u32, id: u32, original: u64 },
    Terminate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// No carry leaves a bit that is set in `boundaries`.
    FetchAdd {
        add: u64,
        boundaries: u64,
    },
    CompareSwap {
        swap: u64,
        swap_mask: u64,
        compare: u64,
        compare_mask: u64,
    },
}

impl Atomic {
    /// What a word that held `old` holds afterwards.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { add, boundaries } => {
                (old & !boundaries).wrapping_add(add & !boundaries) ^ ((old ^ add) & boundaries)
            }
            Self::CompareSwap { swap, swap_mask, compare, compare_mask } => {
                let equal = (old ^ compare) & compare_mask == 0;
                if equal { (old & !swap_mask) | (swap & swap_mask) } else { old }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub message: Message,
    /// It is the last frame of its message.
    pub last: bool,
    /// The length of the payload.
    pub length: usize,
}

/// The size on the wire of a frame whose header and payload have `content` bytes.
pub const fn frame_size(content: usize) -> usize {
    content.next_multiple_of(4) + CRC_FIELD
}

/// The size of the frame that `bytes` begins with, once that is known.
pub fn announced_size(bytes: &[u8]) -> Option<usize> {
    Fields(bytes).u16().map(|length| frame_size(LENGTH_FIELD + usize::from(length)))
}

/// The front of `bytes` that belongs to its first frame's header and payload.
pub fn content(bytes: &[u8]) -> &[u8] {
    let size = LENGTH_FIELD + usize::from(Fields(bytes).u16().unwrap_or(0));
    bytes.get(..size).unwrap_or(bytes)
}

/// Fills in the CRC of a whole frame.
pub fn set_crc(frame: &mut [u8]) {
    if let Some((covered, crc)) = frame.split_last_chunk_mut() {
        *crc = crc32c::crc32c(covered).to_le_bytes();
    }
}

pub fn crc_matches(frame: &[u8]) -> bool {
    frame
        .split_last_chunk()
        .is_some_and(|(covered, crc)| crc32c::crc32c(covered) == u32::from_le_bytes(*crc))
}

impl Frame {
    /// The receiver's memory that this frame asks to read or write, and how many bytes of it.
    pub fn access(&self) -> Option<(TaggedAddr, usize)> {
        match self.message {
            Message::Write(sink) => Some((sink, self.length)),
            Message::ReadRequest { source, length, .. } => Some((source, length as usize)),
            Message::AtomicRequest { target, .. } => Some((target, size_of::<u64>())),
            _ => None,
        }
    }

    /// `bytes` holds the whole frame, or at least [`MAX_HEADER`] bytes of it.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, Cause> {
        let mut fields = Fields(bytes);
        let announced = usize::from(fields.u16().ok_or(Cause::MALFORMED)?);
        let mut fields = Fields(fields.0.get(..announced).unwrap_or(fields.0));
        let [ddp, rdmap] = fields.take().ok_or(Cause::MALFORMED)?;
        let (tagged, last, opcode) = (ddp & TAGGED != 0, ddp & LAST != 0, rdmap & 0xf);
        if ddp & 3 != DDP_VERSION {
            return Err(if tagged { Cause::TAGGED_VERSION } else { Cause::UNTAGGED_VERSION });
        } else if rdmap >> 6 != RDMAP_VERSION {
            return Err(Cause::RDMAP_VERSION);
        }
        let message = match (tagged, opcode) {
            (true, opcode::WRITE) => Message::Write(fields.tag().ok_or(Cause::MALFORMED)?),
            (true, opcode::READ_RESPONSE) => {
                Message::ReadResponse(fields.tag().ok_or(Cause::MALFORMED)?)
            }
            (true, _) => return Err(Cause::UNEXPECTED_OPCODE),
            (false, _) => fields.untagged(opcode).ok_or(Cause::MALFORMED)??,
        };
        let length = LENGTH_FIELD + announced - message.header_size();
        if !message.has_payload() && (length != 0 || !last) {
            return Err(Cause::TOO_LONG);
        }
        Ok(Self { message, last, length })
    }

    pub fn size(&self) -> usize {
        frame_size(self.message.header_size() + self.length)
    }

    /// The size of the padding and the CRC.
    pub fn trailer_size(&self) -> usize {
        self.size() - self.message.header_size() - self.length
    }

    /// Writes the header to the front of `to`, and gives its size.
    #[inline]
    pub fn encode_header(&self, to: &mut [u8]) -> usize {
        let (size, (opcode, tagged)) = (self.message.header_size(), self.message.opcode());
        let mut header = HeaderWriter(to);
        header.put(((size + self.length - LENGTH_FIELD) as u16).to_be_bytes());
        let ddp = (u8::from(tagged) * TAGGED) | (u8::from(self.last) * LAST) | DDP_VERSION;
        header.put([ddp, RDMAP_VERSION << 6 | opcode]);
        match self.message {
            Message::Write(tag) | Message::ReadResponse(tag) => header.tag(tag),
            Message::Send { msn, offset, invalidate, .. } => {
                header.words([invalidate.unwrap_or(0), queue::SENDS, msn, offset]);
            }
            Message::Immediate { msn, value, .. } => {
                header.words([0, queue::SENDS, msn, 0]);
                header.put(value.to_be_bytes());
            }
            Message::ReadRequest { msn, sink, length, source } => {
                header.words([0, queue::READ_REQUESTS, msn, 0]);
                header.tag(sink);
                header.words([length]);
                header.tag(source);
            }
            Message::AtomicRequest { msn, id, target, atomic } => {
                let (code, operands) = match atomic {
                    Atomic::FetchAdd { add, boundaries } => (FETCH_ADD, [add, boundaries, 0, !0]),
                    Atomic::CompareSwap { swap, swap_mask, compare, compare_mask } => {
                        (COMPARE_SWAP, [swap, swap_mask, compare, compare_mask])
                    }
                };
                header.words([0, queue::READ_REQUESTS, msn, 0, code, id]);
                header.tag(target);
                operands.into_iter().for_each(|operand| header.put(operand.to_be_bytes()));
            }
            Message::AtomicResponse { msn, id, original } => {
                header.words([0, queue::ATOMIC_RESPONSES, msn, 0, id]);
                header.put(original.to_be_bytes());
            }
            Message::Terminate => header.words([0, queue::TERMINATES, 1, 0]),
        }
        size
    }

    /// The whole frame, for messages off the data path.
    pub fn encode(&self, payload: &[u8], crc: bool) -> Vec<u8> {
        let mut bytes = vec![0; self.size()];
        let header = self.encode_header(&mut bytes);
        bytes[header..][..self.length].copy_from_slice(payload);
        if crc {
            set_crc(&mut bytes);
        }
        bytes
    }
}

impl Message {
    pub fn header_size(&self) -> usize {
        match self {
            Self::Write(_) | Self::ReadResponse(_) => TAGGED_HEADER,
            Self::Send { .. } | Self::Terminate => UNTAGGED_HEADER,
            Self::Immediate { .. } => UNTAGGED_HEADER + 8,
            Self::ReadRequest { .. } => UNTAGGED_HEADER + 28,
            Self::AtomicRequest { .. } => MAX_HEADER,
            Self::AtomicResponse { .. } => UNTAGGED_HEADER + 12,
        }
    }

    fn has_payload(&self) -> bool {
        self.header_size() <= UNTAGGED_HEADER
    }

    /// The frame that carries this message's bytes from `offset` on, when it has `total` in all.
    #[inline]
    pub fn frame_at(mut self, offset: usize, total: usize) -> Frame {
        match &mut self {
            Self::Write(tag) | Self::ReadResponse(tag) => {
                tag.offset = tag.offset.wrapping_add(offset as u64);
            }
            Self::Send { offset: field, .. } => *field = offset as u32,
            _ => {}
        }
        let length = MAX_PAYLOAD.min(total - offset);
        Frame { message: self, last: offset + length == total, length }
    }

    /// What the log calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Write(_) => "RDMA write",
            Self::ReadResponse(_) => "RDMA read response",
            Self::Send { .. } => "send",
            Self::Immediate { .. } => "immediate",
            Self::ReadRequest { .. } => "RDMA read",
            Self::AtomicRequest { .. } => "atomic operation",
            Self::AtomicResponse { .. } => "atomic response",
            Self::Terminate => "terminate",
        }
    }

    /// The opcode, and whether the message is tagged.
    fn opcode(&self) -> (u8, bool) {
        let untagged = match *self {
            Self::Write(_) => return (opcode::WRITE, true),
            Self::ReadResponse(_) => return (opcode::READ_RESPONSE, true),
            Self::Send { solicited: false, invalidate: None, .. } => opcode::SEND,
            Self::Send { solicited: false, .. } => opcode::SEND_INVALIDATE,
            Self::Send { invalidate: None, .. } => opcode::SEND_SOLICITED,
            Self::Send { .. } => opcode::SEND_SOLICITED_INVALIDATE,
            Self::Immediate { solicited: false, .. } => opcode::IMMEDIATE,
            Self::Immediate { .. } => opcode::IMMEDIATE_SOLICITED,
            Self::ReadRequest { .. } => opcode::READ_REQUEST,
            Self::AtomicRequest { .. } => opcode::ATOMIC_REQUEST,
            Self::AtomicResponse { .. } => opcode::ATOMIC_RESPONSE,
            Self::Terminate => opcode::TERMINATE,
        };
        (untagged, false)
    }
}

impl Fields<'_> {
    fn tag(&mut self) -> Option<TaggedAddr> {
        Some(TaggedAddr { stag: self.u32()?, offset: self.u64()? })
    }

    /// `None` if the frame is too short for its opcode.
    #[inline]
    fn untagged(&mut self, code: u8) -> Option<Result<Message, Cause>> {
        use opcode::*;
        let (stag, number, msn, offset) = (self.u32()?, self.u32()?, self.u32()?, self.u32()?);
        let (wanted, message) = match code {
            SEND..=SEND_SOLICITED_INVALIDATE => {
                let solicited = code >= SEND_SOLICITED;
                let invalidates = matches!(code, SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE);
                let invalidate = invalidates.then_some(stag);
                (queue::SENDS, Message::Send { msn, offset, solicited, invalidate })
            }
            IMMEDIATE | IMMEDIATE_SOLICITED => {
                let solicited = code == IMMEDIATE_SOLICITED;
                (queue::SENDS, Message::Immediate { msn, solicited, value: self.u64()? })
            }
            READ_REQUEST => {
                let (sink, length, source) = (self.tag()?, self.u32()?, self.tag()?);
                (queue::READ_REQUESTS, Message::ReadRequest { msn, sink, length, source })
            }
            ATOMIC_REQUEST => {
                let (kind, id, target) = (self.u32()?, self.u32()?, self.tag()?);
                let (data, mask) = (self.u64()?, self.u64()?);
                let (compare, compare_mask) = (self.u64()?, self.u64()?);
                let atomic = match kind & 0xf {
                    FETCH_ADD => Atomic::FetchAdd { add: data, boundaries: mask },
                    COMPARE_SWAP => {
                        Atomic::CompareSwap { swap: data, swap_mask: mask, compare, compare_mask }
                    }
                    _ => return Some(Err(Cause::UNEXPECTED_OPCODE)),
                };
                (queue::READ_REQUESTS, Message::AtomicRequest { msn, id, target, atomic })
            }
            ATOMIC_RESPONSE => {
                let (id, original) = (self.u32()?, self.u64()?);
                (queue::ATOMIC_RESPONSES, Message::AtomicResponse { msn, id, original })
            }
            TERMINATE => (queue::TERMINATES, Message::Terminate),
            _ => return Some(Err(Cause::UNEXPECTED_OPCODE)),
        };
        Some(if number != wanted {
            Err(Cause::INVALID_QN)
        } else if offset != 0 && !matches!(message, Message::Send { .. }) {
            Err(Cause::INVALID_MO)
        } else {
            Ok(message)
        })
    }
}

/// The part of a header that is still to be written.
struct HeaderWriter<'a>(&'a mut [u8]);

impl HeaderWriter<'_> {
    fn put<const N: usize>(&mut self, field: [u8; N]) {
        let (front, rest) = std::mem::take(&mut self.0).split_at_mut(N);
        front.copy_from_slice(&field);
        self.0 = rest;
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) {
        words.into_iter().for_each(|word| self.put(word.to_be_bytes()));
    }

    fn tag(&mut self, tag: TaggedAddr) {
        self.words([tag.stag]);
        self.put(tag.offset.to_be_bytes());
    }
}
