//! The C ABI of DAT 1.2, as a difference from that of DAT 2.0.
//!
//! A name that is defined here hides 2.0's, and any other is 2.0's own. `make header` makes
//! include/dat by the same rule, and leaves out the names of headers/only-2.0.txt.

mod convert;
mod provider;

use std::ffi::c_char;

pub use convert::{ep_mask_to_2_0, status_from_2_0, status_to_2_0};
pub use provider::{DAT_PROVIDER, prototypes};

pub use crate::{with_v1_calls as with_calls, *};

pub const DAT_VERSION_MAJOR: u32 = 1;
pub const DAT_VERSION_MINOR: u32 = 2;

pub type DAT_IA_QUERY_FUNC = Option<
    unsafe extern "C" fn(
        ia: DAT_IA_HANDLE,
        async_evd: *mut DAT_EVD_HANDLE,
        ia_mask: DAT_IA_ATTR_MASK,
        ia_attributes: *mut DAT_IA_ATTR,
        provider_mask: DAT_PROVIDER_ATTR_MASK,
        provider_attributes: *mut DAT_PROVIDER_ATTR,
    ) -> DAT_RETURN,
>;

/// An endpoint's sizes. A DTO is a posted operation, and an IOV its list of segments.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_EP_ATTR {
    pub service_type: DAT_SERVICE_TYPE,
    pub max_message_size: DAT_VLEN,
    pub max_rdma_size: DAT_VLEN,
    pub qos: DAT_QOS,
    pub recv_completion_flags: DAT_COMPLETION_FLAGS,
    pub request_completion_flags: DAT_COMPLETION_FLAGS,
    pub max_recv_dtos: DAT_COUNT,
    pub max_request_dtos: DAT_COUNT,
    pub max_recv_iov: DAT_COUNT,
    pub max_request_iov: DAT_COUNT,
    pub max_rdma_read_in: DAT_COUNT,
    pub max_rdma_read_out: DAT_COUNT,
    /// The soft high watermark on receives taken from an SRQ.
    pub srq_soft_hw: DAT_COUNT,
    pub max_rdma_read_iov: DAT_COUNT,
    pub max_rdma_write_iov: DAT_COUNT,
    pub ep_transport_specific_count: DAT_COUNT,
    pub ep_transport_specific: *mut DAT_NAMED_ATTR,
    pub ep_provider_specific_count: DAT_COUNT,
    pub ep_provider_specific: *mut DAT_NAMED_ATTR,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_EP_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub ep_state: DAT_EP_STATE,
    pub local_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub local_port_qual: DAT_PORT_QUAL,
    pub remote_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub remote_port_qual: DAT_PORT_QUAL,
    pub pz_handle: DAT_PZ_HANDLE,
    pub recv_evd_handle: DAT_EVD_HANDLE,
    pub request_evd_handle: DAT_EVD_HANDLE,
    pub connect_evd_handle: DAT_EVD_HANDLE,
    pub srq_handle: DAT_SRQ_HANDLE,
    pub ep_attr: DAT_EP_ATTR,
}

pub const DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR: DAT_EP_PARAM_MASK = 0x4;
pub const DAT_EP_FIELD_LOCAL_PORT_QUAL: DAT_EP_PARAM_MASK = 0x8;
pub const DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR: DAT_EP_PARAM_MASK = 0x10;
pub const DAT_EP_FIELD_REMOTE_PORT_QUAL: DAT_EP_PARAM_MASK = 0x20;
pub const DAT_EP_FIELD_PZ_HANDLE: DAT_EP_PARAM_MASK = 0x40;
pub const DAT_EP_FIELD_RECV_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x80;
pub const DAT_EP_FIELD_REQUEST_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x100;
pub const DAT_EP_FIELD_CONNECT_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x200;
pub const DAT_EP_FIELD_SRQ_HANDLE: DAT_EP_PARAM_MASK = 0x400;
pub const DAT_EP_FIELD_ALL: DAT_EP_PARAM_MASK = 0x7fff_f7ff;

pub const DAT_SRQ_STATE_OPERATIONAL: DAT_SRQ_STATE = 0;
pub const DAT_SRQ_STATE_ERROR: DAT_SRQ_STATE = 1;

/// An adapter's identity and limits.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_IA_ATTR {
    pub adapter_name: [c_char; DAT_NAME_MAX_LENGTH],
    pub vendor_name: [c_char; DAT_NAME_MAX_LENGTH],
    pub hardware_version_major: DAT_UINT32,
    pub hardware_version_minor: DAT_UINT32,
    pub firmware_version_major: DAT_UINT32,
    pub firmware_version_minor: DAT_UINT32,
    pub ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub max_eps: DAT_COUNT,
    pub max_dto_per_ep: DAT_COUNT,
    pub max_rdma_read_per_ep_in: DAT_COUNT,
    pub max_rdma_read_per_ep_out: DAT_COUNT,
    pub max_evds: DAT_COUNT,
    pub max_evd_qlen: DAT_COUNT,
    pub max_iov_segments_per_dto: DAT_COUNT,
    pub max_lmrs: DAT_COUNT,
    pub max_lmr_block_size: DAT_VLEN,
    pub max_lmr_virtual_address: DAT_VADDR,
    pub max_pzs: DAT_COUNT,
    pub max_message_size: DAT_VLEN,
    pub max_rdma_size: DAT_VLEN,
    pub max_rmrs: DAT_COUNT,
    pub max_rmr_target_address: DAT_VADDR,
    pub max_srqs: DAT_COUNT,
    pub max_ep_per_srq: DAT_COUNT,
    pub max_recv_per_srq: DAT_COUNT,
    pub max_iov_segments_per_rdma_read: DAT_COUNT,
    pub max_iov_segments_per_rdma_write: DAT_COUNT,
    pub max_rdma_read_in: DAT_COUNT,
    pub max_rdma_read_out: DAT_COUNT,
    pub max_rdma_read_per_ep_in_guaranteed: DAT_BOOLEAN,
    pub max_rdma_read_per_ep_out_guaranteed: DAT_BOOLEAN,
    pub num_transport_attr: DAT_COUNT,
    pub transport_attr: *mut DAT_NAMED_ATTR,
    pub num_vendor_attr: DAT_COUNT,
    pub vendor_attr: *mut DAT_NAMED_ATTR,
}

pub const DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR: DAT_IA_ATTR_MASK = 0x8000_0000;
pub const DAT_IA_FIELD_IA_TRANSPORT_ATTR: DAT_IA_ATTR_MASK = 0x1_0000_0000;
pub const DAT_IA_FIELD_IA_NUM_VENDOR_ATTR: DAT_IA_ATTR_MASK = 0x2_0000_0000;
pub const DAT_IA_FIELD_IA_VENDOR_ATTR: DAT_IA_ATTR_MASK = 0x4_0000_0000;
pub const DAT_IA_FIELD_ALL: DAT_IA_ATTR_MASK = 0x7_ffff_ffff;

/// A provider's identity and features.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_PROVIDER_ATTR {
    pub provider_name: [c_char; DAT_NAME_MAX_LENGTH],
    pub provider_version_major: DAT_UINT32,
    pub provider_version_minor: DAT_UINT32,
    pub dapl_version_major: DAT_UINT32,
    pub dapl_version_minor: DAT_UINT32,
    pub lmr_mem_types_supported: DAT_MEM_TYPE,
    pub iov_ownership_on_return: DAT_IOV_OWNERSHIP,
    pub dat_qos_supported: DAT_QOS,
    pub completion_flags_supported: DAT_COMPLETION_FLAGS,
    pub is_thread_safe: DAT_BOOLEAN,
    pub max_private_data_size: DAT_COUNT,
    pub supports_multipath: DAT_BOOLEAN,
    pub ep_creator: DAT_EP_CREATOR_FOR_PSP,
    pub pz_support: DAT_PZ_SUPPORT,
    pub optimal_buffer_alignment: DAT_UINT32,
    /// Whether two event streams may share an EVD, for each pair of streams.
    pub evd_stream_merging_supported: [[DAT_BOOLEAN; 6]; 6],
    pub srq_supported: DAT_BOOLEAN,
    pub srq_watermarks_supported: DAT_COUNT,
    pub srq_ep_pz_difference_supported: DAT_BOOLEAN,
    pub srq_info_supported: DAT_COUNT,
    pub ep_recv_info_supported: DAT_COUNT,
    pub lmr_sync_req: DAT_BOOLEAN,
    pub dto_async_return_guaranteed: DAT_BOOLEAN,
    pub rdma_write_for_rdma_read_req: DAT_BOOLEAN,
    pub num_provider_specific_attr: DAT_COUNT,
    pub provider_specific_attr: *mut DAT_NAMED_ATTR,
}

pub const DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR: DAT_PROVIDER_ATTR_MASK = 0x100_0000;
pub const DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR: DAT_PROVIDER_ATTR_MASK = 0x200_0000;
pub const DAT_PROVIDER_FIELD_ALL: DAT_PROVIDER_ATTR_MASK = 0x3ff_ffff;

/// A segment of local memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_LMR_TRIPLET {
    pub lmr_context: DAT_LMR_CONTEXT,
    /// Never read.
    pub pad: DAT_UINT32,
    pub virtual_address: DAT_VADDR,
    pub segment_length: DAT_VLEN,
}

/// A segment of the peer's memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_RMR_TRIPLET {
    pub rmr_context: DAT_RMR_CONTEXT,
    /// Never read.
    pub pad: DAT_UINT32,
    pub target_address: DAT_VADDR,
    pub segment_length: DAT_VLEN,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_LMR_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub mem_type: DAT_MEM_TYPE,
    pub region_desc: DAT_REGION_DESCRIPTION,
    pub length: DAT_VLEN,
    pub pz_handle: DAT_PZ_HANDLE,
    pub mem_priv: DAT_MEM_PRIV_FLAGS,
    pub lmr_context: DAT_LMR_CONTEXT,
    pub rmr_context: DAT_RMR_CONTEXT,
    pub registered_size: DAT_VLEN,
    pub registered_address: DAT_VADDR,
}

pub const DAT_LMR_FIELD_LMR_CONTEXT: DAT_LMR_PARAM_MASK = 0x40;
pub const DAT_LMR_FIELD_RMR_CONTEXT: DAT_LMR_PARAM_MASK = 0x80;
pub const DAT_LMR_FIELD_REGISTERED_SIZE: DAT_LMR_PARAM_MASK = 0x100;
pub const DAT_LMR_FIELD_REGISTERED_ADDRESS: DAT_LMR_PARAM_MASK = 0x200;
pub const DAT_LMR_FIELD_ALL: DAT_LMR_PARAM_MASK = 0x3ff;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_RMR_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub pz_handle: DAT_PZ_HANDLE,
    pub lmr_triplet: DAT_LMR_TRIPLET,
    pub mem_priv: DAT_MEM_PRIV_FLAGS,
    pub rmr_context: DAT_RMR_CONTEXT,
}

pub const DAT_RMR_FIELD_ALL: DAT_RMR_PARAM_MASK = 0x1f;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_DTO_COMPLETION_EVENT_DATA {
    pub ep_handle: DAT_EP_HANDLE,
    pub user_cookie: DAT_DTO_COOKIE,
    pub status: DAT_DTO_COMPLETION_STATUS,
    pub transfered_length: DAT_VLEN,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_SP_HANDLE {
    pub rsp_handle: DAT_RSP_HANDLE,
    pub psp_handle: DAT_PSP_HANDLE,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_CR_ARRIVAL_EVENT_DATA {
    pub sp_handle: DAT_SP_HANDLE,
    pub local_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub conn_qual: DAT_CONN_QUAL,
    pub cr_handle: DAT_CR_HANDLE,
}

/// The event number says which member is set.
#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_EVENT_DATA {
    pub dto_completion_event_data: DAT_DTO_COMPLETION_EVENT_DATA,
    pub rmr_completion_event_data: DAT_RMR_BIND_COMPLETION_EVENT_DATA,
    pub cr_arrival_event_data: DAT_CR_ARRIVAL_EVENT_DATA,
    pub connect_event_data: DAT_CONNECTION_EVENT_DATA,
    pub asynch_error_event_data: DAT_ASYNCH_ERROR_EVENT_DATA,
    pub software_event_data: DAT_SOFTWARE_EVENT_DATA,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_EVENT {
    pub event_number: DAT_EVENT_NUMBER,
    pub evd_handle: DAT_EVD_HANDLE,
    pub event_data: DAT_EVENT_DATA,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DAT_CNO_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub agent: DAT_OS_WAIT_PROXY_AGENT,
}

pub const DAT_CNO_FIELD_AGENT: DAT_CNO_PARAM_MASK = 0x2;
pub const DAT_CNO_FIELD_ALL: DAT_CNO_PARAM_MASK = 0x3;

pub const DAT_NOT_IMPLEMENTED: DAT_RETURN_TYPE = 0xffff_0000_u32;

// DAT 1.2 lacks two subtypes, so those after them are lower by one or by two.
pub const DAT_INVALID_HANDLE1: DAT_RETURN_SUBTYPE = 26;
pub const DAT_INVALID_HANDLE2: DAT_RETURN_SUBTYPE = 27;
pub const DAT_INVALID_HANDLE3: DAT_RETURN_SUBTYPE = 28;
pub const DAT_INVALID_HANDLE4: DAT_RETURN_SUBTYPE = 29;
pub const DAT_INVALID_HANDLE5: DAT_RETURN_SUBTYPE = 30;
pub const DAT_INVALID_HANDLE6: DAT_RETURN_SUBTYPE = 31;
pub const DAT_INVALID_HANDLE7: DAT_RETURN_SUBTYPE = 32;
pub const DAT_INVALID_HANDLE8: DAT_RETURN_SUBTYPE = 33;
pub const DAT_INVALID_HANDLE9: DAT_RETURN_SUBTYPE = 34;
pub const DAT_INVALID_HANDLE10: DAT_RETURN_SUBTYPE = 35;
pub const DAT_INVALID_ARG1: DAT_RETURN_SUBTYPE = 36;
pub const DAT_INVALID_ARG2: DAT_RETURN_SUBTYPE = 37;
pub const DAT_INVALID_ARG3: DAT_RETURN_SUBTYPE = 38;
pub const DAT_INVALID_ARG4: DAT_RETURN_SUBTYPE = 39;
pub const DAT_INVALID_ARG5: DAT_RETURN_SUBTYPE = 40;
pub const DAT_INVALID_ARG6: DAT_RETURN_SUBTYPE = 41;
pub const DAT_INVALID_ARG7: DAT_RETURN_SUBTYPE = 42;
pub const DAT_INVALID_ARG8: DAT_RETURN_SUBTYPE = 43;
pub const DAT_INVALID_ARG9: DAT_RETURN_SUBTYPE = 44;
pub const DAT_INVALID_ARG10: DAT_RETURN_SUBTYPE = 45;
pub const DAT_INVALID_STATE_EP_UNCONNECTED: DAT_RETURN_SUBTYPE = 46;
pub const DAT_INVALID_STATE_EP_ACTCONNPENDING: DAT_RETURN_SUBTYPE = 47;
pub const DAT_INVALID_STATE_EP_PASSCONNPENDING: DAT_RETURN_SUBTYPE = 48;
pub const DAT_INVALID_STATE_EP_TENTCONNPENDING: DAT_RETURN_SUBTYPE = 49;
pub const DAT_INVALID_STATE_EP_CONNECTED: DAT_RETURN_SUBTYPE = 50;
pub const DAT_INVALID_STATE_EP_DISCONNECTED: DAT_RETURN_SUBTYPE = 51;
pub const DAT_INVALID_STATE_EP_RESERVED: DAT_RETURN_SUBTYPE = 52;
pub const DAT_INVALID_STATE_EP_COMPLPENDING: DAT_RETURN_SUBTYPE = 53;
pub const DAT_INVALID_STATE_EP_DISCPENDING: DAT_RETURN_SUBTYPE = 54;
pub const DAT_INVALID_STATE_EP_PROVIDERCONTROL: DAT_RETURN_SUBTYPE = 55;
pub const DAT_INVALID_STATE_EP_NOTREADY: DAT_RETURN_SUBTYPE = 56;
pub const DAT_INVALID_STATE_EP_RECV_WATERMARK: DAT_RETURN_SUBTYPE = 57;
pub const DAT_INVALID_STATE_EP_PZ: DAT_RETURN_SUBTYPE = 58;
pub const DAT_INVALID_STATE_EP_EVD_REQUEST: DAT_RETURN_SUBTYPE = 59;
pub const DAT_INVALID_STATE_EP_EVD_RECV: DAT_RETURN_SUBTYPE = 60;
pub const DAT_INVALID_STATE_EP_EVD_CONNECT: DAT_RETURN_SUBTYPE = 61;
pub const DAT_INVALID_STATE_EP_UNCONFIGURED: DAT_RETURN_SUBTYPE = 62;
pub const DAT_INVALID_STATE_EP_UNCONFRESERVED: DAT_RETURN_SUBTYPE = 63;
pub const DAT_INVALID_STATE_EP_UNCONFPASSIVE: DAT_RETURN_SUBTYPE = 64;
pub const DAT_INVALID_STATE_EP_UNCONFTENTATIVE: DAT_RETURN_SUBTYPE = 65;
pub const DAT_INVALID_STATE_CNO_IN_USE: DAT_RETURN_SUBTYPE = 66;
pub const DAT_INVALID_STATE_CNO_DEAD: DAT_RETURN_SUBTYPE = 67;
pub const DAT_INVALID_STATE_EVD_OPEN: DAT_RETURN_SUBTYPE = 68;
pub const DAT_INVALID_STATE_EVD_ENABLED: DAT_RETURN_SUBTYPE = 69;
pub const DAT_INVALID_STATE_EVD_DISABLED: DAT_RETURN_SUBTYPE = 70;
pub const DAT_INVALID_STATE_EVD_WAITABLE: DAT_RETURN_SUBTYPE = 71;
pub const DAT_INVALID_STATE_EVD_UNWAITABLE: DAT_RETURN_SUBTYPE = 72;
pub const DAT_INVALID_STATE_EVD_IN_USE: DAT_RETURN_SUBTYPE = 73;
pub const DAT_INVALID_STATE_EVD_CONFIG_NOTIFY: DAT_RETURN_SUBTYPE = 74;
pub const DAT_INVALID_STATE_EVD_CONFIG_SOLICITED: DAT_RETURN_SUBTYPE = 75;
pub const DAT_INVALID_STATE_EVD_CONFIG_THRESHOLD: DAT_RETURN_SUBTYPE = 76;
pub const DAT_INVALID_STATE_EVD_WAITER: DAT_RETURN_SUBTYPE = 77;
pub const DAT_INVALID_STATE_EVD_ASYNC: DAT_RETURN_SUBTYPE = 78;
pub const DAT_INVALID_STATE_IA_IN_USE: DAT_RETURN_SUBTYPE = 79;
pub const DAT_INVALID_STATE_LMR_IN_USE: DAT_RETURN_SUBTYPE = 80;
pub const DAT_INVALID_STATE_LMR_FREE: DAT_RETURN_SUBTYPE = 81;
pub const DAT_INVALID_STATE_PZ_IN_USE: DAT_RETURN_SUBTYPE = 82;
pub const DAT_INVALID_STATE_PZ_FREE: DAT_RETURN_SUBTYPE = 83;
pub const DAT_INVALID_STATE_SRQ_OPERATIONAL: DAT_RETURN_SUBTYPE = 84;
pub const DAT_INVALID_STATE_SRQ_ERROR: DAT_RETURN_SUBTYPE = 85;
pub const DAT_INVALID_STATE_SRQ_IN_USE: DAT_RETURN_SUBTYPE = 86;
pub const DAT_PRIVILEGES_READ: DAT_RETURN_SUBTYPE = 87;
pub const DAT_PRIVILEGES_WRITE: DAT_RETURN_SUBTYPE = 88;
pub const DAT_PRIVILEGES_RDMA_READ: DAT_RETURN_SUBTYPE = 89;
pub const DAT_PRIVILEGES_RDMA_WRITE: DAT_RETURN_SUBTYPE = 90;
pub const DAT_PROTECTION_READ: DAT_RETURN_SUBTYPE = 91;
pub const DAT_PROTECTION_WRITE: DAT_RETURN_SUBTYPE = 92;
pub const DAT_PROTECTION_RDMA_READ: DAT_RETURN_SUBTYPE = 93;
pub const DAT_PROTECTION_RDMA_WRITE: DAT_RETURN_SUBTYPE = 94;
pub const DAT_INVALID_ADDRESS_UNSUPPORTED: DAT_RETURN_SUBTYPE = 95;
pub const DAT_INVALID_ADDRESS_UNREACHABLE: DAT_RETURN_SUBTYPE = 96;
pub const DAT_INVALID_ADDRESS_MALFORMED: DAT_RETURN_SUBTYPE = 97;
pub const DAT_NAME_NOT_REGISTERED: DAT_RETURN_SUBTYPE = 98;
pub const DAT_MAJOR_NOT_FOUND: DAT_RETURN_SUBTYPE = 99;
pub const DAT_MINOR_NOT_FOUND: DAT_RETURN_SUBTYPE = 100;
pub const DAT_THREAD_SAFETY_NOT_FOUND: DAT_RETURN_SUBTYPE = 101;
