//! The `DAPL_*` variables. The stock provider reads junk as 0 and says nothing.

use std::{ffi::OsString, ops::RangeInclusive};

use dat_conf::variables::{self, parse_number};

use super::{Finding, Level};
use crate::{conf, output};

/// The numeric variables that libdat2 itself reads, with their ranges.
const REGISTRY: [(&str, RangeInclusive<u32>); 2] =
    [("DAT_DBG_TYPE", 0..=u32::MAX), ("DAT_DBG_DEST", 0..=3)];

/// Variables that neither daplrs nor the stock cma provider acts on. They are never reported as a
/// misspelling of another.
const INERT: [&str; 14] = [
    "DAPL_IB_PKEY",
    "DAPL_IB_SL",
    "DAPL_MAX_CM_RESPONSE_TIME",
    "DAPL_MAX_CM_RETRIES",
    "DAPL_LOOPBACK",
    "DAPL_DBG_SYS_MEM",
    "DAPL_SCM_NETDEV",
    "DAPL_ACK_RETRY",
    "DAPL_ACK_TIMER",
    "DAPL_RNR_RETRY",
    "DAPL_RNR_TIMER",
    "DAPL_GLOBAL_ROUTING",
    "DAPL_HOP_LIMIT",
    "DAPL_TCLASS",
];

pub fn check(environment: impl Iterator<Item = (OsString, OsString)>) -> Vec<Finding> {
    let text = |text: OsString| output::printable(text.as_encoded_bytes());
    let mut variables: Vec<_> =
        environment.map(|(name, value)| (text(name), text(value))).collect();
    variables.sort();
    variables.iter().filter_map(|(name, value)| judge(name, value)).collect()
}

fn judge(name: &str, value: &str) -> Option<Finding> {
    let setting = format!("{name}={value}");
    if let Some((_, range)) = numeric().find(|(known, _)| *known == name) {
        if parse_number(value).is_some_and(|number| range.contains(&number)) {
            return Some(Finding::new(Level::Ok, setting));
        }
        let (low, high) = (range.start(), range.end());
        let text = format!(
            "{setting} is not a number from {low} to {high}: daplrs warns and goes on, and the \
             stock provider silently misreads it"
        );
        return Some(Finding::new(Level::Warning, text));
    }
    if name == "DAT_OVERRIDE" {
        return Some(Finding::new(Level::Note, format!("{setting} replaces /etc/dat.conf")));
    }
    let known = numeric().map(|(name, _)| name).chain(["DAT_OVERRIDE"]);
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

/// The name and range of each numeric variable of daplrs and of libdat2.
fn numeric() -> impl Iterator<Item = (&'static str, RangeInclusive<u32>)> {
    variables::ALL.iter().map(|variable| (variable.name, variable.range.clone())).chain(REGISTRY)
}
