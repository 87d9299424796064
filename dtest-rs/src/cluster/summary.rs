//! The judged results, and the sentences that the text, the page and the JSON share.

use std::time::Duration;

use super::{
    Job,
    blame::{self, Blame, Thresholds},
    hosts::Hosts,
    results::{Metric, Results},
    schedule,
    settings::{self, Difference},
};
use crate::{failure::Failure, output};

pub struct Summary<'a> {
    pub job: &'a Job,
    pub results: &'a Results,
    pub time: Duration,
    pub thresholds: Thresholds,
    pub blames: Vec<Blame>,
    pub differences: Vec<Difference<'a>>,
    /// What went wrong with the run itself.
    pub failure: Option<Failure>,
}

impl<'a> Summary<'a> {
    pub fn new(
        job: &'a Job,
        results: &'a Results,
        time: Duration,
        failure: Option<Failure>,
    ) -> Self {
        let thresholds = Thresholds::new(results, job.args.limits);
        let blames = blame::find(results, &thresholds);
        let differences = settings::differences(&results.nodes);
        Self { job, results, time, thresholds, blames, differences, failure }
    }

    pub fn passed(&self) -> bool {
        self.failure.is_none() && !self.blames.iter().any(|blame| blame.fails_the_run)
    }

    pub fn verdict(&self) -> &'static str {
        if self.passed() { "PASSED" } else { "FAILED" }
    }

    /// What was tested, and the medians.
    pub fn overview(&self) -> Vec<String> {
        let Job { hosts, args, place } = self.job;
        let mut lines = vec![format!(
            "{} nodes, {}: {} of {} tested in {} and {:.1} s, with {} x {} each",
            hosts.len(),
            if args.ring { "ring" } else { "all pairs" },
            self.results.links().count(),
            output::count(schedule::pair_count(hosts.len(), args.ring), "link", "links"),
            output::count(self.results.rounds, "round", "rounds"),
            self.time.as_secs_f64(),
            args.count,
            output::size(args.size.into()),
        )];
        let own = &self.results.nodes[*place].settings;
        let entry = own.get("entry").map(|entry| {
            let facts = ["provider", "fabric", "cm"].into_iter().filter_map(|name| own.get(name));
            format!(", using {entry} ({})", facts.cloned().collect::<Vec<_>>().join(", "))
        });
        lines.push(format!("Reported by {}{}", hosts[*place], entry.unwrap_or_default()));
        let median = |metric: Metric| Some(metric.with_unit(self.results.median(metric)?));
        if let [Some(bandwidth), Some(latency)] = Metric::BOTH.map(median) {
            lines.push(format!("Median bandwidth {bandwidth} both ways, median latency {latency}"));
        }
        lines
    }

    /// The node or the link that is blamed.
    pub fn subject(&self, blame: &Blame) -> String {
        let hosts = &self.job.hosts;
        match blame.nodes[..] {
            [] => "every link".into(),
            [client, server] => format!("link {} to {}", hosts[client], hosts[server]),
            _ => some_names(hosts, &blame.nodes),
        }
    }

    pub fn describe(&self, difference: &Difference) -> String {
        let Difference { setting, nodes, value, usual, usual_count } = difference;
        let [value, usual] = [value, usual].map(|value| value.unwrap_or("not set"));
        let names = some_names(&self.job.hosts, nodes);
        let others = output::count(*usual_count, "other node", "other nodes");
        format!("{names}: {setting} is {value}; on {others} it is {usual}")
    }
}

/// The names of the first few of `places`, and the number of the rest.
pub fn some_names(hosts: &Hosts, places: &[usize]) -> String {
    const MOST: usize = 8;
    let names: Vec<_> = places.iter().take(MOST).map(|&place| hosts[place].as_str()).collect();
    match places.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
