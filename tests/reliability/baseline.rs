//! Seeing that nothing has leaked.

use std::{hint::black_box, thread};

use support::*;

use crate::scarce::status_bytes;

/// What the process holds once the provider has been used, and no longer is.
pub struct Baseline(pub Footprint);

impl Baseline {
    /// What the C library keeps for threads that have ended, and tables that have grown.
    const SLACK: usize = 12 << 10;

    pub fn take() -> Self {
        // The C library keeps stacks and heaps for as many threads as it has seen at once.
        in_parallel(16, |_| drop(black_box(vec![0u8; 64])));
        let (client, server) = pair();
        client.tell(&server, b"everything has been used once");
        drop((client, server));
        crate::flow::prepare();
        Self(Self::now(&Ia::open()))
    }

    /// A freed handle keeps its closed object until it is reused, so this reuses them all.
    pub fn now(ia: &Ia) -> Footprint {
        // An RMR takes nothing of the device until it is bound.
        let rmr = || get!(dat_rmr_create(*ia.pz));
        (0..1024).for_each(|_| ok!(dat_rmr_free(rmr())));
        thread::sleep(A_WHILE);
        Footprint::now()
    }

    #[track_caller]
    pub fn assert_flat(&self) {
        self.assert_flat_with(&Ia::open());
    }

    /// For a baseline that was taken with `ia` open.
    #[track_caller]
    pub fn assert_flat_with(&self, ia: &Ia) -> Footprint {
        let now = Self::now(ia);
        let before = self.0;
        let is_flat = now.descriptors <= before.descriptors
            && now.threads <= before.threads
            && now.heap <= before.heap + Self::SLACK;
        assert!(is_flat, "{before:?} became {now:?}");
        let for_messages = manager().pick(0, 0, 144 << 10);
        assert_eq!(status_bytes("VmPin"), for_messages, "the bytes that are locked");
        now
    }
}
