//! The trailer on a connect's or an accept's private data, in which two providers agree on
//! `flow=credits`. docs/iwarp.md has the layout.
#![forbid(unsafe_code)]

use super::Remote;

const MAGIC: [u8; 8] = *b"\x89daplrs\x8c";
const VERSION: u8 = 1;

/// Every version ends with its kind, its version, its whole length and the magic.
const FOOTER: usize = 3 + MAGIC.len();
pub const LENGTH: usize = 17 + FOOTER;

/// The flag for an end whose receives are an SRQ's.
const UNCOUNTED: u8 = 1;

/// An offer and an agreement differ, so that a server which echoes private data does not seem to
/// agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Offer = 1,
    Agreement = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trailer {
    /// Where the peer is to write its count of receives.
    pub mailbox: Remote,
    /// How many receives are posted so far. `None` if they are an SRQ's, and cannot be promised.
    pub receives: Option<u32>,
}

impl Trailer {
    pub fn append(self, kind: Kind, private_data: &[u8]) -> Vec<u8> {
        let flags = if self.receives.is_none() { UNCOUNTED } else { 0 };
        [
            private_data,
            &self.mailbox.address.to_be_bytes(),
            &self.mailbox.key.to_be_bytes(),
            &self.receives.unwrap_or(0).to_be_bytes(),
            &[flags, kind as u8, VERSION, LENGTH as u8],
            &MAGIC,
        ]
        .concat()
    }

    /// The consumer's part of `wire`, and the trailer if it is of this kind and of our version.
    /// Any other trailer is only removed.
    pub fn split(kind: Kind, wire: &[u8]) -> (&[u8], Option<Self>) {
        let Some(front @ &[.., its_kind, version, length]) = wire.strip_suffix(&MAGIC) else {
            return (wire, None);
        };
        let length = usize::from(length);
        if !(FOOTER..=wire.len()).contains(&length) {
            return (wire, None);
        }
        let (private_data, body) = front.split_at(wire.len() - length);
        let is_known = (its_kind, version, length) == (kind as u8, VERSION, LENGTH);
        (private_data, Self::parse(body).filter(|_| is_known))
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (&address, body) = body.split_first_chunk()?;
        let (&key, body) = body.split_first_chunk()?;
        let (&receives, body) = body.split_first_chunk()?;
        Some(Self {
            mailbox: Remote { address: u64::from_be_bytes(address), key: u32::from_be_bytes(key) },
            receives: (body.first()? & UNCOUNTED == 0).then_some(u32::from_be_bytes(receives)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAILBOX: Remote = Remote { address: 0x0102_0304_0506_0708, key: 0x090a_0b0c };
    const TRAILER: Trailer = Trailer { mailbox: MAILBOX, receives: Some(0x0d0e_0f10) };

    #[test]
    fn the_layout_is_as_documented() {
        let wire = b"hi\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f\x10\
            \x00\x01\x01\x1c\x89daplrs\x8c";
        assert_eq!(TRAILER.append(Kind::Offer, b"hi"), wire);
        assert_eq!(Trailer::split(Kind::Offer, wire), (&b"hi"[..], Some(TRAILER)));
    }

    #[test]
    fn a_shared_queue_has_no_count() {
        let shared = Trailer { receives: None, ..TRAILER };
        let wire = shared.append(Kind::Agreement, b"");
        assert_eq!(Trailer::split(Kind::Agreement, &wire), (&b""[..], Some(shared)));
    }

    #[test]
    fn an_echoed_offer_is_removed_and_is_no_agreement() {
        let echo = TRAILER.append(Kind::Offer, b"hi");
        assert_eq!(Trailer::split(Kind::Agreement, &echo), (&b"hi"[..], None));
    }

    #[test]
    fn another_version_is_removed_by_its_own_length() {
        let wire = [&b"hi"[..], &[7; 29], &[1, 2, 40], &MAGIC].concat();
        assert_eq!(Trailer::split(Kind::Offer, &wire), (&b"hi"[..], None));
    }

    proptest! {
        #[test]
        fn a_footer_removes_its_length_or_nothing(front: Vec<u8>, footer: [u8; 3]) {
            let (wire, length) = ([&front[..], &footer, &MAGIC].concat(), usize::from(footer[2]));
            let removed = if (FOOTER..=wire.len()).contains(&length) { length } else { 0 };
            prop_assert_eq!(Trailer::split(Kind::Offer, &wire).0, &wire[..wire.len() - removed]);
        }

        #[test]
        fn other_private_data_is_left_whole(wire: Vec<u8>) {
            prop_assert_eq!(Trailer::split(Kind::Offer, &wire), (&wire[..], None));
        }
    }
}
