//! The report as people read it.

use std::fmt::{Display, Formatter, Result};

use super::{Order, Report, RoundTrips, Stream, measure::Latency};
use crate::{cli::spelling, output::size};

const BAR_WIDTH: f64 = 24.0;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(peer) = self.peer {
            write!(f, "Connected to {peer}: wait {}", spelling(self.wait))?;
            if let Some(first) = self.first {
                write!(f, ", first {}", spelling(first))?;
            }
            if let Some(qp_type) = &self.qp_type {
                write!(f, ", QP type {qp_type}")?;
            }
            writeln!(f)?;
        }
        let figures = Figures(self).to_string();
        if !figures.is_empty() {
            writeln!(f, "\n{}", figures.trim_start())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        if let Some(failure) = &self.server_failure {
            writeln!(f, "The server says: {failure}")?;
        }
        match &self.failure {
            Some(failure) => writeln!(f, "FAILED: {failure}"),
            None => writeln!(f, "PASSED"),
        }
    }
}

/// The lines of the steps that ran.
struct Figures<'a>(&'a Report);

impl Display for Figures<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(report) = self;
        for (name, step) in [("RDMA write", &report.rdma_write), ("RDMA read", &report.rdma_read)] {
            step.iter().try_for_each(|step| stream(f, name, step))?;
        }
        for skipped in &report.skipped {
            writeln!(f, "{:11} skipped: {}", skipped.step, skipped.reason)?;
        }
        report.messages.iter().try_for_each(|step| round_trips(f, "Messages", step))?;
        report.datagrams.iter().try_for_each(|step| round_trips(f, "Datagrams", step))?;
        match &report.write_pingpong[..] {
            rows @ [RoundTrips { latency_us: Some(_), .. }, _, ..] => table(f, rows)?,
            rows => rows.iter().try_for_each(|row| round_trips(f, "Ping-pong", row))?,
        }
        report.p2p.iter().try_for_each(|order| verdict(f, order))?;
        if !report.costs.is_empty() {
            writeln!(f, "\n{:18} {:>6} {:>12}", "Call", "calls", "us each")?;
        }
        report.costs.iter().try_for_each(|cost| {
            let each = cost.total_us / f64::from(cost.calls);
            writeln!(f, "{:18} {:6} {each:12.1}", cost.call, cost.calls)
        })
    }
}

fn amount(count: u32, bytes: u32) -> String {
    format!("{count} x {}", size(bytes.into()))
}

/// At least three significant figures, so that a slow result never shows as zero.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

fn stream(f: &mut Formatter<'_>, name: &str, step: &Stream) -> Result {
    let ways = if step.both_ways { "both ways" } else { "one way" };
    let (amount, rate) = (amount(step.count, step.size), figure(step.mb_per_s));
    writeln!(f, "{name:11} {amount:14} CPU {:3.0}%  {rate} MB/s {ways}", step.cpu_percent)
}

fn round_trips(f: &mut Formatter<'_>, name: &str, step: &RoundTrips) -> Result {
    write!(f, "{name:11} {:14} CPU {:3.0}%  ", amount(step.count, step.size), step.cpu_percent)?;
    match step.latency_us.map(figures) {
        Some([min, median, p99, max]) => {
            write!(f, "latency min {min}, median {median}, p99 {p99}, max {max} us")?;
        }
        None => write!(f, "answered")?,
    }
    step.lost.iter().try_for_each(|lost| write!(f, "; {lost} lost"))?;
    writeln!(f)
}

fn figures(Latency { min, median, p99, max }: Latency) -> [String; 4] {
    [min, median, p99, max].map(figure)
}

fn table(f: &mut Formatter<'_>, rows: &[RoundTrips]) -> Result {
    let best = rows.iter().filter_map(|row| row.mb_per_s).fold(0.0, f64::max);
    writeln!(f, "Write ping-pong; latency in us")?;
    writeln!(f, "     size  rounds      min   median      p99      max   CPU     MB/s")?;
    for row in rows {
        let (Some(latency), Some(rate)) = (row.latency_us, row.mb_per_s) else { continue };
        write!(f, "{:>9} {:7}", size(row.size.into()), row.count)?;
        figures(latency).iter().try_for_each(|figure| write!(f, " {figure:>8}"))?;
        let bar = "#".repeat((BAR_WIDTH * rate / best).round() as usize);
        writeln!(f, " {:4.0}% {:>8} |{bar}", row.cpu_percent, figure(rate))?;
    }
    Ok(())
}

fn verdict(f: &mut Formatter<'_>, order: &Order) -> Result {
    let word = match order.passed {
        passed if passed == order.tried => "works",
        0 => "fails",
        _ => "unreliable",
    };
    let name = format!("{} first", spelling(order.first));
    write!(f, "{name:13} {word:11} {} of {} connections", order.passed, order.tried)?;
    order.failure.iter().try_for_each(|failure| write!(f, "; {failure}"))?;
    writeln!(f)
}
