//! Plays a peer that sends anything: as an MPA request or reply, and as the frames after it.
#![no_main]

use iwarp::{
    mpa::{MAX_READS, MpaConfig, MpaFrame, Parsed, Role},
    stream::check_any_input,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, first, second, bytes @ ..] = input else { return };
    let crc = mode & 1 != 0;
    if mode & 6 == 6 {
        negotiate(bytes, MpaConfig { crc, ird: (first / 2).into(), ord: (second / 2).into() });
    } else {
        check_any_input(bytes, &[(*first).into(), usize::from(*second) * 4], crc).end.describe();
    }
});

fn negotiate(bytes: &[u8], config: MpaConfig) {
    let bounded = |reads: [u16; 2]| assert!(reads.iter().all(|&count| count <= MAX_READS));
    if let Ok(Parsed::Complete(request)) = MpaFrame::parse(bytes, Role::Initiator) {
        let (reply, negotiated) = config.accept(&request, b"yes");
        bounded([negotiated.ird, negotiated.ord]);
        for reply in [reply, request.rejection(b"no")] {
            let bytes = reply.encode(Role::Responder);
            assert_eq!(MpaFrame::parse(&bytes, Role::Responder), Ok(Parsed::Complete(reply)));
        }
    }
    if let Ok(Parsed::Complete(reply)) = MpaFrame::parse(bytes, Role::Responder)
        && let Ok(negotiated) = config.negotiate(&reply)
    {
        bounded([negotiated.ird, negotiated.ord]);
    }
}
