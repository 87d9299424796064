//! What may be done from several threads at once.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use support::*;

tests![
    a_threadsafe_entry_takes_concurrent_posts_on_one_endpoint,
    threads_that_dequeue_together_each_get_different_events,
    threads_with_small_stacks_connect_and_free_on_one_adapter,
    a_disconnect_may_overlap_posts,
];

fn a_threadsafe_entry_takes_concurrent_posts_on_one_endpoint() {
    const THREADS: usize = 4;
    const EACH: usize = 500;
    const ALL: usize = THREADS * EACH;
    let deep =
        |it: &mut DAT_EP_ATTR| (it.max_recv_dtos, it.max_request_dtos) = (ALL as i32, ALL as i32);
    let (client, server) = pair_on(THREADSAFE_ENTRY, deep);
    assert_eq!(client.ia.provider().is_thread_safe, DAT_TRUE);
    let (source, sink) = (client.ia.buffer(8 * ALL), server.ia.buffer(8 * ALL));
    let ids = |thread| thread * EACH..(thread + 1) * EACH;
    in_parallel(THREADS, |thread| {
        ids(thread).for_each(|id| server.ep.recv(sink.at(id * 8..id * 8 + 8), id as u64).ok());
    });
    in_parallel(THREADS, |thread| {
        ids(thread)
            .for_each(|id| client.ep.send(source.put(id * 8, &id.to_ne_bytes()), id as u64).ok());
    });

    // Each thread's posts keep their order, and messages arrive in the order of their completions.
    let [mut next_send, mut next_receive] = [[0, 1, 2, 3].map(|thread| thread * EACH); 2];
    let take = |evd: Evd, next: &mut [usize; THREADS]| {
        let event = evd.expect(DAT_DTO_COMPLETION_EVENT);
        let id = event.cookie() as usize;
        assert_eq!((id, event.dto().status), (next[id / EACH], DAT_DTO_SUCCESS));
        next[id / EACH] += 1;
        id
    };
    for _ in 0..ALL {
        let sent = take(client.requests, &mut next_send);
        sink.holds(take(server.receives, &mut next_receive) * 8, &sent.to_ne_bytes());
    }
    client.requests.is_drained();
}

fn threads_that_dequeue_together_each_get_different_events() {
    const ALL: usize = 1000;
    let (client, server) = pair_with(|it| it.max_request_dtos = ALL as i32);
    let (seen, total) = ([const { AtomicUsize::new(0) }; ALL], AtomicUsize::new(0));
    in_parallel(3, |thread| {
        for id in (0..ALL as u64).filter(|_| thread == 0) {
            client.ep.write(client.buffer.at(0..8), server.buffer.remote(0..8), id).ok();
        }
        while total.load(SeqCst) < ALL {
            match client.requests.dequeue() {
                Ok(event) => {
                    seen[event.cookie() as usize].fetch_add(1, SeqCst);
                    total.fetch_add(1, SeqCst);
                }
                Err(status) => {
                    assert_eq!(status, Status(DAT_QUEUE_EMPTY));
                    std::thread::yield_now();
                }
            }
        }
    });
    assert!(seen.iter().all(|times| times.load(SeqCst) == 1));
}

/// dapltest does this on a nonthreadsafe entry, with stacks of 64 KiB.
fn threads_with_small_stacks_connect_and_free_on_one_adapter() {
    let ia = Ia::open();
    let work = || {
        for round in 0..3 {
            let (client, server) = (ia.side(), ia.side());
            connect(&client, &server);
            client.tell(&server, &[round; 100]);
            for side in [client, server] {
                ok!(dat_ep_free(*side.ep));
                ok!(dat_lmr_free(*side.buffer.lmr));
                for evd in [side.receives, side.requests, side.connection] {
                    ok!(dat_evd_free(*evd));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, work).unwrap();
        }
    });
    ok!(dat_pz_free(*ia.pz));
    ia.close(DAT_CLOSE_GRACEFUL_FLAG).ok();
}

fn a_disconnect_may_overlap_posts() {
    let ia = Ia::open();
    for round in 0..6 {
        let (client, server) = (ia.side(), ia.side());
        connect(&client, &server);
        let posted = AtomicUsize::new(0);
        in_parallel(2, |thread| {
            if thread == 0 {
                eventually(|| posted.load(SeqCst) >= 16);
                return [&client, &server][round % 2].ep.disconnect(DAT_CLOSE_ABRUPT_FLAG).ok();
            }
            // Every post ends exactly once, in order, and none succeeds after one has failed.
            let mut failed = false;
            while !failed {
                let first = posted.fetch_add(8, SeqCst) as u64;
                for id in first..first + 8 {
                    client
                        .ep
                        .write(client.buffer.at(0..512), server.buffer.remote(0..512), id)
                        .ok();
                }
                for id in first..first + 8 {
                    let event = client.requests.next();
                    let succeeded = event.dto().status == DAT_DTO_SUCCESS;
                    assert!(event.cookie() == id && !(failed && succeeded), "{event:?}, not {id}");
                    failed = !succeeded;
                }
            }
        });
        client.sees_the_end();
        client.requests.is_drained();
        client.connection.is_drained();
    }
}
