//! Reads the `DAPL_*` environment variables, which `dat_conf` declares. They are read at each open.

use std::env;

use super::Manager;
use crate::sys::GlobalMutex;

/// The default of `DAPL_MAX_INLINE` on scm, as with the stock provider.
const SCM_MAX_INLINE: u32 = 200;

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
    DAPL_IB_PKEY,
    DAPL_IB_SL,
    DAPL_ACK_TIMER,
    DAPL_ACK_RETRY,
    DAPL_RNR_TIMER,
    DAPL_RNR_RETRY,
    DAPL_GLOBAL_ROUTING,
    DAPL_HOP_LIMIT,
    DAPL_TCLASS,
    DAPL_UCM_RETRY,
    DAPL_UCM_REP_TIME,
    DAPL_UCM_RTU_TIME,
    DAPL_UCM_DREP_TIME,
    DAPL_UCM_DREQ_RETRY,
    DAPL_UCM_WAIT_TIME,
    DAPL_UCM_QP_SIZE,
    DAPL_UCM_ARRAY_BITS,
    DAPL_NETWORK_NODES,
    DAPL_NETWORK_PPN,
    DAPL_NETWORK_PROCESS_NUM,
    DAPL_NETWORK_TRESHOLD,
    DAPL_DBG_TYPE,
    DAPL_DBG_LEVEL,
    DAPL_DBG_DEST
];

impl Variable {
    /// A value that is no number, or is out of range, gives one warning and the default.
    pub fn read(&self) -> u32 {
        self.read_or(self.0.default)
    }

    /// [`Self::read`] with another default.
    pub fn read_or(&self, default: u32) -> u32 {
        let value = self.try_read().unwrap_or_else(|fault| {
            warn_once(format!("{fault}; using {default}. {}", self.0.help));
            None
        });
        value.unwrap_or(default)
    }

    /// `None` if the variable is not set. The error says what is wrong with its value.
    pub fn try_read(&self) -> Result<Option<u32>, String> {
        let dat_conf::variables::Variable { name, range, .. } = &self.0;
        let Some(text) = env::var_os(name) else { return Ok(None) };
        let (text, low, high) = (text.to_string_lossy(), range.start(), range.end());
        let fault = || format!("{name}={text:?} is not a number from {low} to {high}");
        self.0.parse(&text).map(Some).ok_or_else(fault)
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
    /// As it was asked for. See [`Self::inline_size`].
    pub max_inline: u32,
    pub max_depth: Option<u32>,
    pub max_mtu: u32,
    pub type_of_service: Option<u8>,
    pub address: RetryPolicy,
    pub route: RetryPolicy,
}

impl Tuning {
    pub fn from_environment(manager: Manager) -> Self {
        let policy = |timeout: Variable, attempts: Variable| RetryPolicy {
            timeout_ms: timeout.read(),
            attempts: attempts.read(),
        };
        Self {
            max_inline: match manager {
                Manager::Scm => DAPL_MAX_INLINE.read_or(SCM_MAX_INLINE),
                Manager::Cma | Manager::Ucm => DAPL_MAX_INLINE.read(),
            },
            max_depth: Some(DAPL_WR_MAX.read()).filter(|&depth| depth != 0),
            max_mtu: 1 << DAPL_IB_MTU.read().ilog2(),
            type_of_service: u8::try_from(DAPL_CM_TOS.read()).ok().filter(|&tos| tos != 0),
            address: policy(DAPL_CM_ARP_TIMEOUT_MS, DAPL_CM_ARP_RETRY_COUNT),
            route: policy(DAPL_CM_ROUTE_TIMEOUT_MS, DAPL_CM_ROUTE_RETRY_COUNT),
        }
    }

    /// The inline size to use on `device`. `limit` is the most that it grants.
    pub fn inline_size(&self, device: &str, limit: u32) -> u32 {
        let (wanted, size) = (self.max_inline, self.max_inline.min(limit));
        if size < wanted && env::var_os(DAPL_MAX_INLINE.0.name).is_some() {
            warn_once(format!(
                "DAPL_MAX_INLINE={wanted} is above the limit of {device}; using {size}"
            ));
        }
        size
    }
}
