use std::{cell::Cell, ops::Range};

use proptest::{collection::vec, prelude::*};

use super::{
    super::wire::{
        frame::{MAX_PAYLOAD, Message, Tag},
        tests::{frames, seeded},
    },
    End, Stream,
    input::MAX_BACKLOG,
    placement::TAIL,
    rig::*,
};
use crate::transport::{Operation, Outcome, Remote, Segment, Status};

const KEY: u32 = 1;

struct Side {
    arena: Arena,
    rig: Rig,
    stream: Stream,
}

impl Side {
    fn new(size: usize, seed: u64, crc: bool) -> Self {
        let (arena, mut rig) = (Arena::new(size, seed), Rig::default());
        rig.grants.insert(KEY, arena.grant(OWNER.zone, None, 0..size, ALL));
        rig.window = Cell::new(usize::MAX);
        Self { arena, rig, stream: open_stream(crc, 2) }
    }

    fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.arena.address(offset), key: KEY }
    }

    /// `part`, cut at `cuts`.
    fn scatter(&self, part: Range<usize>, cuts: &[usize]) -> Vec<Segment> {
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
        self.stream.transmit(&self.rig).unwrap();
        let outbox = self.rig.outbox.get_mut();
        let count = limit.min(outbox.len());
        other.rig.inbox.get_mut().extend(outbox.drain(..count));
        other.rig.feed(&mut other.stream).unwrap();
        count > 0
    }
}

fn settle(a: &mut Side, b: &mut Side, limits: &[usize]) {
    let mut limits = limits.iter().copied().cycle();
    while limits.next().is_some_and(|limit| a.pass(b, limit) | b.pass(a, limit)) {}
}

fn sizes() -> impl Strategy<Value = usize> {
    let around = |size: usize| size - 4..size + 5;
    prop_oneof![0..200usize, around(4096), around(MAX_PAYLOAD), 0..200_000usize]
}

/// Frames that are often right for the victim of `assault`, with a few bytes spoilt.
fn near_misses() -> impl Strategy<Value = Vec<u8>> {
    let place =
        (prop_oneof![3 => 1..3u32, 1 => 0..8u32], prop_oneof![8..100u64, 0..BLOCK as u64 / 8]);
    let tag = place.prop_map(|(key, word)| Tag { key, offset: u64::from(key) * 1024 + 8 * word });
    let (number, length) = (prop_oneof![Just(1), 1..4u32], prop_oneof![Just(200), 0..220usize]);
    let frames = vec(frames(tag.boxed(), number.boxed(), length.boxed()), 0..8);
    (frames, vec(any::<(usize, u8)>(), 0..2), prop_oneof![Just(0), 0..100usize]).prop_map(
        |(frames, spoilt, cut)| {
            let encoded = frames.iter().flat_map(|it| it.encode(&vec![0xee; it.length], false));
            let mut bytes: Vec<_> = encoded.collect();
            for (at, value) in spoilt {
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
        assault(&bytes, &splits, crc);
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
        a.rig.window.set(window);
        b.rig.window.set(window);
        let limits = [&limits[..], &[20_000]].concat();
        let (mut at_a, mut at_b) = (a.arena.bytes(), b.arena.bytes());
        let (mut requests, mut receives, mut start) = (Vec::new(), Vec::new(), 0);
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
            requests.push(Done::Request(id, Outcome::Done));
            if let Some(outcome) = outcome {
                if receives_come_late {
                    settle(&mut a, &mut b, &limits);
                }
                let cuts: Vec<_> = cuts.iter().map(|cut| cut / 3).collect();
                b.stream.post_receive(id, &b.scatter(part, &cuts));
                b.stream.resume(&b.rig).unwrap();
                receives.push(Done::Receive(id, outcome, size as u32, false));
            }
            start += size;
        }
        settle(&mut a, &mut b, &limits);
        prop_assert_eq!((a.rig.done.take(), b.rig.done.take()), (requests, receives));
        prop_assert!(a.arena.bytes() == at_a && b.arena.bytes() == at_b);
    }
}

#[test]
fn the_victim_of_an_assault_does_what_is_allowed() {
    let write = Message::Write(Tag { key: 1, offset: BLOCK as u64 + 64 });
    let send = Message::Send { sequence: 1, offset: 0, solicited: true, invalidate: Some(2) };
    let bytes = [write, send].map(|it| it.frame_at(0, 200).encode(&[0xee; 200], false)).concat();
    let verdict = assault(&bytes, &[7], true);
    assert_eq!(verdict.end, End::Closed);
    assert_eq!(verdict.done[0], Done::Receive(0, Outcome::Invalidated(2), 200, true));
    assert_eq!(verdict.memory[BLOCK + 64..][..200], [0xee; 200]);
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
fn a_key_that_is_revoked_inside_a_frame_stops_the_placing() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(30_000, seed, false));
    a.post(0, Operation::Write(b.remote(0)), 0..30_000);
    a.pass(&mut b, 1000);
    let before = b.arena.bytes();
    b.rig.grants.clear();
    b.rig.inbox.replace(a.rig.outbox.take());
    assert!(matches!(*b.rig.feed(&mut b.stream).unwrap_err(), End::Refused(..)));
    assert!(b.arena.bytes() == before);
}

#[test]
fn an_answer_passes_sends_that_wait_and_a_write_does_not() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(24, seed, false));
    let (at_a, at_b) = (a.arena.bytes(), b.arena.bytes());
    a.post(0, Operation::Send, 0..8);
    a.post(1, Operation::Write(b.remote(8)), 8..16);
    b.post(2, Operation::Read(a.remote(16)), 16..24);
    settle(&mut a, &mut b, &[usize::MAX]);
    assert_eq!(b.rig.done.take(), [Done::Request(2, Outcome::Done)]);
    assert_eq!(b.arena.bytes(), [&at_b[..16], &at_a[16..]].concat());
    b.stream.post_receive(3, &[b.arena.segment(KEY, 0..8)]);
    b.stream.resume(&b.rig).unwrap();
    assert_eq!(b.arena.bytes(), at_a);
}

#[test]
fn sends_without_a_receive_are_held_up_to_the_bound() {
    let size = 3 * MAX_BACKLOG;
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(size, seed, false));
    a.post(0, Operation::Send, 0..size);
    settle(&mut a, &mut b, &[usize::MAX]);
    let taken = size - b.rig.inbox.get_mut().len();
    assert!(!b.stream.wants_input() && taken.abs_diff(MAX_BACKLOG) <= 2 * MAX_PAYLOAD);
    b.stream.post_receive(1, &[b.arena.segment(KEY, 0..size)]);
    b.stream.resume(&b.rig).unwrap();
    settle(&mut a, &mut b, &[usize::MAX]);
    assert!(b.arena.bytes() == a.arena.bytes());
}

#[test]
fn a_stream_that_is_stopped_inside_a_frame_finishes_it() {
    let [mut a, mut b] = [1, 2].map(|seed| Side::new(200_000, seed, false));
    a.rig.window.set(100_000);
    a.post(0, Operation::Write(b.remote(0)), 0..200_000);
    a.pass(&mut b, usize::MAX);
    b.rig.inbox.get_mut().extend(a.stream.end(&End::Closed, &a.rig));
    b.rig.closed.set(true);
    assert_eq!(*b.rig.feed(&mut b.stream).unwrap_err(), End::Closed);
    a.stream.flush(&a.rig);
    assert_eq!(a.rig.done.take(), [Done::Request(0, Outcome::Failed(Status::Flushed))]);
}
