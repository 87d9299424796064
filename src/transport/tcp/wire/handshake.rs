//! MPA's request and reply, and the terms that the two ends draw from them.
//!
//! ```text
//! key (16) | M C R S 0000 | revision | length (2) | [A B IRD (2) | C D ORD (2)] | private data
//! ```

use super::{Fields, terminate::Cause};

/// Up to and with the length field.
const FIXED: usize = 20;
/// With the IRD and ORD words.
const MAX_PRIVATE_DATA: usize = 512;
/// The most RDMA reads and atomics in flight, in either direction of a connection.
pub const MAX_READS: u16 = 128;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;
const HIGH: u16 = 0x8000;
const LOW: u16 = 0x4000;
const COUNT: u16 = 0x3fff;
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

/// A request or a reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Greeting {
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
    pub reads_in: u16,
    pub reads_out: u16,
    pub peer_to_peer: bool,
    /// Which empty messages may say "ready to receive".
    pub by_send: bool,
    pub by_write: bool,
    pub by_read: bool,
}

/// The empty message with which an initiator lets the responder speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ready {
    Send,
    Write,
    Read,
}

/// What was agreed, from one end's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub role: Role,
    pub crc: bool,
    pub reads_in: u16,
    pub reads_out: u16,
    pub ready: Option<Ready>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// At least this many more bytes belong to the greeting.
    Lacks(usize),
    Whole(Greeting),
}

impl Greeting {
    /// Reads what `sender` has sent so far. An error says what is wrong with it.
    pub fn parse(bytes: &[u8], sender: Role) -> Result<Parsed, &'static str> {
        if bytes.iter().zip(sender.key()).any(|(&got, wanted)| got != wanted) {
            return Err("it does not speak MPA");
        }
        let Some((&[.., flags, revision, high, low], rest)) = bytes.split_first_chunk::<FIXED>()
        else {
            return Ok(Parsed::Lacks(FIXED - bytes.len()));
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        if !(1..=2).contains(&revision) {
            return Err("its MPA revision is neither 1 nor 2");
        } else if length > MAX_PRIVATE_DATA {
            return Err("its private data is longer than MPA allows");
        }
        let Some(body) = rest.get(..length) else { return Ok(Parsed::Lacks(length - rest.len())) };
        let (mut body, rejected) = (Fields(body), flags & REJECTED != 0);
        let mut enhanced = None;
        // Soft-iWARP leaves the flag set in a refusal that lacks the two words.
        if revision == 2 && flags & ENHANCED != 0 && !(rejected && length == 0) {
            let (ird, ord) = body.u16().zip(body.u16()).ok_or("its IRD and ORD are missing")?;
            enhanced = Some(Enhanced {
                reads_in: ird & COUNT,
                reads_out: ord & COUNT,
                peer_to_peer: ird & HIGH != 0,
                by_send: ird & LOW != 0,
                by_write: ord & HIGH != 0,
                by_read: ord & LOW != 0,
            });
        }
        let (markers, crc, private_data) = (flags & MARKERS != 0, flags & CRC != 0, body.0.into());
        Ok(Parsed::Whole(Self { markers, crc, rejected, revision, enhanced, private_data }))
    }

    pub fn encode(&self, sender: Role) -> Vec<u8> {
        let flags = (u8::from(self.markers) * MARKERS)
            | (u8::from(self.crc) * CRC)
            | (u8::from(self.rejected) * REJECTED)
            | (u8::from(self.enhanced.is_some()) * ENHANCED);
        let word = |high, low, count: u16| {
            ((u16::from(high) * HIGH) | (u16::from(low) * LOW) | count).to_be_bytes()
        };
        let mut body = Vec::new();
        if let Some(it) = self.enhanced {
            body.extend(word(it.peer_to_peer, it.by_send, it.reads_in));
            body.extend(word(it.by_write, it.by_read, it.reads_out));
        }
        body.extend(&self.private_data);
        let length = (body.len() as u16).to_be_bytes();
        [&sender.key()[..], &[flags, self.revision], &length, &body].concat()
    }
}

/// What this end would like.
#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    pub crc: bool,
    pub reads_in: u16,
    pub reads_out: u16,
}

impl Wishes {
    pub fn request(self, private_data: &[u8]) -> Greeting {
        let enhanced = Some(Enhanced {
            reads_in: self.reads_in,
            reads_out: self.reads_out,
            peer_to_peer: true,
            by_send: false,
            by_write: true,
            by_read: true,
        });
        let private_data = private_data.into();
        Greeting { crc: self.crc, revision: 2, enhanced, private_data, ..Greeting::default() }
    }

    /// The initiator's terms, given a reply that accepts.
    pub fn conclude(self, reply: &Greeting) -> Result<Terms, Cause> {
        if reply.markers {
            return Err(Cause::BAD_GREETING);
        }
        let Self { reads_in, reads_out, .. } = self;
        let crc = self.crc || reply.crc;
        let mut terms = Terms { role: Role::Initiator, crc, reads_in, reads_out, ready: None };
        let Some(theirs) = reply.enhanced else {
            return Ok(Terms { reads_in: MAX_READS, ..terms });
        };
        terms.reads_in = match theirs.reads_out {
            NOT_NEGOTIATED => reads_in,
            asked @ ..=MAX_READS => reads_in.max(asked),
            _ => return Err(Cause::TOO_FEW_READS),
        };
        terms.reads_out = reads_out.min(theirs.reads_in);
        if theirs.peer_to_peer {
            let offered = Enhanced { by_send: false, ..theirs };
            terms.ready = Some(offered.best_ready().ok_or(Cause::NO_MATCHING_READY)?);
        }
        Ok(terms)
    }

    /// The reply that accepts `request`, and the responder's terms.
    pub fn accept(self, request: &Greeting, private_data: &[u8]) -> (Greeting, Terms) {
        let crc = self.crc || request.crc;
        let (reads_in, reads_out) = (MAX_READS, self.reads_out);
        let mut terms = Terms { role: Role::Responder, crc, reads_in, reads_out, ready: None };
        let enhanced = request.enhanced.map(|theirs| {
            terms.ready = theirs.peer_to_peer.then(|| theirs.best_ready().unwrap_or(Ready::Write));
            let for_ready = u16::from(terms.ready == Some(Ready::Read));
            let grant = |asked, own| if asked == NOT_NEGOTIATED { own } else { asked };
            terms.reads_in = grant(theirs.reads_out, self.reads_in).clamp(for_ready, MAX_READS);
            terms.reads_out = grant(theirs.reads_in, self.reads_out).min(MAX_READS);
            let answer = |asked, granted| if asked == NOT_NEGOTIATED { asked } else { granted };
            Enhanced {
                reads_in: answer(theirs.reads_out, terms.reads_in),
                reads_out: answer(theirs.reads_in, terms.reads_out),
                peer_to_peer: theirs.peer_to_peer,
                by_send: terms.ready == Some(Ready::Send),
                by_write: terms.ready == Some(Ready::Write),
                by_read: terms.ready == Some(Ready::Read),
            }
        });
        let (revision, private_data) = (request.revision, private_data.into());
        (Greeting { crc, revision, enhanced, private_data, ..Greeting::default() }, terms)
    }
}

impl Greeting {
    /// The reply that refuses this request.
    pub fn refusal(&self, private_data: &[u8]) -> Self {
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
    fn best_ready(self) -> Option<Ready> {
        [(self.by_write, Ready::Write), (self.by_read, Ready::Read), (self.by_send, Ready::Send)]
            .into_iter()
            .find_map(|(allowed, ready)| allowed.then_some(ready))
    }
}
