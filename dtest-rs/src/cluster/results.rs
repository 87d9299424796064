//! What is known of each node and each link.

use std::collections::{BTreeMap, btree_map::Entry};

use serde::{Deserialize, Serialize};

use super::{schedule::Pair, settings::Settings};
use crate::{
    failure::{Failure, Kind, Result},
    report::{Report, figure},
};

#[derive(Clone, Default)]
pub enum State {
    /// The run ended before the node had answered or its time was up.
    #[default]
    Unknown,
    Present,
    /// It never answered.
    Absent(Failure),
    /// It answered, and later stopped answering.
    Died(Failure),
    /// It answers, but it refuses to take part or its entry does not work.
    Failed(Failure),
}

#[derive(Clone, Default)]
pub struct NodeResult {
    pub state: State,
    /// The IA address.
    pub address: Option<String>,
    /// Empty if the node never answered this leader.
    pub settings: Settings,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Figures {
    pub write_mb_per_s: f64,
    pub read_mb_per_s: Option<f64>,
    /// The median.
    pub latency_us: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    /// The lower of the writes' and the reads'.
    Bandwidth,
    Latency,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Link {
    pub client: usize,
    pub server: usize,
    pub outcome: Result<Figures>,
    /// The figures of its first measurement, which `outcome` has too unless it was measured again.
    first: Option<Figures>,
    /// How many more times it was measured because it seemed slow.
    pub retests: u32,
}

pub struct Results {
    pub nodes: Vec<NodeResult>,
    pub rounds: usize,
    /// The key has the lower index first.
    links: BTreeMap<Pair, Link>,
}

impl State {
    /// The state of a node that did not accept a call on the control port.
    pub fn of_failed_call(failure: Failure) -> Self {
        if failure.kind == Kind::Peer { Self::Failed(failure) } else { Self::Absent(failure) }
    }
}

impl Figures {
    /// From a client's report of the full test.
    pub fn of(report: &Report) -> Result<Self> {
        let figures = || {
            Some(Self {
                write_mb_per_s: report.rdma_write.as_ref()?.mb_per_s,
                read_mb_per_s: report.rdma_read.as_ref().map(|reads| reads.mb_per_s),
                latency_us: report.messages.as_ref()?.latency_us?.median,
            })
        };
        figures().ok_or_else(|| Failure::new("the test gave no figures"))
    }

    fn best_of(self, other: Self) -> Self {
        Self {
            write_mb_per_s: self.write_mb_per_s.max(other.write_mb_per_s),
            read_mb_per_s: self.read_mb_per_s.zip(other.read_mb_per_s).map(|(a, b)| a.max(b)),
            latency_us: self.latency_us.min(other.latency_us),
        }
    }
}

impl Metric {
    pub const BOTH: [Self; 2] = [Self::Bandwidth, Self::Latency];

    /// The link's figure, if it passed.
    pub fn of(self, link: &Link) -> Option<f64> {
        link.outcome.as_ref().ok().map(|figures| self.among(*figures))
    }

    fn among(self, Figures { write_mb_per_s: write, read_mb_per_s, latency_us }: Figures) -> f64 {
        match self {
            Self::Bandwidth => read_mb_per_s.map_or(write, |read| read.min(write)),
            Self::Latency => latency_us,
        }
    }

    /// How many times worse `value` is than `reference`. Below 1 it is better.
    pub fn slowdown(self, value: f64, reference: f64) -> f64 {
        match self {
            Self::Bandwidth => reference / value,
            Self::Latency => value / reference,
        }
    }

    pub fn median<'a>(self, links: impl IntoIterator<Item = &'a Link>) -> Option<f64> {
        self.middle(links.into_iter().filter_map(|link| self.of(link)).collect())
    }

    /// Of an even number of figures it takes the better of the middle two, so that one slow node in
    /// four does not set the median.
    fn middle(self, mut values: Vec<f64>) -> Option<f64> {
        values.sort_by(|a, b| self.slowdown(*a, 1.0).total_cmp(&self.slowdown(*b, 1.0)));
        values.get(values.len().checked_sub(1)? / 2).copied()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bandwidth => "bandwidth",
            Self::Latency => "latency",
        }
    }

    pub fn with_unit(self, value: f64) -> String {
        format!("{} {}", figure(value), if self == Self::Bandwidth { "MB/s" } else { "us" })
    }
}

impl Link {
    pub fn new((client, server): Pair, outcome: Result<Figures>) -> Self {
        Self { client, server, first: outcome.as_ref().ok().copied(), outcome, retests: 0 }
    }

    pub fn pair(&self) -> Pair {
        (self.client, self.server)
    }
}

impl Results {
    pub fn new(nodes: usize) -> Self {
        Self { nodes: vec![NodeResult::default(); nodes], rounds: 0, links: BTreeMap::new() }
    }

    /// A link that is recorded again keeps its best figures, and any failure.
    pub fn record(&mut self, new: Link) {
        match self.links.entry(key(new.pair())) {
            Entry::Vacant(place) => _ = place.insert(new),
            Entry::Occupied(mut old) => {
                let old = old.get_mut();
                old.retests += 1;
                if let Ok(figures) = old.outcome {
                    old.outcome = new.outcome.map(|new| new.best_of(figures));
                }
            }
        }
    }

    /// The link between two nodes, whichever was its client.
    pub fn link(&self, pair: Pair) -> Option<&Link> {
        self.links.get(&key(pair))
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.values()
    }

    /// The cluster's median. It takes each link's first measurement: a later one ran on an idle
    /// fabric, and would raise the median until links that ran under load seemed slow.
    pub fn median(&self, metric: Metric) -> Option<f64> {
        metric.middle(self.links().filter_map(|link| Some(metric.among(link.first?))).collect())
    }

    /// Each node's links.
    pub fn links_by_node(&self) -> Vec<Vec<&Link>> {
        let mut by_node = vec![Vec::new(); self.nodes.len()];
        for link in self.links() {
            by_node[link.client].push(link);
            by_node[link.server].push(link);
        }
        by_node
    }

    pub fn is_present(&self, place: usize) -> bool {
        matches!(self.nodes[place].state, State::Present)
    }

    pub fn has_both_ends(&self, (client, server): Pair) -> bool {
        self.is_present(client) && self.is_present(server)
    }
}

fn key((a, b): Pair) -> Pair {
    (a.min(b), a.max(b))
}
