//! The variables that only scm and ucm read.

use std::{env, time::Duration};

use dapl_cm::ucm::{self, Resending};

use super::variables::*;

/// Requests that the consumer of a ucm adapter may leave unanswered. More are dropped, and come
/// again after a wait that doubles, so this exceeds the ranks of any job that uses RC.
const MAX_PENDING: usize = 1 << 14;

/// The defaults that a large job has in place of the usual ones.
const LARGE_JOB_RESEND_MS: u32 = 16000;
const LARGE_JOB_DREP_MS: u32 = 400;
const LARGE_JOB_QP_SIZE: u32 = 5000;

/// What goes into the attributes of a QP and of its path, in verbs' own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathTuning {
    pub service_level: u8,
    pub ack_timer: u8,
    pub ack_retry: u8,
    pub rnr_timer: u8,
    pub rnr_retry: u8,
    pub global_routing: bool,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// In bytes, if `DAPL_IB_MTU` is set.
    pub max_mtu: Option<u32>,
}

impl PathTuning {
    pub fn from_environment() -> Self {
        let byte = |variable: Variable| variable.read() as u8;
        Self {
            service_level: byte(DAPL_IB_SL),
            ack_timer: byte(DAPL_ACK_TIMER),
            ack_retry: byte(DAPL_ACK_RETRY),
            rnr_timer: byte(DAPL_RNR_TIMER),
            rnr_retry: byte(DAPL_RNR_RETRY),
            global_routing: DAPL_GLOBAL_ROUTING.read() != 0,
            hop_limit: byte(DAPL_HOP_LIMIT),
            traffic_class: byte(DAPL_TCLASS),
            max_mtu: DAPL_IB_MTU.try_read().ok().flatten(),
        }
    }
}

/// `None` asks for the port's first partition. A value that is no key is an error and not a
/// warning, because the default would put the traffic into another partition.
pub fn partition_key() -> Result<Option<u16>, String> {
    Ok(DAPL_IB_PKEY.try_read()?.map(|key| key as u16).filter(|&key| key != 0))
}

/// The interface that `DAPL_SCM_NETDEV` names.
pub fn scm_interface() -> Option<String> {
    let name = env::var_os(dat_conf::variables::DAPL_SCM_NETDEV)?;
    Some(name.to_string_lossy().trim().to_owned()).filter(|name| !name.is_empty())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UcmTuning {
    pub protocol: ucm::Config,
    pub queue_depth: u32,
}

impl UcmTuning {
    pub fn from_environment() -> Self {
        let processes = match DAPL_NETWORK_PROCESS_NUM.read() {
            0 => DAPL_NETWORK_NODES.read().saturating_mul(DAPL_NETWORK_PPN.read()),
            stated => stated,
        };
        let is_large = processes > DAPL_NETWORK_TRESHOLD.read();
        let read = |it: Variable, large| if is_large { it.read_or(large) } else { it.read() };
        let resending = |milliseconds: u32, sends: u32| Resending {
            first_wait: Duration::from_millis(milliseconds.into()),
            sends: sends as u8,
        };
        let (sends, dreq_sends) = (DAPL_UCM_RETRY.read(), 1 + DAPL_UCM_DREQ_RETRY.read());
        Self {
            protocol: ucm::Config {
                req: resending(read(DAPL_UCM_REP_TIME, LARGE_JOB_RESEND_MS), sends),
                rep: resending(read(DAPL_UCM_RTU_TIME, LARGE_JOB_RESEND_MS), sends),
                dreq: resending(read(DAPL_UCM_DREP_TIME, LARGE_JOB_DREP_MS), dreq_sends),
                time_wait: Duration::from_millis(DAPL_UCM_WAIT_TIME.read().into()),
                max_connections: 1 << DAPL_UCM_ARRAY_BITS.read(),
                max_pending: MAX_PENDING,
            },
            queue_depth: read(DAPL_UCM_QP_SIZE, LARGE_JOB_QP_SIZE),
        }
    }
}
