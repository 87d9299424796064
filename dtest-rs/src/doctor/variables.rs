//! The `DAPL_*` variables. The stock provider reads junk as 0 and says nothing.

use std::{ffi::OsString, ops::RangeInclusive};

use dat_conf::variables::{self, DAPL_IB_PKEY, DAPL_SCM_NETDEV, parse_number};
use rdma_node::Node;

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

pub fn check(environment: impl Iterator<Item = (OsString, OsString)>, node: &Node) -> Vec<Finding> {
    let text = |text: OsString| output::printable(text.as_encoded_bytes());
    let mut variables: Vec<_> =
        environment.map(|(name, value)| (text(name), text(value))).collect();
    variables.sort();
    variables.iter().filter_map(|(name, value)| judge(name, value, node)).collect()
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
        return Some(Finding::new(level, text));
    }
    if name == DAPL_SCM_NETDEV {
        let interface = value.trim();
        return (!interface.is_empty()).then(|| scm_interface(&setting, interface, node));
    }
    if STOCK_UCM.contains(&name) {
        let text = format!("{setting} has no effect on daplrs, only on the stock ucm");
        return Some(Finding::new(Level::Note, text));
    }
    if name == "DAT_OVERRIDE" {
        return Some(Finding::new(Level::Note, format!("{setting} replaces /etc/dat.conf")));
    }
    let known = numeric().map(|(name, _)| name).chain(["DAT_OVERRIDE", DAPL_SCM_NETDEV]);
    match conf::nearest(name, known) {
        Some(near) if !INERT.contains(&name) => Some(Finding::new(
            Level::Warning,
            format!("{setting} has no effect; a slip for {near}?"),
        )),
        _ => name.starts_with("DAPL_").then(|| {
            Finding::new(Level::Note, format!("{setting} has no effect on daplrs or on stock cma"))
        }),
    }
}

fn scm_interface(setting: &str, name: &str, node: &Node) -> Finding {
    let mut addresses = node.interface(name).into_iter().flat_map(|interface| &interface.addresses);
    match addresses.find(|address| address.is_ipv4()) {
        Some(address) => Finding::new(Level::Ok, format!("{setting}: scm's address is {address}")),
        None => Finding::new(
            Level::Error,
            format!("{setting} names no interface that has an IPv4 address, so no scm entry opens"),
        ),
    }
}

/// The name and range of each numeric variable of daplrs and of libdat2.
fn numeric() -> impl Iterator<Item = (&'static str, RangeInclusive<u32>)> {
    variables::ALL.iter().map(|variable| (variable.name, variable.range.clone())).chain(REGISTRY)
}
