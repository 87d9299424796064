//! Choosing and opening the dat.conf entry, and saying why when that fails.

use dat_conf::Entry;
use rdma_node::Node;

use crate::{
    cli::TestArgs,
    conf,
    dat::Adapter,
    failure::{Failure, Result},
    output,
    probe::{self, Obstacle},
    registry,
};

const DOCTOR: &str = "`dtest-rs doctor` checks everything";

pub fn adapter(args: &TestArgs, node: &Node) -> Result<Adapter> {
    if args.ud && registry::is_dat_1() {
        return Err(Failure::new("--ud needs DAT 2.0").because("DAT 1.2 has no UD extension"));
    }
    let file = conf::as_served(None, node).map_err(|failure| failure.because(advice(node)))?;
    let path = file.path.display();
    if let Some(line) = file.lines.iter().find(|line| line.aborts_libdat2) {
        return Err(Failure::new(format!("libdat2 would crash on line {} of {path}", line.number))
            .because(format!("a quote there is never closed; {DOCTOR}")));
    }
    let usable =
        file.entries().map(|(_, entry)| entry).filter(|entry| entry.is_openable(registry::api()));
    let mut entries: Vec<_> = usable.collect();
    // Programs ask for a nonthreadsafe entry unless they are built otherwise.
    entries.sort_by_key(|entry| entry.thread_safe);

    if let Some(name) = &args.provider {
        return match entries.iter().find(|entry| entry.name == *name) {
            Some(entry) => open(entry, node).map_err(|failure| explain(failure, entry, node)),
            None => Err(conf::unknown_name(name, &file, &advice(node))),
        };
    }
    let (mut first_failure, mut first_without_ud) = (None, None);
    for entry in entries.iter().filter(|entry| conf::missing_hardware(entry, node).is_none()) {
        match open(entry, node) {
            Ok(adapter) if args.ud && adapter.info.max_datagram.is_none() => {
                first_without_ud.get_or_insert(adapter);
            }
            Ok(adapter) => return Ok(adapter),
            Err(failure) => _ = first_failure.get_or_insert((failure, entry)),
        }
    }
    if let Some(adapter) = first_without_ud {
        return Ok(adapter);
    }
    let total = output::count(entries.len(), "entry", "entries");
    let version = registry::api().number();
    let none = Failure::new(format!("nothing in {path} opens; it has {total} for DAT {version}"));
    Err(match first_failure {
        Some((failure, entry)) => {
            let cause = explain(failure, entry, node).cause.unwrap_or_default();
            none.because(format!("{}: {cause}", entry.name))
        }
        None => none.because(match conf::mistake_in_the_way(&file, node) {
            Some(mistake) => format!("line {}: {}; {DOCTOR}", mistake.line, mistake.text),
            None => match conf::for_other_version(&file).next().filter(|_| entries.is_empty()) {
                Some((line, entry)) => {
                    format!("line {line}: {}", conf::other_version_advice(entry))
                }
                None => advice(node),
            },
        }),
    })
}

fn open(entry: &Entry, node: &Node) -> Result<Adapter> {
    let mut adapter = Adapter::open(&entry.name, entry.thread_safe)?;
    adapter.info.complete(node);
    Ok(adapter)
}

/// DAT's codes say little, so the entry is opened once more, with its provider's log turned on.
fn explain(failure: Failure, entry: &Entry, node: &Node) -> Failure {
    if failure.cause.is_some() {
        return failure;
    }
    let cause = match probe::open(entry, node) {
        Err(refusal)
            if refusal.obstacle == Obstacle::Hardware
                && node.devices.is_empty()
                && !entry.is_tcp() =>
        {
            format!("{}. {}", refusal.reason, conf::TCP_ADVICE)
        }
        Err(refusal) => format!("{}; {DOCTOR}", refusal.reason),
        Ok(_) => format!("the entry opens alone, so another line is in its way; {DOCTOR}"),
    };
    failure.because(cause)
}

fn advice(node: &Node) -> String {
    if node.devices.is_empty() {
        return format!("this host has no RDMA device. {}", conf::TCP_ADVICE);
    }
    format!(
        "dat.conf lacks a line for this node's devices: `dtest-rs conf` prints one, and {DOCTOR}"
    )
}
