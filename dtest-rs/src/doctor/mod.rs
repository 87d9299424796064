//! `dtest-rs doctor`: everything that commonly keeps DAT from working on a node.

mod entries;
mod host;
mod mpi;
mod variables;

use std::path::{Path, PathBuf};

use dat_conf::{ConfFile, Dialect, Entry};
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
    /// What the last line says to do, if this finding is what keeps the node from working.
    #[serde(skip)]
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Diagnosis {
    file: PathBuf,
    registry: &'static Registry,
    findings: Vec<Finding>,
    /// The entries that open, on an interface that is up.
    usable: Vec<String>,
}

impl Finding {
    fn new(level: Level, text: impl Into<String>) -> Self {
        Self { level, lines: Vec::new(), text: text.into(), corrected: Vec::new(), remedy: None }
    }

    fn at(self, line: usize) -> Self {
        Self { lines: vec![line], ..self }
    }

    fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    fn write(self, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { corrected: entries.into_iter().map(|entry| entry.to_string()).collect(), ..self }
    }
}

/// Whether any entry is usable.
pub fn main(args: &InspectArgs) -> bool {
    let (node, path) = (Node::discover(), conf::path(args.file.as_deref()));
    let registry = registry::in_use();
    let about_registry = format!("registry: {registry}");
    let mut findings = vec![match registry.path {
        Some(_) => Finding::new(Level::Ok, about_registry),
        None => Finding::new(Level::Error, about_registry)
            .remedy("Install a registry: `make install` and the packages of daplrs have one"),
    }];
    let environment = variables::environment();
    findings.extend(host::check(&node));
    findings.extend(variables::check(&environment, &node));
    findings.extend(entries::stray_files(&path));
    let (file, usable) = match conf::as_served(args.file.as_deref(), &node) {
        Ok(file) => {
            let usable = entries::check(&file, &node, &mut findings);
            (file, usable)
        }
        Err(failure) => {
            findings.push(unreadable(&path, failure.error));
            (ConfFile::parse(path.clone(), &[], Dialect::Stock), Vec::new())
        }
    };
    let names: Vec<_> = environment.into_iter().map(|(name, _)| name).collect();
    let about_mpi = mpi::check(&names, &file, &usable);
    let mut usable: Vec<_> =
        usable.iter().map(|it| output::printable(it.entry.name.as_bytes())).collect();
    usable.dedup();
    let last_line = last_line(&usable, &findings, &about_mpi, &node);
    findings.extend(about_mpi);

    let diagnosis =
        Diagnosis { file: path.to_string_lossy().into_owned().into(), registry, findings, usable };
    if args.json {
        output::json(&diagnosis)
    } else {
        print(&diagnosis);
        output::line(format_args!("\n{}", output::printable(last_line.as_bytes())));
    }
    !diagnosis.usable.is_empty()
}

fn unreadable(path: &Path, error: String) -> Finding {
    let finding = Finding::new(Level::Error, error);
    let is_overridden = std::env::var_os("DAT_OVERRIDE").is_some_and(|named| named == path);
    match path.try_exists() {
        Ok(false) if is_overridden => finding.remedy("Correct DAT_OVERRIDE, or unset it"),
        Ok(false) => finding,
        _ => {
            finding.remedy(format!("Make {} a text file that every user can read", path.display()))
        }
    }
}

/// The verdict, and the next thing to do.
fn last_line(
    usable: &[String],
    findings: &[Finding],
    about_mpi: &[Finding],
    node: &Node,
) -> String {
    let remedy = |findings: &[Finding]| {
        let with_remedy = findings.iter().filter(|finding| finding.remedy.is_some());
        with_remedy.min_by_key(|finding| finding.level != Level::Error)?.remedy.clone()
    };
    let Some(first) = usable.first() else {
        let remedy = remedy(findings).unwrap_or_else(|| match node.devices.is_empty() {
            true => conf::TCP_ADVICE.into(),
            false => "`dtest-rs conf` prints lines for this node's devices".into(),
        });
        return format!("No entry is usable. {remedy}.");
    };
    let count = output::count(usable.len(), "entry is", "entries are");
    match remedy(about_mpi) {
        Some(remedy) => format!("{count} usable, but Intel MPI will not start on DAPL. {remedy}."),
        None => {
            let name = shlex::try_quote(first).unwrap_or_default();
            let version = if registry::is_dat_1() { " --dat 1.2" } else { "" };
            format!("{count} usable. Next: dtest-rs --loopback -P {name}{version}")
        }
    }
}

fn print(Diagnosis { file, findings, .. }: &Diagnosis) {
    for Finding { level, lines, text, corrected, .. } in findings {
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
}
