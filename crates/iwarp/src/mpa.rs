//! MPA's request and reply frames, and what the two ends negotiate with them.
//!
//! ```text
//! key (16) | M C R S 0000 | revision | length (2) | [A B IRD (2) | C D ORD (2)] | private data
//! ```
#![forbid(unsafe_code)]

use super::{Fields, terminate::Cause};

/// The size of the fields before the private data.
const FIXED_SIZE: usize = 20;
/// The IRD and ORD words count as private data.
const MAX_PRIVATE_DATA: usize = 512;
/// The most RDMA reads and atomics in flight, in either direction of a connection.
pub const MAX_READS: u16 = 128;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;
const FLAG_A_OR_C: u16 = 0x8000;
const FLAG_B_OR_D: u16 = 0x4000;
const COUNT_MASK: u16 = 0x3fff;
/// As an IRD or ORD: its sender does not negotiate, and the other end keeps its own value.
const NOT_NEGOTIATED: u16 = 0x3fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Initiator,
    Responder,
}

impl Role {
    fn key(self) -> [u8; 16] {
        match self {
            Self::Initiator => *b"MPA ID Req Frame",
            Self::Responder => *b"MPA ID Rep Frame",
        }
    }
}

/// An MPA request or reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MpaFrame {
    pub markers: bool,
    pub crc: bool,
    pub rejected: bool,
    pub revision: u8,
    /// Only in revision 2.
    pub enhanced: Option<Enhanced>,
    pub private_data: Vec<u8>,
}

/// What RFC 6581 adds, as its sender sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Enhanced {
    pub ird: u16,
    pub ord: u16,
    pub peer_to_peer: bool,
    /// Which zero-length messages may serve as the RTR.
    pub by_send: bool,
    pub by_write: bool,
    pub by_read: bool,
}

/// Ready to receive: the zero-length message after which the responder may send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rtr {
    Send,
    Write,
    Read,
}

/// What was agreed, from one end's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Negotiated {
    pub role: Role,
    pub crc: bool,
    pub ird: u16,
    pub ord: u16,
    pub rtr: Option<Rtr>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// At least this many more bytes belong to the frame.
    Incomplete(usize),
    Complete(MpaFrame),
}

impl MpaFrame {
    /// Reads what `sender` has sent so far. An error says what is wrong with it.
    pub fn parse(bytes: &[u8], sender: Role) -> Result<Parsed, &'static str> {
        if bytes.iter().zip(sender.key()).any(|(&got, wanted)| got != wanted) {
            return Err("it does not speak MPA");
        }
        let Some((&[.., flags, revision, high, low], rest)) =
            bytes.split_first_chunk::<FIXED_SIZE>()
        else {
            return Ok(Parsed::Incomplete(FIXED_SIZE - bytes.len()));
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        if !(1..=2).contains(&revision) {
            return Err("its MPA revision is neither 1 nor 2");
        } else if length > MAX_PRIVATE_DATA {
            return Err("its private data is longer than MPA allows");
        }
        let Some(body) = rest.get(..length) else {
            return Ok(Parsed::Incomplete(length - rest.len()));
        };
        let (mut body, rejected) = (Fields(body), flags & REJECTED != 0);
        let mut enhanced = None;
        // Soft-iWARP leaves the flag set in a rejection that lacks the two words.
        if revision == 2 && flags & ENHANCED != 0 && !(rejected && length == 0) {
            let (ird, ord) = body.u16().zip(body.u16()).ok_or("its IRD and ORD are missing")?;
            enhanced = Some(Enhanced {
                ird: ird & COUNT_MASK,
                ord: ord & COUNT_MASK,
                peer_to_peer: ird & FLAG_A_OR_C != 0,
                by_send: ird & FLAG_B_OR_D != 0,
                by_write: ord & FLAG_A_OR_C != 0,
                by_read: ord & FLAG_B_OR_D != 0,
            });
        }
        let (markers, crc, private_data) = (flags & MARKERS != 0, flags & CRC != 0, body.0.into());
        Ok(Parsed::Complete(Self { markers, crc, rejected, revision, enhanced, private_data }))
    }

    pub fn encode(&self, sender: Role) -> Vec<u8> {
        let flags = (u8::from(self.markers) * MARKERS)
            | (u8::from(self.crc) * CRC)
            | (u8::from(self.rejected) * REJECTED)
            | (u8::from(self.enhanced.is_some()) * ENHANCED);
        let word = |high, low, count: u16| {
            ((u16::from(high) * FLAG_A_OR_C) | (u16::from(low) * FLAG_B_OR_D) | count).to_be_bytes()
        };
        let mut body = Vec::new();
        if let Some(it) = self.enhanced {
            body.extend(word(it.peer_to_peer, it.by_send, it.ird));
            body.extend(word(it.by_write, it.by_read, it.ord));
        }
        body.extend(&self.private_data);
        let length = (body.len() as u16).to_be_bytes();
        [&sender.key()[..], &[flags, self.revision], &length, &body].concat()
    }
}

/// What this end asks for.
#[derive(Clone, Copy, Debug)]
pub struct MpaConfig {
    pub crc: bool,
    pub ird: u16,
    pub ord: u16,
}

impl MpaConfig {
    pub fn request(self, private_data: &[u8]) -> MpaFrame {
        let enhanced = Some(Enhanced {
            ird: self.ird,
            ord: self.ord,
            peer_to_peer: true,
            by_send: false,
            by_write: true,
            by_read: true,
        });
        let private_data = private_data.into();
        MpaFrame { crc: self.crc, revision: 2, enhanced, private_data, ..MpaFrame::default() }
    }

    /// The initiator's result, given a reply that accepts.
    pub fn negotiate(self, reply: &MpaFrame) -> Result<Negotiated, Cause> {
        if reply.markers {
            return Err(Cause::INVALID_MPA_FRAME);
        }
        let Self { ird, ord, .. } = self;
        let crc = self.crc || reply.crc;
        let mut negotiated = Negotiated { role: Role::Initiator, crc, ird, ord, rtr: None };
        let Some(theirs) = reply.enhanced else {
            return Ok(Negotiated { ird: MAX_READS, ..negotiated });
        };
        negotiated.ird = match theirs.ord {
            NOT_NEGOTIATED => ird,
            asked @ ..=MAX_READS => ird.max(asked),
            _ => return Err(Cause::INSUFFICIENT_IRD),
        };
        negotiated.ord = ord.min(theirs.ird);
        if theirs.peer_to_peer {
            let offered = Enhanced { by_send: false, ..theirs };
            negotiated.rtr = Some(offered.best_rtr().ok_or(Cause::NO_MATCHING_RTR)?);
        }
        Ok(negotiated)
    }

    /// The reply that accepts `request`, and the responder's result.
    pub fn accept(self, request: &MpaFrame, private_data: &[u8]) -> (MpaFrame, Negotiated) {
        let crc = self.crc || request.crc;
        let (ird, ord) = (MAX_READS, self.ord);
        let mut negotiated = Negotiated { role: Role::Responder, crc, ird, ord, rtr: None };
        let enhanced = request.enhanced.map(|theirs| {
            negotiated.rtr = theirs.peer_to_peer.then(|| theirs.best_rtr().unwrap_or(Rtr::Write));
            let for_rtr = u16::from(negotiated.rtr == Some(Rtr::Read));
            let grant = |asked, own| if asked == NOT_NEGOTIATED { own } else { asked };
            negotiated.ird = grant(theirs.ord, self.ird).clamp(for_rtr, MAX_READS);
            negotiated.ord = grant(theirs.ird, self.ord).min(MAX_READS);
            let echo = |asked, granted| if asked == NOT_NEGOTIATED { asked } else { granted };
            Enhanced {
                ird: echo(theirs.ord, negotiated.ird),
                ord: echo(theirs.ird, negotiated.ord),
                peer_to_peer: theirs.peer_to_peer,
                by_send: negotiated.rtr == Some(Rtr::Send),
                by_write: negotiated.rtr == Some(Rtr::Write),
                by_read: negotiated.rtr == Some(Rtr::Read),
            }
        });
        let (revision, private_data) = (request.revision, private_data.into());
        (MpaFrame { crc, revision, enhanced, private_data, ..MpaFrame::default() }, negotiated)
    }
}

impl MpaFrame {
    /// The reply that rejects this request.
    pub fn rejection(&self, private_data: &[u8]) -> Self {
        Self {
            markers: false,
            rejected: true,
            enhanced: self.enhanced.map(|_| Enhanced::default()),
            private_data: private_data.into(),
            ..*self
        }
    }
}

impl Enhanced {
    fn best_rtr(self) -> Option<Rtr> {
        [(self.by_write, Rtr::Write), (self.by_read, Rtr::Read), (self.by_send, Rtr::Send)]
            .into_iter()
            .find_map(|(allowed, rtr)| allowed.then_some(rtr))
    }
}
