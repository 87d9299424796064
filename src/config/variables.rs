//! The `DAPL_*` environment variables. They are read at each open.

use std::{env, ops::RangeInclusive};

use parking_lot::Mutex;

/// A numeric variable. Junk and values out of range give one warning and the default.
pub struct Variable {
    name: &'static str,
    default: u32,
    range: RangeInclusive<u32>,
    help: &'static str,
}

macro_rules! variables {
    ($($name:ident = $default:expr, $range:expr, $help:literal;)*) => {
        $(#[doc = $help] pub const $name: Variable =
            Variable { name: stringify!($name), default: $default, range: $range, help: $help };)*
        #[cfg(test)]
        const ALL: &[Variable] = &[$($name),*];
    };
}

const POSITIVE: RangeInclusive<u32> = 1..=i32::MAX as u32;

variables! {
    DAPL_MAX_INLINE = 64, 0..=u32::MAX,
        "Sends and RDMA writes of up to this many bytes are copied at post time; 0 turns that off";
    DAPL_WR_MAX = 0, 0..=u32::MAX,
        "Lowers the number of operations that one queue may hold; 0 leaves the device's limit";
    DAPL_CM_TOS = 0, 0..=255, "Type of service of outgoing connections; 0 leaves it alone";
    DAPL_CM_ARP_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve an address";
    DAPL_CM_ARP_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve an address";
    DAPL_CM_ROUTE_TIMEOUT_MS = 4000, POSITIVE, "Milliseconds for one attempt to resolve a route";
    DAPL_CM_ROUTE_RETRY_COUNT = 15, POSITIVE, "Attempts to resolve a route";
    DAPL_IB_MTU = 4096, 256..=4096, "Lowers the MTU that the attribute DAT_IB_TRANSPORT_MTU reports";
    DAPL_DBG_TYPE = 3, 0..=u32::MAX, "Mask of what is logged";
    DAPL_DBG_LEVEL = 0, 0..=u32::MAX, "A second mask, added to the first";
    DAPL_DBG_DEST = 1, 0..=3, "Where the log goes: 1 standard error, 2 syslog, 3 both";
}

impl Variable {
    pub fn read(&self) -> u32 {
        let Some(text) = env::var_os(self.name) else { return self.default };
        let text = text.to_string_lossy();
        self.parse(&text).unwrap_or_else(|| {
            let Self { name, default, range, help } = self;
            let (low, high) = (range.start(), range.end());
            warn_once(format!(
                "{name}={text:?} is not a number from {low} to {high}; using {default}. {help}"
            ));
            *default
        })
    }

    /// Numbers are spelled as in C: decimal, `0x` hexadecimal or `0` octal.
    fn parse(&self, text: &str) -> Option<u32> {
        let (digits, radix) = match text.trim() {
            hex if hex.starts_with("0x") || hex.starts_with("0X") => (&hex[2..], 16),
            octal if octal.starts_with('0') => (octal, 8),
            decimal => (decimal, 10),
        };
        u32::from_str_radix(digits, radix).ok().filter(|value| self.range.contains(value))
    }
}

/// Warns about a setting once in a process, however often the adapter is opened.
pub fn warn_once(warning: String) {
    static GIVEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock();
    if !given.contains(&warning) {
        log::warn!("{warning}");
        given.push(warning);
    }
}

/// How patiently one step of connecting is tried.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub timeout_ms: u32,
    pub attempts: u32,
}

/// The variables that shape an adapter.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    max_inline: u32,
    pub max_depth: Option<u32>,
    pub max_mtu: u32,
    pub type_of_service: Option<u8>,
    pub address: Patience,
    pub route: Patience,
}

impl Tuning {
    pub fn from_environment() -> Self {
        let patience = |timeout: Variable, attempts: Variable| Patience {
            timeout_ms: timeout.read(),
            attempts: attempts.read(),
        };
        Self {
            max_inline: DAPL_MAX_INLINE.read(),
            max_depth: Some(DAPL_WR_MAX.read()).filter(|&depth| depth != 0),
            max_mtu: 1 << DAPL_IB_MTU.read().ilog2(),
            type_of_service: u8::try_from(DAPL_CM_TOS.read()).ok().filter(|&tos| tos != 0),
            address: patience(DAPL_CM_ARP_TIMEOUT_MS, DAPL_CM_ARP_RETRY_COUNT),
            route: patience(DAPL_CM_ROUTE_TIMEOUT_MS, DAPL_CM_ROUTE_RETRY_COUNT),
        }
    }

    /// The inline size to use. `granted` says how much of a wish `device` can meet.
    pub fn inline_size(&self, device: &str, granted: impl FnOnce(u32) -> u32) -> u32 {
        let (wanted, size) = (self.max_inline, granted(self.max_inline));
        if size < wanted && env::var_os(DAPL_MAX_INLINE.name).is_some() {
            warn_once(format!(
                "DAPL_MAX_INLINE={wanted} is above the limit of {device}; using {size}"
            ));
        }
        size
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
        let manual = include_str!("../../docs/configuration.md");
        for Variable { name, default, help, .. } in ALL {
            let row = format!("| `{name}` | {default} | {help} |");
            assert!(manual.contains(&row), "docs/configuration.md lacks\n{row}");
            let item = format!(".BR {name} \" [{default}]\"\n{help}.");
            assert!(include_str!("../../docs/daplrs.7").contains(&item), "daplrs.7 lacks\n{item}");
        }
    }
}
