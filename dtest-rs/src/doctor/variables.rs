//! The `DAPL_*` and `DAPLRS_*` variables. The stock provider reads junk as 0 and says nothing.

use std::{
    env,
    ffi::OsString,
    ops::RangeInclusive,
    path::{self, Path},
};

use dat_conf::variables::{
    self, DAPL_IB_PKEY, DAPL_SCM_NETDEV, DAPLRS_ENTRY, DAPLRS_LOG_FILE, DAPLRS_MPI_IGNORE_MEMLOCK,
    DAPLRS_STAT, parse_number, parse_switch,
};
use rdma_node::Node;
use rustix::fs::{Access, access};

use super::{Finding, Level};
use crate::{conf, output};

/// The numeric variables that libdat2 itself reads, with their ranges.
const REGISTRY: [(&str, RangeInclusive<u32>); 2] =
    [("DAT_DBG_TYPE", 0..=u32::MAX), ("DAT_DBG_DEST", 0..=3)];

/// Variables that daplrs does not act on. These and the next are never reported as a misspelling of
/// another.
const INERT: [&str; 4] =
    ["DAPL_MAX_CM_RESPONSE_TIME", "DAPL_MAX_CM_RETRIES", "DAPL_LOOPBACK", "DAPL_DBG_SYS_MEM"];

/// Variables that tune the stock ucm, and that have no counterpart in ours.
const STOCK_UCM: [&str; 4] =
    ["DAPL_UCM_TX_BURST", "DAPL_UCM_TIMER", "DAPL_UCM_ENTRY_BITS", "DAPL_UCM_CQ_SIZE"];

/// The variables that hold no number.
const OTHERS: [&str; 6] = [
    "DAT_OVERRIDE",
    DAPL_SCM_NETDEV,
    DAPLRS_STAT,
    DAPLRS_LOG_FILE,
    DAPLRS_ENTRY,
    DAPLRS_MPI_IGNORE_MEMLOCK,
];

/// Each variable's name and value, fit to be printed, in the order of the names.
pub fn environment() -> Vec<(String, String)> {
    let text = |text: OsString| output::printable(text.as_encoded_bytes());
    let mut variables: Vec<_> =
        env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    variables.sort();
    variables
}

pub fn check(environment: &[(String, String)], node: &Node) -> Vec<Finding> {
    environment.iter().filter_map(|(name, value)| judge(name, value, node)).collect()
}

fn judge(name: &str, value: &str, node: &Node) -> Option<Finding> {
    let setting = format!("{name}={value}");
    if let Some((_, range)) = numeric().find(|(known, _)| *known == name) {
        if parse_number(value).is_some_and(|number| range.contains(&number)) {
            return Some(Finding::new(Level::Ok, setting));
        }
        let (low, high) = (range.start(), range.end());
        let (level, effect) = match name == DAPL_IB_PKEY.name {
            true => (Level::Error, "daplrs opens no scm or ucm entry"),
            false => (Level::Warning, "daplrs warns and goes on"),
        };
        let text = format!(
            "{setting} is not a number from {low} to {high}: {effect}, and the stock provider \
             silently misreads it"
        );
        let finding = Finding::new(level, text);
        let is_error = level == Level::Error;
        return Some(if is_error { finding.remedy(format!("Correct {name}")) } else { finding });
    }
    if name == DAPL_SCM_NETDEV {
        let interface = value.trim();
        return (!interface.is_empty()).then(|| scm_interface(&setting, interface, node));
    }
    if let Some(finding) = our_own(name, value, &setting) {
        return Some(finding);
    }
    if STOCK_UCM.contains(&name) {
        let text = format!("{setting} has no effect on daplrs, only on the stock ucm");
        return Some(Finding::new(Level::Note, text));
    }
    if name == "DAT_OVERRIDE" {
        return Some(Finding::new(Level::Note, format!("{setting} replaces /etc/dat.conf")));
    }
    let known = numeric().map(|(name, _)| name).chain(OTHERS);
    match conf::nearest(name, known) {
        Some(near) if !INERT.contains(&name) => Some(Finding::new(
            Level::Warning,
            format!("{setting} has no effect; a slip for {near}?"),
        )),
        _ if name.starts_with("DAPLRS_") => {
            Some(Finding::new(Level::Warning, format!("{setting} is not a variable of daplrs")))
        }
        _ => name.starts_with("DAPL_").then(|| {
            Finding::new(Level::Note, format!("{setting} has no effect on daplrs or on stock cma"))
        }),
    }
}

/// `None` if `name` is not one of the `DAPLRS_*` variables.
fn our_own(name: &str, value: &str, setting: &str) -> Option<Finding> {
    let (level, effect) = match name {
        DAPLRS_STAT => match parse_switch(value) {
            Some(false) => (Level::Note, ": `dtest-rs stat` cannot see such a process".into()),
            None if !value.trim().is_empty() => {
                (Level::Warning, " is neither on nor off: daplrs warns and takes on".into())
            }
            _ => (Level::Ok, String::new()),
        },
        DAPLRS_LOG_FILE => log_file(value),
        DAPLRS_MPI_IGNORE_MEMLOCK if value != "1" => (Level::Note, " has no effect; 1 has".into()),
        DAPLRS_MPI_IGNORE_MEMLOCK | DAPLRS_ENTRY => (Level::Ok, String::new()),
        _ => return None,
    };
    Some(Finding::new(level, format!("{setting}{effect}")))
}

fn log_file(prefix: &str) -> (Level, String) {
    if prefix.is_empty() {
        return (Level::Ok, ": the log goes to standard error".into());
    }
    let name = if prefix.ends_with('/') { "daplrs" } else { "" };
    let file = format!("{prefix}{name}.HOST.PID");
    let file = path::absolute(&file).unwrap_or(file.into());
    let folder = file.parent().unwrap_or(Path::new("/"));
    // With the dot, a file that is no folder is refused too.
    match access(folder.join("."), Access::WRITE_OK) {
        Ok(()) => (Level::Ok, format!(": the log goes to {}", file.display())),
        Err(error) => (
            Level::Warning,
            format!(
                ": cannot write in {}: {error}; the log goes to standard error",
                folder.display()
            ),
        ),
    }
}

fn scm_interface(setting: &str, name: &str, node: &Node) -> Finding {
    let mut addresses = node.interface(name).into_iter().flat_map(|interface| &interface.addresses);
    match addresses.find(|address| address.is_ipv4()) {
        Some(address) => Finding::new(Level::Ok, format!("{setting}: scm's address is {address}")),
        None => Finding::new(
            Level::Error,
            format!("{setting} names no interface that has an IPv4 address, so no scm entry opens"),
        )
        .remedy(format!("Correct {DAPL_SCM_NETDEV}")),
    }
}

/// The name and range of each numeric variable of daplrs and of libdat2.
fn numeric() -> impl Iterator<Item = (&'static str, RangeInclusive<u32>)> {
    variables::ALL.iter().map(|variable| (variable.name, variable.range.clone())).chain(REGISTRY)
}
