//! From the results to the few nodes and links that explain them.
//!
//! One bad node spoils all its links. So a node with many bad links is named in their place, and its
//! links no longer count against its peers.

use std::cmp::Reverse;

use super::results::{Link, Metric, Results, State};
use crate::{failure::Failure, report::Limits};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Absent,
    Died,
    Failing,
    Slow,
}

pub struct Blame {
    pub fault: Fault,
    /// One node, the client and the server of one link, or none for every link.
    pub nodes: Vec<usize>,
    pub reason: String,
    pub cause: Option<String>,
    /// False for a figure that is far from the median but within the limit given for it.
    pub fails_the_run: bool,
}

/// When a link counts as slow. The user's limits come first.
pub struct Thresholds(Vec<Threshold>);

#[derive(Clone, Copy)]
struct Threshold {
    metric: Metric,
    value: f64,
    /// `None` if `value` is the user's limit.
    median: Option<f64>,
    fails_the_run: bool,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Died => "died",
            Self::Failing => "failing",
            Self::Slow => "slow",
        }
    }
}

/// How many times worse than the median a figure must be to count as far from it. A link at half
/// its rate is far. A latency that a few more switches have doubled is not.
pub fn far_slowdown(metric: Metric) -> f64 {
    match metric {
        Metric::Bandwidth => 1.0 / 0.6,
        Metric::Latency => 3.0,
    }
}

impl Thresholds {
    pub fn new(results: &Results, limits: Limits) -> Self {
        let limits =
            [(Metric::Bandwidth, limits.min_bandwidth), (Metric::Latency, limits.max_latency)];
        let given = limits.into_iter().filter_map(|(metric, limit)| {
            Some(Threshold { metric, value: limit?, median: None, fails_the_run: true })
        });
        let relative = limits.into_iter().filter_map(|(metric, limit)| {
            let median = results.median(metric)?;
            let value = match metric {
                Metric::Bandwidth => median / far_slowdown(metric),
                Metric::Latency => median * far_slowdown(metric),
            };
            Some(Threshold { metric, value, median: Some(median), fails_the_run: limit.is_none() })
        });
        let mut all: Vec<_> = given.chain(relative).collect();
        // A link is blamed once, so a threshold that fails the run must be tried before any other.
        all.sort_by_key(|threshold| !threshold.fails_the_run);
        Self(all)
    }

    pub fn is_slow(&self, link: &Link) -> bool {
        self.0.iter().any(|threshold| threshold.is_crossed_by(link))
    }

    pub fn is_slow_in(&self, metric: Metric, link: &Link) -> bool {
        self.0.iter().any(|threshold| threshold.metric == metric && threshold.is_crossed_by(link))
    }
}

impl Threshold {
    fn is_crossed_by(self, link: &Link) -> bool {
        self.metric.of(link).is_some_and(|value| self.metric.slowdown(value, self.value) > 1.0)
    }

    fn blame(self, group: Group) -> Blame {
        let Self { metric, value, fails_the_run, .. } = self;
        let typical = metric.median(group.bad.iter().copied()).unwrap_or(value);
        let standard = match (self.median, metric) {
            (Some(median), _) => format!("against a median of {}", metric.with_unit(median)),
            (None, Metric::Bandwidth) => format!("below --min-bandwidth {value}"),
            (None, Metric::Latency) => format!("above --max-latency {value}"),
        };
        let share = group.share().map(|share| format!(" on {share}")).unwrap_or_default();
        let reason = format!("{} {}{share}, {standard}", metric.name(), metric.with_unit(typical));
        Blame { fault: Fault::Slow, nodes: group.nodes, reason, cause: None, fails_the_run }
    }
}

pub fn find(results: &Results, thresholds: &Thresholds) -> Vec<Blame> {
    let mut blames = Vec::new();
    for (place, (node, links)) in results.nodes.iter().zip(results.links_by_node()).enumerate() {
        let (fault, failure) = match &node.state {
            State::Unknown | State::Present => continue,
            // It was tested under an earlier leader.
            State::Absent(failure) if !links.is_empty() => (Fault::Died, failure),
            State::Absent(failure) => (Fault::Absent, failure),
            State::Died(failure) => (Fault::Died, failure),
            State::Failed(failure) => (Fault::Failing, failure),
        };
        blames.push(of_failure(fault, vec![place], String::new(), failure));
    }
    let mut links = results.links().filter(|link| results.has_both_ends(link.pair())).collect();
    let size = results.nodes.len();
    for group in take_groups(&mut links, size, |link| link.outcome.is_err()) {
        let share = group.share().map(|share| format!("{share} failed: ")).unwrap_or_default();
        let failure = group.bad.iter().find_map(|link| link.outcome.as_ref().err());
        blames
            .extend(failure.map(|failure| of_failure(Fault::Failing, group.nodes, share, failure)));
    }
    for threshold in &thresholds.0 {
        let groups = take_groups(&mut links, size, |link| threshold.is_crossed_by(link));
        blames.extend(groups.into_iter().map(|group| threshold.blame(group)));
    }
    blames
}

fn of_failure(fault: Fault, nodes: Vec<usize>, prefix: String, failure: &Failure) -> Blame {
    let reason = format!("{prefix}{}", Failure { cause: None, ..failure.clone() });
    Blame { fault, nodes, reason, cause: failure.cause.clone(), fails_the_run: true }
}

/// Bad links that get one line of blame.
struct Group<'a> {
    /// As in [`Blame`].
    nodes: Vec<usize>,
    bad: Vec<&'a Link>,
    /// The number of links that `bad` is a part of.
    tested: usize,
}

impl Group<'_> {
    fn share(&self) -> Option<String> {
        (self.nodes.len() != 2).then(|| format!("{} of {} links", self.bad.len(), self.tested))
    }
}

/// Takes out of `links` the bad ones, and all those of a node that it blames for them.
fn take_groups<'a>(
    links: &mut Vec<&'a Link>,
    size: usize,
    is_bad: impl Fn(&Link) -> bool,
) -> Vec<Group<'a>> {
    let tally = |links: &[&Link]| {
        let mut counts = vec![(0, 0); size];
        for link in links {
            for end in [link.client, link.server] {
                counts[end] = (counts[end].0 + usize::from(is_bad(link)), counts[end].1 + 1);
            }
        }
        counts
    };
    let at_first = tally(links);
    let is_a_star = at_first.iter().any(|&(_, tested)| tested == links.len());
    if !links.is_empty() && !is_a_star && links.iter().all(|link| is_bad(link)) {
        return vec![Group { nodes: Vec::new(), tested: links.len(), bad: std::mem::take(links) }];
    }
    // A third is enough, because a node that fails only as the server fails about half its links.
    let is_many =
        |(bad, tested): (usize, usize)| 2 * bad > tested || (bad >= 3 && 3 * bad >= tested);
    let mut groups = Vec::new();
    loop {
        let now = tally(links);
        let suspects = (0..size).filter(|&node| at_first[node].0 >= 2 && is_many(now[node]));
        let Some(node) = suspects.min_by_key(|&node| (Reverse(now[node].0), now[node].1)) else {
            break;
        };
        let own = links.extract_if(.., |link| link.client == node || link.server == node);
        let bad = own.filter(|link| is_bad(link)).collect();
        groups.push(Group { nodes: vec![node], bad, tested: now[node].1 });
    }
    let alone = |link: &'a Link| Group {
        nodes: vec![link.client, link.server],
        bad: vec![link],
        tested: 1,
    };
    groups.extend(links.extract_if(.., |link| is_bad(link)).map(alone));
    groups
}

#[cfg(test)]
mod tests {
    use super::{
        super::{results::Figures, schedule},
        *,
    };

    const GOOD: (f64, f64) = (1000.0, 2.0);
    const FAILS: (f64, f64) = (0.0, 0.0);

    /// `odd` gives the bandwidth and the latency of a link that is not [`GOOD`].
    fn results(n: usize, ring: bool, odd: impl Fn([usize; 2]) -> Option<(f64, f64)>) -> Results {
        let mut results = Results::new(n);
        results.nodes.iter_mut().for_each(|node| node.state = State::Present);
        for pair in schedule::rounds(&Vec::from_iter(0..n), ring).flatten() {
            let outcome = match odd(pair.into()).unwrap_or(GOOD) {
                FAILS => Err(Failure::new("broke")),
                (write_mb_per_s, latency_us) => {
                    Ok(Figures { write_mb_per_s, read_mb_per_s: None, latency_us })
                }
            };
            results.record(Link::new(pair, outcome));
        }
        results
    }

    fn blamed_with(results: &Results, limits: Limits) -> String {
        let words = |blame: Blame| {
            let note = if blame.fails_the_run { "" } else { " but passes" };
            format!("{} {:?}{note}", blame.fault.name(), blame.nodes)
        };
        let blames = find(results, &Thresholds::new(results, limits));
        blames.into_iter().map(words).collect::<Vec<_>>().join(", ")
    }

    fn blamed(n: usize, ring: bool, odd: impl Fn([usize; 2]) -> Option<(f64, f64)>) -> String {
        blamed_with(&results(n, ring, odd), Limits::default())
    }

    #[test]
    fn ordinary_spread_blames_nobody() {
        assert_eq!(blamed(8, false, |ends| ends.contains(&3).then_some((700.0, 5.0))), "");
    }

    #[test]
    fn better_figures_from_an_idle_fabric_make_no_other_link_slow() {
        let mut results = results(8, false, |_| None);
        let idle = Figures { write_mb_per_s: 9000.0, read_mb_per_s: None, latency_us: 0.2 };
        for pair in Vec::from_iter(results.links().map(Link::pair).skip(3)) {
            results.record(Link::new(pair, Ok(idle)));
        }
        assert_eq!(blamed_with(&results, Limits::default()), "");
    }

    #[test]
    fn a_bad_node_is_named_once_and_its_peers_are_not() {
        for (n, ring) in [(4, false), (32, false), (4, true), (33, true)] {
            for (odd, words) in
                [(FAILS, "failing [2]"), ((500.0, 2.0), "slow [2]"), ((9.0, 90.0), "slow [2]")]
            {
                assert_eq!(blamed(n, ring, |ends| ends.contains(&2).then_some(odd)), words);
            }
        }
        assert_eq!(blamed(3, false, |ends| ends.contains(&2).then_some(FAILS)), "failing [2]");
    }

    #[test]
    fn two_bad_nodes_are_both_named() {
        for (ring, other) in [(false, 3), (true, 3), (true, 4)] {
            let odd =
                |ends: [usize; 2]| (ends.contains(&2) || ends.contains(&other)).then_some(FAILS);
            assert_eq!(blamed(9, ring, odd), format!("failing [2], failing [{other}]"));
        }
    }

    #[test]
    fn a_node_that_fails_only_as_the_server_is_named() {
        assert_eq!(blamed(16, false, |[_, server]| (server == 5).then_some(FAILS)), "failing [5]");
    }

    #[test]
    fn one_bad_link_is_named_as_a_link() {
        for ring in [false, true] {
            let odd = |ends| (ends == [1, 2]).then_some((1000.0, 7.0));
            assert_eq!(blamed(8, ring, odd), "slow [1, 2]");
        }
        assert_eq!(blamed(2, false, |_| Some(FAILS)), "failing [0, 1]");
    }

    #[test]
    fn a_fault_of_every_link_gets_one_line() {
        assert_eq!(blamed(8, false, |_| Some(FAILS)), "failing []");
    }

    #[test]
    fn the_links_of_a_dead_node_blame_no_peer() {
        let mut results = results(6, false, |ends| (ends == [1, 2]).then_some(FAILS));
        results.nodes[2].state = State::Died(Failure::new("closed"));
        assert_eq!(blamed_with(&results, Limits::default()), "died [2]");
    }

    #[test]
    fn a_limit_decides_the_verdict_in_place_of_the_median() {
        let results = results(6, false, |ends| ends.contains(&4).then_some((400.0, 2.0)));
        let with = |min_bandwidth, max_latency| {
            blamed_with(&results, Limits { min_bandwidth, max_latency })
        };
        assert_eq!(with(Some(300.0), None), "slow [4] but passes");
        assert_eq!(with(Some(500.0), None), "slow [4]");
        assert_eq!(with(None, Some(2.0)), "slow [4]");
        assert_eq!(with(Some(300.0), Some(1.0)), "slow []");
    }
}
