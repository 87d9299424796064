//! iWARP by hand, on a blocking socket.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
};

use support::*;

pub const REQUEST: &[u8; 16] = b"MPA ID Req Frame";
pub const REPLY: &[u8; 16] = b"MPA ID Rep Frame";
pub const MARKERS: u8 = 0x80;
pub const CRC: u8 = 0x40;
pub const REJECTED: u8 = 0x20;
pub const ENHANCED: u8 = 0x10;
/// In the IRD word.
pub const PEER_TO_PEER: u16 = 0x8000;
pub const BY_SEND: u16 = 0x4000;
/// In the ORD word.
pub const BY_WRITE: u16 = 0x8000;
pub const BY_READ: u16 = 0x4000;

pub const WRITE: u8 = 0;
pub const READ_REQUEST: u8 = 1;
pub const READ_RESPONSE: u8 = 2;
pub const SEND: u8 = 3;
pub const SEND_INVALIDATE: u8 = 4;
pub const TERMINATE: u8 = 7;
pub const IMMEDIATE: u8 = 8;
pub const ATOMIC_REQUEST: u8 = 10;
pub const ATOMIC_RESPONSE: u8 = 11;

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub fn tag(key: u32, address: u64) -> Vec<u8> {
    words(&[key, (address >> 32) as u32, address as u32])
}

/// The last DDP segment of a tagged message.
pub fn tagged(opcode: u8, key: u32, address: u64, payload: &[u8]) -> Vec<u8> {
    [&[0xc1, 0x40 | opcode], &tag(key, address)[..], payload].concat()
}

/// `fields` are the key to invalidate, the queue, the sequence number and the offset.
pub fn untagged(opcode: u8, fields: [u32; 4], payload: &[u8]) -> Vec<u8> {
    [&[0x41, 0x40 | opcode], &words(&fields)[..], payload].concat()
}

pub fn send(sequence: u32, payload: &[u8]) -> Vec<u8> {
    untagged(SEND, [0, 0, sequence, 0], payload)
}

pub fn read_request(sequence: u32, key: u32, address: u64, length: u32) -> Vec<u8> {
    let body = [tag(0x5111c, 0), words(&[length]), tag(key, address)].concat();
    untagged(READ_REQUEST, [0, 1, sequence, 0], &body)
}

/// `operands` are the data, its mask, the value to compare and its mask.
pub fn atomic(sequence: u32, code: u32, key: u32, address: u64, operands: [u64; 4]) -> Vec<u8> {
    let operands = operands.map(u64::to_be_bytes).concat();
    let body = [words(&[code, 0x1d]), tag(key, address), operands].concat();
    untagged(ATOMIC_REQUEST, [0, 1, sequence, 0], &body)
}

pub fn mpa_frame(key: &[u8; 16], flags: u8, revision: u8, body: &[u8]) -> Vec<u8> {
    [key, &[flags, revision][..], &(body.len() as u16).to_be_bytes(), body].concat()
}

/// The words that lead the private data of revision 2.
pub fn counts(ird: u16, ord: u16) -> Vec<u8> {
    [ird, ord].map(u16::to_be_bytes).concat()
}

pub struct Peer {
    pub socket: TcpStream,
    pub crc: bool,
}

impl Peer {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, crc: false }
    }

    pub fn dial(listener: &Listener) -> Self {
        let address = SocketAddr::new(listener.address.ip(), listener.port as u16);
        Self::new(TcpStream::connect(address).unwrap())
    }

    pub fn raw(&self, bytes: &[u8]) {
        (&self.socket).write_all(bytes).unwrap();
    }

    /// The MPA frame around `segment`.
    pub fn frame(&self, segment: &[u8]) -> Vec<u8> {
        let mut frame = [&(segment.len() as u16).to_be_bytes(), segment].concat();
        frame.resize(frame.len().next_multiple_of(4), 0);
        let crc = if self.crc { crc32c::crc32c(&frame) } else { 0 };
        [&frame[..], &crc.to_le_bytes()].concat()
    }

    pub fn say(&self, segment: &[u8]) {
        self.raw(&self.frame(segment));
    }

    #[track_caller]
    fn take(&self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        (&self.socket).read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The next request or reply, whole.
    #[track_caller]
    pub fn mpa_frame(&self) -> Vec<u8> {
        let fixed = self.take(20);
        let body = self.take(u16::from_be_bytes([fixed[18], fixed[19]]).into());
        [fixed, body].concat()
    }

    /// The next segment. Its padding and its CRC must be right.
    #[track_caller]
    pub fn hear(&self) -> Vec<u8> {
        let length = self.take(2);
        let size = usize::from(u16::from_be_bytes([length[0], length[1]]));
        let rest = self.take((size + 2).next_multiple_of(4) + 2);
        assert!([&length[..], &rest].concat() == self.frame(&rest[..size]), "a bad trailer");
        rest[..size].into()
    }

    /// A terminate comes with this layer, type and code, and then the end. Responses may precede it.
    #[track_caller]
    pub fn is_terminated_with(&self, code: u16) {
        let mut segments = std::iter::repeat_with(|| self.hear());
        let segment = segments.find(|it| it[1] & 0xf != READ_RESPONSE).unwrap();
        let expected = untagged(TERMINATE, [0, 2, 1, 0], &code.to_be_bytes());
        assert!(segment.starts_with(&expected), "wanted {code:#06x}, got {segment:02x?}");
        self.is_hung_up_on();
    }

    #[track_caller]
    pub fn is_hung_up_on(&self) {
        let result = (&self.socket).read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(result, Ok(0) | Err(ErrorKind::ConnectionReset)), "{result:?}");
    }

    #[track_caller]
    pub fn hears_nothing(&self) {
        assert!(!is_readable(std::os::fd::AsRawFd::as_raw_fd(&self.socket), A_WHILE));
    }
}
