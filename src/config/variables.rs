//! Reads the `DAPL_*` environment variables, which `dat_conf` declares. They are read at each open.

use std::env;

use crate::sys::GlobalMutex;

/// A variable of this process's environment.
pub struct Variable(dat_conf::variables::Variable);

macro_rules! variables {
    ($($name:ident),*) => {
        $(pub const $name: Variable = Variable(dat_conf::variables::$name);)*
    };
}

variables![
    DAPL_MAX_INLINE,
    DAPL_WR_MAX,
    DAPL_CM_TOS,
    DAPL_CM_ARP_TIMEOUT_MS,
    DAPL_CM_ARP_RETRY_COUNT,
    DAPL_CM_ROUTE_TIMEOUT_MS,
    DAPL_CM_ROUTE_RETRY_COUNT,
    DAPL_IB_MTU,
    DAPL_DBG_TYPE,
    DAPL_DBG_LEVEL,
    DAPL_DBG_DEST
];

impl Variable {
    /// A value that is no number, or is out of range, gives one warning and the default.
    pub fn read(&self) -> u32 {
        let dat_conf::variables::Variable { name, default, range, help } = &self.0;
        let Some(text) = env::var_os(name) else { return *default };
        let text = text.to_string_lossy();
        self.0.parse(&text).unwrap_or_else(|| {
            let (low, high) = (range.start(), range.end());
            warn_once(format!(
                "{name}={text:?} is not a number from {low} to {high}; using {default}. {help}"
            ));
            *default
        })
    }
}

/// Warns about a setting once in a process, however often the adapter is opened.
pub fn warn_once(warning: String) {
    static GIVEN: GlobalMutex<Vec<String>> = GlobalMutex::new(Vec::new());
    let mut given = GIVEN.lock();
    if !given.contains(&warning) {
        log::warn!("{warning}");
        given.push(warning);
    }
}

/// The timeout and the number of attempts for resolving an address or a route.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub timeout_ms: u32,
    pub attempts: u32,
}

/// The values of the variables when an adapter was opened.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    max_inline: u32,
    pub max_depth: Option<u32>,
    pub max_mtu: u32,
    pub type_of_service: Option<u8>,
    pub address: RetryPolicy,
    pub route: RetryPolicy,
}

impl Tuning {
    pub fn from_environment() -> Self {
        let policy = |timeout: Variable, attempts: Variable| RetryPolicy {
            timeout_ms: timeout.read(),
            attempts: attempts.read(),
        };
        Self {
            max_inline: DAPL_MAX_INLINE.read(),
            max_depth: Some(DAPL_WR_MAX.read()).filter(|&depth| depth != 0),
            max_mtu: 1 << DAPL_IB_MTU.read().ilog2(),
            type_of_service: u8::try_from(DAPL_CM_TOS.read()).ok().filter(|&tos| tos != 0),
            address: policy(DAPL_CM_ARP_TIMEOUT_MS, DAPL_CM_ARP_RETRY_COUNT),
            route: policy(DAPL_CM_ROUTE_TIMEOUT_MS, DAPL_CM_ROUTE_RETRY_COUNT),
        }
    }

    /// The inline size to use on `device`. `granted` lowers a requested size to the device's limit.
    pub fn inline_size(&self, device: &str, granted: impl FnOnce(u32) -> u32) -> u32 {
        let (wanted, size) = (self.max_inline, granted(self.max_inline));
        if size < wanted && env::var_os(DAPL_MAX_INLINE.0.name).is_some() {
            warn_once(format!(
                "DAPL_MAX_INLINE={wanted} is above the limit of {device}; using {size}"
            ));
        }
        size
    }
}
