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
        "Sends and RDMA writes of up to this many bytes are copied at post time; 0 turns that off";
    DAPL_WR_MAX = 0, ANY,
        "Lowers the number of operations that one queue may hold; 0 leaves the device's limit";
    DAPL_CM_TOS = 0, 0..=255,
        "The IP type of service of outgoing connections; 0 leaves the system's default";
    DAPL_CM_ARP_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve an address";
    DAPL_CM_ARP_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve an address";
    DAPL_CM_ROUTE_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve a route";
    DAPL_CM_ROUTE_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve a route";
    DAPL_IB_MTU = 4096, 256..=4096, "Lowers the MTU that the attribute DAT_IB_TRANSPORT_MTU reports";
    DAPL_DBG_TYPE = 3, ANY, "A bit mask that selects what is logged; 3 is errors and warnings";
    DAPL_DBG_LEVEL = 0, ANY, "More bits to log, in addition to those of DAPL_DBG_TYPE";
    DAPL_DBG_DEST = 1, 0..=3, "Where the log goes: 0 nowhere, 1 standard error, 2 syslog, 3 both";
}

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
