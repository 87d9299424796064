//! The `DAPL_*` environment variables that daplrs reads.

use std::ops::RangeInclusive;

/// An environment variable that holds a number.
pub struct Variable {
    pub name: &'static str,
    pub default: u32,
    pub range: RangeInclusive<u32>,
    /// The manual's description, without a final full stop.
    pub help: &'static str,
}

macro_rules! variables {
    ($($name:ident = $default:expr, $range:expr, $help:literal;)*) => {
        $(#[doc = $help] pub const $name: Variable =
            Variable { name: stringify!($name), default: $default, range: $range, help: $help };)*
        /// Every variable. After a change here, `make tables` updates the manual.
        pub const ALL: &[Variable] = &[$($name),*];
    };
}

const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const POSITIVE: RangeInclusive<u32> = 1..=i32::MAX as u32;

variables! {
    DAPL_MAX_INLINE = 64, ANY,
        "Sends and RDMA writes of up to this many bytes are copied at post time; 0 turns that off. On scm the default is 200";
    DAPL_WR_MAX = 0, ANY,
        "Lowers the number of operations that one queue may hold; 0 leaves the device's limit";
    DAPL_CM_TOS = 0, 0..=255,
        "The IP type of service of outgoing connections; 0 leaves the system's default";
    DAPL_CM_ARP_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve an address";
    DAPL_CM_ARP_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve an address";
    DAPL_CM_ROUTE_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve a route";
    DAPL_CM_ROUTE_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve a route";
    DAPL_IB_MTU = 4096, 256..=4096,
        "Lowers the MTU that the attribute DAT_IB_TRANSPORT_MTU reports. On scm and ucm it also lowers the path MTU and the size of a UD message";
    DAPL_IB_PKEY = 0, 0..=0xffff,
        "scm and ucm: the partition key, with its membership bit, such as 0x8001; 0 takes the port's first. The open fails if the port lacks the key, or if this is no number";
    DAPL_IB_SL = 0, 0..=15, "scm and ucm: the service level of every path";
    DAPL_ACK_TIMER = 20, 0..=31,
        "scm and ucm: a packet is sent again after 4.096 microseconds times 2 to this power, or after the device's own delay if that is longer; 0 waits for ever";
    DAPL_ACK_RETRY = 7, 0..=7, "scm and ucm: how often an unacknowledged packet is sent again";
    DAPL_RNR_TIMER = 12, 0..=31,
        "scm and ucm: how long a sender is asked to wait when no receive is posted, as a verbs code; 12 is 0.64 milliseconds";
    DAPL_RNR_RETRY = 7, 0..=7,
        "scm and ucm: how often a send that found no receive is sent again; 7 is for ever";
    DAPL_GLOBAL_ROUTING = 0, ANY,
        "scm and ucm: unless 0, connections on InfiniBand use a global routing header, as those on RoCE always do";
    DAPL_HOP_LIMIT = 255, 0..=255, "scm and ucm: the hop limit in a global routing header";
    DAPL_TCLASS = 0, 0..=255, "scm and ucm: the traffic class in a global routing header";
    DAPL_UCM_RETRY = 10, 1..=255,
        "ucm: how often a request or a reply is sent. The time since the first send doubles with each";
    DAPL_UCM_REP_TIME = 800, POSITIVE,
        "ucm: milliseconds within which a request is first sent again; 16000 in a large job";
    DAPL_UCM_RTU_TIME = 800, POSITIVE,
        "ucm: milliseconds within which a reply is first sent again; 16000 in a large job";
    DAPL_UCM_DREP_TIME = 200, POSITIVE,
        "ucm: milliseconds within which a disconnect request is first sent again, and for which closing an adapter waits once the answers have stopped; 400 in a large job";
    DAPL_UCM_DREQ_RETRY = 9, 0..=254,
        "ucm: how often a disconnect request is sent again. No call waits for that";
    DAPL_UCM_WAIT_TIME = 60000, ANY, "ucm: milliseconds for which a connection that has ended is remembered";
    DAPL_UCM_QP_SIZE = 500, 1..=65536,
        "ucm: how many connection messages can wait to be read, each in 256 bytes of locked memory; 5000 in a large job";
    DAPL_UCM_ARRAY_BITS = 18, 1..=24, "ucm: an adapter has at most 2 to this power of connections";
    DAPL_NETWORK_NODES = 32, POSITIVE, "ucm: the number of nodes in the job";
    DAPL_NETWORK_PPN = 32, POSITIVE, "ucm: the number of processes on each node";
    DAPL_NETWORK_PROCESS_NUM = 0, ANY,
        "ucm: the number of processes in the job; 0 takes the product of the two above";
    DAPL_NETWORK_TRESHOLD = 1024, ANY, "ucm: a job with more processes than this is a large job";
    DAPL_DBG_TYPE = 3, ANY, "A bit mask that selects what is logged; 3 is errors and warnings";
    DAPL_DBG_LEVEL = 0, ANY, "More bits to log, in addition to those of DAPL_DBG_TYPE";
    DAPL_DBG_DEST = 1, 0..=3, "Where the log goes: 0 nowhere, 1 standard error, 2 syslog, 3 both";
}

/// The network interface whose IPv4 address is scm's IA address.
pub const DAPL_SCM_NETDEV: &str = "DAPL_SCM_NETDEV";
/// `off` keeps the process from answering `dtest-rs stat`.
pub const DAPLRS_STAT: &str = "DAPLRS_STAT";
/// The start of the path of a file that takes the place of standard error for the log.
pub const DAPLRS_LOG_FILE: &str = "DAPLRS_LOG_FILE";
/// `1` makes the preloaded library tell Intel MPI that locked memory has no limit.
pub const DAPLRS_MPI_IGNORE_MEMLOCK: &str = "DAPLRS_MPI_IGNORE_MEMLOCK";
/// The entry that `dtest-rs env` chose, for a job script to pass to its program.
pub const DAPLRS_ENTRY: &str = "DAPLRS_ENTRY";

impl Variable {
    /// The value that `text` gives this variable. `None` if it is no number, or is out of range.
    pub fn parse(&self, text: &str) -> Option<u32> {
        parse_number(text).filter(|value| self.range.contains(value))
    }
}

/// Reads a number that is spelled as in C: decimal, `0x` hexadecimal or `0` octal.
pub fn parse_number(text: &str) -> Option<u32> {
    let (digits, radix) = match text.trim() {
        hex if hex.starts_with("0x") || hex.starts_with("0X") => (&hex[2..], 16),
        octal if octal.starts_with('0') => (octal, 8),
        decimal => (decimal, 10),
    };
    u32::from_str_radix(digits, radix).ok()
}

/// Reads `on`, `off`, `1` or `0`, in either case.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "on" | "1" => Some(true),
        "off" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelled_as_in_c() {
        for (text, value) in [("0", 0), ("64", 64), (" 64\r", 64), ("0x40", 64), ("0100", 64)] {
            assert_eq!(DAPL_MAX_INLINE.parse(text), Some(value), "{text:?}");
        }
    }

    #[test]
    fn junk_and_values_out_of_range_are_refused() {
        for text in ["", "lots", "64k", "-1", "0x", "08", "1.5", "256"] {
            assert_eq!(DAPL_CM_TOS.parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn the_manual_lists_every_variable_as_declared() {
        let manual = include_str!("../../../docs/configuration.md");
        for Variable { name, default, help, .. } in ALL {
            let row = format!("| `{name}` | {default} | {help} |");
            assert!(manual.contains(&row), "docs/configuration.md lacks\n{row}");
            let item = format!(".BR {name} \" [{default}]\"\n{help}.");
            assert!(
                include_str!("../../../docs/daplrs.7").contains(&item),
                "daplrs.7 lacks\n{item}"
            );
        }
    }
}
