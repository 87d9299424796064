//! The message that scm and ucm share: a 148-byte header, then the private data. Integers are
//! big-endian. `docs/connection-managers.md` has the layout.

use std::fmt;

use crate::{ConnParams, Extension, MAX_PRIVATE_DATA, Mtu, QpAddress, QpType};

pub const HEADER: usize = 148;
/// The version that daplrs sends. A passive side answers a lower one in kind.
pub const VERSION: u16 = 9;
const OLDEST_VERSION: u16 = 6;
const VERSION_WITH_IRD: u16 = 7;
const VERSION_WITH_RESENDS: u16 = 8;
const VERSION_WITH_MTU: u16 = 9;

/// Where each field begins.
mod offset {
    pub const VERSION: usize = 0;
    pub const OP: usize = 2;
    /// The receiver's port, QPN and id each follow the sender's.
    pub const PORTS: usize = 4;
    pub const QPNS: usize = 8;
    pub const LENGTH: usize = 16;
    pub const IDS: usize = 20;
    pub const IRD: usize = 28;
    pub const RESENDS: usize = 31;
    pub const MTU: usize = 32;
    pub const SOURCE_BLOCK: usize = 36;
    pub const DESTINATION_BLOCK: usize = 64;
    /// [`super::EXTENSION_MAGIC`], its version, and the op of the message that it was written for.
    pub const EXTENSION: usize = 92;
    pub const EXTENSION_PSN: usize = 100;
    pub const EXTENSION_GID: usize = 104;
}

const EXTENSION_MAGIC: [u8; 6] = *b"daplrs";
/// A later version may only add fields.
const EXTENSION_VERSION: u8 = 1;
const PSN_MASK: u32 = 0xff_ffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Req = 1,
    Rep = 2,
    ConsumerReject = 3,
    ProviderReject = 4,
    Rtu = 5,
    Dreq = 6,
    Drep = 7,
}

/// One side of a ucm connection. On scm every field is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Party {
    pub port: u16,
    /// Of the queue pair that carries the messages.
    pub cm_qpn: u32,
    /// The side's own name for the connection, or 0 if the sender does not know it.
    pub id: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub version: u16,
    pub op: Op,
    pub sender: Party,
    pub receiver: Party,
    /// How often this message has been sent before.
    pub resends: u8,
    /// The sender's.
    pub params: ConnParams,
    /// On ucm the receiver's address block, and on scm the sender's `sockaddr_in`.
    pub destination_block: [u8; QpAddress::BYTES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Short(usize),
    Version(u16),
    Op(u16),
    Length(u16),
    QpType(u8),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(bytes) => write!(f, "a message of only {bytes} bytes"),
            Self::Version(version) => write!(f, "a message of version {version}"),
            Self::Op(op) => write!(f, "a message of the unknown kind {op}"),
            Self::Length(bytes) => write!(f, "a message with {bytes} bytes of private data"),
            Self::QpType(code) => write!(f, "a message for the unknown queue pair type {code}"),
        }
    }
}

impl Message {
    /// Decodes a header. Returns it with no private data, and the length that it states for that.
    pub fn decode_header(header: &[u8; HEADER]) -> Result<(Self, usize), Malformed> {
        let half = |at| u16::from_be_bytes(field(header, at));
        let word = |at| u32::from_be_bytes(field(header, at));
        let ((version, op), length) = (decode_start(field(header, 0))?, half(offset::LENGTH));
        if usize::from(length) > MAX_PRIVATE_DATA {
            return Err(Malformed::Length(length));
        }
        let block = field(header, offset::SOURCE_BLOCK);
        let qp_type = match QpType::of_block(&block) {
            Some(known) => known,
            None if matches!(op, Op::Req | Op::Rep) => return Err(Malformed::QpType(block[27])),
            // No other message's type is used. A stock "nobody listens" has whatever the consumer
            // had in that byte of the address.
            None => QpType::Rc,
        };
        let since = |first, at: usize| (version >= first).then_some(header[at]);
        let party = |side: usize| Party {
            port: half(offset::PORTS + 2 * side),
            cm_qpn: word(offset::QPNS + 4 * side),
            id: word(offset::IDS + 4 * side),
        };
        let message = Self {
            version,
            op,
            sender: party(0),
            receiver: party(1),
            resends: since(VERSION_WITH_RESENDS, offset::RESENDS).unwrap_or(0),
            params: ConnParams {
                qp: QpAddress::from_block(&block),
                qp_type,
                ird: since(VERSION_WITH_IRD, offset::IRD),
                mtu: since(VERSION_WITH_MTU, offset::MTU).and_then(Mtu::from_code),
                extension: decode_extension(header, op),
                private_data: Vec::new(),
            },
            destination_block: field(header, offset::DESTINATION_BLOCK),
        };
        Ok((message, length.into()))
    }

    /// Decodes a datagram. The stock ucm states the length of the REQ's private data in messages
    /// that have none, so the data is the lesser of what is stated and what has arrived.
    pub fn decode(datagram: &[u8]) -> Result<Self, Malformed> {
        let (header, data) =
            datagram.split_first_chunk().ok_or(Malformed::Short(datagram.len()))?;
        let (mut message, stated) = Self::decode_header(header)?;
        if message.op == Op::Req && data.len() < stated {
            return Err(Malformed::Short(datagram.len()));
        }
        message.params.private_data = data[..stated.min(data.len())].to_vec();
        Ok(message)
    }

    pub fn encode(&self) -> Vec<u8> {
        let ConnParams { qp, qp_type, ird, mtu, extension, private_data } = &self.params;
        let mut bytes = vec![0; HEADER];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(offset::VERSION, &self.version.to_be_bytes());
        put(offset::OP, &(self.op as u16).to_be_bytes());
        for (side, party) in [self.sender, self.receiver].iter().enumerate() {
            put(offset::PORTS + 2 * side, &party.port.to_be_bytes());
            put(offset::QPNS + 4 * side, &party.cm_qpn.to_be_bytes());
            put(offset::IDS + 4 * side, &party.id.to_be_bytes());
        }
        put(offset::LENGTH, &(private_data.len() as u16).to_be_bytes());
        put(offset::IRD, &[ird.unwrap_or(0)]);
        put(offset::RESENDS, &[self.resends]);
        put(offset::MTU, &[mtu.map_or(0, Mtu::code)]);
        put(offset::SOURCE_BLOCK, &qp.to_block(*qp_type));
        put(offset::DESTINATION_BLOCK, &self.destination_block);
        if let Some(Extension { psn, gid }) = extension {
            put(offset::EXTENSION, &EXTENSION_MAGIC);
            put(offset::EXTENSION + EXTENSION_MAGIC.len(), &[EXTENSION_VERSION, self.op as u8]);
            put(offset::EXTENSION_PSN, &psn.to_be_bytes());
            put(offset::EXTENSION_GID, &gid.octets());
        }
        bytes.extend(private_data);
        bytes
    }

    /// How many bytes stand between the header and the private data on scm.
    pub(crate) fn scm_filler(&self) -> usize {
        if self.version < VERSION_WITH_RESENDS { 2 } else { 0 }
    }
}

impl Op {
    fn from_code(code: u16) -> Option<Self> {
        use Op::*;
        let all = [Req, Rep, ConsumerReject, ProviderReject, Rtu, Dreq, Drep];
        all.into_iter().find(|op| *op as u16 == code)
    }
}

/// The version and the op, with which every message begins. On scm they are the whole of an RTU.
pub(crate) fn decode_start([v0, v1, op0, op1]: [u8; 4]) -> Result<(u16, Op), Malformed> {
    let (version, op) = (u16::from_be_bytes([v0, v1]), u16::from_be_bytes([op0, op1]));
    if version < OLDEST_VERSION {
        return Err(Malformed::Version(version));
    }
    Ok((version, Op::from_code(op).ok_or(Malformed::Op(op))?))
}

/// A stock provider may answer with the header that it received. The op inside the extension tells
/// such an echo from an extension that the sender wrote.
fn decode_extension(header: &[u8; HEADER], op: Op) -> Option<Extension> {
    let [magic @ .., version, written_for] = field::<8>(header, offset::EXTENSION);
    (magic == EXTENSION_MAGIC && version >= EXTENSION_VERSION && written_for == op as u8).then(
        || Extension {
            psn: u32::from_be_bytes(field(header, offset::EXTENSION_PSN)) & PSN_MASK,
            gid: field::<16>(header, offset::EXTENSION_GID).into(),
        },
    )
}

fn field<const N: usize>(header: &[u8; HEADER], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}
