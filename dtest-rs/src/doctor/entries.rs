//! dat.conf: its mistakes, and each entry tried on this node.

use std::{fs, path::Path};

use dat_conf::{Api, ConfFile, Entry, Fallback, Manager, OUR_LIBRARY, Provider};
use rdma_node::{IWARP, Node};

use super::{Finding, Level};
use crate::{
    conf,
    dat::AdapterInfo,
    installation, output,
    probe::{self, Obstacle, Refusal},
};

/// Some programs list no more entries than this.
const LISTED: usize = 64;
/// More findings of one kind than this become one.
const FEW: usize = 3;

/// Distributions keep dat.conf in /etc or in /etc/rdma, and each libdat2 reads only one of them.
pub fn stray_files(path: &Path) -> Option<Finding> {
    let folder = path.parent().filter(|_| path.ends_with("dat.conf"))?;
    let other = match folder.ends_with("rdma") {
        true => folder.with_file_name("dat.conf"),
        false => folder.join("rdma/dat.conf"),
    };
    let its_text = fs::read(&other).ok()?;
    let (other, shown) = (other.display(), path.display());
    let text = format!("libdat2 does not read {other}, only {shown}; move its entries there");
    (fs::read(path).ok() != Some(its_text)).then(|| Finding::new(Level::Warning, text))
}

/// Gives the names of the entries that work.
pub fn check(file: &ConfFile, node: &Node, all: &mut Vec<Finding>) -> Vec<String> {
    let mistakes = conf::mistakes(file);
    let is_explained = |line| mistakes.iter().any(|m| m.line == line && m.is_fatal);
    let crash = file.lines.iter().find(|line| line.aborts_libdat2).map(|line| line.number);
    let (mut findings, mut usable, mut absent) = (Vec::new(), Vec::new(), Vec::new());

    for (line, entry, outcome) in probe::survey(file, node) {
        let name = output::printable(entry.name.as_bytes());
        match outcome {
            Err(_) if is_explained(line) => {}
            Err(refusal) if refusal.obstacle == Obstacle::Hardware => {
                absent.push((line, entry, refusal))
            }
            Err(refusal) => findings.push(refused(entry, &refusal, node).at(line)),
            Ok(_) if crash.is_some() => {
                let text = format!("{name} would open, if libdat2 did not crash on this file");
                findings.push(Finding::new(Level::Note, text).at(line));
            }
            Ok(info) => {
                findings.push(
                    Finding::new(Level::Ok, format!("{name} opens: {info}; {}", info.library))
                        .at(line),
                );
                findings.extend(too_late(file, line, entry));
                if let Some(finding) = wrong_fabric(entry, &info) {
                    findings.push(finding.at(line));
                } else if info.fabric.as_deref() == Some(IWARP)
                    && info.flow.as_deref() != Some("credits")
                {
                    findings.push(without_credits(entry).at(line));
                }
                usable.push(name);
            }
        }
    }
    findings.extend(other_version(file));
    // Distributions ship lines for every adapter. If there are few, they are the user's own.
    let (stock, own): (Vec<_>, _) = absent.into_iter().partition(|(_, entry, _)| entry.is_stock());
    for (group, kind) in [(stock, "stock entries"), (own, "entries")] {
        if group.len() <= FEW {
            findings.extend(group.iter().map(|(line, entry, r)| refused(entry, r, node).at(*line)));
        } else {
            let text = format!("{} {kind} are for hardware that this node lacks", group.len());
            let lines = group.iter().map(|(line, ..)| *line).collect();
            findings.push(Finding { lines, ..Finding::new(Level::Note, text) });
        }
    }
    if file.lines.iter().all(|line| line.entry.is_none()) && !mistakes.iter().any(|m| m.is_fatal) {
        all.push(Finding::new(Level::Error, format!("{} has no entries", file.path.display())));
    }
    findings.extend(mistakes.into_iter().map(|mistake| {
        let level = if mistake.is_fatal { Level::Error } else { Level::Warning };
        Finding::new(level, mistake.text).at(mistake.line).write(mistake.fixed)
    }));
    findings.sort_by_key(|finding| finding.lines[0]);
    all.extend(merge_repeats(findings));
    usable.dedup();
    usable
}

/// One note for the entries that this run does not try.
fn other_version(file: &ConfFile) -> Option<Finding> {
    let (lines, entries): (Vec<_>, Vec<_>) = conf::for_other_version(file).unzip();
    let version = entries.first()?.api.number();
    let text = format!("for DAT {version} programs; `dtest-rs doctor --dat {version}` tries those");
    Some(Finding { lines, ..Finding::new(Level::Note, text) })
}

/// A file with CRLF line ends has one mistake, not sixty.
fn merge_repeats(findings: Vec<Finding>) -> Vec<Finding> {
    let is_common = |text: &str| findings.iter().filter(|other| other.text == text).count() > FEW;
    let common: Vec<_> = findings.iter().map(|finding| is_common(&finding.text)).collect();
    let mut merged: Vec<Finding> = Vec::new();
    for (finding, is_common) in findings.into_iter().zip(common) {
        match merged.iter_mut().find(|first| is_common && first.text == finding.text) {
            Some(first) => first.lines.extend(finding.lines),
            None => merged.push(finding),
        }
    }
    merged
}

fn refused(entry: &Entry, refusal: &Refusal, node: &Node) -> Finding {
    let fixed = match refusal.obstacle {
        Obstacle::Hardware => Some(relocate(entry, node)),
        // Another vendor's parameters would mean nothing to the libraries that we know.
        Obstacle::Library if !entry.version.starts_with("dapl") => None,
        // No other library can talk to the peers of mcm, or of the scm of DAT 1.2.
        Obstacle::Library if matches!(entry.fallback(), Fallback::Refused(_)) => None,
        Obstacle::Library => Some(relink(entry)),
        Obstacle::Shadowed => Some(Entry { name: format!("{}-2", entry.name), ..entry.clone() }),
        Obstacle::Parameters | Obstacle::Provider => None,
    };
    let text = format!("{} does not open: {}", entry.name, refusal.reason);
    let fixed = fixed.filter(|fixed| fixed != entry);
    Finding::new(Level::Error, output::printable(text.as_bytes())).write(fixed)
}

/// The entry on hardware that this node does have.
fn relocate(entry: &Entry, node: &Node) -> Entry {
    let ours = |parameters: &str| {
        let library =
            if entry.is_stock() { installation::provider() } else { entry.library.clone() };
        let ours = Entry::ours(&entry.name, &library, parameters).for_api(entry.api);
        Entry { thread_safe: entry.thread_safe, ..ours }
    };
    let at = |place| Entry {
        parameters: entry.parameters.replacen(entry.place(), place, 1),
        ..entry.clone()
    };
    let ready = node.entries(OUR_LIBRARY);
    if entry.is_tcp() {
        let names = node.interfaces.iter().filter(|i| !i.addresses.is_empty());
        return at(
            conf::nearest(entry.place(), names.map(|i| i.name.as_str())).unwrap_or("127.0.0.1")
        );
    }
    if matches!(entry.manager(), Some(Manager::Scm | Manager::Ucm)) {
        let ports = node.ib_transport_ports();
        let names = || ports.iter().map(|(device, _)| device.name.as_str());
        if let Some(device) = conf::nearest(entry.place(), names()).or(names().next()) {
            return at(device);
        }
    }
    let Some(first) = ready.first() else { return ours("127.0.0.1 0 transport=tcp") };
    let is_cma = |entry: &&Entry| entry.manager() == Some(Manager::Cma);
    if !is_cma(&entry) || !is_cma(&first) {
        return ours(&first.parameters);
    }
    let near = conf::nearest(entry.place(), ready.iter().filter(is_cma).map(Entry::place));
    at(near.unwrap_or(first.place()))
}

/// The entry with the library that was probably meant.
fn relink(entry: &Entry) -> Entry {
    let stock: &[_] = match entry.api {
        Api::DAT_1_2 => &["libdaplcma.so.1"],
        _ => &["libdaplofa.so.2", "libdaploscm.so.2", "libdaploucm.so.2"],
    };
    let file = entry.library.rsplit('/').next().unwrap_or_default();
    match conf::nearest(file, stock.iter().copied()).filter(|near| *near != entry.library) {
        Some(near) if entry.provider() != Provider::Ours => {
            Entry { library: near.into(), ..entry.clone() }
        }
        _ => entry.clone().moved_to(&installation::provider()),
    }
}

fn too_late(file: &ConfFile, line: usize, entry: &Entry) -> Option<Finding> {
    let mut listed: Vec<(usize, &Entry)> = Vec::new();
    for (number, other) in file.entries().filter(|(number, e)| *number <= line && e.is_listed()) {
        if listed.iter().all(|(_, earlier)| earlier.key() != other.key()) {
            listed.push((number, other));
        }
    }
    let text = format!(
        "this is entry {}, past the {LISTED}th, and some programs list no more; move it above \
         line {}",
        listed.len(),
        listed.get(LISTED - 1)?.0,
    );
    (listed.len() > LISTED)
        .then(|| Finding::new(Level::Warning, text).at(line).write([entry.clone()]))
}

/// The stock scm and ucm open on fabrics on which they cannot connect.
fn wrong_fabric(entry: &Entry, info: &AdapterInfo) -> Option<Finding> {
    if info.is_scm_or_ucm() && info.fabric.as_deref() == Some(IWARP) {
        let text = "scm and ucm cannot connect on iWARP; `dtest-rs conf` prints a line that can";
        return Some(Finding::new(Level::Warning, text));
    }
    let fixed = || entry.clone().moved_to(&installation::provider());
    info.why_ucm_cannot_connect().map(|why| Finding::new(Level::Warning, why).write([fixed()]))
}

fn without_credits(entry: &Entry) -> Finding {
    let text = "on iWARP a program loses its connection if its server sends first, or if a send \
        finds no receive; flow=credits on both ends prevents both";
    let words = entry.parameters.split_whitespace().filter(|word| !word.starts_with("flow="));
    let parameters = words.chain(["flow=credits"]).collect::<Vec<_>>().join(" ");
    let library = if entry.provider() == Provider::Ours {
        entry.library.clone()
    } else {
        installation::provider()
    };
    Finding::new(Level::Note, text)
        .write([Entry { parameters, ..entry.clone() }.moved_to(&library)])
}
