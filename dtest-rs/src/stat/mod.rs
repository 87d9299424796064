//! `dtest-rs stat`: what daplrs is doing inside a running process.

mod socket;
mod text;
mod waits;

use std::{thread, time::Duration};

use clap::{Args, value_parser};
use daplrs_stat::Snapshot;
use serde::Serialize;

use self::socket::Process;
use crate::{failure::Result, output};

/// The time between the two snapshots that show what has not moved.
const BETWEEN_SNAPSHOTS: Duration = Duration::from_millis(300);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct StatArgs {
    /// The process to show [default: list this user's that have daplrs open; for root, everyone's]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Print JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Show it again at this interval, until the process closes daplrs
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "2", value_parser = value_parser!(u64).range(1..))]
    watch: Option<u64>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    process: Process,
    #[serde(flatten)]
    snapshot: Snapshot,
    waits: Vec<waits::Wait>,
}

/// A line of the list.
#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    process: Process,
    adapters: Vec<String>,
    endpoints: usize,
    registered_bytes: u64,
    /// Why the other fields are empty.
    error: Option<String>,
}

pub fn main(args: &StatArgs) -> Result<()> {
    show(args)?;
    while let Some(seconds) = args.watch.filter(|_| output::has_reader()) {
        thread::sleep(Duration::from_secs(seconds));
        match (show(args), args.pid) {
            (Err(_), Some(pid)) if socket::snapshot_of(pid).is_none() => break,
            (Err(failure), _) => eprintln!("dtest-rs: {failure}"),
            (Ok(()), _) => {}
        }
    }
    Ok(())
}

fn show(args: &StatArgs) -> Result<()> {
    match args.pid {
        Some(pid) => print(args, &report(pid)?, text::report),
        None => print(args, &summaries()?, |all| text::list(all)),
    }
    Ok(())
}

fn print<T: Serialize>(args: &StatArgs, value: &T, text: impl Fn(&T) -> Vec<String>) {
    match (args.json, args.watch.is_some()) {
        (true, true) => output::line(serde_json::json!(value)),
        (true, false) => output::json(value),
        (false, watches) => {
            if watches {
                output::bytes(if output::is_terminal() { CLEAR_SCREEN } else { "\n" }.as_bytes());
            }
            text(value).iter().for_each(|line| output::line(output::printable(line.as_bytes())));
        }
    }
}

fn report(pid: i32) -> Result<Report> {
    let take = || socket::snapshot_of(pid).unwrap_or_else(|| Err(socket::why_absent(pid)));
    let (_, before) = take()?;
    thread::sleep(BETWEEN_SNAPSHOTS);
    let (process, snapshot) = take()?;
    Ok(Report { process, waits: waits::between(&before, &snapshot), snapshot })
}

fn summaries() -> Result<Vec<Summary>> {
    let summary = |(process, answer): (Process, Result<Snapshot>)| {
        let error = answer.as_ref().err().map(|failure| failure.error.clone());
        let adapters = answer.map(|snapshot| snapshot.adapters).unwrap_or_default();
        Summary {
            process,
            endpoints: adapters.iter().map(|adapter| adapter.endpoints.len()).sum(),
            registered_bytes: adapters.iter().map(|adapter| adapter.memory.bytes).sum(),
            adapters: adapters.into_iter().map(|adapter| adapter.name).collect(),
            error,
        }
    };
    Ok(socket::all_snapshots()?.into_iter().map(summary).collect())
}
