//! Event dispatchers (EVD) and consumer notification objects (CNO).

use crate::*;

/// The event streams that an EVD takes.
pub type DAT_EVD_FLAGS = u32;
pub const DAT_EVD_SOFTWARE_FLAG: DAT_EVD_FLAGS = 0x1;
pub const DAT_EVD_CR_FLAG: DAT_EVD_FLAGS = 0x10;
pub const DAT_EVD_DTO_FLAG: DAT_EVD_FLAGS = 0x20;
pub const DAT_EVD_CONNECTION_FLAG: DAT_EVD_FLAGS = 0x40;
pub const DAT_EVD_RMR_BIND_FLAG: DAT_EVD_FLAGS = 0x80;
pub const DAT_EVD_ASYNC_FLAG: DAT_EVD_FLAGS = 0x100;
pub const DAT_EVD_DEFAULT_FLAG: DAT_EVD_FLAGS = 0x1f0;
pub const DAT_EVD_EXTENSION_BASE: DAT_EVD_FLAGS = 0x200;

pub type DAT_EVD_STATE = u32;
pub const DAT_EVD_STATE_ENABLED: DAT_EVD_STATE = 0x1;
pub const DAT_EVD_STATE_DISABLED: DAT_EVD_STATE = 0x2;
pub const DAT_EVD_STATE_WAITABLE: DAT_EVD_STATE = 0x4;
pub const DAT_EVD_STATE_UNWAITABLE: DAT_EVD_STATE = 0x8;
pub const DAT_EVD_STATE_CONFIG_NOTIFY: DAT_EVD_STATE = 0x10;
pub const DAT_EVD_STATE_CONFIG_SOLICITED: DAT_EVD_STATE = 0x20;
pub const DAT_EVD_STATE_CONFIG_THRESHOLD: DAT_EVD_STATE = 0x30;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_EVD_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub evd_qlen: DAT_COUNT,
    pub evd_state: DAT_EVD_STATE,
    pub cno_handle: DAT_CNO_HANDLE,
    pub evd_flags: DAT_EVD_FLAGS,
}

pub type DAT_EVD_PARAM_MASK = u32;
pub const DAT_EVD_FIELD_IA_HANDLE: DAT_EVD_PARAM_MASK = 0x1;
pub const DAT_EVD_FIELD_EVD_QLEN: DAT_EVD_PARAM_MASK = 0x2;
pub const DAT_EVD_FIELD_EVD_STATE: DAT_EVD_PARAM_MASK = 0x4;
pub const DAT_EVD_FIELD_CNO: DAT_EVD_PARAM_MASK = 0x8;
pub const DAT_EVD_FIELD_EVD_FLAGS: DAT_EVD_PARAM_MASK = 0x10;
pub const DAT_EVD_FIELD_ALL: DAT_EVD_PARAM_MASK = 0x1f;

/// Takes the instance data, and the EVD that has triggered the CNO.
pub type DAT_AGENT_FUNC =
    Option<unsafe extern "C" fn(instance_data: DAT_PVOID, evd: DAT_EVD_HANDLE)>;

/// A function that a CNO calls once, when it triggers.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_OS_WAIT_PROXY_AGENT {
    pub instance_data: DAT_PVOID,
    pub proxy_agent_func: DAT_AGENT_FUNC,
}

/// Which member of a `DAT_CNO_PROXY` is set.
pub type DAT_PROXY_TYPE = u32;
pub const DAT_PROXY_TYPE_NONE: DAT_PROXY_TYPE = 0;
pub const DAT_PROXY_TYPE_AGENT: DAT_PROXY_TYPE = 1;
pub const DAT_PROXY_TYPE_FD: DAT_PROXY_TYPE = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_CNO_PROXY {
    pub agent: DAT_OS_WAIT_PROXY_AGENT,
    pub fd: DAT_FD,
    pub none: DAT_PVOID,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_CNO_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub proxy_type: DAT_PROXY_TYPE,
    pub proxy: DAT_CNO_PROXY,
}

pub type DAT_CNO_PARAM_MASK = u32;
pub const DAT_CNO_FIELD_IA_HANDLE: DAT_CNO_PARAM_MASK = 0x1;
pub const DAT_CNO_FIELD_PROXY_TYPE: DAT_CNO_PARAM_MASK = 0x2;
pub const DAT_CNO_FIELD_PROXY: DAT_CNO_PARAM_MASK = 0x3;
pub const DAT_CNO_FIELD_ALL: DAT_CNO_PARAM_MASK = 0x4;
