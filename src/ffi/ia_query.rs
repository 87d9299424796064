//! `dat_ia_query`: the attributes of the adapter and of the provider.

use std::ffi::{CStr, CString, c_char};

use dat_abi::*;

use super::count;
use crate::{
    config::TransportKind,
    dat::{event::Opaque, ia::Ia},
    error::Result,
    transport::{Attributes, Transport},
};

/// The provider's named attributes. Consumers keep pointers to them while the IA is open.
struct NamedAttributes {
    /// Laid out as `DAT_NAMED_ATTR`.
    table: Vec<[Opaque; 2]>,
    _values: Vec<CString>,
}

impl NamedAttributes {
    fn new<T: Transport>(ia: &Ia<T>, of: &Attributes) -> Self {
        let features = ia.features;
        let flag = |on| String::from(if on { "TRUE" } else { "FALSE" });
        let transport = if T::KIND == TransportKind::Tcp { "tcp" } else { "verbs" };
        // These are the stock provider's, in its order.
        let stock = [
            (c"DAT_IB_PROVIDER_NAME", ia.manager.name().to_uppercase()),
            (c"DAT_IB_DEVICE_NAME", of.device.clone()),
            (c"DAT_IB_CONNECTIVITY_MODE", "DIRECT".into()),
            (c"DAT_IB_RDMA_READ", flag(features.reads)),
            (c"DAT_IB_NODE_GUID", in_groups(&of.node_guid)),
            (c"DAT_IB_GID", in_groups(&of.gid)),
            (c"DAT_IB_TRANSPORT_MTU", ia.mtu.to_string()),
            (c"DAT_IB_PORT_STATUS", of.port_state.clone()),
            (c"DAT_IB_PORT_NUMBER", of.port.to_string()),
            (c"DAT_EXTENSION_INTERFACE", flag(features.immediates)),
            (c"DAT_IB_FETCH_AND_ADD", flag(features.atomics)),
            (c"DAT_IB_CMP_AND_SWAP", flag(features.atomics)),
            (c"DAT_IB_IMMED_DATA", flag(features.immediates)),
        ];
        // Consumers look for the name, and may not read the value.
        let datagrams = features.datagrams.then(|| (c"DAT_IB_UD", flag(true)));
        let ours = [
            (c"DAT_COUNTERS", flag(true)),
            (c"DAPLRS_TRANSPORT", transport.into()),
            (c"DAPLRS_FABRIC", of.fabric.name().into()),
            (c"DAPLRS_FLOW", if features.credits { "credits" } else { "off" }.into()),
            (c"DAPLRS_MAX_INLINE", of.max_inline.to_string()),
            (c"DAPLRS_SEND_WITH_INVALIDATE", flag(features.invalidation)),
            (c"DAPLRS_VERSION", env!("CARGO_PKG_VERSION").into()),
        ];
        let to_c = |(name, value): (&'static CStr, String)| {
            (name, CString::new(value).unwrap_or_default())
        };
        let pairs: Vec<_> = stock.into_iter().chain(datagrams).chain(ours).map(to_c).collect();
        let pointers = |(name, value): &(&CStr, CString)| {
            [*name, value].map(|s: &CStr| Opaque::new(s.as_ptr()))
        };
        Self {
            table: pairs.iter().map(pointers).collect(),
            _values: pairs.into_iter().map(|it| it.1).collect(),
        }
    }
}

fn in_groups(bytes: &[u8]) -> String {
    let groups = bytes.chunks_exact(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn name(text: &[u8]) -> [c_char; DAT_NAME_MAX_LENGTH] {
    let mut name = [0; DAT_NAME_MAX_LENGTH];
    let room = name.iter_mut().take(DAT_NAME_MAX_LENGTH - 1);
    room.zip(text).for_each(|(to, &from)| *to = from as c_char);
    name
}

pub fn ia_attributes<T: Transport>(ia: &Ia<T>) -> Result<DAT_IA_ATTR> {
    let (adapter, limits) = (ia.attributes()?, &ia.limits);
    // Consumers take this to mean that immediates work.
    let extension = if ia.features.immediates { DAT_EXTENSION_IB } else { DAT_EXTENSION_NONE };
    Ok(DAT_IA_ATTR {
        adapter_name: name(adapter.device.as_bytes()),
        vendor_name: name(adapter.vendor.as_bytes()),
        hardware_version_major: adapter.hardware_version,
        firmware_version_major: adapter.firmware_version.0,
        firmware_version_minor: adapter.firmware_version.1,
        ia_address_ptr: ia.c_address.as_ptr(),
        max_eps: count(limits.qps),
        max_dto_per_ep: count(limits.depth),
        max_rdma_read_per_ep_in: count(limits.ird),
        max_rdma_read_per_ep_out: count(limits.ord),
        max_evds: count(limits.cqs),
        max_evd_qlen: count(limits.cq_depth),
        max_iov_segments_per_dto: count(limits.segments),
        max_lmrs: count(limits.mrs),
        max_lmr_block_size: limits.mr_size.try_into().unwrap_or(u32::MAX),
        max_lmr_virtual_address: u64::MAX,
        max_pzs: count(limits.pds),
        max_message_size: limits.message_size,
        max_rdma_size: limits.message_size,
        max_rmrs: count(limits.mws),
        max_rmr_target_address: u64::MAX,
        max_srqs: count(limits.srqs),
        max_ep_per_srq: if limits.srqs > 0 { count(limits.qps) } else { 0 },
        max_recv_per_srq: count(limits.srq_depth),
        max_iov_segments_per_rdma_read: count(limits.segments),
        max_iov_segments_per_rdma_write: count(limits.segments),
        max_rdma_read_in: count(limits.total_ird),
        max_rdma_read_out: count(limits.ord.saturating_mul(limits.qps)),
        max_rdma_read_per_ep_in_guaranteed: DAT_TRUE,
        max_rdma_read_per_ep_out_guaranteed: DAT_TRUE,
        zb_supported: DAT_FALSE,
        extension_supported: extension,
        extension_version: count(DAT_IB_EXTENSION_VERSION),
        ..Default::default()
    })
}

pub fn provider_attributes<T: Transport>(ia: &Ia<T>) -> Result<DAT_PROVIDER_ATTR> {
    let adapter = ia.attributes()?;
    let (named, named_count) = ia.keep(
        || NamedAttributes::new(ia, &adapter),
        |kept| (kept.table.as_ptr(), kept.table.len()),
    )?;
    let (entry, sizes) = (ia.entry, ia.limits.private_data);
    let private_data = sizes.connect.min(sizes.accept);
    let has_srq = ia.limits.srqs > 0;
    Ok(DAT_PROVIDER_ATTR {
        provider_name: name(entry.name.as_bytes()),
        provider_version_major: DAT_VERSION_MAJOR,
        provider_version_minor: DAT_VERSION_MINOR,
        dapl_version_major: entry.version.0,
        dapl_version_minor: entry.version.1,
        lmr_mem_types_supported: DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
        iov_ownership_on_return: DAT_IOV_CONSUMER,
        dat_qos_supported: DAT_QOS_BEST_EFFORT,
        completion_flags_supported: DAT_COMPLETION_SUPPRESS_FLAG
            | DAT_COMPLETION_SOLICITED_WAIT_FLAG
            | DAT_COMPLETION_UNSIGNALLED_FLAG
            | DAT_COMPLETION_BARRIER_FENCE_FLAG
            | DAT_COMPLETION_EVD_THRESHOLD_FLAG,
        is_thread_safe: entry.thread_safe.into(),
        max_private_data_size: count(private_data.min(sizes.reject)),
        supports_multipath: DAT_FALSE,
        ep_creator: DAT_PSP_CREATES_EP_IFASKED,
        pz_support: DAT_PZ_UNIQUE,
        optimal_buffer_alignment: DAT_OPTIMAL_ALIGNMENT,
        evd_stream_merging_supported: [[DAT_TRUE; 6]; 6],
        srq_supported: has_srq.into(),
        // One hexadecimal digit for each watermark, and for each count of a query.
        srq_watermarks_supported: if has_srq { 0x111 } else { 0 },
        srq_ep_pz_difference_supported: DAT_FALSE,
        srq_info_supported: if has_srq { 0x11 } else { 0 },
        ep_recv_info_supported: 0x11,
        lmr_sync_req: DAT_FALSE,
        dto_async_return_guaranteed: DAT_FALSE,
        rdma_write_for_rdma_read_req: ia.features.read_sink_is_remote.into(),
        rdma_read_lmr_rmr_context_exposure: ia.features.read_sink_is_remote.into(),
        rmr_scope_supported: if ia.features.invalidation {
            DAT_RMR_SCOPE_ANY
        } else {
            DAT_RMR_SCOPE_PZ
        },
        is_signal_safe: DAT_FALSE,
        ha_supported: DAT_FALSE,
        ha_loadbalancing: DAT_HA_LB_NONE,
        num_provider_specific_attr: count(named_count),
        provider_specific_attr: named.cast_mut().cast(),
    })
}
