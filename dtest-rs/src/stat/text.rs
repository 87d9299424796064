//! The list and the report, for a terminal.

use daplrs_stat::{Adapter, LogLine, WorkQueue};
use indicatif::BinaryBytes;

use super::{Report, Summary};
use crate::output::count;

/// How many of the provider's kept lines are shown. The JSON has all.
const LOG_LINES: usize = 8;

pub fn list(all: &[Summary]) -> Vec<String> {
    if all.is_empty() {
        return vec!["No process of this user has daplrs open.".into()];
    }
    let row = |Summary { process, adapters, endpoints, registered_bytes, error }: &Summary| {
        [
            process.pid.to_string(),
            process.uid.to_string(),
            process.program.clone(),
            endpoints.to_string(),
            BinaryBytes(*registered_bytes).to_string(),
            error.clone().unwrap_or(adapters.join(", ")),
        ]
    };
    table("", ["PID", "UID", "Program", "Endpoints", "Registered", "Adapters"], all.iter().map(row))
}

pub fn report(Report { process, snapshot, waits }: &Report) -> Vec<String> {
    let mut lines =
        vec![format!("Process {} ({}), daplrs {}", process.pid, process.program, snapshot.version)];
    lines.extend(snapshot.adapters.iter().flat_map(adapter));
    lines.extend(log("Last connection events", &snapshot.connection_events));
    lines.extend(log("Last errors and warnings", &snapshot.errors));
    lines.push(String::new());
    lines.push(if waits.is_empty() { "Nothing is held up in daplrs." } else { "Held up" }.into());
    lines.extend(waits.iter().map(|wait| format!("  {}", wait.text)));
    lines
}

fn adapter(adapter: &Adapter) -> Vec<String> {
    let Adapter { name, device, fabric, address, memory, .. } = adapter;
    let (lmrs, rmrs) = (count(memory.lmrs, "LMR", "LMRs"), count(memory.rmrs, "RMR", "RMRs"));
    let mut lines = vec![
        String::new(),
        format!("Adapter {name}: {device} ({fabric}) at {address}"),
        format!("  {} registered in {lmrs}; {rmrs}", BinaryBytes(memory.bytes)),
    ];
    let filled = |queue: &WorkQueue| format!("{} of {}", queue.outstanding, queue.depth);
    let endpoints = adapter.endpoints.iter().map(|ep| {
        [
            ep.handle.clone(),
            ep.state.clone(),
            or_dash(ep.peer.as_ref()),
            or_dash(ep.qp_num),
            filled(&ep.requests),
            ep.srq.as_ref().map_or(filled(&ep.receives), |srq| format!("SRQ {srq}")),
        ]
    });
    lines.extend(table("  ", ["EP", "State", "Peer", "QP", "Requests", "Receives"], endpoints));
    let evds = adapter.evds.iter().map(|evd| {
        [
            evd.handle.clone(),
            evd.streams.clone(),
            format!("{} of {}", evd.queued, evd.length),
            or_dash(evd.waiter.map(|events| format!("for {}", count(events, "event", "events")))),
            or_dash(evd.cno.as_ref()),
        ]
    });
    lines.extend(table("  ", ["EVD", "Streams", "Events", "Waiter", "CNO"], evds));
    let cnos = adapter.cnos.iter().map(|cno| [cno.handle.clone(), cno.waiters.to_string()]);
    lines.extend(table("  ", ["CNO", "Waiters"], cnos));
    let srqs = (adapter.srqs.iter())
        .map(|srq| [srq.handle.clone(), format!("{} of {}", srq.outstanding, srq.depth)]);
    lines.extend(table("  ", ["SRQ", "Receives"], srqs));
    let points = (adapter.service_points.iter())
        .map(|sp| [sp.handle.clone(), sp.qualifier.to_string(), sp.evd.clone()]);
    lines.extend(table("  ", ["Service point", "Qualifier", "EVD"], points));
    let locked = adapter.locked.iter().map(|it| [it.handle.clone(), it.kind.clone()]);
    lines.extend(table("  ", ["Locked", "Kind"], locked));
    lines
}

fn log(title: &str, all: &[LogLine]) -> Vec<String> {
    let last = &all[all.len().saturating_sub(LOG_LINES)..];
    let head = [String::new(), title.into()].into_iter().filter(|_| !last.is_empty());
    head.chain(last.iter().map(|line| format!("  {}  {}", line.time, line.text))).collect()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Nothing if there is no row.
fn table<const N: usize>(
    indent: &str,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{indent}{}", cells.collect::<String>().trim_end())
    };
    rows.iter().filter(|_| rows.len() > 1).map(line).collect()
}
