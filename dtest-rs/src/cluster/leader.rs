//! The run as the leader conducts it: gather the nodes, run the rounds, measure slow links again,
//! and report.

use std::{collections::HashMap, fs, sync::Arc, time::Instant};

use super::{
    Job, blame,
    election::Missing,
    html, json,
    progress::{self, Progress},
    results::{Link, Results, State},
    roster::Roster,
    schedule,
    summary::Summary,
    text,
};
use crate::{
    failure::{Context, Failure, Result},
    output,
};

/// After this many links in a row have timed out, a node's other links are not tested.
const MOST_TIMEOUTS: usize = 3;
/// How many more times a slow link is measured before it is believed.
const RETESTS: u32 = 3;
/// Retesting ends once this many retests for each node have been slow, as on a fabric that is slow
/// throughout.
const SLOW_RETESTS_PER_NODE: usize = 8;
/// How many links of a slow node are measured again, if they stay slow.
const CONFIRMATIONS: usize = 2;

/// Whether the cluster passed.
pub fn lead(job: &Arc<Job>, missing: Missing) -> bool {
    let start = Instant::now();
    let (mut roster, mut results) = (Roster::new(job), Results::new(job.hosts.len()));
    let places = (0..job.hosts.len()).filter(|place| !missing.contains_key(place)).collect();
    missing.into_iter().for_each(|(place, state)| results.nodes[place].state = state);
    // A leader other than the first node has waited one --timeout already.
    let patience = if job.place == 0 { job.args.timeout } else { job.grace() };
    let outcome = roster
        .gather(places, patience, &mut results)
        .and_then(|()| run_rounds(job, &mut roster, &mut results))
        .and_then(|()| retest_slow_links(job, &mut roster, &mut results));

    let mut summary = Summary::new(job, &results, start.elapsed(), outcome.err());
    if let Err(failure) = write_page(&summary) {
        summary.failure.get_or_insert(failure);
    }
    match job.args.json {
        true => output::json(&json::report(&summary)),
        false => output::bytes(text::report(&summary).as_bytes()),
    }
    // The report comes first, because a launcher may end all processes once one has failed.
    roster.dismiss(summary.passed());
    summary.passed()
}

fn run_rounds(job: &Job, roster: &mut Roster, results: &mut Results) -> Result<()> {
    let nodes: Vec<_> = (0..job.hosts.len()).filter(|&place| results.is_present(place)).collect();
    let rounds = schedule::rounds(&nodes, job.args.ring);
    let mut progress =
        Progress::new(rounds.len(), schedule::pair_count(nodes.len(), job.args.ring));
    let mut timeouts = Timeouts::new(job.hosts.len());
    for mut pairs in rounds {
        let scheduled = pairs.len();
        pairs.retain(|&pair| results.has_both_ends(pair) && results.link(pair).is_none());
        for (link, time) in roster.test(&pairs, results)? {
            timeouts.note(&link, time >= job.args.timeout / 2);
            results.record(link);
        }
        results.rounds += 1;
        progress.finish_round(scheduled);
        timeouts.exclude_unreachable(results)?;
    }
    Ok(())
}

/// Keeps a node that runs but is cut off from the fabric from costing a --timeout in every round.
struct Timeouts {
    /// For each node, the peers with which it has timed out since it last passed, and how.
    in_a_row: Vec<Vec<(usize, Failure)>>,
    has_passed: Vec<bool>,
}

impl Timeouts {
    fn new(nodes: usize) -> Self {
        Self { in_a_row: vec![Vec::new(); nodes], has_passed: vec![false; nodes] }
    }

    fn note(&mut self, link: &Link, took_long: bool) {
        for (node, peer) in [(link.client, link.server), (link.server, link.client)] {
            match &link.outcome {
                Ok(_) => (self.in_a_row[node], self.has_passed[node]) = (Vec::new(), true),
                Err(failure) if took_long => self.in_a_row[node].push((peer, failure.clone())),
                Err(_) => {}
            }
        }
    }

    /// A timeout counts against a node only if the peer has passed with some other node.
    fn exclude_unreachable(&self, results: &mut Results) -> Result<()> {
        for (node, timeouts) in self.in_a_row.iter().enumerate() {
            let Some((_, last)) = timeouts.last() else { continue };
            let prefixed = |words| Failure {
                step: None,
                error: words,
                cause: last.cause.clone(),
                kind: last.kind,
            };
            let counted = timeouts.iter().filter(|(peer, _)| self.has_passed[*peer]).count();
            if counted >= MOST_TIMEOUTS && results.is_present(node) {
                let error =
                    format!("left out after {counted} links in a row failed: {}", last.error);
                results.nodes[node].state = State::Failed(prefixed(error));
            } else if timeouts.len() >= MOST_TIMEOUTS && !self.has_passed.contains(&true) {
                return Err(prefixed(format!("stopped, since no link has passed: {}", last.error)));
            }
        }
        Ok(())
    }
}

/// Measures each slow link again while the others are idle, so that a busy moment blames nobody.
fn retest_slow_links(job: &Job, roster: &mut Roster, results: &mut Results) -> Result<()> {
    let mut confirmed = HashMap::<usize, usize>::new();
    let thresholds = blame::Thresholds::new(results, job.args.limits);
    let mut budget = SLOW_RETESTS_PER_NODE * job.hosts.len();
    progress::retesting(results.links().filter(|link| thresholds.is_slow(link)).count());
    // A pass may clear a node, and then the next one takes those of its links that were skipped.
    loop {
        let mut has_tested = false;
        let blamed = blame::find(results, &thresholds);
        let is_blamed = |node| blamed.iter().any(|blame| blame.nodes == [node]);
        let is_suspect = |link: &Link| thresholds.is_slow(link) && link.retests < RETESTS;
        let suspects: Vec<_> =
            results.links().filter(|it| is_suspect(it)).map(Link::pair).collect();
        for pair in suspects {
            let is_settled = |node| is_blamed(node) && confirmed.get(&node) >= Some(&CONFIRMATIONS);
            if is_settled(pair.0) || is_settled(pair.1) {
                continue;
            }
            while budget > 0
                && results.has_both_ends(pair)
                && results.link(pair).is_some_and(is_suspect)
            {
                has_tested = true;
                for (link, _) in roster.test(&[pair], results)? {
                    budget -= usize::from(thresholds.is_slow(&link));
                    results.record(link);
                }
            }
            if results.link(pair).is_some_and(|link| thresholds.is_slow(link)) {
                for node in [pair.0, pair.1] {
                    *confirmed.entry(node).or_default() += 1;
                }
            }
        }
        if !has_tested {
            return Ok(());
        }
    }
}

fn write_page(summary: &Summary) -> Result<()> {
    let Some(path) = &summary.job.args.html else { return Ok(()) };
    let answered = summary.results.nodes.iter().filter(|node| !node.settings.is_empty()).count();
    if summary.job.place != 0 && answered < 2 {
        // This node may have started after the run, whose page is then on a shared file system.
        eprintln!("dtest-rs: no other node answered, so {} is not written", path.display());
        return Ok(());
    }
    fs::write(path, html::page(summary)).context(format_args!("write {}", path.display()))
}
