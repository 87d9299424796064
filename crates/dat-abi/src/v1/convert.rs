//! Conversions between the two versions: for the provider, which is written in 2.0's types and serves
//! 1.2 programs, and for dtest-rs, which is too and can call a 1.2 provider.
//!
//! A structure always converts to 1.2. It converts to 2.0 unless a length does not fit in 32 bits.
//! A field that the source lacks becomes zero.

use std::num::TryFromIntError;

use crate::{self as v2, v1};

/// Lists every field of each 1.2 structure whose fields 2.0 has under the same names.
macro_rules! by_field {
    ($($type:ident { $($field:ident)* })*) => {$(
        #[allow(clippy::useless_conversion)]
        impl From<v2::$type> for v1::$type {
            fn from(it: v2::$type) -> Self {
                Self { $($field: it.$field.into()),* }
            }
        }

        #[allow(clippy::useless_conversion, clippy::unnecessary_fallible_conversions)]
        #[allow(clippy::needless_update)]
        impl TryFrom<v1::$type> for v2::$type {
            type Error = TryFromIntError;

            fn try_from(it: v1::$type) -> Result<Self, Self::Error> {
                Ok(Self { $($field: it.$field.try_into()?,)* ..Default::default() })
            }
        }
    )*};
}

by_field! {
    DAT_EP_ATTR {
        service_type max_message_size max_rdma_size qos recv_completion_flags
        request_completion_flags max_recv_dtos max_request_dtos max_recv_iov max_request_iov
        max_rdma_read_in max_rdma_read_out srq_soft_hw max_rdma_read_iov max_rdma_write_iov
        ep_transport_specific_count ep_transport_specific ep_provider_specific_count
        ep_provider_specific
    }
    DAT_EP_PARAM {
        ia_handle ep_state local_ia_address_ptr local_port_qual remote_ia_address_ptr
        remote_port_qual pz_handle recv_evd_handle request_evd_handle connect_evd_handle srq_handle
        ep_attr
    }
    DAT_IA_ATTR {
        adapter_name vendor_name hardware_version_major hardware_version_minor
        firmware_version_major firmware_version_minor ia_address_ptr max_eps max_dto_per_ep
        max_rdma_read_per_ep_in max_rdma_read_per_ep_out max_evds max_evd_qlen
        max_iov_segments_per_dto max_lmrs max_lmr_block_size max_lmr_virtual_address max_pzs
        max_message_size max_rdma_size max_rmrs max_rmr_target_address max_srqs max_ep_per_srq
        max_recv_per_srq max_iov_segments_per_rdma_read max_iov_segments_per_rdma_write
        max_rdma_read_in max_rdma_read_out max_rdma_read_per_ep_in_guaranteed
        max_rdma_read_per_ep_out_guaranteed num_transport_attr transport_attr num_vendor_attr
        vendor_attr
    }
    DAT_PROVIDER_ATTR {
        provider_name provider_version_major provider_version_minor dapl_version_major
        dapl_version_minor lmr_mem_types_supported iov_ownership_on_return dat_qos_supported
        completion_flags_supported is_thread_safe max_private_data_size supports_multipath
        ep_creator pz_support optimal_buffer_alignment evd_stream_merging_supported srq_supported
        srq_watermarks_supported srq_ep_pz_difference_supported srq_info_supported
        ep_recv_info_supported lmr_sync_req dto_async_return_guaranteed rdma_write_for_rdma_read_req
        num_provider_specific_attr provider_specific_attr
    }
    DAT_LMR_PARAM {
        ia_handle mem_type region_desc length pz_handle mem_priv lmr_context rmr_context
        registered_size registered_address
    }
    DAT_RMR_PARAM {
        ia_handle pz_handle lmr_triplet mem_priv rmr_context
    }
}

/// A triplet, with the names of its key and of its address in 1.2.
macro_rules! triplet {
    ($type:ident, $key:ident, $address:ident) => {
        impl From<v2::$type> for v1::$type {
            #[inline(always)]
            fn from(it: v2::$type) -> Self {
                let segment_length = it.segment_length.into();
                Self { $key: it.$key, pad: 0, $address: it.virtual_address, segment_length }
            }
        }

        impl TryFrom<v1::$type> for v2::$type {
            type Error = TryFromIntError;

            #[inline(always)]
            fn try_from(it: v1::$type) -> Result<Self, Self::Error> {
                let segment_length = it.segment_length.try_into()?;
                Ok(Self { virtual_address: it.$address, segment_length, $key: it.$key })
            }
        }
    };
}

triplet!(DAT_LMR_TRIPLET, lmr_context, virtual_address);
triplet!(DAT_RMR_TRIPLET, rmr_context, target_address);

impl From<v2::DAT_DTO_COMPLETION_EVENT_DATA> for v1::DAT_DTO_COMPLETION_EVENT_DATA {
    #[inline(always)]
    fn from(it: v2::DAT_DTO_COMPLETION_EVENT_DATA) -> Self {
        let v2::DAT_DTO_COMPLETION_EVENT_DATA { ep_handle, user_cookie, status, .. } = it;
        Self { ep_handle, user_cookie, status, transfered_length: it.transfered_length.into() }
    }
}

impl v1::DAT_EVENT {
    /// A receive that a 2.0 peer has completed with immediate data becomes an ordinary one.
    ///
    /// # Safety
    /// All of `event`'s data is initialised, as it is in an event that began as the default one.
    pub unsafe fn from_2_0(event: &v2::DAT_EVENT) -> Self {
        let v2::DAT_EVENT { mut event_number, evd_handle, ref event_data, .. } = *event;
        // SAFETY: the caller's promise. But for a DTO's, each member of 1.2's union is the start of 2.0's.
        unsafe {
            let mut data = std::ptr::from_ref(event_data).cast::<v1::DAT_EVENT_DATA>().read();
            if matches!(event_number, v2::DAT_DTO_COMPLETION_EVENT | v2::DAT_IB_DTO_EVENT) {
                event_number = v1::DAT_DTO_COMPLETION_EVENT;
                data.dto_completion_event_data = event_data.dto_completion_event_data.into();
            }
            Self { event_number, evd_handle, event_data: data }
        }
    }

    /// A DTO's `operation` has no meaning in the result.
    ///
    /// # Safety
    /// The member of the data that the event's number names is initialised.
    pub unsafe fn to_2_0(&self) -> Result<v2::DAT_EVENT, TryFromIntError> {
        let &Self { event_number, evd_handle, event_data } = self;
        let mut event = v2::DAT_EVENT { event_number, evd_handle, ..Default::default() };
        // SAFETY: as in `from_2_0`.
        unsafe {
            if event_number == v1::DAT_DTO_COMPLETION_EVENT {
                let from = event_data.dto_completion_event_data;
                let to = &mut event.event_data.dto_completion_event_data;
                (to.ep_handle, to.user_cookie) = (from.ep_handle, from.user_cookie);
                (to.status, to.transfered_length) =
                    (from.status, from.transfered_length.try_into()?);
            } else {
                (&raw mut event.event_data).cast::<v1::DAT_EVENT_DATA>().write(event_data);
            }
        }
        Ok(event)
    }
}

/// The bit that 1.2 leaves unused becomes `DAT_EP_FIELD_COMM`, which no call can modify either.
pub const fn ep_mask_to_2_0(mask: v1::DAT_EP_PARAM_MASK) -> v2::DAT_EP_PARAM_MASK {
    const UNUSED: u64 = v1::DAT_EP_FIELD_SRQ_HANDLE << 1;
    const MOVED: u64 = UNUSED - v1::DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR;
    let unused = if mask & UNUSED == 0 { 0 } else { v2::DAT_EP_FIELD_COMM };
    mask & !(MOVED | UNUSED) | (mask & MOVED) << 1 | unused
}

/// A 2.0 return code as 1.2 numbers it.
#[inline(always)]
pub const fn status_from_2_0(status: v2::DAT_RETURN) -> v1::DAT_RETURN {
    if status == v2::DAT_SUCCESS { status } else { failure_from_2_0(status) }
}

#[cold]
const fn failure_from_2_0(status: v2::DAT_RETURN) -> v1::DAT_RETURN {
    let subtype = match v2::DAT_GET_SUBTYPE(status) {
        v2::DAT_INVALID_HANDLE_CSP | v2::DAT_INVALID_STATE_SRQ_SHUTDOWN => v1::DAT_NO_SUBTYPE,
        subtype @ v2::DAT_PRIVILEGES_READ.. => subtype - 2,
        subtype @ v2::DAT_INVALID_HANDLE1.. => subtype - 1,
        subtype => subtype,
    };
    let kind = match v2::DAT_GET_TYPE(status) {
        v2::DAT_NOT_IMPLEMENTED => v1::DAT_NOT_IMPLEMENTED,
        v2::DAT_PORT_IN_USE => v1::DAT_CONN_QUAL_IN_USE,
        v2::DAT_COMM_NOT_SUPPORTED => v1::DAT_MODEL_NOT_SUPPORTED,
        kind => kind,
    };
    status & !(v2::DAT_TYPE_MASK | v2::DAT_SUBTYPE_MASK) | kind | subtype
}

/// A 1.2 return code as 2.0 numbers it. `DAT_GET_TYPE` of `DAT_NOT_IMPLEMENTED` is 2.0's already.
pub const fn status_to_2_0(status: v1::DAT_RETURN) -> v2::DAT_RETURN {
    match v1::DAT_GET_SUBTYPE(status) {
        v1::DAT_INVALID_HANDLE1..v1::DAT_PRIVILEGES_READ => status + 1,
        v1::DAT_PRIVILEGES_READ..=0xfffd => status + 2,
        _ => status,
    }
}
