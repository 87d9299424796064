//! The TCP transport against a peer that follows a script, right or wrong. The provider is reached
//! through the real libdat2, and the peer has an encoder of its own.
//!
//! ```text
//! cargo build --release && cargo test --release --test hostile_peer [-- PART_OF_A_NAME...]
//! ```

use std::process::ExitCode;

mod closes;
mod flow;
mod frames;
mod handshakes;
mod order;
mod peer;
mod silence;
mod standards;
mod victim;

fn main() -> ExitCode {
    assert_eq!(support::fabric(), support::Fabric::Tcp);
    // The longest come first, so that the others run beside them.
    let tests = [
        silence::TESTS,
        closes::TESTS,
        handshakes::TESTS,
        flow::TESTS,
        frames::TESTS,
        order::TESTS,
        standards::TESTS,
    ]
    .concat();
    support::runner::run(&tests, |_| None, |_| false).exit_code()
}
