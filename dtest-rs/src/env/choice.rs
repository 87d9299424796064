//! Which entry the job gets. It is opened first, so that a job is never set up for one that fails.

use dat_conf::{ConfFile, Entry};
use rdma_node::Node;

use super::EnvArgs;
use crate::{
    conf,
    dat::AdapterInfo,
    failure::{Failure, Result},
    output,
    probe::{self, Obstacle},
    registry,
};

pub const ADVICE: &str =
    "`dtest-rs conf --add` writes this node's entries, and `dtest-rs doctor` checks everything";

pub fn choose(args: &EnvArgs, file: &ConfFile, node: &Node) -> Result<AdapterInfo> {
    let path = file.path.display();
    if let Some(line) = file.lines.iter().find(|line| line.aborts_libdat2) {
        return Err(Failure::new(format!("libdat2 would crash on line {} of {path}", line.number))
            .because("a quote there is never closed; `dtest-rs doctor` gives the correction"));
    }
    let is_candidate =
        |entry: &Entry| args.provider.as_ref().is_none_or(|name| entry.name == *name);
    let (mut loopback, mut first_fault) = (None, None);
    for (line, entry, outcome) in probe::survey_of(file, node, is_candidate) {
        // Distributions ship lines for every adapter, and those that fit none here explain nothing.
        let is_for_other_nodes = matches!(&outcome, Err(it) if it.obstacle == Obstacle::Hardware);
        if is_for_other_nodes && entry.is_stock() && args.provider.is_none() {
            continue;
        }
        let outcome = outcome
            .map_err(|refusal| refusal.reason)
            .and_then(|adapter| why_unfit(args, entry, &adapter, node).map_or(Ok(adapter), Err));
        match outcome {
            Ok(adapter) if is_loopback(&adapter) => _ = loopback.get_or_insert(adapter),
            Ok(adapter) => return Ok(adapter),
            Err(why) => _ = first_fault.get_or_insert(format!("line {line}: {why}")),
        }
    }
    if let Some(adapter) = loopback {
        let name = &adapter.entry;
        output::warning(format!("{name} is on the loopback interface, and reaches no other node"));
        return Ok(adapter);
    }
    let failure = match &args.provider {
        Some(name) if first_fault.is_none() => return Err(conf::unknown_name(name, file, ADVICE)),
        Some(name) => Failure::new(format!("the entry \"{name}\" of {path} cannot be used")),
        None => {
            let version = registry::api().number();
            Failure::new(format!("no DAT {version} entry of {path} can be used"))
        }
    };
    let mistake = || {
        let mistake = conf::mistake_in_the_way(file, node)?;
        Some(format!("line {}: {}", mistake.line, mistake.text))
    };
    let other_version = || {
        let (line, entry) = conf::for_other_version(file).next()?;
        Some(format!("line {line}: {}", conf::other_version_advice(entry)))
    };
    Err(failure
        .because(first_fault.or_else(mistake).or_else(other_version).unwrap_or(ADVICE.into())))
}

/// Why an entry that opens cannot serve this job.
fn why_unfit(args: &EnvArgs, entry: &Entry, adapter: &AdapterInfo, node: &Node) -> Option<String> {
    if args.intel_mpi && entry.thread_safe {
        return Some("Intel MPI opens only a nonthreadsafe entry".into());
    }
    if args.ud && adapter.max_datagram.is_none() {
        return Some("--ud needs a DAT 2.0 entry with cm=ucm or cm=scm".into());
    }
    let down = conf::interface_down(adapter, node).map(|name| format!("{name} is down"));
    down.or(adapter.why_ucm_cannot_connect().map(String::from))
}

fn is_loopback(adapter: &AdapterInfo) -> bool {
    adapter.address.is_some_and(|address| address.to_canonical().is_loopback())
}
