//! Rules of the RFCs that a lenient peer would not notice, and soft-iWARP's departure from one.

use support::*;

use crate::{peer::*, victim::Victim};

tests![
    no_ulpdu_is_longer_than_mpa_allows,
    a_longer_ulpdu_is_accepted,
    a_count_that_is_not_negotiated_leaves_ours_unchanged,
    a_terminate_quotes_only_the_headers_that_rdmap_allows,
    a_read_that_fails_midway_is_quoted_as_far_as_it_remains,
    a_terminate_from_soft_iwarp_fails_the_request_that_it_names,
];

/// The IRD or ORD of a peer that does not negotiate.
const NOT_NEGOTIATED: u16 = 0x3fff;

fn no_ulpdu_is_longer_than_mpa_allows() {
    const LENGTH: usize = 200_000;
    let victim = Victim::new();
    let buffer = victim.ia.buffer(LENGTH);
    let all = buffer.put(0, &pattern(3, LENGTH));
    for crc in [false, true] {
        let (peer, side) = victim.admit(crc);
        let hear_message = |header: usize| {
            let mut message = Vec::<u8>::new();
            while message.len() < LENGTH {
                let ulpdu = peer.hear();
                assert!(ulpdu.len() <= 64_768, "a ULPDU of {} bytes", ulpdu.len());
                message.extend(&ulpdu[header..]);
            }
            assert!(message == pattern(3, LENGTH));
        };
        side.ep.send(all, 1).ok();
        hear_message(18);
        side.ep.write(all, buffer.remote(0..LENGTH), 2).ok();
        hear_message(14);
        peer.say(&read_request(1, buffer.rkey, buffer.address, LENGTH as u32));
        hear_message(14);
    }
}

fn a_longer_ulpdu_is_accepted() {
    let victim = Victim::new();
    for (length, crc) in [(65_472, false), (65_472, true), (65_535 - 18, false)] {
        let (peer, side) = victim.admit(crc);
        side.ep.recv(victim.local.at(0..length), 1).ok();
        peer.say(&send(1, &pattern(length as u8, length)));
        side.receives.completes(1, length);
        victim.local.holds(0, &pattern(length as u8, length));
    }
}

/// The endpoint has four reads each way.
fn a_count_that_is_not_negotiated_leaves_ours_unchanged() {
    let victim = Victim::new();
    let neither = counts(NOT_NEGOTIATED, NOT_NEGOTIATED);
    let (initiator, passive, reply) = victim.answer(&mpa_frame(REQUEST, ENHANCED, 2, &neither));
    assert_eq!(reply[20..24], neither);
    initiator.say(&tagged(WRITE, 0, 0, &[]));
    let (listener, active) = victim.call();
    let responder = Peer::new(listener.accept().unwrap().0);
    responder.mpa_frame();
    responder.raw(&mpa_frame(REPLY, ENHANCED, 2, &neither));
    active.sees(DAT_CONNECTION_EVENT_ESTABLISHED);

    let Buffer { rkey, address, .. } = victim.open;
    for (peer, side) in [(initiator, passive), (responder, active)] {
        for cookie in 0..6 {
            side.ep.read(side.buffer.at(0..8), side.buffer.remote(0..8), cookie).ok();
        }
        (0..4).for_each(|_| assert_eq!(peer.hear()[1] & 0xf, READ_REQUEST));
        peer.hears_nothing();
        let reads = (1..=5).map(|sequence| peer.frame(&read_request(sequence, rkey, address, 8)));
        peer.raw(&reads.collect::<Vec<_>>().concat());
        peer.is_terminated_with(0x1202);
    }
}

fn a_terminate_quotes_only_the_headers_that_rdmap_allows() {
    let victim = Victim::new();
    let Buffer { rkey, address, .. } = victim.open;
    for (segment, control, quoted) in [
        // Only a remote protection error includes a read's RDMAP header.
        (read_request(1, rkey ^ 1, address, 8), [0x01, 0, 0xe0, 0], 46),
        (read_request(2, rkey, address, 8), [0x12, 3, 0xc0, 0], 18),
        (atomic(1, 0, rkey ^ 1, address, [1; 4]), [0x01, 0, 0xc0, 0], 18),
        (tagged(WRITE, rkey ^ 1, address, b"x"), [0x11, 0, 0xc0, 0], 14),
        // Padding is no part of a header.
        (tagged(WRITE, rkey, address, &[])[..13].into(), [0x02, 7, 0, 0], 0),
    ] {
        let (peer, _side) = victim.admit(false);
        peer.say(&segment);
        let mut expected = control.to_vec();
        if quoted > 0 {
            expected.extend(&peer.frame(&segment)[..2 + quoted]);
        }
        assert_eq!(peer.hear(), untagged(TERMINATE, [0, 2, 1, 0], &expected));
    }
}

fn a_read_that_fails_midway_is_quoted_as_far_as_it_remains() {
    const LENGTH: u32 = 64 << 20;
    let victim = Victim::new();
    let ((peer, _side), source) = (victim.admit(false), victim.ia.buffer(LENGTH as usize));
    peer.say(&read_request(1, source.rkey, source.address, LENGTH));
    let mut segment = peer.hear();
    ok!(dat_lmr_free(*source.lmr));
    let mut done = 0;
    while segment[1] & 0xf == READ_RESPONSE {
        done += segment.len() as u64 - 14;
        segment = peer.hear();
    }
    let left = words(&[LENGTH - done as u32]);
    let rest = [tag(0x5111c, done), left, tag(source.rkey, source.address + done)].concat();
    let quoted = untagged(READ_REQUEST, [0, 1, 1, 0], &rest);
    assert_eq!(segment[18..], [&[0x01, 0, 0xe0, 0, 0, 46], &quoted[..]].concat());
}

/// Soft-iWARP swaps the layer and the type, and has the flags in the low bits of their byte.
fn a_terminate_from_soft_iwarp_fails_the_request_that_it_names() {
    let victim = Victim::new();
    for (control, culprit, status) in [
        ([0x10, 1, 0x07, 0], 2, DAT_DTO_ERR_REMOTE_ACCESS),
        ([0x21, 2, 0x03, 0], 2, DAT_DTO_ERR_REMOTE_RESPONDER),
        ([0x11, 0, 0x03, 0], 3, DAT_DTO_ERR_REMOTE_ACCESS),
    ] {
        let (peer, side) = victim.admit(false);
        // The length of these reads is the sequence number of the first.
        let (local, remote) = (side.buffer.at(0..1), side.buffer.remote(0..1));
        (1..=2).for_each(|cookie| side.ep.read(local, remote, cookie).ok());
        side.ep.write(local, remote, 3).ok();
        let mut quoted = [(); 3].map(|()| peer.hear())[culprit - 1].clone();
        if control[2] == 0x07 {
            // With a read's RDMAP header, it gives the length in place of the sequence number.
            quoted.copy_within(30..34, 10);
        } else {
            quoted.truncate(if culprit == 3 { 14 } else { 18 });
        }
        peer.say(&untagged(TERMINATE, [0, 2, 1, 0], &[&control[..], &[0, 0], &quoted].concat()));
        for cookie in 1..=3 {
            let expected = if cookie == culprit { status } else { DAT_DTO_ERR_FLUSHED };
            side.requests.ends(cookie as u64, expected);
        }
        side.sees(DAT_CONNECTION_EVENT_BROKEN);
    }
}
