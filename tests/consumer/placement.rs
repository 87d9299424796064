//! A program that watches the last word of an RDMA write, as MPI libraries do, finds the rest in place.

use std::time::Instant;

use support::*;

tests![
    the_last_word_of_a_write_lands_last,
    the_last_word_lands_last_with_credits,
    a_suppressed_write_has_taken_its_data_when_a_later_one_completes,
];

const SUPPRESS: u32 = DAT_COMPLETION_SUPPRESS_FLAG;
const WORD: usize = 8;
const ROOM: usize = 80_000;

/// A write that is short enough to go inline, others within a page, and some of several frames.
const LENGTHS: [usize; 6] = [64, 1000, 4000, 8000, 20_000, 70_000];
const ROUNDS: usize = 240;

fn widen(it: &mut DAT_EP_ATTR) {
    (it.max_request_iov, it.max_rdma_write_iov) = (16, 16);
}

/// The writes vary in length, alignment, signalling and number of segments. The watcher has a
/// processor to itself, and looks just before the last word as soon as that has changed.
fn watch_writes((client, server): (Side, Side)) {
    let (source, sink) = (client.ia.buffer(ROOM), server.ia.buffer(ROOM));
    let place = |round: usize| {
        let length = LENGTHS[round % LENGTHS.len()];
        // The end is late in its page, since a device copies a page at a time.
        let end = length.next_multiple_of(4096) + 4096 - round * 40 % 256;
        end - length..end
    };
    let mark = |round: usize| round as u8 + 1;
    let turn = std::sync::Barrier::new(2);
    let write = |round: usize| {
        let length = place(round).len();
        source.put(0, &vec![mark(round); length]);
        let step = if round.is_multiple_of(7) { length / 8 } else { length };
        let list: Vec<_> =
            (0..length).step_by(step).map(|at| source.at(at..at + step)[0]).collect();
        let flags = if round % 5 < 3 { SUPPRESS } else { 0 };
        turn.wait();
        client.ep.post(Dto::Write(sink.remote(place(round))), list, 1, flags).ok();
        if flags == 0 {
            client.requests.completes(1, length);
        }
        turn.wait();
    };
    let watch = |round: usize| {
        let (place, mark, began) = (place(round), mark(round), Instant::now());
        let early = place.end - place.len().min(2048);
        turn.wait();
        while !(0..1000).any(|_| sink.peek(place.end - WORD) == mark) {
            assert!(began.elapsed() < TIMEOUT, "write {round} did not arrive");
        }
        assert_eq!(sink.peek(early), mark, "write {round}, of {} bytes, is not whole", place.len());
        sink.holds(place.start, &vec![mark; place.len()]);
        turn.wait();
    };
    in_parallel(2, |index| {
        keep_to_processor(index);
        (0..ROUNDS).for_each(if index == 0 { &write as &dyn Fn(usize) } else { &watch });
    });
}

/// Keeps this thread on one of the processors that it may use, a different one for each index.
fn keep_to_processor(index: usize) {
    // SAFETY: zeroes are an empty set, and the calls keep within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let allowed = (0..libc::CPU_SETSIZE as usize).filter(|&it| libc::CPU_ISSET(it, &set));
        let chosen = allowed.cycle().nth(index).unwrap();
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(chosen, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

fn the_last_word_of_a_write_lands_last() {
    watch_writes(pair_with(widen));
}

fn the_last_word_lands_last_with_credits() {
    watch_writes(pair_on(&crate::credits::entry(), widen));
}

/// The source changes as soon as the second write has completed. On soft-iWARP the first is then
/// still in the socket if the link has a delay, which `tests/lab/iwarp-suite` gives it.
fn a_suppressed_write_has_taken_its_data_when_a_later_one_completes() {
    const LENGTH: usize = 16 << 10;
    let (client, server) = pair();
    let (source, sink) = (client.ia.buffer(LENGTH), server.ia.buffer(LENGTH));
    for seed in 0..4 {
        let bytes = source.put(0, &pattern(seed, LENGTH));
        client.ep.post(Dto::Write(sink.remote(0..LENGTH)), bytes, 1, SUPPRESS).ok();
        client.ep.write(client.buffer.at(0..8), server.buffer.remote(0..8), 2).ok();
        client.requests.completes(2, 8);
        source.put(0, &[0; LENGTH]);
        client.tell(&server, b"all is placed");
        sink.holds(0, &pattern(seed, LENGTH));
    }
}
