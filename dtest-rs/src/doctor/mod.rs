//! `dtest-rs doctor`: everything that commonly keeps DAT from working on a node.

mod entries;
mod host;
mod variables;

use std::path::PathBuf;

use dat_conf::Entry;
use rdma_node::Node;
use serde::Serialize;

use crate::{
    cli::InspectArgs,
    conf, output,
    registry::{self, Registry},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    /// Of dat.conf.
    lines: Vec<usize>,
    text: String,
    /// The dat.conf lines to write instead; for several lines, those for the first.
    corrected: Vec<String>,
}

#[derive(Serialize)]
struct Diagnosis {
    file: PathBuf,
    registry: &'static Registry,
    findings: Vec<Finding>,
    /// The entries that open.
    usable: Vec<String>,
}

impl Finding {
    fn new(level: Level, text: impl Into<String>) -> Self {
        Self { level, lines: Vec::new(), text: text.into(), corrected: Vec::new() }
    }

    fn at(self, line: usize) -> Self {
        Self { lines: vec![line], ..self }
    }

    fn write(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { corrected: entries.into_iter().map(|entry| entry.to_string()).collect(), ..self }
    }
}

/// Whether any entry is usable.
pub fn main(args: &InspectArgs) -> bool {
    let (node, path) = (Node::discover(), conf::path(args.file.as_deref()));
    let registry = registry::in_use();
    let level = if registry.path.is_some() { Level::Ok } else { Level::Error };
    let mut findings = vec![Finding::new(level, format!("registry: {registry}"))];
    findings.extend(host::check(&node));
    findings.extend(variables::check(std::env::vars_os(), &node));
    findings.extend(entries::stray_files(&path));
    let usable = match conf::as_served(args.file.as_deref(), &node) {
        Ok(file) => entries::check(&file, &node, &mut findings),
        Err(failure) => {
            findings.push(Finding::new(Level::Error, failure.error));
            Vec::new()
        }
    };
    let diagnosis =
        Diagnosis { file: path.to_string_lossy().into_owned().into(), registry, findings, usable };
    if args.json {
        output::json(&diagnosis)
    } else {
        print(&diagnosis, &node)
    }
    !diagnosis.usable.is_empty()
}

fn print(Diagnosis { file, findings, usable, .. }: &Diagnosis, node: &Node) {
    for Finding { level, lines, text, corrected } in findings {
        let level = match level {
            Level::Ok => "ok",
            Level::Note => "note",
            Level::Warning => "warning",
            Level::Error => "error",
        };
        let place = match lines.is_empty() {
            true => String::new(),
            false => format!("{} {}: ", file.display(), output::lines(lines)),
        };
        output::line(format_args!("{level:8}{place}{text}"));
        let label = match lines[..] {
            [first, _, ..] => format!("line {first} should be:"),
            _ => "write:".into(),
        };
        for line in corrected {
            output::line(format_args!("{:8}{label} {}", "", output::printable(line.as_bytes())));
        }
    }
    output::line(match &usable[..] {
        [first, ..] => format!(
            "\n{} usable. Next: dtest-rs --loopback -P {first}{}",
            output::count(usable.len(), "entry is", "entries are"),
            if registry::is_dat_1() { " --dat 1.2" } else { "" }
        ),
        [] if node.devices.is_empty() => format!("\nNo entry is usable. {}.", conf::TCP_ADVICE),
        [] => "\nNo entry is usable. `dtest-rs conf` prints lines for this node's devices.".into(),
    });
}
