use std::{cell::Cell, ops::Range};

use proptest::{collection::vec, prelude::*};
use rdma_types::{Operation, Outcome, Remote, Sge, Status};

use super::{End, Stream, input::MAX_BACKLOG, mock::*, placement::TAIL};
use crate::{
    frame::{MAX_PAYLOAD, Message, TaggedAddr},
    tests::{frames, seeded},
};

const KEY: u32 = 1;

struct Side {
    arena: Arena,
    io: MockIo,
    stream: Stream,
}

impl Side {
    fn new(size: usize, seed: u64, crc: bool) -> Self {
        let (arena, mut io) = (Arena::new(size, seed), MockIo::default());
        io.registrations.insert(KEY, arena.registration(OWNER.pd, None, 0..size, ALL));
        io.window = Cell::new(usize::MAX);
        Self { arena, io, stream: open_stream(crc, 2) }
    }

    fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.arena.address(offset), key: KEY }
    }

    /// `part`, cut at `cuts`.
    fn scatter(&self, part: Range<usize>, cuts: &[usize]) -> Vec<Sge> {
        let mut at: Vec<_> = cuts.iter().map(|cut| part.start + cut % (part.len() + 1)).collect();
        at.extend([part.start, part.end]);
        at.sort_unstable();
        at.windows(2).map(|pair| self.arena.segment(KEY, pair[0]..pair[1])).collect()
    }

    fn post(&mut self, id: u64, operation: Operation<'_, ()>, part: Range<usize>) {
        post(&mut self.stream, id, operation, &[self.arena.segment(KEY, part)]);
    }

    /// Writes, and lets `other` read up to `limit` bytes. Says whether anything moved.
    fn pass(&mut self, other: &mut Self, limit: usize) -> bool {
        self.stream.transmit(&self.io).unwrap();
        let outgoing = self.io.outgoing.get_mut();
        let count = limit.min(outgoing.len());
        other.io.incoming.get_mut().extend(outgoing.drain(..count));
        other.io.feed(&mut other.stream).unwrap();
        count > 0
    }
}

fn exchange(a: &mut Side, b: &mut Side, limits: &[usize]) {
    let mut limits = limits.iter().copied().cycle();
    while limits.next().is_some_and(|limit| a.pass(b, limit) | b.pass(a, limit)) {}
}

fn sizes() -> impl Strategy<Value = usize> {
    let around = |size: usize| size - 4..size + 5;
    prop_oneof![0..200usize, around(4096), around(MAX_PAYLOAD), 0..200_000usize]
}

/// Frames that are often right for the stream of `check_any_input`, with a few bytes corrupted.
fn near_misses() -> impl Strategy<Value = Vec<u8>> {
    let place =
        (prop_oneof![3 => 1..3u32, 1 => 0..8u32], prop_oneof![8..100u64, 0..BLOCK as u64 / 8]);
    let tag = place
        .prop_map(|(key, word)| TaggedAddr { stag: key, offset: u64::from(key) * 1024 + 8 * word });
    let (number, length) = (prop_oneof![Just(1), 1..4u32], prop_oneof![Just(200), 0..220usize]);
    let frames = vec(frames(tag.boxed(), number.boxed(), length.boxed()), 0..8);
    (frames, vec(any::<(usize, u8)>(), 0..2), prop_oneof![Just(0), 0..100usize]).prop_map(
        |(frames, corrupted, cut)| {
            let encoded = frames.iter().flat_map(|it| it.encode(&vec![0xee; it.length], false));
            let mut bytes: Vec<_> = encoded.collect();
            for (at, value) in corrupted {
                let at = at % bytes.len().max(1);
                bytes.get_mut(at).into_iter().for_each(|byte| *byte = value);
            }
            bytes.truncate(bytes.len().saturating_sub(cut));
            bytes
        },
    )
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn any_split_of_any_bytes_has_the_same_effect(
        bytes in near_misses(),
        splits in vec(prop_oneof![1..4usize, 1..300usize], 1..8),
        crc: bool,
    ) {
        check_any_input(&bytes, &splits, crc);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn work_arrives_whole_and_in_order_however_the_socket_cuts_it(
        work in vec((0..4, sizes(), vec(any::<usize>(), 0..32)), 1..10),
        limits in vec(prop_oneof![1..100usize, 1..300_000usize], 0..6),
        window in prop_oneof![1000..5000usize, 1000..500_000usize],
        receives_come_late: bool,
        crc: bool,
    ) {
        let size = work.iter().map(|(_, size, _)| size).sum();
        let [mut a, mut b] = [1, 2].map(|seed| Side::new(size, seed, crc));
        a.io.window.set(window);
        b.io.window.set(window);
        let limits = [&limits[..], &[20_000]].concat();
        let (mut at_a, mut at_b) = (a.arena.bytes(), b.arena.bytes());
        let (mut send_queue, mut receives, mut start) = (Vec::new(), Vec::new(), 0);
        for (id, (kind, size, cuts)) in (0..).zip(work) {
            let (part, there) = (start..start + size, b.remote(start));
            let (operation, outcome) = match kind {
                0 => (Operation::Send, Some(Outcome::Done)),
                1 => (Operation::WriteImmediate(there, 77), Some(Outcome::Written(77))),
                2 => (Operation::Write(there), None),
                _ => (Operation::Read(there), None),
            };
            let (from, to) = if kind == 3 { (&at_b, &mut at_a) } else { (&at_a, &mut at_b) };
            to[part.clone()].copy_from_slice(&from[part.clone()]);
            let segments = a.scatter(part.clone(), &cuts);
            post(&mut a.stream, id, operation, &segments);
            send_queue.push(Done::Request(id, Outcome::Done));
            if let Some(outcome) = outcome {
                if receives_come_late {
                    exchange(&mut a, &mut b, &limits);
                }
                let cuts: Vec<_> = cuts.iter().map(|cut| cut / 3).collect();
                b.stream.post_recv(id, &b.scatter(part, &cuts)).unwrap();
                b.stream.resume(&b.io).unwrap();
                receives.push(Done::Receive(id, outcome, size as u32, false));
            }
            start += size;
        }
        exchange(&mut a, &mut b, &limits);
        prop_assert_eq!((a.io.done.take(), b.io.done.take()), (send_queue, receives));
        prop_assert!(a.arena.bytes() == at_a && b.arena.bytes() == at_b);
    }
}

#[test]
fn the_fuzzed_stream_carries_out_valid_frames() {
    let write = Message::Write(TaggedAddr { stag: 1, offset: BLOCK as u64 + 64 });
    let send = Message::Send { msn: 1, offset: 0, solicited: true, invalidate: Some(2) };
    let bytes = [write, send].map(|it| it.frame_at(0, 200).encode(&[0xee; 200], false)).concat();
    let effects = check_any_input(&bytes, &[7], true);
    assert_eq!(effects.end, End::Closed);
    assert_eq!(effects.done[0], Done::Receive(0, Outcome::Invalidated(2), 200, true));
    assert_eq!(effects.memory[BLOCK + 64..][..200], [0xee; 200]);
}

#[test]
fn the_tail_waits_for_the_end_of_its_frame() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(30_000, seed, false));
    let before = b.arena.bytes();
    a.post(0, Operation::Write(b.remote(0)), 0..30_000);
    for limit in [1000, 16 + 29_000 + 3] {
        a.pass(&mut b, limit);
    }
    let (early, bulk) = (b.arena.bytes(), 30_000 - TAIL);
    assert!(early[..bulk] == a.arena.bytes()[..bulk] && early[bulk..] == before[bulk..]);
    a.pass(&mut b, 1);
    assert!(b.arena.bytes() == a.arena.bytes());
}

#[test]
fn a_stream_is_inside_a_write_exactly_while_part_of_it_is_placed() {
    for (size, crc) in [(96, false), (30_000, false), (140_000, false), (140_000, true)] {
        for limit in [997, 40_000, MAX_PAYLOAD + 20] {
            let [mut a, mut b] = [1, 2].map(|seed| Side::new(size, seed, crc));
            let (before, after) = (b.arena.bytes(), a.arena.bytes());
            a.post(0, Operation::Write(b.remote(0)), 0..size);
            while a.pass(&mut b, limit) {
                let now = b.arena.bytes();
                let is_partial = now != before && now != after;
                assert_eq!(b.stream.is_inside_write(), is_partial, "{size} {crc} {limit}");
            }
            assert!(b.arena.bytes() == after);
        }
    }
}

#[test]
fn a_key_that_is_revoked_inside_a_frame_stops_the_placing() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(30_000, seed, false));
    a.post(0, Operation::Write(b.remote(0)), 0..30_000);
    a.pass(&mut b, 1000);
    let before = b.arena.bytes();
    b.io.registrations.clear();
    b.io.incoming.replace(a.io.outgoing.take());
    assert!(matches!(*b.io.feed(&mut b.stream).unwrap_err(), End::Refused(..)));
    assert!(b.arena.bytes() == before);
}

#[test]
fn a_response_passes_sends_that_wait_and_a_write_does_not() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(24, seed, false));
    let (at_a, at_b) = (a.arena.bytes(), b.arena.bytes());
    a.post(0, Operation::Send, 0..8);
    a.post(1, Operation::Write(b.remote(8)), 8..16);
    b.post(2, Operation::Read(a.remote(16)), 16..24);
    exchange(&mut a, &mut b, &[usize::MAX]);
    assert_eq!(b.io.done.take(), [Done::Request(2, Outcome::Done)]);
    assert_eq!(b.arena.bytes(), [&at_b[..16], &at_a[16..]].concat());
    b.stream.post_recv(3, &[b.arena.segment(KEY, 0..8)]).unwrap();
    b.stream.resume(&b.io).unwrap();
    assert_eq!(b.arena.bytes(), at_a);
}

#[test]
fn sends_without_a_receive_are_held_up_to_the_bound() {
    let size = 3 * MAX_BACKLOG;
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(size, seed, false));
    a.post(0, Operation::Send, 0..size);
    exchange(&mut a, &mut b, &[usize::MAX]);
    let taken = size - b.io.incoming.get_mut().len();
    assert!(!b.stream.wants_input() && taken.abs_diff(MAX_BACKLOG) <= 2 * MAX_PAYLOAD);
    b.stream.post_recv(1, &[b.arena.segment(KEY, 0..size)]).unwrap();
    b.stream.resume(&b.io).unwrap();
    exchange(&mut a, &mut b, &[usize::MAX]);
    assert!(b.arena.bytes() == a.arena.bytes());
}

#[test]
fn a_stream_that_is_stopped_inside_a_frame_finishes_it() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(200_000, seed, false));
    a.io.window.set(100_000);
    a.post(0, Operation::Write(b.remote(0)), 0..200_000);
    a.pass(&mut b, usize::MAX);
    b.io.incoming.get_mut().extend(a.stream.end(&End::Closed, &a.io));
    b.io.closed.set(true);
    assert_eq!(*b.io.feed(&mut b.stream).unwrap_err(), End::Closed);
    a.stream.flush(&a.io);
    assert_eq!(a.io.done.take(), [Done::Request(0, Outcome::Failed(Status::Flushed))]);
}
