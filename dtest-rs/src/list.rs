//! `dtest-rs list`: every entry, and whether it opens.

use dat_conf::ConfFile;
use rdma_node::Node;
use serde::Serialize;

use crate::{
    cli::InspectArgs,
    conf,
    dat::AdapterInfo,
    failure::Result,
    output::{self, size},
    probe,
    registry::{self, Registry},
};

#[derive(Serialize)]
struct Row {
    line: usize,
    name: String,
    opens: bool,
    registry: &'static Registry,
    #[serde(skip_serializing_if = "Option::is_none")]
    adapter: Option<AdapterInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// Whether any entry opens.
pub fn main(args: &InspectArgs) -> Result<bool> {
    let node = Node::discover();
    let file = conf::as_served(args.file.as_deref(), &node)?;
    let rows = rows(&file, &node);
    let any_opens = rows.iter().any(|row| row.opens);
    if args.json {
        output::json(&rows);
        return Ok(any_opens);
    }
    let width = rows.iter().map(|row| row.name.chars().count()).max().unwrap_or(0).min(32);
    for Row { line, name, adapter, reason, .. } in &rows {
        let (opens, about) = match adapter {
            Some(info) => {
                let lines = [info.to_string(), info.library.to_string(), limits(info)];
                ("opens", lines.join(&format!("\n{:1$}", "", width + 13)))
            }
            None => ("no", reason.clone().unwrap_or_default()),
        };
        output::line(format_args!("{line:4} {name:width$}  {opens:5} {about}"));
    }
    output::line(format_args!("Registry: {}", registry::in_use()));
    if !any_opens {
        let lacks_device =
            node.devices.is_empty() && conf::mistake_in_the_way(&file, &node).is_none();
        let advice = match lacks_device {
            true => format!("This host has no RDMA device. {}", conf::TCP_ADVICE),
            false => "`dtest-rs doctor` says more".into(),
        };
        output::line(format_args!("Nothing in {} opens. {advice}.", file.path.display()));
    }
    Ok(any_opens)
}

fn rows(file: &ConfFile, node: &Node) -> Vec<Row> {
    let row = |line, name: &str, outcome: std::result::Result<AdapterInfo, String>| Row {
        line,
        name: output::printable(name.as_bytes()),
        opens: outcome.is_ok(),
        registry: registry::in_use(),
        reason: outcome.as_ref().err().cloned(),
        adapter: outcome.ok(),
    };
    let crash = file.lines.iter().find(|line| line.aborts_libdat2).map(|line| line.number);
    let mut rows = Vec::new();
    for (line, entry, outcome) in probe::survey(file, node) {
        let outcome = match crash {
            Some(at) if outcome.is_ok() => Err(format!("line {at} crashes libdat2")),
            _ => outcome.map_err(|refusal| refusal.reason),
        };
        rows.push(row(line, &entry.name, outcome));
    }
    for (line, entry) in conf::for_other_version(file) {
        rows.push(row(line, &entry.name, Err(conf::other_version_advice(entry))));
    }
    for mistake in conf::mistakes(file).into_iter().filter(|mistake| mistake.is_fatal) {
        // A mistake in the text explains more than the failure that it leads to.
        rows.retain(|row| row.line != mistake.line || row.opens);
        if rows.iter().all(|row| row.line != mistake.line) {
            let name = mistake.fixed.first().map_or("-", |entry| &entry.name);
            rows.push(row(mistake.line, name, Err(mistake.text)));
        }
    }
    rows.sort_by_key(|row| row.line);
    rows
}

fn limits(info: &AdapterInfo) -> String {
    let reads = if info.rdma_read { info.max_reads_out } else { 0 };
    let mut text = format!(
        "message {}, queue {}, segments {}, reads {reads}, endpoints {}, private data {} B",
        size(info.max_message_size.into()),
        info.max_queue_depth,
        info.max_segments,
        info.max_endpoints,
        info.max_private_data,
    );
    text.extend(info.max_inline.map(|bytes| format!(", inline {bytes} B")));
    text.extend(info.max_datagram.map(|bytes| format!(", UD datagram {bytes} B")));
    text
}
