//! Plays a peer that sends anything: as an MPA greeting, and as the frames after it.
#![no_main]

use tcp::{
    stream::rig::assault,
    wire::handshake::{Greeting, MAX_READS, Parsed, Role, Wishes},
};

// The provider is only a C library, so the parts that face the network are compiled in from source.
#[allow(dead_code, unused_imports)]
#[path = "../../src/transport/tcp"]
mod tcp {
    pub mod stream;
    pub mod wire;
}

#[allow(dead_code)]
#[path = "../../src/transport"]
mod transport {
    mod work;

    pub use work::*;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, first, second, bytes @ ..] = input else { return };
    let crc = mode & 1 != 0;
    if mode & 6 == 6 {
        greet(bytes, Wishes { crc, reads_in: (first / 2).into(), reads_out: (second / 2).into() });
    } else {
        assault(bytes, &[(*first).into(), usize::from(*second) * 4], crc).end.describe();
    }
});

fn greet(bytes: &[u8], wishes: Wishes) {
    let bounded = |reads: [u16; 2]| assert!(reads.iter().all(|&count| count <= MAX_READS));
    if let Ok(Parsed::Whole(request)) = Greeting::parse(bytes, Role::Initiator) {
        let (reply, terms) = wishes.accept(&request, b"yes");
        bounded([terms.reads_in, terms.reads_out]);
        for reply in [reply, request.refusal(b"no")] {
            let bytes = reply.encode(Role::Responder);
            assert_eq!(Greeting::parse(&bytes, Role::Responder), Ok(Parsed::Whole(reply)));
        }
    }
    if let Ok(Parsed::Whole(reply)) = Greeting::parse(bytes, Role::Responder)
        && let Ok(terms) = wishes.conclude(&reply)
    {
        bounded([terms.reads_in, terms.reads_out]);
    }
}
