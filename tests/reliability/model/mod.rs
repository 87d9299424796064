//! Random sequences of DAT calls, valid and invalid, on two adapters, against a model.
//!
//! A seed decides the choices, though not the timing. A failure prints its seed and its last calls;
//! `DAPL_TEST_FIRST_SEED=N DAPL_TEST_SEEDS=1` runs that seed again.

mod calls;
mod world;

use std::{panic, sync::Mutex, time::Instant};

use support::*;

use self::world::World;
use crate::{
    baseline::Baseline,
    scale::{amount, record},
};

tests![random_calls_keep_every_promise];

const STEPS: u64 = 500;

/// What the running seed has done.
static HISTORY: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn note(what: String) {
    HISTORY.lock().unwrap().push(what);
}

fn random_calls_keep_every_promise() {
    let first = amount("DAPL_TEST_FIRST_SEED", 0, 0);
    let seeds = amount("DAPL_TEST_SEEDS", 60, 6);
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let history = HISTORY.lock().unwrap();
        let last = history.iter().skip(history.len().saturating_sub(60).max(1));
        history.first().into_iter().chain(last).for_each(|line| eprintln!("{line}"));
        report(panic);
    }));

    let (baseline, start) = (Baseline::take(), Instant::now());
    let mut totals = [0; 3];
    for seed in first..first + seeds {
        note(format!("seed {seed}"));
        let mut world = World::new(seed);
        (0..STEPS).for_each(|_| world.act());
        totals.iter_mut().zip(world.finish()).for_each(|(total, more)| *total += more);
        *HISTORY.lock().unwrap() = Vec::new();
    }
    baseline.assert_flat();
    let [connections, successes, failures] = totals;
    assert!(connections > seeds && successes > seeds && failures > seeds, "{totals:?}");
    record(&format!(
        "{seeds} seeds of {STEPS} steps: {connections} connections, {successes} operations \
         completed, {failures} failed or flushed, {:.0?}",
        start.elapsed()
    ));
}
