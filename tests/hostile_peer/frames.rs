//! Frames that break a rule. Each gets its terminate, ends its own connection and changes nothing.

use std::net::Shutdown;

use support::*;

use crate::{
    peer::*,
    victim::{SIZE, Victim},
};

tests![
    what_is_allowed_is_done,
    writes_with_wrong_keys_bounds_and_rights,
    reads_with_wrong_keys_bounds_and_rights,
    atomics_with_wrong_keys_bounds_rights_and_alignment,
    bad_sequence_numbers_queues_and_offsets,
    bad_versions_opcodes_and_lengths,
    bad_crcs,
    truncated_frames,
    a_send_that_is_too_long,
    a_send_cannot_invalidate_a_region,
    more_reads_than_were_agreed,
    responses_that_do_not_fit_their_read,
    a_terminate_fails_the_read_that_it_names,
];

/// Small frames are buffered, and large ones are read straight into place.
const LENGTHS: [usize; 2] = [8, 60_000];

/// Sends each segment on a connection of its own, with CRCs and without.
#[track_caller]
fn each_is_refused(victim: &Victim, cases: &[(Vec<u8>, u16)]) {
    for ((segment, code), crc) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let (peer, side) = victim.admit(crc);
        side.ep.recv(victim.local.at(0..SIZE), 1).ok();
        peer.say(segment);
        is_broken(victim, &peer, &side, *code);
        side.receives.ends(1, DAT_DTO_ERR_FLUSHED);
    }
}

#[track_caller]
fn is_broken(victim: &Victim, peer: &Peer, side: &Side, code: u16) {
    peer.is_terminated_with(code);
    side.sees(DAT_CONNECTION_EVENT_BROKEN);
    victim.is_unharmed();
}

/// Keys and addresses that a transfer of `length` must not use, and the codes that a write and a
/// read get for them.
fn forbidden(victim: &Victim, length: usize) -> Vec<(u32, u64, [u16; 2])> {
    let Victim { open, local, foreign, freed, .. } = victim;
    vec![
        (open.rkey ^ 1, open.address, [0x1100, 0x0100]),
        (0, open.address, [0x1100, 0x0100]),
        (freed.rkey, freed.address, [0x1100, 0x0100]),
        (foreign.rkey, foreign.address, [0x1102, 0x0103]),
        (open.rkey, open.address - 1, [0x1101, 0x0101]),
        (open.rkey, open.address + (SIZE - length + 1) as u64, [0x1101, 0x0101]),
        (open.rkey, local.address, [0x1101, 0x0101]),
        (open.rkey, u64::MAX - 3, [0x1103, 0x0104]),
        (local.lkey, local.address, [0x0102, 0x0102]),
    ]
}

/// So that the refusals below are not those of a script that gets everything wrong.
fn what_is_allowed_is_done() {
    let victim = Victim::new();
    let (open, end) = (victim.open, victim.open.address + SIZE as u64 - 8);
    for crc in [false, true] {
        let (peer, side) = victim.admit(crc);
        side.ep.recv(side.buffer.at(0..64), 1).ok();
        side.ep.recv([], 2).ok();
        peer.say(&send(1, b"hello"));
        side.receives.completes(1, 5);
        side.buffer.holds(0, b"hello");

        peer.say(&tagged(WRITE, open.rkey, end, &0x01ff_u64.to_ne_bytes()));
        peer.say(&untagged(IMMEDIATE, [0, 0, 2, 0], &0xfeed_u64.to_be_bytes()));
        let event = side.receives.expect(DAT_IB_DTO_EVENT);
        assert_eq!((event.extension().1, event.dto().transfered_length), (0xfeed, 8));

        // No carry leaves the low byte. Then the low byte is compared, and the third swapped.
        let operations = [(0, [1, 0x80, 0, !0], 0x01ff), (2, [!0, 0xff_0000, 0, 0xff], 0x0100)];
        for (sequence, (code, operands, old)) in (1..).zip(operations) {
            peer.say(&atomic(sequence, code, open.rkey, end, operands));
            let answer = untagged(ATOMIC_RESPONSE, [0, 3, sequence, 0], &words(&[0x1d, 0, old]));
            assert_eq!(peer.hear(), answer);
        }
        peer.say(&read_request(3, open.rkey, end, 8));
        assert_eq!(peer.hear(), tagged(READ_RESPONSE, 0x5111c, 0, &0xff_0100_u64.to_ne_bytes()));

        drop(peer);
        side.sees(DAT_CONNECTION_EVENT_DISCONNECTED);
        victim.restore(&open, SIZE - 8..SIZE);
        victim.is_unharmed();
    }
}

fn writes_with_wrong_keys_bounds_and_rights() {
    let victim = Victim::new();
    for length in LENGTHS {
        let mut cases = forbidden(&victim, length);
        cases.push((victim.read_only.rkey, victim.read_only.address, [0x0102; 2]));
        let write = |(key, at, [code, _]): (_, _, [u16; 2])| {
            (tagged(WRITE, key, at, &vec![0; length]), code)
        };
        each_is_refused(&victim, &cases.into_iter().map(write).collect::<Vec<_>>());
    }
    assert!(times_logged(&["RDMA write", "127.0.0.1", "unknown key"]) > 0);
}

fn reads_with_wrong_keys_bounds_and_rights() {
    let victim = Victim::new();
    let read = |(key, at, [_, code]): (_, _, [u16; 2])| (read_request(1, key, at, 8), code);
    let mut cases: Vec<_> = forbidden(&victim, 8).into_iter().map(read).collect();
    cases.push((read_request(1, victim.open.rkey, victim.open.address, u32::MAX), 0x0101));
    each_is_refused(&victim, &cases);

    // The terminate is the first thing to come, and it quotes the request.
    let ((peer, _side), request) = (victim.admit(false), &cases[0].0);
    peer.say(request);
    assert_eq!(peer.hear()[20..], [&[0xe0, 0, 0, 46], &request[..]].concat());
}

fn atomics_with_wrong_keys_bounds_rights_and_alignment() {
    let victim = Victim::new();
    let mut cases = forbidden(&victim, 8);
    cases.push((victim.read_only.rkey, victim.read_only.address, [0x0102; 2]));
    cases.push((victim.open.rkey, victim.open.address + 4, [0x0207; 2]));
    let add = |(key, at, [_, code]): (_, _, [u16; 2])| (atomic(1, 0, key, at, [1, 0, 0, !0]), code);
    each_is_refused(&victim, &cases.into_iter().map(add).collect::<Vec<_>>());
}

fn bad_sequence_numbers_queues_and_offsets() {
    let victim = Victim::new();
    let Buffer { rkey, address, .. } = victim.open;
    each_is_refused(
        &victim,
        &[
            (send(0, b"x"), 0x1203),
            (send(2, &[0; 60_000]), 0x1203),
            (untagged(IMMEDIATE, [0, 0, 2, 0], &[0; 8]), 0x1203),
            (read_request(2, rkey, address, 8), 0x1203),
            (atomic(0, 0, rkey, address, [1; 4]), 0x1203),
            (untagged(SEND, [0, 1, 1, 0], b"x"), 0x1201),
            (untagged(SEND, [0, 4, 1, 0], b"x"), 0x1201),
            (untagged(SEND, [0, 0, 1, 1], b"x"), 0x1204),
            (untagged(SEND, [0, 0, 1, u32::MAX], b"x"), 0x1204),
        ],
    );
}

fn bad_versions_opcodes_and_lengths() {
    let victim = Victim::new();
    let Buffer { rkey, address, .. } = victim.open;
    let (write, read) = (tagged(WRITE, rkey, address, b"x"), read_request(1, rkey, address, 8));
    let with = |control: [u8; 2], segment: &[u8]| [&control, &segment[2..]].concat();
    each_is_refused(
        &victim,
        &[
            (with([0xc2, 0x40], &write), 0x1104),
            (with([0x40, 0x43], &send(1, b"x")), 0x1206),
            (with([0xc1, 0x80], &write), 0x0205),
            (with([0xc1, 0x43], &write), 0x0206),
            (with([0x41, 0x4f], &send(1, b"x")), 0x0206),
            (atomic(1, 1, rkey, address, [1; 4]), 0x0206),
            (tagged(READ_RESPONSE, rkey, address, b"x"), 0x0206),
            (untagged(ATOMIC_RESPONSE, [0, 3, 1, 0], &[0; 12]), 0x0206),
            (Vec::new(), 0x0207),
            (write[..13].into(), 0x0207),
            (read[..45].into(), 0x0207),
            ([&read[..], b"x"].concat(), 0x1205),
        ],
    );
}

fn bad_crcs() {
    let victim = Victim::new();
    for length in LENGTHS {
        // In the address, in the payload and in the CRC.
        for spoilt in [15, 16 + length / 2, 16 + length] {
            let (peer, side) = victim.admit(true);
            let write = tagged(WRITE, victim.open.rkey, victim.open.address, &vec![0; length]);
            let mut frame = peer.frame(&write);
            frame[spoilt] ^= 1;
            peer.raw(&frame);
            is_broken(&victim, &peer, &side, 0x2002);
        }
    }
}

fn truncated_frames() {
    let victim = Victim::new();
    for (length, crc) in LENGTHS.into_iter().flat_map(|length| [(length, false), (length, true)]) {
        for kept in [1, 10, 20 + length / 2, 20 + length + 3] {
            let (peer, side) = victim.admit(crc);
            side.ep.recv(victim.local.at(0..length), 1).ok();
            peer.raw(&peer.frame(&send(1, &vec![0; length]))[..kept]);
            peer.socket.shutdown(Shutdown::Write).unwrap();
            side.receives.ends(1, DAT_DTO_ERR_FLUSHED);
            // The front of a large frame may be in its receive, but never its end.
            if !crc {
                victim.restore(&victim.local, 0..length.saturating_sub(64));
            }
            is_broken(&victim, &peer, &side, 0x2001);
        }
    }
}

fn a_send_that_is_too_long() {
    let victim = Victim::new();
    for length in LENGTHS {
        let (peer, side) = victim.admit(false);
        side.ep.recv(victim.local.at(SIZE - length + 1..SIZE), 1).ok();
        peer.say(&send(1, &vec![0; length]));
        side.receives.ends(1, DAT_DTO_ERR_LOCAL_LENGTH);
        is_broken(&victim, &peer, &side, 0x1205);
    }
}

fn a_send_cannot_invalidate_a_region() {
    let victim = Victim::new();
    for key in [victim.open.rkey, victim.foreign.rkey, victim.freed.rkey] {
        let (peer, side) = victim.admit(false);
        side.ep.recv(victim.local.at(0..8), 1).ok();
        peer.say(&untagged(SEND_INVALIDATE, [key, 0, 1, 0], &[0; 8]));
        side.receives.ends(1, DAT_DTO_ERR_LOCAL_PROTECTION);
        is_broken(&victim, &peer, &side, 0x0109);
    }
    let (peer, _side) = victim.admit(false);
    peer.say(&read_request(1, victim.open.rkey, victim.open.address, 8));
    assert_eq!(peer.hear()[14..], victim.open.get(0..8));
}

fn more_reads_than_were_agreed() {
    let victim = Victim::new();
    let ((peer, side), open) = (victim.admit(false), victim.open);
    let reads =
        (1..=5).map(|sequence| peer.frame(&read_request(sequence, open.rkey, open.address, 8)));
    peer.raw(&reads.collect::<Vec<_>>().concat());
    is_broken(&victim, &peer, &side, 0x1202);
}

/// Posts a read of 8 bytes, and gives its request and the key and address of its sink.
fn ask(victim: &Victim, peer: &Peer, side: &Side, cookie: u64) -> (Vec<u8>, u32, u64) {
    side.ep.read(victim.local.at(0..8), side.buffer.remote(0..8), cookie).ok();
    let request = peer.hear();
    let key = u32::from_be_bytes(request[18..22].try_into().unwrap());
    let address = u64::from_be_bytes(request[22..30].try_into().unwrap());
    (request, key, address)
}

fn responses_that_do_not_fit_their_read() {
    let victim = Victim::new();
    for (flip, shift, length, code) in
        [(1, 0, 8, 0x1100), (0, 1, 8, 0x1101), (0, 0, 9, 0x1101), (0, 0, 7, 0x1101)]
    {
        let (peer, side) = victim.admit(false);
        let (_, key, address) = ask(&victim, &peer, &side, 1);
        peer.say(&tagged(READ_RESPONSE, key ^ flip, address + shift, &vec![0; length]));
        side.requests.ends(1, DAT_DTO_ERR_BAD_RESPONSE);
        is_broken(&victim, &peer, &side, code);
    }
    // The sink of a read is closed to writes.
    let (peer, side) = victim.admit(false);
    let (_, key, address) = ask(&victim, &peer, &side, 1);
    peer.say(&tagged(WRITE, key, address, &[0; 8]));
    is_broken(&victim, &peer, &side, 0x1100);
}

fn a_terminate_fails_the_read_that_it_names() {
    let victim = Victim::new();
    let (peer, side) = victim.admit(false);
    let [_, (second, ..), _] = [1, 2, 3].map(|cookie| ask(&victim, &peer, &side, cookie));
    peer.say(&untagged(TERMINATE, [0, 2, 1, 0], &[&[1, 2, 0xe0, 0, 0, 46], &second[..]].concat()));
    side.requests.ends(1, DAT_DTO_ERR_FLUSHED);
    side.requests.ends(2, DAT_DTO_ERR_REMOTE_ACCESS);
    side.requests.ends(3, DAT_DTO_ERR_FLUSHED);
    side.sees(DAT_CONNECTION_EVENT_BROKEN);
    peer.is_hung_up_on();
    victim.is_unharmed();
}
