//! The links as a square of graded cells. If the nodes outnumber the rows, each row stands for
//! several nodes, and a cell shows the worst of its links.

use super::{
    results::{Link, Metric},
    summary::Summary,
};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Grade {
    Untested,
    Normal,
    Worse,
    MuchWorse,
    Slow,
    Failed,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub grade: Grade,
    pub link: Option<&'a Link>,
    slowdown: f64,
}

pub struct HeatMap<'a> {
    /// The names of the rows, which are also those of the columns.
    pub labels: Vec<String>,
    pub nodes_in_a_row: usize,
    cells: Vec<Cell<'a>>,
}

impl Grade {
    pub const ALL: [Self; 6] =
        [Self::Normal, Self::Worse, Self::MuchWorse, Self::Slow, Self::Failed, Self::Untested];

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Untested => "not tested",
            Self::Normal => "near the median or better",
            Self::Worse => "1.15 times worse",
            Self::MuchWorse => "1.4 times worse",
            Self::Slow => "slow",
            Self::Failed => "failed",
        }
    }
}

impl<'a> HeatMap<'a> {
    pub fn new(summary: &Summary<'a>, metric: Metric, most_rows: usize) -> Self {
        let hosts = &summary.job.hosts;
        let nodes_in_a_row = hosts.len().div_ceil(most_rows);
        let label = |names: &[String]| match names {
            [first, .., last] => format!("{first}..{last}"),
            _ => names.concat(),
        };
        let labels: Vec<_> = hosts.chunks(nodes_in_a_row).map(label).collect();
        let rows = labels.len();
        let mut cells =
            vec![Cell { grade: Grade::Untested, link: None, slowdown: 0.0 }; rows * rows];
        let median = summary.results.median(metric);
        for link in summary.results.links() {
            let slowdown =
                metric.of(link).zip(median).map(|(it, median)| metric.slowdown(it, median));
            let grade = match slowdown {
                None => Grade::Failed,
                Some(_) if summary.thresholds.is_slow_in(metric, link) => Grade::Slow,
                Some(1.4..) => Grade::MuchWorse,
                Some(1.15..) => Grade::Worse,
                Some(_) => Grade::Normal,
            };
            let new = Cell { grade, link: Some(link), slowdown: slowdown.unwrap_or(0.0) };
            let [a, b] = [link.client, link.server].map(|place| place / nodes_in_a_row);
            for at in [a * rows + b, b * rows + a] {
                if (new.grade, new.slowdown) > (cells[at].grade, cells[at].slowdown) {
                    cells[at] = new;
                }
            }
        }
        Self { labels, nodes_in_a_row, cells }
    }

    /// `None` for the cell of a node with itself.
    pub fn cell(&self, row: usize, column: usize) -> Option<Cell<'a>> {
        let is_a_link = row != column || self.nodes_in_a_row > 1;
        is_a_link.then(|| self.cells[row * self.labels.len() + column])
    }

    /// Says so if a row stands for several nodes.
    pub fn note(&self) -> Option<String> {
        let n = self.nodes_in_a_row;
        (n > 1).then(|| format!("Each row has up to {n} nodes, and a cell shows its worst link."))
    }
}
