//! The `DAPL_*` variables. The stock provider reads junk as 0 and says nothing.

use std::{ffi::OsString, ops::RangeInclusive};

use super::{Finding, Level};
use crate::{conf, output};

const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const POSITIVE: RangeInclusive<u32> = 1..=i32::MAX as u32;

/// Those that daplrs and the stock cma provider read.
const NUMBERS: [(&str, RangeInclusive<u32>); 13] = [
    ("DAPL_MAX_INLINE", 0..=0xffff),
    ("DAPL_WR_MAX", ANY),
    ("DAPL_CM_TOS", 0..=255),
    ("DAPL_CM_ARP_TIMEOUT_MS", POSITIVE),
    ("DAPL_CM_ARP_RETRY_COUNT", POSITIVE),
    ("DAPL_CM_ROUTE_TIMEOUT_MS", POSITIVE),
    ("DAPL_CM_ROUTE_RETRY_COUNT", POSITIVE),
    ("DAPL_IB_MTU", 256..=4096),
    ("DAPL_DBG_TYPE", ANY),
    ("DAPL_DBG_LEVEL", ANY),
    ("DAPL_DBG_DEST", 0..=3),
    ("DAT_DBG_TYPE", ANY),
    ("DAT_DBG_DEST", 0..=3),
];

/// Those that mean something to other stock providers only, or to none.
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
    if let Some((_, range)) = NUMBERS.iter().find(|(known, _)| *known == name) {
        if number(value).is_some_and(|number| range.contains(&number)) {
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
    let known = NUMBERS.iter().map(|(name, _)| *name).chain(["DAT_OVERRIDE"]);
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

/// As C spells it: decimal, `0x` hexadecimal or `0` octal.
fn number(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(&text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}
