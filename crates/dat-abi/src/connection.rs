//! Addresses, service points and connection requests.

use std::ffi::c_int;

use crate::*;

pub type DAT_IA_ADDRESS_PTR = *mut DAT_SOCK_ADDR;
/// What a service point listens at, as a port is for a socket.
pub type DAT_CONN_QUAL = DAT_UINT64;
pub type DAT_PORT_QUAL = DAT_UINT64;

/// The three arguments of socket(2).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_COMM {
    pub domain: c_int,
    pub r#type: c_int,
    pub protocol: c_int,
}

pub type DAT_CONNECT_FLAGS = u32;
pub const DAT_CONNECT_DEFAULT_FLAG: DAT_CONNECT_FLAGS = 0x0;
pub const DAT_CONNECT_MULTIPATH_FLAG: DAT_CONNECT_FLAGS = 0x1;
pub const DAT_CONNECT_MULTIPATH_REQUIRED_FLAG: DAT_CONNECT_FLAGS = 0x2;

/// Who makes the endpoint for a request.
pub type DAT_PSP_FLAGS = u32;
pub const DAT_PSP_CONSUMER_FLAG: DAT_PSP_FLAGS = 0;
pub const DAT_PSP_PROVIDER_FLAG: DAT_PSP_FLAGS = 1;

/// A public service point takes any number of requests.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_PSP_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub conn_qual: DAT_CONN_QUAL,
    pub evd_handle: DAT_EVD_HANDLE,
    pub psp_flags: DAT_PSP_FLAGS,
}

pub type DAT_PSP_PARAM_MASK = u32;
pub const DAT_PSP_FIELD_IA_HANDLE: DAT_PSP_PARAM_MASK = 0x1;
pub const DAT_PSP_FIELD_CONN_QUAL: DAT_PSP_PARAM_MASK = 0x2;
pub const DAT_PSP_FIELD_EVD_HANDLE: DAT_PSP_PARAM_MASK = 0x4;
pub const DAT_PSP_FIELD_PSP_FLAGS: DAT_PSP_PARAM_MASK = 0x8;
pub const DAT_PSP_FIELD_ALL: DAT_PSP_PARAM_MASK = 0xf;

/// A reserved service point takes one request, for one endpoint.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_RSP_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub conn_qual: DAT_CONN_QUAL,
    pub evd_handle: DAT_EVD_HANDLE,
    pub ep_handle: DAT_EP_HANDLE,
}

pub type DAT_RSP_PARAM_MASK = u32;
pub const DAT_RSP_FIELD_IA_HANDLE: DAT_RSP_PARAM_MASK = 0x1;
pub const DAT_RSP_FIELD_CONN_QUAL: DAT_RSP_PARAM_MASK = 0x2;
pub const DAT_RSP_FIELD_EVD_HANDLE: DAT_RSP_PARAM_MASK = 0x4;
pub const DAT_RSP_FIELD_EP_HANDLE: DAT_RSP_PARAM_MASK = 0x8;
pub const DAT_RSP_FIELD_ALL: DAT_RSP_PARAM_MASK = 0xf;

/// A common service point listens at a socket address.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_CSP_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub comm: *mut DAT_COMM,
    pub address_ptr: DAT_IA_ADDRESS_PTR,
    pub evd_handle: DAT_EVD_HANDLE,
}

pub type DAT_CSP_PARAM_MASK = u32;
pub const DAT_CSP_FIELD_IA_HANDLE: DAT_CSP_PARAM_MASK = 0x1;
pub const DAT_CSP_FIELD_COMM: DAT_CSP_PARAM_MASK = 0x2;
pub const DAT_CSP_FIELD_IA_ADDRESS: DAT_CSP_PARAM_MASK = 0x4;
pub const DAT_CSP_FIELD_EVD_HANDLE: DAT_CSP_PARAM_MASK = 0x8;
pub const DAT_CSP_FIELD_ALL: DAT_CSP_PARAM_MASK = 0xf;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_CR_PARAM {
    pub remote_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub remote_port_qual: DAT_PORT_QUAL,
    pub private_data_size: DAT_COUNT,
    pub private_data: DAT_PVOID,
    pub local_ep_handle: DAT_EP_HANDLE,
}

pub type DAT_CR_PARAM_MASK = u32;
pub const DAT_CR_FIELD_REMOTE_IA_ADDRESS_PTR: DAT_CR_PARAM_MASK = 0x1;
pub const DAT_CR_FIELD_REMOTE_PORT_QUAL: DAT_CR_PARAM_MASK = 0x2;
pub const DAT_CR_FIELD_PRIVATE_DATA_SIZE: DAT_CR_PARAM_MASK = 0x4;
pub const DAT_CR_FIELD_PRIVATE_DATA: DAT_CR_PARAM_MASK = 0x8;
pub const DAT_CR_FIELD_LOCAL_EP_HANDLE: DAT_CR_PARAM_MASK = 0x10;
pub const DAT_CR_FIELD_ALL: DAT_CR_PARAM_MASK = 0x1f;
