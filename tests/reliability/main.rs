//! The promises of docs/reliability.md, tested through the real libdat2.
//!
//! ```text
//! cargo test --release --test reliability [-- PART_OF_A_NAME...]    on tcp
//! tests/lab/fault-suite                                             in one guest, then in two
//! tests/lab/soak                                                    the same tests, for longer
//! ```
//!
//! `DAPL_TEST_FABRIC` and `DAPL_TEST_LIBRARY` are as for tests/consumer.

mod flow;
mod outstanding;
mod peer;
mod random;
mod scale;
mod scarce;

mod baseline;
mod buffers;
mod cancellation;
mod device;
mod exhaustion;
mod faults;
mod forks;
mod host;
mod link;
mod mappings;
mod model;
mod pauses;
mod races;
mod signal_handlers;
mod soak;
mod stalls;
mod storm;
mod surroundings;

use std::process::ExitCode;

use device::removal_is_announced;
use support::{
    Fabric::{Roce, Tcp},
    *,
};

fn main() -> ExitCode {
    // Rust ignores this signal, which would hide a provider that raises it.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let tests = [
        soak::TESTS,
        model::TESTS,
        faults::TESTS,
        pauses::TESTS,
        races::TESTS,
        buffers::TESTS,
        host::TESTS,
        mappings::TESTS,
        signal_handlers::TESTS,
        cancellation::TESTS,
        forks::TESTS,
        stalls::TESTS,
        surroundings::TESTS,
        exhaustion::TESTS,
        device::TESTS,
        storm::TESTS,
        link::TESTS,
    ];
    runner::run(&tests.concat(), reason_to_exclude, changes_the_system).exit_code()
}

fn changes_the_system(test: &str) -> bool {
    test.starts_with("device::") || needs_two_guests(test) || test.contains("_syslog_")
}

fn needs_two_guests(test: &str) -> bool {
    test.starts_with("link::") || test.starts_with("storm::")
}

fn reason_to_exclude(test: &str) -> Option<&'static str> {
    if needs_two_guests(test) && link::node().is_none() {
        Some("it needs two guests")
    } else if test.starts_with("storm::") && manager() == Manager::Cma {
        Some("it is about the resending that scm and ucm do themselves")
    } else if test.starts_with("device::") && fabric() == Tcp {
        Some("there is no device, and no memory is locked")
    } else if changes_the_system(test) && !in_guest() {
        Some("it changes the system, so it runs only in the guest")
    } else if test.contains("vanishes_under_a_post") && fabric() == Roce {
        Some("its peer is a TCP socket")
    } else if test.contains("slow_shared_queue") && fabric() == Fabric::Iwarp {
        Some("iWARP ends a connection whose send finds no receive")
    } else if test.contains("_removal_") && test.contains("announced") != removal_is_announced() {
        Some("it needs the kernel's modules in the other order")
    } else {
        None
    }
}
