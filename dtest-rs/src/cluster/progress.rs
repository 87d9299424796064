//! What the leader shows on standard error during the run.

use std::{
    io::{IsTerminal, stderr},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{hosts::Hosts, summary::some_names};
use crate::output;

/// The number of lines that stand in for the bar when standard error is not a terminal, as under
/// srun, pdsh and mpirun.
const STEPS: usize = 10;

pub fn waiting(hosts: &Hosts, places: &[usize], patience: Duration) {
    eprintln!("Waiting up to {patience:?} for {}", some_names(hosts, places));
}

pub fn retesting(links: usize) {
    if links > 0 {
        eprintln!("Checking {} again", output::count(links, "slow link", "slow links"));
    }
}

pub struct Progress {
    bar: ProgressBar,
    round: usize,
    rounds: usize,
    pairs: usize,
}

impl Progress {
    pub fn new(rounds: usize, pairs: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} links, {eta} left")
            .expect("the template is well formed");
        let bar = ProgressBar::new(pairs as u64).with_style(style);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        bar.tick();
        Self { bar, round: 0, rounds, pairs }
    }

    pub fn finish_round(&mut self, pairs: usize) {
        self.bar.inc(pairs as u64);
        self.round += 1;
        let step = |round| round * STEPS / self.rounds;
        if !stderr().is_terminal() && step(self.round) > step(self.round - 1) {
            let (bar, done) = ("##".repeat(step(self.round)), self.bar.position());
            let Self { round, rounds, pairs, .. } = self;
            eprintln!("[{bar:0$}] round {round} of {rounds}, {done}/{pairs} links", 2 * STEPS);
        }
    }
}
