//! `DAT_EP_ATTR`, to and from the core's attributes. We take no named attributes.
#![forbid(unsafe_code)]

use dat_abi::*;

use crate::{
    dat::ep::{EpAttributes, ServiceType},
    transport::CompletionFlags,
};

/// Lists each attribute once, with the bit that names it in the mask of `dat_ep_modify`.
macro_rules! attributes {
    ($($field:ident = $bit:ident,)*) => {
        pub fn from_c(given: &DAT_EP_ATTR) -> EpAttributes {
            EpAttributes { $($field: Field::from_c(given.$field)),* }
        }

        pub fn to_c(ours: EpAttributes) -> DAT_EP_ATTR {
            DAT_EP_ATTR { $($field: ours.$field.to_c(),)* ..Default::default() }
        }

        /// Takes from `given` the attributes that `mask` names.
        pub fn modify(ours: &mut EpAttributes, mask: DAT_EP_PARAM_MASK, given: &DAT_EP_ATTR) {
            $(if mask & $bit != 0 { ours.$field = Field::from_c(given.$field); })*
        }
    };
}

attributes! {
    service_type = DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE,
    max_message_size = DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE,
    max_rdma_size = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE,
    qos = DAT_EP_FIELD_EP_ATTR_QOS,
    recv_completion_flags = DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS,
    request_completion_flags = DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS,
    max_recv_dtos = DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS,
    max_request_dtos = DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS,
    max_recv_iov = DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV,
    max_request_iov = DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV,
    max_rdma_read_in = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN,
    max_rdma_read_out = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT,
    srq_soft_hw = DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW,
    max_rdma_read_iov = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV,
    max_rdma_write_iov = DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV,
}

/// The type of an attribute, whose type in C is `C`.
trait Field<C> {
    fn from_c(raw: C) -> Self;

    fn to_c(self) -> C;
}

impl<C> Field<C> for C {
    fn from_c(raw: C) -> Self {
        raw
    }

    fn to_c(self) -> C {
        self
    }
}

impl Field<DAT_COMPLETION_FLAGS> for CompletionFlags {
    fn from_c(raw: DAT_COMPLETION_FLAGS) -> Self {
        Self(raw)
    }

    fn to_c(self) -> DAT_COMPLETION_FLAGS {
        self.0
    }
}

impl Field<DAT_SERVICE_TYPE> for ServiceType {
    fn from_c(raw: DAT_SERVICE_TYPE) -> Self {
        match raw {
            DAT_SERVICE_TYPE_RC => Self::Connected,
            DAT_IB_SERVICE_TYPE_UD => Self::Datagram,
            _ => Self::Unknown,
        }
    }

    /// No endpoint has an unknown type.
    fn to_c(self) -> DAT_SERVICE_TYPE {
        if self == Self::Datagram { DAT_IB_SERVICE_TYPE_UD } else { DAT_SERVICE_TYPE_RC }
    }
}
