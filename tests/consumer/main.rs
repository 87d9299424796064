//! The provider's behaviour, as a consumer sees it through the real libdat2.
//!
//! ```text
//! cargo test --release --test consumer [-- PART_OF_A_NAME...]    on tcp
//! tests/lab/consumer-suite                                       in the guest
//! ```
//!
//! `DAPL_TEST_FABRIC` is one of the fabrics of tests/lab/consumer-suite. `DAPL_TEST_ENTRY` holds the
//! parameters of a site's own entry instead. `DAPL_TEST_LIBRARY` names the provider; by
//! default it is target/release/libdaplrs.so, which must be newer than its sources.

mod coverage;
mod exclusions;

use std::process::ExitCode;

macro_rules! suites {
    ($($module:ident),*) => { [$($module::TESTS),*].concat() };
}

mod adapter;
mod adapters;
mod agents;
mod arguments;
mod connections;
mod credits;
mod datagrams;
mod demands;
mod dispatchers;
mod endpoints;
mod example;
mod extensions;
mod faults;
mod guest;
mod long_lists;
mod managers;
mod memory;
mod notifiers;
mod other_services;
mod placement;
mod places;
mod service_points;
mod shared_queues;
mod stat;
mod threads;
mod transfers;
mod unreliable;
mod variables;
mod waiting;
mod windows;

fn main() -> ExitCode {
    // Another library is named to compare it with ours, and may abort on a pending cancel.
    if std::env::var_os("DAPL_TEST_LIBRARY").is_none() {
        support::keep_cancels_pending();
    }
    // The longest come first, so that the others run beside them.
    let tests = suites![
        credits,
        waiting,
        example,
        faults,
        demands,
        stat,
        adapter,
        arguments,
        places,
        variables,
        dispatchers,
        notifiers,
        agents,
        endpoints,
        connections,
        service_points,
        other_services,
        transfers,
        placement,
        long_lists,
        unreliable,
        adapters,
        managers,
        datagrams,
        memory,
        windows,
        shared_queues,
        extensions,
        threads,
        guest
    ];
    let report = support::runner::run(&tests, exclusions::reason, exclusions::changes_the_system);
    let mut problems: Vec<_> = exclusions::stale(&tests).collect();
    if !report.filtered {
        problems.extend(coverage::gaps(&report));
    }
    problems.iter().for_each(|problem| println!("FAILED   {problem}"));
    if problems.is_empty() { report.exit_code() } else { ExitCode::FAILURE }
}
