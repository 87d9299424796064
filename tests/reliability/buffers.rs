//! Once an endpoint or an LMR is freed, its memory is the consumer's again.

use std::thread;

use support::*;

tests![
    a_freed_endpoint_is_written_to_no_more,
    a_freed_lmr_is_written_to_no_more,
    a_freed_endpoint_or_lmr_is_read_from_no_more,
];

const POSTS: u64 = 16;
const POISON: u8 = 0xDB;

/// Long enough that the transfers are under way when the call that frees is made.
fn length() -> usize {
    fabric().pick(4 * MIB, MIB / 4, MIB / 4)
}

/// The three ways in which bytes go from one buffer to another.
#[derive(Clone, Copy, Debug)]
enum Way {
    Send,
    Write,
    Read,
}

const WAYS: [Way; 3] = [Way::Send, Way::Write, Way::Read];

struct End {
    side: Side,
    memory: Buffer,
}

/// A source and a sink between which the first bytes have just moved, and more are coming.
fn in_mid_transfer(way: Way) -> [End; 2] {
    let (client, server) = pair();
    client.tell(&server, b"iWARP's client speaks first");
    let [source, sink] =
        [client, server].map(|side| End { memory: side.ia.buffer(length()), side });
    let (from, to, all) = (source.memory, sink.memory, || 0..length());
    from.put(0, &vec![1; length()]);
    for id in 0..POSTS {
        match way {
            Way::Send => {
                sink.side.ep.recv(to.at(all()), id).ok();
                source.side.ep.send(from.at(all()), id).ok();
            }
            Way::Write => source.side.ep.write(from.at(all()), to.remote(all()), id).ok(),
            Way::Read => sink.side.ep.read(to.at(all()), from.remote(all()), id).ok(),
        }
    }
    eventually(|| to.peek(0) == 1);
    [source, sink]
}

/// Any access by the provider's own code now kills the test. A device's access goes round this.
fn protect(memory: Buffer, rights: i32) {
    // SAFETY: no reference points into the mapping.
    assert_eq!(unsafe { libc::mprotect(memory.address as _, memory.length, rights) }, 0);
}

fn assert_left_alone(free: impl Fn(&End, &End)) {
    for way in WAYS {
        let [source, sink] = in_mid_transfer(way);
        let poison = vec![POISON; length()];
        free(&source, &sink);
        sink.memory.put(0, &poison);
        thread::sleep(3 * A_WHILE);
        assert!(sink.memory.get(0..length()) == poison, "{way:?} went on");
    }
}

fn free_endpoint(end: &End) {
    ok!(dat_ep_free(*end.side.ep));
}

fn free_lmr(end: &End) {
    ok!(dat_lmr_free(*end.memory.lmr));
}

fn a_freed_endpoint_is_written_to_no_more() {
    assert_left_alone(|_, sink| free_endpoint(sink));
}

fn a_freed_lmr_is_written_to_no_more() {
    assert_left_alone(|source, sink| {
        free_lmr(sink);
        // Soft-iWARP checks a key once for each message, and so finishes the one that it has begun.
        // A read's answer, or its flush, comes behind that.
        if fabric() == Fabric::Iwarp {
            let (ours, theirs) = (sink.side.buffer.at(0..8), source.side.buffer.remote(0..8));
            sink.side.ep.read(ours, theirs, POSTS).ok();
            while sink.side.requests.next().cookie() != POSTS {}
        }
    });
}

fn a_freed_endpoint_or_lmr_is_read_from_no_more() {
    for (way, free) in WAYS.into_iter().flat_map(|way| [free_endpoint, free_lmr].map(|f| (way, f)))
    {
        let [source, sink] = in_mid_transfer(way);
        free(&source);
        // To answer a read, soft-iWARP lends the pages to the kernel's TCP, which may still hold them.
        // There only the protection shows that nobody else reads them.
        let is_poisoned = fabric() != Fabric::Iwarp || !matches!(way, Way::Read);
        if is_poisoned {
            source.memory.put(0, &vec![POISON; length()]);
        }
        protect(source.memory, libc::PROT_NONE);
        thread::sleep(3 * A_WHILE);
        if is_poisoned {
            assert!(!sink.memory.get(0..length()).contains(&POISON), "{way:?} went on");
        }
        assert_eq!(times_logged(&["Bad address"]), 0, "the kernel was told to read the pages");
    }
}
