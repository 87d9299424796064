use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{frame::*, mpa::*, terminate::*};

/// The same cases in every run, unless `PROPTEST_RNG_SEED` names others.
pub fn seeded(cases: u32) -> Config {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(5044), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// A frame of any kind, whose keys, offsets and sequence numbers come from the given strategies.
pub fn frames(
    tag: BoxedStrategy<TaggedAddr>,
    number: BoxedStrategy<u32>,
    length: BoxedStrategy<usize>,
) -> impl Strategy<Value = Frame> {
    let fields = (0..9, [tag.clone(), tag], [number.clone(), number], [length.clone(), length]);
    (fields, any::<([bool; 3], [u64; 4])>()).prop_map(
        |(fields, ([last, solicited, flag], words))| {
            let (kind, [tag, sink], [msn, id], [length, size]) = fields;
            let [value, mask, compare, compare_mask] = words;
            let atomic = match flag {
                true => Atomic::FetchAdd { add: value, boundaries: mask },
                false => {
                    Atomic::CompareSwap { swap: value, swap_mask: mask, compare, compare_mask }
                }
            };
            let (offset, invalidate) =
                (if last { 0 } else { size as u32 }, flag.then_some(tag.stag));
            let message = match kind {
                0 | 1 => Message::Write(tag),
                2 => Message::ReadResponse(TaggedAddr { stag: id, offset: offset.into() }),
                3 | 4 => Message::Send { msn, offset, solicited, invalidate },
                5 => Message::Immediate { msn, solicited, value },
                6 => Message::ReadRequest { msn, sink, length: size as u32, source: tag },
                7 => Message::AtomicRequest { msn, id, target: tag, atomic },
                _ => Message::AtomicResponse { msn, id, original: value },
            };
            if kind < 5 { Frame { message, last, length } } else { message.frame_at(0, 0) }
        },
    )
}

fn any_frame() -> impl Strategy<Value = Frame> {
    let tag = any::<(u32, u64)>().prop_map(|(stag, offset)| TaggedAddr { stag, offset });
    frames(tag.boxed(), any::<u32>().boxed(), prop_oneof![0..9usize, 0..=MAX_PAYLOAD].boxed())
}

fn any_mpa_frame() -> impl Strategy<Value = MpaFrame> {
    let enhanced = (0..0x4000u16, 0..0x4000u16, any::<[bool; 4]>()).prop_map(
        |(ird, ord, [peer_to_peer, by_send, by_write, by_read])| Enhanced {
            ird,
            ord,
            peer_to_peer,
            by_send,
            by_write,
            by_read,
        },
    );
    (any::<[bool; 4]>(), proptest::option::of(enhanced), vec(any::<u8>(), 0..=508)).prop_map(
        |([markers, crc, rejected, second], enhanced, private_data)| {
            let revision = 1 + u8::from(second || enhanced.is_some());
            MpaFrame { markers, crc, rejected, revision, enhanced, private_data }
        },
    )
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_frame_parses_as_it_was_encoded(frame in any_frame()) {
        let bytes = frame.encode(&vec![0xa5; frame.length], true);
        prop_assert_eq!(announced_size(&bytes), Some(bytes.len()));
        prop_assert!(crc_matches(&bytes));
        prop_assert_eq!(Frame::parse(&bytes), Ok(frame));
        prop_assert_eq!(Frame::parse(&bytes[..bytes.len().min(MAX_HEADER)]), Ok(frame));
    }

    #[test]
    fn the_crc_notices_any_flipped_bit(frame in any_frame(), bit: usize) {
        let mut bytes = frame.encode(&vec![0; frame.length], true);
        bytes[bit / 8 % frame.size()] ^= 1 << (bit % 8);
        prop_assert!(!crc_matches(&bytes));
    }

    #[test]
    fn an_mpa_frame_asks_for_no_byte_beyond_its_end(mpa_frame in any_mpa_frame()) {
        let bytes = mpa_frame.encode(Role::Responder);
        for have in 0..bytes.len() {
            let parsed = MpaFrame::parse(&bytes[..have], Role::Responder);
            prop_assert!(matches!(parsed, Ok(Parsed::Incomplete(n)) if n > 0 && have + n <= bytes.len()));
        }
        prop_assert!(MpaFrame::parse(&bytes, Role::Initiator).is_err());
        prop_assert_eq!(MpaFrame::parse(&bytes, Role::Responder), Ok(Parsed::Complete(mpa_frame)));
    }

    #[test]
    fn both_ends_negotiate_the_same(crcs: [bool; 2], reads in [0..=MAX_READS, 0..=MAX_READS]) {
        let active = MpaConfig { crc: crcs[0], ird: reads[0], ord: reads[1] };
        let passive = MpaConfig { crc: crcs[1], ird: 3, ord: 3 };
        let (reply, theirs) = passive.accept(&active.request(b"hello"), b"welcome");
        let ours = active.negotiate(&reply).unwrap();
        prop_assert_eq!([ours.crc, theirs.crc], [crcs[0] || crcs[1]; 2]);
        prop_assert_eq!([ours.ird, ours.ord], reads);
        prop_assert_eq!([theirs.ord, theirs.ird], reads);
        prop_assert_eq!([ours.rtr, theirs.rtr], [Some(Rtr::Write); 2]);
    }

    #[test]
    fn a_masked_addition_adds_each_field_by_itself(old: u64, add: u64, boundaries: u64) {
        let (mut sum, mut carry) = (0, 0);
        for bit in 0..64 {
            let digit = (old >> bit & 1) + (add >> bit & 1) + carry;
            sum |= (digit & 1) << bit;
            carry = digit >> 1 & !(boundaries >> bit);
        }
        prop_assert_eq!(Atomic::FetchAdd { add, boundaries }.apply(old), sum);
    }
}

#[test]
fn a_send_has_the_standard_layout() {
    let message = Message::Send { msn: 2, offset: 0, solicited: false, invalidate: None };
    let bytes = message.frame_at(0, 1).encode(b"x", false);
    let header = [0, 19, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0];
    assert_eq!(bytes, [&header[..], b"x", &[0; 7]].concat());
}

/// CRC32C's check value is 0xe3069283, and its low byte goes first.
#[test]
fn the_crc_has_the_standard_byte_order() {
    let mut bytes = *b"123456789....";
    set_crc(&mut bytes);
    assert_eq!(bytes[9..], [0x83, 0x92, 0x06, 0xe3]);
}

#[test]
fn a_terminate_names_the_frame_at_fault() {
    let tag = TaggedAddr { stag: 7, offset: 8 };
    let read = Message::ReadRequest { msn: 5, sink: tag, length: 1, source: tag };
    let asked = Quoted::Untagged { queue: queue::READ_REQUESTS, msn: 5 };
    for (message, cause, quoted) in [
        (Message::Write(tag), Cause::DDP_INVALID_STAG, Some(Quoted::Tagged { stag: 7 })),
        (read, Cause::ACCESS_RIGHTS, Some(asked)),
        (read, Cause::BAD_CRC, None),
    ] {
        let bytes = cause.encode(&message.frame_at(0, 0).encode(&[], false), false);
        let frame = Frame::parse(&bytes).unwrap();
        assert_eq!(frame.message, Message::Terminate);
        let payload = &bytes[UNTAGGED_HEADER..][..frame.length];
        assert_eq!(Terminate::parse(payload), Terminate { cause, quoted });
    }
}
